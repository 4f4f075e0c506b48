//! Reading a record's key and value through a [`TypedTopic`].

use std::fmt;
use std::future::poll_fn;
use std::task::{Poll, ready};

use futures_util::future::BoxFuture;

use super::record::{ConsumerRecord, OwnedRecord};
use crate::base::error::{BoxError, Error, ErrorKind};
use crate::base::stall::Stall;
use crate::serialize::{Deserializer, Incoming, NotReady, TypedTopic};

/// "key" or "value", and its format's error.
type Refusal = (&'static str, BoxError);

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
        const {
            assert!(
                !K::MAY_WAIT && !V::MAY_WAIT,
                "this format may wait for a schema: call record.deserialize_async(&topic).await"
            );
        }
        self.read(topic).map_err(|(part, cause)| DeserializeError::new(*self, part, cause))
    }

    /// Like [`deserialize`](Self::deserialize), also for formats that may have to fetch a schema. It
    /// waits only for a schema that is new to this process.
    ///
    /// **An error means that no retry will read the record.** While a schema registry is down or refuses
    /// our login, this waits without a limit, and the format logs the cause. A share consumer keeps
    /// its locks meanwhile. Dropping the future is harmless.
    #[inline]
    pub fn deserialize_async<K: Deserializer, V: Deserializer>(
        &self,
        topic: &TypedTopic<K, V>,
    ) -> impl Future<Output = Result<(K::Output<'a>, V::Output<'a>), DeserializeError>> {
        let mut waiting: Option<BoxFuture<'static, ()>> = None;
        // An async function cannot be inlined by force, and each call that is left copies the value.
        poll_fn(
            #[inline(always)]
            move |cx| loop {
                if let Some(wait) = &mut waiting {
                    ready!(wait.as_mut().poll(cx));
                    waiting = None;
                }
                let (part, cause) = match self.read(topic) {
                    Ok(read) => return Poll::Ready(Ok(read)),
                    Err(failure) => failure,
                };
                match NotReady::of(&cause) {
                    Some(not_ready) => waiting = Some(Box::pin(wait(not_ready))),
                    None => return Poll::Ready(Err(DeserializeError::new(*self, part, cause))),
                }
            },
        )
    }

    #[inline(always)]
    fn read<K: Deserializer, V: Deserializer>(
        &self,
        formats: &TypedTopic<K, V>,
    ) -> Result<(K::Output<'a>, V::Output<'a>), Refusal> {
        let (topic, headers) = (self.topic(), self.headers().0);
        let from = Incoming { topic, is_key: true, bytes: self.key(), headers };
        let key = formats.key.deserialize_in(&from).map_err(|cause| ("key", cause))?;
        let from = Incoming { is_key: false, bytes: self.value(), ..from };
        Ok((key, formats.value.deserialize_in(&from).map_err(|cause| ("value", cause))?))
    }
}

async fn wait(not_ready: NotReady) {
    let _stall = Stall::begin();
    if let Err(error) = not_ready.wait().await
        && error.is_fatal()
    {
        // Any result would let the record be skipped.
        tracing::error!(%error, "a record waits for a format that will never be ready");
        std::future::pending::<()>().await;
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

    /// See [`ConsumerRecord::deserialize_async`]. Dropping the future is harmless.
    #[inline]
    pub async fn deserialize_async<K: Deserializer, V: Deserializer>(
        &self,
        topic: &TypedTopic<K, V>,
    ) -> Result<(K::Output<'_>, V::Output<'_>), DeserializeError> {
        self.as_record().deserialize_async(topic).await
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

    /// The nearest cause of type `E`, such as the format's own error.
    pub fn find_cause<E: std::error::Error + 'static>(&self) -> Option<&E> {
        self.error.find_cause()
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
