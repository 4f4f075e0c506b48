//! Streams, whose records are acknowledged in any order, or dropped.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt};
use ottla::{
    Client,
    consumer::{Consumer, PartitionStream, StreamRecord},
};
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};
use tracing::{Instrument, info};

use super::{
    group::Member,
    owner::{Owner, Stopped},
};
use crate::{logs::Place, plan::Mischief};

pub(super) async fn live(member: Arc<Member>, client: Client) -> Option<()> {
    let by_hand = member.world.plan.has(Mischief::CommitsByHand);
    let consumer = member.build(member.builder(&client).enable_auto_commit(!by_hand)).await?;
    let handle = consumer.handle();
    let commits = async {
        loop {
            sleep(Duration::from_secs(1)).await;
            member.commit(handle.commit()).await;
        }
    };
    let reads = async {
        match member.world.dice.one_in(2) {
            true => as_one(&member, consumer).await,
            false => by_partition(&member, consumer).await,
        }
    };
    tokio::select! {
        biased;
        ended = reads => ended,
        never = commits, if by_hand => never,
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
                let partition = record.topic_partition().clone();
                member.owner.assigned(&partition);
                let held = InHand::new(&member.owner, record);
                member.owner.revoked(&partition);
                handle(member, held, &mut tasks).await;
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
    let owner = Stopped(Owner::new(&member.world, member.name));
    let (partition, mut tasks) = (stream.topic_partition().clone(), JoinSet::new());
    info!("the stream of {partition} begins");
    owner.0.assigned(&partition);
    loop {
        match member.world.dice.maybe_drop(stream.next()).await {
            None => {}
            Some(None) => break,
            Some(Some(Err(error))) => member.tolerate("a partition's stream", &error),
            Some(Some(Ok(record))) => {
                handle(&member, InHand::new(&owner.0, record), &mut tasks).await
            }
        }
    }
    info!("the stream of {partition} ends");
    drop(owner);
    while tasks.join_next().await.is_some() {}
}

/// A record that goes back to the consumer if it is dropped.
struct InHand {
    record: Option<StreamRecord>,
    place: Place,
    owner: Arc<Owner>,
}

impl InHand {
    fn new(owner: &Arc<Owner>, record: StreamRecord) -> Self {
        let place = owner.delivered(&record.as_record());
        Self { record: Some(record), place, owner: owner.clone() }
    }
}

impl Drop for InHand {
    fn drop(&mut self) {
        if self.record.is_some() {
            self.owner.gave_back(&self.place);
        }
    }
}

/// Works on a record here or in a task of its own, or forgets it.
async fn handle(member: &Arc<Member>, mut held: InHand, tasks: &mut JoinSet<()>) {
    let (world, worker) = (&member.world, member.clone());
    let has_mischief = world.plan.workload.has_mischief();
    if !has_mischief && world.is_stormy() && world.dice.one_in(60) {
        return;
    }
    if world.does(Mischief::Spawns, 10) {
        info!("aborts its tasks");
        tasks.abort_all();
    }
    let is_held = world.does(Mischief::Holds, 4);
    let work = async move {
        if is_held {
            worker.world.dice.pause(3000).await;
        }
        match has_mischief {
            true if worker.try_work().await.is_err() => return,
            true => {}
            false => worker.work().await,
        }
        worker.processed(&held.place);
        held.record.take().map(StreamRecord::ack);
    };
    let limit = if world.does(Mischief::Cancels, 3) { world.dice.time(300) } else { Duration::MAX };
    let work = timeout(limit, AssertUnwindSafe(work).catch_unwind()).map(drop);
    match is_held || world.dice.one_in(2) {
        true => drop(tasks.spawn(work.in_current_span())),
        false => work.await,
    }
}
