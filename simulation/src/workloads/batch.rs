//! The records of one poll in the hands of an application, which may let go of them at any moment.

use std::{sync::Arc, thread};

use ottla::consumer::Records;

use super::group::{Failure, Member};
use crate::logs::Place;

pub(super) struct Batch {
    member: Arc<Member>,
    records: Records,
    /// Whether `enable.auto.offset.store` is on, so that iterating marks records.
    is_marked_by_iterating: bool,
    /// The records that the application has looked at.
    seen: Vec<Place>,
    /// How many of them it has finished and marked.
    finished: usize,
    /// Whether the latest pass over the records only looked at them.
    is_previewed: bool,
}

impl Batch {
    pub(super) fn new(
        member: &Arc<Member>,
        records: Records,
        is_marked_by_iterating: bool,
    ) -> Self {
        let (member, seen) = (member.clone(), Vec::new());
        Self { member, records, is_marked_by_iterating, seen, finished: 0, is_previewed: false }
    }

    /// Looks at every record and finishes none. The history needs that of a batch that others may
    /// overtake.
    pub(super) fn preview(&mut self) -> &[Place] {
        if self.seen.is_empty() {
            self.seen = self.records.iter().map(|it| self.member.owner.delivered(&it)).collect();
            self.is_previewed = true;
        }
        &self.seen
    }

    /// Works on each record inside the loop over them.
    pub(super) async fn process(mut self) -> Result<(), Failure> {
        self.is_previewed = false;
        for (index, record) in self.records.iter().enumerate() {
            if index == self.seen.len() {
                self.seen.push(self.member.owner.delivered(&record));
            }
            self.member.try_work().await?;
            self.member.processed(&self.seen[index]);
            self.finished += usize::from(self.is_marked_by_iterating);
        }
        self.finish().await;
        Ok(())
    }

    /// Copies the records, and then writes all of them or none.
    pub(super) async fn process_copies(mut self) -> Result<(), Failure> {
        self.preview();
        self.member.try_work().await?;
        self.seen.iter().for_each(|place| self.member.processed(place));
        self.finish().await;
        Ok(())
    }

    async fn finish(mut self) {
        (self.finished, self.is_previewed) = (self.seen.len(), false);
        match self.member.world.dice.number(0..8) {
            0 => _ = self.member.commit(self.records.commit()).await,
            1..7 if self.is_marked_by_iterating => {}
            _ => self.records.ack(),
        }
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        if self.is_previewed && self.is_marked_by_iterating && !thread::panicking() {
            match self.member.world.dice.one_in(2) {
                true => self.records.give_back(),
                // This looks like a loop that failed at its first record.
                false => _ = self.records.iter().next(),
            }
        }
        let kept = if thread::panicking() { 0 } else { self.finished };
        self.seen[kept..].iter().for_each(|place| self.member.owner.gave_back(place));
    }
}
