//! The page at `/`. It is made on the server, where `maud` escapes every value.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Query, State as Extract};
use axum::http::StatusCode;
use axum::response::Html;
use maud::{DOCTYPE, Markup, html};
use serde::Deserialize;

use super::chart::{chart, sparkline};
use crate::lag::others;
use crate::monitor::clock::Now;
use crate::monitor::group::{Group, Summary};
use crate::monitor::partition::TimeLag;
use crate::monitor::state::{Cluster, Monitor, State};
use crate::monitor::status::Status;
use crate::text::{count, counted, date, or_dash, printable, span};

/// The filter finds the others.
const MAX_ROWS: usize = 200;

/// Ids go in the query, where even `..` is only text.
#[derive(Deserialize)]
pub(super) struct Choice {
    cluster: Option<String>,
    group: Option<String>,
    #[serde(default)]
    filter: String,
}

pub(super) async fn page(
    Extract(monitor): Extract<Arc<Monitor>>,
    Query(choice): Query<Choice>,
) -> (StatusCode, Html<String>) {
    let body = match (&choice.cluster, &choice.group) {
        (Some(cluster), Some(id)) => monitor.cluster(cluster).and_then(|it| group_page(it, id)),
        _ => Some(html! {
            @for cluster in &monitor.clusters { (cluster_section(cluster, choice.filter.trim())) }
        }),
    };
    let code = if body.is_some() { StatusCode::OK } else { StatusCode::NOT_FOUND };
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="refresh" content=(monitor.interval.as_secs().max(10));
                title { "Consumer lag" }
                link rel="icon" href="data:,";
                link rel="stylesheet" href="page.css";
            }
            body {
                header {
                    h1 { a href="." { "Consumer lag" } }
                    form {
                        input type="search" name="filter" value=(choice.filter)
                            placeholder="Filter groups" aria-label="Filter groups";
                    }
                }
                main { (body.unwrap_or_else(|| html! { p { "The monitor knows no such group." } })) }
            }
        }
    };
    (code, Html(page.into_string()))
}

fn cluster_section(cluster: &Cluster, filter: &str) -> Markup {
    let (name, state, filter) =
        (&cluster.settings.name, cluster.state.read(), filter.to_lowercase());
    let mut groups = Vec::from_iter(&state.groups);
    groups.retain(|(id, _)| id.to_lowercase().contains(&filter));
    groups.sort_by_key(|(_, group)| Reverse((group.summary.status, group.summary.lag)));
    let link = |id: &str| serde_urlencoded::to_string([("cluster", &**name), ("group", id)]);
    html! {
        section {
            h2 { (printable(name)) " " small { (counted(groups.len() as u64, "group")) (polled(&state)) } }
            @if let Some(fault) = state.fault() { p { (badge(Status::Unknown)) " " (fault) } }
            @if !groups.is_empty() {
                table.groups {
                    tr {
                        th { "Status" } th { "Group" } th { "Lag over time" }
                        @for (title, _) in figures(&groups[0].1.summary) { th.n { (title) } }
                    }
                    @for (id, group) in groups.iter().take(MAX_ROWS) {
                        tr {
                            td { (badge(group.summary.status)) }
                            td {
                                a href={ "?" (link(id).unwrap_or_default()) } { (label(id)) }
                                small { (group.summary.reason) }
                            }
                            td { (sparkline(group)) }
                            @for (title, text) in figures(&group.summary) { (cell(title, &text)) }
                        }
                    }
                }
            }
            @if groups.len() > MAX_ROWS {
                p { "These are the worst " (MAX_ROWS) ". Use the filter to find others." }
            }
        }
    }
}

fn group_page(cluster: &Cluster, id: &str) -> Option<Markup> {
    let state = cluster.state.read();
    let group = state.groups.get(id)?;
    Some(html! {
        section {
            h2 {
                (label(id)) " "
                small {
                    "on " (printable(&cluster.settings.name)) ", "
                    @if let Some(it) = &group.description { (it.group_type()) ", " (it.state()) ", " }
                    (counted(group.members() as u64, "member")) (polled(&state))
                }
            }
            p { (badge(group.summary.status)) " " (group.summary.reason) }
            dl { @for (title, figure) in figures(&group.summary) { div { dt { (title) } dd { (figure) } } } }
            figure {
                figcaption { "Total lag, in records" }
                (chart(group, Now::read().at))
            }
            (partitions(group))
        }
    })
}

fn partitions(group: &Group) -> Markup {
    html! {
        table.partitions {
            tr {
                th { "Status" } th { "Partition" } th { "Owner" }
                @for title in ["Committed", "End", "Lag", "Time lag"] { th.n { (title) } }
            }
            @for (id, partition) in &group.partitions {
                @let current = partition.current().filter(|_| group.is_fresh());
                tr {
                    td { (badge(group.status_of(partition))) }
                    td { (id) @if group.is_fresh() { small { (partition.reason) } } }
                    td data-title="Owner" {
                        @if let Some(owner) = partition.owners.first() {
                            (printable(owner.client_id())) (others(&partition.owners))
                            small { (printable(owner.host())) }
                        } @else { "-" }
                    }
                    (cell("Committed", &or_dash(current.map(|it| it.committed))))
                    (cell("End", &or_dash(current.map(|it| it.end))))
                    (cell("Lag", &or_dash(current.map(|it| count(it.lag)))))
                    (cell("Time lag", &time_lag(current.and(partition.time_lag))))
                }
            }
        }
    }
}

/// A narrow screen has no row of headings, and shows the title in the cell.
fn cell(title: &str, figure: &str) -> Markup {
    html! { td.n data-title=(title) { (figure) } }
}

fn figures(it: &Summary) -> [(&'static str, String); 5] {
    let rate = |rate: f64| if rate < 10.0 { format!("{rate:.1}") } else { count(rate as u64) };
    let catch_up = it.catch_up_seconds().and_then(|it| Duration::try_from_secs_f64(it).ok());
    [
        ("Lag", or_dash(it.lag.map(count))),
        ("Time lag", time_lag(it.time_lag)),
        ("Produced/s", or_dash(it.rates.map(|it| rate(it.produce)))),
        ("Consumed/s", or_dash(it.rates.map(|it| rate(it.consume)))),
        ("Catches up in", or_dash(catch_up.map(span))),
    ]
}

fn time_lag(lag: Option<TimeLag>) -> String {
    or_dash(lag.map(|it| format!("{}{}", if it.is_measured { "" } else { "≥ " }, span(it.age))))
}

fn label(id: &str) -> String {
    if id.trim().is_empty() { format!("{id:?}") } else { printable(id).into_owned() }
}

fn polled(state: &State) -> Markup {
    html! {
        @if let Some((then, _)) = state.polled {
            @let ago = Duration::from_millis(Now::read().at.saturating_sub(then.at));
            @let date = date(then.wall);
            ", " time datetime=(date) title=(date) { "polled " (span(ago)) " ago" }
        }
    }
}

fn badge(status: Status) -> Markup {
    html! { span class={ "badge " (status.name()) } { (status.name()) } }
}
