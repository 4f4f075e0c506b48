//! Which topics the metadata task asks about, and when.
//!
//! A full refresh covers all that is watched. One is due every `metadata.max.age.ms`, and after an
//! error. A partial refresh covers only topics that are new, or that someone waits to see mended.
//! Each kind has its own backoff, so a partial one neither postpones a full one nor stands for it.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::base::backoff::Backoff;

/// What the rest of the client wants of the task.
#[derive(Default)]
pub(super) struct Wanted {
    /// How many watch each topic.
    topics: BTreeMap<Arc<str>, usize>,
    /// How many watch all topics.
    all: usize,
    /// Someone has asked for a full refresh.
    pub(super) refresh: bool,
    /// Someone has begun to watch all topics, and waits for the list.
    is_list_new: bool,
    /// Watched topics that we have not asked about. They wait for no backoff.
    new_topics: BTreeSet<Arc<str>>,
    /// Watched topics to ask about again.
    rechecks: BTreeSet<Arc<str>>,
    /// Topics that have lost their last watcher since the last refresh.
    dropped: BTreeSet<Arc<str>>,
}

/// One refresh. The default asks only for the brokers.
#[derive(Debug, Default)]
pub(super) struct Query {
    /// Sorted.
    pub(super) named: Vec<Arc<str>>,
    pub(super) scope: Scope,
}

#[derive(Debug, Default, PartialEq)]
pub(super) enum Scope {
    /// Other topics stay as they are in the snapshot, but for those that nobody watches any more.
    Partial { dropped: BTreeSet<Arc<str>> },
    /// Every watched topic is named.
    #[default]
    Watched,
    /// The same, and the list of all topics is wanted too.
    All,
}

/// What a refresh found.
#[derive(Default)]
pub(super) struct Findings {
    pub(super) has_changed: bool,
    /// Named topics that are missing, leaderless or stale, and should get better by themselves.
    pub(super) unsettled: Vec<Arc<str>>,
    /// There is reason to doubt topics other than the named ones.
    pub(super) doubts_others: bool,
}

pub(super) struct Schedule {
    max_age: Duration,
    backoff: Backoff,
    rng: fastrand::Rng,
    full: Pace,
    rechecks: Pace,
    /// The last refresh failed. What it was for is covered by the next, which is a full one.
    has_failed: bool,
    /// When the refresh that is under way began.
    began: Instant,
    /// Whether it leaves rechecks waiting for their backoff.
    skips_rechecks: bool,
}

/// The backoff between refreshes of one kind.
#[derive(Clone, Copy)]
struct Pace {
    ended: Instant,
    backoff_over: Instant,
    /// How many in a row have found nothing new.
    fruitless: u32,
}

impl Wanted {
    /// Returns whether this is the topic's only watcher.
    pub(super) fn watch(&mut self, name: &Arc<str>) -> bool {
        let watchers = self.topics.entry(name.clone()).or_default();
        *watchers += 1;
        self.dropped.remove(name);
        *watchers == 1
    }

    /// For a topic that has its first watcher.
    pub(super) fn ask_at_once(&mut self, name: Arc<str>) {
        self.new_topics.insert(name);
    }

    pub(super) fn unwatch(&mut self, name: Arc<str>) {
        if let Some(watchers @ 2..) = self.topics.get_mut(&name) {
            *watchers -= 1;
            return;
        }
        self.topics.remove(&name);
        self.rechecks.remove(&name);
        if !self.new_topics.remove(&name) {
            self.dropped.insert(name);
        }
    }

    pub(super) fn watch_all(&mut self) {
        (self.all, self.is_list_new) = (self.all + 1, true);
    }

    pub(super) fn unwatch_all(&mut self) {
        self.all -= 1;
    }

    /// A topic that nobody watches is passed over.
    pub(super) fn recheck(&mut self, name: &str) {
        self.rechecks.extend(self.topics.get_key_value(name).map(|(name, _)| name.clone()));
    }
}

impl Schedule {
    /// As after a full refresh.
    pub(super) fn new(
        now: Instant,
        max_age: Duration,
        backoff: Backoff,
        mut rng: fastrand::Rng,
    ) -> Self {
        let full =
            Pace { ended: now, backoff_over: now + backoff.delay(1, &mut rng), fruitless: 0 };
        let (has_failed, skips_rechecks) = (false, false);
        Self { max_age, backoff, rng, full, rechecks: full, has_failed, began: now, skips_rechecks }
    }

    /// When the next refresh should begin.
    pub(super) fn due(&self, wanted: &Wanted) -> Instant {
        let full = self.full_due(wanted);
        match self.has_failed {
            false if !wanted.new_topics.is_empty() => self.began,
            false if !wanted.rechecks.is_empty() => full.min(self.rechecks.backoff_over),
            _ => full,
        }
    }

    /// Takes what is due out of `wanted`.
    pub(super) fn begin(&mut self, now: Instant, wanted: &mut Wanted) -> Query {
        let (mut named, dropped) = (take(&mut wanted.new_topics), take(&mut wanted.dropped));
        if self.rechecks.backoff_over <= now {
            named.append(&mut wanted.rechecks);
        }
        (self.began, self.skips_rechecks) = (now, !wanted.rechecks.is_empty());
        let leaves_out_some = wanted.all > 0 || named.len() < wanted.topics.len();
        if leaves_out_some && now < self.full_due(wanted) {
            return Query { named: Vec::from_iter(named), scope: Scope::Partial { dropped } };
        }
        (wanted.refresh, wanted.is_list_new) = (false, false);
        wanted.rechecks.clear();
        let scope = if wanted.all > 0 { Scope::All } else { Scope::Watched };
        Query { named: wanted.topics.keys().cloned().collect(), scope }
    }

    /// `findings` is `None` if the refresh failed.
    pub(super) fn end(
        &mut self,
        now: Instant,
        query: &Query,
        findings: Option<Findings>,
        wanted: &mut Wanted,
    ) {
        self.has_failed = findings.is_none();
        let Findings { has_changed, unsettled, doubts_others } = findings.unwrap_or_default();
        if self.has_failed || !query.is_partial() {
            self.full = self.next_pace(self.full, now, has_changed);
            self.rechecks = self.full;
        } else if !self.skips_rechecks {
            self.rechecks = self.next_pace(self.rechecks, now, has_changed);
        } else if !unsettled.is_empty() {
            // A topic that is just being created should not wait as one that has long been missing.
            let pace = self.next_pace(self.rechecks, now, true);
            let backoff_over = pace.backoff_over.min(self.rechecks.backoff_over);
            self.rechecks = Pace { backoff_over, ..pace };
        }
        wanted.refresh |= doubts_others;
        unsettled.iter().for_each(|name| wanted.recheck(name));
    }

    fn full_due(&self, wanted: &Wanted) -> Instant {
        match self.has_failed {
            false if wanted.is_list_new => self.began,
            false if !wanted.refresh => self.full.ended + self.max_age,
            _ => self.full.backoff_over,
        }
    }

    fn next_pace(&mut self, last: Pace, now: Instant, has_changed: bool) -> Pace {
        let is_after_a_lull = self.began - last.ended > 2 * self.backoff.max;
        let fruitless =
            if has_changed || is_after_a_lull { 0 } else { last.fruitless.saturating_add(1) };
        let delay = self.backoff.delay(fruitless.saturating_add(1), &mut self.rng);
        Pace { ended: now, backoff_over: now + delay, fruitless }
    }
}

impl Query {
    pub(super) fn is_partial(&self) -> bool {
        matches!(self.scope, Scope::Partial { .. })
    }
}
