//! OffsetFetch v10, which has each topic's id in place of its name.

use anyhow::Result;

use super::fields::{put_array, put_end, put_string, size_of};
use crate::messages;
use crate::messages::offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};
use crate::protocol::Encodable;
use crate::protocol::buf::ByteBufMut;
#[cfg(feature = "broker")]
use {
    super::fields::get,
    crate::protocol::{Decodable, buf::ByteBuf},
};

const LAST_OLD_VERSION: i16 = 9;

/// Reads groups' offsets. The crate's struct has the ids, but its codec does not.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OffsetFetchRequest(pub messages::OffsetFetchRequest);

impl OffsetFetchRequest {
    /// From this version on, the request and its response have topic ids and no names.
    pub const FIRST_VERSION_WITH_IDS: i16 = LAST_OLD_VERSION + 1;
}

impl Encodable for OffsetFetchRequest {
    fn encode<B: ByteBufMut>(&self, out: &mut B, version: i16) -> Result<()> {
        let Self(request) = self;
        if version <= LAST_OLD_VERSION {
            return request.encode(out, version);
        }
        put_array(out, Some(&request.groups), put_group)?;
        out.put_u8(request.require_stable.into());
        put_end(out)
    }

    fn compute_size(&self, version: i16) -> Result<usize> {
        size_of(self, version)
    }
}

#[cfg(feature = "broker")]
impl Decodable for OffsetFetchRequest {
    fn decode<B: ByteBuf>(input: &mut B, version: i16) -> Result<Self> {
        if version <= LAST_OLD_VERSION {
            return Decodable::decode(input, version).map(Self);
        }
        let request = messages::OffsetFetchRequest::default()
            .with_groups(get::array(input, get_group)?)
            .with_require_stable(input.try_get_u8()? != 0);
        get::end(input, Self(request))
    }
}

fn put_group<B: ByteBufMut>(out: &mut B, group: &OffsetFetchRequestGroup) -> Result<()> {
    put_string(out, Some(&group.group_id))?;
    put_string(out, group.member_id.as_deref())?;
    out.put_i32(group.member_epoch);
    put_array(out, group.topics.as_deref(), put_topic)?;
    put_end(out)
}

fn put_topic<B: ByteBufMut>(out: &mut B, topic: &OffsetFetchRequestTopics) -> Result<()> {
    out.put_slice(topic.topic_id.as_bytes());
    put_array(out, Some(&topic.partition_indexes), |out, &index| {
        out.put_i32(index);
        Ok(())
    })?;
    put_end(out)
}

#[cfg(feature = "broker")]
fn get_group<B: ByteBuf>(input: &mut B) -> Result<OffsetFetchRequestGroup> {
    let group = OffsetFetchRequestGroup::default()
        .with_group_id(get::string(input)?.into())
        .with_member_id(get::nullable_string(input)?)
        .with_member_epoch(input.try_get_i32()?)
        .with_topics(get::nullable_array(input, get_topic)?);
    get::end(input, group)
}

#[cfg(feature = "broker")]
fn get_topic<B: ByteBuf>(input: &mut B) -> Result<OffsetFetchRequestTopics> {
    let topic = OffsetFetchRequestTopics::default()
        .with_topic_id(get::uuid(input)?)
        .with_partition_indexes(get::array(input, |input| Ok(input.try_get_i32()?))?);
    get::end(input, topic)
}
