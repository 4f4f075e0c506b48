//! Amazon MSK's IAM login: a request to connect that AWS credentials `sign`. They come from the
//! user's function, or from the `chain` of usual places, of which `profile` is one.

mod chain;
#[cfg(any(test, fuzzing))]
mod hostile;
mod profile;
mod sign;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::future::BoxFuture;

use self::chain::Chain;
use self::sign::Signed;
use super::renewing::Renewing;
use super::{LoginRefused, OAuthToken, Sasl, SaslExchange, SaslMechanism};
use crate::base::error::{BoxError, ErrorKind};
use crate::base::settings::capped;

type Source = dyn Fn() -> BoxFuture<'static, Result<AwsCredentials, BoxError>> + Send + Sync;

/// Whom a client logs in to Amazon MSK as. Give it to [`Sasl::msk_iam`].
///
/// ```
/// use ottla::security::{MskIam, Sasl};
///
/// let from_the_environment = Sasl::msk_iam(MskIam::new());
/// let from_a_profile = Sasl::msk_iam(MskIam::new().profile("billing").region("eu-west-1"));
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct MskIam {
    pub(crate) profile: Option<String>,
    pub(crate) region: Option<String>,
    source: Option<Arc<Source>>,
}

/// An AWS access key. `Debug` hides it.
#[derive(Clone)]
#[must_use]
pub struct AwsCredentials {
    key_id: String,
    secret: String,
    session_token: Option<String>,
    expires_at: Option<SystemTime>,
}

struct Mechanism {
    settings: MskIam,
    is_oauth: bool,
    last: Renewing<AwsCredentials>,
}

impl MskIam {
    /// Takes credentials from the first of these that is set up: `AWS_ACCESS_KEY_ID`, web identity
    /// (`AWS_WEB_IDENTITY_TOKEN_FILE`), a profile in `~/.aws`, and a container's endpoint (ECS, or
    /// EKS Pod Identity). It never asks EC2's instance metadata.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes credentials from this profile, and from nowhere else.
    #[doc(alias = "awsProfileName", alias = "sasl.aws.profile")]
    pub fn profile(mut self, name: impl Into<String>) -> Self {
        self.profile = Some(name.into());
        self
    }

    /// The cluster's region. Default: the one in each broker's host name, or else `AWS_REGION`,
    /// `AWS_DEFAULT_REGION` or the profile's.
    #[doc(alias = "sasl.aws.region")]
    pub fn region(mut self, region: impl Into<String>) -> Self {
        self.region = Some(region.into());
        self
    }

    /// Takes credentials from your own function, such as the AWS SDK's chain. It is called as the
    /// source of [`Sasl::oauth_bearer`] is.
    pub fn credentials<F>(mut self, source: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<AwsCredentials, BoxError>> + Send + 'static,
    {
        self.source = Some(Arc::new(move || Box::pin(source())));
        self
    }
}

impl AwsCredentials {
    /// A key that serves one login, unless it is told [when it expires](Self::expires_at).
    pub fn new(access_key_id: impl Into<String>, secret_access_key: impl Into<String>) -> Self {
        let (key_id, secret) = (access_key_id.into(), secret_access_key.into());
        Self { key_id, secret, session_token: None, expires_at: None }
    }

    /// The token of temporary credentials.
    pub fn session_token<'a>(mut self, token: impl Into<Option<&'a str>>) -> Self {
        self.session_token = token.into().map(str::to_owned);
        self
    }

    /// All logins share it for half of the time until then, and for the rest if its source fails.
    pub fn expires_at(mut self, time: impl Into<Option<SystemTime>>) -> Self {
        self.expires_at = time.into();
        self
    }
}

impl Sasl {
    /// `AWS_MSK_IAM`. Use it over TLS.
    #[doc(alias = "IAMLoginModule")]
    pub fn msk_iam(settings: MskIam) -> Self {
        Self::custom(Mechanism { settings, is_oauth: false, last: Renewing::new() })
    }

    /// The same login as `OAUTHBEARER`, which MSK takes too.
    #[doc(alias = "IAMOAuthBearerLoginCallbackHandler")]
    pub fn msk_iam_oauth_bearer(settings: MskIam) -> Self {
        Self::custom(Mechanism { settings, is_oauth: true, last: Renewing::new() })
    }
}

impl SaslMechanism for Mechanism {
    fn name(&self) -> &str {
        if self.is_oauth { "OAUTHBEARER" } else { "AWS_MSK_IAM" }
    }

    async fn authenticate(&self, exchange: &mut SaslExchange) -> Result<(), BoxError> {
        let context = exchange.connection.context().clone();
        let now = || UNIX_EPOCH + Duration::from_millis(context.wall_millis().max(0) as u64);
        let variable = |name: &str| std::env::var(name).ok();
        let profile = self.settings.profile.as_deref();
        let chain = Chain { runtime: &context.runtime, variable: &variable, profile };
        let region = match self.settings.region.as_deref().or(region_in(exchange.host())) {
            Some(region) => region.to_owned(),
            None => chain.region().await?.ok_or_else(|| {
                LoginRefused::new(
                    "the broker's name has no region: set sasl.aws.region or AWS_REGION",
                )
            })?,
        };
        let fetch = async {
            let found = match &self.settings.source {
                Some(source) => source().await?,
                None => chain.credentials(&region).await?,
            };
            let life = found.expires_at.and_then(|end| end.duration_since(now()).ok());
            Ok((found, capped(life.unwrap_or_default())))
        };
        let credentials = self.last.get("credential", exchange.patience(), fetch).await?;
        let outcome = if self.is_oauth {
            let host = format!("kafka.{region}.amazonaws.com");
            let token = Signed::new(&credentials, &region, &host, now()).token();
            OAuthToken::new(token).present(exchange).await
        } else {
            let payload = Signed::new(&credentials, &region, exchange.host(), now()).payload();
            exchange.send(payload).await.map(drop)
        };
        if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Authentication) {
            self.last.forget(|last| last.key_id == credentials.key_id).await;
        }
        Ok(outcome?)
    }
}

/// Brokers are named like `b-1.name.id.c2.kafka.eu-west-1.amazonaws.com`.
fn region_in(host: &str) -> Option<&str> {
    let (start, _) = host.split_once(".amazonaws.com").or_else(|| host.split_once(".api.aws"))?;
    let mut labels = start.rsplit('.');
    labels.next().filter(|_| labels.next().is_some_and(|service| service.starts_with("kafka")))
}

impl fmt::Debug for MskIam {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = f.debug_struct("MskIam");
        shown.field("profile", &self.profile).field("region", &self.region).finish_non_exhaustive()
    }
}

impl fmt::Debug for AwsCredentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AwsCredentials")
            .field("expires_at", &self.expires_at)
            .finish_non_exhaustive()
    }
}

#[test]
fn the_region_is_read_only_from_names_of_msk() {
    for (host, region) in [
        ("b-1.a.b.c2.kafka.eu-west-1.amazonaws.com", Some("eu-west-1")),
        ("boot-a.c1.kafka-serverless.cn-north-1.amazonaws.com.cn", Some("cn-north-1")),
        ("balancer.eu-west-1.elb.amazonaws.com", None),
        ("kafka.internal", None),
    ] {
        assert_eq!(region_in(host), region, "{host}");
    }
}
