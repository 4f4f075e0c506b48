//! From the options of `ottla acls add` to ACLs.

use std::collections::BTreeSet;
use std::net::IpAddr;

use anyhow::{Result, ensure};
use ottla::admin::AclOperation::{self, *};
use ottla::admin::{Acl, AclResource, AclResourceType};

use super::resources::Resources;
use crate::output::note;
use crate::text::join;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Whom to allow, such as User:alice, or User:* for everyone
    #[arg(long, required = true)]
    principal: Vec<String>,
    /// Such as Read, Write, Describe or All
    #[arg(long, value_delimiter = ',', required_unless_present_any = ["producer", "consumer"])]
    operation: Vec<AclOperation>,
    /// Write, Describe and Create on the topics, and Write and Describe on the transactional ids
    #[arg(long, requires = "topic", conflicts_with_all = ["operation", "deny"])]
    producer: bool,
    /// Read and Describe on the topics, and Read on the groups
    #[arg(long, requires_all = ["topic", "group"], conflicts_with_all = ["operation", "deny"])]
    consumer: bool,
    /// Deny it, whatever other ACLs allow
    #[arg(long)]
    deny: bool,
    /// Only for clients at this IP address
    #[arg(long, value_name = "ADDRESS", default_value = "*")]
    host: Vec<String>,
    #[command(flatten)]
    resources: Resources,
}

impl Args {
    pub(super) fn acls(&self) -> Result<BTreeSet<Acl>> {
        let resources = self.resources.list();
        ensure!(!resources.is_empty(), "name a resource, as with --topic, --group or --cluster");
        let rule = if self.deny { Acl::deny } else { Acl::allow };
        let mut acls = BTreeSet::new();
        for resource in &resources {
            for operation in self.operations(resource)? {
                for principal in &self.principal {
                    let acl: Acl = rule(principal, operation, resource.clone());
                    acls.extend(self.host.iter().map(|host| acl.clone().for_host(host)));
                }
            }
        }
        Ok(acls)
    }

    /// Kafka's own authorizer would never apply these ACLs, but another one may.
    pub(super) fn warn(&self) {
        for principal in
            self.principal.iter().filter(|it| it.contains(':') && !it.starts_with("User:"))
        {
            note(format_args!(
                "warning: Kafka's principals start with \"User:\", unlike {principal:?}"
            ));
        }
        let has_star = |it: &&String| it.ends_with('*') && !it.ends_with(":*");
        for principal in self.principal.iter().filter(has_star) {
            note(format_args!(
                "warning: * is a wildcard only in \"User:*\", and not in {principal:?}"
            ));
        }
        for resource in self.resources.list().iter().filter(|it| it.name().contains(',')) {
            if resource.resource_type() != AclResourceType::User {
                note(format_args!(
                    "warning: {resource} is one name; repeat the option for several"
                ));
            }
        }
        let is_address =
            |host: &str| host.split('/').next().is_some_and(|it| it.parse::<IpAddr>().is_ok());
        for host in self.host.iter().filter(|it| *it != "*" && !is_address(it)) {
            note(format_args!("warning: Kafka compares IP addresses, and {host:?} is none"));
        }
    }

    fn operations(&self, resource: &AclResource) -> Result<Vec<AclOperation>> {
        let kind = resource.resource_type();
        let mut operations = self.operation.clone();
        operations.extend(if self.producer { of_producer(kind) } else { &[] });
        operations.extend(if self.consumer { of_consumer(kind) } else { &[] });
        ensure!(!operations.is_empty(), "that role has no use for {resource}");
        let known = of_resource(kind);
        for operation in &operations {
            ensure!(
                *operation == All || known.contains(operation),
                "a {kind} has no operation {operation}; choose from All, {}",
                join(known, ", ")
            );
        }
        Ok(operations)
    }
}

fn of_producer(kind: AclResourceType) -> &'static [AclOperation] {
    match kind {
        AclResourceType::Topic => &[Write, Describe, Create],
        AclResourceType::TransactionalId => &[Write, Describe],
        AclResourceType::Cluster => &[IdempotentWrite],
        _ => &[],
    }
}

fn of_consumer(kind: AclResourceType) -> &'static [AclOperation] {
    match kind {
        AclResourceType::Topic => &[Read, Describe],
        AclResourceType::Group => &[Read],
        _ => &[],
    }
}

/// Brokers store any other too, and never apply it.
fn of_resource(kind: AclResourceType) -> &'static [AclOperation] {
    match kind {
        AclResourceType::Topic => {
            &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs]
        }
        AclResourceType::Group => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
        AclResourceType::Cluster => &[
            Create,
            Alter,
            Describe,
            ClusterAction,
            DescribeConfigs,
            AlterConfigs,
            IdempotentWrite,
        ],
        AclResourceType::TransactionalId => &[Write, Describe, TwoPhaseCommit],
        AclResourceType::User => &[CreateTokens, DescribeTokens],
        _ => &[Describe],
    }
}
