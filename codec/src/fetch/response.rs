//! Reading the response.

use bytes::Bytes;

use super::{
    FIRST_FLEXIBLE_VERSION, FIRST_VERSION_WITH_IDS, FIRST_VERSION_WITH_LOG_START,
    FIRST_VERSION_WITH_RACKS, FIRST_VERSION_WITH_SESSIONS,
};
use crate::Error;
use crate::messages::fetch_response::AbortedTransaction;
use crate::reader::Reader;

const FIRST_VERSION_WITH_ENDPOINTS: i16 = 16;
const ENDPOINTS_TAG: usize = 0;
const CURRENT_LEADER_TAG: usize = 1;

/// A broker's answer to a [`FetchRequest`](super::FetchRequest).
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FetchResponse {
    /// How long the broker asks the client to hold back.
    pub throttle_time_ms: i32,
    /// The error of the whole request, or 0.
    pub error_code: i16,
    /// The fetch session, or 0 if the broker keeps none.
    pub session_id: i32,
    /// In a session, only those with news.
    pub topics: Vec<FetchedTopic>,
    /// The brokers that partitions name as their current leaders.
    pub node_endpoints: Vec<NodeEndpoint>,
}

/// One topic's part of a [`FetchResponse`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FetchedTopic {
    /// Empty from [`FIRST_VERSION_WITH_IDS`] on.
    pub name: String,
    /// Zeros before then.
    pub id: [u8; 16],
    /// What was found in each.
    pub partitions: Vec<FetchedPartition>,
}

/// What was found in one partition.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FetchedPartition {
    /// The partition's number.
    pub index: i32,
    /// Its error, or 0.
    pub error_code: i16,
    /// The end of what all in-sync replicas have.
    pub high_watermark: i64,
    /// Where the first open transaction begins, or -1.
    pub last_stable_offset: i64,
    /// Those that have records in `records`.
    pub aborted_transactions: Vec<AbortedTransaction>,
    /// The replica to fetch from next (KIP-392).
    pub preferred_read_replica: Option<i32>,
    /// After an error, the leader's id and epoch (KIP-951).
    pub current_leader: Option<(i32, i32)>,
    /// Record batches, as a slice of the frame. The last may be cut off.
    pub records: Bytes,
}

/// A broker's address.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeEndpoint {
    /// The broker's id.
    pub id: i32,
    /// Its host.
    pub host: String,
    /// Its port.
    pub port: i32,
    /// Its rack.
    pub rack: Option<String>,
}

impl FetchResponse {
    pub(super) fn read(frame: &Bytes, version: i16) -> Result<Self, Error> {
        let mut reader = Reader::new(frame);
        reader.set_flexible(version >= FIRST_FLEXIBLE_VERSION);
        let _correlation_id = reader.i32()?;
        reader.tags()?;
        let mut response = Self { throttle_time_ms: reader.i32()?, ..Self::default() };
        if version >= FIRST_VERSION_WITH_SESSIONS {
            (response.error_code, response.session_id) = (reader.i16()?, reader.i32()?);
        }
        response.topics = reader.structs(|reader| FetchedTopic::read(reader, frame, version))?;
        let endpoints = reader.tagged_field(ENDPOINTS_TAG)?;
        if let Some(mut field) = endpoints.filter(|_| version >= FIRST_VERSION_WITH_ENDPOINTS) {
            response.node_endpoints = field.structs(NodeEndpoint::read)?;
        }
        Ok(response)
    }
}

impl FetchedTopic {
    fn read(reader: &mut Reader<'_>, frame: &Bytes, version: i16) -> Result<Self, Error> {
        let mut topic = Self::default();
        match version >= FIRST_VERSION_WITH_IDS {
            true => topic.id = reader.uuid()?,
            false => topic.name = reader.string()?,
        }
        topic.partitions = reader.structs(|it| FetchedPartition::read(it, frame, version))?;
        reader.tags()?;
        Ok(topic)
    }
}

impl FetchedPartition {
    fn read(reader: &mut Reader<'_>, frame: &Bytes, version: i16) -> Result<Self, Error> {
        let (index, error_code) = (reader.i32()?, reader.i16()?);
        let (high_watermark, last_stable_offset) = (reader.i64()?, reader.i64()?);
        if version >= FIRST_VERSION_WITH_LOG_START {
            reader.i64()?;
        }
        let aborted_transactions = reader.structs(|reader| {
            let aborted = AbortedTransaction::default().with_producer_id(reader.i64()?.into());
            let aborted = aborted.with_first_offset(reader.i64()?);
            reader.tags().map(|_| aborted)
        })?;
        let preferred = if version >= FIRST_VERSION_WITH_RACKS { reader.i32()? } else { -1 };
        let records = frame.slice_ref(reader.bytes()?);
        let current_leader = match reader.tagged_field(CURRENT_LEADER_TAG)? {
            Some(mut field) => Some((field.i32()?, field.i32()?)).filter(|&(id, _)| id >= 0),
            None => None,
        };
        Ok(Self {
            index,
            error_code,
            high_watermark,
            last_stable_offset,
            aborted_transactions,
            preferred_read_replica: (preferred >= 0).then_some(preferred),
            current_leader,
            records,
        })
    }
}

impl NodeEndpoint {
    fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        let (id, host, port) = (reader.i32()?, reader.string()?, reader.i32()?);
        let rack = reader.nullable_string()?;
        reader.tags()?;
        Ok(Self { id, host, port, rack })
    }
}
