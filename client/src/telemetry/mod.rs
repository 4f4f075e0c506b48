//! What the client tells of itself: the `health` of its brokers, a `check` of each step of
//! connecting, the `export` of its metrics, and their `push` to brokers.

mod check;
#[cfg(feature = "metrics")]
mod export;
mod health;
pub(crate) mod push;

pub use self::check::ConnectionCheck;
pub use self::health::{BrokerHealth, Health};
