//! One connection a broker, dialled when it is needed.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::{debug, info, warn};

use super::connection::{Connection, handshake};
use crate::base::address::{Address, Broker};
use crate::base::buffers::BufferPool;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::runtime::shut_down;
use crate::base::watch;
use crate::net::{Context, Meter};

/// The connections for one kind of traffic. A broker answers each connection in order, so traffic
/// that may wait long gets a pool of its own. Clones share the connections.
#[derive(Clone)]
pub(crate) struct Pool {
    context: Arc<Context>,
    buffers: BufferPool,
    meter: Option<Arc<Meter>>,
    dials: Arc<Mutex<BTreeMap<i32, LatestDial>>>,
}

struct LatestDial {
    address: Address,
    /// `None` while the dial is under way.
    dial: watch::Receiver<Option<Dialled>>,
}

struct Dialled {
    result: Result<Connection>,
    at: Instant,
    /// Failed dials in a row before this one.
    earlier_failures: u32,
}

impl Pool {
    pub(crate) fn new(context: Arc<Context>) -> Self {
        Self::with_buffers(context, BufferPool::new(0))
    }

    /// Large replies are read into buffers from `buffers`.
    pub(crate) fn with_buffers(context: Arc<Context>, buffers: BufferPool) -> Self {
        Self { context, buffers, meter: None, dials: Arc::default() }
    }

    pub(crate) fn metered(self, meter: Option<Arc<Meter>>) -> Self {
        Self { meter, ..self }
    }

    /// The open connection, or the result of one dial, which first waits out the reconnect backoff.
    /// Callers share that dial, and dropping the future does not cancel it.
    pub(crate) fn connect(
        &self,
        broker: &Broker,
    ) -> impl Future<Output = Result<Connection>> + use<> {
        let mut dial = self.current_dial(broker);
        async move {
            match dial.wait_for(Option::is_some).await.as_deref() {
                Ok(Some(dialled)) => dialled.result.clone(),
                _ => Err(shut_down("connection task")),
            }
        }
    }

    /// Lets go of a connection. It closes once no reply on it is awaited.
    pub(crate) fn forget(&self, broker_id: i32) {
        self.dials.lock().remove(&broker_id);
    }

    /// Lets go of every connection.
    pub(crate) fn clear(&self) {
        self.dials.lock().clear();
    }

    fn current_dial(&self, broker: &Broker) -> watch::Receiver<Option<Dialled>> {
        let mut dials = self.dials.lock();
        let mut last_dial = None;
        if let Some(latest) =
            dials.get(&broker.id).filter(|latest| latest.address == broker.address)
        {
            // Read before the value: a dial task that ends well has stored its result by then.
            let dial_task_lives = latest.dial.has_changed().is_ok();
            match &*latest.dial.borrow() {
                None if dial_task_lives => return latest.dial.clone(),
                None => {}
                Some(Dialled { result: Ok(open), .. }) if open.is_open() => {
                    return latest.dial.clone();
                }
                Some(Dialled { result: Ok(_), at, .. }) => last_dial = Some((*at, 0)),
                Some(failed) => {
                    last_dial = Some((failed.at, failed.earlier_failures.saturating_add(1)));
                }
            }
        }
        let dial = self.start_dial(broker.clone(), last_dial);
        dials.insert(broker.id, LatestDial { address: broker.address.clone(), dial: dial.clone() });
        dial
    }

    fn start_dial(
        &self,
        broker: Broker,
        last_dial: Option<(Instant, u32)>,
    ) -> watch::Receiver<Option<Dialled>> {
        let (sender, receiver) = watch::channel(None);
        let (context, buffers) = (self.context.clone(), self.buffers.clone());
        let meter = self.meter.clone();
        let dial = async move {
            if let Some((at, failures)) = last_dial {
                // Even a dial that worked counts, or a broker that drops us at once is hammered.
                let backoff = context.settings.reconnect_backoff;
                let delay = backoff.delay(failures.max(1), &mut context.fork_rng());
                tokio::time::sleep_until(at + delay).await;
            }
            let result = handshake::open(&context, &broker, buffers).await;
            if let (Ok(connection), Some(meter)) = (&result, meter) {
                connection.count_in(meter);
            }
            let earlier_failures = last_dial.map_or(0, |(_, failures)| failures);
            report_dial(&context, &broker, result.as_ref().err(), earlier_failures);
            Dialled { result, at: Instant::now(), earlier_failures }
        };
        self.context.runtime.spawn(async move {
            tokio::select! {
                biased;
                () = sender.closed() => {}
                dialled = dial => drop(sender.send_replace(Some(dialled))),
            }
        });
        receiver
    }
}

fn report_dial(context: &Context, broker: &Broker, error: Option<&Error>, earlier_failures: u32) {
    let Some(error) = error else {
        if earlier_failures > 0 {
            info!(%broker, failures = earlier_failures, "connected again");
        }
        return;
    };
    let mut stats = context.stats.lock();
    stats.failed_dials += 1;
    stats.failed_authentications += u64::from(error.kind() == ErrorKind::Authentication);
    stats.of_broker(broker.id).failed_dials += 1;
    drop(stats);
    context.note_fault(broker, error);
    // A long outage fills no log.
    let failures = earlier_failures.saturating_add(1);
    if failures.is_power_of_two() {
        warn!(%broker, %error, failures, "cannot connect");
    } else {
        debug!(%broker, %error, failures, "cannot connect");
    }
}
