//! Listing, describing and deleting groups.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use ottla_codec::ResponseError;
use ottla_codec::messages::{
    ConsumerGroupDescribeRequest, DeleteGroupsRequest, DescribeGroupsRequest, GroupId,
    ListGroupsRequest,
};

use crate::admin::call::{Answers, Item, Link, Subject, Target, named, only};
use crate::admin::{Admin, Broker, GroupDescription, GroupListing, GroupState, GroupType};
use crate::base::error::{Error, ErrorKind, Result, check_code};
use crate::cluster::wire::in_order;
use crate::net::{self, wire_string};

/// A group's entry in a reply can be large, so fewer go into a request than partitions do.
pub(super) const GROUPS_PER_REQUEST: usize = 250;

impl Admin {
    /// Lists the groups of every type that we may see, by id. Every broker must answer, so the list
    /// is never partial. Dropping the future has no effect on the cluster.
    #[doc(alias = "list_consumer_groups")]
    pub async fn list_groups(&self) -> Result<Vec<GroupListing>> {
        let attempt = || async {
            let brokers = self.view(Some(&[])).await?.brokers.into_values();
            try_join_all(Vec::from_iter(brokers.map(|broker| self.groups_of(broker)))).await
        };
        let mut groups = self.retry("list the groups", attempt).await?.concat();
        groups.sort_by(|a, b| a.id.cmp(&b.id));
        // Two brokers may list a group that is moving between them.
        groups.dedup_by(|a, b| a.id == b.id);
        Ok(groups)
    }

    /// Describes a group of the classic or the consumer protocol. If there is no such group, the
    /// error's kind is [`ErrorKind::UnknownGroup`]. Dropping the future has no effect on the
    /// cluster.
    pub async fn describe_group(&self, group: &str) -> Result<GroupDescription> {
        only(self.describe_groups([group]).await)
    }

    /// [`describe_group`](Self::describe_group) for several groups.
    ///
    /// Dropping the future has no effect on the cluster.
    #[must_use = "each group has its own result"]
    #[doc(alias = "describe_consumer_groups")]
    pub async fn describe_groups(
        &self,
        groups: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Vec<Result<GroupDescription>> {
        self.run(&named(groups, Inquiry)).await
    }

    /// Deletes groups and their offsets. A group that has members is refused. If the future is
    /// dropped, each may or may not be deleted.
    #[must_use = "each group has its own result"]
    #[doc(alias = "delete_consumer_groups")]
    pub async fn delete_groups(
        &self,
        groups: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Vec<Result<()>> {
        self.run(&named(groups, Deletion)).await
    }

    async fn groups_of(&self, broker: net::Broker) -> Result<Vec<GroupListing>> {
        let reply = self.link(broker).await?.call(ListGroupsRequest::default()).await?;
        check_code(reply.error_code, None)?;
        let groups = reply.groups.iter().map(|group| GroupListing {
            id: group.group_id.to_string(),
            group_type: GroupType::from_wire(&group.group_type),
            state: GroupState::from_wire(&group.group_state),
            protocol_type: group.protocol_type.to_string(),
        });
        Ok(groups.collect())
    }
}

pub(super) fn group_id(id: &str) -> GroupId {
    wire_string(id).into()
}

pub(super) fn unknown_group() -> Error {
    Error::from_code(ResponseError::GroupIdNotFound.code(), Some("there is no such group"))
}

struct Inquiry(String);

impl Item for Inquiry {
    type Output = GroupDescription;
    const WHAT: &'static str = "describe the group";

    fn subject(&self) -> Subject<'_> {
        Subject::Group(&self.0)
    }

    fn target(&self) -> Target<'_> {
        Target::Coordinator(&self.0)
    }

    fn limit(_: &Link) -> usize {
        GROUPS_PER_REQUEST
    }

    /// Each protocol has its own request, to which groups of the other are unknown.
    async fn ask(link: &Link, groups: &[&Self]) -> Answers<GroupDescription> {
        let coordinator = || Broker(link.broker.clone());
        let ids = Vec::from_iter(groups.iter().map(|group| group_id(&group.0)));
        let reply = link.call(DescribeGroupsRequest::default().with_groups(ids.clone())).await?;
        let mut answers = BTreeMap::new();
        let mut unknown = Vec::new();
        for group in reply.groups {
            let missing = match check_code(group.error_code, group.error_message.as_deref()) {
                // Before version 6, a missing group is a dead one with no error.
                Ok(()) => Ok(GroupState::from_wire(&group.group_state) == GroupState::Dead),
                Err(error) if error.kind() == ErrorKind::UnknownGroup => Ok(true),
                Err(error) => Err(error),
            };
            let answer = missing.and_then(|missing| match missing {
                true => {
                    unknown.push(group.group_id.clone());
                    Err(unknown_group())
                }
                false => Ok(GroupDescription::classic(&group, coordinator())),
            });
            answers.insert(group.group_id, answer);
        }
        if !unknown.is_empty() && link.connection.version::<ConsumerGroupDescribeRequest>().is_ok()
        {
            let request = ConsumerGroupDescribeRequest::default().with_group_ids(unknown);
            for group in link.call(request).await?.groups {
                let answer = match check_code(group.error_code, group.error_message.as_deref()) {
                    Ok(()) => Ok(GroupDescription::consumer(&group, coordinator())),
                    // Brokers offer the request even where the protocol is turned off.
                    Err(error) if error.kind() == ErrorKind::Unsupported => continue,
                    Err(error) if error.kind() == ErrorKind::UnknownGroup => continue,
                    Err(error) => Err(error),
                };
                answers.insert(group.group_id, answer);
            }
        }
        Ok(in_order(ids.into_iter(), answers.into_iter()))
    }
}

struct Deletion(String);

impl Item for Deletion {
    type Output = ();
    const WHAT: &'static str = "delete the group";

    fn subject(&self) -> Subject<'_> {
        Subject::Group(&self.0)
    }

    fn target(&self) -> Target<'_> {
        Target::Coordinator(&self.0)
    }

    fn limit(_: &Link) -> usize {
        GROUPS_PER_REQUEST
    }

    async fn ask(link: &Link, groups: &[&Self]) -> Answers<()> {
        let ids = Vec::from_iter(groups.iter().map(|group| group_id(&group.0)));
        let reply =
            link.call(DeleteGroupsRequest::default().with_groups_names(ids.clone())).await?;
        let answers =
            reply.results.into_iter().map(|it| (it.group_id, check_code(it.error_code, None)));
        Ok(in_order(ids.into_iter(), answers))
    }
}
