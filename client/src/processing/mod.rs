//! Ways of processing records that are built on a consumer.

mod exactly_once;
mod handler;

pub use exactly_once::ExactlyOnce;
