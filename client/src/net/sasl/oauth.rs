//! OAUTHBEARER (RFC 7628).

use std::fmt::{self, Write as _};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::{BoxError, SaslExchange, SaslMechanism};
use crate::base::error::{ErrorKind, Result};
use crate::base::settings::{capped, require};

/// A bearer token, for [`Sasl::oauth_bearer`](super::Sasl::oauth_bearer). `Debug` hides it.
#[derive(Clone)]
#[must_use]
pub struct OAuthToken {
    value: String,
    extensions: Vec<(String, String)>,
    valid_for: Duration,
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

type Source = Box<dyn Fn() -> BoxFuture<'static, Result<OAuthToken, BoxError>> + Send + Sync>;

pub(super) struct OAuthBearer {
    source: Source,
    /// The last token, and when it was asked for. Locked while the source runs.
    last: Mutex<Option<(OAuthToken, Instant)>>,
}

impl OAuthBearer {
    pub(super) fn new(source: Source) -> Self {
        Self { source, last: Mutex::new(None) }
    }

    async fn token(&self, patience: Duration) -> Result<OAuthToken, BoxError> {
        let mut last = self.last.lock().await;
        let younger_than = |share: f64| {
            let (token, at) = last.as_ref()?;
            (at.elapsed() < token.valid_for.mul_f64(share)).then(|| token.clone())
        };
        if let Some(fresh) = younger_than(0.5) {
            return Ok(fresh);
        }
        let asked = Instant::now();
        let fault = match timeout(patience, (self.source)()).await {
            Ok(Ok(token)) => return Ok(last.insert((token, asked)).0.clone()),
            Ok(Err(cause)) => format!("the token source gave an error: {cause}"),
            Err(_) => format!("the token source gave no token within {patience:?}"),
        };
        let still_good = younger_than(0.95).ok_or_else(|| fault.clone())?;
        tracing::warn!(%fault, "using the last OAuth token again");
        Ok(still_good)
    }
}

impl SaslMechanism for OAuthBearer {
    fn name(&self) -> &str {
        "OAUTHBEARER"
    }

    async fn authenticate(&self, exchange: &mut SaslExchange) -> Result<(), BoxError> {
        // Short of the connection's own deadline, so that the error can name the source.
        let patience = exchange.connection.context().settings.connection_setup_timeout.mul_f64(0.8);
        let token = self.token(patience).await?;
        let refusal = match exchange.send(token.first_message()?).await {
            Ok(answer) if answer.is_empty() => return Ok(()),
            // The answer says what is wrong. The refusal itself follows our acknowledgement.
            Ok(why) => match exchange.send(&b"\x01"[..]).await {
                Err(refusal) if refusal.kind() == ErrorKind::Authentication => refusal,
                _ => exchange.distrust(&format!("{:.1024}", String::from_utf8_lossy(&why))),
            },
            Err(refusal) if refusal.kind() == ErrorKind::Authentication => refusal,
            Err(other) => return Err(other.into()),
        };
        self.last.lock().await.take_if(|(last, _)| last.value == token.value);
        Err(refusal.into())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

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

    #[tokio::test(start_paused = true)]
    async fn a_token_is_shared_while_fresh_and_outlives_its_source() {
        let calls = Arc::new(AtomicU32::new(0));
        let oauth = OAuthBearer::new(Box::new(move || {
            let call = calls.fetch_add(1, Relaxed);
            let token = OAuthToken::new(call.to_string()).valid_for(Duration::from_secs(100));
            Box::pin(async move { if call < 2 { Ok(token) } else { Err("down".into()) } })
        }));
        for (wait, expected) in
            [(0, Ok("0")), (49, Ok("0")), (2, Ok("1")), (90, Ok("1")), (9, Err(()))]
        {
            tokio::time::sleep(Duration::from_secs(wait)).await;
            let token = oauth.token(Duration::from_secs(1)).await;
            assert_eq!(token.as_ref().map(|token| &*token.value).map_err(drop), expected);
        }
    }
}
