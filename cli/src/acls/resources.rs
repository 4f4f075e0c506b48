//! The options that name the resources of ACLs.

use ottla::admin::{AclResource, AclResourceType};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Resources")]
pub(crate) struct Resources {
    /// Topics, or * for the ACLs that cover all topics
    #[arg(short, long, value_delimiter = ',')]
    topic: Vec<String>,
    /// A group, or *
    #[arg(short = 'G', long)]
    group: Vec<String>,
    /// The cluster
    #[arg(long)]
    cluster: bool,
    /// A transactional id, or *
    #[arg(long, value_name = "ID")]
    transactional_id: Vec<String>,
    /// A delegation token's id, or *
    #[arg(long, value_name = "ID")]
    delegation_token: Vec<String>,
    /// The owner of delegation tokens, such as User:alice, or *
    #[arg(long, value_name = "PRINCIPAL")]
    user_principal: Vec<String>,
    /// The names are prefixes
    #[arg(long)]
    pub(super) prefixed: bool,
}

impl Resources {
    pub(super) fn list(&self) -> Vec<AclResource> {
        let named = [
            (AclResourceType::Topic, &self.topic),
            (AclResourceType::Group, &self.group),
            (AclResourceType::TransactionalId, &self.transactional_id),
            (AclResourceType::DelegationToken, &self.delegation_token),
            (AclResourceType::User, &self.user_principal),
        ];
        let mut resources = Vec::from_iter(self.cluster.then(AclResource::cluster));
        for (kind, names) in named {
            let literal = names.iter().map(|name| AclResource::new(kind, name));
            resources.extend(literal.map(|it| if self.prefixed { it.prefixed() } else { it }));
        }
        resources
    }
}
