//! The back end for certificates that rustls cannot check.

use std::pin::Pin;
use std::{error, io};

use openssl::error::ErrorStack;
use openssl::pkey::PKey;
use openssl::ssl::{self, SslConnector, SslMethod, SslVerifyMode, SslVersion};
use openssl::x509::store::X509StoreBuilder;
use openssl::x509::verify::X509VerifyFlags;
use openssl::x509::{X509, X509VerifyResult};
use tokio::io::BufWriter;
use tokio_openssl::SslStream;

use super::Tls;
use super::explain::Refusal;
use super::material::Material;
use crate::base::error::{Error, Result};
use crate::net::Socket;

/// Gathers the small parts of a request into one TLS record.
const WRITE_BUFFER: usize = 16 << 10;

pub(super) fn connector(tls: &Tls, material: &Material) -> Result<SslConnector> {
    let failed = |cause: ErrorStack| Error::config("cannot set up OpenSSL").with_source(cause);
    let mut builder = SslConnector::builder(SslMethod::tls_client()).map_err(failed)?;
    let only =
        tls.only_version.map(|it| if it == 2 { SslVersion::TLS1_2 } else { SslVersion::TLS1_3 });
    builder.set_min_proto_version(only.or(Some(SslVersion::TLS1_2))).map_err(failed)?;
    builder.set_max_proto_version(only).map_err(failed)?;
    if tls.skips_verification {
        builder.set_verify(SslVerifyMode::NONE);
    } else if !tls.authorities.is_empty() {
        let mut store = X509StoreBuilder::new().map_err(failed)?;
        // As under rustls and in Java, a trusted certificate need not be a root.
        store.set_flags(X509VerifyFlags::PARTIAL_CHAIN).map_err(failed)?;
        material.add_authorities(tls, |der| store.add_cert(X509::from_der(&der)?))?;
        builder.set_cert_store(store.build());
    }
    if let Some(identity) = material.identity(tls)? {
        let unusable =
            |cause| Error::config(format!("cannot use {}", identity.key_file)).with_source(cause);
        let key = PKey::private_key_from_der(identity.key.secret_der()).map_err(unusable)?;
        let chain = identity.chain_for(&key.public_key_to_der().map_err(unusable)?)?;
        for (index, der) in chain.iter().enumerate() {
            let added = X509::from_der(der).and_then(|certificate| match index {
                0 => builder.set_certificate(&certificate),
                _ => builder.add_extra_chain_cert(certificate),
            });
            added.map_err(unusable)?;
        }
        builder.set_private_key(&key).map_err(unusable)?;
    }
    Ok(builder.build())
}

pub(super) async fn connect(
    connector: &SslConnector,
    tls: &Tls,
    host: &str,
    socket: impl Socket,
) -> io::Result<Box<dyn Socket>> {
    let session = connector.configure()?.verify_hostname(!tls.skips_host_name).into_ssl(host)?;
    let mut stream = SslStream::new(session, socket)?;
    let Err(error) = Pin::new(&mut stream).connect().await else {
        return Ok(Box::new(BufWriter::with_capacity(WRITE_BUFFER, stream)));
    };
    Err(match stream.ssl().verify_result() {
        verdict if verdict != X509VerifyResult::OK && !tls.skips_verification => {
            io::Error::other(verdict)
        }
        _ => error.into_io_error().unwrap_or_else(io::Error::other),
    })
}

pub(super) fn refusal_of(cause: &(dyn error::Error + Send + Sync + 'static)) -> Option<Refusal> {
    if let Some(verdict) = cause.downcast_ref::<X509VerifyResult>() {
        // The numbers of `x509_vfy.h`.
        return Some(match verdict.as_raw() {
            2 | 7 | 18..=21 => Refusal::Untrusted,
            10 => Refusal::Certificate("has expired: renew it".to_owned()),
            62 | 64 => Refusal::Certificate("does not have that host name: reissue it".to_owned()),
            _ => Refusal::Certificate(format!("cannot be accepted: {verdict}")),
        });
    }
    let reason = cause.downcast_ref::<ssl::Error>()?.ssl_error()?.errors().first()?.reason()?;
    Some(match reason.split_once(" alert ").map_or(reason, |(_, alert)| alert) {
        "certificate expired" => Refusal::OursExpired,
        "bad certificate"
        | "certificate required"
        | "certificate unknown"
        | "certificate revoked"
        | "unknown ca"
        | "unsupported certificate"
        | "access denied" => Refusal::OursRefused,
        "handshake failure" | "protocol version" | "insufficient security" => Refusal::Incompatible,
        "wrong version number" => Refusal::NotTls,
        _ => return None,
    })
}
