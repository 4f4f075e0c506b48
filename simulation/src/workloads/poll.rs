//! A poll loop that also commits, seeks, pauses and keeps records for later.

use std::{collections::BTreeMap, sync::Arc};

use ottla::{
    Client, TopicPartition,
    consumer::{Consumer, Event, Records, ResetReason, Revoking},
};
use tracing::info;

use super::{
    group::Member,
    poll_loop::{self, Application},
};
use crate::{plan::Membership, world::GROUP};

struct Loop<'a> {
    member: &'a Member,
    consumer: Consumer,
    auto_commit: bool,
    /// Without automatic commits: something is processed that no commit has confirmed.
    owes_commit: bool,
    owned: BTreeMap<TopicPartition, Owned>,
    /// Delivered and not yet processed, while later records go ahead.
    kept: Option<Records>,
}

#[derive(Default)]
struct Owned {
    /// What the group had committed when it was assigned, until its first record comes.
    start: Option<i64>,
    /// From the first record of the latest poll to the end of it.
    latest: Option<(i64, i64)>,
    paused: bool,
}

pub(super) async fn live(member: Arc<Member>, client: Client) -> Option<()> {
    let dice = &member.world.dice;
    let auto_commit = !dice.one_in(4);
    let consumer = member.build(member.builder(&client).enable_auto_commit(auto_commit)).await?;
    let it = Loop {
        member: &member,
        consumer,
        auto_commit,
        owes_commit: false,
        owned: BTreeMap::new(),
        kept: None,
    };
    poll_loop::run(&member, it).await
}

impl Application for Loop<'_> {
    const CHORES_WAIT: u64 = 500;

    fn consumer(&mut self) -> &mut Consumer {
        &mut self.consumer
    }

    fn has_chores(&self) -> bool {
        self.owes_commit || self.kept.is_some() || self.owned.values().any(|owned| owned.paused)
    }

    async fn do_chores(&mut self) {
        for (it, owned) in self.owned.iter_mut().filter(|(_, owned)| owned.paused) {
            info!("resumes {it}");
            owned.paused = false;
            self.consumer
                .resume([it])
                .unwrap_or_else(|error| self.member.tolerate("resume", &error));
        }
        let kept = self.kept.take();
        self.process(kept);
        if self.owes_commit {
            self.commit().await;
        }
    }

    async fn handle(&mut self, event: Event) {
        let (owner, cluster) = (&self.member.owner, &self.member.world.cluster);
        match event {
            Event::Records(records) => self.take(records).await,
            Event::Assigned(assigned) => {
                for it in assigned.partitions() {
                    owner.assigned(it);
                    let start = cluster.committed_offset(GROUP, it.topic(), it.partition());
                    let before = self.owned.insert(it.clone(), Owned { start, ..Owned::default() });
                    assert!(before.is_none(), "{it} is assigned twice");
                }
            }
            Event::Revoking(revoking) => self.give_up(revoking).await,
            Event::Lost(lost) => {
                for it in lost.partitions() {
                    owner.lost(it);
                    self.owned.remove(it);
                }
                assert!(self.owned.is_empty(), "a loss leaves {:?} out", self.owned.keys());
            }
            Event::Reset(reset) => {
                assert_eq!(
                    (reset.reason(), reset.new_offset()),
                    (ResetReason::NoCommittedOffset, 0)
                );
            }
            other => panic!("{other:?} came unasked"),
        }
    }
}

impl Loop<'_> {
    async fn take(&mut self, records: Records) {
        let (member, dice) = (self.member, &self.member.world.dice);
        let mut firsts = BTreeMap::new();
        for record in &records {
            member.owner.delivered(&record);
            let (partition, offset) = (record.topic_partition(), record.offset());
            let Some(owned) = self.owned.get_mut(partition) else { continue };
            assert!(!owned.paused, "{partition} is paused, and gives records");
            owned.latest = Some((*firsts.entry(partition).or_insert(offset), offset + 1));
            if let Some(start) = owned.start.take().filter(|_| member.is_alone_in_committing()) {
                assert!(offset >= start, "{partition} starts at {offset}, not at {start}");
            }
        }
        member.work().await;
        if self.kept.is_none() && member.world.is_stormy() && dice.one_in(6) {
            self.kept = Some(records);
            return;
        }
        self.process(Some(records));
        if member.world.is_stormy() && dice.one_in(5) {
            self.steer();
        }
        if self.owes_commit || dice.one_in(8) {
            self.commit().await;
        }
    }

    fn process(&mut self, records: Option<Records>) {
        self.owes_commit |= records.is_some() && !self.auto_commit;
        for record in records.iter().flatten() {
            self.member.processed(&self.member.world.place_of(&record));
        }
    }

    /// Pauses a partition, or reads its latest records again.
    fn steer(&mut self) {
        let (member, dice) = (self.member, &self.member.world.dice);
        let kept = self.kept.take();
        self.process(kept);
        let Some((it, owned)) = self.owned.iter_mut().find(|_| dice.one_in(2)) else { return };
        let steered = match owned.latest.filter(|_| dice.one_in(2)) {
            Some((offset, _)) => self.consumer.seek(it, offset).map(|()| {
                info!("seeks to offset {offset} of {it}");
                member.owner.history.sought(it.topic(), it.partition(), offset);
                owned.latest = None;
            }),
            None => self.consumer.pause([it]).map(|()| {
                info!("pauses {it}");
                owned.paused = true;
            }),
        };
        steered.unwrap_or_else(|error| member.tolerate("steering", &error));
    }

    async fn commit(&mut self) {
        let (member, world) = (self.member, &self.member.world);
        if !member.commit(self.consumer.commit()).await {
            return;
        }
        self.owes_commit = false;
        // Only a request that failed can arrive late, and set the offset back.
        let is_final = self.consumer.metrics().failed_commits() == 0 && self.kept.is_none();
        if !is_final || !member.is_alone_in_committing() {
            return;
        }
        for it in self.consumer.assignment() {
            let end = self.owned.get(&it).and_then(|owned| Some(owned.latest?.1));
            let committed = world.cluster.committed_offset(GROUP, it.topic(), it.partition());
            assert!(committed >= end, "{it} is at {committed:?} after a commit of {end:?}");
        }
    }

    async fn give_up(&mut self, revoking: Revoking) {
        let (member, dice) = (self.member, &self.member.world.dice);
        for it in revoking.partitions() {
            member.owner.revoked(it);
            assert!(self.owned.remove(it).is_some(), "{it} is revoked, and was not assigned");
        }
        member.work().await;
        if dice.one_in(2) {
            let kept = self.kept.take();
            self.process(kept);
        }
        if dice.one_in(2) {
            member.commit(revoking.commit()).await;
        }
    }
}

impl Member {
    /// Whether the coordinator refuses every commit but the owner's, and evicts nobody early.
    fn is_alone_in_committing(&self) -> bool {
        self.world.plan.patient && self.world.plan.membership != Membership::Assigned
    }
}
