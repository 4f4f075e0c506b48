//! The Produce request. `kafka-protocol`'s encoder copies every batch, so this one is ours.

use std::sync::Arc;

use bytes::{BufMut, Bytes, BytesMut};

use crate::frame::{FrameWriter, string_len};
use crate::{
    Api, BATCH_HEADER_LEN, Error, Frame, Request, SealedBatch, Stamp, api, messages, varint,
};

/// Below this size, a copy costs less than two more chunks.
const COPY_BELOW: usize = 1024;

/// Batches for the partitions that one broker leads.
#[derive(Clone, Debug)]
pub struct ProduceRequest {
    /// Set when the batches belong to a transaction.
    pub transactional_id: Option<String>,
    /// 0, 1, or -1 for all in-sync replicas. With 0 there is no response.
    pub acks: i16,
    /// How long the broker may wait for its replicas.
    pub timeout_ms: i32,
    /// The batches, by topic.
    pub topics: Vec<ProduceTopic>,
}

/// One topic's part of a [`ProduceRequest`].
#[derive(Clone, Debug)]
pub struct ProduceTopic {
    /// The topic's name.
    pub name: Arc<str>,
    /// At most one entry a partition.
    pub partitions: Vec<ProducePartition>,
}

/// One partition's batch.
#[derive(Clone, Debug)]
pub struct ProducePartition {
    /// The partition's number.
    pub index: i32,
    /// The records.
    pub batch: SealedBatch,
    /// The producer identity and sequence to send them under.
    pub stamp: Stamp,
}

impl Request for ProduceRequest {
    const API: Api = Api { key: 0, name: "Produce", min: 3, max: 12 };
    type Response = messages::ProduceResponse;

    fn encode_frame(&self, version: i16, client_id: &str) -> Result<Frame, Error> {
        Self::API.check_version(version)?;
        let form = Form::of(version);
        let mut writer =
            FrameWriter::new(Self::API, version, form.flexible, client_id, self.copied_len())?;
        form.put_string(&mut writer.out, "transactional id", self.transactional_id.as_deref())?;
        writer.out.put_i16(self.acks);
        writer.out.put_i32(self.timeout_ms);
        form.put_len(&mut writer.out, self.topics.len());
        for topic in &self.topics {
            form.put_string(&mut writer.out, "topic name", Some(&topic.name))?;
            form.put_len(&mut writer.out, topic.partitions.len());
            for ProducePartition { index, batch, stamp } in &topic.partitions {
                writer.out.put_i32(*index);
                form.put_len(&mut writer.out, batch.wire_len());
                if batch.payload.len() < COPY_BELOW {
                    writer.out.put_slice(&batch.header(*stamp));
                    writer.out.put_slice(&batch.payload);
                } else {
                    writer.share(batch.clone(), *stamp);
                }
                form.end_struct(&mut writer.out);
            }
            form.end_struct(&mut writer.out);
        }
        form.end_struct(&mut writer.out);
        writer.finish()
    }

    fn decode_response(frame: Bytes, version: i16) -> Result<Self::Response, Error> {
        api::decode(Self::API, frame, version, Form::of(version).flexible)
    }

    fn throttle_time_ms(response: &Self::Response) -> i32 {
        response.throttle_time_ms
    }
}

impl ProduceRequest {
    /// An upper bound on the bytes of the body that are copied, so that one allocation is enough.
    fn copied_len(&self) -> usize {
        // More than the numbers, lengths and tags of any one level take.
        const FIELDS: usize = 16;
        let mut len = FIELDS + self.transactional_id.as_ref().map_or(0, String::len);
        for topic in &self.topics {
            len += FIELDS + topic.name.len();
            for partition in &topic.partitions {
                let payload = partition.batch.payload.len();
                len += FIELDS + BATCH_HEADER_LEN + if payload < COPY_BELOW { payload } else { 0 };
            }
        }
        len
    }
}

/// How a version writes lengths and ends structs.
#[derive(Clone, Copy)]
pub(crate) struct Form {
    pub(crate) flexible: bool,
}

impl Form {
    fn of(version: i16) -> Self {
        Self { flexible: api::flexible::<messages::ProduceRequest>(version) }
    }

    /// A length too large for its field also makes the frame too large, which is checked last.
    pub(crate) fn put_len(self, out: &mut BytesMut, len: usize) {
        if self.flexible {
            varint::put_unsigned(out, len as u64 + 1);
        } else {
            out.put_i32(len as i32);
        }
    }

    pub(crate) fn put_string(
        self,
        out: &mut BytesMut,
        what: &str,
        text: Option<&str>,
    ) -> Result<(), Error> {
        let len = text.map_or(Ok(-1), |text| string_len(what, text))?;
        if self.flexible {
            varint::put_unsigned(out, (i64::from(len) + 1) as u64);
        } else {
            out.put_i16(len);
        }
        out.put_slice(text.unwrap_or_default().as_bytes());
        Ok(())
    }

    pub(crate) fn end_struct(self, out: &mut BytesMut) {
        if self.flexible {
            out.put_u8(0);
        }
    }
}
