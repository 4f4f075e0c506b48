//! The `ssl.*` keys.

use crate::base::error::{Error, Result};
use crate::config::{Part, Properties};
use crate::net::tls::{Source, Tls};

pub(super) fn from_keys(keys: &Properties) -> Result<Tls> {
    keys.refusals().check(Part::Tls)?;
    let either = |one: &str, other: &str| match (source(keys, one), source(keys, other)) {
        (Some(_), Some(_)) => Err(Error::config(format!("set {one} or {other}, not both"))),
        (one, other) => Ok(one.or(other)),
    };
    let store = source(keys, "ssl.keystore.location");
    let chain = either("ssl.certificate.location", "ssl.keystore.certificate.chain")?;
    let key = either("ssl.key.location", "ssl.keystore.key")?;
    let mut tls = Tls::new()
        .check_host_name(keys.get("ssl.endpoint.identification.algorithm") != Some("none"))
        .verify_certificates(keys.parsed("enable.ssl.certificate.verification").unwrap_or(true));
    let authorities = ["ssl.truststore.location", "ssl.truststore.certificates"];
    tls.authorities = authorities.into_iter().filter_map(|key| source(keys, key)).collect();
    tls.identity = match (chain.or(store.clone()), key.or(store)) {
        (Some(chain), key) => Some((chain.clone(), key.unwrap_or(chain))),
        (None, None) => None,
        (None, Some(_)) => {
            return Err(Error::config("a client key is set, but not ssl.certificate.location"));
        }
    };
    tls.trust_store_password = keys.parsed("ssl.truststore.password");
    tls.passwords.store = keys.parsed("ssl.keystore.password");
    tls.passwords.key = keys.parsed("ssl.key.password");
    // A list of both is no number.
    let versions = keys.get("ssl.enabled.protocols");
    tls.only_version = versions.and_then(|it| it.strip_prefix("TLSv1.")?.parse().ok());
    with_backend(tls, keys)
}

pub(super) fn with_backend(tls: Tls, keys: &Properties) -> Result<Tls> {
    match keys.get("ssl.backend") {
        #[cfg(feature = "openssl")]
        Some("openssl") => Ok(tls.openssl()),
        #[cfg(not(feature = "openssl"))]
        Some("openssl") => {
            Err(crate::base::settings::needs_feature("ssl.backend=openssl", "openssl"))
        }
        _ => Ok(tls),
    }
}

pub(super) fn source(keys: &Properties, key: &str) -> Option<Source> {
    let (value, is_path) = (keys.get(key)?, key.ends_with(".location"));
    Some(if is_path { Source::File(value.into()) } else { Source::Memory(value.into()) })
}
