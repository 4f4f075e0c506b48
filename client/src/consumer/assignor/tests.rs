use std::collections::{BTreeMap, BTreeSet};

use ottla_codec::member as wire;
use proptest::collection::{btree_set, vec};
use proptest::prelude::*;

use super::*;
use crate::base::error::Result;

const ALL: [&dyn Assignor; 4] = [&Range, &RoundRobin, &Sticky, &CooperativeSticky];

/// A member as it sees itself.
#[derive(Clone, Debug, Default)]
struct Peer {
    id: String,
    instance_id: Option<String>,
    topics: Vec<String>,
    holds: Vec<TopicPartition>,
    generation: i32,
}

fn peer(id: &str, topics: &[&str]) -> Peer {
    let topics = topics.iter().map(|it| it.to_string()).collect();
    Peer { id: id.to_owned(), topics, generation: -1, ..Peer::default() }
}

impl Peer {
    fn holding(self, partitions: &[i32], generation: i32) -> Self {
        let holds = partitions.iter().map(|&it| TopicPartition::new("t0", it)).collect();
        Self { holds, generation, ..self }
    }

    fn join(&self, assignor: &dyn Assignor) -> (String, Option<String>, Bytes) {
        let membership = Membership {
            topics: &self.topics,
            owned: if assignor.is_cooperative() { &self.holds } else { &[] },
            previous: &self.holds,
            generation: self.generation,
            rack: None,
        };
        (self.id.clone(), self.instance_id.clone(), membership.encode(assignor).unwrap())
    }
}

type Shares = BTreeMap<String, Vec<TopicPartition>>;

/// Topic `tN` has `counts[N]` partitions.
fn lead(
    assignor: &dyn Assignor,
    joins: impl IntoIterator<Item = (String, Option<String>, Bytes)>,
    counts: &[i32],
) -> Result<Shares> {
    let counts = counts.iter().enumerate().map(|(index, &count)| (format!("t{index}"), count));
    let encoded = Roster::parse(joins).assign(assignor, counts)?;
    Ok(encoded.into_iter().map(|(id, bytes)| (id, decode_assignment(bytes).unwrap())).collect())
}

fn round(assignor: &dyn Assignor, peers: &mut [Peer], counts: &[i32]) {
    let mut shares = lead(assignor, peers.iter().map(|it| it.join(assignor)), counts).unwrap();
    let generation = peers.iter().map(|it| it.generation).max().unwrap_or(0) + 1;
    for peer in peers {
        (peer.holds, peer.generation) = (shares.remove(&peer.id).unwrap(), generation);
    }
}

fn settle(assignor: &dyn Assignor, peers: &mut [Peer], counts: &[i32]) {
    for _ in 0..1 + usize::from(assignor.is_cooperative()) {
        round(assignor, peers, counts);
    }
}

fn shown(peers: &[Peer]) -> Vec<String> {
    peers.iter().map(|peer| format!("{:?}", peer.holds)).collect()
}

#[test]
fn range_and_round_robin_give_what_java_documents() {
    let mut peers = [peer("c0", &["t0", "t1"]), peer("c1", &["t0", "t1"])];
    round(&Range, &mut peers, &[3, 3]);
    assert_eq!(shown(&peers), ["[t0-0, t0-1, t1-0, t1-1]", "[t0-2, t1-2]"]);
    round(&RoundRobin, &mut peers, &[3, 3]);
    assert_eq!(shown(&peers), ["[t0-0, t0-2, t1-1]", "[t0-1, t1-0, t1-2]"]);

    let mut peers = [peer("a", &["t0"]), peer("b", &["t0", "t1"]), peer("c", &["t0", "t1", "t2"])];
    round(&RoundRobin, &mut peers, &[1, 2, 3]);
    assert_eq!(shown(&peers), ["[t0-0]", "[t1-0]", "[t1-1, t2-0, t2-1, t2-2]"]);
    round(&Sticky, &mut peers, &[1, 2, 3]);
    assert_eq!(shown(&peers), ["[t0-0]", "[t1-0, t1-1]", "[t2-0, t2-1, t2-2]"]);
}

#[test]
fn static_members_come_first_by_instance_id() {
    let fixed =
        |id, instance: &str| Peer { instance_id: Some(instance.into()), ..peer(id, &["t0"]) };
    for assignor in ALL {
        let mut peers = [peer("a", &["t0"]), fixed("b", "y"), fixed("c", "x")];
        round(assignor, &mut peers, &[3]);
        assert_eq!(shown(&peers), ["[t0-2]", "[t0-1]", "[t0-0]"], "{assignor:?}");
    }
}

#[test]
fn user_data_has_javas_layout() {
    let previous = [("ab", 7).into(), ("ab", 2).into()];
    let expected = b"\0\0\0\x01\0\x02ab\0\0\0\x02\0\0\0\x02\0\0\0\x07\0\0\0\x05";
    assert_eq!(Sticky.user_data(&previous, 5).unwrap(), expected[..]);
    assert_eq!(CooperativeSticky.user_data(&previous, 5).unwrap(), b"\0\0\0\x05"[..]);
}

#[test]
fn a_new_member_takes_from_every_topic() {
    let mut peers = vec![peer("a", &["t0", "t1"])];
    round(&Sticky, &mut peers, &[4, 4]);
    peers.push(peer("b", &["t0", "t1"]));
    round(&Sticky, &mut peers, &[4, 4]);
    assert_eq!(shown(&peers), ["[t0-0, t0-1, t1-0, t1-1]", "[t0-2, t0-3, t1-2, t1-3]"]);
}

#[test]
fn the_newest_generation_wins_a_claim_and_a_tie_drops_both() {
    let mut peers = [peer("a", &["t0"]).holding(&[0, 1], 3), peer("b", &["t0"]).holding(&[1], 4)];
    round(&CooperativeSticky, &mut peers, &[2]);
    assert_eq!(shown(&peers), ["[t0-0]", "[t0-1]"]);

    let mut peers = [peer("a", &["t0"]).holding(&[0, 1], 4), peer("b", &["t0"]).holding(&[1], 4)];
    round(&CooperativeSticky, &mut peers, &[2]);
    assert_eq!(shown(&peers), ["[t0-0]", "[]"]);
    round(&CooperativeSticky, &mut peers, &[2]);
    assert_eq!(shown(&peers), ["[t0-0]", "[t0-1]"]);
}

#[test]
fn a_member_that_missed_a_generation_still_releases_before_another_takes() {
    let mut peers = [peer("a", &["t0"]).holding(&[0, 1], 3), peer("b", &["t0"]).holding(&[], 4)];
    round(&CooperativeSticky, &mut peers, &[2]);
    assert_eq!(shown(&peers), ["[t0-0]", "[]"]);
}

#[test]
fn an_old_subscription_has_its_generation_in_either_form_of_user_data() {
    for form in [&Sticky as &dyn Assignor, &CooperativeSticky] {
        let old = wire::Subscription {
            topics: vec!["t0".into()],
            owned: vec![("t0".into(), vec![0])],
            user_data: form.user_data(&[("t0", 0).into()], 9),
            ..Default::default()
        };
        let stale = peer("a", &["t0"]).holding(&[0], 8).join(&CooperativeSticky);
        let joins = [stale, ("b".into(), None, old.encode().unwrap())];
        assert_eq!(lead(&CooperativeSticky, joins, &[1]).unwrap()["b"], [("t0", 0).into()]);
    }
}

#[test]
fn the_leader_asks_only_for_legal_topics() {
    let joins = [peer("a", &["t1", "no good"]), peer("b", &["t0", "t1"])].map(|it| it.join(&Range));
    assert_eq!(Roster::parse(joins).topics(), ["t0", "t1"]);
}

#[test]
fn a_custom_assignors_fault_is_named() {
    struct Fixed(&'static [(&'static str, &'static str, i32)]);
    impl Assignor for Fixed {
        fn name(&self) -> &str {
            "fixed"
        }

        fn assign(&self, _: &Group) -> Assignment {
            assert!(!self.0.is_empty());
            let mut assignment = Assignment::new();
            for &(id, topic, partition) in self.0 {
                assignment.add(&Member::new(id, [topic]), (topic, partition));
            }
            assignment
        }
    }
    for (assignor, fault) in [
        (Fixed(&[]), "panicked"),
        (Fixed(&[("z", "t0", 0)]), "gave partitions to \"z\", which is not in the group"),
        (Fixed(&[("a", "t0", 1)]), "assigned t0-1, which is not one of the group's"),
        (Fixed(&[("a", "t0", -1)]), "assigned t0--1, which is not one of the group's"),
        (Fixed(&[("a", "t1", 0)]), "gave t1-0 to \"a\", which does not subscribe to it"),
        (Fixed(&[("a", "t0", 0), ("b", "t0", 0)]), "gave t0-0 to both \"a\" and \"b\""),
        (Fixed(&[("a", "t0", 0)]), "gave t1-0 to no member"),
    ] {
        let joins = [peer("a", &["t0"]), peer("b", &["t0", "t1"])].map(|it| it.join(&assignor));
        let error = lead(&assignor, joins, &[1, 1]).unwrap_err();
        assert_eq!(error.to_string(), format!("the assignor \"fixed\" {fault}"));
    }
}

/// Uneven subscriptions, and claims that clash, are stale or name partitions that do not exist.
fn odd_peers() -> impl Strategy<Value = Vec<Peer>> {
    let claims = btree_set((0..6, -1..12), 0..25);
    vec((btree_set(0..6, 0..4), claims, -1..3), 1..9).prop_map(|peers| {
        let peers = peers.into_iter().enumerate();
        let peers = peers.map(|(index, (topics, claims, generation))| Peer {
            id: format!("m{index}"),
            instance_id: None,
            topics: topics.iter().map(|topic| format!("t{topic}")).collect(),
            holds: claims.iter().map(|(topic, it)| (format!("t{topic}"), *it).into()).collect(),
            generation,
        });
        peers.collect()
    })
}

fn assert_one_owner_each(peers: &[Peer], counts: &[i32]) {
    let mut held: Vec<_> = peers.iter().flat_map(|peer| peer.holds.clone()).collect();
    held.sort();
    let topics = counts.iter().enumerate().map(|(index, &count)| (format!("t{index}"), count));
    let wanted: Vec<TopicPartition> = topics
        .filter(|(topic, _)| peers.iter().any(|peer| peer.topics.contains(topic)))
        .flat_map(|(topic, count)| (0..count).map(move |it| (topic.clone(), it).into()))
        .collect();
    assert_eq!(held, wanted);
    assert!(peers.iter().all(|peer| peer.holds.iter().all(|it| wants(peer, it))));
}

fn wants(peer: &Peer, partition: &TopicPartition) -> bool {
    peer.topics.iter().any(|topic| topic == partition.topic())
}

/// No member can shed load, even through others, to one with two fewer.
fn assert_even(peers: &[Peer]) {
    for (index, start) in peers.iter().enumerate() {
        let mut reached = BTreeSet::from([index]);
        for _ in peers {
            let held: Vec<_> = reached.iter().flat_map(|&it| &peers[it].holds).collect();
            reached
                .extend((0..peers.len()).filter(|&it| held.iter().any(|p| wants(&peers[it], p))));
        }
        assert!(reached.iter().all(|&it| peers[it].holds.len() + 1 >= start.holds.len()));
    }
}

proptest! {
    #[test]
    fn every_partition_gets_one_owner_whatever_the_order_of_members(
        peers in odd_peers(),
        counts in vec(0..12, 5),
    ) {
        for assignor in ALL {
            let (mut forward, mut backward) = (peers.clone(), peers.clone());
            backward.reverse();
            settle(assignor, &mut forward, &counts);
            settle(assignor, &mut backward, &counts);
            backward.reverse();
            assert_one_owner_each(&forward, &counts);
            prop_assert_eq!(shown(&forward), shown(&backward));
        }
    }

    #[test]
    fn sticky_shares_are_even_and_then_stay(peers in odd_peers(), counts in vec(0..12, 5)) {
        for assignor in [&Sticky as &dyn Assignor, &CooperativeSticky] {
            let mut peers = peers.clone();
            settle(assignor, &mut peers, &counts);
            assert_even(&peers);
            let before = shown(&peers);
            round(assignor, &mut peers, &counts);
            prop_assert_eq!(shown(&peers), before);
        }
    }

    #[test]
    fn a_cooperative_round_never_hands_over_what_another_holds(
        before in odd_peers(),
        counts in vec(0..12, 5),
    ) {
        let mut after = before.clone();
        round(&CooperativeSticky, &mut after, &counts);
        for (old, new) in before.iter().zip(&after) {
            for partition in &new.holds {
                let rivals = before.iter().filter(|it| it.id != old.id);
                for rival in rivals.filter(|it| it.holds.contains(partition)) {
                    prop_assert!(old.holds.contains(partition));
                    prop_assert!(old.generation > rival.generation);
                }
            }
        }
    }

    #[test]
    fn equal_subscriptions_move_the_fewest_partitions(
        counts in vec(1..30, 3),
        (first, leaving, joining) in (1..9usize, 0..4usize, 0..4usize),
    ) {
        let new = |index| peer(&format!("m{index}"), &["t0", "t1", "t2"]);
        for assignor in [&Sticky as &dyn Assignor, &CooperativeSticky] {
            let mut before: Vec<_> = (0..first).map(new).collect();
            settle(assignor, &mut before, &counts);
            before.drain(..leaving.min(first - 1));
            before.extend((first..first + joining).map(new));
            let mut after = before.clone();
            settle(assignor, &mut after, &counts);

            let total = counts.iter().sum::<i32>() as usize;
            let (share, remainder) = (total / after.len(), total % after.len());
            let loads = before.iter().map(|it| it.holds.len());
            let can_stay = loads.clone().map(|it| it.min(share)).sum::<usize>()
                + loads.filter(|&it| it > share).count().min(remainder);
            let stayed = before.iter().zip(&after).map(|(old, new)| {
                old.holds.iter().filter(|it| new.holds.contains(it)).count()
            });
            prop_assert_eq!(stayed.sum::<usize>(), can_stay);
        }
    }

    #[test]
    fn a_members_malformed_bytes_stop_no_other(
        noise in vec(prop_oneof![Just(0u8), Just(1), any::<u8>()], 0..40),
    ) {
        let in_user_data = wire::Subscription {
            user_data: Some(noise.clone().into()),
            ..Default::default()
        };
        for metadata in [noise.into(), in_user_data.encode().unwrap()] {
            for assignor in ALL {
                let odd = ("odd".to_owned(), None, metadata.clone());
                let shares = lead(assignor, [odd, peer("a", &["t0"]).join(assignor)], &[3]).unwrap();
                prop_assert_eq!((shares["a"].len(), shares["odd"].len()), (3, 0));
            }
        }
    }
}
