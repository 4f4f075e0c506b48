//! How a producer or a consumer shows itself to client telemetry, which is a layer above it.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use super::Cluster;
use crate::base::buffers::BufferPool;
use crate::net::{Meter, Pool};

/// Starts the task that reports on one role.
pub(crate) type StartReporter = fn(Cluster, Arc<Meter>, Sampler);
pub(crate) type Sampler = Box<dyn Fn() -> Sample + Send + Sync>;

/// What a role counts anyway.
pub(crate) struct Sample {
    /// Under KIP-714's names. Those with no text are left out.
    pub(crate) labels: Vec<(&'static str, Option<String>)>,
    pub(crate) counts: Counts,
}

pub(crate) enum Counts {
    Producer {
        written: u64,
        failed: u64,
    },
    Consumer {
        reading: Reading,
        assigned_partitions: usize,
        rebalances: u64,
        rebalance_time: Duration,
        max_lag: Option<u64>,
    },
    ShareConsumer {
        reading: Reading,
        acknowledged: u64,
        failed_acknowledgements: u64,
    },
}

pub(crate) struct Reading {
    pub(crate) records: u64,
    pub(crate) bytes: u64,
    pub(crate) fetches: u64,
    /// For how long the application has waited for records, if it polls.
    pub(crate) waited: Option<Duration>,
}

impl Cluster {
    pub(crate) fn reported_by(self, start_reporter: StartReporter) -> Self {
        let is_enabled = self.context().settings.pushes_metrics;
        Self { start_reporter: is_enabled.then_some(start_reporter), ..self }
    }

    /// A handle for one new role. Its clones share that role's meter.
    pub(crate) fn for_role(self) -> Self {
        Self { meter: self.start_reporter.map(|_| Arc::default()), ..self }
    }

    pub(crate) fn meter(&self) -> Option<&Meter> {
        self.meter.as_deref()
    }

    /// Connections that count as this role's.
    pub(crate) fn pool(&self) -> Pool {
        self.pool_with_buffers(BufferPool::new(0))
    }

    pub(crate) fn pool_with_buffers(&self, buffers: BufferPool) -> Pool {
        Pool::with_buffers(self.context().clone(), buffers).metered(self.meter.clone())
    }

    /// `sample` is kept until [`end_role`](Self::end_role).
    pub(crate) fn start_role(&self, sample: impl Fn() -> Sample + Send + Sync + 'static) {
        if let (Some(start), Some(meter)) = (self.start_reporter, &self.meter) {
            start(self.clone(), meter.clone(), Box::new(sample));
        }
    }

    pub(crate) fn end_role(&self) {
        self.meter().inspect(|meter| meter.ended.notify_one());
    }

    pub(crate) fn client_instance_id(&self) -> Option<InstanceId> {
        self.meter()?.readings.lock().instance_id.map(InstanceId)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct InstanceId([u8; 16]);

impl InstanceId {
    /// As Kafka's tools print it.
    pub(crate) fn text(self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(self.0)
    }
}
