//! A group's total lag over time, as inline SVG.

use maud::{Markup, html};

use crate::monitor::group::Group;
use crate::text::join;

const WIDTH: u64 = 600;
const HEIGHT: u64 = 100;

pub(super) fn peak(group: &Group) -> u64 {
    group.chart.iter().map(|point| point.1).max().unwrap_or(0)
}

/// The scale runs from 0 to the [`peak`].
pub(super) fn chart(group: &Group) -> Markup {
    let (Some(first), Some(last)) = (group.chart.front(), group.chart.back()) else {
        return html! {};
    };
    let (span, peak) = ((last.0 - first.0).max(1), peak(group).max(1) as f64);
    let points = group.chart.iter().map(|&(at, lag)| {
        let height = (lag as f64 / peak * HEIGHT as f64) as u64;
        format!("{},{}", (at - first.0) * WIDTH / span, HEIGHT - height)
    });
    let points = join(points, " ");
    html! {
        svg class={ "chart " (group.summary.status.name()) } role="img" aria-label="Lag over time"
            viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } preserveAspectRatio="none" {
            polygon points={ "0," (HEIGHT) " " (points) " " (WIDTH) "," (HEIGHT) } {}
            polyline points=(points) {}
        }
    }
}
