//! Ways of processing records that are built on a consumer.

mod exactly_once;

pub use exactly_once::ExactlyOnce;
