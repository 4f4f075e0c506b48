//! Telling a refusal, which is final, from a broken connection, which is tried again.

use std::fmt::Display;
use std::io;

use tokio_rustls::rustls::{AlertDescription as Alert, CertificateError as Bad, Error as TlsError};

use crate::base::address::Broker;
use crate::base::error::{Error, ErrorKind};

pub(super) const USE_OPENSSL: &str = match cfg!(feature = "openssl") {
    true => "set ssl.backend=openssl",
    false => "build with the cargo feature `openssl` and set ssl.backend=openssl",
};

/// What either back end found.
pub(super) enum Refusal {
    Untrusted,
    /// Completes a sentence about the peer's certificate, with the cure.
    Certificate(String),
    OursExpired,
    OursRefused,
    Incompatible,
    NotTls,
}

/// `None` unless one side has refused the other, or the peer speaks something else.
pub(in crate::net) fn explain(broker: &Broker, cause: &io::Error) -> Option<Error> {
    explain_for(broker, "ssl.ca.location or Tls::ca_file", cause)
}

/// `ca_setting` is where the peer's CA is named.
pub(in crate::net) fn explain_for(
    peer: &dyn Display,
    ca_setting: &str,
    cause: &io::Error,
) -> Option<Error> {
    let cause = cause.get_ref()?;
    let refusal = cause.downcast_ref().and_then(refusal_of);
    #[cfg(feature = "openssl")]
    let refusal = refusal.or_else(|| super::openssl::refusal_of(cause));
    let message = match refusal? {
        Refusal::Untrusted => {
            format!("the certificate of {peer} is not trusted: name its CA's file in {ca_setting}")
        }
        Refusal::Certificate(fault) => format!("the certificate of {peer} {fault}"),
        Refusal::OursExpired => format!("{peer} says that our client certificate has expired"),
        Refusal::OursRefused => format!(
            "{peer} wants a client certificate, and ours is missing, expired or not trusted there"
        ),
        Refusal::Incompatible => format!(
            "TLS with {peer} failed: it wants a client certificate, or shares no TLS version or \
             cipher with us"
        ),
        Refusal::NotTls => {
            let setting = if ca_setting.starts_with("ssl.") {
                "security.protocol"
            } else {
                "the URL's scheme"
            };
            let message = format!("{peer} does not speak TLS: check {setting} and the port");
            return Some(Error::new(ErrorKind::Protocol, message));
        }
    };
    Some(Error::new(ErrorKind::Authentication, message))
}

/// rustls passes these faults on as they are, from a crate that it does not export.
pub(super) fn is_webpki(fault: &Bad, name: &str) -> bool {
    matches!(fault, Bad::Other(other) if format!("{:?}", other.0) == name)
}

fn refusal_of(cause: &TlsError) -> Option<Refusal> {
    Some(match cause {
        TlsError::InvalidCertificate(Bad::UnknownIssuer | Bad::BadSignature) => Refusal::Untrusted,
        TlsError::InvalidCertificate(fault) => Refusal::Certificate(certificate_fault(fault)),
        TlsError::AlertReceived(Alert::CertificateExpired) => Refusal::OursExpired,
        TlsError::AlertReceived(
            Alert::BadCertificate
            | Alert::CertificateRequired
            | Alert::CertificateUnknown
            | Alert::CertificateRevoked
            | Alert::UnknownCA
            | Alert::UnsupportedCertificate
            | Alert::AccessDenied,
        ) => Refusal::OursRefused,
        TlsError::PeerIncompatible(_)
        | TlsError::AlertReceived(
            Alert::HandshakeFailure | Alert::ProtocolVersion | Alert::InsufficientSecurity,
        ) => Refusal::Incompatible,
        TlsError::InvalidMessage(_) => Refusal::NotTls,
        _ => return None,
    })
}

fn certificate_fault(fault: &Bad) -> String {
    let beyond_rustls = |what: &str, reissue: &str| {
        format!("{what}, which rustls cannot check: reissue it {reissue}, or {USE_OPENSSL}")
    };
    match fault {
        Bad::Expired | Bad::ExpiredContext { .. } => "has expired: renew it".to_owned(),
        Bad::NotValidYet | Bad::NotValidYetContext { .. } => {
            "is not valid yet: check this machine's clock".to_owned()
        }
        Bad::NotValidForNameContext { presented, .. } if presented.is_empty() => beyond_rustls(
            "has a host name in its common name at most",
            "with a subject alternative name",
        ),
        Bad::NotValidForNameContext { presented, .. } => {
            let names =
                presented.iter().take(5).map(|it| it.split(['(', ')']).nth(1).unwrap_or(it));
            format!(
                "does not have that host name, but {:.300}: use one of those, or reissue it",
                Vec::from_iter(names).join(", ")
            )
        }
        Bad::NotValidForName => "does not have that host name: reissue it".to_owned(),
        Bad::UnsupportedSignatureAlgorithmContext { .. } => beyond_rustls(
            "has a signature such as SHA-1, DSA or ECDSA with SHA-512",
            "with SHA-256 or SHA-384",
        ),
        // Also when a trusted CA has the issuer's name and another kind of key.
        Bad::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => format!(
            "is not trusted, or has a key such as P-521 in its chain: check the CA's file, or \
             {USE_OPENSSL}"
        ),
        Bad::InvalidPurpose | Bad::InvalidPurposeContext { .. } => {
            "is not for a server: reissue it with the extended key usage serverAuth".to_owned()
        }
        _ if is_webpki(fault, "UnsupportedCertVersion") => {
            beyond_rustls("is X.509 v1", "as v3 with a subject alternative name")
        }
        _ if is_webpki(fault, "CaUsedAsEndEntity") => {
            "is a CA's own: put that very certificate in the trust store".to_owned()
        }
        _ => {
            let name = format!("{fault:?}").replace("Other(OtherError(", "").replace(')', "");
            format!("cannot be accepted by rustls ({name:.80}): reissue it, or {USE_OPENSSL}")
        }
    }
}
