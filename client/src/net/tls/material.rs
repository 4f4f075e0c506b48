//! From certificates and keys to rustls's settings.

use std::sync::Arc;

use tokio_rustls::rustls::client::WebPkiServerVerifier;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::{ClientConfig, Error as TlsError, RootCertStore};

use super::Tls;
use super::pem::{Pem, Source};
use super::verify::AnyHostName;
use crate::base::error::{Error, Result};
use crate::base::settings::require;

impl Tls {
    pub(super) fn sources(&self) -> impl Iterator<Item = &Source> {
        self.authorities.iter().chain(self.identity.iter().flat_map(|(chain, key)| [chain, key]))
    }
}

/// What the sources of a [`Tls`] held at one time.
#[derive(PartialEq)]
pub(super) struct Material {
    authorities: Vec<Pem>,
    identity: Option<(Pem, Pem)>,
}

impl Material {
    pub(super) fn read(tls: &Tls) -> Result<Self> {
        let authorities = tls.authorities.iter().map(|source| source.read("the CA bundle"));
        let identity = tls.identity.as_ref().map(|(chain, key)| {
            Ok::<_, Error>((chain.read("the client certificate")?, key.read("the client key")?))
        });
        Ok(Self {
            authorities: authorities.collect::<Result<_>>()?,
            identity: identity.transpose()?,
        })
    }

    pub(super) fn config(&self, tls: &Tls) -> Result<Arc<ClientConfig>> {
        // Named, since rustls has no default provider in a program that links two.
        #[allow(deprecated, reason = "the other provider, aws-lc-rs, is a far larger C build")]
        let provider = Arc::new(ring::default_provider());
        let failed = || Error::config("cannot set up TLS");
        let verifier =
            WebPkiServerVerifier::builder_with_provider(Arc::new(self.roots()?), provider.clone())
                .build()
                .map_err(|cause| failed().with_source(cause))?;
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|cause| failed().with_source(cause))?;
        let builder = match tls.skips_host_name {
            false => builder.with_webpki_verifier(verifier),
            true => builder
                .dangerous()
                .with_custom_certificate_verifier(Arc::new(AnyHostName(verifier))),
        };
        let Some((chain, key)) = &self.identity else {
            return Ok(Arc::new(builder.with_no_client_auth()));
        };
        let config = builder.with_client_auth_cert(chain.certificates()?, key.private_key()?);
        config.map(Arc::new).map_err(|cause| match cause {
            TlsError::InconsistentKeys(_) => {
                Error::config(format!("{key} does not belong to the first certificate in {chain}"))
            }
            cause => Error::config(format!("cannot use {chain} with {key}")).with_source(cause),
        })
    }

    fn roots(&self) -> Result<RootCertStore> {
        let mut roots = RootCertStore::empty();
        for bundle in &self.authorities {
            for (number, certificate) in (1..).zip(bundle.certificates()?) {
                roots.add(certificate).map_err(|cause| {
                    Error::config(format!("cannot use certificate {number} of {bundle}"))
                        .with_source(cause)
                })?;
            }
        }
        if self.authorities.is_empty() {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        require(!roots.is_empty(), || {
            "this system has no CA certificates: install ca-certificates, or set ssl.ca.location"
                .to_owned()
        })?;
        Ok(roots)
    }
}
