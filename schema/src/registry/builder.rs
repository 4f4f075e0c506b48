//! The settings of a registry's client.

use std::sync::Arc;
use std::time::Duration;

use ottla::http::{Login, ServiceBuilder};
use ottla::security::Tls;
use ottla::{Connector, Properties};

use super::transport::{Patience, Transport};
use super::{Inner, Registry};
use crate::cache::Cache;
use crate::error::{Error, Result};

/// Which subject a writer's schema is under.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "SubjectNameStrategy")]
pub enum Subject {
    /// `TOPIC-key` or `TOPIC-value`.
    #[default]
    Topic,
    /// The full name of the Avro record or the Protobuf message, or the JSON Schema's title.
    Record,
    /// `TOPIC-NAME`, with that name.
    TopicRecord,
    /// This one.
    Named(String),
}

/// How keys or values find their schema's id, and where it goes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Writing {
    pub(crate) subject: Subject,
    pub(crate) registers: bool,
    pub(crate) uses_latest: bool,
    pub(crate) has_id_in_header: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    /// For values, and for keys.
    pub(crate) writing: [Writing; 2],
    pub(crate) validates_json: bool,
    pub(crate) capacity: usize,
    pub(super) normalizes: bool,
}

/// The settings of a [`Registry`].
///
/// ```no_run
/// use ottla_schema::{Login, Registry};
///
/// # async fn run(secret: String) -> ottla::Result<()> {
/// let properties = ottla::Properties::from_file("client.properties")?;
/// let from_file = Registry::builder().properties(&properties).build().await?;
///
/// let by_hand = Registry::builder().urls("https://registry.example").login(Login::basic("key", secret));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct RegistryBuilder {
    service: ServiceBuilder,
    settings: Settings,
    patience: Patience,
    is_in_background: bool,
}

impl Default for RegistryBuilder {
    fn default() -> Self {
        let writing = Default::default();
        Self {
            service: ServiceBuilder::default(),
            settings: Settings {
                writing,
                validates_json: false,
                capacity: 1000,
                normalizes: false,
            },
            patience: Patience {
                timeout: Duration::from_secs(10),
                retries: 3,
                first_wait: Duration::from_millis(250),
                max_wait: Duration::from_secs(5),
            },
            is_in_background: false,
        }
    }
}

impl RegistryBuilder {
    /// One or more URLs of the same registry, with commas. A call starts with the one that last answered.
    #[doc(alias = "schema.registry.url")]
    pub fn urls(self, urls: impl Into<String>) -> Self {
        Self { service: self.service.urls(urls), ..self }
    }

    /// Default: none, or the `USER:PASSWORD@` of a URL.
    pub fn login(self, login: Login) -> Self {
        Self { service: self.service.login(login), ..self }
    }

    /// For `https` URLs. Default: the system's CAs.
    pub fn tls(self, tls: Tls) -> Self {
        Self { service: self.service.tls(tls), ..self }
    }

    /// Adds a header to each request, such as Confluent Cloud's `target-sr-cluster`.
    pub fn header(self, name: &'static str, value: impl Into<String>) -> Self {
        Self { service: self.service.header(name, value), ..self }
    }

    /// Opens the sockets to the registry. Default: DNS and TCP.
    pub fn connector(self, connector: impl Connector) -> Self {
        Self { service: self.service.connector(connector), ..self }
    }

    /// Where its requests run, as for a test in paused time. Default: on a thread of its own.
    pub fn runtime(self, handle: tokio::runtime::Handle) -> Self {
        Self { service: self.service.runtime(handle), ..self }
    }

    /// The limit of one request, with its connection. Default: 10 s.
    #[doc(alias = "http.read.timeout.ms")]
    pub fn request_timeout(mut self, limit: Duration) -> Self {
        self.patience.timeout = limit;
        self
    }

    /// How often a call tries all URLs again. Default: 3. A format that waits for a schema makes one
    /// call after another.
    #[doc(alias = "max.retries")]
    pub fn retries(mut self, retries: u32) -> Self {
        self.patience.retries = retries;
        self
    }

    /// The wait before the first retry, which doubles up to `max`. Default: 250 ms and 5 s.
    #[doc(alias = "retries.wait.ms", alias = "retries.max.wait.ms")]
    pub fn retry_backoff(mut self, first: Duration, max: Duration) -> Self {
        (self.patience.first_wait, self.patience.max_wait) = (first, max);
        self
    }

    /// How many schemas, or topics of a writer, each cache keeps. Default: 1000, within 16 MiB of text.
    #[doc(alias = "max.schemas.per.subject")]
    pub fn cache_capacity(mut self, schemas: usize) -> Self {
        self.settings.capacity = schemas;
        self
    }

    /// Whether the registry normalizes schemas before it compares them. Default: false.
    #[doc(alias = "normalize.schemas")]
    pub fn normalize(mut self, normalize: bool) -> Self {
        self.settings.normalizes = normalize;
        self
    }

    /// Whether [`build`](Self::build) skips its check, so that a program starts while the registry is
    /// down. A wrong URL or login then shows only in the log. Default: false.
    #[doc(alias = "bootstrap.in.background")]
    pub fn connect_in_background(self, is_in_background: bool) -> Self {
        Self { is_in_background, ..self }
    }

    /// Takes Confluent's keys, for this client and as the defaults of its formats.
    pub fn properties(mut self, keys: &Properties) -> Self {
        let flag = |key: &str, old: bool| keys.get(key).map_or(old, |it| it == "true");
        let number = |key: &str| keys.get(&format!("schema.registry.{key}"))?.parse::<f64>().ok();
        let time = |key: &str| number(key).map(|millis| Duration::from_millis(millis as u64));
        let (settings, patience) = (&mut self.settings, &mut self.patience);
        for (part, writing) in ["value", "key"].into_iter().zip(&mut settings.writing) {
            writing.registers = flag("auto.register.schemas", writing.registers);
            writing.uses_latest = flag("use.latest.version", writing.uses_latest);
            match keys.get(&format!("{part}.subject.name.strategy")) {
                Some("RecordNameStrategy") => writing.subject = Subject::Record,
                Some("TopicRecordNameStrategy") => writing.subject = Subject::TopicRecord,
                Some(_) => writing.subject = Subject::Topic,
                None => {}
            }
            if let Some(class) = keys.get(&format!("{part}.schema.id.serializer")) {
                writing.has_id_in_header = class == "HeaderSchemaIdSerializer";
            }
        }
        settings.validates_json = flag("json.fail.invalid.schema", settings.validates_json);
        settings.normalizes = flag("normalize.schemas", settings.normalizes);
        settings.capacity =
            number("max.schemas.per.subject").map_or(settings.capacity, |it| it as usize);
        patience.retries = number("max.retries").map_or(patience.retries, |it| it as u32);
        patience.timeout = time("http.read.timeout.ms").unwrap_or(patience.timeout);
        patience.first_wait = time("retries.wait.ms").unwrap_or(patience.first_wait);
        patience.max_wait = time("retries.max.wait.ms").unwrap_or(patience.max_wait);
        self.is_in_background = flag("bootstrap.in.background", self.is_in_background);
        Self { service: self.service.properties(keys), ..self }
    }

    /// Checks the settings, and that a registry answers and takes the login. Dropping the future is
    /// harmless.
    pub async fn build(self) -> Result<Registry> {
        let Self { service, settings, patience, is_in_background } = self;
        if settings.capacity == 0 || patience.timeout.is_zero() {
            return Err(Error::config(
                "max.schemas.per.subject and http.read.timeout.ms must be above 0",
            ));
        }
        if settings.validates_json && cfg!(all(feature = "json", not(feature = "json-validation")))
        {
            return Err(Error::config(
                "json.fail.invalid.schema needs the cargo feature `json-validation` of ottla-schema",
            ));
        }
        let transport =
            Arc::new(Transport::new(service.build().map_err(Error::of_service)?, patience));
        let bundles = Cache::of_ids(settings.capacity);
        let registry = Registry(Arc::new(Inner { transport, settings, bundles }));
        if !is_in_background {
            registry.probe().await?;
        }
        Ok(registry)
    }
}
