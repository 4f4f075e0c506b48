//! Tokens from an identity provider's endpoint (RFC 6749), for a secret or an `assertion`.

mod assertion;
#[cfg(any(test, fuzzing))]
mod hostile;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD as BASE64, URL_SAFE_NO_PAD};
use serde_json::Value;

pub use self::assertion::Assertion;
use super::oauth::OAuthBearer;
use super::{LoginRefused, OAuthToken, Sasl};
use crate::base::error::{BoxError, Result};
use crate::base::runtime::Runtime;
use crate::base::settings::require;
use crate::net::http::{self, Endpoint};
use crate::net::tls::Tls;

const JWT_BEARER_GRANT: &str = "urn:ietf:params:oauth:grant-type:jwt-bearer";
const JWT_ASSERTION: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";

/// Where tokens come from, and how the client proves itself there. Give it to [`Sasl::oidc`].
///
/// ```
/// use ottla::security::{Assertion, Oidc, Sasl};
///
/// let url = "https://login.example/oauth2/token";
/// let by_secret = Sasl::oidc(Oidc::new(url).client_secret("billing", "secret").scope("kafka"));
///
/// let signed = Assertion::signed_with("billing.key").issuer("billing").subject("billing");
/// let by_key = Sasl::oidc(Oidc::new(url).client_assertion("billing", signed.audience(url)));
/// ```
#[derive(Clone)]
#[must_use]
pub struct Oidc {
    url: String,
    tls: Tls,
    pub(crate) client_id: Option<String>,
    pub(crate) client_secret: Option<String>,
    pub(crate) client_assertion: Option<Assertion>,
    /// Makes it the JWT-bearer grant.
    grant: Option<Assertion>,
    scope: Option<String>,
    extensions: Vec<(String, String)>,
    encodes_header: bool,
}

impl Oidc {
    /// The provider's token endpoint.
    #[doc(alias = "sasl.oauthbearer.token.endpoint.url")]
    pub fn new(token_endpoint: impl Into<String>) -> Self {
        Self {
            url: token_endpoint.into(),
            tls: Tls::new(),
            client_id: None,
            client_secret: None,
            client_assertion: None,
            grant: None,
            scope: None,
            extensions: Vec::new(),
            encodes_header: false,
        }
    }

    /// Proves the client by a secret, in a Basic header.
    #[doc(alias = "sasl.oauthbearer.client.id", alias = "sasl.oauthbearer.client.secret")]
    pub fn client_secret(mut self, id: impl Into<String>, secret: impl Into<String>) -> Self {
        (self.client_id, self.client_secret) = (Some(id.into()), Some(secret.into()));
        self
    }

    /// Proves the client by a signed JWT (`private_key_jwt`), in place of a secret.
    pub fn client_assertion(mut self, id: impl Into<String>, assertion: Assertion) -> Self {
        (self.client_id, self.client_assertion) = (Some(id.into()), Some(assertion));
        self
    }

    /// Trades a JWT for the token (RFC 7523), in place of the client credentials grant. Some
    /// providers want the client's own secret too.
    #[doc(alias = "sasl.oauthbearer.grant.type")]
    pub fn jwt_bearer(mut self, assertion: Assertion) -> Self {
        self.grant = Some(assertion);
        self
    }

    /// The scopes to ask for, separated by spaces.
    #[doc(alias = "sasl.oauthbearer.scope")]
    pub fn scope(mut self, scope: impl Into<String>) -> Self {
        self.scope = Some(scope.into());
        self
    }

    /// Adds a SASL extension to each login, such as Confluent Cloud's `logicalCluster`.
    pub fn extension(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.extensions.push((name.into(), value.into()));
        self
    }

    /// Trusts this file's CAs for the endpoint, in place of the system's.
    #[doc(alias = "https.ca.location")]
    pub fn ca_file(self, path: impl Into<PathBuf>) -> Self {
        let tls = self.tls.clone().ca_file(path);
        self.tls(tls)
    }

    /// All of TLS for the endpoint. That of the brokers does not count here.
    pub fn tls(mut self, tls: Tls) -> Self {
        self.tls = tls;
        self
    }

    /// Percent-encodes the id and the secret in their header, as RFC 6749 says and some providers
    /// need. Default: false, as in the Java client and librdkafka.
    #[doc(alias = "sasl.oauthbearer.header.urlencode")]
    pub fn url_encode_header(mut self, encode: bool) -> Self {
        self.encodes_header = encode;
        self
    }

    /// `name` is that of the URL's setting, and `cas` says where its CAs are named.
    pub(crate) fn check(&self, name: &str, cas: &'static str) -> Result<Endpoint> {
        let endpoint = Endpoint::new(name, &self.url, self.tls.clone(), cas)?;
        let mut assertions = self.client_assertion.iter().chain(&self.grant);
        let has_secret = self.client_id.is_some() && self.client_secret.is_some();
        require(has_secret || assertions.clone().next().is_some(), || {
            "the token endpoint needs sasl.oauthbearer.client.id and sasl.oauthbearer.client.secret, \
             or an assertion"
                .to_owned()
        })?;
        assertions.try_for_each(|assertion| assertion.make(0).map(drop))?;
        if endpoint.is_in_the_clear() {
            tracing::warn!(
                target: "ottla::settings",
                "{endpoint} is not https, so secrets and tokens travel in the clear"
            );
        }
        Ok(endpoint)
    }

    pub(crate) async fn fetch(
        &self,
        endpoint: &Endpoint,
        runtime: &Runtime,
        wall_millis: i64,
    ) -> Result<OAuthToken, BoxError> {
        let now = wall_millis / 1000;
        let assertions = [self.grant.clone(), self.client_assertion.clone()];
        let make = move || assertions.map(|it| it.map(|it| it.make(now)).transpose());
        let [grant, proof] = runtime.run_job(make).await?;
        let (grant, proof) = (grant?, proof?);
        let mut form = match &grant {
            Some(grant) => vec![("grant_type", JWT_BEARER_GRANT), ("assertion", grant)],
            None => vec![("grant_type", "client_credentials")],
        };
        if let Some(proof) = &proof {
            form.extend([("client_assertion_type", JWT_ASSERTION), ("client_assertion", proof)]);
        }
        let basic = self.basic_credentials().filter(|_| proof.is_none());
        form.extend(
            self.client_id.as_deref().filter(|_| basic.is_none()).map(|id| ("client_id", id)),
        );
        form.extend(self.scope.as_deref().map(|scope| ("scope", scope)));

        let header = basic.as_ref().map(|basic| format!("Basic {basic}"));
        let call = endpoint.call(runtime, "application/json", header.as_deref(), &form);
        let (status, body) = call.await?;
        if !status.is_success() {
            // Some providers repeat what they were sent.
            let encoded = self.client_secret.as_deref().map(|it| http::encode(it).to_string());
            let secrets =
                [&basic, &grant, &proof, &encoded, &self.client_secret].into_iter().flatten();
            let why = secrets
                .filter(|it| !it.is_empty())
                .fold(read_refusal(&body), |why, it| why.replace(it, "<hidden>"));
            return Err(http::failure(endpoint, status, &why));
        }
        let token = read_token(&body, now).ok_or_else(|| {
            LoginRefused::new(format!("{endpoint} gave no access_token: is it the token endpoint?"))
        })?;
        Ok(self.extensions.iter().fold(token, |token, (name, value)| token.extension(name, value)))
    }

    fn basic_credentials(&self) -> Option<String> {
        let (id, secret) = (self.client_id.as_ref()?, self.client_secret.as_ref()?);
        let pair = match self.encodes_header {
            true => format!("{}:{}", http::encode(id), http::encode(secret)),
            false => format!("{id}:{secret}"),
        };
        Some(BASE64.encode(pair))
    }
}

impl Sasl {
    /// `OAUTHBEARER`, with tokens from an identity provider.
    ///
    /// All connections share a token for half its life, and for longer while the provider is down.
    /// An outage is retried, and a refusal is final and says why.
    #[doc(alias = "OAuthBearerLoginCallbackHandler", alias = "sasl.oauthbearer.method")]
    pub fn oidc(oidc: Oidc) -> Self {
        let ends_in_line_break = oidc.client_secret.iter().any(|it| it.ends_with(['\n', '\r']));
        let endpoint =
            oidc.check("sasl.oauthbearer.token.endpoint.url", "https.ca.location or Oidc::ca_file");
        let (fault, oidc) = (endpoint.as_ref().err().cloned(), Arc::new(oidc));
        let mechanism = OAuthBearer::new(Box::new(move |context| {
            let (oidc, endpoint, context) = (oidc.clone(), endpoint.clone(), context.clone());
            Box::pin(async move {
                oidc.fetch(&endpoint?, &context.runtime, context.wall_millis()).await
            })
        }));
        Self { fault, ends_in_line_break, ..Self::custom(mechanism) }
    }
}

/// `now` is in seconds since the Unix epoch.
fn read_token(body: &str, now: i64) -> Option<OAuthToken> {
    let reply: Value = serde_json::from_str(body).ok()?;
    let token = reply["access_token"].as_str().or(reply["id_token"].as_str())?;
    let stated = &reply["expires_in"];
    let stated = stated.as_f64().or_else(|| stated.as_str()?.parse().ok());
    let claimed = || {
        let claims = URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
        Some(serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()? - now as f64)
    };
    let life = stated.or_else(claimed).and_then(|it| Duration::try_from_secs_f64(it).ok());
    Some(OAuthToken::new(token).valid_for(life.unwrap_or_default()))
}

/// Only the fields that RFC 6749 means for people. The rest of a page could hold anything.
fn read_refusal(body: &str) -> String {
    let reply: Value = serde_json::from_str(body).unwrap_or_default();
    let fields = ["error", "error_description", "errorSummary"].map(|name| reply[name].as_str());
    Vec::from_iter(fields.into_iter().flatten()).join(": ")
}

impl fmt::Debug for Oidc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Oidc").field("client_id", &self.client_id).finish_non_exhaustive()
    }
}
