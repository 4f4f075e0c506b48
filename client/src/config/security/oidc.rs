//! The keys of a token endpoint, under Java's names and librdkafka's.

use std::time::Duration;

use super::tls::{source, with_backend};
use crate::base::error::{Error, Result};
use crate::config::Properties;
use crate::net::sasl::{Assertion, Oidc};
use crate::net::tls::Tls;

pub(super) fn from_keys(
    keys: &Properties,
    url: &str,
    extensions: Vec<(String, String)>,
) -> Result<Oidc> {
    let get = |key: &str| keys.get(&format!("sasl.oauthbearer.{key}"));
    let mut tls = Tls::new();
    let authorities = ["https.ca.location", "https.ca.pem"].into_iter();
    tls.authorities = authorities.filter_map(|key| source(keys, key)).collect();
    tls.trust_store_password = keys.parsed("https.ca.password");
    let oidc = Oidc::new(url).tls(with_backend(tls, keys)?);
    let oidc = oidc.url_encode_header(get("header.urlencode") == Some("true"));
    let oidc = extensions.into_iter().fold(oidc, |oidc, (name, value)| oidc.extension(name, value));
    let mut oidc = get("scope").into_iter().fold(oidc, Oidc::scope);
    oidc.client_id = get("client.id").map(String::from);
    oidc.client_secret = get("client.secret").map(String::from);

    let is_jwt_bearer = get("grant.type").is_some_and(|it| it.ends_with("jwt-bearer"))
        || get("jwt.retriever.class") == Some("JwtBearerJwtRetriever");
    // Java signs a client assertion only if it has an issuer.
    let prefers_secret = oidc.client_secret.is_some()
        && get("assertion.claim.iss").or(get("assertion.file")).is_none();
    match assertion(keys) {
        Some(assertion) if is_jwt_bearer => return Ok(oidc.jwt_bearer(assertion)),
        None if is_jwt_bearer => {
            return Err(Error::config(
                "the JWT-bearer grant needs sasl.oauthbearer.assertion.file or \
                 sasl.oauthbearer.assertion.private.key.file",
            ));
        }
        assertion => oidc.client_assertion = assertion.filter(|_| !prefers_secret),
    }
    Ok(oidc)
}

fn assertion(keys: &Properties) -> Option<Assertion> {
    let get = |key: &str| keys.get(&format!("sasl.oauthbearer.assertion.{key}"));
    let mut assertion = (get("file").map(Assertion::from_file))
        .or_else(|| get("private.key.file").map(Assertion::signed_with))
        .or_else(|| get("private.key.pem").map(Assertion::signed_with_pem))?;
    assertion.key_password = get("private.key.passphrase").map(String::from);
    assertion.algorithm = get("algorithm").map(String::from);
    assertion.has_id = get("claim.jti.include") != Some("false");
    let seconds = |key| Some(Duration::from_secs(get(key)?.parse().ok()?));
    assertion.backdating = seconds("claim.nbf.seconds").unwrap_or(assertion.backdating);
    assertion = seconds("claim.exp.seconds").into_iter().fold(assertion, Assertion::lifetime);
    assertion = get("claim.iss").into_iter().fold(assertion, Assertion::issuer);
    assertion = get("claim.sub").into_iter().fold(assertion, Assertion::subject);
    assertion = get("claim.aud").into_iter().fold(assertion, Assertion::audience);
    Some(get("template.file").into_iter().fold(assertion, Assertion::template_file))
}
