//! The requests that go to a partition's replicas.

use std::sync::Arc;

use ottla_codec::fetch::{
    FIRST_VERSION_WITH_IDS, FetchPartition, FetchRequest, FetchResponse, FetchTopic,
};
use ottla_codec::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use ottla_codec::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use ottla_codec::messages::{ListOffsetsRequest, OffsetForLeaderEpochRequest};
use uuid::Uuid;

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::ids::TopicPartition;
use crate::base::settings::millis;
use crate::cluster::wire::{Answers, by_topic};
use crate::consumer::fetcher::{Fetch, Question};
use crate::consumer::settings::Settings;
use crate::consumer::types::Target;
use crate::fetch::position::FetchPosition;
use crate::net::Connection;

/// Earlier versions need the right to act as a broker.
const FIRST_EPOCH_VERSION_FOR_CONSUMERS: i16 = 3;
const CONSUMER_REPLICA_ID: i32 = -1;
const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const EARLIEST_LOCAL: i64 = -4;
/// Brokers before this have no tiered storage.
const FIRST_LIST_VERSION_WITH_TIERS: i16 = 8;

pub(super) async fn fetch(
    connection: Connection,
    settings: Arc<Settings>,
    Fetch { request: session, max_bytes, max_wait, names_rack }: Fetch,
) -> Result<FetchResponse> {
    let mut version = connection.version::<FetchRequest>()?;
    if !session.has_ids {
        version = version.min(FIRST_VERSION_WITH_IDS - 1);
    }
    let size = |bytes: usize| i32::try_from(bytes).unwrap_or(i32::MAX);
    let topics = in_runs(
        &session.partitions,
        |it| it.topic_id,
        |index, entry| FetchPartition {
            index,
            leader_epoch: entry.leader_epoch,
            offset: entry.offset,
            max_bytes: size(entry.max_bytes),
        },
    );
    let request = FetchRequest {
        max_wait_ms: millis(max_wait),
        min_bytes: size(settings.fetch_min_bytes.min(max_bytes)),
        max_bytes: size(max_bytes),
        isolation_level: settings.isolation_level as i8,
        session_id: session.session_id,
        session_epoch: session.session_epoch,
        topics,
        forgotten: in_runs(&session.forgotten, |&id| id, |index, _| index),
        rack_id: settings.client_rack.clone().filter(|_| names_rack).unwrap_or_default(),
    };
    let reply = connection.send(&request, version, settings.request_timeout + max_wait);
    drop((request, session));
    reply.await
}

/// The order decides who gets room in the reply, so only neighbours share a topic's entry.
fn in_runs<T, P>(
    entries: &[(TopicPartition, T)],
    topic_id: impl Fn(&T) -> Uuid,
    partition: impl Fn(i32, &T) -> P,
) -> Vec<FetchTopic<P>> {
    let runs = entries.chunk_by(|a, b| a.0.topic == b.0.topic).map(|run| FetchTopic {
        name: run[0].0.topic.clone(),
        id: topic_id(&run[0].1).into_bytes(),
        partitions: run.iter().map(|(at, entry)| partition(at.partition, entry)).collect(),
    });
    runs.collect()
}

/// One offset for each question.
pub(crate) async fn list_offsets(
    connection: &Connection,
    settings: &Settings,
    wall_millis: i64,
    questions: &[&Question<Target>],
) -> Result<Vec<Result<i64>>> {
    let time = |question: &Question<Target>| match question.about {
        Target::Beginning | Target::LocalBeginning | Target::End => None,
        Target::Time(time) => Some(time),
        Target::Ago(age) => {
            Some(wall_millis.saturating_sub(age.as_millis().try_into().unwrap_or(i64::MAX)).max(0))
        }
    };
    let has_tiers = connection.version::<ListOffsetsRequest>()? >= FIRST_LIST_VERSION_WITH_TIERS;
    // The end comes first. Asked for after a time that finds nothing, it could be past new records.
    let bound = |question: &Question<_>| match question.about {
        Target::LocalBeginning if has_tiers => Some(EARLIEST_LOCAL),
        Target::Beginning | Target::LocalBeginning => Some(EARLIEST),
        _ => Some(LATEST),
    };
    let bounds = ask_offsets(connection, settings, questions, bound).await?;
    let times = ask_offsets(connection, settings, questions, time).await?;
    let answers = questions.iter().map(|question| {
        let bound = bounds.get(&question.partition)?;
        let timed = time(question).map(|_| times.get(&question.partition)).transpose()?;
        let found = timed.into_iter().chain([bound]).find(|&offset| offset >= 0);
        found.ok_or_else(|| Error::new(ErrorKind::Protocol, "the leader named no offset"))
    });
    Ok(answers.collect())
}

async fn ask_offsets(
    connection: &Connection,
    settings: &Settings,
    questions: &[&Question<Target>],
    timestamp: impl Fn(&Question<Target>) -> Option<i64>,
) -> Result<Answers<i64>> {
    let partitions = questions.iter().filter_map(|question| {
        let entry = ListOffsetsPartition::default()
            .with_partition_index(question.partition.partition)
            .with_current_leader_epoch(question.leader_epoch)
            .with_timestamp(timestamp(question)?);
        Some((&question.partition, entry))
    });
    let topics = by_topic(partitions, |name, partitions| {
        ListOffsetsTopic::default().with_name(name).with_partitions(partitions)
    });
    let mut answers = Answers::default();
    if topics.is_empty() {
        return Ok(answers);
    }
    let request = ListOffsetsRequest::default()
        .with_replica_id(CONSUMER_REPLICA_ID.into())
        .with_isolation_level(settings.isolation_level as i8)
        .with_topics(topics);
    for topic in connection.call(settings.request_timeout, |_| request).await?.topics {
        let entries = topic.partitions.iter();
        answers.add(&topic.name, entries.map(|it| (it.partition_index, it.error_code, it.offset)));
    }
    Ok(answers)
}

/// For each question, where its leader epoch ends, if the leader can tell.
pub(super) async fn epoch_ends(
    connection: &Connection,
    settings: &Settings,
    questions: &[&Question<i32>],
) -> Result<Vec<Result<Option<FetchPosition>>>> {
    let version = connection.version::<OffsetForLeaderEpochRequest>().unwrap_or(0);
    if version < FIRST_EPOCH_VERSION_FOR_CONSUMERS {
        return Ok(vec![Ok(None); questions.len()]);
    }
    let partitions = questions.iter().map(|question| {
        let entry = OffsetForLeaderPartition::default()
            .with_partition(question.partition.partition)
            .with_current_leader_epoch(question.leader_epoch)
            .with_leader_epoch(question.about);
        (&question.partition, entry)
    });
    let request = OffsetForLeaderEpochRequest::default()
        .with_replica_id(CONSUMER_REPLICA_ID.into())
        .with_topics(by_topic(partitions, |name, partitions| {
            OffsetForLeaderTopic::default().with_topic(name).with_partitions(partitions)
        }));
    let mut answers = Answers::default();
    for topic in connection.send(&request, version, settings.request_timeout).await?.topics {
        let entries = topic.partitions.iter().map(|it| {
            let end = FetchPosition { offset: it.end_offset, epoch: it.leader_epoch };
            (it.partition, it.error_code, (end.offset >= 0 && end.epoch >= 0).then_some(end))
        });
        answers.add(&topic.topic, entries);
    }
    Ok(questions.iter().map(|question| answers.get(&question.partition)).collect())
}
