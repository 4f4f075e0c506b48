//! The tasks of a proxy or a cluster, which end with it.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::{
    net::{TcpListener, TcpStream},
    runtime::Handle,
    task::AbortHandle,
};

use crate::Error;

/// Locks without passing on a panic: the test that caused it has failed already.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What a task is for, so that a kill or a move can end just those that it concerns.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Job {
    Listener(i32),
    Connection(i32),
    Timers,
}

pub(crate) struct Tasks {
    runtime: Handle,
    /// `None` once shut down.
    running: Mutex<Option<Vec<(Job, AbortHandle)>>>,
}

impl Tasks {
    pub(crate) fn new() -> Result<Self, Error> {
        let runtime = Handle::try_current()
            .map_err(|_| Error::new("test rigs must be started inside a tokio runtime"))?;
        Ok(Self { runtime, running: Mutex::new(Some(Vec::new())) })
    }

    pub(crate) fn runtime(&self) -> &Handle {
        &self.runtime
    }

    pub(crate) fn spawn(&self, job: Job, task: impl Future<Output = ()> + Send + 'static) {
        if let Some(running) = &mut *lock(&self.running) {
            running.retain(|(_, task)| !task.is_finished());
            running.push((job, self.runtime.spawn(task).abort_handle()));
        }
    }

    pub(crate) fn abort(&self, job: Job) {
        let running = lock(&self.running);
        running.iter().flatten().filter(|(its, _)| *its == job).for_each(|(_, task)| task.abort());
    }

    pub(crate) fn shut_down(&self) {
        lock(&self.running).take().into_iter().flatten().for_each(|(_, task)| task.abort());
    }

    /// Listens on a free loopback port, in place of the broker's earlier one.
    pub(crate) fn listen(
        &self,
        broker: i32,
        accepted: impl Fn(TcpStream) + Send + 'static,
    ) -> Result<SocketAddr, Error> {
        let bind = || -> io::Result<_> {
            let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            listener.set_nonblocking(true)?;
            let _runtime = self.runtime.enter();
            Ok((listener.local_addr()?, TcpListener::from_std(listener)?))
        };
        let (address, listener) =
            bind().map_err(|error| Error::new(format!("cannot listen on loopback: {error}")))?;
        self.abort(Job::Listener(broker));
        self.spawn(Job::Listener(broker), async move {
            loop {
                match listener.accept().await {
                    Ok((socket, _)) => {
                        // It fails only on a socket that is already dead.
                        let _ = socket.set_nodelay(true);
                        accepted(socket);
                    }
                    // Out of file descriptors, most likely: do not spin.
                    Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
                }
            }
        });
        Ok(address)
    }
}
