//! Offset commits, and the state of a classic group.

use bytes::Bytes;

use crate::reader::Reader;
use crate::{Assignment, Error, Subscription};

/// A field that its version lacks is -1.
#[derive(Clone, Debug, PartialEq)]
pub struct OffsetCommit {
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: String,
    pub commit_timestamp: i64,
    pub expire_timestamp: i64,
    pub topic_id: Option<[u8; 16]>,
}

impl OffsetCommit {
    pub(super) fn decode(reader: &mut Reader<'_>, version: i16) -> Result<Self, Error> {
        Ok(Self {
            offset: reader.i64()?,
            leader_epoch: if version >= 3 { reader.i32()? } else { -1 },
            metadata: reader.string()?,
            commit_timestamp: reader.i64()?,
            expire_timestamp: if version == 1 { reader.i64()? } else { -1 },
            topic_id: reader.tags()?.map(|mut field| field.uuid()).transpose()?,
        })
    }
}

/// A field that its version lacks is -1.
#[derive(Clone, Debug, PartialEq)]
pub struct ClassicGroup {
    pub protocol_type: String,
    pub generation: i32,
    pub protocol: Option<String>,
    pub leader: Option<String>,
    pub state_timestamp: i64,
    pub members: Vec<ClassicMember>,
}

impl ClassicGroup {
    pub(super) fn decode(reader: &mut Reader<'_>, version: i16) -> Result<Self, Error> {
        let protocol_type = reader.string()?;
        let consumers = protocol_type == "consumer";
        Ok(Self {
            protocol_type,
            generation: reader.i32()?,
            protocol: reader.nullable_string()?,
            leader: reader.nullable_string()?,
            state_timestamp: if version >= 2 { reader.i64()? } else { -1 },
            members: reader.array(|reader| ClassicMember::decode(reader, version, consumers))?,
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClassicMember {
    pub id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub host: String,
    pub rebalance_timeout_ms: i32,
    pub session_timeout_ms: i32,
    pub subscription_bytes: Bytes,
    pub assignment_bytes: Bytes,
    /// `None` unless the member is a consumer whose bytes follow the protocol.
    pub subscription: Option<Subscription>,
    /// As for `subscription`.
    pub assignment: Option<Assignment>,
}

impl ClassicMember {
    fn decode(reader: &mut Reader<'_>, version: i16, is_consumer: bool) -> Result<Self, Error> {
        let mut member = Self {
            id: reader.string()?,
            instance_id: if version >= 3 { reader.nullable_string()? } else { None },
            client_id: reader.string()?,
            host: reader.string()?,
            rebalance_timeout_ms: if version >= 1 { reader.i32()? } else { -1 },
            session_timeout_ms: reader.i32()?,
            subscription_bytes: Bytes::copy_from_slice(reader.bytes()?),
            assignment_bytes: Bytes::copy_from_slice(reader.bytes()?),
            subscription: None,
            assignment: None,
        };
        reader.tags()?;
        if is_consumer {
            member.subscription = Subscription::decode(member.subscription_bytes.clone()).ok();
            member.assignment = Assignment::decode(member.assignment_bytes.clone()).ok();
        }
        Ok(member)
    }
}
