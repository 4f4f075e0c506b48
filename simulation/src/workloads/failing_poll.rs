//! A poll loop whose work fails, panics, is cancelled or is put off, and which polls on regardless.

use std::{collections::BTreeMap, panic::AssertUnwindSafe, sync::Arc};

use futures_util::FutureExt;
use ottla::{
    Client,
    consumer::{Consumer, Event, Records, ResetReason, Revoking},
};
use tokio::{task::JoinSet, time::timeout};
use tracing::{Instrument, info};

use super::{
    batch::Batch,
    group::Member,
    poll_loop::{self, Application},
};
use crate::{
    logs::Place,
    plan::Mischief::{self, *},
};

struct Loop<'a> {
    member: &'a Arc<Member>,
    consumer: Consumer,
    auto_commit: bool,
    auto_store: bool,
    /// Without automatic commits: a batch has succeeded that no commit has confirmed.
    owes_commit: bool,
    held: Vec<Batch>,
    /// Each says whether its batch succeeded.
    tasks: JoinSet<bool>,
}

pub(super) async fn live(member: Arc<Member>, client: Client) -> Option<()> {
    let (plan, dice) = (&member.world.plan, &member.world.dice);
    let (auto_commit, auto_store) = (!plan.has(CommitsByHand), !plan.has(Copies) || dice.one_in(3));
    let builder = member
        .builder(&client)
        .enable_auto_commit(auto_commit)
        .enable_auto_offset_store(auto_store);
    let it = Loop {
        member: &member,
        consumer: member.build(builder).await?,
        auto_commit,
        auto_store,
        owes_commit: false,
        held: Vec::new(),
        tasks: JoinSet::new(),
    };
    poll_loop::run(&member, it).await
}

impl Application for Loop<'_> {
    const CHORES_WAIT: u64 = 3000;

    fn consumer(&mut self) -> &mut Consumer {
        &mut self.consumer
    }

    fn has_chores(&self) -> bool {
        self.owes_commit || !self.held.is_empty() || !self.tasks.is_empty()
    }

    async fn do_chores(&mut self) {
        if self.member.world.does(Spawns, 3) {
            info!("aborts its tasks");
            self.tasks.abort_all();
        }
        while let Some(ended) = self.tasks.try_join_next() {
            self.owes_commit |= ended.unwrap_or(false) && !self.auto_commit;
        }
        self.flush().await;
        if self.owes_commit {
            self.commit().await;
        }
    }

    async fn handle(&mut self, event: Event) {
        let (owner, plan) = (&self.member.owner, &self.member.world.plan);
        match event {
            Event::Records(records) => self.take(records).await,
            Event::Assigned(it) => it.partitions().iter().for_each(|it| owner.assigned(it)),
            Event::Revoking(revoking) => self.give_up(revoking).await,
            Event::Lost(it) => it.partitions().iter().for_each(|it| owner.lost(it)),
            Event::Reset(reset) => {
                let is_explained = match reset.reason() {
                    ResetReason::NoCommittedOffset => true,
                    ResetReason::OutOfRange => plan.has(DeletesRecords) || plan.has(RemakesTopics),
                    _ => plan.has(RemakesTopics),
                };
                assert!(is_explained, "{reset}");
            }
            other => panic!("{other:?} came unasked"),
        }
    }
}

impl Loop<'_> {
    async fn take(&mut self, records: Records) {
        let world = &self.member.world;
        let mut batch = Batch::new(self.member, records, self.auto_store);
        if !self.tasks.is_empty() {
            // The history must know that these came before whatever a task gives back.
            batch.preview();
        }
        if world.does(FailsEarly, 4) {
            self.member.work().await;
            return info!("fails before it looks at the records");
        }
        if world.does(Holds, 2) {
            batch.preview();
            return self.held.push(batch);
        }
        if world.does(Spawns, 2) {
            batch.preview();
            self.tasks.spawn(batch.process().map(|result| result.is_ok()).in_current_span());
            return;
        }
        if self.process(batch).await && self.owes_commit {
            self.commit().await;
        }
    }

    /// Says whether the whole batch succeeded.
    async fn process(&mut self, batch: Batch) -> bool {
        let world = &self.member.world;
        let work = match world.does(Copies, 2) {
            true => batch.process_copies().left_future(),
            false => batch.process().right_future(),
        };
        let work = AssertUnwindSafe(work).catch_unwind();
        let ended = match world.does(Cancels, 2) {
            true => timeout(world.dice.time(500), work).await.ok(),
            false => Some(work.await),
        };
        let has_succeeded = matches!(ended, Some(Ok(Ok(()))));
        self.owes_commit |= has_succeeded && !self.auto_commit;
        has_succeeded
    }

    /// Works on the held batches in any order, and drops one now and then.
    async fn flush(&mut self) {
        let world = &self.member.world;
        while !self.held.is_empty() {
            let index = if world.dice.one_in(4) { self.held.len() - 1 } else { 0 };
            let batch = self.held.remove(index);
            if !world.does(FailsEarly, 4) {
                self.process(batch).await;
            }
        }
    }

    async fn commit(&mut self) {
        self.owes_commit = !self.member.commit(self.consumer.commit()).await;
    }

    async fn give_up(&mut self, revoking: Revoking) {
        let (member, world) = (self.member, &self.member.world);
        revoking.partitions().iter().for_each(|it| member.owner.revoked(it));
        let mut ends = BTreeMap::new();
        if !world.dice.one_in(3) {
            for place in self.held.iter_mut().flat_map(Batch::preview) {
                ends.insert((place.log.clone(), place.partition), place.offset + 1);
            }
            self.flush().await;
        }
        member.work().await;
        if self.must_commit_all_that_is_flushed() {
            for it in revoking.partitions() {
                let (log, partition) = (it.topic().to_owned(), it.partition());
                if let Some(&offset) = ends.get(&(log.clone(), partition)) {
                    world.note_handed_over(Place { log, partition, offset });
                }
            }
        }
        if !self.auto_commit && world.dice.one_in(2) {
            member.commit(revoking.commit()).await;
        } else {
            drop(revoking);
        }
        // The revocation must not need another poll to see what was flushed.
        world.dice.pause(20).await;
    }

    /// Whether every batch succeeds, and nothing can keep a revocation from committing.
    fn must_commit_all_that_is_flushed(&self) -> bool {
        let plan = &self.member.world.plan;
        let is_harmless = |it: &Mischief| matches!(it, Holds | Copies | AddsPartitions);
        plan.patient && plan.strikes == 0 && plan.mischief.iter().all(is_harmless)
    }
}
