//! Logging failed records whose `Delivery` was dropped.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tracing::error;

use crate::base::error::{Error, ErrorKind};
use crate::base::runtime::Runtime;

/// Failures that repeat are summed, and logged this often.
const INTERVAL: Duration = Duration::from_secs(10);
/// How many different failures are logged at once, until a whole interval has passed with none.
const MAX_CAUSES: usize = 8;

pub(crate) struct ErrorLog {
    runtime: Runtime,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The topics and kinds that have been logged. While there is one, a task logs the sums.
    causes: Vec<(Option<String>, ErrorKind)>,
    /// The records not yet logged, and the latest of their errors.
    sum: Option<(u64, Error)>,
}

impl ErrorLog {
    pub(crate) fn new(runtime: Runtime) -> Arc<Self> {
        Arc::new(Self { runtime, state: Mutex::default() })
    }

    pub(crate) fn note(self: &Arc<Self>, records: u32, error: &Error) {
        if records == 0 {
            return;
        }
        let cause = (error.topic().map(str::to_owned), error.kind());
        let mut state = self.state.lock();
        if state.causes.len() == MAX_CAUSES || state.causes.contains(&cause) {
            let (before, doubt) =
                state.sum.take().map_or((0, false), |(sum, last)| (sum, last.may_be_written()));
            let error = error.clone().with_doubt(doubt || error.may_be_written());
            state.sum = Some((before + u64::from(records), error));
            return;
        }
        state.causes.push(cause);
        let is_first = state.causes.len() == 1;
        drop(state);
        log(records.into(), error);
        if is_first {
            self.runtime.spawn(log_sums(Arc::downgrade(self)));
        }
    }

    pub(crate) fn flush(&self) {
        let sum = self.state.lock().sum.take();
        if let Some((records, error)) = sum {
            log(records, &error);
        }
    }
}

impl Drop for ErrorLog {
    fn drop(&mut self) {
        self.flush();
    }
}

async fn log_sums(errors: Weak<ErrorLog>) {
    loop {
        tokio::time::sleep(INTERVAL).await;
        let Some(errors) = errors.upgrade() else { return };
        let mut state = errors.state.lock();
        let Some((records, error)) = state.sum.take() else { return state.causes.clear() };
        drop(state);
        log(records, &error);
    }
}

fn log(records: u64, error: &Error) {
    let may_be_written = error.may_be_written();
    error!(records, %error, may_be_written, "records failed, and nobody awaited their delivery");
}
