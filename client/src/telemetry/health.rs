//! Which brokers answer now.

use std::time::Duration;

use futures_util::future::join_all;
use ottla_codec::messages::MetadataRequest;
use tokio::time::Instant;

use crate::base::error::{Error, Result};
use crate::cluster::{Cluster, bootstrap_servers};
use crate::net::{Broker, Pool};

/// A broker that has answered this recently is not asked.
const FRESH: Duration = Duration::from_secs(1);

/// The answer to a readiness probe. Get one from [`Client::health`](crate::Client::health).
#[derive(Clone, Debug)]
pub struct Health {
    brokers: Vec<BrokerHealth>,
    error: Option<Error>,
}

/// One broker's part of [`Health`].
#[derive(Clone, Debug)]
pub struct BrokerHealth {
    broker: Broker,
    is_reachable: bool,
    since_last_answer: Option<Duration>,
    last_error: Option<(Error, Duration)>,
}

impl Health {
    pub(crate) async fn probe(cluster: &Cluster, pool: &Pool, limit: Duration) -> Self {
        let (context, runtime) = (cluster.context(), &cluster.context().runtime);
        let deadline = runtime.now() + limit;
        let probe = |broker| BrokerHealth::probe(cluster, pool, broker, deadline, limit);
        let mut brokers = Vec::new();
        if cluster.snapshot().brokers.is_empty() {
            brokers = join_all(bootstrap_servers(context).map(probe)).await;
            if brokers.iter().any(|it| it.is_reachable) {
                runtime.until(deadline, cluster.joined()).await;
            }
        }
        let known = Vec::from_iter(cluster.snapshot().brokers.values().cloned());
        // A dead bootstrap server may have used up the time.
        if !known.is_empty() && (brokers.is_empty() || runtime.now() + limit / 2 < deadline) {
            brokers = join_all(known.into_iter().map(probe)).await;
        }
        if brokers.iter().any(|it| !it.is_reachable) {
            // It may have moved, or left the cluster.
            cluster.refresh();
        }
        let snapshot = cluster.snapshot();
        let has_joined = !snapshot.brokers.is_empty();
        let is_ready = has_joined && brokers.iter().any(|it| it.is_reachable);
        let why_not = || {
            let of_broker =
                brokers.iter().find(|it| !it.is_reachable).and_then(|it| it.last_error());
            let cause = of_broker.or(snapshot.last_failure.as_ref()).cloned();
            Error::timeout("no broker of the cluster answers", cause)
        };
        let error = snapshot.fatal.clone().or_else(|| (!is_ready).then(why_not));
        Self { brokers, error }
    }

    /// Whether the client has found its cluster, and can reach at least one broker. Kafka moves
    /// partitions away from a broker that is down, so one such is no reason to stop a service.
    pub fn is_ready(&self) -> bool {
        self.error.is_none()
    }

    /// Why the client is not ready.
    pub fn error(&self) -> Option<&Error> {
        self.error.as_ref()
    }

    /// The cluster's brokers by id or, until the cluster is found, the bootstrap servers.
    pub fn brokers(&self) -> &[BrokerHealth] {
        &self.brokers
    }
}

impl BrokerHealth {
    async fn probe(
        cluster: &Cluster,
        pool: &Pool,
        broker: Broker,
        deadline: Instant,
        limit: Duration,
    ) -> Self {
        let context = cluster.context();
        let last_answer = || context.stats.lock().brokers.get(&broker.id)?.last_answer;
        let last_fault = || context.faults.lock().get(&broker.id).cloned();
        let start = context.runtime.now();
        let is_fresh = last_answer().is_some_and(|answer| {
            start - answer < FRESH && last_fault().is_none_or(|(_, at)| at < answer)
        });
        let failure = match is_fresh {
            true => None,
            false => ask(cluster, pool, &broker, deadline, limit).await.err(),
        };
        let now = context.runtime.now();
        if let Some(error) = &failure {
            context.faults.lock().insert(broker.id, (error.clone(), now));
        }
        Self {
            is_reachable: failure.is_none(),
            since_last_answer: last_answer().map(|at| now - at),
            last_error: last_fault().map(|(error, at)| (error, now - at)),
            broker,
        }
    }

    /// The broker's id, or `None` for a bootstrap server.
    pub fn id(&self) -> Option<i32> {
        Some(self.broker.id).filter(|&id| id >= 0)
    }

    /// The `host:port` that it advertises.
    pub fn address(&self) -> String {
        self.broker.address.to_string()
    }

    /// Whether it answered during this probe, or in the second before.
    pub fn is_reachable(&self) -> bool {
        self.is_reachable
    }

    /// How long ago it last answered this client, other than in a handshake.
    pub fn since_last_answer(&self) -> Option<Duration> {
        self.since_last_answer
    }

    /// Why a dial, a connection or a probe last failed. It stays after the broker is back.
    pub fn last_error(&self) -> Option<&Error> {
        self.last_error.as_ref().map(|(error, _)| error)
    }

    /// How long ago that was.
    pub fn since_last_error(&self) -> Option<Duration> {
        self.last_error.as_ref().map(|(_, age)| *age)
    }
}

/// A dial that outlasts `limit` goes on, and serves the next probe.
async fn ask(
    cluster: &Cluster,
    pool: &Pool,
    broker: &Broker,
    deadline: Instant,
    limit: Duration,
) -> Result<()> {
    let context = cluster.context();
    let no_topics = |_| MetadataRequest::default().with_topics(Some(Vec::new()));
    let call = async { pool.connect(broker).await?.call(limit, no_topics).await.map(drop) };
    context.runtime.until(deadline, call).await.unwrap_or_else(|| {
        Err(Error::timeout(format!("{broker} did not answer within {limit:?}"), None))
    })
}
