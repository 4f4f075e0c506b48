//! The proxy's side of a connection to a broker.

use std::{
    collections::BTreeMap,
    future::pending,
    io,
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use bytes::{Bytes, BytesMut};
use ottla_codec::messages::ProduceRequest;
use tokio::{io::AsyncWriteExt, net::TcpStream};

use crate::{
    Api,
    fault::{
        Arrival, frame,
        link::{Reply, Upstream},
    },
};

/// Where each broker really listens.
pub(super) type Targets = Arc<Mutex<BTreeMap<i32, SocketAddr>>>;

/// Has one request out at a time. A broker handles a connection that way too, so a client that
/// pipelines sees no difference.
pub(super) struct BrokerConnection {
    address: SocketAddr,
    /// Opened for the first request.
    socket: Option<TcpStream>,
    buffer: BytesMut,
}

impl BrokerConnection {
    pub(super) fn new(address: SocketAddr) -> Self {
        Self { address, socket: None, buffer: BytesMut::new() }
    }
}

impl Upstream for BrokerConnection {
    async fn call(&mut self, request: &Arrival, frame: Bytes) -> io::Result<Reply> {
        let socket = match &mut self.socket {
            Some(socket) => socket,
            unopened => {
                let socket = unopened.insert(TcpStream::connect(self.address).await?);
                socket.set_nodelay(true)?;
                socket
            }
        };
        socket.write_all(&frame).await?;
        let decode = || frame::decode_request::<ProduceRequest>(&frame, request.version);
        if request.api == Api::Produce && decode().is_ok_and(|produce| produce.acks == 0) {
            return Ok(Reply::default());
        }
        let frame = frame::read(socket, &mut self.buffer, i32::MAX as usize).await?;
        Ok(Reply { frame: Some(frame), ..Reply::default() })
    }

    async fn closed(&mut self) {
        match &self.socket {
            // A broker never speaks unasked, so whatever comes is the end.
            Some(socket) => drop(socket.peek(&mut [0]).await),
            None => pending().await,
        }
    }
}
