//! Reading records.

pub mod assignor;
