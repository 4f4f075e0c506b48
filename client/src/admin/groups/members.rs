//! Removing static members from a group.

use ottla_codec::ResponseError;
use ottla_codec::messages::LeaveGroupRequest;
use ottla_codec::messages::leave_group_request::MemberIdentity;

use super::calls::group_id;
use crate::admin::Admin;
use crate::admin::call::{Answers, Item, Link, Subject, Target};
use crate::base::error::{Error, ErrorKind, Result, check_code};
use crate::base::settings::require_short;
use crate::cluster::wire::in_order;
use crate::net::wire_string;

/// From this version on (Kafka 2.4), LeaveGroup names members by their instance ids.
const FIRST_VERSION_WITH_INSTANCES: i16 = 3;

impl Admin {
    /// Removes members by their `group.instance.id`, so that the others get their partitions before
    /// the session times out. A member that still runs joins again. It needs Kafka 2.4. If the
    /// future is dropped, each may or may not be removed.
    #[must_use = "each member has its own result"]
    #[doc(alias = "remove_members_from_consumer_group")]
    pub async fn remove_static_members(
        &self,
        group: &str,
        instance_ids: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Vec<Result<()>> {
        let removals = Vec::from_iter(
            instance_ids.into_iter().map(|id| Removal { group, instance: id.as_ref().to_owned() }),
        );
        self.run(&removals).await
    }
}

struct Removal<'a> {
    group: &'a str,
    instance: String,
}

impl Item for Removal<'_> {
    type Output = ();
    const WHAT: &'static str = "remove the member";

    fn subject(&self) -> Subject<'_> {
        Subject::StaticMember(&self.instance)
    }

    fn target(&self) -> Target<'_> {
        Target::Coordinator(self.group)
    }

    fn check(&self) -> Result<()> {
        require_short("group.id", self.group)
    }

    fn check_broker(&self, link: &Link) -> Result<()> {
        if link.connection.version::<LeaveGroupRequest>()? < FIRST_VERSION_WITH_INSTANCES {
            return Err(Error::new(ErrorKind::Unsupported, "removing a member needs Kafka 2.4"));
        }
        Ok(())
    }

    async fn ask(link: &Link, removals: &[&Self]) -> Answers<()> {
        let group = removals[0].group;
        let members = Vec::from_iter(removals.iter().map(|removal| {
            MemberIdentity::default()
                .with_group_instance_id(Some(wire_string(&removal.instance)))
                .with_reason(Some("removed by an administrator".into()))
        }));
        let request = LeaveGroupRequest::default().with_group_id(group_id(group));
        let reply = link.call(request.with_members(members)).await?;
        let check = |code| {
            check_code(code, None).map_err(|error| match error.code() {
                Some(ResponseError::UnknownMemberId) => {
                    error.context(format!("group {group:?} has no such member"))
                }
                _ => error,
            })
        };
        check(reply.error_code)?;
        let answers = (reply.members.iter())
            .filter_map(|it| Some((it.group_instance_id.as_deref()?, check(it.error_code))));
        Ok(in_order(removals.iter().map(|removal| removal.instance.as_str()), answers))
    }
}
