//! Connections, logins and faults.

use std::convert::Infallible;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue, WWW_AUTHENTICATE};
use hyper::http::request::Parts;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use ottla::{Connector, Socket};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::refusal::Refusal;
use super::routes;
use super::store::Store;

const MAX_BODY_BYTES: usize = 8 << 20;
const PIPE_BYTES: usize = 64 << 10;

pub(super) struct Server {
    store: Mutex<Store>,
    controls: Mutex<Controls>,
    running: CancellationToken,
}

/// What the test has asked for, and what it can inspect.
#[derive(Default)]
pub(super) struct Controls {
    /// Connections live until this is cancelled. It is a child of `running`.
    pub(super) up: CancellationToken,
    pub(super) failures: (usize, StatusCode),
    pub(super) delay: Duration,
    pub(super) login: Option<Login>,
    pub(super) requests: Vec<String>,
}

/// The two words of an `Authorization` header.
pub(super) struct Login {
    pub(super) scheme: &'static str,
    pub(super) credentials: String,
}

impl Default for Server {
    fn default() -> Self {
        let running = CancellationToken::new();
        let controls = Controls { up: running.child_token(), ..Controls::default() };
        Self { store: Mutex::default(), controls: Mutex::new(controls), running }
    }
}

impl Server {
    pub(super) fn store(&self) -> MutexGuard<'_, Store> {
        self.store.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn controls(&self) -> MutexGuard<'_, Controls> {
        self.controls.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn come_back(&self) {
        let mut controls = self.controls();
        if controls.up.is_cancelled() {
            controls.up = self.running.child_token();
        }
    }

    pub(super) fn stop(&self) {
        self.running.cancel();
    }

    /// Keeps the port while the registry is down, so that nothing else can take it.
    pub(super) fn listen(self: &Arc<Self>, listener: TcpListener) {
        let server = self.clone();
        tokio::spawn(self.running.clone().run_until_cancelled_owned(async move {
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => {
                        let _ = stream.set_nodelay(true);
                        let _ = server.serve(stream);
                    }
                    // The process may be out of file descriptors for a moment.
                    Err(_) => sleep(Duration::from_millis(10)).await,
                }
            }
        }));
    }

    fn serve(self: &Arc<Self>, socket: impl Socket) -> io::Result<()> {
        let up = self.controls().up.clone();
        if up.is_cancelled() {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        let server = self.clone();
        let service = service_fn(move |request| server.clone().answer(request));
        let connection = http1::Builder::new().serve_connection(TokioIo::new(socket), service);
        tokio::spawn(async move {
            tokio::select! {
                // A request that is sent after `go_down` must find no answer.
                biased;
                () = up.cancelled() => {}
                _ = connection => {}
            }
        });
        Ok(())
    }

    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<Full<Bytes>>, Infallible> {
        let (head, body) = request.into_parts();
        let body = Limited::new(body, MAX_BODY_BYTES).collect().await;
        let admitted = self.controls().admit(&head);
        let outcome = admitted.and_then(|()| match body {
            Ok(body) => routes::answer(&mut self.store(), &head, &body.to_bytes()),
            Err(error) => Err(Refusal::new(413, format!("Cannot read the body: {error}"))),
        });
        let (status, body) = match outcome {
            Ok(body) => (StatusCode::OK, body),
            Err(refusal) => {
                (refusal.status(), json!({"error_code": refusal.code, "message": refusal.message}))
            }
        };

        let mut response = Response::new(Full::from(body.to_string()));
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(routes::MEDIA_TYPE));
        let delay = {
            let controls = self.controls();
            if let (StatusCode::UNAUTHORIZED, Some(login)) = (status, &controls.login) {
                headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static(login.scheme));
            }
            controls.delay
        };
        if !delay.is_zero() {
            sleep(delay).await;
        }
        Ok(response)
    }
}

impl Controls {
    fn admit(&mut self, head: &Parts) -> Result<(), Refusal> {
        self.requests.push(format!("{} {}", head.method, head.uri));
        if let (left @ 1.., status) = &mut self.failures {
            *left -= 1;
            return Err(Refusal::new(status.as_u16().into(), "The test asked for this failure"));
        }
        let Some(login) = &self.login else { return Ok(()) };
        let given = head.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        match given.and_then(|value| value.split_once(' ')) {
            Some((scheme, credentials))
                if scheme.eq_ignore_ascii_case(login.scheme)
                    && credentials == login.credentials =>
            {
                Ok(())
            }
            _ => Err(Refusal::new(401, "Unauthorized")),
        }
    }
}

pub(super) struct MemoryConnector(pub(super) Arc<Server>);

impl Connector for MemoryConnector {
    fn connect<'a>(&'a self, _: &'a str, _: u16) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        Box::pin(async move {
            let (client, server) = tokio::io::duplex(PIPE_BYTES);
            self.0.serve(server)?;
            Ok(Box::new(client) as Box<dyn Socket>)
        })
    }
}
