//! Times on the monitor's own clock and on the wall clock.

use std::sync::LazyLock;
use std::time::Instant;

use crate::text::now_millis;

/// Milliseconds on the monitor's own clock, which never steps.
pub(super) type Millis = u64;

/// One moment on both clocks.
#[derive(Clone, Copy, Debug)]
pub(super) struct Now {
    pub(super) at: Millis,
    pub(super) wall: i64,
}

impl Now {
    pub(super) fn read() -> Self {
        static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
        Self { at: ORIGIN.elapsed().as_millis() as Millis, wall: now_millis() }
    }
}
