//! Going through each step of connecting once, to find the one that fails.

use std::sync::Arc;

use futures_util::future::join_all;
use ottla_codec::messages::{MetadataRequest, MetadataResponse};
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::base::error::{Error, ErrorKind, Result, check_code};
use crate::base::runtime::shut_down;
use crate::cluster::bootstrap_servers;
use crate::config::ClientBuilder;
use crate::net::{Broker, ConnectionStep, Context, missing_login, open_step_by_step};

/// How far a connection to one address came. See [`ClientBuilder::check`].
#[derive(Clone, Debug)]
pub struct ConnectionCheck {
    broker: Broker,
    /// The last one has failed, if there is an error.
    begun: Vec<ConnectionStep>,
    error: Option<Error>,
}

impl ConnectionCheck {
    /// The id of the broker that advertises the address, or `None` for a bootstrap server.
    pub fn broker_id(&self) -> Option<i32> {
        Some(self.broker.id).filter(|&id| id >= 0)
    }

    /// The `host:port`.
    pub fn address(&self) -> String {
        self.broker.address.to_string()
    }

    /// The steps that worked, in order. Those that the settings leave out are not among them.
    pub fn passed(&self) -> &[ConnectionStep] {
        &self.begun[..self.begun.len() - usize::from(self.error.is_some())]
    }

    /// The step after those, if it failed, and why.
    pub fn failure(&self) -> Option<(ConnectionStep, &Error)> {
        self.begun.last().copied().zip(self.error.as_ref())
    }
}

impl ClientBuilder {
    /// Connects once to each bootstrap server, and then to each address that the cluster's brokers
    /// advertise, and says how far each attempt came. Nothing is retried.
    ///
    /// The error is for settings that are wrong in themselves. Each attempt keeps to the
    /// [connection setup timeout](Self::connection_setup_timeout), also if the future is dropped.
    pub async fn check(self) -> Result<Vec<ConnectionCheck>> {
        let context = Arc::new(self.into_parts()?.0);
        let (sender, checks) = oneshot::channel();
        context.runtime.clone().spawn(async move { drop(sender.send(check_all(&context).await)) });
        checks.await.map_err(|_| shut_down("check"))
    }
}

async fn check_all(context: &Arc<Context>) -> Vec<ConnectionCheck> {
    let servers = bootstrap_servers(context).map(|server| check(context, server));
    let mut found = join_all(servers).await;
    if let Some(cluster) = found.iter().find_map(|(_, reply)| reply.clone()) {
        let advertised = cluster.brokers.iter();
        let mut brokers = Vec::from_iter(
            advertised.filter_map(|it| Broker::from_wire(*it.node_id, &it.host, it.port, None)),
        );
        brokers.sort_by_key(|broker| broker.id);
        found.extend(join_all(brokers.iter().map(|it| check(context, it.clone()))).await);
        for (check, reply) in &mut found {
            let Some(reply) = reply else { continue };
            let (theirs, ours, broker) = (&reply.cluster_id, &cluster.cluster_id, &check.broker);
            let twin = brokers.iter().find(|it| it.address == broker.address && it.id < broker.id);
            let fault = if theirs != ours {
                let [theirs, ours] = [theirs, ours].map(|id| id.as_deref().unwrap_or_default());
                format!("{broker} answers for cluster {theirs:?}, and not for {ours:?}")
            } else if let Some(twin) = twin {
                format!("{broker} has the same address as broker {}", twin.id)
            } else {
                continue;
            };
            check.error = Some(match broker.id {
                ..0 => Error::config(format!("{fault}: list one cluster in bootstrap.servers")),
                _ => Error::new(ErrorKind::Connection, fault),
            });
        }
    }
    found.into_iter().map(|(check, _)| check).collect()
}

async fn check(
    context: &Arc<Context>,
    broker: Broker,
) -> (ConnectionCheck, Option<MetadataResponse>) {
    let mut begun = Vec::new();
    let reply = go_through(context, &broker, &mut begun).await;
    // In TLS 1.3 a broker refuses a client's certificate in place of its first reply.
    if context.security.is_encrypted()
        && reply.as_ref().is_err_and(|error| error.kind() == ErrorKind::Authentication)
    {
        begun.pop_if(|step| *step == ConnectionStep::Versions);
    }
    (ConnectionCheck { broker, begun, error: reply.as_ref().err().cloned() }, reply.ok())
}

async fn go_through(
    context: &Arc<Context>,
    broker: &Broker,
    begun: &mut Vec<ConnectionStep>,
) -> Result<MetadataResponse> {
    let limit = context.settings.connection_setup_timeout;
    if context.connector.is_none() {
        begun.push(ConnectionStep::Dns);
        let to = context.route(&broker.address);
        let found = timeout(limit, tokio::net::lookup_host((&*to.host, to.port))).await;
        found.unwrap_or_else(|late| Err(late.into())).map(drop).map_err(|cause| {
            Error::new(ErrorKind::Connection, format!("cannot look up {:?}", to.host))
                .with_source(cause)
        })?;
    }
    let connection = open_step_by_step(context, broker, begun).await?;
    if let Err(unsupported) = connection.version::<MetadataRequest>() {
        begun.pop_if(|step| *step == ConnectionStep::Login);
        return Err(unsupported);
    }
    let no_topics = |_| MetadataRequest::default().with_topics(Some(Vec::new()));
    let reply = connection.call(limit, no_topics).await;
    if reply.as_ref().is_err_and(|error| error.kind() == ErrorKind::Connection)
        && context.security.sasl.is_none()
        && let Ok(fresh) = open_step_by_step(context, broker, &mut Vec::new()).await
        && let Some(refusal) = missing_login(&fresh).await
    {
        begun.push(ConnectionStep::Login);
        return Err(refusal);
    }
    begun.push(ConnectionStep::Metadata);
    reply.and_then(|reply| check_code(reply.error_code, None).map(|()| reply))
}
