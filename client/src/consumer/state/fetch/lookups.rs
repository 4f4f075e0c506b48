//! Finding a position, and checking that the log still leads up to it.

use std::collections::BTreeMap;

use ottla_codec::ResponseError;

use super::cursor::Stage;
use super::{Action, Fetcher, Turn};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::ids::TopicPartition;
use crate::consumer::events::ResetReason;
use crate::consumer::settings::OffsetReset;
use crate::consumer::state::inbox::Item;
use crate::consumer::state::position::{Mark, Ownership, Target};

/// How often metadata is refreshed for a leader epoch that a position has and metadata lacks. After
/// that the epoch is taken to be from another topic or cluster.
const MAX_EPOCH_WAITS: u32 = 8;

/// A question for a partition's leader.
pub(crate) struct Question<T> {
    pub(crate) partition: TopicPartition,
    pub(crate) leader_epoch: i32,
    pub(crate) about: T,
}

/// A question, and who waits for its answer.
pub(crate) struct Ask<T> {
    pub(crate) question: Question<T>,
    ownership: Ownership,
    stamp: u64,
}

impl Fetcher {
    pub(super) fn start_lookups(&mut self, turn: &mut Turn<'_>) {
        let mut lookups = BTreeMap::<i32, Vec<_>>::new();
        let mut validations = BTreeMap::<i32, Vec<_>>::new();
        while let Some(ownership) = self.to_ask.pop_first() {
            let cursor = self.cursors.get_mut(&ownership);
            let Some(cursor) = cursor.filter(|it| !it.asking && it.retry_at.is_none()) else {
                continue;
            };
            let Some(leader) = cursor.leader.filter(|id| self.snapshot.brokers.contains_key(id))
            else {
                continue;
            };
            let (partition, leader_epoch) = (cursor.partition.clone(), cursor.leader_epoch);
            let stamp = cursor.stamp;
            match cursor.stage {
                Stage::Lookup(about, _) => {
                    let question = Question { partition, leader_epoch, about };
                    lookups.entry(leader).or_default().push(Ask { question, ownership, stamp });
                }
                // A deposed leader would call the position out of range.
                Stage::Validate(mark)
                    if mark.epoch > leader_epoch && cursor.failures < MAX_EPOCH_WAITS =>
                {
                    let stale = Error::from_code(ResponseError::FencedLeaderEpoch.code(), None);
                    self.handle_fault(ownership, stale, turn);
                    continue;
                }
                Stage::Validate(mark) => {
                    let question = Question { partition, leader_epoch, about: mark.epoch };
                    validations.entry(leader).or_default().push(Ask { question, ownership, stamp });
                }
                Stage::Idle | Stage::Fetch(_) => continue,
            }
            cursor.asking = true;
        }
        let broker = |id| self.snapshot.brokers[&id].clone();
        let lookups = lookups.into_iter().map(|(id, asks)| Action::ListOffsets(broker(id), asks));
        turn.actions.extend(lookups);
        let checks = validations.into_iter().map(|(id, asks)| Action::Validate(broker(id), asks));
        turn.actions.extend(checks);
    }

    pub(crate) fn handle_offset(
        &mut self,
        ask: &Ask<Target>,
        found: Result<i64>,
        turn: &mut Turn<'_>,
    ) {
        let id = ask.ownership;
        let Some(cursor) = self.asker(id, ask.stamp, turn) else { return };
        let Stage::Lookup(_, reason) = cursor.stage else { return };
        match found {
            Ok(offset) => {
                cursor.succeed();
                cursor.enter(Stage::Fetch(Mark::at(offset)));
                self.append(id, Item::Move(Mark::at(offset), reason), turn);
            }
            Err(error) => self.handle_fault(id, error, turn),
        }
    }

    /// `end` is where the leader's log leaves the epoch that was asked about. `None` says that the
    /// leader cannot tell, which is no proof of a loss.
    pub(crate) fn handle_epoch_end(
        &mut self,
        ask: &Ask<i32>,
        end: Result<Option<Mark>>,
        turn: &mut Turn<'_>,
    ) {
        let id = ask.ownership;
        let may_reset = self.settings.auto_offset_reset != Some(OffsetReset::None);
        let Some(cursor) = self.asker(id, ask.stamp, turn) else { return };
        let Stage::Validate(mark) = cursor.stage else { return };
        let end = match end {
            Ok(end) => end.filter(|end| end.offset < mark.offset),
            Err(error) => return self.handle_fault(id, error, turn),
        };
        cursor.succeed();
        let Some(end) = end else {
            cursor.enter(Stage::Fetch(mark));
            return self.review(id, turn);
        };
        if turn.inbox.slot(id).is_some_and(|slot| slot.position.mark() != Some(mark)) {
            // The application may not have come as far as the cut, and then it has lost nothing.
            cursor.enter(Stage::Idle);
            turn.inbox.refetch(id);
        } else if may_reset {
            cursor.enter(Stage::Fetch(end));
            self.append(id, Item::Move(end, Some(ResetReason::Truncated)), turn);
        } else {
            let message = format!(
                "the log was truncated to this offset, below the position {}, and \
                 auto.offset.reset is none",
                mark.offset
            );
            self.halt(id, Error::new(ErrorKind::Truncated, message).with_offset(end.offset), turn);
        }
    }

    /// Applies `auto.offset.reset`.
    pub(super) fn reset(&mut self, id: Ownership, reason: ResetReason, turn: &mut Turn<'_>) {
        let Some(cursor) = self.cursors.get_mut(&id) else { return };
        let TopicPartition { topic, partition } = &cursor.partition;
        let first_seen = turn.inbox.first_seen.as_ref().map(|topics| topics.get(topic));
        let is_new = first_seen.is_some_and(|topic| {
            topic.is_none_or(|topic| *partition as usize >= topic.old_partitions)
        });
        let reason = match reason {
            // A topic that is made anew while no partition of it is owned shows only here.
            ResetReason::NoCommittedOffset if turn.inbox.is_recreated(id) => {
                ResetReason::TopicRecreated
            }
            _ => reason,
        };
        let target = match (self.settings.auto_offset_reset, reason) {
            (Some(OffsetReset::None), _) => {
                let kind = match reason {
                    ResetReason::NoCommittedOffset => ErrorKind::NoOffset,
                    _ => ErrorKind::OffsetOutOfRange,
                };
                let message = format!("{}, and auto.offset.reset is none", reason.describe());
                return self.halt(id, Error::new(kind, message), turn);
            }
            (Some(OffsetReset::Earliest), _)
            | (None, ResetReason::OutOfRange)
            | (_, ResetReason::TopicRecreated) => Target::Beginning,
            (None | Some(OffsetReset::Latest), ResetReason::NoCommittedOffset) if is_new => {
                Target::Beginning
            }
            (None | Some(OffsetReset::Latest), _) => Target::End,
            (Some(OffsetReset::ByDuration(duration)), _) => Target::Ago(duration),
        };
        cursor.enter(Stage::Lookup(target, Some(reason)));
        self.last_stir = turn.now;
        self.review(id, turn);
    }
}
