//! Replication throttles (KIP-73): topics list the replicas that are held back, and brokers the rate.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use ottla::admin::{Admin, ConfigChange, ConfigEntry, ConfigResource, ConfigSource};
use serde_json::json;

use super::Move;
use crate::execute::Execute;
use crate::output::{Failures, Output, note};
use crate::text::{join, or_dash};

/// Of a topic, for the sending side and the receiving one.
const LISTS: [&str; 2] =
    ["leader.replication.throttled.replicas", "follower.replication.throttled.replicas"];
/// Of a broker.
const RATES: [&str; 2] =
    ["leader.replication.throttled.rate", "follower.replication.throttled.rate"];

/// Takes bytes, or a number with `K`, `M` or `G` for powers of 1,024.
pub(super) fn parse_rate(text: &str) -> Result<i64, &'static str> {
    let text = text.trim().to_ascii_uppercase();
    let units = [('K', 10), ('M', 20), ('G', 30)];
    let scaled =
        units.into_iter().find_map(|(unit, shift)| Some((text.strip_suffix(unit)?, shift)));
    let (number, shift) = scaled.unwrap_or((&text, 0));
    let rate = number.parse::<i64>().ok().and_then(|it| it.checked_mul(1 << shift));
    rate.filter(|&rate| rate >= 1024).ok_or("expected bytes a second, from 1K on, such as 50M")
}

pub(super) struct Throttle {
    changes: Vec<ConfigChange>,
    /// The changes that put back what was there before.
    undo: Vec<ConfigChange>,
    had_earlier: bool,
}

impl Throttle {
    /// Changes nothing, and warns of each rate that it would replace.
    pub(super) async fn plan(admin: &Admin, moves: &[Move], rate: i64) -> Result<Self> {
        let mut topics = BTreeMap::<&str, [BTreeSet<String>; 2]>::new();
        let mut brokers = BTreeSet::new();
        for it in moves.iter().filter(|it| it.adding().next().is_some()) {
            let [senders, receivers] = topics.entry(it.at.topic()).or_default();
            let replica = |id: i32| format!("{}:{id}", it.at.partition());
            // Any of the old replicas may come to lead meanwhile.
            senders.extend(it.from.iter().copied().map(replica));
            receivers.extend(it.adding().map(replica));
            brokers.extend(it.from.iter().chain(&it.to));
        }
        // Replicas are often moved off a broker that is down.
        let cluster = admin.describe_cluster().await?;
        brokers.retain(|id: &i32| cluster.brokers().iter().any(|it| it.id() == *id));

        let resources = topics.keys().copied().map(ConfigResource::topic);
        let resources =
            Vec::from_iter(resources.chain(brokers.into_iter().map(ConfigResource::Broker)));
        let (mut changes, mut undo, mut had_earlier) = (Vec::new(), Vec::new(), false);
        for (resource, entries) in
            resources.iter().zip(admin.describe_configs(resources.clone()).await)
        {
            let entries = entries?;
            let [mut change, mut back] = [(); 2].map(|()| ConfigChange::new(resource.clone()));
            for (side, name) in names(resource).into_iter().enumerate() {
                let earlier = own(&entries, name);
                let before = earlier.and_then(ConfigEntry::value);
                had_earlier |= earlier.is_some();
                if let (ConfigResource::Broker(id), Some(_)) = (resource, earlier)
                    && before != Some(&rate.to_string())
                {
                    let before = before.unwrap_or("a hidden value");
                    note(format_args!(
                        "warning: {name} of broker {id} goes from {before} to {rate}, for all moves"
                    ));
                }
                let value = match resource {
                    ConfigResource::Topic(topic) => merged(before, &topics[topic.as_str()][side]),
                    _ => rate.to_string(),
                };
                change = change.set(name, value);
                back = match before {
                    Some(value) => back.set(name, value),
                    None => back.delete(name),
                };
            }
            changes.push(change);
            undo.push(back);
        }
        // Half a throttle must not stay behind for want of an ACL.
        all(admin.validate_configs(changes.clone()).await).context("cannot set the throttle")?;
        Ok(Self { changes, undo, had_earlier })
    }

    pub(super) async fn set(&self, admin: &Admin) -> Result<()> {
        let failed = "cannot set the throttle; `ottla partitions unthrottle` removes what is set";
        all(admin.alter_configs(self.changes.clone()).await).context(failed)
    }

    pub(super) async fn lift(self, admin: &Admin) -> Result<()> {
        let failed = "cannot remove the throttle; try `ottla partitions unthrottle`";
        all(admin.alter_configs(self.undo).await).context(failed)?;
        if self.had_earlier {
            note("warning: an earlier throttle is back; `ottla partitions unthrottle` removes it");
        }
        Ok(())
    }
}

/// Whether one of the topics is known to list throttled replicas.
pub(super) async fn is_on(admin: &Admin, moves: &[Move]) -> bool {
    let topics = BTreeSet::from_iter(moves.iter().map(|it| it.at.topic()));
    let described = admin.describe_configs(topics.into_iter().map(ConfigResource::topic)).await;
    described.iter().flatten().any(|entries| LISTS.iter().any(|it| own(entries, it).is_some()))
}

/// `ottla partitions unthrottle`.
pub(super) async fn remove_all(execute: Execute, admin: &Admin, out: &mut Output) -> Result<()> {
    let (topics, cluster) = (admin.list_topics().await?, admin.describe_cluster().await?);
    let topics =
        topics.iter().map(|it| (ConfigResource::topic(it.name()), "topic", json!(it.name())));
    let brokers = cluster
        .brokers()
        .iter()
        .map(|it| (ConfigResource::Broker(it.id()), "broker", json!(it.id())));
    let resources = Vec::from_iter(topics.chain(brokers));
    let described = admin.describe_configs(resources.iter().map(|it| it.0.clone())).await;

    let (mut failures, mut changes, mut plan) = (Failures::default(), Vec::new(), Vec::new());
    for ((resource, kind, id), entries) in resources.into_iter().zip(described) {
        let Some(entries) = failures.sift(entries) else { continue };
        let set =
            names(&resource).into_iter().filter_map(|it| Some((it, own(&entries, it)?.value())));
        let rows = Vec::from_iter(set.map(|(name, value)| {
            let json =
                json!({ kind: id, "config": name, "from": value, "executed": execute.is_given() });
            let id = id.as_str().map_or_else(|| id.to_string(), str::to_owned);
            (json, [format!("{kind} {id}"), name.to_owned(), or_dash(value)])
        }));
        if !rows.is_empty() {
            let [first, second] = names(&resource);
            changes.push(ConfigChange::new(resource).delete(first).delete(second));
            plan.push(rows);
        }
    }
    if plan.is_empty() {
        failures.finish()?;
        note("There is no throttle to remove.");
        return Ok(());
    }
    if admin.list_partition_reassignments().await.is_ok_and(|it| !it.is_empty()) {
        note("warning: partitions are moving, and without the throttle they do so at full speed");
    }
    if execute.is_given() {
        plan = failures.keep(plan, admin.alter_configs(changes).await);
    }
    out.rows(["RESOURCE", "CONFIG", "VALUE"], plan.into_iter().flatten())?;
    execute.finish(failures, out)
}

fn names(resource: &ConfigResource) -> [&'static str; 2] {
    if matches!(resource, ConfigResource::Topic(_)) { LISTS } else { RATES }
}

/// The config, if it is set on the resource itself. Older brokers withhold the value of a rate.
fn own<'a>(entries: &'a [ConfigEntry], name: &str) -> Option<&'a ConfigEntry> {
    let entry = entries.iter().find(|it| it.name() == name)?;
    let is_own = matches!(entry.source(), ConfigSource::Topic | ConfigSource::DynamicBroker);
    is_own.then_some(entry)
}

fn merged(before: Option<&str>, added: &BTreeSet<String>) -> String {
    let before = before.unwrap_or_default().split(',').map(str::trim).filter(|it| !it.is_empty());
    let all = BTreeSet::from_iter(before.chain(added.iter().map(String::as_str)));
    if all.contains("*") { "*".to_owned() } else { join(all, ",") }
}

fn all(results: Vec<ottla::Result<()>>) -> ottla::Result<()> {
    results.into_iter().collect()
}

#[test]
fn a_rate_takes_a_unit_and_must_let_something_through() {
    assert_eq!(["2048", "2k", "50M"].map(parse_rate), [Ok(2048), Ok(2048), Ok(50 << 20)]);
    assert!(["", "0", "50", "-1M", "M", "9999999999999G"].iter().all(|it| parse_rate(it).is_err()));
}

#[test]
fn replicas_that_were_throttled_stay_so() {
    let added = BTreeSet::from(["0:3".to_owned()]);
    assert_eq!(
        [None, Some("1:2, 0:3"), Some("*")].map(|it| merged(it, &added)),
        ["0:3", "0:3,1:2", "*"]
    );
}
