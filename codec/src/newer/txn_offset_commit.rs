//! TxnOffsetCommit v6, which has each topic's id in place of its name (KIP-1319).
//!
//! Its topics are laid out as OffsetCommit's, whose structs have the ids, so those serve here too.

use anyhow::Result;

use super::fields::{put_array, put_end, put_string, size_of};
use super::offset_commit::put_topic;
use crate::messages;
use crate::messages::offset_commit_request::OffsetCommitRequestTopic;
use crate::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use crate::protocol::buf::{ByteBuf, ByteBufMut};
use crate::protocol::{Decodable, Encodable};
#[cfg(feature = "broker")]
use {
    super::{fields::get, offset_commit::get_topic},
    crate::messages::offset_commit_request::OffsetCommitRequestPartition,
};

const LAST_OLD_VERSION: i16 = 5;

/// Commits a group's offsets in a transaction.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TxnOffsetCommitRequest {
    /// The producer and the group member. Its own list of topics is not used.
    pub sender: messages::TxnOffsetCommitRequest,
    /// The offsets.
    pub topics: Vec<OffsetCommitRequestTopic>,
}

/// The answer.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TxnOffsetCommitResponse(pub messages::OffsetCommitResponse);

impl TxnOffsetCommitRequest {
    /// From this version on, the request and its response have topic ids and no names.
    pub const FIRST_VERSION_WITH_IDS: i16 = LAST_OLD_VERSION + 1;
}

impl Encodable for TxnOffsetCommitRequest {
    fn encode<B: ByteBufMut>(&self, out: &mut B, version: i16) -> Result<()> {
        let Self { sender, topics } = self;
        if version <= LAST_OLD_VERSION {
            let topics = topics.iter().map(to_old).collect();
            return sender.clone().with_topics(topics).encode(out, version);
        }
        put_string(out, Some(&sender.transactional_id))?;
        put_string(out, Some(&sender.group_id))?;
        out.put_i64(*sender.producer_id);
        out.put_i16(sender.producer_epoch);
        out.put_i32(sender.generation_id);
        put_string(out, Some(&sender.member_id))?;
        put_string(out, sender.group_instance_id.as_deref())?;
        put_array(out, Some(topics), put_topic)?;
        put_end(out)
    }

    fn compute_size(&self, version: i16) -> Result<usize> {
        size_of(self, version)
    }
}

#[cfg(feature = "broker")]
impl Decodable for TxnOffsetCommitRequest {
    fn decode<B: ByteBuf>(input: &mut B, version: i16) -> Result<Self> {
        if version <= LAST_OLD_VERSION {
            let mut sender = messages::TxnOffsetCommitRequest::decode(input, version)?;
            let topics = sender.topics.drain(..).map(from_old).collect();
            return Ok(Self { sender, topics });
        }
        let sender = messages::TxnOffsetCommitRequest::default()
            .with_transactional_id(get::string(input)?.into())
            .with_group_id(get::string(input)?.into())
            .with_producer_id(input.try_get_i64()?.into())
            .with_producer_epoch(input.try_get_i16()?)
            .with_generation_id(input.try_get_i32()?)
            .with_member_id(get::string(input)?)
            .with_group_instance_id(get::nullable_string(input)?);
        let topics = get::array(input, get_topic)?;
        get::end(input, Self { sender, topics })
    }
}

impl Decodable for TxnOffsetCommitResponse {
    fn decode<B: ByteBuf>(input: &mut B, version: i16) -> Result<Self> {
        Decodable::decode(input, offset_commit_version(version)).map(Self)
    }
}

#[cfg(feature = "broker")]
impl Encodable for TxnOffsetCommitResponse {
    fn encode<B: ByteBufMut>(&self, out: &mut B, version: i16) -> Result<()> {
        self.0.encode(out, offset_commit_version(version))
    }

    fn compute_size(&self, version: i16) -> Result<usize> {
        size_of(self, version)
    }
}

/// The version of OffsetCommit whose response has the same bytes.
fn offset_commit_version(version: i16) -> i16 {
    match version {
        ..=2 => 7,
        3..=LAST_OLD_VERSION => 9,
        _ => 10,
    }
}

fn to_old(topic: &OffsetCommitRequestTopic) -> TxnOffsetCommitRequestTopic {
    let partitions = topic.partitions.iter().map(|it| {
        TxnOffsetCommitRequestPartition::default()
            .with_partition_index(it.partition_index)
            .with_committed_offset(it.committed_offset)
            .with_committed_leader_epoch(it.committed_leader_epoch)
            .with_committed_metadata(it.committed_metadata.clone())
    });
    TxnOffsetCommitRequestTopic::default()
        .with_name(topic.name.clone())
        .with_partitions(partitions.collect())
}

#[cfg(feature = "broker")]
fn from_old(topic: TxnOffsetCommitRequestTopic) -> OffsetCommitRequestTopic {
    let partitions = topic.partitions.into_iter().map(|it| {
        OffsetCommitRequestPartition::default()
            .with_partition_index(it.partition_index)
            .with_committed_offset(it.committed_offset)
            .with_committed_leader_epoch(it.committed_leader_epoch)
            .with_committed_metadata(it.committed_metadata)
    });
    OffsetCommitRequestTopic::default().with_name(topic.name).with_partitions(partitions.collect())
}
