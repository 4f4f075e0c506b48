//! Finding the coordinator of a group or a transactional id, and the client's one cache of them.

use std::collections::BTreeMap;
use std::time::Duration;

use ottla_codec::ResponseError;
use ottla_codec::messages::FindCoordinatorRequest;

use super::Cluster;
use crate::base::error::{Error, Result, check_code};
use crate::net::{Broker, Connection, wire_string};

/// From this version on (Kafka 3.0), one request serves many keys.
const FIRST_VERSION_WITH_BATCHES: i16 = 4;
/// Bounds the memory of a long-lived client on a cluster whose groups come and go.
const MAX_CACHE_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum CoordinatorKind {
    Group = 0,
    Transaction = 1,
}

#[derive(Default)]
pub(super) struct CoordinatorCache {
    /// By [`CoordinatorKind`].
    known: [BTreeMap<Box<str>, Broker>; 2],
    /// Of all entries since the cache was last emptied.
    bytes: usize,
}

impl CoordinatorCache {
    fn insert(&mut self, kind: CoordinatorKind, key: &str, broker: Broker) {
        if self.bytes > MAX_CACHE_BYTES {
            *self = Self::default();
        }
        self.bytes += key.len() + 128;
        self.known[kind as usize].insert(key.into(), broker);
    }
}

impl Cluster {
    pub(crate) fn cached_coordinator(&self, kind: CoordinatorKind, key: &str) -> Option<Broker> {
        self.shared.coordinators.lock().known[kind as usize].get(key).cloned()
    }

    /// Makes the next caller look the coordinator up again, unless the cache already names another
    /// than `broker`, the one that failed.
    pub(crate) fn forget_coordinator(&self, kind: CoordinatorKind, key: &str, broker: i32) {
        let known = &mut self.shared.coordinators.lock().known[kind as usize];
        if known.get(key).is_some_and(|it| it.id == broker) {
            known.remove(key);
        }
    }

    /// The cached coordinator, or else one attempt at finding it. The first attempt on a new cluster
    /// makes the broker create its internal topic, and fails with an error that a retry cures.
    pub(crate) async fn coordinator(&self, kind: CoordinatorKind, key: &str) -> Result<Broker> {
        match self.cached_coordinator(kind, key) {
            Some(broker) => Ok(broker),
            None => self.find_coordinators(kind, &[key]).await?.remove(0),
        }
    }

    /// One attempt, with a result for each of `keys`, in their order. It fills the cache.
    pub(crate) async fn find_coordinators(
        &self,
        kind: CoordinatorKind,
        keys: &[&str],
    ) -> Result<Vec<Result<Broker>>> {
        let any_broker = &self.shared.any_broker;
        let (asked, found) =
            any_broker.attempt(|open, timeout| look_up(open, timeout, kind, keys)).await?;
        // Its answer may be out of date, and a caller who finds that out should hear another's.
        any_broker.move_on(&asked, false);
        let mut cache = self.shared.coordinators.lock();
        for (key, broker) in keys.iter().zip(&found) {
            if let Ok(broker) = broker {
                cache.insert(kind, key, broker.clone());
            }
        }
        Ok(found)
    }
}

async fn look_up(
    open: Connection,
    timeout: Duration,
    kind: CoordinatorKind,
    keys: &[&str],
) -> Result<Vec<Result<Broker>>> {
    let version = open.version::<FindCoordinatorRequest>()?;
    let request = FindCoordinatorRequest::default().with_key_type(kind as i8);
    if version < FIRST_VERSION_WITH_BATCHES {
        let mut found = Vec::new();
        for key in keys {
            let it =
                open.send(&request.clone().with_key(wire_string(key)), version, timeout).await?;
            let checked = check_code(it.error_code, it.error_message.as_deref());
            found.push(checked.and_then(|()| coordinator(*it.node_id, &it.host, it.port)));
        }
        return Ok(found);
    }
    let request = request.with_coordinator_keys(keys.iter().map(|key| wire_string(key)).collect());
    let reply = open.send(&request, version, timeout).await?;
    let answers: BTreeMap<_, _> = reply.coordinators.iter().map(|it| (&*it.key, it)).collect();
    let found = keys.iter().map(|key| {
        let it = answers.get(key).ok_or_else(not_available)?;
        check_code(it.error_code, it.error_message.as_deref())?;
        coordinator(*it.node_id, &it.host, it.port)
    });
    Ok(found.collect())
}

fn coordinator(id: i32, host: &str, port: i32) -> Result<Broker> {
    Broker::from_wire(id, host, port, None).ok_or_else(not_available)
}

fn not_available() -> Error {
    Error::from_code(ResponseError::CoordinatorNotAvailable.code(), None)
}
