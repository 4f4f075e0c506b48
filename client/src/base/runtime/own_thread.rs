//! A thread that drives a runtime of its own.

use std::cell::OnceCell;
use std::io;
use std::thread::{self, ThreadId};

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::oneshot;

thread_local! {
    static CURRENT: OnceCell<(ThreadId, Handle)> = const { OnceCell::new() };
}

/// Dropping it ends the thread, and with it the tasks that are left.
pub(crate) struct OwnThread {
    handle: Handle,
    _stop: oneshot::Sender<()>,
}

impl OwnThread {
    /// Does not wait for the thread to run.
    pub(crate) fn start(name: &str) -> io::Result<Self> {
        let mut builder = Builder::new_current_thread();
        let runtime = builder.enable_io().enable_time().thread_name("ottla-job").build()?;
        let (handle, runtime) = (runtime.handle().clone(), EndsInBackground(Some(runtime)));
        let (stop, stopped) = oneshot::channel();
        thread::Builder::new().name(name.to_owned()).spawn(move || runtime.run_until(stopped))?;
        Ok(Self { handle, _stop: stop })
    }

    pub(crate) fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Calls `look` with the calling thread and its runtime, if that thread is one of these.
    pub(crate) fn with_current<T>(look: impl FnOnce(ThreadId, &Handle) -> T) -> Option<T> {
        CURRENT.with(|current| current.get().map(|(id, handle)| look(*id, handle)))
    }
}

/// If the thread cannot start, this is dropped in async code, where a bare runtime would panic.
struct EndsInBackground(Option<Runtime>);

impl EndsInBackground {
    fn run_until(self, stopped: oneshot::Receiver<()>) {
        let Some(runtime) = &self.0 else { return };
        CURRENT
            .with(|current| current.set((thread::current().id(), runtime.handle().clone())).ok());
        let _ = runtime.block_on(stopped);
    }
}

impl Drop for EndsInBackground {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
