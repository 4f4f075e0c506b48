//! A topic with its formats, and the records that it makes.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt;
use std::sync::Arc;

use super::{NotReady, Outgoing, Serialized, Serializer};
use crate::base::error::{BoxError, Error, ErrorKind, Result};
use crate::base::header::Header;
use crate::base::record::{IntoBytes, Record};

/// A thread keeps no larger buffer. It is the default limit of a record.
const MAX_KEPT_SCRATCH: usize = 1 << 20;

/// A topic's name, with the formats of its keys and values. See the [module](super).
#[derive(Clone)]
pub struct TypedTopic<K, V> {
    name: Arc<str>,
    pub(crate) key: K,
    pub(crate) value: V,
    partitioner: Option<Arc<dyn Choose<K, V>>>,
}

/// A closure over `K::Input` and `V::Input`, named without asking that `K` and `V` be serializers.
trait Choose<K, V>: Send + Sync {
    fn choose(&self, key: K::Input<'_>, value: V::Input<'_>, partitions: i32) -> Option<i32>
    where
        K: Serializer,
        V: Serializer;
}

impl<K: Serializer, V: Serializer, F> Choose<K, V> for F
where
    F: Fn(K::Input<'_>, V::Input<'_>, i32) -> Option<i32> + Send + Sync,
{
    fn choose(&self, key: K::Input<'_>, value: V::Input<'_>, partitions: i32) -> Option<i32> {
        self(key, value, partitions)
    }
}

impl<K, V> TypedTopic<K, V> {
    /// Each format is a [`Serializer`], a [`Deserializer`](super::Deserializer) or both.
    pub fn new(name: impl AsRef<str>, key: K, value: V) -> Self {
        Self { name: name.as_ref().into(), key, value, partitioner: None }
    }

    /// The topic's name.
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl<K: Serializer, V: Serializer> TypedTopic<K, V> {
    /// Chooses each record's partition from its key, its value and the number of partitions.
    ///
    /// `None` leaves the choice to the producer. A partition that the topic lacks fails that record
    /// alone. It is not asked for a record that [names its partition](TypedRecord::partition).
    ///
    /// ```
    /// use ottla::serialize::{I64, TypedTopic, Utf8};
    ///
    /// let payments = TypedTopic::new("payments", Utf8, I64)
    ///     .partitioner(|_customer, cents, partitions| (cents > 1_000_000).then(|| partitions - 1));
    /// ```
    #[must_use]
    pub fn partitioner(
        self,
        choose: impl Fn(K::Input<'_>, V::Input<'_>, i32) -> Option<i32> + Send + Sync + 'static,
    ) -> Self {
        Self { partitioner: Some(Arc::new(choose)), ..self }
    }

    /// A record for [`Producer::send_typed`](crate::producer::Producer::send_typed) or
    /// [`Transaction::send_typed`](crate::producer::Transaction::send_typed), which serialize it.
    #[inline]
    pub fn record<'a>(&'a self, key: K::Input<'a>, value: V::Input<'a>) -> TypedRecord<'a, K, V> {
        TypedRecord { topic: self, key, value, rest: Record::to(&self.name) }
    }
}

/// A record to send, whose key and value are not yet serialized. [`TypedTopic::record`] makes one.
#[must_use]
pub struct TypedRecord<'a, K: Serializer, V: Serializer> {
    topic: &'a TypedTopic<K, V>,
    key: K::Input<'a>,
    value: V::Input<'a>,
    pub(crate) rest: Record<'a>,
}

impl<'a, K: Serializer, V: Serializer> TypedRecord<'a, K, V> {
    /// See [`Record::partition`].
    #[inline]
    pub fn partition(self, partition: i32) -> Self {
        Self { rest: self.rest.partition(partition), ..self }
    }

    /// See [`Record::timestamp`].
    #[inline]
    pub fn timestamp(self, millis: i64) -> Self {
        Self { rest: self.rest.timestamp(millis), ..self }
    }

    /// See [`Record::header`].
    #[inline]
    pub fn header(self, key: &'a str, value: impl IntoBytes<'a>) -> Self {
        Self { rest: self.rest.header(key, value), ..self }
    }

    /// See [`Record::headers`].
    #[inline]
    pub fn headers(self, headers: impl IntoIterator<Item = Header<'a>>) -> Self {
        Self { rest: self.rest.headers(headers), ..self }
    }

    #[inline]
    pub(crate) fn needs_partition_count(&self) -> bool {
        self.topic.partitioner.is_some() && self.rest.partition.is_none()
    }

    /// What the topic's partitioner says.
    #[inline]
    pub(crate) fn choose(&self, partitions: i32) -> Option<i32> {
        self.topic.partitioner.as_ref()?.choose(self.key, self.value, partitions)
    }

    /// Serializes the key and the value.
    #[inline]
    pub(crate) fn write(&self, scratch: &mut Scratch) -> Result<[Written<'a>; 2], Failure> {
        let (topic, [key, value]) = (self.topic, &mut scratch.0);
        let key = write(&topic.key, &topic.name, true, self.key, key)?;
        Ok([key, write(&topic.value, &topic.name, false, self.value, value)?])
    }

    #[inline]
    pub(crate) fn finish<'b>(self, written: [Written<'a>; 2], scratch: &'b Scratch) -> Record<'b>
    where
        'a: 'b,
    {
        let (mut record, [key, value]): (Record<'b>, _) = (self.rest, written);
        record.key = key.finish(&scratch.0[0], &mut record).map(Cow::Borrowed);
        record.value = value.finish(&scratch.0[1], &mut record).map(Cow::Borrowed);
        record
    }
}

/// What a format has made of a key or a value.
pub(crate) struct Written<'a> {
    bytes: Serialized<'a>,
    header: Option<(&'static str, bool)>,
}

pub(crate) enum Failure {
    NotReady(NotReady),
    Refused(Error),
}

#[inline]
fn write<'a, S: Serializer>(
    format: &S,
    topic: &Arc<str>,
    is_key: bool,
    input: S::Input<'a>,
    Buffers { bytes, header_value }: &mut Buffers,
) -> Result<Written<'a>, Failure> {
    bytes.clear();
    let mut out = Outgoing { topic, is_key, buffer: bytes, header_value, header: None };
    match format.serialize_in(input, &mut out) {
        Ok(bytes) => Ok(Written { bytes, header: out.header }),
        Err(cause) => Err(Failure::new(cause, topic, is_key)),
    }
}

impl<'a> Written<'a> {
    #[inline]
    fn finish(self, buffers: &'a Buffers, record: &mut Record<'a>) -> Option<&'a [u8]> {
        if let Some((key, is_set)) = self.header {
            if !record.headers.is_empty() {
                record.headers.remove(key.as_bytes());
            }
            if is_set {
                record.headers.push(key.as_bytes(), Some(Cow::Borrowed(&buffers.header_value)));
            }
        }
        match self.bytes {
            Serialized::InBuffer => Some(&buffers.bytes),
            Serialized::Borrowed(bytes) => Some(bytes),
            Serialized::Null => None,
        }
    }
}

impl Failure {
    #[cold]
    fn new(cause: BoxError, topic: &Arc<str>, is_key: bool) -> Self {
        if let Some(not_ready) = NotReady::of(&cause) {
            return Self::NotReady(not_ready);
        }
        let part = if is_key { "key" } else { "value" };
        let error = Error::new(ErrorKind::Serialization, format!("cannot serialize the {part}"));
        Self::Refused(error.with_boxed_source(cause).with_topic(topic.clone()))
    }
}

/// Buffers for a key and a value, on loan from the thread.
pub(crate) struct Scratch([Buffers; 2]);

#[derive(Default)]
struct Buffers {
    bytes: Vec<u8>,
    header_value: Vec<u8>,
}

thread_local! {
    static SCRATCH: Cell<[Buffers; 2]> =
        const { Cell::new([const { Buffers { bytes: Vec::new(), header_value: Vec::new() } }; 2]) };
}

impl Scratch {
    #[inline]
    pub(crate) fn take() -> Self {
        Self(SCRATCH.try_with(Cell::take).unwrap_or_default())
    }
}

impl Drop for Scratch {
    #[inline]
    fn drop(&mut self) {
        let is_small = |it: &Buffers| {
            (it.bytes.capacity().max(it.header_value.capacity())) <= MAX_KEPT_SCRATCH
        };
        if self.0.iter().all(is_small) {
            let _ = SCRATCH.try_with(|kept| kept.set(std::mem::take(&mut self.0)));
        }
    }
}

impl<K, V> fmt::Debug for TypedTopic<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TypedTopic").field("name", &self.name).finish_non_exhaustive()
    }
}

impl<K: Serializer, V: Serializer> fmt::Debug for TypedRecord<'_, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TypedRecord").field("topic", &self.topic.name).finish_non_exhaustive()
    }
}
