//! Who owns a partition, when several members may say that they do.

use std::cmp::Ordering;

use super::group::{Topic, locate};
use crate::base::ids::TopicPartition;

/// The newest claim to each partition, by the indexes of topic and partition.
#[derive(Clone, Debug)]
pub(super) struct Claims(Vec<Vec<Option<Claim>>>);

#[derive(Clone, Copy, Debug)]
struct Claim {
    generation: i32,
    /// `None` if several members claim it in that generation.
    member: Option<usize>,
}

impl Claims {
    /// `members` gives, in the group's order, what each claims and from which generation.
    pub(super) fn settle(
        topics: &[Topic],
        members: impl Iterator<Item = (Vec<TopicPartition>, i32)>,
    ) -> Self {
        let mut claims: Vec<Vec<Option<Claim>>> =
            topics.iter().map(|topic| vec![None; topic.partitions]).collect();
        for (member, (partitions, generation)) in members.enumerate() {
            let ours = Claim { generation, member: Some(member) };
            for (topic, partition) in partitions.iter().filter_map(|it| locate(topics, it)) {
                let newest = claims[topic][partition].get_or_insert(ours);
                match generation.cmp(&newest.generation) {
                    Ordering::Greater => *newest = ours,
                    Ordering::Equal if newest.member != ours.member => newest.member = None,
                    _ => {}
                }
            }
        }
        Self(claims)
    }

    pub(super) fn owner(&self, topic: usize, partition: usize) -> Option<usize> {
        self.0[topic][partition]?.member
    }

    /// Whether another member may still be reading it, so that `member` has to wait a round.
    pub(super) fn is_held_from(&self, member: usize, topic: usize, partition: usize) -> bool {
        self.0[topic][partition].is_some_and(|claim| claim.member != Some(member))
    }
}
