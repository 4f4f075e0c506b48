//! Choosing ACLs.

use ottla_codec::messages::{AlterShareGroupOffsetsRequest, DescribeAclsRequest};

use super::{Acl, AclOperation, AclPatternType, AclPermission, AclResource, AclResourceType};
use crate::admin::call::Link;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::settings::{require, require_short};
use crate::net::wire_string;

/// In a filter, the code for any value.
const ANY: i8 = 1;
/// The pattern type that finds every ACL which covers a name.
const MATCH: i8 = 2;
/// KIP-373.
const FIRST_VERSION_WITH_USERS: i16 = 3;

/// Which ACLs to describe. Each condition narrows it, and is compared as it is written: the
/// principal `User:alice` does not find the ACLs of `User:*`.
///
/// ```
/// use ottla::admin::{AclFilter, AclResourceType};
///
/// let filter = AclFilter::all().covering(AclResourceType::Topic, "orders");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(alias = "AclBindingFilter")]
#[must_use]
pub struct AclFilter {
    resource_type: i8,
    name: Option<String>,
    pattern_type: i8,
    principal: Option<String>,
    host: Option<String>,
    operation: i8,
    permission: i8,
}

impl AclFilter {
    /// Every ACL.
    pub fn all() -> Self {
        Self {
            resource_type: ANY,
            name: None,
            pattern_type: ANY,
            principal: None,
            host: None,
            operation: ANY,
            permission: ANY,
        }
    }

    /// Those with just this resource type, name and pattern type.
    pub fn resource(self, resource: &AclResource) -> Self {
        let named = Self { name: Some(resource.name().to_owned()), ..self };
        named.resource_type(resource.resource_type()).pattern_type(resource.pattern_type())
    }

    /// Those that bear on a resource: by its name, by a prefix of that, or by `*`.
    #[doc(alias = "match")]
    pub fn covering(self, resource_type: AclResourceType, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), pattern_type: MATCH, ..self }.resource_type(resource_type)
    }

    /// Those about this kind of resource.
    pub fn resource_type(self, resource_type: AclResourceType) -> Self {
        Self { resource_type: resource_type.code(), ..self }
    }

    /// The literal ones, or the prefixed ones.
    pub fn pattern_type(self, pattern_type: AclPatternType) -> Self {
        Self { pattern_type: pattern_type.code(), ..self }
    }

    /// Those of a principal, such as `User:alice`.
    pub fn principal(self, principal: impl Into<String>) -> Self {
        Self { principal: Some(principal.into()), ..self }
    }

    /// Those for a host.
    pub fn host(self, host: impl Into<String>) -> Self {
        Self { host: Some(host.into()), ..self }
    }

    /// Those for an operation.
    pub fn operation(self, operation: AclOperation) -> Self {
        Self { operation: operation.code(), ..self }
    }

    /// Those that allow, or those that deny.
    pub fn permission(self, permission: AclPermission) -> Self {
        Self { permission: permission.code(), ..self }
    }

    /// The filter that finds this ACL and no other.
    pub(super) fn exactly(acl: &Acl) -> Self {
        let filter = Self::all().resource(&acl.resource).principal(&acl.principal).host(&acl.host);
        filter.operation(acl.operation).permission(acl.permission)
    }

    /// A filter that finds all of these, and few others.
    pub(super) fn around(acls: &[&Acl]) -> Self {
        let mut filter = Self::all();
        let Some(first) = acls.first() else { return filter };
        if acls.iter().all(|acl| acl.resource == first.resource) {
            filter = filter.resource(&first.resource);
        }
        if acls.iter().all(|acl| acl.principal == first.principal) {
            filter = filter.principal(&first.principal);
        }
        filter
    }

    pub(super) fn check(&self) -> Result<()> {
        let texts = [
            ("the name", &self.name),
            ("the principal", &self.principal),
            ("the host", &self.host),
        ];
        for (what, text) in texts {
            require_short(what, text.as_deref().unwrap_or_default())?;
        }
        let codes = [self.resource_type, self.pattern_type, self.operation, self.permission];
        require(!codes.contains(&AclOperation::Unknown.code()), || {
            "a part of the ACL is unknown to this client".to_owned()
        })
    }

    /// A broker closes the connection on a term that it does not know.
    pub(super) fn check_broker(&self, link: &Link) -> Result<()> {
        use AclOperation::{CreateTokens, DescribeTokens, TwoPhaseCommit};
        let operation = AclOperation::from_code(self.operation);
        let is_about_users = self.resource_type == AclResourceType::User.code()
            || matches!(operation, CreateTokens | DescribeTokens);
        let has_users =
            link.connection.version::<DescribeAclsRequest>()? >= FIRST_VERSION_WITH_USERS;
        // That operation came with no new version, so go by a request of the same release.
        let has_two_phases = link.connection.version::<AlterShareGroupOffsetsRequest>().is_ok();
        let lack = if is_about_users && !has_users {
            "ACLs about users and their tokens need Kafka 3.3"
        } else if operation == TwoPhaseCommit && !has_two_phases {
            "ACLs for TwoPhaseCommit need Kafka 4.1"
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Unsupported, lack))
    }

    pub(super) fn to_wire(&self) -> DescribeAclsRequest {
        DescribeAclsRequest::default()
            .with_resource_type_filter(self.resource_type)
            .with_resource_name_filter(self.name.as_deref().map(wire_string))
            .with_pattern_type_filter(self.pattern_type)
            .with_principal_filter(self.principal.as_deref().map(wire_string))
            .with_host_filter(self.host.as_deref().map(wire_string))
            .with_operation(self.operation)
            .with_permission_type(self.permission)
    }
}
