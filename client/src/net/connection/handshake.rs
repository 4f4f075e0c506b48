//! From an address to a connection that is ready for requests.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ottla_codec::messages::{GetTelemetrySubscriptionsRequest, MetadataRequest};
use ottla_codec::newer::ApiVersionsRequest;
use ottla_codec::{ApiVersions, Request, ResponseError, StrBytes};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};
use tracing::debug;

use super::driver::Driver;
use super::handle::Connection;
use super::reader::FrameReader;
use super::task::ConnectionTask;
use crate::base::address::Broker;
use crate::base::buffers::BufferPool;
use crate::base::error::{Error, ErrorKind, Result, check_code};
use crate::net::connector::TcpConnector;
use crate::net::{Context, Socket, sasl, wire_string};

/// Metadata has topic ids from this version on (Kafka 2.8).
pub(crate) const FIRST_METADATA_VERSION_WITH_TOPIC_IDS: i16 = 10;

/// Version 4 adds nothing that we use, and some services reset the connection on it.
const USUAL_API_VERSIONS_VERSION: i16 = 3;

/// A step on the way from an address to a broker that can be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConnectionStep {
    /// Looking up the host's name.
    Dns,
    /// Opening a socket.
    Tcp,
    /// The TLS handshake, with both sides' certificates.
    Tls,
    /// Asking which versions of Kafka's protocol the server speaks.
    Versions,
    /// The SASL login.
    Login,
    /// Asking which cluster it is in, and for that cluster's brokers.
    Metadata,
}

/// What answers at an address.
pub(crate) struct Peer {
    pub(crate) cluster_id: Option<Arc<str>>,
    pub(crate) has_topic_ids: bool,
}

/// A connection that is known to reach our cluster. One deadline covers it all. It must run on the
/// client's runtime.
pub(in crate::net) async fn open(
    context: &Arc<Context>,
    broker: &Broker,
    buffers: BufferPool,
) -> Result<Connection> {
    let deadline = Instant::now() + context.settings.connection_setup_timeout;
    let ours = context.cluster_identity.id();
    // ApiVersions checks a cluster id only together with a node id, and not before a SASL login.
    let can_check = broker.id >= 0
        && context.security.sasl.is_none()
        && context.cluster_identity.is_check_offered();
    let expected = ours.as_deref().filter(|_| can_check);
    let mut begun = Vec::new();
    let established = establish(context, broker, buffers, expected, deadline, &mut begun).await;
    if established.is_err() && expected.is_some() && begun.contains(&ConnectionStep::Versions) {
        // A proxy may pass the broker's list of versions on, and yet close on the newer ones.
        context.cluster_identity.set_check_offered(false);
    }
    let (connection, is_confirmed) = established?;
    // A client that starts in the background may have found its cluster meanwhile.
    let theirs = match is_confirmed || context.cluster_identity.id().is_none() {
        true => ours,
        false => ask_who(&connection, deadline).await?.cluster_id,
    };
    context.cluster_identity.admit(&connection, theirs.as_deref())?;
    let newest = connection.versions().pick(ApiVersionsRequest::API);
    let is_offered = newest >= Some(ApiVersionsRequest::FIRST_VERSION_WITH_IDS);
    context.cluster_identity.set_check_offered(is_offered);
    let telemetry = connection.versions().pick(GetTelemetrySubscriptionsRequest::API);
    context.is_telemetry_offered.store(telemetry.is_some(), Relaxed);
    debug!(%broker, "connected");
    Ok(connection)
}

/// Finds out who answers at an address, on a connection that is used for nothing else.
pub(crate) async fn identify(context: &Arc<Context>, broker: &Broker) -> Result<Peer> {
    let deadline = Instant::now() + context.settings.connection_setup_timeout;
    ask_who(&open_step_by_step(context, broker, &mut Vec::new()).await?, deadline).await
}

/// A connection to whichever cluster answers. Each step is added to `begun` as it begins.
pub(crate) async fn open_step_by_step(
    context: &Arc<Context>,
    broker: &Broker,
    begun: &mut Vec<ConnectionStep>,
) -> Result<Connection> {
    let deadline = Instant::now() + context.settings.connection_setup_timeout;
    Ok(establish(context, broker, BufferPool::new(0), None, deadline, begun).await?.0)
}

async fn ask_who(connection: &Connection, deadline: Instant) -> Result<Peer> {
    let version = connection.version::<MetadataRequest>()?;
    let request = MetadataRequest::default().with_topics(Some(Vec::new()));
    let left = deadline.saturating_duration_since(Instant::now());
    let reply = connection.send(&request, version, left).await;
    let reply = reply.and_then(|reply| check_code(reply.error_code, None).map(|()| reply));
    let reply = reply.map_err(|cause| {
        let message = format!("{} did not say which cluster it is in", connection.broker());
        cause.with_doubt(false).context(message).with_kind(ErrorKind::Connection)
    })?;
    Ok(Peer {
        cluster_id: reply.cluster_id.as_deref().map(Arc::from),
        has_topic_ids: version >= FIRST_METADATA_VERSION_WITH_TOPIC_IDS,
    })
}

/// A connection that is logged in, and whether the broker has confirmed the cluster id `expected`.
async fn establish(
    context: &Arc<Context>,
    broker: &Broker,
    buffers: BufferPool,
    expected: Option<&str>,
    deadline: Instant,
    begun: &mut Vec<ConnectionStep>,
) -> Result<(Connection, bool)> {
    begun.push(ConnectionStep::Tcp);
    let socket = dial(context, broker, deadline).await?;
    begun.extend(context.security.is_encrypted().then_some(ConnectionStep::Tls));
    #[cfg(feature = "tls")]
    let socket = encrypt(context, broker, socket, deadline).await?;
    begun.push(ConnectionStep::Versions);
    let (connection, is_confirmed) =
        greet(context, broker, socket, buffers, expected, deadline).await?;
    if let Some(sasl) = &context.security.sasl {
        begun.push(ConnectionStep::Login);
        let late = || {
            let message = format!("the SASL login to {broker} did not end in time");
            Err(Error::new(ErrorKind::Connection, message))
        };
        let session = timeout_at(deadline, sasl::log_in(sasl, &connection)).await;
        if let Some(session) =
            session.unwrap_or_else(|_| late()).map_err(|e| e.with_doubt(false))?
        {
            connection.attach(sasl::keep_alive(sasl.clone(), connection.downgrade(), session));
        }
    }
    Ok((connection, is_confirmed))
}

/// A listener that wants a login closes on any other request, just as a stopping broker does. This
/// asks a fresh connection which it is.
pub(crate) async fn missing_login(connection: &Connection) -> Option<Error> {
    let (broker, offered) = (connection.broker(), sasl::offered_mechanisms(connection).await?);
    let message = format!(
        "{broker} wants a SASL login ({offered}), and none is set up: check security.protocol"
    );
    Some(Error::new(ErrorKind::Authentication, message))
}

async fn dial(context: &Context, broker: &Broker, deadline: Instant) -> Result<Box<dyn Socket>> {
    let to = context.route(&broker.address);
    let connector = context.connector.as_deref().unwrap_or(&TcpConnector);
    in_time(deadline, connector.connect(&to.host, to.port)).await.map_err(|cause| {
        let way = if to == broker.address { String::new() } else { format!(" through {to}") };
        let message = format!("cannot connect to {broker}{way}");
        Error::new(ErrorKind::Connection, message).with_source(cause)
    })
}

async fn in_time<T>(deadline: Instant, step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout_at(deadline, step).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
}

#[cfg(feature = "tls")]
async fn encrypt(
    context: &Arc<Context>,
    broker: &Broker,
    socket: Box<dyn Socket>,
    deadline: Instant,
) -> Result<Box<dyn Socket>> {
    let Some(tls) = &context.security.tls else { return Ok(socket) };
    let cause =
        match in_time(deadline, tls.wrap(&context.runtime, &broker.address.host, socket)).await {
            Ok(socket) => return Ok(socket),
            Err(cause) => cause,
        };
    if let Some(refusal) = crate::net::tls::explain(broker, &cause) {
        return Err(refusal);
    }
    // A plaintext listener closes on a TLS hello, just as a stopping broker does. Asking for its
    // versions tells them apart, and nothing else is ever sent on that connection.
    if broker.id < 0
        && cause.kind() != io::ErrorKind::TimedOut
        && let Ok(socket) = dial(context, broker, deadline).await
        && greet(context, broker, socket, BufferPool::new(0), None, deadline).await.is_ok()
    {
        let message = format!(
            "{broker} speaks plaintext, and this client is set up for TLS: \
             check security.protocol and the port"
        );
        return Err(Error::new(ErrorKind::Protocol, message));
    }
    let message = format!("no TLS handshake with {broker}");
    Err(Error::new(ErrorKind::Connection, message).with_source(cause))
}

/// Starts the socket's task, and learns which versions the broker speaks.
async fn greet(
    context: &Arc<Context>,
    broker: &Broker,
    socket: Box<dyn Socket>,
    buffers: BufferPool,
    expected: Option<&str>,
    deadline: Instant,
) -> Result<(Connection, bool)> {
    let (orders, queued) = mpsc::unbounded_channel();
    let reader = FrameReader::new(context.settings.max_response_bytes, buffers)
        .over_tls(context.security.is_encrypted());
    let driver = Driver::new(context.clone(), broker.clone(), socket, reader, queued);
    ConnectionTask::start(context.clone(), driver);

    let with =
        |versions| Connection::new(context.clone(), broker.clone(), versions, orders.clone());
    let unknown = ApiVersions::from_response(&Default::default());
    let agreed = negotiate(&with(unknown), expected, deadline).await;
    agreed.map(|(versions, is_confirmed)| (with(versions), is_confirmed)).map_err(|cause| {
        let cause = cause.with_doubt(false);
        let doubt = match context.security.is_encrypted() {
            true => "no handshake (is this Kafka's port, and does it want a client certificate?)",
            false => "no handshake (is this Kafka's port, and is it a plaintext one?)",
        };
        match cause.kind() {
            ErrorKind::Connection | ErrorKind::Timeout => {
                cause.with_kind(ErrorKind::Connection).context(doubt)
            }
            _ => cause,
        }
    })
}

async fn negotiate(
    connection: &Connection,
    expected: Option<&str>,
    deadline: Instant,
) -> Result<(ApiVersions, bool)> {
    const WITH_IDS: i16 = ApiVersionsRequest::FIRST_VERSION_WITH_IDS;
    let request = ApiVersionsRequest {
        client_software_name: StrBytes::from_static_str("ottla"),
        client_software_version: StrBytes::from_static_str(env!("CARGO_PKG_VERSION")),
        cluster_id: expected.map(wire_string),
        node_id: connection.broker().id,
    };
    let mut version = if expected.is_some() { WITH_IDS } else { USUAL_API_VERSIONS_VERSION };
    loop {
        let left = deadline.saturating_duration_since(Instant::now());
        let response = connection.send(&request, version, left).await?.0;
        let versions = ApiVersions::from_response(&response);
        version = match ResponseError::try_from_code(response.error_code) {
            // From 2.4 on, the refusal says which versions would do (KIP-511).
            Some(ResponseError::UnsupportedVersion) if version > 0 => {
                let offered = versions.pick(ApiVersionsRequest::API).filter(|&v| v < version);
                offered.unwrap_or(0).min(USUAL_API_VERSIONS_VERSION)
            }
            // It does not say who it is, and may be just another broker of ours (KIP-1242).
            Some(ResponseError::RebootstrapRequired) if version >= WITH_IDS => {
                USUAL_API_VERSIONS_VERSION
            }
            _ => {
                check_code(response.error_code, None)?;
                return Ok((versions, version >= WITH_IDS));
            }
        };
    }
}
