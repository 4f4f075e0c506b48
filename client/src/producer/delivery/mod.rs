//! How a record's result reaches the application.
//!
//! A [`Delivery`] awaits its batch's `outcome`, or hands it to `callbacks`. A failure that nobody
//! awaits is kept in `failures` for the next flush, and written to the `error_log`.

mod callbacks;
mod error_log;
mod failures;
mod outcome;

pub(super) use callbacks::Callbacks;
pub(super) use error_log::ErrorLog;
pub(super) use failures::{FailureLog, Mark};
pub use outcome::{Delivery, RecordMetadata};
pub(super) use outcome::{Home, Outcome};
