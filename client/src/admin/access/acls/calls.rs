//! Describing, creating and deleting ACLs.

use ottla_codec::ResponseError;
use ottla_codec::messages::create_acls_request::AclCreation;
use ottla_codec::messages::delete_acls_request::DeleteAclsFilter;
use ottla_codec::messages::{CreateAclsRequest, DeleteAclsRequest};

use super::{Acl, AclFilter, AclOperation, AclPatternType, AclPermission, AclResource};
use crate::admin::access::alteration::{Alteration, made};
use crate::admin::access::{require_tidy, split_principal};
use crate::admin::call::{Answers, Change, Link};
use crate::admin::{AclResourceType, Admin};
use crate::base::error::{Error, Result, check_code};
use crate::base::ids::check_topic_name;
use crate::base::settings::require;
use crate::net::wire_string;

impl Admin {
    /// The ACLs that the filter finds, by resource and principal. It needs `Describe` on the
    /// cluster. Dropping the future has no effect on the cluster.
    #[doc(alias = "list_acls")]
    pub async fn describe_acls(&self, filter: &AclFilter) -> Result<Vec<Acl>> {
        filter.check()?;
        self.at_controller("describe ACLs", |link| async move { find(&link, filter).await }).await
    }

    /// Creates ACLs. One that is there already is left as it is. It needs `Alter` on the cluster.
    ///
    /// If the future is dropped, each may or may not be created.
    #[must_use = "each ACL has its own result"]
    pub async fn create_acls(&self, acls: impl IntoIterator<Item = Acl>) -> Vec<Result<()>> {
        let creations = Vec::from_iter(acls.into_iter().map(Creation));
        let results = self.apply(&creations).await;
        let acls = made(&creations, &results).into_iter().map(|it| &it.0).collect();
        self.wait_for_acls(Presence { acls, is_there: true }).await;
        results
    }

    /// Deletes just these ACLs. To delete by a filter, pass what
    /// [`describe_acls`](Self::describe_acls) finds. It needs `Alter` on the cluster.
    ///
    /// One that does not exist fails with `RESOURCE_NOT_FOUND`, unless an attempt whose reply was
    /// lost may have deleted it. If the future is dropped, each may or may not be deleted.
    #[must_use = "each ACL has its own result"]
    pub async fn delete_acls(&self, acls: impl IntoIterator<Item = Acl>) -> Vec<Result<()>> {
        let deletions = Vec::from_iter(acls.into_iter().map(Deletion));
        let results = self.apply(&deletions).await;
        let acls = made(&deletions, &results).into_iter().map(|it| &it.0).collect();
        self.wait_for_acls(Presence { acls, is_there: false }).await;
        results
    }

    async fn wait_for_acls(&self, presence: Presence<'_>) {
        if !presence.acls.is_empty() {
            self.wait_for_brokers(&presence).await;
        }
    }
}

/// The result is sorted.
async fn find(link: &Link, filter: &AclFilter) -> Result<Vec<Acl>> {
    filter.check_broker(link)?;
    let reply = link.call(filter.to_wire()).await?;
    check_code(reply.error_code, reply.error_message.as_deref())?;
    let mut acls = Vec::new();
    for it in &reply.resources {
        let resource = AclResource::from_wire(it.resource_type, &it.resource_name, it.pattern_type);
        acls.extend(it.acls.iter().map(|entry| Acl {
            resource: resource.clone(),
            principal: entry.principal.to_string(),
            host: entry.host.to_string(),
            operation: AclOperation::from_code(entry.operation),
            permission: AclPermission::from_code(entry.permission_type),
        }));
    }
    acls.sort();
    Ok(acls)
}

struct Presence<'a> {
    acls: Vec<&'a Acl>,
    is_there: bool,
}

impl Change for Presence<'_> {
    async fn is_known_to(&self, link: &Link) -> Result<bool> {
        let found = find(link, &AclFilter::around(&self.acls)).await?;
        Ok(self.acls.iter().all(|acl| found.binary_search(acl).is_ok() == self.is_there))
    }
}

struct Creation(Acl);

impl Alteration for Creation {
    const WHAT: &'static str = "create the ACL";

    fn subject(&self) -> String {
        self.0.to_string()
    }

    /// Brokers store most of these, as ACLs that never apply.
    fn check(&self) -> Result<()> {
        let Acl { resource, principal, host, .. } = &self.0;
        AclFilter::exactly(&self.0).check()?;
        let (kind, name) = split_principal(principal)?;
        [kind, name, resource.name(), host].into_iter().try_for_each(require_tidy)?;
        require(!name.contains(&format!("{kind}:")) || !name.contains(','), || {
            "that is several principals; give each an ACL of its own".to_owned()
        })?;
        require(!resource.name().is_empty() && !host.is_empty(), || {
            "the resource's name and the host must not be empty; * stands for any".to_owned()
        })?;
        let is_prefixed = resource.pattern_type() == AclPatternType::Prefixed;
        let is_topic = resource.resource_type() == AclResourceType::Topic;
        let has_star = match is_prefixed {
            true => resource.name() == "*" || (is_topic && resource.name().contains('*')),
            false => resource.name() != "*" && is_topic && resource.name().contains('*'),
        };
        require(!has_star, || {
            "* is a wildcard only as a whole literal name; give a prefix without it".to_owned()
        })?;
        match resource.name() {
            "*" | "." | ".." => Ok(()),
            name if is_topic => check_topic_name(name),
            _ => Ok(()),
        }
    }

    fn check_broker(&self, link: &Link) -> Result<()> {
        AclFilter::exactly(&self.0).check_broker(link)
    }

    async fn ask(link: &Link, creations: &[&Self], _: bool) -> Answers<()> {
        let creations = Vec::from_iter(creations.iter().map(|Self(acl)| {
            AclCreation::default()
                .with_resource_type(acl.resource.resource_type().code())
                .with_resource_name(wire_string(acl.resource.name()))
                .with_resource_pattern_type(acl.resource.pattern_type().code())
                .with_principal(wire_string(&acl.principal))
                .with_host(wire_string(&acl.host))
                .with_operation(acl.operation.code())
                .with_permission_type(acl.permission.code())
        }));
        let reply = link.call(CreateAclsRequest::default().with_creations(creations)).await?;
        let answers = reply.results.iter();
        Ok(answers.map(|it| check_code(it.error_code, it.error_message.as_deref())).collect())
    }
}

struct Deletion(Acl);

impl Alteration for Deletion {
    const WHAT: &'static str = "delete the ACL";

    fn subject(&self) -> String {
        self.0.to_string()
    }

    fn check(&self) -> Result<()> {
        AclFilter::exactly(&self.0).check()
    }

    fn check_broker(&self, link: &Link) -> Result<()> {
        AclFilter::exactly(&self.0).check_broker(link)
    }

    async fn ask(link: &Link, deletions: &[&Self], is_repeat: bool) -> Answers<()> {
        let filters = Vec::from_iter(deletions.iter().map(|Self(acl)| {
            DeleteAclsFilter::default()
                .with_resource_type_filter(acl.resource.resource_type().code())
                .with_resource_name_filter(Some(wire_string(acl.resource.name())))
                .with_pattern_type_filter(acl.resource.pattern_type().code())
                .with_principal_filter(Some(wire_string(&acl.principal)))
                .with_host_filter(Some(wire_string(&acl.host)))
                .with_operation(acl.operation.code())
                .with_permission_type(acl.permission.code())
        }));
        let reply = link.call(DeleteAclsRequest::default().with_filters(filters)).await?;
        let answers = reply.filter_results.iter().map(|it| {
            check_code(it.error_code, it.error_message.as_deref())?;
            if it.matching_acls.is_empty() && !is_repeat {
                let code = ResponseError::ResourceNotFound.code();
                return Err(Error::from_code(code, Some("there is no such ACL")));
            }
            let mut matches = it.matching_acls.iter();
            matches.try_for_each(|acl| check_code(acl.error_code, acl.error_message.as_deref()))
        });
        Ok(answers.collect())
    }
}
