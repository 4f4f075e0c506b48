//! What all consumers share: their group, their settings, and the watch on what is committed.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::future::join_all;
use ottla::{
    Client, Error, ErrorKind,
    consumer::{
        Consumer, ConsumerBuilder, ConsumerHandle, ConsumerRecord, GroupProtocol, OffsetReset,
        assignor::{CooperativeSticky, Range, RoundRobin, Sticky},
    },
};
use ottla_testkit::ConsumerHistory;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, sleep_until},
};
use tracing::info;

use super::feed;
use crate::{
    plan::Membership,
    process::keep_running,
    world::{CLIENTS, GROUP, INPUT, RACK, World, value_of, within},
};

/// One batch may pass a consumer's budget, and none here is larger than this.
const LARGEST_BATCH: usize = 2048;

struct Group {
    coordinator: ConsumerHistory,
    committed: Mutex<BTreeMap<(String, i32), i64>>,
    /// Closed when all input is committed.
    finished: Semaphore,
}

/// One life of one member.
pub(super) struct Member {
    pub(super) world: Arc<World>,
    pub(super) name: &'static str,
    pub(super) history: ConsumerHistory,
    group: Arc<Group>,
    max_poll_interval: Duration,
    prefetch_bytes: usize,
    /// When it closes of its own accord, to come back later.
    leaves: Option<Instant>,
}

pub(super) async fn run(world: &Arc<World>, live: impl AsyncFn(Arc<Member>, Client) -> Option<()>) {
    let dice = &world.dice;
    let group = &Arc::new(Group {
        coordinator: world.history.member(GROUP, "the coordinator"),
        committed: Mutex::default(),
        finished: Semaphore::new(0),
    });
    let is_alone = world.plan.membership == Membership::Assigned;
    let names = CLIENTS.into_iter().take(if is_alone { 1 } else { dice.pick(&[1, 2, 2, 3]) });
    let members = names.map(async |name| {
        dice.pause(world.plan.storm.as_millis() as u64).await;
        keep_running(world, name, async |client| {
            let member = Member::draw(world, group, name);
            let _stopped = Stopped(member.history.clone());
            live(member, client).await
        })
        .await;
    });
    let input = async {
        feed::run(world).await;
        group.finished.close();
    };
    tokio::join!(biased; join_all(members), input);
    group.note_commits(world);
}

/// An application's own error type.
pub(super) enum Failure {
    Client(Error),
    Handler,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Client(error)
    }
}

/// Records a member's end, however that comes.
pub(super) struct Stopped(pub(super) ConsumerHistory);

impl Drop for Stopped {
    fn drop(&mut self) {
        self.0.stopped();
    }
}

impl Group {
    fn note_commits(&self, world: &World) {
        let mut known = self.committed.lock().unwrap();
        for (partition, offset) in world.cluster.committed_offsets(GROUP) {
            if known.insert(partition.clone(), offset) != Some(offset) {
                self.coordinator.committed(&partition.0, partition.1, offset);
            }
        }
    }
}

impl Member {
    fn draw(world: &Arc<World>, group: &Arc<Group>, name: &'static str) -> Arc<Self> {
        let (dice, plan) = (&world.dice, &world.plan);
        let leaves = Instant::now() + plan.storm / 10 + dice.time(plan.storm.as_millis() as u64);
        Arc::new(Self {
            world: world.clone(),
            name,
            history: world.history.member(GROUP, name),
            group: group.clone(),
            max_poll_interval: Duration::from_secs(if plan.patient {
                60
            } else {
                dice.pick(&[2, 5])
            }),
            prefetch_bytes: dice.pick(&[1024, 4096, 1 << 20]),
            leaves: Some(leaves).filter(|at| *at < world.storm_ends && dice.one_in(3)),
        })
    }

    pub(super) fn builder(&self, client: &Client) -> ConsumerBuilder {
        let (dice, plan) = (&self.world.dice, &self.world.plan);
        let mut builder = (client.consumer().group(GROUP))
            .auto_offset_reset(OffsetReset::Earliest)
            .session_timeout(plan.session_timeout)
            .max_poll_interval(self.max_poll_interval)
            .max_poll_records(dice.pick(&[1, 3, 500]))
            .max_unacknowledged_records(dice.pick(&[2, 10, 10_000]))
            .drain_timeout(Duration::from_millis(dice.pick(&[100, 2000])))
            .auto_commit_interval(Duration::from_millis(dice.pick(&[100, 1000])))
            .fetch_max_wait(Duration::from_millis(dice.pick(&[1000, 3000])))
            .max_partition_fetch_bytes(dice.pick(&[100, 700, 1 << 20]))
            .prefetch_max_bytes(self.prefetch_bytes);
        if dice.one_in(5) {
            builder = builder.client_rack(RACK);
        }
        // A static member's past can fence it, which no patience cures.
        if dice.one_in(5) && !plan.patient && plan.membership != Membership::Assigned {
            builder = builder.group_instance_id(self.name);
        }
        builder = match plan.membership {
            Membership::Assigned => return builder.assign_topics([INPUT]),
            Membership::ConsumerProtocol => builder.group_protocol(GroupProtocol::Consumer),
            Membership::Cooperative => builder.assignor(CooperativeSticky),
            Membership::Eager => match dice.number(0..3) {
                0 => builder.assignor(Sticky).assignor(Range),
                1 => builder.assignor(RoundRobin).assignor(Range),
                _ => builder,
            },
        };
        if dice.one_in(6) { builder.subscribe_pattern("in.*") } else { builder.subscribe([INPUT]) }
    }

    pub(super) async fn build(&self, builder: ConsumerBuilder) -> Option<Consumer> {
        info!("{builder:?}");
        builder.build().await.inspect_err(|error| self.tolerate("build", error)).ok()
    }

    /// Waits until the member should close. `None` says that it comes back.
    pub(super) async fn time_to_close(&self) -> Option<()> {
        match self.leaves {
            Some(at) => sleep_until(at).await,
            None => _ = self.group.finished.acquire().await,
        }
        info!("closes");
        self.leaves.is_none().then_some(())
    }

    pub(super) async fn close(&self, consumer: &ConsumerHandle) {
        let limit = self.world.plan.deadline(&self.world.dice);
        let closed = within(limit, "close", consumer.close_timeout(limit)).await;
        closed.unwrap_or_else(|error| self.tolerate("close", &error));
    }

    /// Corruption and a lost partition are reported however patient the consumer is.
    #[track_caller]
    pub(super) fn tolerate(&self, what: &str, error: &Error) {
        match error.kind() {
            ErrorKind::Corrupt | ErrorKind::NotAssigned => info!("{what} failed: {error}"),
            // A commit believes a coordinator that calls the topic unknown five times.
            ErrorKind::UnknownTopic if error.to_string().contains("cannot commit") => {
                info!("{what} failed: {error}");
            }
            _ => self.world.tolerate(what, error),
        }
    }

    /// Takes some time over records, and now and then too much.
    pub(super) async fn work(&self) {
        let (world, dice) = (&self.world, &self.world.dice);
        if !world.is_stormy() {
            return;
        }
        match dice.number(0..40) {
            0 if !world.plan.patient => {
                info!("stalls");
                sleep(self.max_poll_interval + dice.time(1000)).await;
            }
            1..16 => dice.pause(400).await,
            _ => {}
        }
    }

    /// Like `work`, and now and then it fails.
    pub(super) async fn try_work(&self) -> Result<(), Failure> {
        self.work().await;
        if self.world.is_stormy() && self.world.dice.one_in(40) {
            info!("the handler fails");
            return Err(Failure::Handler);
        }
        Ok(())
    }

    pub(super) fn delivered(&self, history: &ConsumerHistory, record: &ConsumerRecord<'_>) {
        info!("gets offset {} of {}", record.offset(), record.topic_partition());
        let value = value_of(record.value());
        history.delivered(record.topic(), record.partition(), record.offset(), value);
    }

    /// What is committed is noted first, so that a commit ahead of this moment shows.
    pub(super) fn processed(&self, record: &ConsumerRecord<'_>) {
        self.group.note_commits(&self.world);
        self.history.processed(record.topic(), record.partition(), record.offset());
    }

    pub(super) fn check_memory(&self, consumer: &ConsumerHandle) {
        let (used, budget) = (consumer.metrics().buffer_bytes_used(), self.prefetch_bytes);
        assert!(used <= budget + LARGEST_BATCH, "the consumer uses {used} bytes of {budget}");
    }
}
