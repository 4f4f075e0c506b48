//! The assignors that go by the members' order alone.

use super::{Assignment, Assignor, Group};

/// Cuts each topic into one run of partitions per subscriber; the first ones get the remainder.
///
/// Topics with equal subscribers and partition counts are cut alike, which keeps equal keys of
/// several topics on one member.
#[doc(alias = "RangeAssignor")]
#[derive(Clone, Copy, Debug, Default)]
pub struct Range;

impl Assignor for Range {
    fn name(&self) -> &str {
        "range"
    }

    fn assign(&self, group: &Group) -> Assignment {
        let mut assignment = Assignment::new();
        for topic in &group.topics {
            let share = topic.partitions / topic.subscribers.len();
            let remainder = topic.partitions % topic.subscribers.len();
            let mut partitions = 0..topic.partitions;
            for (place, &member) in topic.subscribers.iter().enumerate() {
                for partition in partitions.by_ref().take(share + usize::from(place < remainder)) {
                    assignment.add(&group.members[member], topic.partition(partition));
                }
            }
        }
        assignment
    }
}

/// Deals all partitions out in turn, passing over members that do not subscribe to the topic.
#[doc(alias = "RoundRobinAssignor")]
#[derive(Clone, Copy, Debug, Default)]
pub struct RoundRobin;

impl Assignor for RoundRobin {
    fn name(&self) -> &str {
        "roundrobin"
    }

    fn assign(&self, group: &Group) -> Assignment {
        let mut assignment = Assignment::new();
        let mut next = 0;
        for topic in &group.topics {
            let passed = topic.subscribers.partition_point(|&member| member < next);
            let turns = topic.subscribers.iter().cycle().skip(passed);
            for (partition, &member) in (0..topic.partitions).zip(turns) {
                assignment.add(&group.members[member], topic.partition(partition));
                next = member + 1;
            }
        }
        assignment
    }
}
