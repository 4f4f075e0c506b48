//! Reading a record's key and value through a [`TypedTopic`].

use std::fmt;

use super::record::{ConsumerRecord, OwnedRecord};
use crate::base::error::{BoxError, Error, ErrorKind};
use crate::serialize::{Deserializer, TypedTopic};

impl<'a> ConsumerRecord<'a> {
    /// The key and the value, in the formats of `topic`. Its name is not checked, so one
    /// [`TypedTopic`] can serve all the topics of a pattern.
    ///
    /// A failure changes nothing in the consumer: go on to the next record, or stop.
    ///
    /// ```no_run
    /// use ottla::serialize::{I64, TypedTopic, Utf8};
    ///
    /// # fn run(records: ottla::consumer::Records) {
    /// let stock = TypedTopic::new("stock", Utf8, I64);
    /// for record in &records {
    ///     match record.deserialize(&stock) {
    ///         Ok((item, count)) => println!("{count} of {item:?}"),
    ///         Err(error) => println!("skipped {:?}: {error}", error.record().value()),
    ///     }
    /// }
    /// # }
    /// ```
    #[inline]
    pub fn deserialize<K: Deserializer, V: Deserializer>(
        &self,
        topic: &TypedTopic<K, V>,
    ) -> Result<(K::Output<'a>, V::Output<'a>), DeserializeError> {
        let key = topic.key.deserialize(self.topic(), self.key());
        let key = key.map_err(|cause| DeserializeError::new(*self, "key", cause))?;
        let value = topic.value.deserialize(self.topic(), self.value());
        Ok((key, value.map_err(|cause| DeserializeError::new(*self, "value", cause))?))
    }
}

impl OwnedRecord {
    /// See [`ConsumerRecord::deserialize`].
    #[inline]
    pub fn deserialize<K: Deserializer, V: Deserializer>(
        &self,
        topic: &TypedTopic<K, V>,
    ) -> Result<(K::Output<'_>, V::Output<'_>), DeserializeError> {
        self.as_record().deserialize(topic)
    }
}

/// A record whose key or value is not in the format expected. `?` turns it into an [`Error`] of
/// the kind [`Serialization`](ErrorKind::Serialization), with the topic, partition and offset.
#[derive(Clone)]
#[doc(alias = "RecordDeserializationException")]
pub struct DeserializeError {
    error: Error,
    record: Box<OwnedRecord>,
}

impl DeserializeError {
    #[cold]
    fn new(record: ConsumerRecord<'_>, part: &str, cause: BoxError) -> Self {
        let error = Error::new(ErrorKind::Serialization, format!("cannot deserialize the {part}"))
            .with_boxed_source(cause)
            .with_partition(record.topic_partition())
            .with_offset(record.offset());
        Self { error, record: Box::new(record.into_owned()) }
    }

    /// The record, with its partition, offset, headers and raw bytes.
    pub fn record(&self) -> &OwnedRecord {
        &self.record
    }
}

impl From<DeserializeError> for Error {
    fn from(failure: DeserializeError) -> Self {
        failure.error
    }
}

impl fmt::Display for DeserializeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, f)
    }
}

impl fmt::Debug for DeserializeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.error, f)
    }
}

impl std::error::Error for DeserializeError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.error.source()
    }
}
