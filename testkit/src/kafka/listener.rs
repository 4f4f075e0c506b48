//! Listeners with TLS and SASL, beside the plaintext one.

use std::collections::BTreeMap;
use std::fmt;

use crate::Error;

const MODULES: &str = "org.apache.kafka.common.security";

/// One more port on every broker. Add it with
/// [`KafkaBuilder::listener`](crate::KafkaBuilder::listener).
///
/// By default brokers advertise it at `127.0.0.1`, so a certificate must name that address.
///
/// ```no_run
/// # async fn example(chain: &str, key: &str) -> Result<(), ottla_testkit::Error> {
/// use ottla_testkit::{Kafka, Listener};
///
/// let secure = Listener::new("secure").tls(chain, key).sasl();
/// let kafka = Kafka::builder().listener(secure).user("app", "secret").start().await?;
/// println!("SASL_SSL at {}", kafka.listener_servers("secure"));
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Listener {
    pub(super) name: String,
    pub(super) host: Option<String>,
    has_sasl: bool,
    config: BTreeMap<String, String>,
}

impl Listener {
    /// A plaintext listener. Its name is of ASCII letters, digits and `_`.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into().to_ascii_uppercase(),
            host: None,
            has_sasl: false,
            config: BTreeMap::new(),
        }
    }

    /// Speaks TLS with this certificate chain and PKCS #8 key, both PEM.
    pub fn tls(self, chain: &str, key: &str) -> Self {
        self.config("ssl.keystore.type", "PEM")
            .config("ssl.keystore.certificate.chain", chain)
            .config("ssl.keystore.key", key)
    }

    /// Demands a client certificate from one of these CAs, given as PEM.
    pub fn require_client_certificate(self, authorities: &str) -> Self {
        self.config("ssl.client.auth", "required")
            .config("ssl.truststore.type", "PEM")
            .config("ssl.truststore.certificates", authorities)
    }

    /// Demands a login: PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512 as one of the builder's
    /// [users](crate::KafkaBuilder::user), or OAUTHBEARER with an unsigned token.
    pub fn sasl(mut self) -> Self {
        self.has_sasl = true;
        self
    }

    /// Advertises this host name in place of `127.0.0.1`, where it listens all the same.
    pub fn advertise_as(mut self, host: impl Into<String>) -> Self {
        self.host = Some(host.into());
        self
    }

    /// Sets a broker property for this listener alone, such as `plain.connections.max.reauth.ms`.
    pub fn config(mut self, key: impl Into<String>, value: impl ToString) -> Self {
        self.config.insert(key.into(), value.to_string());
        self
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        let name = &self.name;
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        match is_plain && !["", "CLIENT", "INTERNAL", "CONTROLLER"].contains(&name.as_str()) {
            true => Ok(()),
            false => Err(Error::new(format!("{name:?} cannot be the name of a listener"))),
        }
    }

    pub(super) fn protocol(&self) -> &'static str {
        match (self.has_sasl, self.config.contains_key("ssl.keystore.type")) {
            (false, false) => "PLAINTEXT",
            (false, true) => "SSL",
            (true, false) => "SASL_PLAINTEXT",
            (true, true) => "SASL_SSL",
        }
    }

    /// `users` maps names to passwords.
    pub(super) fn properties(&self, users: &BTreeMap<String, String>) -> Vec<(String, String)> {
        let mut config = BTreeMap::new();
        if self.has_sasl {
            let quote = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"");
            let user = |(name, password): (&String, &String)| {
                format!(" \"user_{}\"=\"{}\"", quote(name), quote(password))
            };
            let users: String = users.iter().map(user).collect();
            let scram = format!("{MODULES}.scram.ScramLoginModule required;");
            let modules = [
                ("plain", format!("{MODULES}.plain.PlainLoginModule required{users};")),
                ("scram-sha-256", scram.clone()),
                ("scram-sha-512", scram),
                ("oauthbearer", format!("{MODULES}.oauthbearer.OAuthBearerLoginModule required;")),
            ];
            let names = modules.each_ref().map(|(name, _)| name.to_ascii_uppercase());
            config.insert("sasl.enabled.mechanisms".to_owned(), names.join(","));
            config.extend(modules.map(|(name, entry)| (format!("{name}.sasl.jaas.config"), entry)));
        }
        config.extend(self.config.clone());
        let name = self.name.to_ascii_lowercase();
        config
            .into_iter()
            .map(|(key, value)| (format!("listener.name.{name}.{key}"), value))
            .collect()
    }
}

// Its properties hold a private key.
impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener")
            .field("name", &self.name)
            .field("protocol", &self.protocol())
            .finish_non_exhaustive()
    }
}
