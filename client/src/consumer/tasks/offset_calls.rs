//! The requests that write and read a group's offsets.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ottla_codec::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use ottla_codec::newer::{OffsetCommitRequest, OffsetFetchRequest};
use ottla_codec::{StrBytes, messages};
use uuid::Uuid;

use crate::base::error::{Result, check_code};
use crate::base::ids::TopicPartition;
use crate::base::offsets::{GroupMetadata, OffsetAndMetadata};
use crate::cluster::topic_ids::{
    Naming, WireAnswers, WireTopic, ask_about_partitions, commit_offsets,
};
use crate::consumer::settings::Settings;
use crate::consumer::types::Offset;
use crate::net::{Connection, wire_string};

/// It waits for open transactions. Later versions with names only add asking about several groups.
const OFFSET_FETCH_VERSION_BY_NAME: i16 = 7;

/// One result for each offset. One of a topic id that is not the broker's gets `UNKNOWN_TOPIC_ID`.
pub(super) async fn commit(
    connection: &Connection,
    settings: &Settings,
    member: &GroupMetadata,
    offsets: &[Offset],
) -> Result<Vec<Result<()>>> {
    const BY_ID: i16 = OffsetCommitRequest::FIRST_VERSION_WITH_IDS;
    let newest = connection.version::<OffsetCommitRequest>()?;
    let instance_id = member.instance_id.as_deref().filter(|_| member.generation >= 0);
    let send = |naming, topics| {
        let request = messages::OffsetCommitRequest::default()
            .with_group_id(wire_string(&member.group_id).into())
            .with_generation_id_or_member_epoch(member.generation)
            .with_member_id(wire_string(&member.member_id))
            .with_group_instance_id(instance_id.map(wire_string))
            .with_topics(topics);
        let version = if naming == Naming::ById { newest } else { newest.min(BY_ID - 1) };
        connection.send(&OffsetCommitRequest(request), version, settings.request_timeout)
    };
    let offsets = Vec::from_iter(offsets.iter().map(|it| (&it.partition, &it.value)));
    commit_offsets(connection, newest >= BY_ID, &offsets, send).await
}

/// One result for each partition, which is `None` only if the broker says that it has no offset.
/// A topic whose id in `topic_ids` is not the broker's gets `UNKNOWN_TOPIC_ID`.
pub(crate) async fn committed(
    connection: &Connection,
    settings: &Settings,
    partitions: &[TopicPartition],
    topic_ids: &BTreeMap<Arc<str>, Uuid>,
) -> Result<Vec<Result<Option<OffsetAndMetadata>>>> {
    let newest = connection.version::<OffsetFetchRequest>()?;
    let id_of = |it: &TopicPartition| topic_ids.get(&it.topic).copied().unwrap_or_default();
    let entries = Vec::from_iter(partitions.iter().map(|it| (it, id_of(it), it.partition)));
    let ask = |naming, topics| async move {
        match naming {
            Naming::ById => fetch_by_id(connection, settings, newest, topics).await,
            Naming::ByName => fetch_by_name(connection, settings, newest, topics).await,
        }
    };
    let takes_ids = newest >= OffsetFetchRequest::FIRST_VERSION_WITH_IDS;
    let mut results = ask_about_partitions(connection, takes_ids, entries, ask).await?;
    for (partition, result) in partitions.iter().zip(&mut results) {
        if let Ok(found) = result {
            *found = found.take().map(|offset| offset.in_topic(id_of(partition)));
        }
    }
    Ok(results)
}

/// The topics in which the group has any offset.
pub(super) async fn committed_topics(
    connection: &Connection,
    settings: &Settings,
) -> Result<BTreeSet<String>> {
    let version = connection.version::<OffsetFetchRequest>()?.min(OFFSET_FETCH_VERSION_BY_NAME);
    let request =
        messages::OffsetFetchRequest::default().with_group_id(group_id(settings)).with_topics(None);
    let reply = connection.send(&request, version, settings.request_timeout).await?;
    check_code(reply.error_code, None)?;
    let mut topics = BTreeSet::new();
    for topic in reply.topics {
        topic.partitions.iter().try_for_each(|it| check_code(it.error_code, None))?;
        if topic.partitions.iter().any(|it| it.committed_offset >= 0) {
            topics.insert(topic.name.to_string());
        }
    }
    Ok(topics)
}

async fn fetch_by_id(
    connection: &Connection,
    settings: &Settings,
    version: i16,
    topics: BTreeMap<WireTopic, Vec<i32>>,
) -> Result<WireAnswers<Option<OffsetAndMetadata>>> {
    let topics = topics.into_iter().map(|((_, id), indexes)| {
        OffsetFetchRequestTopics::default().with_topic_id(id).with_partition_indexes(indexes)
    });
    let group = OffsetFetchRequestGroup::default()
        .with_group_id(group_id(settings))
        .with_member_id(None)
        .with_topics(Some(topics.collect()));
    let request =
        messages::OffsetFetchRequest::default().with_groups(vec![group]).with_require_stable(true);
    let reply = connection.send(&OffsetFetchRequest(request), version, settings.request_timeout);
    let mut answers = WireAnswers::new();
    for group in reply.await?.groups {
        check_code(group.error_code, None)?;
        for topic in group.topics {
            for it in topic.partitions {
                let key = ((topic.name.clone(), topic.topic_id), it.partition_index);
                let offset = stored(it.committed_offset, it.committed_leader_epoch, it.metadata);
                answers.insert(key, (it.error_code, offset));
            }
        }
    }
    Ok(answers)
}

async fn fetch_by_name(
    connection: &Connection,
    settings: &Settings,
    newest: i16,
    topics: BTreeMap<WireTopic, Vec<i32>>,
) -> Result<WireAnswers<Option<OffsetAndMetadata>>> {
    let version = newest.min(OFFSET_FETCH_VERSION_BY_NAME);
    let topics = topics.into_iter().map(|((name, _), indexes)| {
        OffsetFetchRequestTopic::default().with_name(name).with_partition_indexes(indexes)
    });
    let request = messages::OffsetFetchRequest::default()
        .with_group_id(group_id(settings))
        .with_topics(Some(topics.collect()))
        .with_require_stable(version == OFFSET_FETCH_VERSION_BY_NAME);
    let reply = connection.send(&request, version, settings.request_timeout).await?;
    check_code(reply.error_code, None)?;
    let mut answers = WireAnswers::new();
    for topic in reply.topics {
        for it in topic.partitions {
            let key = ((topic.name.clone(), Uuid::nil()), it.partition_index);
            let offset = stored(it.committed_offset, it.committed_leader_epoch, it.metadata);
            answers.insert(key, (it.error_code, offset));
        }
    }
    Ok(answers)
}

fn group_id(settings: &Settings) -> messages::GroupId {
    wire_string(settings.group_id.as_deref().unwrap_or_default()).into()
}

fn stored(offset: i64, leader_epoch: i32, metadata: Option<StrBytes>) -> Option<OffsetAndMetadata> {
    (offset >= 0).then(|| {
        OffsetAndMetadata::new(offset)
            .with_leader_epoch(leader_epoch)
            .with_metadata(metadata.as_deref().unwrap_or_default())
    })
}
