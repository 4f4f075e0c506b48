//! Folding what brokers say into the snapshot. Brokers lag, so newer knowledge is kept.

use std::collections::BTreeMap;
use std::sync::Arc;

use ottla_codec::ResponseError;
use ottla_codec::messages::MetadataResponse;
use ottla_codec::messages::metadata_response::{MetadataResponsePartition, MetadataResponseTopic};
use tracing::debug;

use super::schedule::{Query, Scope};
use super::snapshot::{Partition, Snapshot, Topic};
use crate::base::error::{Error, ErrorKind, Result, check_code};
use crate::base::ids::TopicPartition;
use crate::base::name_map::NameMap;
use crate::net::Broker;

/// After this many stale replies in a row, each from the next broker, it is we who are wrong: the
/// topic was made anew on a cluster without topic ids.
const MAX_STALE_REPLIES: u32 = 6;
/// Before version 9 (Kafka 2.4), brokers could report old epochs during a reassignment.
const FIRST_VERSION_WITH_SOUND_EPOCHS: i16 = 9;

pub(crate) struct LeaderHint {
    pub(crate) partition: TopicPartition,
    pub(crate) leader: i32,
    pub(crate) leader_epoch: i32,
}

/// The snapshot that follows `old`, with which it shares the topics that have not changed.
pub(super) fn merge(
    old: &Snapshot,
    reply: &MetadataResponse,
    version: i16,
    query: &Query,
) -> Result<Snapshot> {
    check_code(reply.error_code, None)?;
    let brokers: BTreeMap<_, _> = (reply.brokers.iter())
        .filter_map(|b| Broker::from_wire(*b.node_id, &b.host, b.port, b.rack.as_deref()))
        .map(|broker| (broker.id, broker))
        .collect();
    if brokers.is_empty() {
        return Err(Error::new(ErrorKind::Connection, "the broker knows of no live broker yet"));
    }
    let cluster_id = reply.cluster_id.as_deref().map(Arc::from).or(old.cluster_id.clone());
    // Only a reply from our cluster gets here, so another id means that the client has moved.
    let replaced = old.cluster_id.is_some() && old.cluster_id != cluster_id;
    let full_refreshes = old.full_refreshes + u64::from(!query.is_partial());
    let old = if replaced { &Snapshot::default() } else { old };
    let mut new = Snapshot {
        controller: Some(*reply.controller_id).filter(|id| brokers.contains_key(id)),
        brokers,
        cluster_id,
        topics: old.topics.clone(),
        has_all_topics: query.scope == Scope::All,
        full_refreshes,
        partial_refreshes: NameMap::default(),
        last_failure: None,
        fatal: None,
    };

    let answers = answers(reply, query);
    if let Scope::Partial { dropped } = &query.scope {
        new.has_all_topics = old.has_all_topics;
        new.partial_refreshes = old.partial_refreshes.clone();
        for name in &query.named {
            new.partial_refreshes.insert(name.clone(), old.refreshes_of(name).1 + 1);
        }
        dropped.iter().for_each(|name| new.forget(name));
    } else {
        let gone = old.topics.values().filter(|topic| !answers.contains_key(&*topic.name));
        gone.for_each(|topic| new.topics.remove(&topic.name));
    }
    for (name, answer) in answers {
        let known = old.topics.get(name).map(|known| &**known);
        if known.zip(answer).is_some_and(|(known, answer)| repeats(known, answer, version)) {
            continue;
        }
        let merged = merge_topic(name, known, answer, version);
        if known != Some(&merged) {
            new.topics.insert(merged.name.clone(), Arc::new(merged));
        }
    }
    // A lagging broker may not list the newer leader that we keep.
    for (&id, broker) in &old.brokers {
        let is_led = |topic: &Arc<Topic>| topic.partitions.iter().any(|it| it.leader == Some(id));
        if !new.brokers.contains_key(&id) && new.topics.values().any(is_led) {
            new.brokers.insert(id, broker.clone());
        }
    }
    Ok(new)
}

/// What the reply says, if anything, of each topic that was asked about.
fn answers<'a>(
    reply: &'a MetadataResponse,
    query: &'a Query,
) -> BTreeMap<&'a str, Option<&'a MetadataResponseTopic>> {
    let mut answers = BTreeMap::from_iter(query.named.iter().map(|name| (&**name, None)));
    for topic in &reply.topics {
        let Some(name) = &topic.name else { continue };
        if query.scope == Scope::All || answers.contains_key(name.as_str()) {
            answers.insert(name.as_str(), Some(topic));
        }
    }
    answers
}

/// Whether `answer` says just what we know of a healthy topic, which then need not be copied.
fn repeats(known: &Topic, answer: &MetadataResponseTopic, version: i16) -> bool {
    let is_known = |entry: &MetadataResponsePartition| {
        known.partition(entry.partition_index) == Some(&read_partition(entry, version))
    };
    (known.error_code, answer.error_code, known.stale_replies) == (0, 0, 0)
        && (known.id, known.internal) == (answer.topic_id, answer.is_internal)
        && known.partitions.len() == answer.partitions.len()
        && answer.partitions.iter().all(is_known)
}

fn read_partition(entry: &MetadataResponsePartition, version: i16) -> Partition {
    let is_sound = version >= FIRST_VERSION_WITH_SOUND_EPOCHS;
    Partition {
        leader: Some(*entry.leader_id).filter(|&id| id >= 0),
        leader_epoch: if is_sound { entry.leader_epoch.max(-1) } else { -1 },
    }
}

fn merge_topic(
    name: &str,
    known: Option<&Topic>,
    answer: Option<&MetadataResponseTopic>,
    version: i16,
) -> Topic {
    let mut topic = known.cloned().unwrap_or_else(|| Topic {
        name: name.into(),
        id: uuid::Uuid::nil(),
        former_id: uuid::Uuid::nil(),
        internal: false,
        error_code: 0,
        partitions: Vec::new(),
        stale_replies: 0,
    });
    topic.error_code = match answer {
        None => ResponseError::UnknownTopicOrPartition.code(),
        Some(a) if a.error_code == 0 && a.partitions.is_empty() => {
            ResponseError::LeaderNotAvailable.code()
        }
        Some(answer) => answer.error_code,
    };
    let Some(answer) = answer.filter(|_| topic.error_code == 0) else { return topic };

    let recreated = !topic.id.is_nil() && !answer.topic_id.is_nil() && topic.id != answer.topic_id;
    if recreated && answer.topic_id == topic.former_id && topic.stale_replies < MAX_STALE_REPLIES {
        topic.stale_replies += 1;
        return topic;
    }
    if recreated {
        topic.former_id = topic.id;
    }
    if recreated || topic.stale_replies >= MAX_STALE_REPLIES {
        debug!(topic = name, "the topic was made anew");
        topic.partitions.clear();
    }
    topic.id = answer.topic_id;
    topic.internal = answer.is_internal;
    let count = answer.partitions.len();
    let mut stale = count < topic.partitions.len();
    if count > topic.partitions.len() {
        topic.partitions.resize(count, Partition { leader: None, leader_epoch: -1 });
    }
    for entry in &answer.partitions {
        let index = usize::try_from(entry.partition_index).ok();
        let Some(partition) = index.and_then(|i| topic.partitions.get_mut(i)) else { continue };
        let reported = read_partition(entry, version);
        if (0..partition.leader_epoch).contains(&reported.leader_epoch) {
            stale = true;
        } else {
            *partition = reported;
        }
    }
    topic.stale_replies = if stale { topic.stale_replies + 1 } else { 0 };
    topic
}

/// Returns whether anything changed. Only a hint that is taken copies anything, and a topic's
/// leaders are copied once for all its hints.
pub(super) fn apply_hints(
    snapshot: &mut Arc<Snapshot>,
    hints: &[LeaderHint],
    brokers: Vec<Broker>,
) -> bool {
    let mut edited = BTreeMap::<&str, Arc<Topic>>::new();
    for hint in hints {
        let TopicPartition { topic: name, partition: index } = &hint.partition;
        let Some(topic) = edited.get(&**name).or(snapshot.topics.get(name)).cloned() else {
            continue;
        };
        let known = topic.partition(*index);
        let newer = known.is_some_and(|it| it.leader_epoch < hint.leader_epoch);
        let described = brokers.iter().find(|broker| broker.id == hint.leader);
        if !newer || (described.is_none() && !snapshot.brokers.contains_key(&hint.leader)) {
            continue;
        }
        Arc::make_mut(snapshot).brokers.extend(described.map(|it| (it.id, it.clone())));
        let topic = edited.entry(name).or_insert(topic);
        Arc::make_mut(topic).partitions[*index as usize] =
            Partition { leader: Some(hint.leader), leader_epoch: hint.leader_epoch };
    }
    for topic in edited.values() {
        Arc::make_mut(snapshot).topics.insert(topic.name.clone(), topic.clone());
    }
    !edited.is_empty()
}

#[cfg(test)]
mod tests {
    use ottla_codec::messages::metadata_response::*;

    use super::*;
    use crate::net::wire_string;

    fn reply(id: u128, error_code: i16, leaders: &[(i32, i32)]) -> MetadataResponse {
        let partitions = (0..).zip(leaders).map(|(index, &(leader, epoch))| {
            MetadataResponsePartition::default()
                .with_partition_index(index)
                .with_leader_id(leader.into())
                .with_leader_epoch(epoch)
        });
        let topic = MetadataResponseTopic::default()
            .with_name(Some(wire_string("t").into()))
            .with_topic_id(uuid::Uuid::from_u128(id))
            .with_error_code(error_code)
            .with_partitions(partitions.collect());
        let broker = MetadataResponseBroker::default().with_node_id(1.into()).with_port(1);
        MetadataResponse::default()
            .with_brokers(vec![broker.with_host(wire_string("h"))])
            .with_topics(vec![topic])
    }

    fn full() -> Query {
        Query { named: vec!["t".into()], scope: Scope::Watched }
    }

    fn after(replies: impl IntoIterator<Item = MetadataResponse>) -> Snapshot {
        let fold = |old, reply| merge(&old, &reply, 12, &full()).unwrap();
        replies.into_iter().fold(Snapshot::default(), fold)
    }

    fn leaders(snapshot: &Snapshot) -> Vec<Option<i32>> {
        snapshot.topics["t"].partitions.iter().map(|partition| partition.leader).collect()
    }

    #[test]
    fn an_older_epoch_is_ignored_and_an_equal_or_absent_one_is_taken() {
        let new = after([reply(1, 0, &[(1, 5); 3]), reply(1, 0, &[(2, 4), (2, 5), (2, -1)])]);
        assert_eq!(leaders(&new), [Some(1), Some(2), Some(2)]);
    }

    #[test]
    fn one_omission_drops_nothing() {
        let known = || reply(1, 0, &[(1, 0), (1, 0)]);
        assert_eq!(leaders(&after([known(), reply(1, 0, &[(1, 0)])])).len(), 2);
        let unknown = after([known(), reply(0, 3, &[])]);
        assert_eq!(leaders(&unknown).len(), 2);
        assert_eq!(unknown.topics["t"].error().unwrap().kind(), ErrorKind::UnknownTopic);
    }

    #[test]
    fn a_topic_made_anew_starts_over_with_or_without_ids() {
        assert_eq!(leaders(&after([reply(1, 0, &[(1, 9); 2]), reply(2, 0, &[(2, 0)])])), [Some(2)]);
        let replies = std::iter::repeat_n(reply(0, 0, &[(2, 0)]), MAX_STALE_REPLIES as usize + 1);
        assert_eq!(
            leaders(&after([reply(0, 0, &[(1, 9); 2])].into_iter().chain(replies))),
            [Some(2)]
        );
    }

    #[test]
    fn a_lagging_broker_does_not_bring_a_deleted_topic_back() {
        let new = after([reply(1, 0, &[(1, 9)]), reply(2, 0, &[(2, 0)]), reply(1, 0, &[(1, 9)])]);
        assert_eq!((new.topics["t"].id.as_u128(), leaders(&new)), (2, vec![Some(2)]));
    }

    #[test]
    fn an_unchanged_topic_keeps_its_pointer() {
        let old = after([reply(1, 0, &[(1, 0)])]);
        let new = merge(&old, &reply(1, 0, &[(1, 0)]), 12, &full()).unwrap();
        assert!(Arc::ptr_eq(&old.topics["t"], &new.topics["t"]));
    }

    #[test]
    fn a_partial_refresh_touches_only_the_named_and_the_dropped() {
        let old = Snapshot::of(["kept", "dropped"].map(|name| Topic::healthy(name, 1)));
        let partial =
            Query { scope: Scope::Partial { dropped: ["dropped".into()].into() }, ..full() };
        for has_all_topics in [false, true] {
            let old = Snapshot { has_all_topics, ..old.clone() };
            let new = merge(&old, &reply(1, 0, &[(1, 0)]), 12, &partial).unwrap();
            assert!(Arc::ptr_eq(&old.topics["kept"], &new.topics["kept"]));
            assert_eq!(new.topics.contains_key("dropped"), has_all_topics);
            assert_eq!((new.has_all_topics, leaders(&new)), (has_all_topics, vec![Some(1)]));
            assert_eq!([new.refreshes_of("kept"), new.refreshes_of("t")], [(0, 0), (0, 1)]);
        }
    }

    #[test]
    fn a_hint_needs_a_newer_epoch_and_an_address() {
        let before = Arc::new(after([reply(1, 0, &[(1, 5)])]));
        let mut snapshot = before.clone();
        let hint =
            |leader_epoch| [LeaderHint { partition: ("t", 0).into(), leader: 2, leader_epoch }];
        let two = || Vec::from_iter(Broker::from_wire(2, "h", 2, None));
        assert!(!apply_hints(&mut snapshot, &hint(5), two()));
        assert!(!apply_hints(&mut snapshot, &hint(6), Vec::new()));
        assert!(Arc::ptr_eq(&snapshot, &before), "a hint that is not taken copies nothing");
        assert!(apply_hints(&mut snapshot, &hint(6), two()));
        let lagging = merge(&snapshot, &reply(1, 0, &[(1, 5)]), 12, &full()).unwrap();
        assert_eq!(leaders(&lagging), [Some(2)]);
        assert!(lagging.brokers.contains_key(&2));
    }
}
