//! The records of groups that use the consumer protocol (KIP-848).

use crate::Error;
use crate::reader::Reader;

#[derive(Clone, Debug, PartialEq)]
pub struct TopicMetadata {
    pub id: [u8; 16],
    pub name: String,
    pub partition_count: i32,
}

impl TopicMetadata {
    pub(super) fn decode(reader: &mut Reader<'_>) -> Result<Self, Error> {
        let topic =
            Self { id: reader.uuid()?, name: reader.string()?, partition_count: reader.i32()? };
        // Each partition's racks, which only previews of the protocol wrote.
        reader.array(|reader| {
            reader.i32()?;
            reader.array(Reader::string)?;
            reader.tags().map(drop)
        })?;
        reader.tags()?;
        Ok(topic)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub instance_id: Option<String>,
    pub rack: Option<String>,
    pub client_id: String,
    pub host: String,
    pub topics: Vec<String>,
    pub pattern: Option<String>,
    pub rebalance_timeout_ms: i32,
    pub assignor: Option<String>,
    /// Whether it speaks the classic protocol, in a group that is changing over.
    pub is_classic: bool,
}

impl Member {
    pub(super) fn decode(reader: &mut Reader<'_>) -> Result<Self, Error> {
        Ok(Self {
            instance_id: reader.nullable_string()?,
            rack: reader.nullable_string()?,
            client_id: reader.string()?,
            host: reader.string()?,
            topics: reader.array(Reader::string)?,
            pattern: reader.nullable_string()?.filter(|pattern| !pattern.is_empty()),
            rebalance_timeout_ms: reader.i32()?,
            assignor: reader.nullable_string()?,
            // A tagged struct that is null is one zero byte.
            is_classic: reader.tags()?.is_some_and(|mut field| field.i8().is_ok_and(|it| it > 0)),
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct TopicIdPartitions {
    pub topic_id: [u8; 16],
    pub partitions: Vec<i32>,
}

impl TopicIdPartitions {
    pub(super) fn decode(reader: &mut Reader<'_>) -> Result<Self, Error> {
        let entry = Self { topic_id: reader.uuid()?, partitions: reader.array(Reader::i32)? };
        reader.tags()?;
        Ok(entry)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct CurrentAssignment {
    pub epoch: i32,
    pub previous_epoch: i32,
    pub state: i8,
    pub assigned: Vec<TopicIdPartitions>,
    pub revoking: Vec<TopicIdPartitions>,
}

impl CurrentAssignment {
    pub(super) fn decode(reader: &mut Reader<'_>) -> Result<Self, Error> {
        Ok(Self {
            epoch: reader.i32()?,
            previous_epoch: reader.i32()?,
            state: reader.i8()?,
            assigned: reader.array(TopicIdPartitions::decode)?,
            revoking: reader.array(TopicIdPartitions::decode)?,
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ResolvedPattern {
    pub topics: Vec<String>,
    pub metadata_version: i64,
    pub timestamp: i64,
}

impl ResolvedPattern {
    pub(super) fn decode(reader: &mut Reader<'_>) -> Result<Self, Error> {
        Ok(Self {
            topics: reader.array(Reader::string)?,
            metadata_version: reader.i64()?,
            timestamp: reader.i64()?,
        })
    }
}
