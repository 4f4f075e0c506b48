//! Connections to brokers.
//!
//! A [`Connector`] opens a socket, and `connection` takes it through `tls`, versions, `sasl` and a
//! check of the cluster's `identity`. A [`Pool`] keeps one [`Connection`] a broker for one kind of
//! traffic. Busy connections move to I/O `threads`, and their `tcp` sockets follow. `low_water`
//! lets a socket sleep through the pieces of a reply. `http` serves logins, and the `service` of a
//! schema registry. `stats` counts for the whole client, and a `meter` for one producer or consumer.

mod connection;
pub(crate) mod connector;
mod context;
#[cfg(any(feature = "aws", feature = "oidc"))]
pub(crate) mod http;
mod identity;
mod low_water;
mod meter;
mod pool;
pub(crate) mod sasl;
mod security;
#[cfg(feature = "http")]
pub(crate) mod service;
pub(crate) mod stats;
mod tcp;
mod threads;
#[cfg(feature = "tls")]
pub(crate) mod tls;

pub(crate) use crate::base::address::{Address, Broker};
pub(crate) use connection::Connection;
pub use connection::handshake::ConnectionStep;
pub(crate) use connection::handshake::{
    FIRST_METADATA_VERSION_WITH_TOPIC_IDS, Peer, identify, missing_login, open_step_by_step,
};
pub use connector::{Connector, Socket};
pub(crate) use context::{Context, Rewrite, WallClock};
pub(crate) use identity::ClusterIdentity;
pub(crate) use meter::{Meter, Timings};
pub(crate) use pool::Pool;
pub(crate) use security::Security;
pub use stats::{BrokerMetrics, ClientMetrics, RequestMetrics};
pub(crate) use threads::IoThreads;

/// An owned string in the form that messages carry.
pub(crate) fn wire_string(text: &str) -> ottla_codec::StrBytes {
    ottla_codec::StrBytes::from_string(text.to_owned())
}
