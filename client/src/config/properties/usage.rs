//! Which keys the other keys leave without effect.

use std::collections::BTreeSet;

use super::{Part, Properties};

/// Those that show that someone meant to encrypt or to log in.
const CREDENTIALS: &str = "sasl.jaas.config sasl.password sasl.kerberos.keytab \
    sasl.kerberos.ticket.cache sasl.aws.profile sasl.oauthbearer.token.endpoint.url \
    sasl.oauthbearer.client.credentials.client.secret ssl.truststore.location \
    ssl.truststore.certificates ssl.keystore.location ssl.certificate.location ssl.key.location \
    ssl.keystore.certificate.chain ssl.keystore.key";

impl Properties {
    /// Other clients take GSSAPI for granted, and its keys show that it is meant.
    pub(crate) fn mechanism(&self) -> Option<&str> {
        let has_kerberos = || self.values.keys().any(|key| Part::of(key) == Some(Part::Kerberos));
        self.get("sasl.mechanism").or_else(|| has_kerberos().then_some("GSSAPI"))
    }

    /// Whether `security.protocol` and `sasl.mechanism` ask for that part.
    pub(crate) fn uses(&self, part: Part) -> bool {
        let (tls, sasl) = layers(self.get("security.protocol").unwrap_or_default());
        let mechanism = self.mechanism().filter(|_| sasl);
        let handlers = ["sasl.login.callback.handler.class", "sasl.client.callback.handler.class"];
        let is_of_aws = |key| self.get(key) == Some("IAMOAuthBearerLoginCallbackHandler");
        let signs_tokens = handlers.into_iter().any(is_of_aws);
        match part {
            Part::Tls => tls,
            Part::Sasl => sasl,
            Part::OAuth => mechanism == Some("OAUTHBEARER") && !signs_tokens,
            Part::Kerberos => mechanism == Some("GSSAPI"),
            Part::Aws => {
                mechanism == Some("AWS_MSK_IAM")
                    || (mechanism == Some("OAUTHBEARER") && signs_tokens)
            }
            Part::Producer | Part::Consumer | Part::Role | Part::Registry => true,
        }
    }

    /// Certificates and secrets that are set while `security.protocol` is not.
    pub(crate) fn stranded_credentials(&self) -> impl Iterator<Item = &str> {
        let is_stranded = self.get("security.protocol").is_none();
        CREDENTIALS.split_whitespace().filter(move |key| is_stranded && self.get(key).is_some())
    }

    pub(super) fn unused_keys(&self) -> Vec<String> {
        let set = self.values.iter().filter(|(_, value)| !value.is_empty()).map(|(key, _)| *key);
        let unused = BTreeSet::from_iter(set.chain(self.refusals.keys())).into_iter();
        // A setter may bring their layer, and if none does the builder says so.
        let unused = unused.filter(|_| self.stranded_credentials().next().is_none());
        let warnings = unused.filter_map(|key| {
            let part = Part::of(key).filter(|&part| !self.uses(part))?;
            let (cause, value) = match part != Part::Tls && self.uses(Part::Sasl) {
                true => ("sasl.mechanism", self.mechanism()),
                false => ("security.protocol", self.get("security.protocol")),
            };
            let (key, value) = (key.escape_debug(), value.unwrap_or("not set"));
            Some(format!("{key} has no effect, because {cause} is {value}"))
        });
        let has_level = self.get("compression.level").is_some();
        let codec =
            self.get("compression.type").filter(|it| has_level && !matches!(*it, "gzip" | "zstd"));
        let level =
            codec.map(|it| format!("compression.level has no effect: {it} has no levels here"));
        warnings.chain(level).collect()
    }
}

/// Whether a `security.protocol` has TLS, and whether it has SASL.
pub(in crate::config) fn layers(protocol: &str) -> (bool, bool) {
    (protocol.ends_with("SSL"), protocol.starts_with("SASL"))
}
