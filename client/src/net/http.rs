//! One HTTP request on a connection of its own, for a login or a schema registry.

use std::fmt;
use std::iter::successors;
use std::pin::pin;
use std::sync::Arc;

use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HOST, HeaderValue, USER_AGENT};
use hyper::http::request::Builder;
use hyper::{Method, Request, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::connector::{Connector, Socket, TcpConnector};
use super::sasl::LoginRefused;
use super::tls::{Encryptor, Tls, explain_for};
use crate::base::error::{BoxError, Error, Result};
use crate::base::runtime::Runtime;

const MAX_REPLY: usize = 256 << 10;
/// All but RFC 3986's unreserved characters.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// It displays without its query, which may hold a secret.
#[derive(Clone)]
pub(crate) struct Endpoint {
    uri: Uri,
    tls: Option<Arc<Encryptor>>,
    ca_setting: &'static str,
}

impl Endpoint {
    /// `name` is that of the URL's setting, and `ca_setting` says where `tls` comes from.
    pub(crate) fn new(name: &str, url: &str, tls: Tls, ca_setting: &'static str) -> Result<Self> {
        let is_plain = |uri: &Uri| {
            // A port that is out of range parses as none, which would mean the usual one.
            let is_host_and_port = uri.authority().is_some_and(|it| {
                !it.as_str().contains('@') && (it.port().is_some() || it.as_str() == it.host())
            });
            is_host_and_port && matches!(uri.scheme_str(), Some("http" | "https"))
        };
        let uri = url.trim().parse().ok().filter(is_plain).ok_or_else(|| {
            Error::config(format!("{name} must read https://HOST[:PORT]/PATH, or http://..."))
        })?;
        let tls = (uri.scheme_str() == Some("https")).then(|| Encryptor::new(tls)).transpose()?;
        Ok(Self { uri, tls, ca_setting })
    }

    pub(crate) fn host(&self) -> &str {
        self.uri.host().unwrap_or_default().trim_matches(['[', ']'])
    }

    /// Whether requests cross a network unencrypted.
    pub(crate) fn is_in_the_clear(&self) -> bool {
        let is_loopback = self.host().parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback());
        self.tls.is_none() && !is_loopback && self.host() != "localhost"
    }

    /// Posts a form, or with none gets, and asks for the media type `accept`. The caller sets the
    /// deadline. No redirect is followed.
    pub(crate) async fn call(
        &self,
        runtime: &Runtime,
        accept: &str,
        authorization: Option<&str>,
        form: &[(&str, &str)],
    ) -> Result<(StatusCode, String), BoxError> {
        let request = self.request(accept, authorization, form).map_err(LoginRefused::new)?;
        self.send(runtime, &TcpConnector, request, MAX_REPLY).await
    }

    /// A fault that no retry cures is a [`LoginRefused`].
    pub(crate) async fn send(
        &self,
        runtime: &Runtime,
        connector: &dyn Connector,
        request: Request<String>,
        max_reply: usize,
    ) -> Result<(StatusCode, String), BoxError> {
        let socket = self.connect(runtime, connector).await?;
        exchange(socket, request, max_reply).await.map_err(|cause| {
            // TLS 1.3 refuses a client's certificate only after the handshake.
            let mut causes = successors(Some(&*cause as &dyn std::error::Error), |it| it.source());
            match causes.find_map(|it| explain_for(self, self.ca_setting, it.downcast_ref()?)) {
                Some(refusal) => LoginRefused::new(refusal).into(),
                None if cause.is::<LengthLimitError>() => TooLong(max_reply).into(),
                None => format!("{self} gave no reply: {cause}").into(),
            }
        })
    }

    /// A request to the URL, with `more` after its path.
    pub(crate) fn request_to(
        &self,
        more: &str,
        authorization: Option<&str>,
    ) -> Result<Builder, BoxError> {
        let target = match more {
            "" => self.uri.path_and_query().map_or("/", |it| it.as_str()).to_owned(),
            more => format!("{}{more}", self.uri.path().trim_end_matches('/')),
        };
        let mut request = Request::builder()
            .uri(target)
            .header(HOST, self.uri.authority().map_or("", |it| it.as_str()))
            .header(USER_AGENT, concat!("ottla/", env!("CARGO_PKG_VERSION")));
        if let Some(authorization) = authorization {
            let mut value = HeaderValue::from_str(authorization)?;
            value.set_sensitive(true);
            request = request.header(AUTHORIZATION, value);
        }
        Ok(request)
    }

    fn request(
        &self,
        accept: &str,
        authorization: Option<&str>,
        form: &[(&str, &str)],
    ) -> Result<Request<String>, BoxError> {
        let mut request = self.request_to("", authorization)?;
        if !form.is_empty() {
            request = request.method(Method::POST);
            request = request.header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        }
        Ok(request.header(ACCEPT, accept).body(query(form))?)
    }

    async fn connect(
        &self,
        runtime: &Runtime,
        connector: &dyn Connector,
    ) -> Result<Box<dyn Socket>, BoxError> {
        let port = self.uri.port_u16().unwrap_or(if self.tls.is_some() { 443 } else { 80 });
        let connect = async {
            let socket = connector.connect(self.host(), port).await?;
            let Some(tls) = &self.tls else { return Ok(socket) };
            tls.wrap(runtime, self.host(), socket).await
        };
        connect.await.map_err(|cause| match explain_for(self, self.ca_setting, &cause) {
            Some(refusal) => LoginRefused::new(refusal).into(),
            None => format!("cannot connect to {self}: {cause}").into(),
        })
    }
}

async fn exchange(
    socket: Box<dyn Socket>,
    request: Request<String>,
    max_reply: usize,
) -> Result<(StatusCode, String), BoxError> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
    let mut reply = pin!(async {
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = Limited::new(body, max_reply).collect().await?.to_bytes();
        Ok((head.status, String::from_utf8_lossy(&body).into_owned()))
    });
    tokio::select! {
        biased;
        reply = &mut reply => reply,
        _ = connection => reply.await,
    }
}

/// The error for a status other than 200. It is final unless the status may pass.
pub(crate) fn failure(endpoint: &Endpoint, status: StatusCode, why: &str) -> BoxError {
    let colon = if why.is_empty() { "" } else { ": " };
    let text = format!("{endpoint} answered {status}{colon}{why:.300}");
    match status.as_u16() {
        408 | 425 | 429 | 500 | 502..=504 | 506.. => text.into(),
        _ => LoginRefused::new(text).into(),
    }
}

pub(crate) fn encode(text: &str) -> impl fmt::Display {
    utf8_percent_encode(text, RESERVED)
}

pub(crate) fn query(pairs: &[(&str, &str)]) -> String {
    Vec::from_iter(pairs.iter().map(|(name, value)| format!("{name}={}", encode(value)))).join("&")
}

/// A reply that is over this many bytes.
#[derive(Debug)]
pub(crate) struct TooLong(usize);

impl fmt::Display for TooLong {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the reply is over the length limit of {} bytes", self.0)
    }
}

impl std::error::Error for TooLong {}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.uri.to_string().split('?').next().unwrap_or_default())
    }
}
