//! Asks a broker which brokers it knows, independently of the client under test.

use std::io;
use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

/// Metadata v4, which every release since 1.0 takes, for no topics.
const REQUEST: &[u8] = &[
    0, 0, 0, 15, // size
    0, 3, 0, 4, // API key and version
    0, 0, 0, 1, // correlation id
    0, 0, // empty client id
    0, 0, 0, 0, // topics
    0, // allow_auto_topic_creation
];

/// The ids of the brokers that are registered and not fenced.
pub(super) async fn live_brokers(address: SocketAddr) -> io::Result<Vec<i32>> {
    let mut socket = TcpStream::connect(address).await?;
    socket.write_all(REQUEST).await?;

    let mut reply = BufReader::new(socket.take(64 * 1024));
    reply.read_exact(&mut [0; 12]).await?; // size, correlation id, throttle time
    let mut ids = Vec::new();
    for _ in 0..reply.read_i32().await? {
        ids.push(reply.read_i32().await?);
        let host_length = reply.read_u16().await?;
        reply.read_exact(&mut vec![0; usize::from(host_length) + 4]).await?; // host, port
        let rack_length = reply.read_i16().await?;
        reply.read_exact(&mut vec![0; usize::try_from(rack_length).unwrap_or(0)]).await?;
    }
    Ok(ids)
}
