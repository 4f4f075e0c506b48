//! Sending the lines of `consume --json` as the records that they were.

use std::borrow::Cow;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ottla::Header;
use ottla::producer::Producer;
use ottla::serialize::TypedRecord;
use serde_json::value::RawValue;

use super::{Args, Encoder};
use crate::record_json::{Blob, ToProduce};

pub(super) struct JsonSender<'a> {
    pub(super) args: &'a Args,
    pub(super) producer: &'a Producer,
    pub(super) encoder: &'a Encoder,
    pub(super) headers: &'a [Header<'a>],
    /// Whether the topic has been seen to keep a record's timestamp.
    pub(super) keeps_timestamps: bool,
}

impl JsonSender<'_> {
    pub(super) async fn send(&mut self, line: &[u8]) -> Result<()> {
        ensure!(line.trim_ascii().starts_with(b"{"), "expected one JSON object on each line");
        let parsed: ToProduce = serde_json::from_slice(line)
            .map_err(|error| anyhow!(error.to_string().replace("at line 1 column", "at column")))?;
        let Encoder { frames_keys, frames_values, .. } = *self.encoder;
        let key = bytes(parsed.key, parsed.key_schema.is_some(), frames_keys).context("the key")?;
        let value = bytes(parsed.value, parsed.value_schema.is_some(), frames_values)
            .context("the value")?;
        let mut record = self.args.record(self.encoder, key.as_deref(), value.as_deref());
        for header in parsed.headers.iter().flatten() {
            let name = str::from_utf8(&header.key.0).context("a header's name is not UTF-8")?;
            record = record.headers([Header::new(name, header.value.as_ref().map(|it| &*it.0))]);
        }
        let timestamp = self.timestamp(&parsed)?;
        let record = timestamp.into_iter().fold(record, TypedRecord::timestamp);
        let record = self.partition(&parsed)?.into_iter().fold(record, TypedRecord::partition);
        let delivery =
            match self.producer.send_typed(record.headers(self.headers.iter().copied())).await {
                Err(error)
                    if error.kind() == ottla::ErrorKind::UnknownPartition
                        && self.args.partition.is_none() =>
                {
                    bail!("{error}; --repartition places records by their keys")
                }
                sent => sent?,
            };
        // Only an acknowledgement tells this to a user who may not read the topic's configs.
        if let Some(timestamp) = timestamp.filter(|_| !self.keeps_timestamps) {
            self.producer.flush().await?;
            ensure!(
                delivery.await?.timestamp() == timestamp,
                "the topic replaced the record's timestamp, as its message.timestamp.type is \
                 LogAppendTime; --new-timestamps accepts that"
            );
            self.keeps_timestamps = true;
        }
        Ok(())
    }

    fn partition(&self, parsed: &ToProduce) -> Result<Option<i32>> {
        ensure!(parsed.partition.is_some() || !self.args.keep_partition, "it names no partition");
        Ok(parsed.partition.filter(|_| self.args.partition.is_none() && !self.args.repartition))
    }

    fn timestamp(&self, parsed: &ToProduce) -> Result<Option<i64>> {
        if self.args.new_timestamps {
            return Ok(None);
        }
        // Only `consume` writes the type, so its null is a fact and not a field left blank.
        ensure!(
            parsed.timestamp.is_some() || parsed.timestamp_type.is_none(),
            "the record has no timestamp, and its copy must have one; --new-timestamps accepts that"
        );
        Ok(parsed.timestamp)
    }
}

/// The JSON itself if it is to be framed, and otherwise the bytes that it stands for.
fn bytes(
    json: Option<&RawValue>,
    was_decoded: bool,
    is_framed: bool,
) -> Result<Option<Cow<'_, [u8]>>> {
    ensure!(
        is_framed || !was_decoded,
        "it was decoded by a schema; add --schema-registry, and for a key --framed-keys, or copy the bytes \
         by consuming without them"
    );
    // Avro's null is a value, and no tombstone.
    let Some(text) = json.map(RawValue::get).or(was_decoded.then_some("null")) else {
        return Ok(None);
    };
    Ok(Some(if is_framed { text.as_bytes().into() } else { serde_json::from_str::<Blob>(text)?.0 }))
}
