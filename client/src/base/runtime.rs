//! Where a client's tasks, timers and CPU jobs run.

mod own_thread;

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::{EnterGuard, Handle, RuntimeFlavor};
use tokio::sync::Semaphore;
use tokio::time::{Instant, Sleep};

pub(crate) use self::own_thread::OwnThread;
use crate::base::error::{Error, ErrorKind, Result};

/// A runtime that the caller gave us, or a thread of our own that lives as long as any clone of
/// this value or any task spawned through it.
#[derive(Clone)]
pub(crate) struct Runtime(Arc<Inner>);

struct Inner {
    handle: Handle,
    /// `None` runs jobs inline.
    job_slots: Option<Arc<Semaphore>>,
    max_cpu_jobs: usize,
    thread: Option<OwnThread>,
}

impl Runtime {
    pub(crate) fn new(given: Option<Handle>, max_cpu_jobs: usize) -> Result<Self> {
        let slots = max_cpu_jobs.min(Semaphore::MAX_PERMITS);
        let job_slots = (slots > 0).then(|| Arc::new(Semaphore::new(slots)));
        let (handle, thread) = match given {
            Some(handle) => (handle, None),
            None => {
                let thread = OwnThread::start("ottla").map_err(|e| {
                    Error::new(ErrorKind::Internal, "could not start the client's thread")
                        .with_source(e)
                })?;
                (thread.handle().clone(), Some(thread))
            }
        };
        Ok(Self(Arc::new(Inner { handle, job_slots, max_cpu_jobs, thread })))
    }

    /// Makes this tokio's current runtime, until the guard is dropped.
    pub(crate) fn enter(&self) -> EnterGuard<'_> {
        self.0.handle.enter()
    }

    /// Whether its tasks run only while a thread of the application's drives it.
    pub(crate) fn is_driven_by_caller(&self) -> bool {
        self.0.thread.is_none() && self.0.handle.runtime_flavor() == RuntimeFlavor::CurrentThread
    }

    /// The time on this runtime's clock, whichever thread asks. Either clock may be paused.
    pub(crate) fn now(&self) -> Instant {
        let _entered = self.0.handle.enter();
        Instant::now()
    }

    /// A timer on this runtime, which any executor can await.
    pub(crate) fn sleep_until(&self, deadline: Instant) -> Sleep {
        let _entered = self.0.handle.enter();
        tokio::time::sleep_until(deadline)
    }

    /// `None` if the deadline comes first. Any executor can await this.
    pub(crate) async fn until<F: Future>(&self, deadline: Instant, future: F) -> Option<F::Output> {
        tokio::select! {
            biased;
            output = future => Some(output),
            () = self.sleep_until(deadline) => None,
        }
    }

    /// For a task whose waiters learn of its end when their channel closes.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.spawn_boxed(Box::pin(task));
    }

    /// Not generic, since tokio's task code is large and is compiled again for each type of task.
    fn spawn_boxed(&self, task: BoxFuture<'static, ()>) {
        let keep_alive = self.clone();
        self.0.handle.spawn(async move {
            task.await;
            drop(keep_alive);
        });
    }

    /// Calls `on_death` with a fatal error if the task panics or its runtime drops it.
    pub(crate) fn supervise(
        &self,
        name: &'static str,
        task: impl Future<Output = ()> + Send + 'static,
        on_death: impl FnOnce(Error) + Send + 'static,
    ) {
        let mut watch = DeathWatch { name, on_death: Some(on_death) };
        self.spawn(async move {
            let ended = AssertUnwindSafe(task).catch_unwind().await;
            if let (Some(on_death), Err(panic)) = (watch.on_death.take(), ended) {
                on_death(panicked(watch.name, &*panic).fatal());
            }
            drop(watch);
        });
    }

    /// Runs the application's code on a thread where it may block.
    pub(crate) fn spawn_blocking(&self, work: impl FnOnce() + Send + 'static) {
        let keep_alive = self.clone();
        self.0.handle.spawn_blocking(move || {
            work();
            drop(keep_alive);
        });
    }

    pub(crate) fn max_cpu_jobs(&self) -> usize {
        self.0.max_cpu_jobs
    }

    /// Runs CPU work off the protocol's thread, so that it delays no heartbeat.
    pub(crate) async fn run_job<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        const NAME: &str = "CPU job";
        let run = || catch_unwind(AssertUnwindSafe(job)).map_err(|panic| panicked(NAME, &*panic));
        let Some(slots) = &self.0.job_slots else { return run() };
        let slot = slots.clone().acquire_owned().await;
        let running = self.0.handle.spawn_blocking(move || {
            let _slot = slot;
            run()
        });
        running.await.unwrap_or_else(|_| Err(shut_down(NAME)))
    }
}

struct DeathWatch<F: FnOnce(Error)> {
    name: &'static str,
    on_death: Option<F>,
}

impl<F: FnOnce(Error)> Drop for DeathWatch<F> {
    fn drop(&mut self) {
        if let Some(on_death) = self.on_death.take() {
            on_death(shut_down(self.name));
        }
    }
}

pub(crate) fn shut_down(name: &str) -> Error {
    Error::new(ErrorKind::Closed, format!("the {name} ended, because its runtime shut down"))
        .fatal()
}

pub(crate) fn panicked(name: &str, panic: &(dyn Any + Send)) -> Error {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
    Error::new(ErrorKind::Internal, format!("the {name} panicked: {text}"))
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn a_panic_in_a_task_reaches_its_supervisor() {
        let runtime = Runtime::new(None, 1).unwrap();
        let (died, death) = oneshot::channel();
        runtime.supervise("sender task", async { panic!("boom") }, |e| drop(died.send(e)));
        let error = death.await.unwrap();
        assert_eq!(error.to_string(), "the sender task panicked: boom");
        assert!(error.is_fatal());
    }

    #[test]
    fn a_runtime_that_shuts_down_reaches_the_supervisor() {
        let given = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let runtime = Runtime::new(Some(given.handle().clone()), 0).unwrap();
        let (died, mut death) = oneshot::channel();
        runtime.supervise("task", std::future::pending(), |e| drop(died.send(e)));
        drop(given);
        assert_eq!(death.try_recv().unwrap().kind(), ErrorKind::Closed);
    }

    #[tokio::test]
    async fn our_thread_outlives_its_handles_while_a_task_runs() {
        let runtime = Runtime::new(None, 1).unwrap();
        let (go, wait) = oneshot::channel();
        let (done, result) = oneshot::channel();
        runtime.spawn(async { done.send(wait.await.unwrap()).unwrap() });
        drop(runtime);
        go.send(7).unwrap();
        assert_eq!(result.await.unwrap(), 7);
    }

    #[tokio::test]
    async fn a_panic_in_a_job_is_an_error() {
        for jobs in [0, 1] {
            let result = Runtime::new(None, jobs).unwrap().run_job(|| -> u8 { panic!("x") }).await;
            assert_eq!(result.unwrap_err().kind(), ErrorKind::Internal);
        }
    }
}
