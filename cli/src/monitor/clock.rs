//! Times on the monitor's own clock and on the wall clock.

/// Milliseconds on the monitor's own clock, which never steps.
pub(super) type Millis = u64;

/// One moment on both clocks.
#[derive(Clone, Copy, Debug)]
pub(super) struct Now {
    pub(super) at: Millis,
    pub(super) wall: i64,
}
