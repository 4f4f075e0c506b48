//! Requests about a group's offsets, each of which belongs to one topic id.
//!
//! A topic that is deleted and made again keeps its name, so a partition goes by its topic's id
//! where the request can carry one. Otherwise the same broker is first asked which id the name has.

use std::collections::{BTreeMap, BTreeSet};

use ottla_codec::ResponseError;
use ottla_codec::messages::metadata_request::MetadataRequestTopic;
use ottla_codec::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use ottla_codec::messages::{MetadataRequest, OffsetCommitResponse, TopicName};
use uuid::Uuid;

use super::wire::write_left_out;
use crate::base::error::{Error, Result, check_code};
use crate::base::ids::TopicPartition;
use crate::base::offsets::OffsetAndMetadata;
use crate::net::{Connection, FIRST_METADATA_VERSION_WITH_TOPIC_IDS, wire_string};

/// How one request refers to all its topics.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Naming {
    ById,
    ByName,
}

/// A topic as a message has it: a name with the nil id, or an id with the empty name.
pub(crate) type WireTopic = (TopicName, Uuid);

/// A reply's error code and value for each partition.
pub(crate) type WireAnswers<T> = BTreeMap<(WireTopic, i32), (i16, T)>;

/// Commits through `send`, as [`ask_about_partitions`] describes.
pub(crate) async fn commit_offsets<F: Future<Output = Result<OffsetCommitResponse>>>(
    connection: &Connection,
    takes_ids: bool,
    offsets: &[(&TopicPartition, &OffsetAndMetadata)],
    send: impl Fn(Naming, Vec<OffsetCommitRequestTopic>) -> F,
) -> Result<Vec<Result<()>>> {
    let entries = offsets.iter().map(|&(partition, offset)| {
        let entry = OffsetCommitRequestPartition::default()
            .with_partition_index(partition.partition)
            .with_committed_offset(offset.offset)
            .with_committed_leader_epoch(offset.leader_epoch)
            .with_committed_metadata(Some(wire_string(&offset.metadata)));
        (partition, offset.topic_id, entry)
    });
    let entries = Vec::from_iter(entries);
    let ask = |naming, topics: BTreeMap<WireTopic, _>| {
        let topics = topics.into_iter().map(|((name, id), partitions)| {
            let topic = OffsetCommitRequestTopic::default().with_name(name).with_topic_id(id);
            topic.with_partitions(partitions)
        });
        let reply = send(naming, topics.collect());
        async {
            let mut answers = WireAnswers::new();
            for topic in reply.await?.topics {
                for it in topic.partitions {
                    let key = ((topic.name.clone(), topic.topic_id), it.partition_index);
                    answers.insert(key, (it.error_code, ()));
                }
            }
            Ok(answers)
        }
    };
    ask_about_partitions(connection, takes_ids, entries, ask).await
}

/// One result for each entry, which is a partition, its topic's id and its part of the request.
///
/// An id that is not the broker's gets `UNKNOWN_TOPIC_ID`. A nil id goes by name, unchecked, so
/// `ask` may be called once for each [`Naming`]. `takes_ids` says whether it can ask by id.
pub(crate) async fn ask_about_partitions<
    E,
    T: Clone,
    F: Future<Output = Result<WireAnswers<T>>>,
>(
    connection: &Connection,
    takes_ids: bool,
    entries: Vec<(&TopicPartition, Uuid, E)>,
    ask: impl Fn(Naming, BTreeMap<WireTopic, Vec<E>>) -> F,
) -> Result<Vec<Result<T>>> {
    let unsure = entries.iter().filter(|(_, id, _)| !takes_ids && !id.is_nil());
    let unsure = BTreeSet::from_iter(unsure.map(|(partition, ..)| partition.topic()));
    let present = present_ids(connection, unsure).await?;

    let mut requests = BTreeMap::<Naming, BTreeMap<WireTopic, Vec<E>>>::new();
    let mut asked = Vec::with_capacity(entries.len());
    for (partition, id, entry) in entries {
        let (naming, topic) = match takes_ids && !id.is_nil() {
            true => (Naming::ById, (TopicName::default(), id)),
            false => (Naming::ByName, (wire_string(partition.topic()).into(), Uuid::nil())),
        };
        let checked = check_id(id, present.get(partition.topic()));
        if checked.is_ok() {
            requests.entry(naming).or_default().entry(topic.clone()).or_default().push(entry);
        }
        asked.push((partition, checked.map(|()| topic)));
    }

    let mut answers = WireAnswers::new();
    for (naming, topics) in requests {
        answers.append(&mut ask(naming, topics).await?);
    }
    let results = asked.into_iter().map(|(partition, topic)| {
        let result = topic.and_then(|topic| {
            let (code, value) =
                answers.get(&(topic, partition.partition)).ok_or_else(write_left_out)?;
            check_code(*code, None).map(|()| value.clone())
        });
        result.map_err(|error| error.with_partition(partition))
    });
    Ok(results.collect())
}

/// The ids that the broker has for these names now. It is empty if the broker has no ids.
async fn present_ids<'a>(
    connection: &Connection,
    names: BTreeSet<&'a str>,
) -> Result<BTreeMap<&'a str, Result<Uuid>>> {
    let version = connection.version::<MetadataRequest>()?;
    if names.is_empty() || version < FIRST_METADATA_VERSION_WITH_TOPIC_IDS {
        return Ok(BTreeMap::new());
    }
    let entry =
        |name: &&str| MetadataRequestTopic::default().with_name(Some(wire_string(name).into()));
    let request = MetadataRequest::default()
        .with_topics(Some(names.iter().map(entry).collect()))
        .with_allow_auto_topic_creation(false);
    let timeout = connection.context().settings.request_timeout;
    let reply = connection.send(&request, version, timeout).await?;
    check_code(reply.error_code, None)?;

    let mut ids = BTreeMap::from_iter(names.into_iter().map(|name| (name, Err(write_left_out()))));
    for topic in reply.topics {
        let Some(id) = topic.name.and_then(|name| ids.get_mut(name.as_str())) else { continue };
        *id = match ResponseError::try_from_code(topic.error_code) {
            Some(ResponseError::UnknownTopicOrPartition) => Err(unknown_id()),
            _ => check_code(topic.error_code, None).map(|()| topic.topic_id),
        };
    }
    Ok(ids)
}

fn check_id(ours: Uuid, present: Option<&Result<Uuid>>) -> Result<()> {
    let Some(present) = present.filter(|_| !ours.is_nil()) else { return Ok(()) };
    let present = present.clone()?;
    if present.is_nil() || present == ours { Ok(()) } else { Err(unknown_id()) }
}

fn unknown_id() -> Error {
    Error::from_code(ResponseError::UnknownTopicId.code(), None)
}
