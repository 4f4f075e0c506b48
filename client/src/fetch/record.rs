//! One record that was read: borrowed, or owned.

use std::fmt;
use std::ops::Range;

use ottla_codec::{CheckedRecords, EncodedHeaders, HeaderIter, RecordView};
use uuid::Uuid;

use crate::base::ids::TopicPartition;
use crate::base::record::Header;

/// Records of one batch that have been handed out, and where they come from.
#[derive(Clone)]
pub(crate) struct Part {
    pub(crate) partition: TopicPartition,
    pub(crate) topic_id: Uuid,
    pub(crate) records: CheckedRecords,
    pub(crate) leader_epoch: i32,
}

/// The accessors that every kind of record has, over its `parts()`.
macro_rules! accessors {
    ($life:lifetime) => {
        /// The topic's name.
        #[inline]
        pub fn topic(&self) -> &$life str {
            &self.parts().0.partition.topic
        }

        /// The partition's index.
        #[inline]
        pub fn partition(&self) -> i32 {
            self.parts().0.partition.partition
        }

        /// The topic and the partition together.
        #[inline]
        pub fn topic_partition(&self) -> &$life $crate::TopicPartition {
            &self.parts().0.partition
        }

        /// The record's offset in its partition.
        #[inline]
        pub fn offset(&self) -> i64 {
            self.parts().1.offset
        }

        /// Milliseconds since the Unix epoch, or -1 if the record has no timestamp.
        #[inline]
        pub fn timestamp(&self) -> i64 {
            self.parts().1.timestamp
        }

        /// Whose clock gave the timestamp.
        #[inline]
        pub fn timestamp_type(&self) -> $crate::fetch::record::TimestampType {
            match self.parts().0.records.has_log_append_time() {
                true => $crate::fetch::record::TimestampType::LogAppendTime,
                false => $crate::fetch::record::TimestampType::CreateTime,
            }
        }

        /// The key, or `None` if it is null.
        #[inline]
        pub fn key(&self) -> Option<&$life [u8]> {
            self.parts().1.key
        }

        /// The value, or `None` for a tombstone.
        #[inline]
        pub fn value(&self) -> Option<&$life [u8]> {
            self.parts().1.value
        }

        /// The key as a share of the buffer that it arrived in, which it keeps alive.
        #[inline]
        pub fn key_bytes(&self) -> Option<bytes::Bytes> {
            Some(self.parts().0.records.bytes().slice_ref(self.key()?))
        }

        /// The value as a share of the buffer that it arrived in, which it keeps alive.
        #[inline]
        pub fn value_bytes(&self) -> Option<bytes::Bytes> {
            Some(self.parts().0.records.bytes().slice_ref(self.value()?))
        }

        /// The headers, in order. Keys may repeat.
        #[inline]
        pub fn headers(&self) -> $crate::fetch::record::Headers<$life> {
            $crate::fetch::record::Headers(self.parts().1.headers.iter())
        }

        /// The epoch of the leader that wrote the record, if it is known.
        #[inline]
        pub fn leader_epoch(&self) -> Option<i32> {
            Some(self.parts().0.leader_epoch).filter(|&epoch| epoch >= 0)
        }

        /// The offset to commit once this record and all before it are processed.
        pub fn next_offset(&self) -> $crate::OffsetAndMetadata {
            let (part, offset) = (self.parts().0, self.offset() + 1);
            let offset = $crate::OffsetAndMetadata::new(offset).in_topic(part.topic_id);
            offset.with_leader_epoch(part.leader_epoch)
        }
    };
}
pub(crate) use accessors;

/// A record, borrowed from its [`Records`](crate::consumer::Records).
#[derive(Clone, Copy)]
pub struct ConsumerRecord<'a> {
    part: &'a Part,
    view: RecordView<'a>,
}

impl<'a> ConsumerRecord<'a> {
    #[inline]
    pub(crate) fn new(part: &'a Part, view: RecordView<'a>) -> Self {
        Self { part, view }
    }

    accessors!('a);

    /// A record that can outlive its [`Records`](crate::consumer::Records), made without a copy. Holding it
    /// does not hold commits back: for that, keep the `Records`.
    #[inline]
    pub fn into_owned(self) -> OwnedRecord {
        OwnedRecord { part: self.part.clone(), fields: Fields::of(self.part, self.view) }
    }

    #[inline]
    fn parts(&self) -> (&'a Part, RecordView<'a>) {
        (self.part, self.view)
    }

    // Payloads may be secret or huge, so only their sizes are shown.
    pub(crate) fn describe(&self, name: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(name)
            .field("partition", self.topic_partition())
            .field("offset", &self.offset())
            .field("timestamp", &self.timestamp())
            .field("key_len", &self.key().map(<[u8]>::len))
            .field("value_len", &self.value().map(<[u8]>::len))
            .field("headers", &self.headers())
            .finish()
    }
}

impl fmt::Debug for ConsumerRecord<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.describe("ConsumerRecord", f)
    }
}

/// A record that borrows nothing. It keeps alive the whole buffer that it arrived in, so copy out
/// what you keep for long.
#[derive(Clone)]
pub struct OwnedRecord {
    part: Part,
    fields: Fields,
}

impl OwnedRecord {
    #[inline]
    pub(crate) fn new(part: Part, fields: Fields) -> Self {
        Self { part, fields }
    }

    accessors!('_);

    /// The borrowed form.
    #[inline]
    pub fn as_record(&self) -> ConsumerRecord<'_> {
        ConsumerRecord::new(&self.part, self.fields.view(&self.part))
    }

    #[inline]
    fn parts(&self) -> (&Part, RecordView<'_>) {
        self.as_record().parts()
    }
}

impl From<ConsumerRecord<'_>> for OwnedRecord {
    #[inline]
    fn from(record: ConsumerRecord<'_>) -> Self {
        record.into_owned()
    }
}

impl fmt::Debug for OwnedRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_record().describe("OwnedRecord", f)
    }
}

/// A record's view, with places in its part in place of borrows. A batch is under 2 GiB.
#[derive(Clone)]
pub(crate) struct Fields {
    offset: i64,
    timestamp: i64,
    key: Option<Range<u32>>,
    value: Option<Range<u32>>,
    headers: Range<u32>,
    header_count: u32,
}

impl Fields {
    #[inline]
    pub(crate) fn of(part: &Part, view: RecordView<'_>) -> Self {
        let base = part.records.bytes().as_ptr().addr();
        let place = |field: &[u8]| {
            let start = (field.as_ptr().addr() - base) as u32;
            start..start + field.len() as u32
        };
        Self {
            offset: view.offset,
            timestamp: view.timestamp,
            key: view.key.map(place),
            value: view.value.map(place),
            headers: place(view.headers.bytes),
            header_count: view.headers.count,
        }
    }

    #[inline]
    pub(crate) fn view<'a>(&self, part: &'a Part) -> RecordView<'a> {
        // With no way to panic, a field that the caller does not use costs nothing.
        let bytes = part.records.bytes();
        let field =
            |at: &Range<u32>| bytes.get(at.start as usize..at.end as usize).unwrap_or_default();
        RecordView {
            offset: self.offset,
            timestamp: self.timestamp,
            key: self.key.as_ref().map(field),
            value: self.value.as_ref().map(field),
            headers: EncodedHeaders { count: self.header_count, bytes: field(&self.headers) },
        }
    }
}

/// Whose clock gave a record its timestamp. The topic's `message.timestamp.type` decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TimestampType {
    /// The producer's.
    CreateTime,
    /// The broker's.
    LogAppendTime,
}

/// Iterates over a record's headers.
#[derive(Clone)]
pub struct Headers<'a>(pub(crate) HeaderIter<'a>);

impl<'a> Iterator for Headers<'a> {
    type Item = Header<'a>;

    #[inline]
    fn next(&mut self) -> Option<Header<'a>> {
        self.0.next().map(|(key, value)| Header { key, value })
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        self.0.size_hint()
    }
}

impl ExactSizeIterator for Headers<'_> {}

impl fmt::Debug for Headers<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.clone()).finish()
    }
}
