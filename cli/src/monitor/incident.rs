//! When incidents open and close. Time is an argument.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use super::clock::{Millis, Now};
use super::state::State;
use super::status::Status;
use crate::text::{date, printable};

#[derive(Clone, Copy)]
pub(super) struct Policy {
    /// The mildest status that is an incident.
    pub(super) threshold: Status,
    /// How long a change must last before it is told.
    pub(super) hold_down: Duration,
}

/// The body of a webhook.
#[derive(Debug, Serialize)]
pub(super) struct Event {
    event: &'static str,
    id: String,
    cluster: String,
    group: Option<String>,
    status: &'static str,
    reason: String,
    total_lag: Option<u64>,
    opened_at: String,
    pub(super) text: String,
}

struct Finding<'a> {
    status: Status,
    reason: &'a str,
    lag: Option<u64>,
}

#[derive(Default)]
struct Watch {
    /// The start of the open incident, and the worst status that has been told.
    open: Option<(i64, Status)>,
    /// Since when the status has disagreed with `open`.
    changed_at: Option<Millis>,
}

pub(super) struct Incidents {
    cluster: String,
    policy: Policy,
    /// `None` stands for the cluster itself.
    watches: BTreeMap<Option<String>, Watch>,
}

impl Incidents {
    pub(super) fn new(cluster: &str, policy: Policy) -> Self {
        Self { cluster: cluster.to_owned(), policy, watches: BTreeMap::new() }
    }

    pub(super) fn review(&mut self, state: &State, now: Now) -> Vec<Event> {
        let (status, reason) = match state.fault() {
            Some(fault) => (Status::Unknown, fault),
            None => (Status::Ok, "the cluster answers"),
        };
        let mut events =
            Vec::from_iter(self.observe(None, Finding { status, reason, lag: None }, now));
        // An outage is one incident, not one for each group.
        if status != Status::Ok {
            return events;
        }
        for (id, group) in &state.groups {
            let it = &group.summary;
            let finding = Finding { status: it.status, reason: &it.reason, lag: it.lag };
            events.extend(self.observe(Some(id.clone()), finding, now));
        }
        let gone = self.watches.keys().flatten().filter(|id| !state.groups.contains_key(*id));
        for id in Vec::from_iter(gone.cloned()) {
            let finding = Finding { status: Status::Ok, reason: "the group is gone", lag: None };
            events.extend(self.observe(Some(id), finding, now));
        }
        events
    }

    fn observe(&mut self, group: Option<String>, found: Finding<'_>, now: Now) -> Option<Event> {
        let mut watch = self.watches.remove(&group).unwrap_or_default();
        // Not knowing is never good news.
        let is_bad = found.status >= self.policy.threshold.min(Status::Unknown);
        watch.changed_at =
            (is_bad != watch.open.is_some()).then(|| watch.changed_at.unwrap_or(now.at));
        let hold_down = self.policy.hold_down.as_millis() as Millis;
        let is_due = watch.changed_at.take_if(|since| now.at - *since >= hold_down).is_some();
        let change = match watch.open {
            None if is_due => Some(("open", watch.open.insert((now.wall, found.status)).0)),
            Some(_) if is_due => watch.open.take().map(|(opened, _)| ("close", opened)),
            Some((opened, told)) if found.status > told => {
                watch.open = Some((opened, found.status));
                Some(("update", opened))
            }
            _ => None,
        };
        let event = change.map(|(event, opened)| self.event(event, opened, group.clone(), &found));
        if watch.open.is_some() || watch.changed_at.is_some() {
            self.watches.insert(group, watch);
        }
        event
    }

    fn event(
        &self,
        event: &'static str,
        opened: i64,
        group: Option<String>,
        found: &Finding<'_>,
    ) -> Event {
        let (cluster, status, reason) = (&self.cluster, found.status.name(), found.reason);
        let (id, subject) = match &group {
            Some(group) => (format!("{cluster}/{group}"), format!("group {group} on {cluster}")),
            None => (cluster.clone(), format!("cluster {cluster}")),
        };
        // Chat services read `text` as markup.
        let text = printable(&format!("{subject} is {status}: {reason}")).into_owned();
        let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        let (cluster, reason) = (cluster.clone(), reason.to_owned());
        Event {
            event,
            id,
            cluster,
            group,
            status,
            reason,
            total_lag: found.lag,
            opened_at: date(opened),
            text,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One letter a second, for the group's status.
    fn told(threshold: Status, statuses: &str) -> Vec<(usize, &'static str)> {
        let policy = Policy { threshold, hold_down: Duration::from_secs(2) };
        let mut incidents = Incidents::new("c", policy);
        let events = statuses.chars().enumerate().filter_map(|(second, letter)| {
            let all = [Status::Ok, Status::Warn, Status::Unknown, Status::Err];
            let status = all.into_iter().find(|it| it.name().starts_with(letter)).unwrap();
            let now = Now { at: second as u64 * 1000, wall: 0 };
            let finding = Finding { status, reason: "", lag: None };
            Some((second, incidents.observe(Some("g".into()), finding, now)?.event))
        });
        events.collect()
    }

    #[test]
    fn flapping_is_held_down_in_both_directions() {
        assert_eq!(told(Status::Warn, "EEOEEOWO"), []);
        assert_eq!(told(Status::Warn, "EEEOOEOOOO"), [(2, "open"), (8, "close")]);
    }

    #[test]
    fn only_a_turn_for_the_worse_is_an_update() {
        assert_eq!(told(Status::Warn, "WWWEWEW"), [(2, "open"), (3, "update")]);
    }

    #[test]
    fn the_threshold_hides_warnings_but_never_stale_data() {
        assert_eq!(told(Status::Err, "WWWWUUUWWW"), [(6, "open"), (9, "close")]);
    }
}
