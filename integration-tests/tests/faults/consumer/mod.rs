//! The consumer under faults.

mod batches;
mod churn;
mod commits;
mod consumer_protocol;
mod fetching;
mod flow_control;
mod membership;
mod polling;
mod positions;
mod rebalances;
mod shutdown;
mod starts;
mod streams;
mod topic_ids;
mod unfinished;
mod wakeups;

use std::time::Duration;

use ottla::consumer::{Consumer, ConsumerBuilder, Event, Lost, OffsetReset, Reset, Revoking};
use ottla::{Client, Error};
use ottla_testkit::{Api, MockCluster};
use support::consuming::{Protocol, poll_until};
use support::secs;
use tokio::time::timeout;

/// A consumer of all of `t`, in no group.
fn reader(client: &Client) -> ConsumerBuilder {
    client.consumer().assign_topics(["t"]).auto_offset_reset(OffsetReset::Earliest)
}

/// A member of `g` on a client of its own, so that a fault can pick it by `name`.
async fn named(cluster: &MockCluster, protocol: Protocol, name: &str) -> ConsumerBuilder {
    protocol.member(&cluster.client().client_id(name).build().await.unwrap(), "g")
}

async fn subscribed(builder: ConsumerBuilder) -> Consumer {
    built(builder.subscribe(["t"])).await
}

async fn built(builder: ConsumerBuilder) -> Consumer {
    builder.build().await.unwrap()
}

fn heartbeat(protocol: Protocol) -> Api {
    if protocol == Protocol::Consumer { Api::ConsumerGroupHeartbeat } else { Api::Heartbeat }
}

async fn next_reset(consumer: &mut Consumer) -> Reset {
    poll_until(consumer, |event| match event {
        Event::Reset(reset) => Some(reset),
        Event::Records(records) => panic!("{:?} came before a reset", records.iter().next()),
        _ => None,
    })
    .await
}

async fn next_loss(consumer: &mut Consumer) -> Lost {
    poll_until(consumer, |event| if let Event::Lost(it) = event { Some(it) } else { None }).await
}

async fn next_revocation(consumer: &mut Consumer) -> Revoking {
    poll_until(consumer, |it| if let Event::Revoking(it) = it { Some(it) } else { None }).await
}

/// The next error, before which no record may come.
async fn next_error(consumer: &mut Consumer) -> Error {
    loop {
        match timeout(secs(120), consumer.poll()).await.expect("no error came") {
            Err(error) => return error,
            Ok(Event::Records(records)) => panic!("{:?} came first", records.iter().next()),
            Ok(_) => {}
        }
    }
}

/// Polls for that long, in which nothing at all may happen.
async fn assert_quiet(consumer: &mut Consumer, time: Duration) {
    if let Ok(event) = timeout(time, consumer.poll()).await {
        panic!("{event:?}");
    }
}

/// Polls on another task until an error, and is done with each record at once.
fn poll_in_background(mut consumer: Consumer) -> ottla::consumer::ConsumerHandle {
    let handle = consumer.handle();
    tokio::spawn(async move {
        while let Ok(event) = consumer.poll().await {
            if let Event::Records(records) = event {
                records.ack();
            }
        }
    });
    handle
}
