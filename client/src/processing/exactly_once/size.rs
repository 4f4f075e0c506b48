//! How many inputs one transaction takes in.
//!
//! Within a commit interval, a handler with a backlog can send more than slow brokers take before
//! the transaction times out, and the next would be as large. A timeout may be fatal, so the limit
//! cannot learn from timeouts alone: it starts low, and grows while commits are quick.

use std::time::Duration;

/// One poll, by default.
const FIRST: usize = 500;

pub(super) struct SizeLimit(usize);

impl SizeLimit {
    pub(super) fn new() -> Self {
        Self(FIRST)
    }

    pub(super) fn is_reached(&self, inputs: usize) -> bool {
        inputs >= self.0
    }

    /// Takes in that the commit of so many `inputs` `took` this much of the time `allowed`.
    pub(super) fn note_commit(&mut self, inputs: usize, took: Duration, allowed: Duration) {
        if took > allowed / 4 {
            self.note_too_slow(inputs);
        } else if self.is_reached(inputs) {
            self.0 = inputs.saturating_mul(2);
        }
    }

    pub(super) fn note_too_slow(&mut self, inputs: usize) {
        // A transaction of offsets alone says nothing of the outputs' pace.
        if inputs > 0 {
            self.0 = inputs.div_ceil(2);
        }
    }
}
