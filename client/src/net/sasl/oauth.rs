//! OAUTHBEARER (RFC 7628).

use std::fmt::{self, Write as _};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::renewing::Renewing;
use super::{BoxError, SaslExchange, SaslMechanism};
use crate::base::error::{ErrorKind, Result};
use crate::base::settings::{capped, require};
use crate::net::Context;

/// A bearer token, for [`Sasl::oauth_bearer`](super::Sasl::oauth_bearer). `Debug` hides it.
#[derive(Clone)]
#[must_use]
pub struct OAuthToken {
    pub(crate) value: String,
    extensions: Vec<(String, String)>,
    pub(crate) valid_for: Duration,
}

impl OAuthToken {
    /// A token as its issuer gave it, without the word `Bearer`.
    pub fn new(token: impl Into<String>) -> Self {
        Self { value: token.into(), extensions: Vec::new(), valid_for: Duration::ZERO }
    }

    /// How long the token is good from now: OAuth's `expires_in`.
    ///
    /// All logins share it for the first half of that time, and for the rest if its source fails.
    /// By default it serves one login.
    pub fn valid_for(mut self, lifetime: Duration) -> Self {
        self.valid_for = capped(lifetime);
        self
    }

    /// Adds a SASL extension, such as Confluent Cloud's `logicalCluster`.
    #[doc(alias = "sasl.oauthbearer.extensions")]
    pub fn extension(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.extensions.push((name.into(), value.into()));
        self
    }

    pub(super) async fn present(&self, exchange: &mut SaslExchange) -> Result<()> {
        let why = exchange.send(self.first_message()?).await?;
        if why.is_empty() {
            return Ok(());
        }
        // The answer says what is wrong. The refusal itself follows our acknowledgement.
        Err(match exchange.send(&b"\x01"[..]).await {
            Err(refusal) if refusal.kind() == ErrorKind::Authentication => refusal,
            _ => exchange.distrust(&format!("{:.1024}", String::from_utf8_lossy(&why))),
        })
    }

    fn first_message(&self) -> Result<String> {
        let token = self.value.trim();
        require(!token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()), || {
            "the OAuth token is empty, or holds a space or a character outside ASCII".to_owned()
        })?;
        let mut message = format!("n,,\x01auth=Bearer {token}\x01");
        for (name, value) in &self.extensions {
            let is_name = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphabetic());
            let is_value = value.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ');
            require(is_name && name != "auth" && is_value && !value.is_empty(), || {
                format!("the SASL extension {name:?} needs a name of letters and an ASCII value")
            })?;
            let _ = write!(message, "{name}={value}\x01");
        }
        Ok(message + "\x01")
    }
}

impl fmt::Debug for OAuthToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OAuthToken").field("valid_for", &self.valid_for).finish_non_exhaustive()
    }
}

type Source =
    Box<dyn Fn(&Arc<Context>) -> BoxFuture<'static, Result<OAuthToken, BoxError>> + Send + Sync>;

pub(super) struct OAuthBearer {
    source: Source,
    last: Renewing<OAuthToken>,
}

impl OAuthBearer {
    pub(super) fn new(source: Source) -> Self {
        Self { source, last: Renewing::new() }
    }
}

impl SaslMechanism for OAuthBearer {
    fn name(&self) -> &str {
        "OAUTHBEARER"
    }

    async fn authenticate(&self, exchange: &mut SaslExchange) -> Result<(), BoxError> {
        let context = exchange.connection.context().clone();
        let fetch = async {
            let token = (self.source)(&context).await?;
            Ok((token.clone(), token.valid_for))
        };
        let token = self.last.get("token", exchange.patience(), fetch).await?;
        let outcome = token.present(exchange).await;
        if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Authentication) {
            self.last.forget(|last| last.value == token.value).await;
        }
        Ok(outcome?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_can_break_out_of_its_field() {
        let message = OAuthToken::new("a.b\n").extension("pool", "p 1").first_message().unwrap();
        assert_eq!(message, "n,,\x01auth=Bearer a.b\x01pool=p 1\x01\x01");
        let good = || OAuthToken::new("a.b");
        for bad in [
            OAuthToken::new(""),
            OAuthToken::new("a\x01b"),
            good().extension("auth", "x"),
            good().extension("a=b", "x"),
            good().extension("a", "x\x01"),
        ] {
            assert_eq!(bad.first_message().unwrap_err().kind(), ErrorKind::Config);
        }
    }
}
