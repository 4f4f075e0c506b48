//! The default back end.

use std::io;
use std::sync::Arc;

use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::WebPkiServerVerifier;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::{PrivateKeyDer, ServerName};
use tokio_rustls::rustls::sign::{CertifiedKey, SigningKey, SingleCertAndKey};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, version};

use super::Tls;
use super::explain::USE_OPENSSL;
use super::material::{Identity, Material};
use super::source::File;
use super::verify::Verifier;
use crate::base::error::{Error, Result};
use crate::base::settings::require;
use crate::net::Socket;

/// How much is encrypted ahead of the socket, and so the most that one system call writes.
const WRITE_BUFFER: usize = 256 << 10;

pub(super) fn config(tls: &Tls, material: &Material) -> Result<Arc<ClientConfig>> {
    let provider = Arc::new(provider());
    let versions = match tls.only_version {
        Some(2) => &[&version::TLS12][..],
        Some(_) => &[&version::TLS13],
        None => &[&version::TLS13, &version::TLS12],
    };
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(versions)
        .map_err(|cause| Error::config("cannot set up TLS").with_source(cause))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier(tls, material, provider)?));
    let Some(identity) = material.identity(tls)? else {
        return Ok(Arc::new(builder.with_no_client_auth()));
    };
    let key = client_key(&identity)
        .map_err(|error| Error::config(format!("{error}: use such a key, or {USE_OPENSSL}")))?;
    let public_key = key.public_key().ok_or_else(|| Error::config("the key has no public part"))?;
    // Not through `with_client_auth_cert`, which cannot read an X.509 v1 certificate.
    let certified = CertifiedKey::new(identity.chain_for(&public_key)?, key.clone());
    Ok(Arc::new(builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(certified)))))
}

pub(in crate::net) fn signing_key(
    key: PrivateKeyDer<'static>,
    file: &File,
) -> Result<Arc<dyn SigningKey>> {
    provider().key_provider.load_private_key(key).map_err(|_| {
        Error::config(format!("{file} is not RSA of 2,048 to 4,096 bits, P-256, P-384 or Ed25519"))
    })
}

pub(super) async fn connect(
    config: Arc<ClientConfig>,
    host: &str,
    socket: impl Socket,
) -> io::Result<Box<dyn Socket>> {
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    let mut stream = TlsConnector::from(config).connect(name, socket).await?;
    stream.get_mut().1.set_buffer_limit(Some(WRITE_BUFFER));
    Ok(Box::new(stream))
}

fn client_key(identity: &Identity<'_>) -> Result<Arc<dyn SigningKey>> {
    let Identity { key, key_file, .. } = identity;
    let loaded = signing_key(key.clone_key(), key_file);
    // Java leaves the public point out of an elliptic curve key, and `openssl pkcs12` keeps it so.
    // rustls needs the point, and refuses that of any certificate but the key's own.
    #[cfg(feature = "key-stores")]
    let loaded = loaded.or_else(|error| {
        let completed = identity.chain.iter().find_map(|certificate| {
            let whole = super::stores::with_public_point(key.secret_der(), certificate).ok()??;
            signing_key(PrivateKeyDer::Pkcs8(whole.into()), key_file).ok()
        });
        completed.ok_or(error)
    });
    loaded
}

/// Named, since rustls has no default provider in a program that links two.
fn provider() -> CryptoProvider {
    #[allow(deprecated, reason = "the other provider, aws-lc-rs, is a far larger C build")]
    ring::default_provider()
}

fn verifier(tls: &Tls, material: &Material, provider: Arc<CryptoProvider>) -> Result<Verifier> {
    let schemes = provider.signature_verification_algorithms.supported_schemes();
    let mut verifier =
        Verifier { chains: None, trusted: Vec::new(), checks_name: !tls.skips_host_name, schemes };
    if tls.skips_verification {
        return Ok(verifier);
    }
    let mut roots = RootCertStore::empty();
    material.add_authorities(tls, |certificate| {
        roots.add(certificate.clone()).map(|()| verifier.trusted.push(certificate))
    })?;
    if tls.authorities.is_empty() {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    require(!roots.is_empty(), || {
        "this system has no CA certificates: install ca-certificates, or set ssl.ca.location"
            .to_owned()
    })?;
    let chains = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider).build();
    let chains = chains.map_err(|cause| Error::config("cannot set up TLS").with_source(cause))?;
    Ok(Verifier { chains: Some(chains), ..verifier })
}
