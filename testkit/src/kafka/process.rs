//! A program that runs on a host.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};
use tokio::sync::watch;
use tokio::time::timeout;

use super::background;
use super::host::{Host, Pipes, Reader};
use crate::Error;

/// How far a program's output may run ahead of its reader.
const UNREAD_BYTES: usize = 64 << 20;
const MAX_OUTPUT_BYTES: u64 = 1 << 30;
const STDERR_TAIL_BYTES: usize = 16 << 10;
/// For what takes milliseconds, unless the machine or its container engine is stuck.
pub(super) const CHORE_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) type Stdout = BufReader<DuplexStream>;

/// What to run.
pub(super) struct Program {
    /// What errors call it.
    pub(super) name: String,
    pub(super) argv: Vec<String>,
    pub(super) stdin: Vec<u8>,
}

impl Program {
    pub(super) fn new(name: impl Into<String>, argv: Vec<String>) -> Self {
        Self { name: name.into(), argv, stdin: Vec::new() }
    }

    /// A shell script, with its arguments as `$1` and so on.
    pub(super) fn script(name: impl Into<String>, script: &str, args: &[&str]) -> Self {
        let argv = ["/bin/sh", "-c", script, "sh"].into_iter().chain(args.iter().copied());
        Self::new(name, argv.map(String::from).collect())
    }

    /// Writes a file, and any folders above it.
    pub(super) fn write_file(path: &str, content: Vec<u8>) -> Self {
        let script = r#"mkdir -p "$(dirname "$1")" && cat > "$1""#;
        Self { stdin: content, ..Self::script(format!("writing {path:?}"), script, &[path]) }
    }

    /// Runs to a successful end and returns the standard output.
    pub(super) async fn output(self, host: &Arc<Host>, limit: Duration) -> Result<Vec<u8>, Error> {
        let (process, stdout) = self.spawn(host).await?;
        let output = process.finish(stdout, limit).await?;
        process.succeeded(&[0])?;
        Ok(output)
    }

    pub(super) async fn spawn(self, host: &Arc<Host>) -> Result<(Process, Stdout), Error> {
        let Self { name, argv, stdin: input } = self;
        // A container engine tells neither the process id nor how to signal it, so the shell does.
        let announced = ["/bin/sh", "-c", r#"echo $$; exec "$@""#, "sh"].map(String::from);
        let start = async {
            let pipes = host.spawn(announced.into_iter().chain(argv).collect()).await?;
            let Pipes { mut stdin, mut stdout, stderr, exit } = pipes;

            let (mut buffer, reader) = tokio::io::duplex(UNREAD_BYTES);
            let (report_exit, status) = watch::channel(None);
            let tail = Arc::default();
            let read_stderr = keep_tail(stderr, Arc::clone(&tail));
            // A program is free to end without reading its input.
            tokio::spawn(async move {
                let _ = stdin.write_all(&input).await;
                let _ = stdin.shutdown().await;
            });
            tokio::spawn(async move {
                let _ = tokio::io::copy(&mut stdout, &mut buffer).await;
                drop(buffer);
                let _ = tokio::io::copy(&mut stdout, &mut tokio::io::sink()).await;
            });
            tokio::spawn(async move {
                report_exit.send_replace(Some(tokio::join!(exit, read_stderr).0));
            });

            let mut reader = BufReader::new(reader);
            let mut line = String::new();
            let _ = reader.read_line(&mut line).await;
            let pid = line.trim().parse().map_err(|_| Error::new(format!("no shell: {line:?}")))?;
            Ok((Process { name: name.clone(), host: host.clone(), pid, status, tail }, reader))
        };
        let started = timeout(CHORE_TIMEOUT, start).await;
        started
            .unwrap_or_else(|_| Err(Error::new("timed out")))
            .map_err(|error| error.context(format!("cannot start {name}")))
    }
}

/// A started program. Dropping it kills it.
pub(super) struct Process {
    name: String,
    host: Arc<Host>,
    pid: u32,
    status: watch::Receiver<Option<Result<i64, Error>>>,
    tail: Arc<Mutex<VecDeque<u8>>>,
}

impl Process {
    pub(super) fn has_ended(&self) -> bool {
        self.status.borrow().is_some()
    }

    /// Sends a signal, by its name without `SIG`.
    pub(super) async fn signal(&self, signal: &str) -> Result<(), Error> {
        if self.has_ended() {
            return Ok(());
        }
        send_signal(&self.host, self.pid, signal).await
    }

    pub(super) async fn wait(&self, limit: Duration) -> Result<(), Error> {
        let mut status = self.status.clone();
        match timeout(limit, status.wait_for(Option::is_some)).await {
            Ok(_) => Ok(()),
            Err(_) => Err(self.error(&format!("did not end within {limit:?}"))),
        }
    }

    /// Reads the rest of the output and waits for the end.
    pub(super) async fn finish(&self, stdout: Stdout, limit: Duration) -> Result<Vec<u8>, Error> {
        let read = async {
            let mut output = Vec::new();
            match stdout.take(MAX_OUTPUT_BYTES + 1).read_to_end(&mut output).await {
                Ok(length) if length as u64 <= MAX_OUTPUT_BYTES => Ok(output),
                Ok(_) => Err(self.error("wrote more than 1 GiB")),
                Err(error) => Err(self.error(&format!("could not be read: {error}"))),
            }
        };
        let late = |_| self.error(&format!("did not end within {limit:?}"));
        let read = async { timeout(limit, read).await.map_err(late)? };
        Ok(tokio::try_join!(read, self.wait(limit))?.0)
    }

    /// Whether it has ended with one of these exit statuses.
    pub(super) fn succeeded(&self, good: &[i64]) -> Result<(), Error> {
        match &*self.status.borrow() {
            Some(Ok(status)) if good.contains(status) => Ok(()),
            Some(Ok(status)) => Err(self.error(&format!("ended with status {status}"))),
            Some(Err(error)) => Err(self.error(&format!("was lost: {error}"))),
            None => Err(self.error("is still running")),
        }
    }

    /// An error about this program, with the end of its standard error.
    pub(super) fn error(&self, what: &str) -> Error {
        let mut tail = self.tail.lock().unwrap_or_else(|poison| poison.into_inner());
        // Maven resets the terminal's colours even in batch mode.
        let mut tail = String::from_utf8_lossy(tail.make_contiguous()).replace("\x1b[0m", "");
        tail.retain(|c| !c.is_control() || c == '\n' || c == '\t');
        Error::new(format!("{} {what}\n{tail}", self.name).trim_end())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if !self.has_ended() && !self.host.is_closed() {
            let (host, pid) = (self.host.clone(), self.pid);
            background::spawn(async move { send_signal(&host, pid, "KILL").await });
        }
    }
}

async fn send_signal(host: &Host, pid: u32, signal: &str) -> Result<(), Error> {
    // `kill` fails when the process has just ended, which the caller sees for itself.
    let script = format!("kill -s {signal} {pid} 2>/dev/null");
    let send = async { host.spawn(vec!["/bin/sh".into(), "-c".into(), script]).await?.exit.await };
    match timeout(CHORE_TIMEOUT, send).await {
        Ok(status) => status.map(drop),
        Err(_) => Err(Error::new(format!("sending SIG{signal} timed out"))),
    }
}

async fn keep_tail(mut stderr: Reader, tail: Arc<Mutex<VecDeque<u8>>>) {
    let mut chunk = vec![0; 4096];
    while let Ok(length @ 1..) = stderr.read(&mut chunk).await {
        let mut tail = tail.lock().unwrap_or_else(|poison| poison.into_inner());
        tail.extend(&chunk[..length]);
        let excess = tail.len().saturating_sub(STDERR_TAIL_BYTES);
        tail.drain(..excess);
    }
}
