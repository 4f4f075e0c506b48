//! Groups under load, alone and mixed with other clients, and what their fetches meet.

mod churn;
mod fetching;
mod java;
#[cfg(feature = "kcat")]
mod librdkafka;
#[cfg(feature = "long")]
mod replicas;

use std::time::Duration;

use ottla::Client;
use ottla::consumer::ConsumerBuilder;
use support::consuming::Protocol;
use support::crowd::Crowd;
use support::{ms, new_topic};

const PARTITIONS: i32 = 6;
/// A classic group hears of a rebalance only through its heartbeats.
const HEARTBEAT: Duration = ms(200);

/// A new topic under load. Its name is its group's too.
async fn crowd(client: &Client, pause: Duration) -> Crowd {
    Crowd::feed(client, &new_topic(client, PARTITIONS).await, PARTITIONS, pause).await
}

fn member(client: &Client, crowd: &Crowd, protocol: Protocol) -> ConsumerBuilder {
    let builder = protocol.member(client, crowd.topic());
    if protocol == Protocol::Consumer { builder } else { builder.heartbeat_interval(HEARTBEAT) }
}
