//! Streams, whose records are acknowledged in any order.

use std::sync::Arc;

use futures_util::StreamExt;
use ottla::{
    Client,
    consumer::{Consumer, PartitionStream, StreamRecord},
};
use tokio::task::JoinSet;
use tracing::{Instrument, info};

use super::group::{Member, Stopped};
use crate::world::GROUP;

pub(super) async fn live(member: Arc<Member>, client: Client) -> Option<()> {
    let consumer = member.build(member.builder(&client)).await?;
    match member.world.dice.one_in(2) {
        true => as_one(&member, consumer).await,
        false => by_partition(&member, consumer).await,
    }
}

async fn as_one(member: &Arc<Member>, consumer: Consumer) -> Option<()> {
    let (mut stream, mut tasks) = (consumer.into_stream(), JoinSet::new());
    let ended = loop {
        let next = tokio::select! {
            biased;
            ended = member.time_to_close() => break ended,
            next = member.world.dice.maybe_drop(stream.next()) => next,
        };
        member.check_memory(&stream.handle());
        match next {
            None => {}
            Some(None) => return None,
            Some(Some(Err(error))) => member.tolerate("the stream", &error),
            Some(Some(Ok(record))) => {
                // This stream does not tell where one ownership ends and the next begins.
                member.history.assigned(record.topic(), record.partition());
                member.delivered(&member.history, &record.as_record());
                member.history.revoked(record.topic(), record.partition());
                handle(member, record, &mut tasks).await;
            }
        }
    };
    member.close(&stream.handle()).await;
    ended
}

async fn by_partition(member: &Arc<Member>, consumer: Consumer) -> Option<()> {
    let (mut streams, mut readers) = (consumer.into_partition_streams(), JoinSet::new());
    let ended = loop {
        let next = tokio::select! {
            biased;
            ended = member.time_to_close() => break ended,
            next = member.world.dice.maybe_drop(streams.next()) => next,
        };
        member.check_memory(&streams.handle());
        match next {
            None => {}
            Some(None) => return None,
            Some(Some(Err(error))) => member.tolerate("the streams", &error),
            Some(Some(Ok(stream))) => {
                readers.spawn(read(member.clone(), stream).in_current_span());
            }
        }
    };
    member.close(&streams.handle()).await;
    readers.join_all().await;
    ended
}

async fn read(member: Arc<Member>, mut stream: PartitionStream) {
    // A stream does not tell whether it was revoked or lost.
    let history = Stopped(member.world.history.member(GROUP, member.name));
    let (partition, mut tasks) = (stream.topic_partition().clone(), JoinSet::new());
    info!("the stream of {partition} begins");
    history.0.assigned(partition.topic(), partition.partition());
    loop {
        match member.world.dice.maybe_drop(stream.next()).await {
            None => {}
            Some(None) => break,
            Some(Some(Err(error))) => member.tolerate("a partition's stream", &error),
            Some(Some(Ok(record))) => {
                member.delivered(&history.0, &record.as_record());
                handle(&member, record, &mut tasks).await;
            }
        }
    }
    info!("the stream of {partition} ends");
    drop(history);
    tasks.join_all().await;
}

/// Works on a record here or in a task of its own, or forgets it.
async fn handle(member: &Arc<Member>, record: StreamRecord, tasks: &mut JoinSet<()>) {
    let (world, worker) = (&member.world, member.clone());
    if !world.plan.patient && world.is_stormy() && world.dice.one_in(60) {
        return info!("forgets {record:?}");
    }
    let work = async move {
        worker.work().await;
        worker.processed(&record.as_record());
        record.ack();
    };
    match world.dice.one_in(2) {
        true => drop(tasks.spawn(work.in_current_span())),
        false => work.await,
    }
}
