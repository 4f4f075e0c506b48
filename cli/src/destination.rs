//! Standard output, and how much of what was written to it has arrived.

use std::io::{self, Stdout, Write};
use std::time::Duration;

use tokio::time::{Instant, sleep};

/// How long a pipe's reader may take nothing before we stop waiting for it.
const READER_PATIENCE: Duration = Duration::from_secs(10);
/// A reader such as `head` takes all that is in the pipe, and only then ends.
pub(crate) const READER_EXIT: Duration = Duration::from_millis(100);
const CHECK_INTERVAL: Duration = Duration::from_millis(10);

pub(crate) struct Destination {
    stdout: Stdout,
    written: u64,
    /// If not, what is written to a closed pipe is dropped.
    needs_reader: bool,
}

impl Destination {
    pub(crate) fn new(stdout: Stdout, needs_reader: bool) -> Self {
        Self { stdout, written: 0, needs_reader }
    }

    pub(crate) fn written(&self) -> u64 {
        self.written
    }

    /// After a flush, how many of the bytes written are on disk or have been taken from the pipe.
    /// It fails as a write would if the reader has gone.
    pub(crate) fn arrived(&self) -> io::Result<u64> {
        Ok(self.written.saturating_sub(unread(&self.stdout)?))
    }

    /// Waits until all has arrived. False if a pipe's reader has stopped reading.
    pub(crate) async fn drain(&self) -> io::Result<bool> {
        let (mut arrived, mut since) = (self.arrived()?, Instant::now());
        while arrived < self.written {
            sleep(CHECK_INTERVAL).await;
            match self.arrived()? {
                more if more > arrived => (arrived, since) = (more, Instant::now()),
                _ if since.elapsed() > READER_PATIENCE => return Ok(false),
                _ => {}
            }
        }
        if self.written > 0 {
            sleep(READER_EXIT).await;
        }
        self.arrived().map(|_| true)
    }
}

impl Write for Destination {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // `Stdout` reports success for a descriptor that is not open for writing.
        #[cfg(unix)]
        let result = rustix::io::write(&self.stdout, bytes).map_err(io::Error::from);
        #[cfg(not(unix))]
        let result = self.stdout.write(bytes);
        let len = match result {
            Err(it) if it.kind() == io::ErrorKind::BrokenPipe && !self.needs_reader => bytes.len(),
            result => result?,
        };
        self.written += len as u64;
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stdout.flush()
    }
}

/// The bytes that wait in a pipe, where the system tells. A file is synced, and so has none.
#[cfg(unix)]
fn unread(stdout: &Stdout) -> io::Result<u64> {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    use rustix::fs::{FileType, fstat, fsync};
    use rustix::io::{Errno, ioctl_fionread, retry_on_intr};

    let kind = FileType::from_raw_mode(fstat(stdout)?.st_mode);
    if kind == FileType::RegularFile {
        // Some file systems cannot sync, and say so with this code.
        return match fsync(stdout) {
            Ok(()) | Err(Errno::INVAL) => Ok(0),
            Err(error) => Err(error.into()),
        };
    }
    let unread = if kind == FileType::Fifo { ioctl_fionread(stdout)? } else { 0 };
    let mut polled = [PollFd::new(stdout, PollFlags::OUT)];
    retry_on_intr(|| poll(&mut polled, Some(&Timespec::default())))?;
    match polled[0].revents().intersects(PollFlags::ERR | PollFlags::HUP) {
        true => Err(io::ErrorKind::BrokenPipe.into()),
        false => Ok(unread),
    }
}

#[cfg(not(unix))]
fn unread(_: &Stdout) -> io::Result<u64> {
    Ok(0)
}
