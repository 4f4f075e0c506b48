//! Logging in. Each mechanism talks through a [`SaslExchange`], and `session` logs in again before
//! the broker's time limit. `renewing` shares credentials that must be fetched.

#[cfg(feature = "aws")]
mod aws;
mod exchange;
#[cfg(feature = "kerberos")]
mod kerberos;
mod oauth;
#[cfg(feature = "oidc")]
mod oidc;
pub(crate) mod refused;
pub(crate) mod renewing;
pub(crate) mod scram;
mod session;

use std::fmt;
use std::sync::Arc;

use futures_util::future::BoxFuture;

#[cfg(feature = "aws")]
pub use self::aws::{AwsCredentials, MskIam};
pub use self::exchange::SaslExchange;
pub(super) use self::exchange::offered_mechanisms;
#[cfg(feature = "kerberos")]
pub use self::kerberos::Kerberos;
use self::oauth::OAuthBearer;
pub use self::oauth::OAuthToken;
#[cfg(feature = "oidc")]
pub use self::oidc::{Assertion, Oidc};
pub use self::refused::LoginRefused;
use self::scram::{Hash, Scram};
pub(super) use self::session::{keep_alive, log_in};
use crate::base::error::{BoxError, Error, Result};
use crate::base::settings::require_short;

/// How a client logs in. Give it to [`ClientBuilder::sasl`](crate::ClientBuilder::sasl).
///
/// Every connection logs in when it opens, and again before the broker ends its session (KIP-368).
/// `Debug` shows only the mechanism.
#[derive(Clone)]
pub struct Sasl {
    mechanism: Arc<dyn BoxedMechanism>,
    /// What is wrong with the credentials, for `build` to report.
    fault: Option<Error>,
    ends_in_line_break: bool,
}

impl Sasl {
    /// `PLAIN`. The password travels as it is, so use it only over TLS.
    #[doc(alias = "PlainLoginModule")]
    pub fn plain(username: impl Into<String>, password: impl Into<String>) -> Self {
        Self::with_password(username.into(), password.into(), Plain)
    }

    /// `SCRAM-SHA-256`. The broker must prove that it knows the password too.
    #[doc(alias = "ScramLoginModule")]
    pub fn scram_sha_256(username: impl Into<String>, password: impl Into<String>) -> Self {
        Self::with_password(username.into(), password.into(), |user| Scram::new(Hash::Sha256, user))
    }

    /// `SCRAM-SHA-512`. The broker must prove that it knows the password too.
    pub fn scram_sha_512(username: impl Into<String>, password: impl Into<String>) -> Self {
        Self::with_password(username.into(), password.into(), |user| Scram::new(Hash::Sha512, user))
    }

    /// A delegation token, over `SCRAM-SHA-256`. `hmac` is in Base64, as Kafka's tools print it.
    #[doc(alias = "tokenauth")]
    pub fn delegation_token(id: impl Into<String>, hmac: impl Into<String>) -> Self {
        Self::with_password(id.into(), hmac.into(), |user| {
            Scram::new(Hash::Sha256, user).of_token()
        })
    }

    /// The same over `SCRAM-SHA-512`, for a listener that offers only that.
    pub fn delegation_token_sha_512(id: impl Into<String>, hmac: impl Into<String>) -> Self {
        Self::with_password(id.into(), hmac.into(), |user| {
            Scram::new(Hash::Sha512, user).of_token()
        })
    }

    /// `OAUTHBEARER`, with tokens from `source`.
    ///
    /// It is called for each login, unless the last token [is still fresh](OAuthToken::valid_for),
    /// and by one connection at a time. Its future runs on the client's runtime and must not block.
    /// If it fails, or outlasts the connection setup timeout, it is called again after a backoff,
    /// unless its error is a [`LoginRefused`].
    ///
    /// ```
    /// use std::time::Duration;
    /// use ottla::security::{OAuthToken, Sasl};
    ///
    /// # async fn ask_identity_provider() -> std::io::Result<(String, u64)> { unimplemented!() }
    /// let sasl = Sasl::oauth_bearer(|| async {
    ///     let (token, expires_in) = ask_identity_provider().await?;
    ///     Ok(OAuthToken::new(token).valid_for(Duration::from_secs(expires_in)))
    /// });
    /// ```
    #[doc(alias = "OAuthBearerLoginModule")]
    pub fn oauth_bearer<F>(source: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<OAuthToken, BoxError>> + Send + 'static,
    {
        Self::custom(OAuthBearer::new(Box::new(move |_| Box::pin(source()))))
    }

    /// A mechanism of your own.
    pub fn custom(mechanism: impl SaslMechanism) -> Self {
        Self { mechanism: Arc::new(mechanism), fault: None, ends_in_line_break: false }
    }

    fn with_password<M: SaslMechanism>(
        name: String,
        password: String,
        mechanism: impl FnOnce(User) -> M,
    ) -> Self {
        let fault = if name.is_empty() || password.is_empty() {
            Some("needs a user name and a password, and one is empty")
        } else {
            (name.contains('\0') || password.contains('\0')).then_some("cannot carry a NUL byte")
        };
        let ends_in_line_break = [&name, &password].iter().any(|it| it.ends_with(['\n', '\r']));
        let sasl = Self::custom(mechanism(User { name, password }));
        let fault = fault.map(|fault| Error::config(format!("{} {fault}", sasl.name())));
        Self { fault, ends_in_line_break, ..sasl }
    }

    pub(crate) fn name(&self) -> &str {
        self.mechanism.name()
    }

    /// What a person should know of the typed setters. `Properties` warns of its own keys.
    pub(crate) fn log_doubts(&self) {
        if self.ends_in_line_break {
            tracing::warn!("a name or a secret for {} ends in a line break", self.name());
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        require_short("sasl.mechanism", self.name())?;
        self.fault.clone().map_or(Ok(()), Err)
    }
}

impl fmt::Debug for Sasl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sasl").field("mechanism", &self.mechanism.name()).finish_non_exhaustive()
    }
}

/// A way to log in that is not built in, or credentials that change while the client runs.
///
/// ```
/// use ottla::BoxError;
/// use ottla::security::{Sasl, SaslExchange, SaslMechanism};
///
/// /// PLAIN, with whatever the password is at the time.
/// struct Rotating;
/// # async fn current_password() -> std::io::Result<String> { unimplemented!() }
///
/// impl SaslMechanism for Rotating {
///     fn name(&self) -> &str {
///         "PLAIN"
///     }
///
///     async fn authenticate(&self, exchange: &mut SaslExchange) -> Result<(), BoxError> {
///         let password = current_password().await?;
///         exchange.send(format!("\0billing\0{password}")).await?;
///         Ok(())
///     }
/// }
///
/// let sasl = Sasl::custom(Rotating);
/// ```
pub trait SaslMechanism: Send + Sync + 'static {
    /// The name by which brokers know the mechanism.
    fn name(&self) -> &str;

    /// Holds one whole conversation with a broker. Several may run at once.
    ///
    /// The future runs on the client's runtime and must not block. It is dropped if its connection
    /// closes or misses its deadline. On a live connection, requests flow until the first
    /// [`send`](SaslExchange::send), so fetch credentials before that.
    ///
    /// Pass on the errors of `send`: a broker's refusal is final, and the others are retried. So is
    /// any error of your own, unless it is a [`LoginRefused`].
    fn authenticate(
        &self,
        exchange: &mut SaslExchange,
    ) -> impl Future<Output = Result<(), BoxError>> + Send;
}

trait BoxedMechanism: Send + Sync {
    fn name(&self) -> &str;
    fn run<'a>(&'a self, exchange: &'a mut SaslExchange) -> BoxFuture<'a, Result<(), BoxError>>;
}

impl<M: SaslMechanism> BoxedMechanism for M {
    fn name(&self) -> &str {
        SaslMechanism::name(self)
    }

    fn run<'a>(&'a self, exchange: &'a mut SaslExchange) -> BoxFuture<'a, Result<(), BoxError>> {
        Box::pin(async move { self.authenticate(exchange).await })
    }
}

struct User {
    name: String,
    password: String,
}

/// RFC 4616.
struct Plain(User);

impl SaslMechanism for Plain {
    fn name(&self) -> &str {
        "PLAIN"
    }

    async fn authenticate(&self, exchange: &mut SaslExchange) -> Result<(), BoxError> {
        exchange.send(format!("\0{}\0{}", self.0.name, self.0.password)).await?;
        Ok(())
    }
}
