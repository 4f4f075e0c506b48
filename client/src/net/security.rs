//! The TLS and SASL that every connection of one client uses.

#[cfg(feature = "tls")]
use std::sync::Arc;

use super::sasl::Sasl;
#[cfg(feature = "tls")]
use super::tls::Encryptor;
use crate::base::effective::EffectiveSettings;

pub(crate) struct Security {
    #[cfg(feature = "tls")]
    pub(crate) tls: Option<Arc<Encryptor>>,
    pub(crate) sasl: Option<Sasl>,
    pub(crate) description: EffectiveSettings,
}

impl Security {
    pub(crate) fn is_encrypted(&self) -> bool {
        #[cfg(feature = "tls")]
        return self.tls.is_some();
        #[cfg(not(feature = "tls"))]
        false
    }

    /// The value of `security.protocol` that is in force.
    pub(crate) fn protocol(&self) -> &'static str {
        match (self.sasl.is_some(), self.is_encrypted()) {
            (false, false) => "PLAINTEXT",
            (false, true) => "SSL",
            (true, false) => "SASL_PLAINTEXT",
            (true, true) => "SASL_SSL",
        }
    }
}
