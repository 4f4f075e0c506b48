//! A registry on loopback with three fixed schemas. It is asked only before the clock starts.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use crate::order;

pub const OLDER_AVRO_ID: u8 = 3;

/// Returns its URL.
pub fn start() -> std::io::Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}", listener.local_addr()?);
    std::thread::spawn(move || listener.incoming().flatten().try_for_each(answer));
    Ok(url)
}

fn answer(mut socket: TcpStream) -> std::io::Result<()> {
    let mut reader = BufReader::new(&socket);
    let head = Vec::from_iter(
        reader.by_ref().lines().map_while(Result::ok).take_while(|it| !it.is_empty()),
    );
    let length =
        head.iter().find_map(|it| it.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
    reader.read_exact(&mut vec![0; length.unwrap_or(0)])?;
    let (id, kind, schema) = match &head[0] {
        line if line.contains("proto") || line.contains("ids/2") => {
            (2, "PROTOBUF", order::PROTO.to_owned())
        }
        line if line.contains("ids/3") => (OLDER_AVRO_ID, "AVRO", order::older_avro()),
        _ => (1, "AVRO", order::AVRO.to_owned()),
    };
    let body = serde_json::json!({ "id": id, "version": 1, "schemaType": kind, "schema": schema })
        .to_string();
    write!(
        socket,
        "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
}
