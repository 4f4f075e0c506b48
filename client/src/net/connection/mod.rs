//! One connection to one broker.
//!
//! `handshake` opens it, and callers make requests through its `handle`. The `driver` owns the
//! socket: it sends requests with the `writer`, cuts replies with the `reader`, and holds requests
//! at the `gate` during a SASL login. Its `task` moves it to the thread that suits its `load`.

mod driver;
mod gate;
mod handle;
pub(super) mod handshake;
mod load;
mod reader;
mod task;
mod writer;

pub(super) use driver::Order;
pub(crate) use handle::Connection;
pub(super) use handle::WeakConnection;
