//! What this client's principal may do (KIP-430).

use std::collections::BTreeSet;

use ottla_codec::messages::{
    DescribeClusterRequest, DescribeGroupsRequest, GroupId, MetadataRequest,
};
use ottla_codec::{Request, ResponseError};

use crate::admin::call::{Answers, Item, Link, Subject, Target, named};
use crate::admin::metadata::View;
use crate::admin::{AclOperation, Admin};
use crate::base::error::{Error, ErrorKind, Result, check_code};
use crate::cluster::wire::in_order;
use crate::net::wire_string;

const FIRST_METADATA_VERSION: i16 = 8;
const FIRST_DESCRIBE_GROUPS_VERSION: i16 = 3;
/// Up to this version any group that is not a classic one is described as dead, with its operations.
/// Later ones call it unknown, and leave them out.
const LAST_VERSION_WITH_DEAD_GROUPS: i16 = 5;
/// In place of the operations, when the broker has not worked them out.
const OMITTED: i32 = i32::MIN;

type Operations = BTreeSet<AclOperation>;

impl Admin {
    /// What this client may do to the cluster. Brokers tell only a principal that may `Describe` it,
    /// so for any other the error's kind is [`ErrorKind::Authorization`].
    /// Dropping the future has no effect on the cluster.
    pub async fn authorized_cluster_operations(&self) -> Result<BTreeSet<AclOperation>> {
        let attempt = |link: Link| async move {
            let bits = if link.connection.version::<DescribeClusterRequest>().is_ok() {
                let request = DescribeClusterRequest::default();
                let reply =
                    link.call(request.with_include_cluster_authorized_operations(true)).await?;
                check_code(reply.error_code, reply.error_message.as_deref())?;
                reply.cluster_authorized_operations
            } else {
                version_from::<MetadataRequest>(&link, FIRST_METADATA_VERSION)?;
                let request =
                    View::request(Some(&[])).with_include_cluster_authorized_operations(true);
                link.call(request).await?.cluster_authorized_operations
            };
            // Brokers say "none" without `Describe`, even to a principal that may do other things.
            if bits == 0 {
                return Err(Error::from_code(
                    ResponseError::ClusterAuthorizationFailed.code(),
                    None,
                ));
            }
            operations(bits)
        };
        self.at_controller("describe the authorized operations", attempt).await
    }

    /// What this client may do to each topic, which need not exist. Without `Describe` on it, the
    /// error's kind is [`ErrorKind::Authorization`]. Dropping the future has no effect on the cluster.
    #[must_use = "each topic has its own result"]
    pub async fn authorized_topic_operations(
        &self,
        topics: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Vec<Result<BTreeSet<AclOperation>>> {
        self.run(&named(topics, OnTopic)).await
    }

    /// The same for groups of any type. Dropping the future has no effect on the cluster.
    #[must_use = "each group has its own result"]
    pub async fn authorized_group_operations(
        &self,
        groups: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Vec<Result<BTreeSet<AclOperation>>> {
        self.run(&named(groups, OnGroup)).await
    }
}

/// Each operation's code is the number of its bit.
fn operations(bits: i32) -> Result<Operations> {
    if bits == OMITTED {
        let message = "the broker does not tell the authorized operations";
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    Ok((0..31).filter(|code| bits >> code & 1 == 1).map(AclOperation::from_code).collect())
}

fn version_from<R: Request>(link: &Link, first: i16) -> Result<i16> {
    let version = Some(link.connection.version::<R>()?).filter(|&version| version >= first);
    version
        .ok_or_else(|| Error::new(ErrorKind::Unsupported, "authorized operations need Kafka 2.3"))
}

struct OnTopic(String);

impl Item for OnTopic {
    type Output = Operations;
    const WHAT: &'static str = "describe the authorized operations";

    fn subject(&self) -> Subject<'_> {
        Subject::Topic(&self.0)
    }

    fn target(&self) -> Target<'_> {
        Target::Controller
    }

    async fn ask(link: &Link, topics: &[&Self]) -> Answers<Operations> {
        version_from::<MetadataRequest>(link, FIRST_METADATA_VERSION)?;
        let names = Vec::from_iter(topics.iter().map(|topic| topic.0.as_str()));
        let request = View::request(Some(&names)).with_include_topic_authorized_operations(true);
        let reply = link.call(request).await?;
        check_code(reply.error_code, None)?;
        let answers = reply.topics.iter().filter_map(|topic| {
            let bits = topic.topic_authorized_operations;
            let answer = match check_code(topic.error_code, None) {
                Err(error) if error.kind() != ErrorKind::UnknownTopic || bits == OMITTED => {
                    Err(error)
                }
                _ => operations(bits),
            };
            Some((topic.name.as_ref()?.as_str(), answer))
        });
        Ok(in_order(names.into_iter(), answers))
    }
}

struct OnGroup(String);

impl Item for OnGroup {
    type Output = Operations;
    const WHAT: &'static str = OnTopic::WHAT;

    fn subject(&self) -> Subject<'_> {
        Subject::Group(&self.0)
    }

    fn target(&self) -> Target<'_> {
        Target::Coordinator(&self.0)
    }

    /// The reply has each group's members too.
    fn limit(_: &Link) -> usize {
        250
    }

    async fn ask(link: &Link, groups: &[&Self]) -> Answers<Operations> {
        let version = version_from::<DescribeGroupsRequest>(link, FIRST_DESCRIBE_GROUPS_VERSION)?;
        let ids = Vec::from_iter(groups.iter().map(|group| GroupId(wire_string(&group.0))));
        let request = DescribeGroupsRequest::default().with_groups(ids.clone());
        let request = request.with_include_authorized_operations(true);
        let version = version.min(LAST_VERSION_WITH_DEAD_GROUPS);
        let reply = link.connection.send(&request, version, link.timeout()).await?;
        let answers = reply.groups.into_iter().map(|group| {
            let checked = check_code(group.error_code, None);
            (group.group_id, checked.and_then(|()| operations(group.authorized_operations)))
        });
        Ok(in_order(ids.into_iter(), answers))
    }
}
