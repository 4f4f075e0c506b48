//! Sleeping until the rest of a reply has come.
//!
//! A broker writes a fetch's reply partition by partition, and each piece would wake us. So the
//! reader says how many bytes it lacks, and a socket that must wait passes that on to the kernel as
//! its low-water mark. The figure goes by a thread-local, since TLS may lie between the two.

use std::cell::Cell;
use std::io;

use tokio::net::TcpStream;

/// A higher mark makes Linux fix the socket's window, and large replies then come more slowly.
const HIGHEST: usize = 48 << 10;

thread_local! {
    static LACKING: Cell<usize> = const { Cell::new(0) };
}

/// Runs `read`, which is of no use until at least `bytes` more have come over the network.
pub(super) fn lacking<T>(bytes: usize, read: impl FnOnce() -> T) -> T {
    LACKING.set(bytes);
    let result = read();
    LACKING.set(0);
    result
}

/// One socket's mark.
pub(super) struct LowWater(usize);

impl LowWater {
    pub(super) const LOWEST: Self = Self(1);

    pub(super) fn is_raised(&self) -> bool {
        self.0 > 1
    }

    /// Call it before a read. Some kernels wake nobody for bytes that came under a higher mark.
    pub(super) fn lower(&mut self, stream: &TcpStream) -> io::Result<()> {
        self.set(stream, 1)
    }

    /// Call it when the socket has nothing to read.
    pub(super) fn wait(&mut self, stream: &TcpStream) -> io::Result<()> {
        match LACKING.get().clamp(1, HIGHEST) {
            // Without the option, there are only more wake-ups.
            bytes if bytes > self.0 => self.set(stream, bytes).or(Ok(())),
            bytes => self.set(stream, bytes),
        }
    }

    fn set(&mut self, stream: &TcpStream, bytes: usize) -> io::Result<()> {
        if bytes != self.0 {
            set_option(stream, bytes)?;
            self.0 = bytes;
        }
        Ok(())
    }
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code, reason = "docs/performance.md has the gain")]
fn set_option(stream: &TcpStream, bytes: usize) -> io::Result<()> {
    use std::os::fd::AsRawFd;

    let value = bytes as libc::c_int;
    let (socket, len) = (stream.as_raw_fd(), size_of_val(&value) as libc::socklen_t);
    // SAFETY: `stream` keeps the descriptor open, and the call reads `len` bytes of `value`.
    let status = unsafe {
        libc::setsockopt(
            socket,
            libc::SOL_SOCKET,
            libc::SO_RCVLOWAT,
            (&raw const value).cast(),
            len,
        )
    };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

#[cfg(not(target_os = "linux"))]
fn set_option(_: &TcpStream, _: usize) -> io::Result<()> {
    Ok(())
}
