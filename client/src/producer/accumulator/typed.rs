//! From a typed record to a plain one, on the caller's task.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;

use super::inbox::Token;
use super::intake::no_such_partition;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::stall::{Stall, is_in_handler};
use crate::producer::delivery::Delivery;
use crate::producer::shared::Shared;
use crate::serialize::{Failure, Scratch, Serializer, TypedRecord, Written};

/// How soon a handler's send asks again, after its format has refused to write.
const REFUSAL_PAUSE: Duration = Duration::from_secs(1);

impl Shared {
    #[inline]
    pub(crate) async fn send_typed<K: Serializer, V: Serializer>(
        &self,
        mut record: TypedRecord<'_, K, V>,
        token: Token,
    ) -> Result<Delivery> {
        if record.needs_partition_count() {
            let partitions = match self.known_partition_count(&record.rest.topic) {
                Some(partitions) => partitions,
                None => Box::pin(self.partition_count(&record.rest.topic)).await?,
            };
            record.rest.partition = choose(&record, partitions)?;
        }
        let mut scratch = Scratch::take();
        let written = match record.write(&mut scratch) {
            Ok(written) => written,
            Err(failure) => Box::pin(self.write_later(&mut record, &mut scratch, failure)).await?,
        };
        self.send(record.finish(written, &scratch), token).await
    }

    /// Waits for a format that is not ready. `record` is exclusive so that its inputs need not be `Sync`.
    async fn write_later<'a, K: Serializer, V: Serializer>(
        &self,
        record: &mut TypedRecord<'a, K, V>,
        scratch: &mut Scratch,
        mut failure: Failure,
    ) -> Result<[Written<'a>; 2]> {
        let (runtime, limit) = (self.runtime(), self.settings.max_block);
        // A handler's error would count against its input, and end in a dead letter.
        let is_patient = is_in_handler();
        let (deadline, mut last_cause, mut stall) = (runtime.now() + limit, None, None);
        let error = loop {
            let not_ready = match failure {
                Failure::NotReady(not_ready) => not_ready,
                Failure::Refused(error) => return Err(error),
            };
            stall.get_or_insert_with(Stall::begin);
            let waited = match is_patient {
                true => Some(not_ready.wait().await),
                false => runtime.until(deadline, not_ready.wait()).await,
            };
            match waited {
                Some(Ok(())) => {}
                Some(Err(error)) if is_outage(&error) => last_cause = Some(error),
                Some(Err(error)) if is_patient && !error.is_fatal() => {
                    runtime.sleep_until(runtime.now() + REFUSAL_PAUSE).await;
                }
                Some(Err(error)) => break unusable(error),
                None => {
                    let message =
                        format!("the format was not ready within max.block.ms ({limit:?})");
                    break Error::timeout(message, last_cause);
                }
            }
            match record.write(scratch) {
                Ok(written) => return Ok(written),
                Err(next) => failure = next,
            }
        };
        Err(error.with_topic(&*record.rest.topic))
    }

    #[inline]
    pub(crate) fn try_send_typed<K: Serializer, V: Serializer>(
        self: &Arc<Self>,
        mut record: TypedRecord<'_, K, V>,
        token: Token,
    ) -> Result<Delivery> {
        if record.needs_partition_count() {
            let known = self.known_partition_count(&record.rest.topic);
            let Some(partitions) = known.or_else(|| self.routes.resume(&record.rest.topic)) else {
                return Err(self.look_up_in_background(&record.rest, token));
            };
            record.rest.partition = choose(&record, partitions)?;
        }
        let mut scratch = Scratch::take();
        match record.write(&mut scratch) {
            Ok(written) => self.try_send(record.finish(written, &scratch), token),
            Err(Failure::Refused(error)) => Err(error),
            Err(Failure::NotReady(not_ready)) => {
                let message = "the format is not ready, as for a schema that is being looked up";
                let failure = not_ready.wait().now_or_never().and_then(Result::err);
                let refusal = failure.filter(|error| !is_outage(error)).map(unusable);
                let error = refusal.unwrap_or_else(|| Error::new(ErrorKind::WouldBlock, message));
                Err(error.with_topic(&*record.rest.topic))
            }
        }
    }
}

fn is_outage(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Connection | ErrorKind::Timeout)
}

/// The error of a format that can write no record at all. It must not pass for that of a bad record.
fn unusable(cause: Error) -> Error {
    let kind = if cause.blames_record() { ErrorKind::InvalidState } else { cause.kind() };
    Error::new(kind, "the format cannot be used").with_source(cause)
}

#[inline]
fn choose<K: Serializer, V: Serializer>(
    record: &TypedRecord<'_, K, V>,
    partitions: i32,
) -> Result<Option<i32>> {
    match record.choose(partitions) {
        Some(chosen) if !(0..partitions).contains(&chosen) => {
            Err(no_such_partition(&record.rest.topic, chosen, partitions))
        }
        choice => Ok(choice),
    }
}
