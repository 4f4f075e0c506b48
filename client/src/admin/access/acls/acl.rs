//! One ACL, and the resources that it is about.

use std::fmt;

use super::{AclOperation, AclPatternType, AclPermission, AclResourceType};

/// The only name that Kafka gives a cluster in an ACL.
const CLUSTER: &str = "kafka-cluster";

/// What an [`Acl`] is about: one resource, all of a type (named `*`), or those with a prefix.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[doc(alias = "ResourcePattern")]
pub struct AclResource {
    resource_type: AclResourceType,
    name: String,
    pattern_type: AclPatternType,
}

impl AclResource {
    /// The resource of this type and name.
    pub fn new(resource_type: AclResourceType, name: impl Into<String>) -> Self {
        Self { resource_type, name: name.into(), pattern_type: AclPatternType::Literal }
    }

    /// A topic.
    pub fn topic(name: impl Into<String>) -> Self {
        Self::new(AclResourceType::Topic, name)
    }

    /// A group.
    pub fn group(id: impl Into<String>) -> Self {
        Self::new(AclResourceType::Group, id)
    }

    /// A transactional id.
    pub fn transactional_id(id: impl Into<String>) -> Self {
        Self::new(AclResourceType::TransactionalId, id)
    }

    /// The cluster.
    pub fn cluster() -> Self {
        Self::new(AclResourceType::Cluster, CLUSTER)
    }

    /// Makes it cover every name that starts with its own.
    #[must_use]
    pub fn prefixed(self) -> Self {
        Self { pattern_type: AclPatternType::Prefixed, ..self }
    }

    /// The kind of resource.
    pub fn resource_type(&self) -> AclResourceType {
        self.resource_type
    }

    /// The name, the prefix, or `*`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How the name is matched.
    pub fn pattern_type(&self) -> AclPatternType {
        self.pattern_type
    }

    pub(super) fn from_wire(resource_type: i8, name: &str, pattern_type: i8) -> Self {
        Self {
            resource_type: AclResourceType::from_code(resource_type),
            name: name.to_owned(),
            pattern_type: AclPatternType::from_code(pattern_type),
        }
    }
}

impl fmt::Display for AclResource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = if self.pattern_type == AclPatternType::Prefixed { "prefix " } else { "" };
        write!(f, "{} {prefix}{:?}", self.resource_type, self.name)
    }
}

/// One rule: it allows or denies a principal one operation on a resource.
///
/// ```
/// use ottla::admin::{Acl, AclOperation, AclResource};
///
/// let acl = Acl::allow("User:billing", AclOperation::Read, AclResource::topic("eu.").prefixed());
/// assert_eq!(acl.to_string(), r#"Allow "User:billing" Read on Topic prefix "eu." from "*""#);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[doc(alias("AclBinding", "AccessControlEntry"))]
pub struct Acl {
    pub(super) resource: AclResource,
    pub(super) principal: String,
    pub(super) host: String,
    pub(super) operation: AclOperation,
    pub(super) permission: AclPermission,
}

impl Acl {
    /// Allows a principal, such as `User:alice` or `User:*`, an operation from any host.
    pub fn allow(
        principal: impl Into<String>,
        operation: AclOperation,
        resource: AclResource,
    ) -> Self {
        let (principal, host) = (principal.into(), "*".to_owned());
        Self { resource, principal, host, operation, permission: AclPermission::Allow }
    }

    /// Denies it, whatever other ACLs allow.
    pub fn deny(
        principal: impl Into<String>,
        operation: AclOperation,
        resource: AclResource,
    ) -> Self {
        Self { permission: AclPermission::Deny, ..Self::allow(principal, operation, resource) }
    }

    /// Narrows it to clients at one IP address. Kafka does not look up host names.
    #[must_use]
    pub fn for_host(self, address: impl Into<String>) -> Self {
        Self { host: address.into(), ..self }
    }

    /// What it is about.
    pub fn resource(&self) -> &AclResource {
        &self.resource
    }

    /// Whom it is about.
    pub fn principal(&self) -> &str {
        &self.principal
    }

    /// The clients' address, or `*`.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// What it allows or denies.
    pub fn operation(&self) -> AclOperation {
        self.operation
    }

    /// Whether it allows or denies.
    pub fn permission(&self) -> AclPermission {
        self.permission
    }
}

impl fmt::Display for Acl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { resource, principal, host, operation, permission } = self;
        write!(f, "{permission} {principal:?} {operation} on {resource} from {host:?}")
    }
}
