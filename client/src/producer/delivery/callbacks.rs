//! Runs the application's completion callbacks, away from the protocol's tasks.

use std::collections::{BTreeSet, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tracing::error;

use crate::base::runtime::{Runtime, panicked};

/// If no callback starts for this long while some wait, another thread takes over the queue.
const SLOW: Duration = Duration::from_millis(50);
const MAX_THREADS: usize = 64;

pub(crate) type Callback = Box<dyn FnOnce() + Send>;

pub(crate) struct Callbacks {
    runtime: Runtime,
    state: Mutex<State>,
    finished: Notify,
}

#[derive(Default)]
struct State {
    /// The last callback of a batch holds that batch's memory.
    queue: VecDeque<(Callback, Option<Bytes>)>,
    /// The number that the callback at the front of the queue will get.
    started: u64,
    running: BTreeSet<u64>,
    /// The thread that serves the queue. Older ones end after their slow callback.
    serving: Option<u64>,
    threads_started: u64,
    is_watched: bool,
}

impl Callbacks {
    pub(crate) fn new(runtime: Runtime) -> Arc<Self> {
        Arc::new(Self { runtime, state: Mutex::default(), finished: Notify::new() })
    }

    pub(crate) fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    pub(crate) fn run(self: &Arc<Self>, callbacks: Vec<Callback>, memory: Option<Bytes>) {
        let mut state = self.state.lock();
        state.queue.extend(callbacks.into_iter().map(|callback| (callback, None)));
        if let Some((_, held)) = state.queue.back_mut() {
            *held = memory;
        }
        if state.serving.is_none() {
            self.start_thread(&mut state);
        }
        if !std::mem::replace(&mut state.is_watched, true) {
            drop(state);
            self.runtime.spawn(self.clone().watch());
        }
    }

    /// Waits for the callbacks that are queued or running now.
    pub(crate) async fn wait_for_present(&self) {
        let end = {
            let state = self.state.lock();
            state.started + state.queue.len() as u64
        };
        loop {
            let finished = self.finished.notified();
            let oldest_unfinished = {
                let state = self.state.lock();
                state.running.first().copied().unwrap_or(state.started)
            };
            if oldest_unfinished >= end {
                return;
            }
            finished.await;
        }
    }

    fn start_thread(self: &Arc<Self>, state: &mut State) {
        state.threads_started += 1;
        let (callbacks, thread) = (self.clone(), state.threads_started);
        state.serving = Some(thread);
        self.runtime.spawn_blocking(move || callbacks.serve(thread));
    }

    fn serve(&self, thread: u64) {
        let mut state = self.state.lock();
        while state.serving == Some(thread) {
            let Some((callback, memory)) = state.queue.pop_front() else {
                state.serving = None;
                break;
            };
            let number = state.started;
            state.started += 1;
            state.running.insert(number);
            drop(state);
            if let Err(panic) = catch_unwind(AssertUnwindSafe(callback)) {
                error!("{}", panicked("delivery callback", &*panic));
            }
            let ends_batch = memory.is_some();
            drop(memory);
            state = self.state.lock();
            state.running.remove(&number);
            if ends_batch {
                self.finished.notify_waiters();
            }
        }
        self.finished.notify_waiters();
    }

    /// Lives while callbacks wait.
    async fn watch(self: Arc<Self>) {
        loop {
            let started = self.state.lock().started;
            tokio::time::sleep(SLOW).await;
            self.finished.notify_waiters();
            let mut state = self.state.lock();
            if state.queue.is_empty() {
                state.is_watched = false;
                return;
            }
            if state.started == started && (1..MAX_THREADS).contains(&state.running.len()) {
                self.start_thread(&mut state);
            }
        }
    }
}
