//! The client's only way to DNS and sockets.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::tcp::MovableTcp;

/// Opens byte streams to brokers. The default one uses DNS and TCP.
///
/// ```
/// use std::{io, pin::Pin};
/// use ottla::{Connector, Socket};
///
/// /// Reaches each broker through a port that is forwarded to this machine.
/// struct Forwarded;
///
/// impl Connector for Forwarded {
///     fn connect<'a>(
///         &'a self,
///         _host: &'a str,
///         port: u16,
///     ) -> Pin<Box<dyn Future<Output = io::Result<Box<dyn Socket>>> + Send + 'a>> {
///         Box::pin(async move {
///             let stream = tokio::net::TcpStream::connect(("127.0.0.1", port)).await?;
///             stream.set_nodelay(true)?;
///             Ok(Box::new(stream) as Box<dyn Socket>)
///         })
///     }
/// }
/// ```
pub trait Connector: Send + Sync + 'static {
    /// Connects to a bootstrap server, or to an address that a broker advertises.
    ///
    /// The future runs on the client's runtime and must not block. The client drops it at its
    /// deadline, and calls again after a failure.
    #[allow(clippy::type_complexity)]
    fn connect<'a>(
        &'a self,
        host: &'a str,
        port: u16,
    ) -> Pin<Box<dyn Future<Output = io::Result<Box<dyn Socket>>> + Send + 'a>>;
}

/// A byte stream that a [`Connector`] returns. Every suitable type implements it.
///
/// A busy one is polled on an [I/O thread](crate::ClientBuilder::io_threads). The client's runtime
/// is tokio's current one there too, so the stream can keep its timers and tasks.
pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Socket for T {}

pub(crate) struct TcpConnector;

impl Connector for TcpConnector {
    fn connect<'a>(
        &'a self,
        host: &'a str,
        port: u16,
    ) -> Pin<Box<dyn Future<Output = io::Result<Box<dyn Socket>>> + Send + 'a>> {
        Box::pin(async move {
            // Resolved on every dial, since a name may have moved.
            let addresses = tokio::net::lookup_host((host, port)).await?.collect();
            let stream = connect_to_any(addresses).await?;
            stream.set_nodelay(true)?;
            let keep_alive = socket2::TcpKeepalive::new().with_time(KEEP_ALIVE);
            socket2::SockRef::from(&stream).set_tcp_keepalive(&keep_alive)?;
            Ok(Box::new(MovableTcp::new(stream)) as Box<dyn Socket>)
        })
    }
}

/// Load balancers forget a silent connection after a few minutes, and tell neither end.
const KEEP_ALIVE: Duration = Duration::from_secs(60);

/// How long one address has to itself before the next is tried beside it (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);

async fn connect_to_any(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let mut untried = addresses.into_iter();
    let mut attempts = FuturesUnordered::new();
    let mut failure = io::Error::new(io::ErrorKind::NotFound, "the name has no address");
    loop {
        attempts.extend(untried.next().map(TcpStream::connect));
        match tokio::time::timeout(HEAD_START, attempts.next()).await {
            Ok(Some(Ok(stream))) => return Ok(stream),
            Ok(Some(Err(error))) => failure = error,
            Ok(None) => return Err(failure),
            Err(_head_start_over) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::{TcpListener, TcpSocket};

    use super::*;

    #[tokio::test]
    async fn a_dead_address_among_several_is_passed_over() {
        let not_listening = TcpSocket::new_v4().unwrap();
        not_listening.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let dead = not_listening.local_addr().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let live = listener.local_addr().unwrap();

        let stream = connect_to_any(vec![dead, live]).await.unwrap();
        assert_eq!(stream.peer_addr().unwrap(), live);
        let refused = connect_to_any(vec![dead]).await.unwrap_err();
        assert_eq!(refused.kind(), io::ErrorKind::ConnectionRefused);
    }
}
