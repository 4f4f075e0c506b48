//! From the options of `ottla acls list` and `delete` to the ACLs that they find.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use ottla::admin::{Acl, AclFilter, AclOperation, AclPatternType, AclPermission, Admin};

use super::resources::Resources;

#[derive(Debug, clap::Args)]
pub(crate) struct Selection {
    /// Those of this principal, such as User:alice
    #[arg(long)]
    principal: Option<String>,
    /// Those for these operations, such as Read,Write
    #[arg(long, value_delimiter = ',')]
    operation: Vec<AclOperation>,
    /// Those for this host
    #[arg(long, value_name = "ADDRESS")]
    host: Option<String>,
    /// Those that allow
    #[arg(long, conflicts_with = "deny")]
    allow: bool,
    /// Those that deny
    #[arg(long)]
    deny: bool,
    /// Also those that cover the resources by a prefix or by *
    #[arg(long, conflicts_with = "prefixed")]
    covering: bool,
    #[command(flatten)]
    resources: Resources,
}

impl Selection {
    pub(super) fn is_everything(&self) -> bool {
        self.operation.is_empty() && self.filters() == [AclFilter::all()]
    }

    pub(super) async fn find(&self, admin: &Admin) -> Result<BTreeSet<Acl>> {
        let has_resource = !self.resources.list().is_empty();
        ensure!(has_resource || !self.covering, "--covering needs a resource, such as --topic");
        let mut acls = BTreeSet::new();
        for filter in self.filters() {
            acls.extend(admin.describe_acls(&filter).await?);
        }
        acls.retain(|acl| self.operation.is_empty() || self.operation.contains(&acl.operation()));
        Ok(acls)
    }

    fn filters(&self) -> Vec<AclFilter> {
        let mut filter = AclFilter::all();
        if let Some(principal) = &self.principal {
            filter = filter.principal(principal);
        }
        if let Some(host) = &self.host {
            filter = filter.host(host);
        }
        if self.allow || self.deny {
            filter = filter.permission(if self.deny {
                AclPermission::Deny
            } else {
                AclPermission::Allow
            });
        }
        if self.resources.prefixed {
            filter = filter.pattern_type(AclPatternType::Prefixed);
        }
        let resources = self.resources.list();
        if resources.is_empty() {
            return vec![filter];
        }
        let filters = resources.iter().map(|resource| match self.covering {
            true => filter.clone().covering(resource.resource_type(), resource.name()),
            false => filter.clone().resource(resource),
        });
        filters.collect()
    }
}
