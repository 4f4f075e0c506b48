//! Framed keys and values as JSON.

use ottla::BoxError;
use ottla::consumer::ConsumerRecord;
use ottla::serialize::{Deserializer, Incoming, TypedTopic};
use ottla_schema::{Dynamic, ErrorKind};

use crate::registry::{Document, Formats};

/// Each is `None` where the record's own bytes are to be printed.
#[derive(Default)]
pub(crate) struct Decoded {
    pub(crate) key: Option<Document>,
    pub(crate) value: Option<Document>,
}

pub(super) struct Decoder(Option<TypedTopic<IfFramed, IfFramed>>);

impl Decoder {
    pub(super) fn new(Formats { key, value }: Formats) -> Self {
        Self(value.is_some().then(|| TypedTopic::new("", IfFramed(key), IfFramed(value))))
    }

    /// Waits for as long as the registry is down.
    pub(super) async fn decode(&self, record: ConsumerRecord<'_>) -> ottla::Result<Decoded> {
        let Some(formats) = &self.0 else { return Ok(Decoded::default()) };
        let (key, value) = record.deserialize_async(formats).await?;
        Ok(Decoded { key, value })
    }
}

struct IfFramed(Option<Dynamic<Document>>);

impl IfFramed {
    fn read(
        &self,
        read: impl FnOnce(&Dynamic<Document>) -> Result<Document, BoxError>,
    ) -> Result<Option<Document>, BoxError> {
        let kind = |error: &BoxError| error.downcast_ref().map(ottla_schema::Error::kind);
        match self.0.as_ref().map(read).transpose() {
            Err(error) if kind(&error) == Some(ErrorKind::NotFramed) => Ok(None),
            read => read,
        }
    }
}

impl Deserializer for IfFramed {
    type Output<'a> = Option<Document>;

    const MAY_WAIT: bool = true;

    fn deserialize(&self, topic: &str, bytes: Option<&[u8]>) -> Result<Option<Document>, BoxError> {
        self.read(|format| format.deserialize(topic, bytes))
    }

    fn deserialize_in<'a>(&self, from: &Incoming<'a>) -> Result<Self::Output<'a>, BoxError> {
        self.read(|format| format.deserialize_in(from))
    }
}
