//! How a format asks for time.

use std::fmt;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};

use crate::base::error::{BoxError, Result};

/// The error of a format that must fetch something first, such as a schema. It says nothing against
/// the record.
///
/// [`send_typed`](crate::producer::Producer::send_typed) and
/// [`deserialize_async`](crate::consumer::ConsumerRecord::deserialize_async) wait, and then call the
/// format again. A format that wraps another passes this error on as it is.
#[derive(Clone)]
pub struct NotReady(Shared<BoxFuture<'static, Result<()>>>);

impl NotReady {
    /// `fetch` ends with one attempt, whose error says why it failed. After a failure the format is
    /// called again at once, so its next `fetch` should start with a pause.
    ///
    /// Clones share one run of it. Any executor may poll it, and none does for a `try_send_typed`, so
    /// it should only watch a task that does the work.
    pub fn until(fetch: impl Future<Output = Result<()>> + Send + 'static) -> Self {
        Self(fetch.boxed().shared())
    }

    /// Waits for that attempt. Dropping the future is harmless.
    pub async fn wait(self) -> Result<()> {
        self.0.await
    }

    pub(crate) fn of(error: &BoxError) -> Option<Self> {
        let mut causes =
            std::iter::successors(Some(&**error as &dyn std::error::Error), |it| it.source());
        causes.find_map(|cause| cause.downcast_ref().cloned())
    }
}

impl fmt::Display for NotReady {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            "the format must wait, as for a schema, which send_typed and deserialize_async do",
        )
    }
}

impl fmt::Debug for NotReady {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("NotReady")
    }
}

impl std::error::Error for NotReady {}
