//! Telling a refusal, which is final, from a broken connection, which is tried again.

use std::io;

use tokio_rustls::rustls::{AlertDescription as Alert, CertificateError as Bad, Error as TlsError};

use crate::base::address::Broker;
use crate::base::error::{Error, ErrorKind};

/// `None` unless one side has refused the other, or the peer speaks something else.
pub(in crate::net) fn explain(broker: &Broker, cause: &io::Error) -> Option<Error> {
    let cause = cause.get_ref()?.downcast_ref::<TlsError>()?;
    let message = match cause {
        TlsError::InvalidCertificate(fault) => {
            format!("the certificate of {broker} {}", certificate_fault(fault))
        }
        TlsError::AlertReceived(Alert::CertificateExpired) => {
            format!("{broker} says that our client certificate has expired")
        }
        TlsError::AlertReceived(
            Alert::BadCertificate
            | Alert::CertificateRequired
            | Alert::CertificateUnknown
            | Alert::CertificateRevoked
            | Alert::UnknownCA
            | Alert::UnsupportedCertificate
            | Alert::AccessDenied,
        ) => format!(
            "{broker} wants a client certificate, and ours is missing, expired or not trusted there"
        ),
        TlsError::PeerIncompatible(_)
        | TlsError::AlertReceived(
            Alert::HandshakeFailure | Alert::ProtocolVersion | Alert::InsufficientSecurity,
        ) => format!(
            "TLS with {broker} failed: it wants a client certificate, or shares no TLS version or \
             cipher with us"
        ),
        TlsError::InvalidMessage(_) => {
            let message =
                format!("{broker} does not speak TLS: check security.protocol and the port");
            return Some(Error::new(ErrorKind::Protocol, message).with_source(cause.clone()));
        }
        _ => return None,
    };
    Some(Error::new(ErrorKind::Authentication, message).with_source(cause.clone()))
}

fn certificate_fault(fault: &Bad) -> &'static str {
    match fault {
        Bad::Expired | Bad::ExpiredContext { .. } => "has expired",
        Bad::NotValidYet | Bad::NotValidYetContext { .. } => {
            "is not valid yet (is this machine's clock right?)"
        }
        Bad::UnknownIssuer | Bad::BadSignature => {
            "is not trusted (name its CA's file in ssl.ca.location or Tls::ca_file)"
        }
        Bad::NotValidForName | Bad::NotValidForNameContext { .. } => {
            "does not have that host name among its subject alternative names"
        }
        _ => "cannot be accepted",
    }
}
