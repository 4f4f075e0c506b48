//! A web server on loopback, which gives scripted replies and keeps the requests.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::thread;

use ottla::security::rustls::crypto::ring;
use ottla::security::rustls::{ServerConfig, ServerConnection, StreamOwned};
use parking_lot::Mutex;

/// A status on which the server closes the connection and says nothing.
pub(crate) const HANG_UP: u16 = 0;

#[derive(Clone, Debug)]
pub(crate) struct Request {
    /// The method and the path.
    pub(crate) target: String,
    /// By lower-case name.
    pub(crate) headers: BTreeMap<String, String>,
    pub(crate) form: BTreeMap<String, String>,
}

/// It serves until the process ends.
pub(crate) struct Web {
    pub(crate) url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

/// From the number of earlier requests, and the request, to a status and a body.
pub(crate) trait Script: Fn(usize, &Request) -> (u16, String) + Send + 'static {}

impl<F: Fn(usize, &Request) -> (u16, String) + Send + 'static> Script for F {}

impl Web {
    pub(crate) fn start(script: impl Script) -> Self {
        Self::listen(None, script)
    }

    /// Also returns its certificate, as PEM.
    pub(crate) fn start_with_tls(script: impl Script) -> (Self, String) {
        let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let key = own.signing_key.serialize_der().try_into().unwrap();
        #[allow(deprecated, reason = "it is the only provider that the library builds")]
        let config = ServerConfig::builder_with_provider(Arc::new(ring::default_provider()));
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let config = config.with_single_cert(vec![own.cert.der().clone()], key).unwrap();
        (Self::listen(Some(Arc::new(config)), script), own.cert.pem())
    }

    pub(crate) fn requests(&self) -> Vec<Request> {
        self.requests.lock().clone()
    }

    fn listen(tls: Option<Arc<ServerConfig>>, script: impl Script) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", listener.local_addr().unwrap());
        let requests = Arc::new(Mutex::new(Vec::new()));
        let kept = requests.clone();
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                // A client is free to leave at any point.
                let _ = match tls.clone().map(|tls| ServerConnection::new(tls).unwrap()) {
                    Some(tls) => serve(StreamOwned::new(tls, socket), &script, &kept),
                    None => serve(socket, &script, &kept),
                };
            }
        });
        Self { url, requests }
    }
}

fn serve(
    mut socket: impl Read + Write,
    script: &impl Script,
    requests: &Mutex<Vec<Request>>,
) -> io::Result<()> {
    let request = read_request(BufReader::new(&mut socket))?;
    let (status, body) = script(requests.lock().len(), &request);
    requests.lock().push(request);
    if status == HANG_UP {
        return Ok(());
    }
    let reply = format!("HTTP/1.1 {status} -\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    socket.write_all(reply.as_bytes())?;
    socket.flush()
}

fn read_request(mut socket: impl BufRead) -> io::Result<Request> {
    let mut lines = socket.by_ref().lines();
    let target = lines.next().ok_or(io::ErrorKind::UnexpectedEof)??.replace(" HTTP/1.1", "");
    let header = |line: io::Result<String>| {
        line.ok()?.split_once(": ").map(|(name, it)| (name.to_ascii_lowercase(), it.to_owned()))
    };
    let headers: BTreeMap<_, _> = lines.map_while(header).collect();
    let mut body = vec![0; headers.get("content-length").map_or(0, |it| it.parse().unwrap())];
    socket.read_exact(&mut body)?;
    Ok(Request { target, headers, form: serde_urlencoded::from_bytes(&body).unwrap() })
}
