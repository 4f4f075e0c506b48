//! Seeded choices.

use std::{
    future::poll_fn,
    ops::Range,
    pin::pin,
    sync::{Arc, Mutex},
    task::Poll,
    time::Duration,
};

use tokio::time::{sleep, timeout};

/// Clones share one sequence. A run has one thread, so the order of draws repeats.
#[derive(Clone)]
pub(crate) struct Dice(Arc<Mutex<fastrand::Rng>>);

impl Dice {
    pub(crate) fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(fastrand::Rng::with_seed(seed))))
    }

    pub(crate) fn number(&self, range: Range<u64>) -> u64 {
        self.0.lock().unwrap().u64(range)
    }

    pub(crate) fn below(&self, end: i32) -> i32 {
        self.number(0..end as u64) as i32
    }

    pub(crate) fn one_in(&self, count: u64) -> bool {
        self.number(0..count) == 0
    }

    pub(crate) fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.number(0..choices.len() as u64) as usize].clone()
    }

    /// A time below `millis`, as likely to be tiny as large.
    pub(crate) fn time(&self, millis: u64) -> Duration {
        Duration::from_millis(self.number(0..(millis / self.pick(&[1, 1, 10, 100])).max(1)))
    }

    pub(crate) async fn pause(&self, millis: u64) {
        sleep(self.time(millis)).await;
    }

    /// Now and then drops the future, as `select!` does: after a time, or when it has just been
    /// woken and has not been polled.
    pub(crate) async fn maybe_drop<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        match self.number(0..12) {
            0 => timeout(self.time(1000), future).await.ok(),
            1 => {
                let (mut future, mut polls_left) = (pin!(future), self.number(1..4));
                poll_fn(|context| {
                    let Some(left) = polls_left.checked_sub(1) else { return Poll::Ready(None) };
                    polls_left = left;
                    future.as_mut().poll(context).map(Some)
                })
                .await
            }
            _ => Some(future.await),
        }
    }
}
