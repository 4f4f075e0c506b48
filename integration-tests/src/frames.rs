//! Kafka's size-prefixed frames, for tests that stand between a client and a broker.

use std::io;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use ottla::Socket;
use ottla_codec::messages::api_versions_response::ApiVersion;
use ottla_codec::newer::ApiVersionsResponse;
use ottla_codec::protocol::{Decodable, Encodable};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

type Connecting<'a> = BoxFuture<'a, io::Result<Box<dyn Socket>>>;

/// Connects a client to `serve`, through a pipe of `buffer` bytes. It gets the client's socket and
/// the broker's.
pub fn relay<'a, F: Future<Output = io::Result<()>> + Send + 'static>(
    broker: Connecting<'a>,
    buffer: usize,
    serve: impl FnOnce(Box<dyn Socket>, Box<dyn Socket>) -> F + Send + 'a,
) -> Connecting<'a> {
    Box::pin(async move {
        let (near, far) = tokio::io::duplex(buffer);
        tokio::spawn(serve(Box::new(far), broker.await?));
        Ok(Box::new(near) as _)
    })
}

/// Passes a request on, and returns the reply.
pub async fn forward(broker: &mut impl Socket, request: &[u8]) -> io::Result<Vec<u8>> {
    write_frame(broker, request).await?;
    Ok(read_frame(broker).await?.into())
}

/// Adds API keys, each with its newest version, to a reply to ApiVersions.
pub fn offer(reply: &mut Vec<u8>, version: i16, apis: &[(i16, i16)]) {
    let mut versions = ApiVersionsResponse::decode(&mut &reply.split_off(4)[..], version).unwrap();
    let entry =
        |&(key, newest): &_| ApiVersion::default().with_api_key(key).with_max_version(newest);
    versions.0.api_keys.extend(apis.iter().map(entry));
    versions.encode(reply, version).unwrap();
}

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
