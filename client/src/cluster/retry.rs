//! The retry loop of straight conversations with the cluster.

use std::time::Duration;

use ottla_codec::ResponseError;
use tokio::time::Instant;

use super::{Cluster, Recovery};
use crate::base::error::{Error, Result};

/// The previous transaction's markers take only a few milliseconds, so that wait starts this low.
const BUSY_BACKOFF: Duration = Duration::from_millis(2);

impl Cluster {
    /// Repeats `attempt` while it fails in a way that may pass. At `deadline` it is dropped, and
    /// the result is a timeout with the text from `too_late`.
    pub(crate) async fn retry<T, F: Future<Output = Result<T>>>(
        &self,
        deadline: Instant,
        too_late: impl FnOnce() -> String,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T> {
        let context = self.context();
        let runtime = &context.runtime;
        let mut last_cause = None;
        let attempts = async {
            let mut failures = 0_u32;
            loop {
                let error = match attempt().await {
                    Ok(value) => return Ok(value),
                    Err(error) => error,
                };
                match Recovery::of(&error) {
                    Recovery::Fail => return Err(error),
                    Recovery::Rediscover => self.refresh(),
                    Recovery::Retry => {}
                }
                failures = failures.saturating_add(1);
                let mut delay = context.retry_delay(failures);
                if error.code() == Some(ResponseError::ConcurrentTransactions) {
                    delay = delay.min(BUSY_BACKOFF.saturating_mul(failures));
                }
                // A few retries are routine: a coordinator loads, or a transaction ends.
                match failures >= 4 && failures.is_power_of_two() {
                    true => tracing::info!(%error, ?delay, failures, "retrying"),
                    false => tracing::debug!(%error, ?delay, failures, "retrying"),
                }
                last_cause = Some(error);
                runtime.sleep_until(runtime.now() + delay).await;
            }
        };
        let ended = runtime.until(deadline, attempts).await;
        ended.unwrap_or_else(|| Err(Error::timeout(too_late(), last_cause)))
    }
}
