//! The sticky assignors' algorithm.
//!
//! Owners keep their partitions, and the rest go to the least loaded subscribers. Then load flows
//! along chains of members, each passing one partition to the next, from a member to one with at
//! least two fewer. Each chain lowers the sum of squared loads, so this ends, and when no chain is
//! left no assignment is more even.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};

use super::claims::Claims;
use super::{Assignment, Group};

pub(super) fn balance(group: &Group, claims: &Claims) -> Assignment {
    let members = group.members.len();
    let mut shares =
        Shares { group, claims, held: vec![BTreeMap::new(); members], loads: vec![0; members] };
    let unowned = shares.keep_owned();
    shares.deal(unowned);
    // Free moves come first. If an even assignment exists in which all owners keep everything,
    // this finds one, so the second round of a cooperative rebalance never calls for a third.
    shares.level(Movable::Unowned);
    shares.level(Movable::All);

    let mut assignment = Assignment::new();
    for (member, held) in group.members.iter().zip(shares.held) {
        for (topic, mut partitions) in held {
            partitions.sort_unstable();
            for partition in partitions {
                assignment.add(member, group.topics[topic].partition(partition));
            }
        }
    }
    assignment
}

/// Members, topics and partitions are all indexes here.
struct Shares<'a> {
    group: &'a Group,
    claims: &'a Claims,
    /// Each member's partitions by topic. Those that it owned come first, and leave last.
    held: Vec<BTreeMap<usize, Vec<usize>>>,
    loads: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Movable {
    Unowned,
    All,
}

/// The marks of breadth-first searches for a chain.
struct Search {
    /// Counts searches. A mark at least this high means "seen".
    number: usize,
    members: Vec<usize>,
    topics: Vec<usize>,
    /// For a member that was reached: who would pass it a partition, and of which topic.
    giver: Vec<(usize, usize)>,
}

/// The mark of what a failed search has reached. No later chain can end there or lead out of it.
const LEVEL: usize = usize::MAX;

impl Shares<'_> {
    /// Returns each topic's other partitions.
    fn keep_owned(&mut self) -> Vec<(usize, Vec<usize>)> {
        let mut unowned = Vec::new();
        for (index, topic) in self.group.topics.iter().enumerate() {
            let mut rest = Vec::new();
            for partition in 0..topic.partitions {
                match self.claims.owner(index, partition) {
                    Some(owner) if topic.subscribers.binary_search(&owner).is_ok() => {
                        self.give(owner, index, partition);
                    }
                    _ => rest.push(partition),
                }
            }
            if !rest.is_empty() {
                unowned.push((index, rest));
            }
        }
        unowned
    }

    fn deal(&mut self, mut unowned: Vec<(usize, Vec<usize>)>) {
        let topics = &self.group.topics;
        // Topics with the least choice go first, which leaves less to level.
        unowned.sort_by_key(|&(topic, _)| topics[topic].subscribers.len());
        for (topic, partitions) in unowned {
            let subscribers = topics[topic].subscribers.iter();
            let mut by_load: BinaryHeap<_> =
                subscribers.map(|&member| Reverse((self.loads[member], member))).collect();
            for partition in partitions {
                if let Some(mut lightest) = by_load.peek_mut() {
                    let Reverse((load, member)) = &mut *lightest;
                    *load += 1;
                    self.give(*member, topic, partition);
                }
            }
        }
    }

    fn level(&mut self, movable: Movable) {
        let members = self.loads.len();
        let mut search = Search {
            number: 0,
            members: vec![0; members],
            topics: vec![0; self.group.topics.len()],
            giver: vec![(0, 0); members],
        };
        // Entries whose load is out of date are passed over.
        let mut by_load: BinaryHeap<_> = self.loads.iter().copied().zip(0..).collect();
        while let Some((load, heaviest)) = by_load.pop() {
            if load != self.loads[heaviest] || search.members[heaviest] == LEVEL {
                continue;
            }
            let Some(end) = self.find_chain(heaviest, movable, &mut search) else { continue };
            let mut taker = end;
            while taker != heaviest {
                let (giver, topic) = search.giver[taker];
                self.pass(giver, taker, topic);
                taker = giver;
            }
            by_load.extend([heaviest, end].map(|member| (self.loads[member], member)));
        }
    }

    /// Returns the last member of a shortest chain from `start`.
    fn find_chain(&self, start: usize, movable: Movable, search: &mut Search) -> Option<usize> {
        search.number += 1;
        search.members[start] = search.number;
        let mut queue = VecDeque::from([start]);
        let (mut members_seen, mut topics_seen) = (Vec::new(), Vec::new());
        while let Some(giver) = queue.pop_front() {
            members_seen.push(giver);
            for topic in self.topics_to_give(giver, movable) {
                if search.topics[topic] >= search.number {
                    continue;
                }
                search.topics[topic] = search.number;
                topics_seen.push(topic);
                let subscribers = self.group.topics[topic].subscribers.iter().copied();
                let lightest = subscribers.clone().min_by_key(|&member| self.loads[member])?;
                if self.loads[lightest] + 2 <= self.loads[start] {
                    search.giver[lightest] = (giver, topic);
                    return Some(lightest);
                }
                for taker in subscribers {
                    if search.members[taker] < search.number {
                        search.members[taker] = search.number;
                        search.giver[taker] = (giver, topic);
                        queue.push_back(taker);
                    }
                }
            }
        }
        members_seen.into_iter().for_each(|member| search.members[member] = LEVEL);
        topics_seen.into_iter().for_each(|topic| search.topics[topic] = LEVEL);
        None
    }

    /// The best comes first: a free move, then the topic of which the member has most, so that
    /// each topic stays spread over the group.
    fn topics_to_give(&self, member: usize, movable: Movable) -> impl Iterator<Item = usize> {
        let choices = self.held[member].iter().filter_map(move |(&topic, partitions)| {
            let is_free = self.claims.owner(topic, *partitions.last()?) != Some(member);
            (is_free || movable == Movable::All).then_some((is_free, partitions.len(), topic))
        });
        choices.clone().max().into_iter().chain(choices).map(|(_, _, topic)| topic)
    }

    fn pass(&mut self, giver: usize, taker: usize, topic: usize) {
        if let Some(partition) = self.held[giver].get_mut(&topic).and_then(Vec::pop) {
            self.loads[giver] -= 1;
            self.give(taker, topic, partition);
        }
    }

    fn give(&mut self, member: usize, topic: usize, partition: usize) {
        self.held[member].entry(topic).or_default().push(partition);
        self.loads[member] += 1;
    }
}
