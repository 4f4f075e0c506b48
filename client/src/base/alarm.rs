//! The one timer of a task.

use std::pin::Pin;

use tokio::time::{Instant, Sleep, sleep_until};

pub(crate) struct Alarm(Pin<Box<Sleep>>);

impl Alarm {
    pub(crate) fn new() -> Self {
        Self(Box::pin(sleep_until(Instant::now())))
    }

    /// Ends at `deadline`, or never without one.
    pub(crate) async fn ring_at(&mut self, deadline: Option<Instant>) {
        let Some(deadline) = deadline else { return std::future::pending().await };
        if deadline != self.0.deadline() {
            self.0.as_mut().reset(deadline);
        }
        self.0.as_mut().await;
    }
}
