//! One connection to one broker.
//!
//! `handshake` opens it, and callers make requests through its `handle`. One task, the `driver`,
//! owns the socket: it cuts replies with the `reader`, and holds requests at the `gate` during a
//! SASL login.

mod driver;
mod gate;
mod handle;
pub(super) mod handshake;
mod reader;

pub(super) use driver::Order;
pub(crate) use handle::Connection;
pub(super) use handle::WeakConnection;
