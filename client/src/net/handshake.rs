//! From an address to a connection that is ready for requests.

use std::sync::Arc;

use ottla_codec::messages::ApiVersionsRequest;
use ottla_codec::{ApiVersions, Request, ResponseError, StrBytes};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};
use tracing::debug;

use super::address::Broker;
use super::connection::Connection;
use super::driver::Driver;
use super::reader::FrameReader;
use crate::buffers::BufferPool;
use crate::context::Context;
use crate::error::{Error, ErrorKind, Result, check_code};

/// One deadline covers it all. It must run on the client's runtime.
pub(super) async fn open(
    context: &Arc<Context>,
    broker: &Broker,
    buffers: BufferPool,
) -> Result<Connection> {
    let settings = &context.settings;
    let deadline = Instant::now() + settings.connection_setup_timeout;
    let unreachable = || Error::new(ErrorKind::Connection, format!("cannot connect to {broker}"));
    let dial = context.connector.connect(&broker.address.host, broker.address.port);
    let socket = timeout_at(deadline, dial)
        .await
        .map_err(|_| unreachable().with_source(std::io::Error::from(std::io::ErrorKind::TimedOut)))?
        .map_err(|cause| unreachable().with_source(cause))?;

    let (calls, queued) = mpsc::unbounded_channel();
    let reader = FrameReader::new(settings.max_response_bytes, buffers);
    let driver = Driver::new(broker.clone(), socket, reader, queued, settings.connections_max_idle);
    context.runtime.spawn(driver.run());

    let with = |versions| Connection::new(context.clone(), broker.clone(), versions, calls.clone());
    let unknown = ApiVersions::from_response(&Default::default());
    let versions = negotiate(&with(unknown), deadline).await.map_err(|cause| {
        let cause = cause.with_doubt(false);
        match cause.kind() {
            ErrorKind::Connection | ErrorKind::Timeout => cause
                .with_kind(ErrorKind::Connection)
                .context("no handshake (is this Kafka's port, and is it a plaintext one?)"),
            _ => cause,
        }
    })?;
    debug!(%broker, "connected");
    Ok(with(versions))
}

async fn negotiate(connection: &Connection, deadline: Instant) -> Result<ApiVersions> {
    let request = ApiVersionsRequest::default()
        .with_client_software_name(StrBytes::from_static_str("ottla"))
        .with_client_software_version(StrBytes::from_static_str(env!("CARGO_PKG_VERSION")));
    let mut version = ApiVersionsRequest::API.max;
    loop {
        let left = deadline.saturating_duration_since(Instant::now());
        let response = connection.send(&request, version, left).await?;
        let versions = ApiVersions::from_response(&response);
        if response.error_code != ResponseError::UnsupportedVersion.code() || version == 0 {
            return check_code(response.error_code, None).map(|()| versions);
        }
        // From 2.4 on, the refusal says which versions would do (KIP-511).
        version = versions.pick(ApiVersionsRequest::API).filter(|&v| v < version).unwrap_or(0);
    }
}
