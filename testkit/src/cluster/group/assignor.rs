//! The broker's assignors for the consumer group protocol.

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;

pub(super) type Partitions = BTreeSet<(Uuid, i32)>;
/// Topics with their numbers of partitions.
pub(super) type Topics = BTreeMap<Uuid, i32>;

/// A member's subscription, and its target assignment for the assignor to rewrite.
pub(super) struct Share<'a> {
    pub(super) topics: &'a Topics,
    pub(super) target: &'a mut Partitions,
}

fn all_topics(shares: &[Share<'_>]) -> Topics {
    shares.iter().flat_map(|share| share.topics.clone()).collect()
}

/// Gives each subscriber of a topic one run of its partitions.
pub(super) fn range(shares: &mut [Share<'_>]) {
    shares.iter_mut().for_each(|share| share.target.clear());
    for (topic, count) in all_topics(shares) {
        let subscribers: Vec<_> =
            shares.iter_mut().filter(|share| share.topics.contains_key(&topic)).collect();
        let (mut next, mut left) = (0, subscribers.len() as i32);
        for share in subscribers {
            let end = next + (count - next + left - 1) / left;
            share.target.extend((next..end).map(|index| (topic, index)));
            (next, left) = (end, left - 1);
        }
    }
}

/// Evens out the numbers of partitions, and moves as few as that takes.
pub(super) fn uniform(shares: &mut [Share<'_>]) {
    let lightest = |shares: &[Share<'_>], topic: Uuid| {
        (0..shares.len())
            .filter(|i| shares[*i].topics.contains_key(&topic))
            .min_by_key(|i| shares[*i].target.len())
    };
    for share in shares.iter_mut() {
        share.target.retain(|(topic, _)| share.topics.contains_key(topic));
    }
    let owned: Partitions = shares.iter().flat_map(|share| share.target.iter().copied()).collect();
    let all = all_topics(shares)
        .into_iter()
        .flat_map(|(topic, count)| (0..count).map(move |index| (topic, index)));
    for partition in all.filter(|partition| !owned.contains(partition)) {
        if let Some(to) = lightest(shares, partition.0) {
            shares[to].target.insert(partition);
        }
    }
    // Each move lowers the sum of the squared loads, so this ends.
    loop {
        let moves = (0..shares.len()).filter_map(|from| {
            shares[from].target.iter().rev().find_map(|partition| {
                let to = lightest(shares, partition.0)?;
                (shares[to].target.len() + 1 < shares[from].target.len())
                    .then_some((from, to, *partition))
            })
        });
        let Some((from, to, partition)) = moves.max_by_key(|(from, ..)| shares[*from].target.len())
        else {
            return;
        };
        shares[from].target.remove(&partition);
        shares[to].target.insert(partition);
    }
}
