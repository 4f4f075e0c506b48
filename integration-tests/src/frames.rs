//! Kafka's size-prefixed frames, for tests that stand between a client and a broker.

use std::io;

use bytes::Bytes;
use ottla::Socket;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// Reads a frame, and returns what follows its size.
pub async fn read_frame(socket: &mut impl Socket) -> io::Result<Bytes> {
    let mut frame = vec![0; socket.read_u32().await? as usize];
    socket.read_exact(&mut frame).await?;
    Ok(frame.into())
}

/// Writes the size and then the frame.
pub async fn write_frame(socket: &mut impl Socket, frame: &[u8]) -> io::Result<()> {
    socket.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat()).await
}
