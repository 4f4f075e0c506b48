//! The monitor's lines on standard error, each with its time.

use crate::output::note;
use crate::text::{date, now_millis};

pub(super) fn log(text: impl std::fmt::Display) {
    note(format_args!("{} {text}", date(now_millis())));
}
