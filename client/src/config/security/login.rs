//! The `sasl.*` keys.

use std::path::PathBuf;

use crate::base::error::{Error, Result};
use crate::base::text::read_token;
use crate::config::{Part, Properties};
use crate::net::sasl::{OAuthToken, Sasl};

pub(super) fn from_keys(keys: &Properties) -> Result<Sasl> {
    let parts = [Part::Sasl, Part::OAuth, Part::Kerberos, Part::Aws].into_iter();
    parts.filter(|&part| keys.uses(part)).try_for_each(|part| keys.refusals().check(part))?;
    let is_token = keys.parsed("sasl.scram.tokenauth") == Some(true);
    let with_password = match keys.mechanism() {
        Some("PLAIN") => Sasl::plain,
        Some("SCRAM-SHA-256") if is_token => Sasl::delegation_token,
        Some("SCRAM-SHA-512") if is_token => Sasl::delegation_token_sha_512,
        Some("SCRAM-SHA-256") => Sasl::scram_sha_256,
        Some("SCRAM-SHA-512") => Sasl::scram_sha_512,
        Some("GSSAPI") => return kerberos(keys),
        Some(_) if keys.uses(Part::Aws) => return msk_iam(keys),
        Some(_) => return oauth_bearer(keys),
        None => {
            return Err(Error::config(
                "security.protocol asks for SASL, so set sasl.mechanism to PLAIN, SCRAM-SHA-256, \
                 SCRAM-SHA-512, OAUTHBEARER, GSSAPI or AWS_MSK_IAM",
            ));
        }
    };
    let user = keys.get("sasl.username").zip(keys.get("sasl.password"));
    user.map(|(name, password)| with_password(name, password)).ok_or_else(|| {
        Error::config("sasl.mechanism needs sasl.jaas.config, or sasl.username and sasl.password")
    })
}

#[cfg(feature = "kerberos")]
fn kerberos(keys: &Properties) -> Result<Sasl> {
    // librdkafka's default, which it uses only with a keytab.
    let is_meant =
        |name: &String| name != "kafkaclient" || keys.get("sasl.kerberos.keytab").is_some();
    Ok(Sasl::kerberos(crate::net::sasl::Kerberos {
        service_name: keys.parsed("sasl.kerberos.service.name"),
        principal: keys.parsed("sasl.kerberos.principal").filter(is_meant),
        keytab: keys.parsed("sasl.kerberos.keytab"),
        ticket_cache: keys.parsed("sasl.kerberos.ticket.cache"),
    }))
}

#[cfg(not(feature = "kerberos"))]
fn kerberos(_: &Properties) -> Result<Sasl> {
    Err(crate::base::settings::needs_feature("Kerberos", "kerberos"))
}

#[cfg(feature = "aws")]
fn msk_iam(keys: &Properties) -> Result<Sasl> {
    let mut settings = crate::net::sasl::MskIam::new();
    settings.profile = keys.parsed("sasl.aws.profile");
    settings.region = keys.parsed("sasl.aws.region");
    Ok(match keys.mechanism() {
        Some("OAUTHBEARER") => Sasl::msk_iam_oauth_bearer(settings),
        _ => Sasl::msk_iam(settings),
    })
}

#[cfg(not(feature = "aws"))]
fn msk_iam(_: &Properties) -> Result<Sasl> {
    Err(crate::base::settings::needs_feature("MSK's IAM login", "aws"))
}

fn oauth_bearer(keys: &Properties) -> Result<Sasl> {
    let url = keys.get("sasl.oauthbearer.token.endpoint.url").ok_or_else(|| {
        Error::config(
            "OAUTHBEARER needs tokens: set sasl.oauthbearer.token.endpoint.url to a provider's \
             endpoint or to file:PATH, or pass Sasl::oauth_bearer to ClientBuilder::sasl",
        )
    })?;
    let pairs = keys.get("sasl.oauthbearer.extensions").unwrap_or_default().split(',');
    let extensions = pairs.filter(|pair| !pair.trim().is_empty()).map(|pair| {
        let (name, value) = pair.split_once('=')?;
        Some((name.trim().to_owned(), value.trim().to_owned()))
    });
    let extensions: Vec<_> = extensions.collect::<Option<_>>().ok_or_else(|| {
        Error::config("sasl.oauthbearer.extensions must read: name=value,name=value")
    })?;
    match url.strip_prefix("file:") {
        Some(path) => token_file(path.trim_start_matches("//").into(), extensions),
        #[cfg(feature = "oidc")]
        None => super::oidc::from_keys(keys, url, extensions).map(Sasl::oidc),
        #[cfg(not(feature = "oidc"))]
        None => Err(crate::base::settings::needs_feature("a token endpoint", "oidc")),
    }
}

/// The file is read for each login, since whoever issues the token replaces it.
fn token_file(path: PathBuf, extensions: Vec<(String, String)>) -> Result<Sasl> {
    read_token(&path)?;
    Ok(Sasl::oauth_bearer(move || {
        let (path, extensions) = (path.clone(), extensions.clone());
        async move {
            let token =
                OAuthToken::new(tokio::task::spawn_blocking(move || read_token(&path)).await??);
            Ok(extensions
                .into_iter()
                .fold(token, |token, (name, value)| token.extension(name, value)))
        }
    }))
}
