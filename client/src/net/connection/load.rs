//! Whether a connection is busy enough for an I/O thread.
//!
//! On another thread each request costs two more wake-ups. That pays once the client as a whole
//! has much to do, and the request is large. Small requests move only when there are so many that
//! one thread may not keep up.

use std::time::Duration;

use tokio::time::Instant;

/// The client's bytes a second from which connections with large requests are busy.
const BUSY_RATE: u64 = 16 << 20;
/// The same for connections with small ones.
const FLOOD_RATE: u64 = 128 << 20;
/// The bytes of a large request, with its reply.
const LARGE_REQUEST: u64 = 128 << 10;

/// A quiet connection turns busy as soon as this time's worth of bytes has passed within it.
const QUIET_WINDOW: Duration = Duration::from_millis(250);
/// A busy one is judged after each such time, by half the limits, so that it does not flap.
const BUSY_WINDOW: Duration = Duration::from_secs(1);

/// Counts that only grow.
#[derive(Clone, Copy, Default)]
pub(super) struct Traffic {
    /// Of all the client's connections that carry records.
    pub(super) client_bytes: u64,
    pub(super) bytes: u64,
    pub(super) requests: u64,
}

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    Busy,
    Quiet,
}

pub(super) struct Load {
    window_start: Instant,
    at_window_start: Traffic,
}

impl Load {
    pub(super) fn new(now: Instant, traffic: Traffic) -> Self {
        Self { window_start: now, at_window_start: traffic }
    }

    /// When a busy connection must be judged, even if nothing has happened on it.
    pub(super) fn deadline(&self) -> Instant {
        self.window_start + BUSY_WINDOW
    }

    /// A verdict ends the window, and starts the next.
    pub(super) fn judge(&mut self, now: Instant, total: Traffic, is_busy: bool) -> Option<Verdict> {
        let elapsed = now - self.window_start;
        let is_heavy = match is_busy {
            true if elapsed < BUSY_WINDOW => return None,
            true => self.is_heavy(total, elapsed / 2, LARGE_REQUEST / 2),
            false if elapsed > QUIET_WINDOW => false,
            false if self.is_heavy(total, QUIET_WINDOW, LARGE_REQUEST) => true,
            false => return None,
        };
        *self = Self::new(now, total);
        Some(if is_heavy { Verdict::Busy } else { Verdict::Quiet })
    }

    fn is_heavy(&self, total: Traffic, time: Duration, large_request: u64) -> bool {
        let before = self.at_window_start;
        let (bytes, requests) = (total.bytes - before.bytes, total.requests - before.requests);
        let rate = if bytes >= requests * large_request { BUSY_RATE } else { FLOOD_RATE };
        let enough = rate * time.as_millis() as u64 / 1000;
        bytes >= large_request && total.client_bytes - before.client_bytes >= enough
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KIB: u64 = 1 << 10;

    /// Each stage is two seconds of one request every 5 ms: its size, and what other connections
    /// carry meanwhile. Returns whether the connection is busy after each, and how often it changed.
    fn run<const N: usize>(stages: [(u64, u64); N]) -> ([bool; N], usize) {
        let (mut now, mut total) = (Instant::now(), Traffic::default());
        let (mut load, mut is_busy, mut changes) = (Load::new(now, total), false, 0);
        let after_each = stages.map(|(size, others)| {
            for _ in 0..400 {
                now += Duration::from_millis(5);
                total.requests += 1;
                total.bytes += size;
                total.client_bytes += size + others;
                let verdict = load.judge(now, total, is_busy);
                if verdict == Some(if is_busy { Verdict::Quiet } else { Verdict::Busy }) {
                    (is_busy, changes) = (!is_busy, changes + 1);
                }
            }
            is_busy
        });
        (after_each, changes)
    }

    #[test]
    fn a_connection_turns_busy_once_and_stays_so_until_its_load_halves() {
        let sizes = [27, 80, 200, 80, 200, 27].map(|size| (size * KIB, 0));
        assert_eq!(run(sizes), ([false, false, true, true, true, false], 2));
    }

    #[test]
    fn small_requests_move_only_in_a_flood_and_empty_ones_never() {
        let stages = [(16 * KIB, 300 * KIB), (16 * KIB, 900 * KIB), (100, 900 * KIB)];
        assert_eq!(run(stages), ([false, true, false], 2));
    }

    #[test]
    fn a_large_reply_counts_only_if_it_comes_fast() {
        let start = Instant::now();
        let reply = Traffic { client_bytes: 8 << 20, bytes: 8 << 20, requests: 1 };
        for (millis, verdict) in [(20, Verdict::Busy), (5000, Verdict::Quiet)] {
            let now = start + Duration::from_millis(millis);
            let mut load = Load::new(start, Traffic::default());
            assert_eq!(load.judge(now, reply, false), Some(verdict));
        }
    }
}
