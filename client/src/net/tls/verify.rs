//! rustls's checks of a broker's certificate, less those that the settings waive.

use std::sync::Arc;

use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::client::{WebPkiServerVerifier, verify_server_name};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{
    CertificateError as Bad, DigitallySignedStruct, Error, SignatureScheme,
};

use super::explain::is_webpki;

#[derive(Debug)]
pub(super) struct Verifier {
    /// `None` checks nothing.
    pub(super) chains: Option<Arc<WebPkiServerVerifier>>,
    /// The trust store. A broker that shows one of these very certificates needs no chain.
    pub(super) trusted: Vec<CertificateDer<'static>>,
    pub(super) checks_name: bool,
    pub(super) schemes: Vec<SignatureScheme>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(chains) = &self.chains else { return Ok(ServerCertVerified::assertion()) };
        // The dates are checked before the chain, and the name last. So each fault that is passed
        // over here shows that the checks before it have passed.
        let verdict = match chains.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            Err(Error::InvalidCertificate(fault))
                if (fault == Bad::UnknownIssuer || is_webpki(&fault, "CaUsedAsEndEntity"))
                    && self.trusted.contains(certificate) =>
            {
                verify_server_name(&ParsedCertificate::try_from(certificate)?, name)
            }
            verdict => verdict.map(drop),
        };
        match verdict {
            Err(Error::InvalidCertificate(
                Bad::NotValidForName | Bad::NotValidForNameContext { .. },
            )) if !self.checks_name => {}
            verdict => verdict?,
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let Some(chains) = &self.chains else { return Ok(HandshakeSignatureValid::assertion()) };
        chains.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let Some(chains) = &self.chains else { return Ok(HandshakeSignatureValid::assertion()) };
        chains.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.schemes.clone()
    }
}
