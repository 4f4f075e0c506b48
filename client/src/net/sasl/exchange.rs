//! The requests that carry a mechanism's messages.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use ottla_codec::ResponseError;
use ottla_codec::messages::{SaslAuthenticateRequest, SaslHandshakeRequest, SaslHandshakeResponse};
use tokio::time::Instant;

use super::session::SaslSession;
use crate::base::error::{Error, ErrorKind, Result, check_code};
use crate::net::{Connection, wire_string};

/// One login's line to a broker, for a [`SaslMechanism`](super::SaslMechanism).
pub struct SaslExchange {
    pub(super) connection: Connection,
    mechanism: String,
    /// Whether the broker has heard of this login, after which it must succeed or close.
    pub(super) has_begun: bool,
    /// What the broker granted with its last reply.
    pub(super) session: Option<SaslSession>,
}

impl SaslExchange {
    pub(super) fn new(connection: Connection, mechanism: &str) -> Self {
        Self { connection, mechanism: mechanism.to_owned(), has_begun: false, session: None }
    }

    /// The broker's host, as it was dialled.
    pub fn host(&self) -> &str {
        &self.connection.broker().address.host
    }

    /// The broker's port.
    pub fn port(&self) -> u16 {
        self.connection.broker().address.port
    }

    /// Sends one message and returns the broker's answer, which may be empty. A refusal is an error
    /// of the kind [`Authentication`](ErrorKind::Authentication).
    ///
    /// If the future is dropped, the message may be sent all the same.
    pub async fn send(&mut self, message: impl Into<Bytes>) -> Result<Bytes> {
        let request = SaslAuthenticateRequest::default().with_auth_bytes(message.into());
        if !std::mem::replace(&mut self.has_begun, true) {
            self.name_mechanism().await?;
        }
        // The broker's clock starts later than this, so we never overstay.
        let asked = Instant::now();
        let reply = self.connection.call_for_login(request).await?;
        check_code(reply.error_code, reply.error_message.as_deref()).map_err(|cause| {
            let (broker, mechanism) = (self.connection.broker(), &self.mechanism);
            let what = match cause.kind() {
                ErrorKind::Authentication => "refused the credentials for",
                _ => "could not check the credentials for",
            };
            cause.context(format!("{broker} {what} {mechanism}"))
        })?;
        let lifetime = u64::try_from(reply.session_lifetime_ms).ok().filter(|&millis| millis > 0);
        self.session =
            lifetime.map(|millis| SaslSession::new(asked, Duration::from_millis(millis)));
        Ok(reply.auth_bytes)
    }

    async fn name_mechanism(&self) -> Result<()> {
        let (broker, mechanism) = (self.connection.broker(), &self.mechanism);
        let reply = handshake(&self.connection, mechanism).await?;
        check_code(reply.error_code, None).map_err(|cause| match cause.code() {
            Some(ResponseError::UnsupportedSaslMechanism) => {
                cause.context(format!("{broker} does not offer {mechanism}, only {}", list(&reply)))
            }
            Some(ResponseError::IllegalSaslState) => cause.context(format!(
                "{broker} expects no SASL login on this port: check security.protocol and the port"
            )),
            _ => cause,
        })
    }

    /// How long a source of credentials may take. It is short of the connection's own deadline, so
    /// that the error can name the source.
    pub(super) fn patience(&self) -> Duration {
        self.connection.context().settings.connection_setup_timeout.mul_f64(0.8)
    }

    /// For a broker that fails its own part of the mechanism.
    pub(super) fn distrust(&self, why: &str) -> Error {
        let (broker, mechanism) = (self.connection.broker(), &self.mechanism);
        Error::new(ErrorKind::Authentication, format!("{mechanism} with {broker} failed: {why}"))
    }
}

impl fmt::Debug for SaslExchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SaslExchange")
            .field("broker", self.connection.broker())
            .finish_non_exhaustive()
    }
}

/// What a listener that demands a login offers. `None` if it demands none, or does not say.
pub(in crate::net) async fn offered_mechanisms(connection: &Connection) -> Option<String> {
    let reply = handshake(connection, "").await.ok()?;
    (reply.error_code == ResponseError::UnsupportedSaslMechanism.code()).then(|| list(&reply))
}

async fn handshake(connection: &Connection, mechanism: &str) -> Result<SaslHandshakeResponse> {
    let request = SaslHandshakeRequest::default().with_mechanism(wire_string(mechanism));
    connection.call_for_login(request).await
}

fn list(reply: &SaslHandshakeResponse) -> String {
    let names = reply.mechanisms.iter().take(20).map(|name| format!("{:.40}", name.as_str()));
    let mut names: Vec<_> = names.collect();
    names.sort_unstable();
    names.join(", ")
}
