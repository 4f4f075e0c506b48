//! What the user chooses of TLS.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use tokio_rustls::rustls::ClientConfig;

use super::source::{Passwords, Source};
use crate::base::effective::{EffectiveSettings, HIDDEN};
use crate::base::error::Result;
use crate::base::settings::require;

/// Whom a client trusts, and which certificate it shows. Give it to
/// [`ClientBuilder::tls`](crate::ClientBuilder::tls).
///
/// A file is PEM or DER or, under the feature `key-stores`, a PKCS12 or JKS store. Its first bytes
/// tell which. Files are checked when the client is built and read again for each new connection,
/// so renewed certificates need no restart.
///
/// ```
/// use ottla::security::Tls;
///
/// let public_ca = Tls::new();
/// let mutual = Tls::new().ca_file("ca.pem").client_certificate_files("app.pem", "app.key");
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Tls {
    pub(crate) authorities: Vec<Source>,
    /// The chain and the key.
    pub(crate) identity: Option<(Source, Source)>,
    pub(crate) trust_store_password: Option<String>,
    /// Those of the identity.
    pub(crate) passwords: Passwords,
    pub(super) skips_host_name: bool,
    pub(super) skips_verification: bool,
    /// The one minor version of TLS 1 that may be used, if not both 2 and 3.
    pub(crate) only_version: Option<u8>,
    pub(super) uses_openssl: bool,
    pub(super) given: Option<Arc<ClientConfig>>,
}

impl Tls {
    /// TLS 1.2 or 1.3, trusting the system's CAs, and checking each broker's certificate against
    /// the host name that the broker advertises.
    pub fn new() -> Self {
        Self::default()
    }

    /// Your own rustls settings, for another crypto provider, revocation lists or a hardware key.
    /// They cannot be combined with the setters of this type.
    pub fn rustls(config: impl Into<Arc<ClientConfig>>) -> Self {
        Self { given: Some(config.into()), ..Self::default() }
    }

    /// Trusts every certificate in a file, or in the files of a directory, in place of the system's
    /// CAs. One may be a broker's own. Calls add up.
    #[doc(alias = "ssl.truststore.location", alias = "ssl.ca.location")]
    pub fn ca_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.authorities.push(Source::File(path.into()));
        self
    }

    /// Like [`ca_file`](Self::ca_file), from memory.
    #[doc(alias = "ssl.truststore.certificates", alias = "ssl.ca.pem")]
    pub fn ca_pem(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.authorities.push(Source::Memory(pem.into()));
        self
    }

    /// Opens the stores that [`ca_file`](Self::ca_file) names. A JKS store can do without.
    #[cfg(feature = "key-stores")]
    #[doc(alias = "ssl.truststore.password")]
    pub fn trust_store_password(mut self, password: impl Into<String>) -> Self {
        self.trust_store_password = Some(password.into());
        self
    }

    /// Shows the certificate in a PKCS12 or JKS store, for mutual TLS.
    #[cfg(feature = "key-stores")]
    #[doc(alias = "ssl.keystore.location", alias = "ssl.keystore.password")]
    pub fn key_store_file(mut self, path: impl Into<PathBuf>, password: impl Into<String>) -> Self {
        self.passwords.store = Some(password.into());
        let path = path.into();
        self.client_certificate_files(&path, &path)
    }

    /// Opens an encrypted PEM key, or a key whose password is not that of its JKS store.
    #[cfg(feature = "key-stores")]
    #[doc(alias = "ssl.key.password")]
    pub fn key_password(mut self, password: impl Into<String>) -> Self {
        self.passwords.key = Some(password.into());
        self
    }

    /// Shows a certificate, for mutual TLS. `chain` holds it and any intermediate ones, and `key`
    /// may be the same file.
    #[doc(alias = "ssl.certificate.location", alias = "ssl.key.location")]
    pub fn client_certificate_files(
        mut self,
        chain: impl Into<PathBuf>,
        key: impl Into<PathBuf>,
    ) -> Self {
        self.identity = Some((Source::File(chain.into()), Source::File(key.into())));
        self
    }

    /// Like [`client_certificate_files`](Self::client_certificate_files), from memory.
    #[doc(alias = "ssl.keystore.certificate.chain", alias = "ssl.keystore.key")]
    pub fn client_certificate_pem(
        mut self,
        chain: impl Into<Vec<u8>>,
        key: impl Into<Vec<u8>>,
    ) -> Self {
        self.identity = Some((Source::Memory(chain.into()), Source::Memory(key.into())));
        self
    }

    /// Without the check, anyone who holds a certificate from a trusted CA can pose as a broker.
    /// Default: true.
    #[doc(alias = "ssl.endpoint.identification.algorithm")]
    pub fn check_host_name(mut self, check: bool) -> Self {
        self.skips_host_name = !check;
        self
    }

    /// Without it, anyone on the network can pose as a broker, and read records and passwords. So
    /// turning it off logs a warning. Default: true.
    #[doc(alias = "enable.ssl.certificate.verification")]
    pub fn verify_certificates(mut self, verify: bool) -> Self {
        self.skips_verification = !verify;
        self
    }

    /// Uses the system's OpenSSL in place of rustls. It can check brokers' certificates that are
    /// X.509 v1, have the host only in their common name, or are signed by ECDSA with SHA-512.
    #[cfg(feature = "openssl")]
    #[doc(alias = "ssl.backend")]
    pub fn openssl(mut self) -> Self {
        self.uses_openssl = true;
        self
    }

    pub(super) fn sources(&self) -> impl Iterator<Item = &Source> {
        self.authorities.iter().chain(self.identity.iter().flat_map(|(chain, key)| [chain, key]))
    }

    pub(super) fn check(&self) -> Result<()> {
        let is_changed = self.skips_host_name || self.skips_verification || self.uses_openssl;
        require(self.given.is_none() || !(is_changed || self.sources().next().is_some()), || {
            "Tls::rustls cannot be combined with the other setters of Tls".to_owned()
        })
    }

    /// What a person should know of the typed setters. `Properties` warns of its own keys.
    pub(crate) fn log_doubts(&self) {
        if self.skips_verification {
            tracing::warn!("certificates are not verified: anyone can pose as a broker");
        }
        let passwords = [&self.trust_store_password, &self.passwords.store, &self.passwords.key];
        if passwords.into_iter().flatten().any(|it| it.ends_with(['\n', '\r'])) {
            tracing::warn!("a password for TLS ends in a line break");
        }
    }

    pub(crate) fn describe(&self, others: EffectiveSettings) -> EffectiveSettings {
        if self.given.is_some() {
            return others;
        }
        let authorities = Vec::from_iter(self.authorities.iter().map(Source::to_string)).join(",");
        let hidden = |password: &Option<String>| password.as_ref().map(|_| HIDDEN);
        let host_check = if self.skips_host_name { "none" } else { "https" };
        others
            .maybe("ssl.truststore.location", Some(authorities).filter(|it| !it.is_empty()))
            .maybe("ssl.truststore.password", hidden(&self.trust_store_password))
            .maybe("ssl.certificate.location", self.identity.as_ref().map(|it| &it.0))
            .maybe("ssl.key.location", self.identity.as_ref().map(|it| &it.1))
            .maybe("ssl.keystore.password", hidden(&self.passwords.store))
            .maybe("ssl.key.password", hidden(&self.passwords.key))
            .with("ssl.endpoint.identification.algorithm", host_check)
            .with("enable.ssl.certificate.verification", !self.skips_verification)
            .maybe("ssl.enabled.protocols", self.only_version.map(|it| format!("TLSv1.{it}")))
            .with("ssl.backend", if self.uses_openssl { "openssl" } else { "rustls" })
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls")
            .field("authorities", &self.authorities)
            .field("identity", &self.identity)
            .field("check_host_name", &!self.skips_host_name)
            .field("verify_certificates", &!self.skips_verification)
            .finish_non_exhaustive()
    }
}
