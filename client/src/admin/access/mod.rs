//! Who may do what, and how much: ACLs, quotas, SCRAM users and delegation tokens.

mod acls;
mod alteration;
mod quotas;
mod scram;
mod tokens;

pub use acls::{
    Acl, AclFilter, AclOperation, AclPatternType, AclPermission, AclResource, AclResourceType,
};
pub use quotas::{ClientQuota, QuotaChange, QuotaEntity, QuotaName};
pub use scram::{NewScramCredential, ScramCredential, ScramMechanism};
pub use tokens::{DelegationToken, NewDelegationToken};

use crate::base::error::{Error, Result};
use crate::base::settings::{require, require_short};

/// A principal's type and name.
fn split_principal(principal: &str) -> Result<(&str, &str)> {
    require_short("the principal", principal)?;
    let parts = principal.split_once(':');
    parts.filter(|(kind, name)| !kind.is_empty() && !name.is_empty()).ok_or_else(|| {
        Error::config(format!("the principal {principal:?} needs a type and a name: User:alice"))
    })
}

/// Brokers keep a name as it comes, so a rule for one with such a slip would apply to nobody.
fn require_tidy(name: &str) -> Result<()> {
    require(
        name.trim() == name && !name.contains(|c: char| c.is_control() || c == '\u{feff}'),
        || format!("{name:?} has a blank at one end, or a character that does not show"),
    )
}
