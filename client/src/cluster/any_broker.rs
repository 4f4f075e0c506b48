//! Choosing a broker for a request that any of them can answer.

use std::sync::Arc;
use std::time::Duration;

use ottla_codec::Request;
use parking_lot::Mutex;

use super::snapshot::Snapshot;
use crate::base::error::{Error, Result};
use crate::net::Context;
use crate::net::{Broker, Connection, Pool};

/// These requests are quick, so a silent broker is given up early. Each timeout in a row doubles
/// the patience, up to `request.timeout.ms`, in case the whole cluster is slow.
const FIRST_PATIENCE: Duration = Duration::from_secs(3);

/// Stays with one broker until it fails, then goes round the others and the bootstrap servers.
pub(super) struct AnyBroker {
    context: Arc<Context>,
    pool: Pool,
    rotation: Mutex<Rotation>,
}

#[derive(Default)]
struct Rotation {
    /// The known brokers, shuffled, then the bootstrap servers.
    candidates: Vec<Broker>,
    current: usize,
    timeouts: u32,
}

pub(crate) fn bootstrap_servers(context: &Context) -> impl Iterator<Item = Broker> {
    let servers = (1..).zip(&context.settings.bootstrap_servers);
    servers.map(|(number, address)| Broker { id: -number, address: address.clone(), rack: None })
}

impl AnyBroker {
    pub(super) fn new(context: Arc<Context>, snapshot: &Snapshot) -> Self {
        let any = Self { pool: Pool::new(context.clone()), context, rotation: Mutex::default() };
        any.learn(snapshot);
        any
    }

    /// Takes in the brokers of a new snapshot. If they have changed, a bootstrap server that was
    /// in use gives way to them.
    pub(super) fn learn(&self, snapshot: &Snapshot) {
        let mut rotation = self.rotation.lock();
        let known = rotation.candidates.iter().filter(|broker| broker.id >= 0);
        let is_listed = |broker: &Broker| snapshot.brokers.get(&broker.id) == Some(broker);
        let is_same =
            known.clone().count() == snapshot.brokers.len() && known.clone().all(is_listed);
        if is_same && !rotation.candidates.is_empty() {
            return;
        }
        let mut candidates: Vec<_> = snapshot.brokers.values().cloned().collect();
        self.context.fork_rng().shuffle(&mut candidates);
        let in_use = rotation.candidates.get(rotation.current);
        let current = candidates.iter().position(|broker| Some(broker) == in_use);
        if let (Some(in_use), None) = (in_use, current) {
            self.pool.forget(in_use.id);
        }
        candidates.extend(bootstrap_servers(&self.context));
        rotation.candidates = candidates;
        rotation.current = current.unwrap_or(0);
    }

    pub(super) async fn call<R: Request>(
        &self,
        build: impl FnOnce(i16) -> R,
    ) -> Result<(Broker, R::Response)> {
        self.attempt(|open, timeout| async move { open.call(timeout, build).await }).await
    }

    pub(super) async fn attempt<T, F: Future<Output = Result<T>>>(
        &self,
        converse: impl FnOnce(Connection, Duration) -> F,
    ) -> Result<(Broker, T)> {
        let (settings, runtime) = (&self.context.settings, &self.context.runtime);
        let (broker, patience) = {
            let rotation = self.rotation.lock();
            let patience = FIRST_PATIENCE * (1 << rotation.timeouts.min(20));
            (rotation.candidates[rotation.current].clone(), patience)
        };
        let result = match runtime.until(runtime.now() + patience, self.pool.connect(&broker)).await
        {
            Some(Ok(open)) => converse(open, patience.min(settings.request_timeout)).await,
            Some(Err(error)) => Err(error),
            None => Err(Error::timeout(format!("no connection to {broker} in {patience:?}"), None)),
        };
        match &result {
            Ok(_) => self.rotation.lock().timeouts = 0,
            Err(error) => self.move_on(&broker, error.kind() == crate::ErrorKind::Timeout),
        }
        result.map(|value| (broker, value))
    }

    /// Turns away from `broker`, unless another caller already has.
    pub(super) fn move_on(&self, broker: &Broker, timed_out: bool) {
        let mut rotation = self.rotation.lock();
        if rotation.candidates[rotation.current] == *broker {
            rotation.current = (rotation.current + 1) % rotation.candidates.len();
            rotation.timeouts = rotation.timeouts.saturating_add(timed_out.into());
        }
    }

    /// Goes straight to the bootstrap servers, as a broker may ask us to (KIP-1102).
    pub(super) fn rebootstrap(&self) {
        let mut rotation = self.rotation.lock();
        rotation.current = rotation.candidates.iter().position(|b| b.id < 0).unwrap_or(0);
        rotation.candidates.iter().for_each(|broker| self.pool.forget(broker.id));
    }
}
