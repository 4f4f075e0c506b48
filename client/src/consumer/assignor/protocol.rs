//! Between assignors and the bytes of JoinGroup and SyncGroup.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use bytes::Bytes;
use ottla_codec::member as wire;

use super::group::locate;
use super::sticky::{COOPERATIVE_STICKY, read_generation};
use super::{Assignment, Assignor, Group, Member};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::ids::{TopicPartition, check_topic_name};
use crate::cluster::wire::by_topic;

/// What this member says of itself in JoinGroup.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Membership<'a> {
    pub(crate) topics: &'a [String],
    /// What it holds now: nothing in an eager group.
    pub(crate) owned: &'a [TopicPartition],
    /// Its last assignment, even if released since. Nothing once its partitions were lost.
    pub(crate) previous: &'a [TopicPartition],
    /// The generation of `previous`, or -1.
    pub(crate) generation: i32,
    pub(crate) rack: Option<&'a str>,
}

impl Membership<'_> {
    /// The metadata of the JoinGroup protocol `assignor.name()`.
    pub(crate) fn encode(&self, assignor: &dyn Assignor) -> Result<Bytes> {
        // The coordinator takes different bytes for a changed subscription, and rebalances.
        let topics: BTreeSet<&String> = self.topics.iter().collect();
        let subscription = wire::Subscription {
            topics: topics.into_iter().cloned().collect(),
            user_data: guarded(assignor, || assignor.user_data(self.previous, self.generation))?,
            owned: topic_lists(self.owned),
            generation: self.generation,
            rack: self.rack.map(str::to_owned),
        };
        subscription.encode().map_err(|it| Error::config("cannot join the group").with_source(it))
    }
}

/// The members that JoinGroup lists for the leader.
#[derive(Clone, Debug)]
pub(crate) struct Roster(Vec<Member>);

impl Roster {
    /// Takes each member's id, instance id and metadata.
    ///
    /// One whose metadata cannot be read subscribes to nothing, so that it stops no other.
    pub(crate) fn parse(
        members: impl IntoIterator<Item = (String, Option<String>, Bytes)>,
    ) -> Self {
        let mut by_id = BTreeMap::new();
        for (id, instance_id, metadata) in members {
            let subscription = wire::Subscription::decode(metadata).unwrap_or_else(|error| {
                tracing::warn!(member = ?id, %error, "a member of the group gets no partitions");
                wire::Subscription::default()
            });
            let member = Member {
                instance_id,
                rack: subscription.rack,
                owned: flatten(subscription.owned),
                generation: subscription.generation,
                user_data: subscription.user_data,
                ..Member::new(&id, subscription.topics)
            };
            by_id.insert(id, member);
        }
        Self(by_id.into_values().collect())
    }

    /// The topics whose partition counts the leader needs, and must watch afterwards. Sorted.
    pub(crate) fn topics(&self) -> Vec<String> {
        let topics: BTreeSet<&str> = self.0.iter().flat_map(Member::topics).collect();
        topics.into_iter().filter(|it| check_topic_name(it).is_ok()).map(str::to_owned).collect()
    }

    /// Each member's id and SyncGroup assignment. A topic with no count is assigned to nobody.
    pub(crate) fn assign(
        mut self,
        assignor: &dyn Assignor,
        partition_counts: impl IntoIterator<Item = (impl AsRef<str>, i32)>,
    ) -> Result<Vec<(String, Bytes)>> {
        if assignor.name() == COOPERATIVE_STICKY {
            for member in self.0.iter_mut().filter(|member| member.generation < 0) {
                member.generation = member.user_data().and_then(read_generation).unwrap_or(-1);
            }
        }
        let group = Group::new(self.0, partition_counts);
        let assignment = guarded(assignor, || assignor.assign(&group))?;
        check(&group, &assignment).map_err(|fault| misbehaved(assignor, &fault))?;

        let is_cooperative = assignor.is_cooperative();
        let encode = |(index, member): (usize, &Member)| {
            let must_wait = |partition: &TopicPartition| {
                locate(&group.topics, partition)
                    .is_some_and(|(topic, it)| group.claims.is_held_from(index, topic, it))
            };
            let partitions = assignment.partitions(member.id()).iter();
            let partitions =
                topic_lists(partitions.filter(|it| !(is_cooperative && must_wait(it))));
            let bytes = wire::Assignment { partitions, user_data: None }
                .encode()
                .map_err(|it| Error::config("cannot lead the group").with_source(it))?;
            Ok((member.id().to_owned(), bytes))
        };
        group.members.iter().enumerate().map(encode).collect()
    }
}

/// This member's partitions from SyncGroup, sorted and without repeats.
pub(crate) fn decode_assignment(bytes: Bytes) -> Result<Vec<TopicPartition>> {
    let assignment = wire::Assignment::decode(bytes).map_err(|error| {
        Error::new(ErrorKind::Protocol, "cannot read what the group's leader sent")
            .with_source(error)
    })?;
    let mut partitions = flatten(assignment.partitions);
    partitions.sort_unstable();
    partitions.dedup();
    Ok(partitions)
}

/// Names the first break of the rule that each partition has one owner, which subscribes to it.
fn check(group: &Group, assignment: &Assignment) -> Result<(), String> {
    let mut owners: Vec<Vec<Option<&str>>> =
        group.topics.iter().map(|topic| vec![None; topic.partitions]).collect();
    let indexes: BTreeMap<&str, usize> = group.members.iter().map(Member::id).zip(0..).collect();
    for (id, partitions) in &assignment.by_member {
        let Some(member) = indexes.get(&**id) else {
            return Err(format!("gave partitions to {id:?}, which is not in the group"));
        };
        for partition in partitions {
            let Some((topic, index)) = locate(&group.topics, partition) else {
                return Err(format!("assigned {partition}, which is not one of the group's"));
            };
            if group.topics[topic].subscribers.binary_search(member).is_err() {
                return Err(format!("gave {partition} to {id:?}, which does not subscribe to it"));
            }
            if let Some(other) = owners[topic][index].replace(id) {
                return Err(format!("gave {partition} to both {other:?} and {id:?}"));
            }
        }
    }
    match group.partitions().zip(owners.iter().flatten()).find(|(_, owner)| owner.is_none()) {
        Some((partition, _)) => Err(format!("gave {partition} to no member")),
        None => Ok(()),
    }
}

fn guarded<T>(assignor: &dyn Assignor, call: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(call)).map_err(|_| misbehaved(assignor, "panicked"))
}

fn misbehaved(assignor: &dyn Assignor, fault: &str) -> Error {
    Error::config(format!("the assignor {:?} {fault}", assignor.name())).fatal()
}

/// Each topic's name with its partitions' indexes, all sorted.
pub(super) fn topic_lists<'a>(
    partitions: impl IntoIterator<Item = &'a TopicPartition>,
) -> Vec<(String, Vec<i32>)> {
    by_topic(partitions.into_iter().map(|it| (it, it.partition)), |name, mut indexes| {
        indexes.sort_unstable();
        (name.to_string(), indexes)
    })
}

fn flatten(topics: Vec<(String, Vec<i32>)>) -> Vec<TopicPartition> {
    let mut all = Vec::new();
    for (topic, partitions) in topics {
        let topic: Arc<str> = topic.into();
        all.extend(partitions.into_iter().map(|it| TopicPartition::sharing(&topic, it)));
    }
    all
}
