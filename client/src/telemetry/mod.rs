//! What the client tells of itself: the `health` of its brokers, a `check` of each step of
//! connecting, and the `export` of its metrics.

mod check;
#[cfg(feature = "metrics")]
mod export;
mod health;

pub use self::check::ConnectionCheck;
pub use self::health::{BrokerHealth, Health};
