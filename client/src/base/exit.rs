//! Closing producers and consumers when the process ends.
//!
//! The C runtime calls our hook after `main` returns and from `process::exit`, while other threads
//! still run. The calling thread may hold any lock, and its thread-locals are gone, so it only
//! waits, with a deadline, for a new thread that does the work.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use crate::base::runtime::Runtime;

/// A runtime that the caller drives, and that starts no task in this time, is blocked by the exit.
const RUNTIME_PATIENCE: Duration = Duration::from_secs(1);
const MAX_LOSSES: usize = 32;

static REGISTRY: Mutex<Registry> = Mutex::new(Registry {
    open: BTreeMap::new(),
    next_id: 0,
    losses: Vec::new(),
    is_exiting: false,
    is_reported: false,
});
static CHANGED: Condvar = Condvar::new();
/// The process that set the hook. A forked child inherits the hook, and none of our threads.
static PROCESS: OnceLock<u32> = OnceLock::new();

/// A producer or a consumer.
pub(crate) trait Closable: Send + Sync + 'static {
    /// Starts a close that takes at most `limit`, without waiting for it.
    fn start_close(&self, limit: Duration);

    /// What would be lost if the process ended now, as the object of "gave up on".
    fn unfinished(&self) -> Option<String>;
}

/// The end of the process waits for as long as this lives.
pub(crate) struct ExitGuard(Option<u64>);

struct Registry {
    open: BTreeMap<u64, Entry>,
    next_id: u64,
    /// Printed at the end, when the application's logger may be gone.
    losses: Vec<String>,
    is_exiting: bool,
    is_reported: bool,
}

#[derive(Clone)]
struct Entry {
    role: Arc<dyn Closable>,
    runtime: Runtime,
    timeout: Duration,
}

impl ExitGuard {
    pub(crate) fn new(runtime: &Runtime, timeout: Duration, role: Arc<dyn Closable>) -> Self {
        if timeout.is_zero() {
            return Self(None);
        }
        PROCESS.get_or_init(|| {
            set_hook();
            std::process::id()
        });
        let mut registry = registry();
        let id = registry.next_id;
        registry.next_id += 1;
        registry.open.insert(id, Entry { role, runtime: runtime.clone(), timeout });
        Self(Some(id))
    }

    /// Has the end of the process say that it gave up on `what`.
    pub(crate) fn note_loss(&self, what: String) {
        if self.0.is_some() {
            registry().note_loss(what);
        }
    }
}

impl Drop for ExitGuard {
    fn drop(&mut self) {
        let Some(id) = self.0 else { return };
        let entry = registry().open.remove(&id);
        CHANGED.notify_all();
        drop(entry);
    }
}

impl Registry {
    fn note_loss(&mut self, what: String) {
        match self.losses.len() {
            ..MAX_LOSSES => self.losses.push(what),
            MAX_LOSSES => self.losses.push("more than is listed here".to_owned()),
            _ => {}
        }
    }
}

/// Whether the process has begun to end.
pub(crate) fn is_exiting() -> bool {
    registry().is_exiting
}

#[allow(unsafe_code, reason = "std has no hook for the end of the process")]
fn set_hook() {
    // SAFETY: this is the signature in the C standard. The call only stores the pointer, and the
    // function that it points to cannot unwind.
    unsafe extern "C" {
        safe fn atexit(hook: extern "C" fn()) -> std::ffi::c_int;
    }
    if atexit(at_exit) != 0 {
        tracing::warn!("the end of the process cannot wait for producers and consumers");
    }
}

extern "C" fn at_exit() {
    if PROCESS.get() != Some(&std::process::id()) {
        return;
    }
    let _ = std::panic::catch_unwind(|| {
        let (start, mut registry) = (Instant::now(), registry());
        if registry.open.is_empty() && registry.losses.is_empty() {
            return;
        }
        registry.is_exiting = true;
        let limit = registry.open.values().map(|entry| entry.timeout).max();
        let closer = std::thread::Builder::new().name("ottla-exit".to_owned());
        if closer.spawn(move || close_all(start)).is_ok() {
            let limit = limit.unwrap_or(RUNTIME_PATIENCE);
            drop(CHANGED.wait_timeout_while(registry, limit, |it| !it.is_reported));
        }
    });
}

fn close_all(start: Instant) {
    let mut open = Vec::from_iter(registry().open.clone());
    open.sort_by_key(|(_, entry)| entry.timeout);
    // The last twentieth of the time is for saying what was lost, and the one before lets a close
    // that reaches its deadline name the cause.
    open.iter().for_each(|(_, entry)| entry.role.start_close(entry.timeout / 20 * 18));
    let probes = Vec::from_iter(open.iter().map(|(_, entry)| probe(&entry.runtime)));
    for ((id, entry), is_running) in open.iter().zip(probes) {
        if entry.runtime.is_driven_by_caller() && entry.role.unfinished().is_none() {
            continue;
        }
        let deadline = start + entry.timeout / 20 * 19;
        let ended = wait_for_end(*id, deadline.min(start + RUNTIME_PATIENCE))
            || (is_running.load(Relaxed) && wait_for_end(*id, deadline));
        if let Some(what) = entry.role.unfinished().filter(|_| !ended) {
            let why = match is_running.load(Relaxed) {
                true => format!("exit_timeout ({:?}) passed", entry.timeout),
                false => "the runtime that the client was given is not running".to_owned(),
            };
            registry().note_loss(format!("{what}: {why}"));
        }
    }
    let losses = std::mem::take(&mut registry().losses);
    for what in losses {
        let _ = writeln!(std::io::stderr(), "ottla: the process ends, and gave up on {what}");
    }
    registry().is_reported = true;
    CHANGED.notify_all();
}

/// Turns true once the runtime has shown that it runs tasks.
fn probe(runtime: &Runtime) -> Arc<AtomicBool> {
    let is_running = Arc::new(AtomicBool::new(!runtime.is_driven_by_caller()));
    let flag = is_running.clone();
    runtime.spawn(async move { flag.store(true, Relaxed) });
    is_running
}

/// Whether the guard was dropped by the deadline.
fn wait_for_end(id: u64, deadline: Instant) -> bool {
    let limit = deadline.saturating_duration_since(Instant::now());
    let waited = CHANGED.wait_timeout_while(registry(), limit, |it| it.open.contains_key(&id));
    waited.is_ok_and(|(_, wait)| !wait.timed_out())
}

fn registry() -> MutexGuard<'static, Registry> {
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}
