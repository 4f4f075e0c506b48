//! Connections to brokers.
//!
//! A [`Connector`] opens a socket, `handshake` negotiates versions on it, and one task (`driver`)
//! then owns it. A [`Pool`] keeps one [`Connection`] a broker for one kind of traffic.

mod address;
mod connection;
mod connector;
mod driver;
mod handshake;
mod pool;
mod reader;

pub(crate) use address::{Address, Broker};
pub(crate) use connection::Connection;
pub(crate) use connector::TcpConnector;
pub use connector::{Connector, Socket};
pub(crate) use pool::Pool;

/// An owned string in the form that messages carry.
pub(crate) fn wire_string(text: &str) -> ottla_codec::StrBytes {
    ottla_codec::StrBytes::from_string(text.to_owned())
}
