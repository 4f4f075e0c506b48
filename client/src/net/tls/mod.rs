//! TLS, on rustls.

mod explain;
mod material;
mod pem;
mod verify;

use std::fmt;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::BufReader;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::ClientConfig;
use tokio_rustls::rustls::pki_types::ServerName;

pub(super) use self::explain::explain;
use self::material::Material;
pub(crate) use self::pem::Source;
use super::connector::Socket;
use crate::base::address::Broker;
use crate::base::error::Result;
use crate::base::runtime::Runtime;
use crate::base::settings::require;

/// rustls alone asks the socket for at most one 16 KiB record at a time.
const READ_BUFFER: usize = 64 << 10;
/// How much is encrypted ahead of the socket, and so the most that one system call writes.
const WRITE_BUFFER: usize = 256 << 10;

/// Whom a client trusts, and which certificate it shows. Give it to
/// [`ClientBuilder::tls`](crate::ClientBuilder::tls).
///
/// Files are PEM. They are checked when the client is built and read again for each new connection,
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
    skips_host_name: bool,
    given: Option<Arc<ClientConfig>>,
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

    /// Trusts every certificate in a file, in place of the system's CAs. Calls add up.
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

    /// Shows a certificate, for mutual TLS. `chain` holds it, followed by any intermediate ones.
    /// `key` is not encrypted, and may be the same file.
    #[doc(alias = "ssl.keystore.location", alias = "ssl.certificate.location")]
    #[doc(alias = "ssl.key.location")]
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
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls")
            .field("authorities", &self.authorities)
            .field("identity", &self.identity)
            .field("check_host_name", &!self.skips_host_name)
            .finish_non_exhaustive()
    }
}

/// A [`Tls`] that has been checked.
pub(crate) struct Encryptor {
    tls: Tls,
    /// The last good settings, and what they were made of.
    current: Mutex<(Arc<ClientConfig>, Material)>,
}

impl Encryptor {
    pub(crate) fn new(tls: Tls) -> Result<Arc<Self>> {
        let material = Material::read(&tls)?;
        let config = match &tls.given {
            None => material.config(&tls)?,
            Some(given) => {
                require(tls.sources().next().is_none() && !tls.skips_host_name, || {
                    "Tls::rustls cannot be combined with the other setters of Tls".to_owned()
                })?;
                given.clone()
            }
        };
        Ok(Arc::new(Self { tls, current: Mutex::new((config, material)) }))
    }

    pub(super) async fn wrap(
        self: &Arc<Self>,
        runtime: &Runtime,
        broker: &Broker,
        socket: Box<dyn Socket>,
    ) -> io::Result<Box<dyn Socket>> {
        if self.tls.sources().any(|source| matches!(source, Source::File(_))) {
            let this = self.clone();
            if let Err(error) = runtime.run_job(move || this.reload()).await.and_then(|done| done) {
                tracing::warn!(%error, "keeping the certificates that were read before");
            }
        }
        let connector = TlsConnector::from(self.current.lock().0.clone());
        let name = server_name(&broker.address.host)?;
        let socket = BufReader::with_capacity(READ_BUFFER, socket);
        let mut stream = connector.connect(name, socket).await?;
        stream.get_mut().1.set_buffer_limit(Some(WRITE_BUFFER));
        Ok(Box::new(stream))
    }

    fn reload(&self) -> Result<()> {
        let material = Material::read(&self.tls)?;
        if self.current.lock().1 != material {
            let config = material.config(&self.tls)?;
            *self.current.lock() = (config, material);
            tracing::info!("the TLS files have changed, and new connections use them");
        }
        Ok(())
    }
}

/// Certificates name neither the dot of a full domain name nor the zone of an IPv6 address.
fn server_name(host: &str) -> io::Result<ServerName<'static>> {
    let bare = host.strip_suffix('.').unwrap_or(host).split('%').next().unwrap_or_default();
    ServerName::try_from(bare.to_owned()).map_err(io::Error::other)
}
