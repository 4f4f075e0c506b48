//! Committing offsets: one request at a time, never cancelled, with the newest offsets.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ottla_codec::ResponseError as E;
use tokio::time::Instant;

use super::coordinator::Coordinator;
use super::{Action, Call, Reply, Turn};
use crate::base::error::{Error, ErrorKind, Result};
use crate::cluster::Recovery;
use crate::cluster::wire::each;
use crate::consumer::settings::{GroupProtocol, Settings};
use crate::consumer::state::inbox::{Offset, not_assigned};
use crate::consumer::state::position::Ownership;
use crate::consumer::state::turn::Retry;

/// Unchanged offsets are written again this often, or the broker would expire those of a quiet
/// partition. Its `offsets.retention.minutes` may be as low as 1.
pub(crate) const RENEW_EVERY: Duration = Duration::from_secs(20);
/// Kafka keeps the offsets of a classic group for as long as it has members.
const RENEW_IN_CLASSIC_GROUP_EVERY: Duration = Duration::from_secs(3600);
/// A coordinator that has just started may not know a topic yet. A deleted one stays unknown.
const MAX_UNKNOWN_TOPIC_ANSWERS: u32 = 4;

pub(super) struct Commits {
    settings: Arc<Settings>,
    queued: BTreeMap<Ownership, Entry>,
    in_flight: Vec<Entry>,
    waiters: Vec<Waiter>,
    last_serial: u64,
    retry: Retry,
    next_automatic: Instant,
    last_renewal: Instant,
    /// Whether the next request repeats the unchanged offsets.
    renews: bool,
    /// The last fault that was retried.
    last_cause: Option<Error>,
    /// A failure that no waiter has been told of.
    unreported: Option<Error>,
}

/// A partition's newest offset, which stands for all submissions from `first` to `last`.
struct Entry {
    offset: Offset,
    first: u64,
    last: u64,
    deadline: Instant,
    unknown_answers: u32,
}

/// It is answered when its submission and all earlier ones have ended.
struct Waiter {
    serial: u64,
    /// Sorted.
    partitions: Vec<Ownership>,
    deadline: Instant,
    result: Result<()>,
    reply: Reply,
}

impl Commits {
    pub(super) fn new(settings: Arc<Settings>, rng: &mut fastrand::Rng, now: Instant) -> Self {
        Self {
            queued: BTreeMap::new(),
            in_flight: Vec::new(),
            waiters: Vec::new(),
            last_serial: 0,
            retry: Retry::new(settings.retry_backoff, rng),
            next_automatic: now + settings.auto_commit_interval,
            last_renewal: now,
            renews: false,
            last_cause: None,
            unreported: None,
            settings,
        }
    }

    pub(super) fn is_in_flight(&self) -> bool {
        !self.in_flight.is_empty()
    }

    pub(super) fn submit(&mut self, offsets: Vec<Offset>, reply: Option<Reply>, deadline: Instant) {
        self.last_serial += 1;
        let serial = self.last_serial;
        if let Some(reply) = reply {
            let mut partitions: Vec<_> = offsets.iter().map(|offset| offset.ownership).collect();
            partitions.sort_unstable();
            self.waiters.push(Waiter { serial, partitions, deadline, result: Ok(()), reply });
        }
        for offset in offsets {
            let older = self.queued.get(&offset.ownership);
            let (first, unknown_answers) =
                older.map_or((serial, 0), |it| (it.first, it.unknown_answers));
            let entry = Entry { offset, first, last: serial, deadline, unknown_answers };
            self.queued.insert(entry.offset.ownership, entry);
        }
    }

    /// What the consumer would commit by itself now.
    pub(super) fn automatic(&self, turn: &mut Turn<'_>) -> Vec<Offset> {
        match self.settings.auto_commit && !turn.inbox.commits_forbidden {
            true => turn.inbox.uncommitted(),
            false => Vec::new(),
        }
    }

    /// Only a consumer that commits renews offsets: one that just reads them may not own them.
    pub(super) fn renew_if_due(&mut self, turn: &Turn<'_>) {
        let is_classic_member = self.settings.protocol == GroupProtocol::Classic
            && turn.inbox.identity.as_ref().is_some_and(|it| it.generation >= 0);
        let interval = if is_classic_member { RENEW_IN_CLASSIC_GROUP_EVERY } else { RENEW_EVERY };
        if turn.now >= self.last_renewal + interval {
            (self.last_renewal, self.renews) = (turn.now, true);
        }
    }

    /// Submits starting positions, and what is processed when an automatic commit is due.
    pub(super) fn tick(&mut self, turn: &mut Turn<'_>) {
        if !self.is_in_flight() {
            self.submit_unqueued(turn.inbox.due_starts(), turn.now);
        }
        if !self.settings.auto_commit || !turn.has_reached(self.next_automatic) {
            return;
        }
        self.renew_if_due(turn);
        self.next_automatic = turn.now + self.settings.auto_commit_interval;
        turn.has_reached(self.next_automatic);
        let offsets = self.automatic(turn);
        self.submit(offsets, None, turn.now + self.settings.api_timeout);
    }

    pub(super) fn send(&mut self, coordinator: &mut Coordinator, turn: &mut Turn<'_>) {
        // An offset from an ownership that has ended could undo another member's progress.
        self.drop_hopeless(turn);
        // Not while a request is out, whose newer offsets these would undo.
        if !self.is_in_flight() && std::mem::take(&mut self.renews) && !turn.inbox.commits_forbidden
        {
            self.submit_unqueued(turn.inbox.renewals(), turn.now);
        }
        if self.queued.is_empty() || self.is_in_flight() || !self.retry.is_due(turn) {
            return;
        }
        let (Some(broker), Some(member)) = (coordinator.get(turn), turn.inbox.identity.clone())
        else {
            return;
        };
        self.in_flight = std::mem::take(&mut self.queued).into_values().collect();
        let offsets = self.in_flight.iter().map(|entry| entry.offset.clone()).collect();
        turn.actions.push(Action::Call(broker, Call::Commit(member, offsets)));
    }

    /// Answers the waiters whose commits have ended or are out of time.
    pub(super) fn settle(&mut self, turn: &mut Turn<'_>) {
        self.drop_hopeless(turn);
        if let Some(error) = self.unreported.take() {
            turn.inbox.report(error);
        }
        if self.waiters.is_empty() {
            return;
        }
        let open = self.queued.values().chain(&self.in_flight).map(|entry| entry.first).min();
        for waiter in std::mem::take(&mut self.waiters) {
            let result = if open.is_none_or(|open| open > waiter.serial) {
                waiter.result
            } else if turn.has_reached(waiter.deadline) {
                waiter.result.and(Err(self.too_late(turn)))
            } else {
                self.waiters.extend((!waiter.reply.is_closed()).then_some(waiter));
                continue;
            };
            let _ = waiter.reply.send(result);
        }
    }

    /// Returns the refusal, if the coordinator doubts the member's place in the group.
    pub(super) fn handle_answer(
        &mut self,
        broker: i32,
        results: Result<Vec<Result<()>>>,
        is_member: bool,
        coordinator: &mut Coordinator,
        turn: &mut Turn<'_>,
    ) -> Option<Error> {
        let entries = std::mem::take(&mut self.in_flight);
        let results = each(results, entries.len());
        let (mut refusal, mut passing, mut has_failed) = (None, None, false);
        let mut is_topic_unknown = false;
        for (mut entry, result) in entries.into_iter().zip(results) {
            turn.inbox.note_committed(&entry.offset, result.is_ok());
            let Err(error) = result else { continue };
            has_failed = true;
            if error.kind() == ErrorKind::UnknownTopic {
                entry.unknown_answers += 1;
                is_topic_unknown = true;
            }
            if is_about_membership(&error) && is_member {
                refusal = Some(error);
            } else if is_about_membership(&error) {
                let text = "the group has members, so a consumer that assigns cannot commit to it";
                self.refuse(&entry, &error.context(text), turn);
                continue;
            } else if Recovery::of(&error) == Recovery::Fail
                || entry.unknown_answers > MAX_UNKNOWN_TOPIC_ANSWERS
            {
                self.refuse(&entry, &error.context("cannot commit"), turn);
                continue;
            } else {
                passing = Some(error);
            }
            let history = (entry.first, entry.unknown_answers);
            let newest = self.queued.entry(entry.offset.ownership).or_insert(entry);
            (newest.first, newest.unknown_answers) = history;
        }
        if is_topic_unknown {
            // With a backlog no fetch is out, so nothing else shows that a topic was made anew.
            turn.actions.push(Action::RefreshMetadata);
        }
        turn.inbox.metrics.commits += u64::from(!has_failed);
        turn.inbox.metrics.failed_commits += u64::from(has_failed);
        match &passing {
            Some(error) => coordinator.note_failure(Some(broker), error, turn),
            None if !has_failed => coordinator.note_success(turn),
            None => {}
        }
        self.last_cause = passing.or(refusal.clone());
        match self.last_cause {
            Some(_) => self.retry.fail(turn.now),
            None => self.retry.succeed(),
        }
        refusal
    }

    pub(super) fn fail_queued(&mut self, error: &Error) {
        std::mem::take(&mut self.queued).values().for_each(|entry| self.fail(entry, error));
    }

    /// The member has a new generation or epoch, under which a refused commit should pass.
    pub(super) fn hurry(&mut self) {
        self.retry.succeed();
    }

    fn submit_unqueued(&mut self, offsets: impl Iterator<Item = Offset>, now: Instant) {
        let offsets: Vec<_> =
            offsets.filter(|it| !self.queued.contains_key(&it.ownership)).collect();
        if !offsets.is_empty() {
            self.submit(offsets, None, now + self.settings.api_timeout);
        }
    }

    fn drop_hopeless(&mut self, turn: &mut Turn<'_>) {
        // A topic that was replaced has no offsets left to keep, so its waiters have lost nothing.
        self.queued.retain(|&id, entry| {
            turn.inbox.slot(id).is_none_or(|slot| !slot.is_of_former_topic(&entry.offset.value))
        });
        let hopeless = self.queued.iter().filter(|(id, entry)| {
            turn.inbox.slot(**id).is_none() || turn.has_reached(entry.deadline)
        });
        for id in hopeless.map(|(id, _)| *id).collect::<Vec<_>>() {
            let Some(entry) = self.queued.remove(&id) else { continue };
            let error = match turn.inbox.slot(id) {
                Some(_) => self.too_late(turn),
                None => not_assigned(&entry.offset.partition).context("cannot commit"),
            };
            self.tell_waiters(&entry, &error);
        }
    }

    /// The coordinator will not take this offset, however often it is asked.
    fn refuse(&mut self, entry: &Entry, error: &Error, turn: &mut Turn<'_>) {
        let was_start = error.kind() != ErrorKind::UnknownTopic
            && turn.inbox.release_start(entry.offset.ownership);
        if was_start && !self.settings.auto_commit {
            // The application did not ask for this commit, and hears of the cause if it makes one.
            tracing::warn!(%error, "the starting position could not be committed");
            self.tell_waiters(entry, error);
        } else {
            self.fail(entry, error);
        }
    }

    fn fail(&mut self, entry: &Entry, error: &Error) {
        if !self.tell_waiters(entry, error) && error.kind() != ErrorKind::UnknownTopic {
            self.unreported = Some(error.clone());
        }
    }

    /// False if nobody waits for it.
    fn tell_waiters(&mut self, entry: &Entry, error: &Error) -> bool {
        let mut is_told = false;
        for waiter in &mut self.waiters {
            if (entry.first..=entry.last).contains(&waiter.serial)
                && waiter.partitions.binary_search(&entry.offset.ownership).is_ok()
            {
                waiter.result = waiter.result.clone().and(Err(error.clone()));
                is_told |= !waiter.reply.is_closed();
            }
        }
        is_told
    }

    fn too_late(&self, turn: &Turn<'_>) -> Error {
        let cause = turn.inbox.last_failure.clone().or_else(|| self.last_cause.clone());
        Error::timeout("the commit was not confirmed in time, and may still arrive", cause)
    }
}

fn is_about_membership(error: &Error) -> bool {
    matches!(
        error.code(),
        Some(
            E::RebalanceInProgress
                | E::IllegalGeneration
                | E::UnknownMemberId
                | E::FencedInstanceId
                | E::StaleMemberEpoch
                | E::FencedMemberEpoch
                | E::GroupIdNotFound
        )
    )
}
