//! A relay that delays bytes without limiting how many are on their way, as distance does.
//!
//! It runs on plain threads, whose sleeps are exact and whose work is all in the kernel.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::sync_channel;
use std::thread;
use std::time::{Duration, Instant};

const CHUNK_LEN: usize = 256 << 10;
const CHUNKS_ON_THE_WAY: usize = 256;

/// Relays connections to `broker` until the process ends.
pub(crate) fn relay(listener: TcpListener, broker: SocketAddr, each_way: Duration) {
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            // The client sees its connection close, and tries again.
            let _ = TcpStream::connect(broker).and_then(|broker| {
                carry(client.try_clone()?, broker.try_clone()?, each_way)?;
                carry(broker, client, each_way)
            });
        }
    });
}

fn carry(mut from: TcpStream, mut to: TcpStream, delay: Duration) -> io::Result<()> {
    to.set_nodelay(true)?;
    let (chunks, arrivals) = sync_channel::<(Instant, Vec<u8>)>(CHUNKS_ON_THE_WAY);
    thread::spawn(move || {
        let mut buffer = vec![0; CHUNK_LEN];
        while let Ok(len @ 1..) = from.read(&mut buffer) {
            if chunks.send((Instant::now() + delay, buffer[..len].to_vec())).is_err() {
                break;
            }
        }
    });
    thread::spawn(move || {
        for (due, chunk) in arrivals {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            if to.write_all(&chunk).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    });
    Ok(())
}
