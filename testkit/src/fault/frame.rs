//! Kafka's frames, from the broker's side. A frame here always includes its length prefix.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use ottla_codec::{
    decode_guarded,
    messages::{RequestHeader, ResponseHeader},
    protocol::{Decodable, HeaderVersion},
};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::{Api, Arrival};

pub(crate) const PREFIX: usize = 4;
/// The default of `socket.request.max.bytes`.
pub(crate) const MAX_REQUEST: usize = 100 << 20;

/// Reads one frame. Cancelling it loses nothing: a partial frame stays in `buffer`.
pub(crate) async fn read(
    socket: &mut (impl AsyncRead + Unpin),
    buffer: &mut BytesMut,
    max: usize,
) -> io::Result<Bytes> {
    loop {
        if let Some(prefix) = buffer.first_chunk() {
            let length = u32::from_be_bytes(*prefix) as usize;
            if length > max {
                return Err(invalid(format!(
                    "a frame of {length} bytes is above the limit of {max}"
                )));
            }
            if buffer.len() >= PREFIX + length {
                return Ok(buffer.split_to(PREFIX + length).freeze());
            }
        }
        buffer.reserve(4096);
        if socket.read_buf(buffer).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
}

/// Reads the fields that every version of the request header starts with.
pub(crate) fn peek(broker: i32, frame: &[u8]) -> io::Result<Arrival> {
    let mut rest = &frame[PREFIX..];
    let api = Api::from_key(rest.try_get_i16()?);
    let version = rest.try_get_i16()?;
    let correlation_id = rest.try_get_i32()?;
    let length = rest.try_get_i16()?.max(0) as usize;
    let client_id = rest.get(..length).ok_or_else(|| invalid("the client id is cut off"))?;
    let client_id = String::from_utf8_lossy(client_id).into_owned();
    Ok(Arrival { number: 0, broker, api, version, correlation_id, client_id })
}

pub(crate) fn decode_request<M: Decodable + HeaderVersion>(
    frame: &Bytes,
    version: i16,
) -> io::Result<M> {
    let header = M::header_version(version);
    decode::<RequestHeader, M>(frame, header, version, header >= 2)
}

pub(crate) fn decode_reply<M: Decodable + HeaderVersion>(
    frame: &Bytes,
    version: i16,
) -> io::Result<M> {
    let header = M::header_version(version);
    decode::<ResponseHeader, M>(frame, header, version, header >= 1)
}

fn decode<H: Decodable, M: Decodable>(
    frame: &Bytes,
    header: i16,
    version: i16,
    flexible: bool,
) -> io::Result<M> {
    let mut rest = frame.slice(PREFIX..);
    // Headers hold no array, so they need no guard.
    H::decode(&mut rest, header).map_err(invalid)?;
    decode_guarded(&mut rest, version, flexible).map_err(invalid)
}

pub(crate) fn invalid(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}
