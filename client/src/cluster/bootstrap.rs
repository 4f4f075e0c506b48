//! The first contact with a cluster.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use ottla_codec::messages::MetadataRequest;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Shared;
use super::any_broker::bootstrap_servers;
use super::merge::merge;
use super::schedule::Query;
use super::snapshot::Snapshot;
use crate::base::error::{Error, ErrorKind, Result};
use crate::net::Context;
use crate::net::{Broker, Pool, missing_login};

/// Servers are tried side by side, this far apart, so that a silent one hides no other.
const STAGGER: Duration = Duration::from_millis(100);
/// After one server has refused us, how long the others have to disagree. Dead ones never will.
const SECOND_OPINION: Duration = Duration::from_secs(1);

/// Tries until a server answers, while the client is in use already. Its waiters see each failure.
pub(super) async fn join_in_background(shared: &Shared) {
    let context = &shared.context;
    let note = |error: &Error| {
        shared.snapshot.send_modify(|old| Arc::make_mut(old).last_failure = Some(error.clone()));
    };
    let mut failures = 0_u32;
    let snapshot = loop {
        match first_snapshot(context, note).await {
            Ok(snapshot) => break snapshot,
            // Its cause has been noted.
            Err(error) if error.kind() == ErrorKind::Timeout => {}
            Err(refusal) => {
                failures = failures.saturating_add(1);
                if failures.is_power_of_two() {
                    tracing::warn!(error = %refusal, failures, "cannot join the cluster");
                }
                note(&refusal);
                tokio::time::sleep(SECOND_OPINION + context.retry_delay(failures)).await;
            }
        }
    };
    shared.any_broker.learn(&snapshot);
    shared.snapshot.send_replace(Arc::new(snapshot));
}

/// Makes the cluster that answers first the client's own. `note` hears of faults that are retried.
pub(super) async fn first_snapshot(
    context: &Arc<Context>,
    note: impl Fn(&Error),
) -> Result<Snapshot> {
    let (runtime, timeout) = (&context.runtime, context.settings.bootstrap_timeout);
    let (pool, start) = (&Pool::new(context.clone()), runtime.now());
    let (last_cause, note) = (&Mutex::new(None), &note);
    let mut servers: Vec<_> = bootstrap_servers(context).collect();
    context.fork_rng().shuffle(&mut servers);
    let stagger = STAGGER.min(timeout / (2 * servers.len() as u32));
    let servers = &servers;
    let ask_until_final = |place: usize, at: Instant| async move {
        if at > start {
            runtime.sleep_until(at).await;
        }
        let mut failures = 0;
        loop {
            match ask(context, pool, &servers[place]).await {
                Err(error) if may_pass(&error) => note(last_cause.lock().insert(error)),
                result => return (place, result),
            }
            failures += 1;
            runtime.sleep_until(runtime.now() + context.retry_delay(failures)).await;
        }
    };
    let first_attempt = |place| ask_until_final(place, start + stagger * place as u32);
    let mut attempts: FuturesUnordered<_> = (0..servers.len()).map(first_attempt).collect();
    let (mut refusal, mut refused, mut deadline) = (None, BTreeSet::new(), start + timeout);
    while let Some((place, ended)) = runtime.until(deadline, attempts.next()).await.flatten() {
        let error = match ended {
            Ok(snapshot) => {
                snapshot
                    .cluster_id
                    .iter()
                    .for_each(|id| context.cluster_identity.start_with(id.clone()));
                return Ok(snapshot);
            }
            Err(error) => error,
        };
        refused.insert(place);
        if refused.len() == servers.len() {
            return Err(error);
        }
        if error.kind() == ErrorKind::Authentication {
            deadline = deadline.min(runtime.now() + SECOND_OPINION);
        } else {
            // The others may be dead, and this answer only damaged.
            attempts.push(ask_until_final(place, runtime.now() + SECOND_OPINION));
        }
        if refusal.as_ref().is_none_or(|it: &Error| it.kind() != ErrorKind::Authentication) {
            refusal = Some(error);
        }
    }
    if let Some(refusal) = refusal.take_if(|error| error.kind() == ErrorKind::Authentication) {
        return Err(refusal);
    }
    let servers = &context.settings.bootstrap_servers;
    let message = format!("no Kafka broker answered at {servers:?} within {timeout:?}");
    Err(Error::timeout(message, refusal.or_else(|| last_cause.lock().take())))
}

async fn ask(context: &Context, pool: &Pool, server: &Broker) -> Result<Snapshot> {
    let connection = pool.connect(server).await?;
    let version = connection.version::<MetadataRequest>()?;
    let request = MetadataRequest::default().with_topics(Some(Vec::new()));
    match connection.send(&request, version, context.settings.request_timeout).await {
        Ok(reply) => merge(&Snapshot::default(), &reply, version, &Query::default()),
        Err(closed)
            if closed.kind() == ErrorKind::Connection && context.security.sasl.is_none() =>
        {
            Err(missing_login(&pool.connect(server).await?).await.unwrap_or(closed))
        }
        Err(error) => Err(error),
    }
}

/// On first contact, nonsense means a wrong port rather than a damaged frame.
fn may_pass(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Connection | ErrorKind::Timeout | ErrorKind::Broker)
}
