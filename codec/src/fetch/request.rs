//! Writing the request.

use std::sync::Arc;

use bytes::{BufMut, Bytes, BytesMut};

use super::{
    FIRST_FLEXIBLE_VERSION, FIRST_VERSION_WITH_IDS, FIRST_VERSION_WITH_LOG_START,
    FIRST_VERSION_WITH_RACKS, FIRST_VERSION_WITH_SESSIONS, FetchResponse,
};
use crate::frame::FrameWriter;
use crate::produce::Form;
use crate::{Api, Error, Frame, Request, messages};

const FIRST_VERSION_WITH_LEADER_EPOCH: i16 = 9;
const LAST_VERSION_WITH_REPLICA_ID: i16 = 14;
/// What a consumer sends in the fields that only replicas use.
const UNUSED: i32 = -1;

/// What is asked of one broker. A field that a version lacks is left out.
#[derive(Clone, Debug, Default)]
pub struct FetchRequest {
    /// How long the broker may wait for `min_bytes`.
    pub max_wait_ms: i32,
    /// How much it should wait for.
    pub min_bytes: i32,
    /// The most to send, but for a first batch that is larger.
    pub max_bytes: i32,
    /// 1 for committed records only, or 0.
    pub isolation_level: i8,
    /// The fetch session, or 0.
    pub session_id: i32,
    /// 0 starts a session, and -1 ends it.
    pub session_epoch: i32,
    /// In the order in which they get room in the response.
    pub topics: Vec<FetchTopic<FetchPartition>>,
    /// The indexes of the partitions that leave the session.
    pub forgotten: Vec<FetchTopic<i32>>,
    /// The consumer's rack, or empty.
    pub rack_id: String,
}

/// Some partitions of one topic.
#[derive(Clone, Debug)]
pub struct FetchTopic<P> {
    /// Sent before [`FIRST_VERSION_WITH_IDS`].
    pub name: Arc<str>,
    /// Sent from then on.
    pub id: [u8; 16],
    /// An entry for each.
    pub partitions: Vec<P>,
}

/// What is asked of one partition.
#[derive(Clone, Copy, Debug)]
pub struct FetchPartition {
    /// The partition's number.
    pub index: i32,
    /// The leader epoch that the consumer knows, or -1.
    pub leader_epoch: i32,
    /// Where to read.
    pub offset: i64,
    /// The most to send of it.
    pub max_bytes: i32,
}

impl Request for FetchRequest {
    const API: Api = messages::FetchRequest::API;
    type Response = FetchResponse;

    fn encode_frame(&self, version: i16, client_id: &str) -> Result<Frame, Error> {
        Self::API.check_version(version)?;
        let form = Form { flexible: version >= FIRST_FLEXIBLE_VERSION };
        let mut writer =
            FrameWriter::new(Self::API, version, form.flexible, client_id, self.max_len())?;
        let out = &mut writer.out;
        if version <= LAST_VERSION_WITH_REPLICA_ID {
            out.put_i32(UNUSED);
        }
        out.put_i32(self.max_wait_ms);
        out.put_i32(self.min_bytes);
        out.put_i32(self.max_bytes);
        out.put_i8(self.isolation_level);
        if version >= FIRST_VERSION_WITH_SESSIONS {
            out.put_i32(self.session_id);
            out.put_i32(self.session_epoch);
        }
        put_topics(out, &self.topics, version, |out, it| it.put(out, version, form))?;
        if version >= FIRST_VERSION_WITH_SESSIONS {
            put_topics(out, &self.forgotten, version, |out, &index| out.put_i32(index))?;
        }
        if version >= FIRST_VERSION_WITH_RACKS {
            form.put_string(out, "rack", Some(&self.rack_id))?;
        }
        form.end_struct(out);
        writer.finish()
    }

    fn decode_response(frame: Bytes, version: i16) -> Result<FetchResponse, Error> {
        Self::API.check_version(version)?;
        FetchResponse::read(&frame, version)
            .map_err(|error| error.context(format_args!("bad Fetch v{version} response")))
    }

    fn throttle_time_ms(response: &FetchResponse) -> i32 {
        response.throttle_time_ms
    }
}

impl FetchRequest {
    /// An upper bound on the body, so that one allocation is enough.
    fn max_len(&self) -> usize {
        // More than the numbers, lengths and tags of any one level take.
        const FIELDS: usize = 40;
        let topics =
            self.topics.iter().map(|it| it.name.len() + FIELDS * (1 + it.partitions.len()));
        let forgotten =
            self.forgotten.iter().map(|it| it.name.len() + FIELDS + 4 * it.partitions.len());
        FIELDS + self.rack_id.len() + topics.chain(forgotten).sum::<usize>()
    }
}

impl FetchPartition {
    fn put(&self, out: &mut BytesMut, version: i16, form: Form) {
        out.put_i32(self.index);
        if version >= FIRST_VERSION_WITH_LEADER_EPOCH {
            out.put_i32(self.leader_epoch);
        }
        out.put_i64(self.offset);
        if version >= FIRST_FLEXIBLE_VERSION {
            // The last fetched epoch.
            out.put_i32(UNUSED);
        }
        if version >= FIRST_VERSION_WITH_LOG_START {
            out.put_i64(UNUSED.into());
        }
        out.put_i32(self.max_bytes);
        form.end_struct(out);
    }
}

fn put_topics<P>(
    out: &mut BytesMut,
    topics: &[FetchTopic<P>],
    version: i16,
    put: impl Fn(&mut BytesMut, &P),
) -> Result<(), Error> {
    let form = Form { flexible: version >= FIRST_FLEXIBLE_VERSION };
    form.put_len(out, topics.len());
    for topic in topics {
        match version >= FIRST_VERSION_WITH_IDS {
            true => out.put_slice(&topic.id),
            false => form.put_string(out, "topic name", Some(&topic.name))?,
        }
        form.put_len(out, topic.partitions.len());
        topic.partitions.iter().for_each(|partition| put(out, partition));
        form.end_struct(out);
    }
    Ok(())
}
