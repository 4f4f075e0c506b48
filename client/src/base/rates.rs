//! Arithmetic that the snapshots of metrics share.

use std::time::Duration;

/// Zero over no time.
pub(crate) fn per_second(count: u64, elapsed: Duration) -> f64 {
    if elapsed.is_zero() { 0.0 } else { count as f64 / elapsed.as_secs_f64() }
}

pub(crate) fn ratio(total: u64, count: u64) -> Option<f64> {
    (count > 0).then(|| total as f64 / count as f64)
}

/// A copy of a snapshot in which the named counters are less those of an earlier one.
macro_rules! subtract {
    ($later:expr, $earlier:expr, $($counter:ident),+ $(,)?) => {{
        let mut difference = $later.clone();
        $(difference.$counter = difference.$counter.saturating_sub($earlier.$counter);)+
        difference
    }};
}
pub(crate) use subtract;
