//! TLS.
//!
//! `settings` is what the user chooses. Each `source` is read into a file, whose format is `pem` or
//! one of the `stores`, and `material` makes certificates and a key of them. The back end is
//! `rustls`, with its `verify`, or `openssl`. `explain` puts their refusals into words.

mod explain;
mod material;
#[cfg(feature = "openssl")]
mod openssl;
mod pem;
mod rustls;
mod settings;
mod source;
#[cfg(feature = "key-stores")]
mod stores;
mod verify;

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::BufReader;
use tokio_rustls::rustls::ClientConfig;

pub(super) use self::explain::explain;
#[cfg(any(feature = "aws", feature = "oidc"))]
pub(super) use self::explain::explain_for;
use self::material::Material;
#[cfg(feature = "oidc")]
pub(super) use self::rustls::signing_key;
pub use self::settings::Tls;
#[cfg(feature = "oidc")]
pub(super) use self::source::Passwords;
pub(crate) use self::source::Source;
use super::connector::Socket;
use crate::base::error::Result;
use crate::base::runtime::Runtime;

/// A back end alone asks the socket for at most one 16 KiB record at a time.
const READ_BUFFER: usize = 64 << 10;

/// A [`Tls`] that has been checked.
pub(crate) struct Encryptor {
    tls: Tls,
    /// The last good settings, and what they were made of.
    current: Mutex<(Backend, Material)>,
}

#[derive(Clone)]
enum Backend {
    Rustls(Arc<ClientConfig>),
    #[cfg(feature = "openssl")]
    OpenSsl(::openssl::ssl::SslConnector),
}

impl Backend {
    fn new(tls: &Tls, material: &Material) -> Result<Self> {
        #[cfg(feature = "openssl")]
        if tls.uses_openssl {
            return openssl::connector(tls, material).map(Self::OpenSsl);
        }
        tls.given.clone().map_or_else(|| rustls::config(tls, material), Ok).map(Self::Rustls)
    }
}

impl Encryptor {
    pub(crate) fn new(tls: Tls) -> Result<Arc<Self>> {
        tls.check()?;
        let material = Material::read(&tls)?;
        let backend = Backend::new(&tls, &material)?;
        Ok(Arc::new(Self { tls, current: Mutex::new((backend, material)) }))
    }

    pub(crate) fn settings(&self) -> &Tls {
        &self.tls
    }

    pub(super) async fn wrap(
        self: &Arc<Self>,
        runtime: &Runtime,
        host: &str,
        socket: Box<dyn Socket>,
    ) -> io::Result<Box<dyn Socket>> {
        if self.tls.sources().any(|source| matches!(source, Source::File(_))) {
            let this = self.clone();
            if let Err(error) = runtime.run_job(move || this.reload()).await.and_then(|done| done) {
                tracing::warn!(%error, "keeping the certificates that were read before");
            }
        }
        // Certificates name neither the dot of a full domain name nor the zone of an IPv6 address.
        let host = host.strip_suffix('.').unwrap_or(host).split('%').next().unwrap_or_default();
        let socket = BufReader::with_capacity(READ_BUFFER, socket);
        let backend = self.current.lock().0.clone();
        match backend {
            Backend::Rustls(config) => rustls::connect(config, host, socket).await,
            #[cfg(feature = "openssl")]
            Backend::OpenSsl(config) => openssl::connect(&config, &self.tls, host, socket).await,
        }
    }

    fn reload(&self) -> Result<()> {
        let material = Material::read(&self.tls)?;
        if self.current.lock().1 != material {
            let backend = Backend::new(&self.tls, &material)?;
            *self.current.lock() = (backend, material);
            tracing::info!("the TLS files have changed, and new connections use them");
        }
        Ok(())
    }
}
