//! From `security.protocol`, the keys of `tls` and of a `login`, and the typed setters to one result.

mod login;
#[cfg(feature = "oidc")]
mod oidc;
#[cfg(feature = "http")]
mod registry;
#[cfg(feature = "tls")]
mod tls;

use super::{Part, Properties};
use crate::base::effective::EffectiveSettings;
use crate::base::error::{Error, Result};
use crate::net::Security;
use crate::net::sasl::Sasl;
#[cfg(feature = "tls")]
use crate::net::tls::{Encryptor, Tls};

/// What the typed setters were given. Each replaces all the keys of its layer.
#[derive(Clone, Debug, Default)]
pub(super) struct Chosen {
    #[cfg(feature = "tls")]
    pub(super) tls: Option<Tls>,
    pub(super) sasl: Option<Sasl>,
}

impl Security {
    pub(super) fn resolve(chosen: Chosen, keys: &Properties) -> Result<Self> {
        let mut description = EffectiveSettings::default();
        #[cfg(not(feature = "tls"))]
        if keys.uses(Part::Tls) {
            return Err(crate::base::settings::needs_feature("TLS", "tls"));
        }
        #[cfg(feature = "tls")]
        let tls = match chosen.tls.inspect(Tls::log_doubts) {
            None if keys.uses(Part::Tls) => Some(Encryptor::new(tls::from_keys(keys)?)?),
            chosen => chosen.map(Encryptor::new).transpose()?,
        };
        #[cfg(feature = "tls")]
        if let Some(tls) = &tls {
            description = tls.settings().describe(description);
        }
        let sasl = match chosen.sasl.inspect(Sasl::log_doubts) {
            None if keys.uses(Part::Sasl) => {
                description = keys.describe_login(description);
                Some(login::from_keys(keys)?)
            }
            chosen => chosen,
        };
        sasl.as_ref().map_or(Ok(()), Sasl::check)?;
        let security = Self {
            #[cfg(feature = "tls")]
            tls,
            description: description.maybe("sasl.mechanism", sasl.as_ref().map(Sasl::name)),
            sasl,
        };
        // Other clients go on in plaintext, or without logging in.
        let is_off = |key: &&str| match key.starts_with("ssl.") {
            true => !security.is_encrypted(),
            false => security.sasl.is_none(),
        };
        if let Some(key) = keys.stranded_credentials().find(is_off) {
            return Err(Error::config(format!(
                "{key} is set, but security.protocol is not: \
                 set it to SASL_SSL, SSL, SASL_PLAINTEXT or PLAINTEXT"
            )));
        }
        let protocol = security.protocol();
        Ok(Self {
            description: security.description.with("security.protocol", protocol),
            ..security
        })
    }
}
