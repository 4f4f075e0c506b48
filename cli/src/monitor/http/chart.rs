//! A group's total lag over time, as inline SVG.

use maud::{Markup, html};

use crate::monitor::clock::Millis;
use crate::monitor::group::Group;
use crate::text::join;

const WIDTH: u64 = 600;
const HEIGHT: u64 = 100;
/// The most steps along an axis. Their labels fit on a phone.
const STEPS: u64 = 4;

/// The bare shape, from 0 to the highest lag.
pub(super) fn sparkline(group: &Group) -> Markup {
    plot(group, peak(group), group.chart.back().map_or(0, |last| last.0))
}

/// The shape up to `now`, with axes. Only the plot is stretched, so text keeps its size.
pub(super) fn chart(group: &Group, now: Millis) -> Markup {
    let Some(first) = group.chart.front() else { return html! {} };
    let lag_step = lag_step(peak(group));
    let lag_steps = peak(group).div_ceil(lag_step).max(1);
    let span = now.saturating_sub(first.0).max(1);
    let percent =
        |part: u64, whole: u64| format!("{:.1}%", 100.0 - part as f64 * 100.0 / whole as f64);
    html! {
        svg.chart {
            @for step in 0..=lag_steps {
                @let y = percent(step, lag_steps);
                line.axis[step == 0] x1="0" x2="100%" y1=(y) y2=(y) {}
                text x="-6" y=(y) dy="4" text-anchor="end" { (short(lag_step.saturating_mul(step))) }
            }
            line.axis x1="0" x2="0" y1="0" y2="100%" {}
            @for seconds in (0..=span / 1000).step_by(time_step(span / 1000) as usize) {
                @let x = percent(seconds * 1000, span);
                line x1=(x) x2=(x) y1="0" y2="104%" {}
                text x=(x) y="100%" dy="20" text-anchor="middle" { (ago(seconds)) }
            }
            (plot(group, lag_step.saturating_mul(lag_steps), now))
        }
    }
}

fn peak(group: &Group) -> u64 {
    group.chart.iter().map(|point| point.1).max().unwrap_or(0)
}

fn plot(group: &Group, top: u64, until: Millis) -> Markup {
    let (Some(first), Some(last)) = (group.chart.front(), group.chart.back()) else {
        return html! {};
    };
    let x = |at: Millis| (at - first.0) * WIDTH / until.saturating_sub(first.0).max(1);
    let points = group.chart.iter().map(|&(at, lag)| {
        let height = (lag as f64 / top.max(1) as f64 * HEIGHT as f64) as u64;
        format!("{},{}", x(at), HEIGHT - height)
    });
    let points = join(points, " ");
    html! {
        svg class={ "plot " (group.summary.status.name()) } role="img" aria-label="Lag over time"
            viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } preserveAspectRatio="none" {
            polygon points={ "0," (HEIGHT) " " (points) " " (x(last.0)) "," (HEIGHT) } {}
            polyline points=(points) {}
        }
    }
}

/// The least of 1, 2, 5, 10 and so on that reaches `peak` within [`STEPS`].
fn lag_step(peak: u64) -> u64 {
    let mut steps = (0..=18).flat_map(|power| [1, 2, 5].map(|it| it * 10u64.pow(power)));
    steps.find(|step| peak.div_ceil(*step) <= STEPS).unwrap_or(peak)
}

/// A round number of seconds that goes into `span` at most [`STEPS`] times.
fn time_step(span: u64) -> u64 {
    let within_an_hour =
        [1, 60].into_iter().flat_map(|unit| [1, 2, 5, 10, 15, 30].map(|it| it * unit));
    let mut steps = within_an_hour.chain([1, 2, 3, 6, 12].map(|hours| hours * 3600));
    steps.find(|step| span < step * STEPS).unwrap_or((span / STEPS / 86_400 + 1) * 86_400)
}

/// Such as `500` or `1.5k`.
fn short(number: u64) -> String {
    let power = number.max(1).ilog10() / 3;
    let unit = ["", "k", "M", "G", "T", "P", "E"][power as usize];
    format!("{}{unit}", number as f64 / 1000u64.pow(power) as f64)
}

/// In the largest unit that is exact.
fn ago(seconds: u64) -> String {
    let mut units = [(86_400, 'd'), (3600, 'h'), (60, 'm')].into_iter();
    let (length, unit) = units.find(|it| seconds.is_multiple_of(it.0)).unwrap_or((1, 's'));
    if seconds == 0 { "now".to_owned() } else { format!("{}{unit} ago", seconds / length) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn axes_are_labelled_with_short_round_numbers() {
        assert_eq!([0, 4, 5, 27_715, u64::MAX].map(lag_step), [1, 1, 2, 10_000, 5 * 10u64.pow(18)]);
        assert_eq!([0, 500, 1500, 20_000_000].map(short), ["0", "500", "1.5k", "20M"]);
        assert_eq!([0, 59, 1190, 7200, 432_000].map(time_step), [1, 15, 300, 3600, 172_800]);
        assert_eq!([0, 90, 600, 7200].map(ago), ["now", "90s ago", "10m ago", "2h ago"]);
    }
}
