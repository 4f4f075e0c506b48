//! Listing, describing and deleting groups.

use ottla_codec::messages::{DeleteGroupsRequest, GroupId, ListGroupsRequest};

use super::inquiry::Inquiry;
use crate::admin::call::{Answers, Item, Link, Subject, Target, named, only};
use crate::admin::{Admin, GroupDescription, GroupListing, GroupState, GroupType};
use crate::base::error::{ErrorKind, Result, check_code};
use crate::cluster::wire::in_order;
use crate::net::wire_string;

/// A group's entry in a reply can be large, so fewer go into a request than partitions do.
pub(super) const GROUPS_PER_REQUEST: usize = 250;

impl Admin {
    /// Lists the groups of every type that we may see, by id. Every coordinator must answer, so
    /// the list is never partial. Dropping the future has no effect on the cluster.
    #[doc(alias = "list_consumer_groups")]
    pub async fn list_groups(&self) -> Result<Vec<GroupListing>> {
        let mut groups =
            self.ask_coordinators("list the groups", "__consumer_offsets", groups_of).await?;
        groups.sort_by(|a, b| a.id.cmp(&b.id));
        // Two brokers may list a group that is moving between them.
        groups.dedup_by(|a, b| a.id == b.id);
        Ok(groups)
    }

    /// Describes a group of any [type](GroupType). If there is no such group, the error's kind is
    /// [`ErrorKind::UnknownGroup`]. Dropping the future has no effect on the cluster.
    pub async fn describe_group(&self, group: &str) -> Result<GroupDescription> {
        only(self.describe_groups([group]).await)
    }

    /// [`describe_group`](Self::describe_group) for several groups.
    ///
    /// Dropping the future has no effect on the cluster.
    #[must_use = "each group has its own result"]
    #[doc(alias("describe_consumer_groups", "describe_share_groups", "describe_streams_groups"))]
    pub async fn describe_groups(
        &self,
        groups: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Vec<Result<GroupDescription>> {
        self.run(&named(groups, Inquiry)).await
    }

    /// Deletes groups of any type, and their offsets. A group that has members is refused. If the
    /// future is dropped, each may or may not be deleted.
    #[must_use = "each group has its own result"]
    #[doc(alias("delete_consumer_groups", "delete_share_groups", "delete_streams_groups"))]
    pub async fn delete_groups(
        &self,
        groups: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Vec<Result<()>> {
        self.run(&named(groups, Deletion)).await
    }

    /// Brokers call a group of the wrong type unknown. This adds what it is.
    pub(super) async fn name_wrong_type<T>(
        &self,
        group: &str,
        wants_share: bool,
        mut results: Vec<Result<T>>,
    ) -> Vec<Result<T>> {
        let errors = results.iter_mut().filter_map(|result| result.as_mut().err());
        let unknown = Vec::from_iter(errors.filter(|it| it.kind() == ErrorKind::UnknownGroup));
        if !unknown.is_empty()
            && let Ok(found) = self.describe_group(group).await
            && let Some(objection) = wrong_type(&found, wants_share)
        {
            unknown.into_iter().for_each(|error| *error = error.clone().context(&objection));
        }
        results
    }
}

async fn groups_of(link: Link) -> Result<Vec<GroupListing>> {
    let reply = link.call(ListGroupsRequest::default()).await?;
    check_code(reply.error_code, None)?;
    let groups = reply.groups.iter().map(|group| GroupListing {
        id: group.group_id.to_string(),
        group_type: GroupType::from_wire(&group.group_type),
        state: GroupState::from_wire(&group.group_state),
        protocol_type: group.protocol_type.to_string(),
    });
    Ok(groups.collect())
}

/// Why a call that is only for share groups, or only for the others, does not fit this one.
pub(super) fn wrong_type(group: &GroupDescription, wants_share: bool) -> Option<String> {
    let id = group.id();
    match (group.group_type(), wants_share) {
        (GroupType::Share, false) => {
            Some(format!("group {id:?} is a share group, which has no committed offsets"))
        }
        (GroupType::Share, true) | (_, false) => None,
        (other, true) => Some(format!("group {id:?} is a {other} group, not a share group")),
    }
}

pub(super) fn group_id(id: &str) -> GroupId {
    wire_string(id).into()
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
