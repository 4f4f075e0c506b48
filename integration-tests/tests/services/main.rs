//! What a service needs around its records: ends, events, offsets of its own, interceptors, traces,
//! telemetry and blocking calls. Under the feature `long`, those named `on_kafka` use real brokers.

mod blocking;
mod ends;
mod events;
mod external_offsets;
mod interceptors;
mod records;
mod spans;
mod telemetry;
mod traces;
#[cfg(feature = "long")]
mod traces_with_java;
mod ways;

use ottla::Client;
use ottla::consumer::{Consumer, ConsumerBuilder, OffsetReset};

async fn built(builder: ConsumerBuilder) -> Consumer {
    builder.build().await.unwrap()
}

/// A consumer of the topic `t` from its start, in no group.
fn reader(client: &Client) -> ConsumerBuilder {
    client.consumer().assign_topics(["t"]).auto_offset_reset(OffsetReset::Earliest)
}
