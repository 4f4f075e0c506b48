//! From `security.protocol`, the `ssl.*` and `sasl.*` keys and the typed setters to one result.

use std::path::PathBuf;

use super::Properties;
use crate::base::error::{Error, Result};
use crate::base::settings::read_small_file;
use crate::base::text;
use crate::net::Security;
use crate::net::sasl::{OAuthToken, Sasl};
#[cfg(feature = "tls")]
use crate::net::tls::{Encryptor, Source, Tls};

/// What the typed setters were given. Each replaces all the keys of its layer.
#[derive(Clone, Debug, Default)]
pub(super) struct Chosen {
    #[cfg(feature = "tls")]
    pub(super) tls: Option<Tls>,
    pub(super) sasl: Option<Sasl>,
}

impl Security {
    pub(super) fn resolve(chosen: Chosen, keys: &Properties) -> Result<Self> {
        let protocol = keys.get("security.protocol");
        let (wants_tls, wants_sasl) = layers(protocol.unwrap_or_default());
        #[cfg(not(feature = "tls"))]
        crate::base::settings::require(!wants_tls, || {
            "security.protocol asks for TLS, which needs the cargo feature `tls` of ottla"
                .to_owned()
        })?;
        let security = Self {
            #[cfg(feature = "tls")]
            tls: match chosen.tls {
                None if wants_tls => Some(Encryptor::new(tls(keys)?)?),
                chosen => chosen.map(Encryptor::new).transpose()?,
            },
            sasl: match chosen.sasl {
                None if wants_sasl => Some(sasl(keys)?),
                chosen => chosen,
            },
        };
        security.sasl.as_ref().map_or(Ok(()), Sasl::check)?;
        // Other clients go on in plaintext, or without logging in.
        let is_off = |key: &&str| match key.starts_with("ssl.") {
            true => !security.is_encrypted(),
            false => security.sasl.is_none(),
        };
        match (protocol, keys.unused_security_keys().find(is_off)) {
            (None, Some(key)) => Err(Error::config(format!(
                "{key} is set, but security.protocol is not: \
                 set it to SASL_SSL, SSL, SASL_PLAINTEXT or PLAINTEXT"
            ))),
            _ => Ok(security),
        }
    }
}

/// Whether a `security.protocol` has TLS, and whether it has SASL.
pub(super) fn layers(protocol: &str) -> (bool, bool) {
    (protocol.ends_with("SSL"), protocol.starts_with("SASL"))
}

#[cfg(feature = "tls")]
fn tls(keys: &Properties) -> Result<Tls> {
    let source = |key: &str| {
        let value = keys.get(key)?;
        let is_path = key.ends_with(".location");
        Some(if is_path { Source::File(value.into()) } else { Source::Memory(value.into()) })
    };
    let either = |one: &str, other: &str| match (source(one), source(other)) {
        (Some(_), Some(_)) => Err(Error::config(format!("set {one} or {other}, not both"))),
        (one, other) => Ok(one.or(other)),
    };
    let store = source("ssl.keystore.location");
    let chain = either("ssl.certificate.location", "ssl.keystore.certificate.chain")?;
    let key = either("ssl.key.location", "ssl.keystore.key")?;
    let checks = keys.get("ssl.endpoint.identification.algorithm") != Some("none");
    let mut tls = Tls::new().check_host_name(checks);
    let authorities = ["ssl.truststore.location", "ssl.truststore.certificates"];
    tls.authorities = authorities.into_iter().filter_map(source).collect();
    tls.identity = match (chain.or(store.clone()), key.or(store)) {
        (Some(chain), key) => Some((chain.clone(), key.unwrap_or(chain))),
        (None, None) => None,
        (None, Some(_)) => {
            return Err(Error::config("a client key is set, but not ssl.certificate.location"));
        }
    };
    Ok(tls)
}

fn sasl(keys: &Properties) -> Result<Sasl> {
    let with_password = match keys.get("sasl.mechanism") {
        Some("PLAIN") => Sasl::plain,
        Some("SCRAM-SHA-256") => Sasl::scram_sha_256,
        Some("SCRAM-SHA-512") => Sasl::scram_sha_512,
        Some(_) => return token_file(keys),
        None => {
            return Err(Error::config(
                "security.protocol asks for SASL, so set sasl.mechanism to PLAIN, SCRAM-SHA-256, \
                 SCRAM-SHA-512 or OAUTHBEARER",
            ));
        }
    };
    let user = keys.get("sasl.username").zip(keys.get("sasl.password"));
    user.map(|(name, password)| with_password(name, password)).ok_or_else(|| {
        Error::config("sasl.mechanism needs sasl.jaas.config, or sasl.username and sasl.password")
    })
}

/// The file is read for each login, since whoever issues the token replaces it.
fn token_file(keys: &Properties) -> Result<Sasl> {
    let url = keys.get("sasl.oauthbearer.token.endpoint.url").ok_or_else(|| {
        Error::config(
            "OAUTHBEARER needs tokens: pass Sasl::oauth_bearer to ClientBuilder::sasl, or set \
             sasl.oauthbearer.token.endpoint.url=file:PATH",
        )
    })?;
    let path = PathBuf::from(url.trim_start_matches("file:").trim_start_matches("//"));
    let extensions = keys.get("sasl.oauthbearer.extensions").unwrap_or_default().to_owned();
    let read = move || {
        let name = path.display().to_string();
        let (token, _) = text::decode(&name, &read_small_file(&path)?)?;
        text::require_valid(&name, &token, &token, "the token")?;
        let mut pairs = extensions.split(',').filter(|pair| !pair.trim().is_empty());
        pairs.try_fold(OAuthToken::new(token), |token, pair| {
            let (name, value) = pair.split_once('=').ok_or_else(|| {
                Error::config("sasl.oauthbearer.extensions must read: name=value,name=value")
            })?;
            Ok::<_, Error>(token.extension(name.trim(), value.trim()))
        })
    };
    drop(read()?);
    Ok(Sasl::oauth_bearer(move || {
        let read = read.clone();
        async move { Ok(tokio::task::spawn_blocking(read).await??) }
    }))
}
