//! ottla-testkit

mod error;

pub use error::Error;
