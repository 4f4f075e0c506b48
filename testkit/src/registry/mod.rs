//! A schema registry inside the test's process.
//!
//! A request passes from [`server`] (connections and faults) through [`routes`] (the REST API) to
//! [`store`] (subjects and versions). [`schema`] parses and compares the three formats.

mod level;
mod refusal;
mod routes;
mod schema;
mod server;
mod store;

use std::fmt;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::StatusCode;
use ottla::Connector;
pub use schema::SchemaFormat;
use server::{Login, MemoryConnector, Server};
use store::Submission;
use tokio::net::TcpListener;

use crate::Error;

/// A schema registry inside the test's process, which speaks Confluent's REST API.
///
/// Dropping it closes its port and its connections.
///
/// ```
/// use ottla_testkit::{SchemaFormat, SchemaRegistry};
///
/// # #[tokio::main]
/// # async fn main() -> Result<(), ottla_testkit::Error> {
/// let registry = SchemaRegistry::start().await?;
/// assert!(registry.url().starts_with("http://127.0.0.1:"));
///
/// assert_eq!(registry.register("counts-value", SchemaFormat::Avro, r#""long""#)?, 1);
/// // An `int` cannot hold every `long` that is in the topic already.
/// assert!(registry.register("counts-value", SchemaFormat::Avro, r#""int""#).is_err());
/// # Ok(())
/// # }
/// ```
///
/// # Compatibility
///
/// The level is `BACKWARD` until a request to `/config` sets another.
///
/// | Format | Refused | Limits |
/// |---|---|---|
/// | Avro | What the specification's schema resolution cannot read | |
/// | Protobuf | Another package. A message, a required field or a field of a `oneof` that is gone. A new required field. A field whose type has another encoding or name. A number that becomes or stops being `repeated`. Old fields that come to share a `oneof` | Imported files are not compared |
/// | JSON Schema | Narrowing by `type`, `enum`, `const`, bounds, `required`, `properties`, `additionalProperties`, `items`, `anyOf` or `oneOf`. That includes a new property of an object that allowed any | Other assertions may only stay as they are or go. `$ref` knows JSON pointers and references' names, and no `$id` or anchor |
///
/// # Unlike Confluent's server
///
/// - A schema comes back as it was first sent, unless a request has `format=serialized`.
/// - `normalize` changes nothing. White space and the order of JSON keys never make a new schema.
///   Nor do comments and custom options in Protobuf.
/// - These need no reference: `google/protobuf/`, Confluent's `meta.proto` and `decimal.proto`,
///   and of `google/type/` only `date`, `latlng`, `money` and `timeofday`.
/// - The messages of a compatibility check have other words.
/// - There are no contexts, modes, metadata, rules or paging.
pub struct SchemaRegistry {
    server: Arc<Server>,
    url: String,
}

impl SchemaRegistry {
    /// Listens on a free port of 127.0.0.1, with tasks of the current runtime.
    ///
    /// Dropping the future leaves nothing behind.
    pub async fn start() -> Result<Self, Error> {
        let failed = |error| Error::new(format!("cannot listen on 127.0.0.1: {error}"));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(failed)?;
        let url = format!("http://{}", listener.local_addr().map_err(failed)?);
        let server = Arc::<Server>::default();
        server.listen(listener);
        Ok(Self { server, url })
    }

    /// A registry with no socket, which only its [`connector`](Self::connector) reaches.
    pub fn in_memory() -> Self {
        Self { server: Arc::default(), url: "http://schema-registry.invalid:8081".into() }
    }

    /// The value for `schema.registry.url`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Connects to this registry, whatever the address, through pipes in memory.
    ///
    /// Tasks of the connecting runtime serve them, so they work in tokio's paused time.
    pub fn connector(&self) -> impl Connector + use<> {
        MemoryConnector(self.server.clone())
    }

    /// Registers a schema that has no references, and returns its id.
    ///
    /// It fails if the schema is invalid or incompatible. Faults and logins do not apply.
    pub fn register(&self, subject: &str, format: SchemaFormat, text: &str) -> Result<u32, Error> {
        let submission = Submission { format, text: text.into(), references: Vec::new() };
        match self.server.store().register(subject, submission) {
            Ok(version) => Ok(version.id),
            Err(refusal) => Err(Error::new(refusal.message)),
        }
    }

    /// Closes every connection, and each new one until [`come_back`](Self::come_back).
    pub fn go_down(&self) {
        self.server.controls().up.cancel();
    }

    /// Serves again, at the same address and with the same schemas.
    pub fn come_back(&self) {
        self.server.come_back();
    }

    /// Answers the next `count` requests with this status, and does nothing that they ask.
    ///
    /// It replaces the failures that an earlier call has left.
    ///
    /// # Panics
    ///
    /// If the status is not from 200 to 999.
    #[track_caller]
    pub fn fail_next(&self, count: usize, http_status: u16) {
        let status = StatusCode::from_u16(http_status).ok().filter(|s| !s.is_informational());
        let status = status.expect("the status of an HTTP answer is from 200 to 999");
        self.server.controls().failures = (count, status);
    }

    /// Holds back each answer from now on. The request itself takes effect at once.
    pub fn delay(&self, delay: Duration) {
        self.server.controls().delay = delay;
    }

    /// Answers 401 to requests without this user and password. It replaces any earlier login.
    pub fn require_basic(&self, user: &str, password: &str) {
        let credentials = BASE64_STANDARD.encode(format!("{user}:{password}"));
        self.server.controls().login = Some(Login { scheme: "Basic", credentials });
    }

    /// Answers 401 to requests without this token. It replaces any earlier login.
    pub fn require_bearer(&self, token: &str) {
        self.server.controls().login = Some(Login { scheme: "Bearer", credentials: token.into() });
    }

    /// Every request so far, failed ones too, such as `GET /schemas/ids/1`.
    ///
    /// The path and any query are as they were sent.
    pub fn requests(&self) -> Vec<String> {
        self.server.controls().requests.clone()
    }
}

impl Drop for SchemaRegistry {
    fn drop(&mut self) {
        self.server.stop();
    }
}

impl fmt::Debug for SchemaRegistry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SchemaRegistry").field("url", &self.url).finish_non_exhaustive()
    }
}
