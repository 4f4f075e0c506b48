//! Prometheus' text format, written afresh for each scrape so that no series outlives its group.

use std::fmt::{self, Display, Write};
use std::sync::Arc;

use axum::extract::State as Extract;
use axum::http::header;
use axum::response::IntoResponse;

use crate::monitor::group::Group;
use crate::monitor::partition::Partition;
use crate::monitor::state::{Monitor, State};

/// A name, its help text, and the value if there is one.
type Gauge<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

const CLUSTER: &[Gauge<State>] = &[
    ("ottla_cluster_up", "1 if the latest poll worked", |it| Some(it.fault().is_none().into())),
    ("ottla_cluster_polled_timestamp_seconds", "When a poll last worked", |it| {
        Some(it.polled?.0.wall as f64 / 1000.0)
    }),
    ("ottla_cluster_poll_duration_seconds", "How long that poll took", |it| {
        Some(it.polled?.1.as_secs_f64())
    }),
    ("ottla_cluster_received_bytes", "All that brokers have sent the monitor so far", |it| {
        Some(it.received_bytes as f64)
    }),
];

const GROUP: &[Gauge<Group>] = &[
    ("burrow_kafka_consumer_status", "1 OK, 2 WARN, 3 ERR or UNKNOWN", |it| {
        Some(it.summary.status.burrow_number().into())
    }),
    ("burrow_kafka_consumer_lag_total", "The sum of the partitions' lags", |it| {
        Some(it.summary.lag? as f64)
    }),
    ("ottla_consumer_lag_seconds", "The age of the oldest unread record", |it| {
        Some(it.summary.time_lag?.age.as_secs_f64())
    }),
    ("ottla_consumer_produce_rate", "Records written a second, over the window", |it| {
        Some(it.summary.rates?.produce)
    }),
    ("ottla_consumer_consume_rate", "Records committed a second, over the window", |it| {
        Some(it.summary.rates?.consume)
    }),
    ("ottla_consumer_catch_up_seconds", "The time to catch up at these rates", |it| {
        it.summary.catch_up_seconds()
    }),
    ("ottla_consumer_records_lost", "Records that retention deleted unread", |it| {
        it.is_fresh().then_some(it.summary.lost as f64)
    }),
    ("ottla_consumer_members", "The number of members", |it| {
        it.is_fresh().then(|| it.members() as f64)
    }),
];

const PARTITION: &[Gauge<Partition>] = &[
    (
        "burrow_kafka_topic_partition_status",
        "1 OK, 2 WARN, 3 UNKNOWN, 4 STOP, 5 STALL, 6 REWIND",
        |it| Some(it.reason.status().burrow_number().into()),
    ),
    ("burrow_kafka_consumer_partition_lag", "The end offset less the committed one", |it| {
        Some(it.current()?.lag as f64)
    }),
    ("burrow_kafka_consumer_current_offset", "The committed offset", |it| {
        Some(it.current()?.committed as f64)
    }),
    ("ottla_consumer_partition_lag_seconds", "The age of the oldest unread record", |it| {
        Some(it.time_lag?.age.as_secs_f64())
    }),
];

pub(super) async fn metrics(Extract(monitor): Extract<Arc<Monitor>>) -> impl IntoResponse {
    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = write_all(&monitor, &mut text);
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text)
}

fn write_all(monitor: &Monitor, out: &mut String) -> fmt::Result {
    let clusters = monitor.clusters.iter();
    let states = Vec::from_iter(clusters.map(|it| (Label(&it.settings.name), it.state.read())));
    let groups = || {
        states.iter().flat_map(|(cluster, state)| {
            state.groups.iter().map(move |(id, group)| {
                (format!("cluster={cluster},consumer_group={}", Label(id)), group)
            })
        })
    };
    for (name, help, value) in CLUSTER {
        declare(out, name, help)?;
        for (cluster, state) in &states {
            series(out, name, format_args!("cluster={cluster}"), value(state))?;
        }
    }
    for (name, help, value) in GROUP {
        declare(out, name, help)?;
        groups().try_for_each(|(labels, group)| series(out, name, labels, value(group)))?;
    }
    for (name, help, value) in PARTITION {
        declare(out, name, help)?;
        for (group, it) in groups().filter(|(_, group)| group.is_fresh()) {
            for (id, partition) in it.counted() {
                let (topic, index, value) = (Label(id.topic()), id.partition(), value(partition));
                series(
                    out,
                    name,
                    format_args!("{group},topic={topic},partition=\"{index}\""),
                    value,
                )?;
            }
        }
    }
    let name = "burrow_kafka_topic_partition_offset";
    declare(out, name, "The end offset")?;
    for (cluster, state) in states.iter().filter(|(_, state)| state.fault().is_none()) {
        for (topic, ends) in &state.topics {
            let labels = format!("cluster={cluster},topic={}", Label(topic));
            for (index, end) in ends.iter().enumerate() {
                series(out, name, format_args!("{labels},partition=\"{index}\""), *end)?;
            }
        }
    }
    Ok(())
}

fn declare(out: &mut String, name: &str, help: &str) -> fmt::Result {
    writeln!(out, "# HELP {name} {help}\n# TYPE {name} gauge")
}

fn series(
    out: &mut String,
    name: &str,
    labels: impl Display,
    value: Option<impl Display>,
) -> fmt::Result {
    value.map_or(Ok(()), |value| writeln!(out, "{name}{{{labels}}} {value}"))
}

/// A label's value, in its quotes.
struct Label<'a>(&'a str);

impl Display for Label<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        for c in self.0.chars() {
            match c {
                '"' | '\\' | '\n' => write!(f, "{}", c.escape_default())?,
                _ => f.write_char(c)?,
            }
        }
        f.write_char('"')
    }
}
