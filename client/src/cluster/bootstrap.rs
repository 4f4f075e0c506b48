//! The first contact with a cluster.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use ottla_codec::messages::MetadataRequest;
use parking_lot::Mutex;

use super::any_broker::bootstrap_servers;
use super::merge::merge;
use super::snapshot::Snapshot;
use crate::context::Context;
use crate::error::{Error, ErrorKind, Result};
use crate::net::{Broker, Pool, missing_login};

/// Servers are tried side by side, this far apart, so that a silent one hides no other.
const STAGGER: Duration = Duration::from_millis(100);
/// After one server has refused us, how long the others have to disagree. Dead ones never will.
const SECOND_OPINION: Duration = Duration::from_secs(1);

pub(super) async fn first_snapshot(context: &Arc<Context>) -> Result<Snapshot> {
    let (runtime, timeout) = (&context.runtime, context.settings.bootstrap_timeout);
    let (pool, start) = (&Pool::new(context.clone()), runtime.now());
    let last_cause = &Mutex::new(None);
    let mut servers: Vec<_> = bootstrap_servers(context).collect();
    context.fork_rng().shuffle(&mut servers);
    let stagger = STAGGER.min(timeout / (2 * servers.len() as u32));
    let ask_until_final = |(place, server): (u32, Broker)| async move {
        if place > 0 {
            runtime.sleep_until(start + stagger * place).await;
        }
        let mut failures = 0;
        loop {
            match ask(context, pool, &server).await {
                Err(error) if may_pass(&error) => *last_cause.lock() = Some(error),
                result => return result,
            }
            failures += 1;
            runtime.sleep_until(runtime.now() + context.retry_delay(failures)).await;
        }
    };
    let mut attempts: FuturesUnordered<_> = (0..).zip(servers).map(ask_until_final).collect();
    let (mut refusal, mut deadline) = (None, start + timeout);
    while let Some(ended) = runtime.until(deadline, attempts.next()).await {
        match (ended, &refusal) {
            (Some(Ok(snapshot)), _) => return Ok(snapshot),
            (Some(Err(error)), _) => {
                if error.kind() == ErrorKind::Authentication {
                    deadline = deadline.min(runtime.now() + SECOND_OPINION);
                }
                refusal = Some(error);
            }
            (None, Some(refusal)) => return Err(refusal.clone()),
            (None, None) => break,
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
        Ok(reply) => merge(&Snapshot::default(), &reply, version, &[], false),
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
