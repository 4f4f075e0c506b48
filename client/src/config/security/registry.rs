//! The keys that say where a schema registry is, and how to log in to it.

use super::{oidc, tls};
use crate::base::error::{Error, Result};
use crate::config::{Part, Properties};
use crate::net::sasl::Oidc;
use crate::net::service::{Login, ServiceBuilder};

impl ServiceBuilder {
    /// Takes a schema registry's URLs, TLS and login from Confluent's keys. A bad value of any key
    /// of a registry is an error from [`build`](Self::build).
    pub fn properties(self, properties: &Properties) -> Self {
        self.clone().with_keys(properties).unwrap_or_else(|fault| {
            let mut failed = self;
            failed.fault = Some(fault);
            failed
        })
    }

    fn with_keys(mut self, keys: &Properties) -> Result<Self> {
        keys.refusals().check(Part::Registry)?;
        self = keys.get("schema.registry.url").into_iter().fold(self, Self::urls);
        if let Some(keys) = keys.registry_tls() {
            self.tls = tls::from_keys(keys).map_err(|it| it.context("schema.registry.ssl.*"))?;
        }
        for (key, header) in [
            ("bearer.auth.logical.cluster", "target-sr-cluster"),
            ("bearer.auth.identity.pool.id", "confluent-identity-pool-id"),
        ] {
            self = keys.get(key).into_iter().fold(self, |it, value| it.header(header, value));
        }
        match (basic(keys)?, self.bearer(keys)?) {
            (Some(_), Some(_)) => Err(Error::config("set basic.auth.* or bearer.auth.*, not both")),
            (basic, bearer) => Ok(basic.or(bearer).into_iter().fold(self, Self::login)),
        }
    }

    fn bearer(&self, keys: &Properties) -> Result<Option<Login>> {
        const SOURCE: &str = "bearer.auth.credentials.source";
        let (token, url) = ("bearer.auth.token", "bearer.auth.issuer.endpoint.url");
        let implied =
            keys.get(url).map(|_| "OAUTHBEARER").or(keys.get(token).map(|_| "STATIC_TOKEN"));
        let Some(source) = keys.get(SOURCE).or(implied) else { return Ok(None) };
        let need = |key| needed(keys, SOURCE, source, key);
        let oidc = match source {
            "STATIC_TOKEN" => return Ok(Some(Login::bearer(need(token)?))),
            "OAUTHBEARER" => Oidc::new(need(url)?)
                .client_secret(need("bearer.auth.client.id")?, need("bearer.auth.client.secret")?)
                .tls(self.tls.clone()),
            _ => oidc::from_keys(keys, need("sasl.oauthbearer.token.endpoint.url")?, Vec::new())?,
        };
        Ok(Some(Login::oidc(keys.get("bearer.auth.scope").into_iter().fold(oidc, Oidc::scope))))
    }
}

fn basic(keys: &Properties) -> Result<Option<Login>> {
    const SOURCE: &str = "basic.auth.credentials.source";
    const PAIR: &str = "basic.auth.user.info";
    let source = keys.get(SOURCE).or(keys.get(PAIR).map(|_| "USER_INFO")).unwrap_or("URL");
    let need = |key| needed(keys, SOURCE, source, key);
    let (user, password) = match source {
        "URL" => return Ok(None),
        "USER_INFO" => (need(PAIR)?.split_once(':'))
            .ok_or_else(|| Error::config(format!("{PAIR} must read USER:PASSWORD")))?,
        _ => (need("sasl.username")?, need("sasl.password")?),
    };
    Ok(Some(Login::basic(user, password)))
}

fn needed<'a>(keys: &'a Properties, by: &str, value: &str, key: &str) -> Result<&'a str> {
    keys.get(key).ok_or_else(|| Error::config(format!("{by}={value} needs {key}")))
}
