//! OffsetCommit v10, which has each topic's id in place of its name.

use anyhow::Result;

use super::fields::{put_array, put_end, put_string, size_of};
use crate::messages;
use crate::messages::offset_commit_request::OffsetCommitRequestTopic;
use crate::protocol::Encodable;
use crate::protocol::buf::ByteBufMut;
#[cfg(feature = "broker")]
use {
    super::fields::get,
    crate::protocol::{Decodable, buf::ByteBuf},
};

const LAST_OLD_VERSION: i16 = 9;

/// Commits a group's offsets. The crate's struct has the ids, but its codec does not.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OffsetCommitRequest(pub messages::OffsetCommitRequest);

impl OffsetCommitRequest {
    /// From this version on, the request and its response have topic ids and no names.
    pub const FIRST_VERSION_WITH_IDS: i16 = LAST_OLD_VERSION + 1;
}

impl Encodable for OffsetCommitRequest {
    fn encode<B: ByteBufMut>(&self, out: &mut B, version: i16) -> Result<()> {
        let Self(request) = self;
        if version <= LAST_OLD_VERSION {
            return request.encode(out, version);
        }
        put_string(out, Some(&request.group_id))?;
        out.put_i32(request.generation_id_or_member_epoch);
        put_string(out, Some(&request.member_id))?;
        put_string(out, request.group_instance_id.as_deref())?;
        put_array(out, Some(&request.topics), put_topic)?;
        put_end(out)
    }

    fn compute_size(&self, version: i16) -> Result<usize> {
        size_of(self, version)
    }
}

#[cfg(feature = "broker")]
impl Decodable for OffsetCommitRequest {
    fn decode<B: ByteBuf>(input: &mut B, version: i16) -> Result<Self> {
        if version <= LAST_OLD_VERSION {
            return Decodable::decode(input, version).map(Self);
        }
        let request = messages::OffsetCommitRequest::default()
            .with_group_id(get::string(input)?.into())
            .with_generation_id_or_member_epoch(input.try_get_i32()?)
            .with_member_id(get::string(input)?)
            .with_group_instance_id(get::nullable_string(input)?)
            .with_topics(get::array(input, get_topic)?);
        get::end(input, Self(request))
    }
}

pub(super) fn put_topic<B: ByteBufMut>(
    out: &mut B,
    topic: &OffsetCommitRequestTopic,
) -> Result<()> {
    out.put_slice(topic.topic_id.as_bytes());
    put_array(out, Some(&topic.partitions), |out, it| it.encode(out, LAST_OLD_VERSION))?;
    put_end(out)
}

#[cfg(feature = "broker")]
pub(super) fn get_topic<B: ByteBuf>(input: &mut B) -> Result<OffsetCommitRequestTopic> {
    let topic = OffsetCommitRequestTopic::default()
        .with_topic_id(get::uuid(input)?)
        .with_partitions(get::array(input, |input| Decodable::decode(input, LAST_OLD_VERSION))?);
    get::end(input, topic)
}
