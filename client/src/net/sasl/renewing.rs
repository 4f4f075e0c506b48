//! A token or credentials that all of a client's connections share, and renew before their end.

use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::refused::failure;
use crate::base::error::{BoxError, Error, ErrorKind, Result};

/// Locked while the source runs.
pub(crate) struct Renewing<T>(Mutex<State<T>>);

struct State<T> {
    /// With when it was asked for, and for how long it is good.
    last: Option<(T, Instant, Duration)>,
    failure: Option<(Error, Instant)>,
}

impl<T: Clone> Renewing<T> {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(State { last: None, failure: None }))
    }

    /// The last value for the first half of its life, and for the rest if `fetch` fails. That is
    /// awaited only if need be. `what` is "token" or the like.
    pub(crate) async fn get(
        &self,
        what: &str,
        patience: Duration,
        fetch: impl Future<Output = Result<(T, Duration), BoxError>>,
    ) -> Result<T> {
        let called = Instant::now();
        let mut state = self.0.lock().await;
        if let Some(fresh) = state.younger_than(0.5) {
            return Ok(fresh);
        }
        // Those who waited through an attempt share its failure, or the last would wait for all.
        if let Some((error, _)) = state.failure.as_ref().filter(|(_, at)| *at > called) {
            return state.younger_than(0.95).ok_or_else(|| error.clone());
        }
        let asked = Instant::now();
        let error = match timeout(patience, fetch).await {
            Ok(Ok((value, life))) => return Ok(state.last.insert((value, asked, life)).0.clone()),
            Ok(Err(cause)) => failure(format!("the {what} source gave an error"), cause),
            Err(_) => {
                let message = format!("the {what} source gave no {what} within {patience:?}");
                Error::new(ErrorKind::Connection, message)
            }
        };
        state.failure = Some((error.clone(), Instant::now()));
        let still_good = state.younger_than(0.95).ok_or_else(|| error.clone())?;
        tracing::warn!(%error, "using the last {what} again");
        Ok(still_good)
    }

    /// After a broker has refused a value.
    pub(crate) async fn forget(&self, is_refused: impl FnOnce(&T) -> bool) {
        self.0.lock().await.last.take_if(|(value, ..)| is_refused(value));
    }
}

impl<T: Clone> State<T> {
    fn younger_than(&self, share: f64) -> Option<T> {
        let (value, asked, life) = self.last.as_ref()?;
        (asked.elapsed() < life.mul_f64(share)).then(|| value.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn a_value_is_shared_while_fresh_and_outlives_its_source() {
        let (shared, calls) = (Renewing::new(), std::cell::Cell::new(0));
        for (wait, expected) in [(0, Ok(0)), (49, Ok(0)), (2, Ok(1)), (90, Ok(1)), (9, Err(()))] {
            tokio::time::sleep(wait * SECOND).await;
            let fetch = async {
                let call = calls.replace(calls.get() + 1);
                if call < 2 { Ok((call, 100 * SECOND)) } else { Err("down".into()) }
            };
            assert_eq!(shared.get("token", SECOND, fetch).await.map_err(drop), expected);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_source_that_hangs_costs_all_who_wait_one_patience() {
        let (shared, start) = (Renewing::<u8>::new(), Instant::now());
        let all = [(); 5].map(|()| shared.get("token", SECOND, std::future::pending()));
        assert!(futures_util::future::join_all(all).await.iter().all(Result::is_err));
        assert_eq!(start.elapsed(), SECOND);
    }
}
