//! An HTTP service beside Kafka: its URLs, its login, and the runtime that its calls run on.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use hyper::StatusCode;
use hyper::header::{ACCEPT, CONTENT_TYPE, HeaderValue};
use percent_encoding::percent_decode_str;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::connector::{Connector, TcpConnector};
use super::http::{Endpoint, TooLong};
use super::sasl::renewing::Renewing;
use super::sasl::{Oidc, refused};
use super::tls::Tls;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::runtime::{Runtime, shut_down};
use crate::base::settings::{capped, require};
use crate::base::wall_clock;

const URL_KEY: &str = "schema.registry.url";
const CA_KEY: &str = "schema.registry.ssl.truststore.location or Tls::ca_file";

/// How requests prove who sends them. `Debug` hides its secrets.
#[derive(Clone)]
pub struct Login(Proof);

#[derive(Clone)]
enum Proof {
    Header(String),
    Oidc(Box<Oidc>),
}

impl Login {
    /// HTTP's Basic scheme.
    #[doc(alias = "basic.auth.user.info")]
    pub fn basic(user: impl AsRef<str>, password: impl AsRef<str>) -> Self {
        let pair = format!("{}:{}", user.as_ref(), password.as_ref());
        Self(Proof::Header(format!("Basic {}", BASE64.encode(pair))))
    }

    /// A fixed token, without the word `Bearer`.
    #[doc(alias = "bearer.auth.token")]
    pub fn bearer(token: impl AsRef<str>) -> Self {
        Self(Proof::Header(format!("Bearer {}", token.as_ref().trim())))
    }

    /// Tokens from an identity provider. Each is used for half its life, or until it is refused.
    pub fn oidc(oidc: Oidc) -> Self {
        Self(Proof::Oidc(Box::new(oidc)))
    }
}

/// The settings of a [`Service`].
#[derive(Clone, Default)]
#[must_use]
pub struct ServiceBuilder {
    urls: String,
    pub(crate) tls: Tls,
    login: Option<Login>,
    headers: Vec<(&'static str, String)>,
    connector: Option<Arc<dyn Connector>>,
    runtime: Option<Handle>,
    /// What was wrong with the properties.
    pub(crate) fault: Option<Error>,
}

impl ServiceBuilder {
    /// One or more URLs, with commas. One that has `USER:PASSWORD@` logs in with those, unless there is
    /// a [`login`](Self::login).
    pub fn urls(self, urls: impl Into<String>) -> Self {
        Self { urls: urls.into(), ..self }
    }

    /// For `https` URLs. Default: the system's CAs.
    pub fn tls(self, tls: Tls) -> Self {
        Self { tls, ..self }
    }

    /// Default: none.
    pub fn login(self, login: Login) -> Self {
        Self { login: Some(login), ..self }
    }

    /// Adds a header to each request, in place of an earlier one of that name.
    pub fn header(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.retain(|(other, _)| *other != name);
        self.headers.push((name, value.into()));
        self
    }

    /// Opens the sockets to the service. Default: DNS and TCP.
    pub fn connector(self, connector: impl Connector) -> Self {
        Self { connector: Some(Arc::new(connector)), ..self }
    }

    /// Where its tasks run. Default: on a thread of its own.
    pub fn runtime(self, handle: Handle) -> Self {
        Self { runtime: Some(handle), ..self }
    }

    /// Checks the settings. It sends nothing.
    pub fn build(self) -> Result<Service> {
        self.fault.map_or(Ok(()), Err)?;
        self.tls.log_doubts();
        let urls = self.urls.split(',').map(str::trim).filter(|url| !url.is_empty());
        let urls = Vec::from_iter(urls.map(split_user));
        require(!urls.is_empty(), || format!("{URL_KEY} is not set"))?;
        for (name, value) in &self.headers {
            require(HeaderValue::from_str(value).is_ok(), || {
                format!("the header {name} has a character that HTTP forbids")
            })?;
        }
        let runtime = Runtime::new(self.runtime, 0)?;
        let connector = self.connector.unwrap_or_else(|| Arc::new(TcpConnector));
        let common = Arc::new(Common { runtime, connector, headers: self.headers });
        let given = self.login.map(Credentials::new).transpose()?;
        let servers = urls.into_iter().map(|(url, own)| {
            let endpoint = Endpoint::new(URL_KEY, &url, self.tls.clone(), CA_KEY)?;
            let credentials = given.clone().or(own.map(Credentials::new).transpose()?);
            if credentials.is_some() && endpoint.is_in_the_clear() {
                tracing::warn!(
                    target: "ottla::settings",
                    "{endpoint} is not https, so its login travels in the clear"
                );
            }
            Ok(Server { endpoint, credentials, common: common.clone() })
        });
        Ok(Service { servers: servers.collect::<Result<_>>()?, runtime: common.runtime.clone() })
    }
}

fn split_user(url: &str) -> (String, Option<Login>) {
    let parts =
        url.split_once("://").and_then(|(scheme, rest)| Some((scheme, rest.rsplit_once('@')?)));
    let Some((scheme, (pair, rest))) = parts else { return (url.to_owned(), None) };
    let (user, password) = pair.split_once(':').unwrap_or((pair, ""));
    let [user, password] = [user, password].map(|it| percent_decode_str(it).decode_utf8_lossy());
    (format!("{scheme}://{rest}"), Some(Login::basic(user, password)))
}

enum Credentials {
    Header(String),
    Oidc(Box<(Oidc, Endpoint, Renewing<String>)>),
}

impl Credentials {
    fn new(login: Login) -> Result<Arc<Self>> {
        Ok(Arc::new(match login.0 {
            Proof::Header(header) => {
                require(header.bytes().all(|it| it.is_ascii_graphic() || it == b' '), || {
                    "the bearer token has a line break or a character outside ASCII".to_owned()
                })?;
                Self::Header(header)
            }
            Proof::Oidc(oidc) => {
                let endpoint = oidc.check("bearer.auth.issuer.endpoint.url", CA_KEY)?;
                Self::Oidc(Box::new((*oidc, endpoint, Renewing::new())))
            }
        }))
    }
}

/// The servers of one service. Clones share its thread and its tokens.
#[derive(Clone)]
pub struct Service {
    servers: Arc<[Server]>,
    runtime: Runtime,
}

/// One URL of a [`Service`]. It displays as that, without a password.
pub struct Server {
    endpoint: Endpoint,
    credentials: Option<Arc<Credentials>>,
    common: Arc<Common>,
}

struct Common {
    runtime: Runtime,
    connector: Arc<dyn Connector>,
    headers: Vec<(&'static str, String)>,
}

impl Service {
    /// Starts from the default settings.
    pub fn builder() -> ServiceBuilder {
        ServiceBuilder::default()
    }

    /// At least one, in the order of their URLs.
    pub fn servers(&self) -> &[Server] {
        &self.servers
    }

    /// The time on its runtime's clock, whichever thread asks.
    pub fn now(&self) -> tokio::time::Instant {
        self.runtime.now()
    }

    /// Starts `task` on the service's runtime. Any executor can await its result, and it goes on if
    /// that future is dropped.
    pub fn spawn<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &self,
        task: F,
    ) -> impl Future<Output = Result<T>> + Send + use<T, F> {
        let (done, result) = oneshot::channel();
        self.runtime.spawn(async move { drop(done.send(task.await)) });
        async { result.await.map_err(|_| shut_down("request")) }
    }
}

impl Server {
    /// Makes one request on a connection of its own, and gives the reply's status and body. Call it
    /// from a task that [`Service::spawn`] runs. `path` follows the URL's, and is already escaped.
    ///
    /// An error's kind is `Authentication` if TLS or the identity provider refuses, `Protocol` for a
    /// reply over `max_reply` bytes, and otherwise `Connection` or `Timeout`. Dropping the future closes
    /// the connection.
    pub async fn call(
        &self,
        (method, path): (&str, &str),
        (media_type, body): (&str, &str),
        max_reply: usize,
        timeout: Duration,
    ) -> Result<(u16, String)> {
        let (Common { runtime, connector, headers }, timeout) = (&*self.common, capped(timeout));
        let deadline = runtime.now() + timeout;
        let authorization = self.authorization(timeout).await?;
        let call = async {
            let request = self.endpoint.request_to(path, authorization.as_deref())?.method(method);
            let mut request =
                headers.iter().fold(request, |it, (name, value)| it.header(*name, value));
            if !body.is_empty() {
                request = request.header(CONTENT_TYPE, media_type);
            }
            let request = request.header(ACCEPT, format!("{media_type}, application/json"));
            self.endpoint
                .send(runtime, &**connector, request.body(body.to_owned())?, max_reply)
                .await
        };
        let late = || Error::timeout(format!("{self} gave no reply within {timeout:?}"), None);
        let (status, mut body) = match runtime.until(deadline, call).await.ok_or_else(late)? {
            Ok(reply) => reply,
            Err(cause) if cause.is::<TooLong>() => {
                return Err(Error::new(ErrorKind::Protocol, format!("{self}: {cause}")));
            }
            Err(cause) => return Err(refused::failure("the request failed".to_owned(), cause)),
        };
        if let Some(header) = authorization.filter(|_| !status.is_success()) {
            // Some proxies repeat what they were sent.
            body = body.replace(header.split_once(' ').map_or(&*header, |it| it.1), "<hidden>");
            if let (StatusCode::UNAUTHORIZED, Some(Credentials::Oidc(oidc))) =
                (status, self.credentials.as_deref())
            {
                oidc.2.forget(|last| *last == header).await;
            }
        }
        Ok((status.as_u16(), body))
    }

    async fn authorization(&self, patience: Duration) -> Result<Option<String>> {
        let (oidc, endpoint, last) = match self.credentials.as_deref() {
            None => return Ok(None),
            Some(Credentials::Header(header)) => return Ok(Some(header.clone())),
            Some(Credentials::Oidc(oidc)) => &**oidc,
        };
        let fetch = async {
            let token =
                oidc.fetch(endpoint, &self.common.runtime, wall_clock::now_millis()).await?;
            Ok((format!("Bearer {}", token.value.trim()), token.valid_for))
        };
        last.get("token", patience, fetch).await.map(Some)
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.endpoint.fmt(f)
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Server({self})")
    }
}

impl fmt::Debug for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Service").field(&self.servers).finish()
    }
}

impl fmt::Debug for ServiceBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServiceBuilder").finish_non_exhaustive()
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Login(<hidden>)")
    }
}
