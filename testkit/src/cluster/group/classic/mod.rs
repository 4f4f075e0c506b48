//! The classic group protocol: members and their sessions here, the two rounds of a rebalance in
//! `rebalance`.

mod rebalance;

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use ottla_codec::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use ottla_codec::{
    Assignment,
    ResponseError::{self, IllegalGeneration, RebalanceInProgress, UnknownMemberId},
    StrBytes,
    messages::{
        JoinGroupResponse, SyncGroupResponse, join_group_request::JoinGroupRequestProtocol,
    },
};
use tokio::{sync::oneshot, time::Instant};

use super::Claim;
use crate::cluster::{GroupMember, Outcome};

/// A reply that may have to wait for other members.
pub(crate) type Parked<T> = oneshot::Receiver<Outcome<T>>;

#[derive(Default)]
pub(crate) struct ClassicGroup {
    phase: Phase,
    generation: i32,
    protocol_type: Option<StrBytes>,
    protocol: Option<StrBytes>,
    leader: StrBytes,
    members: BTreeMap<StrBytes, Member>,
    /// Ids given out with MEMBER_ID_REQUIRED, and when they lapse.
    invited: BTreeMap<StrBytes, Instant>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Empty,
    /// Waiting for members to join. The first rebalance waits until its deadline whoever is there.
    Preparing {
        deadline: Instant,
        initial: bool,
    },
    /// Waiting for the leader's assignment.
    Completing,
    Stable,
}

struct Member {
    client_id: String,
    instance_id: Option<StrBytes>,
    session_timeout: Duration,
    rebalance_timeout: Duration,
    protocols: Vec<JoinGroupRequestProtocol>,
    assignment: Bytes,
    last_heard: Instant,
    /// When it is dropped for not having sent SyncGroup in this generation.
    sync_by: Option<Instant>,
    joining: Option<oneshot::Sender<Outcome<JoinGroupResponse>>>,
    syncing: Option<oneshot::Sender<Outcome<SyncGroupResponse>>>,
}

impl Member {
    /// A member whose request is parked cannot heartbeat, and so does not expire.
    fn deadline(&self) -> Option<Instant> {
        let session = self.last_heard + self.session_timeout;
        (self.joining.is_none() && self.syncing.is_none())
            .then(|| self.sync_by.map_or(session, |by| by.min(session)))
    }

    fn fail_parked(&mut self, error: ResponseError) {
        answer(&mut self.joining, Err(error));
        answer(&mut self.syncing, Err(error));
    }
}

/// Answers a parked request, if there is one. Its connection may be gone.
fn answer<T>(parked: &mut Option<oneshot::Sender<T>>, reply: T) {
    if let Some(sender) = parked.take() {
        let _ = sender.send(reply);
    }
}

impl ClassicGroup {
    pub(crate) fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub(crate) fn heartbeat(&mut self, claim: Claim<'_>, now: Instant) -> Outcome {
        self.current_member(claim)?.last_heard = now;
        match self.phase {
            Phase::Preparing { .. } => Err(RebalanceInProgress),
            _ => Ok(()),
        }
    }

    /// A static member may be named by its instance id alone.
    pub(crate) fn leave(
        &mut self,
        member_id: &StrBytes,
        instance_id: Option<&StrBytes>,
        now: Instant,
    ) -> Outcome {
        if self.invited.remove(member_id).is_some() {
            self.try_complete_join(now);
            return Ok(());
        }
        let id = match instance_id {
            Some(instance) if member_id.is_empty() => {
                self.static_member(instance).ok_or(UnknownMemberId)?
            }
            _ => self.member(member_id, instance_id).map(|_| member_id.clone())?,
        };
        self.remove(&id, now);
        Ok(())
    }

    pub(super) fn check_commit(
        &mut self,
        claim: Claim<'_>,
        transactional: bool,
        now: Instant,
    ) -> Outcome {
        if claim.epoch < 0 && self.phase == Phase::Empty {
            return Ok(());
        }
        let completing = self.phase == Phase::Completing;
        let member = self.current_member(claim)?;
        match (transactional, completing) {
            (true, _) => {}
            (false, true) => return Err(RebalanceInProgress),
            (false, false) => member.last_heard = now,
        }
        Ok(())
    }

    pub(super) fn deadlines(&self) -> impl Iterator<Item = Instant> {
        let rebalance = match self.phase {
            Phase::Preparing { deadline, .. } => Some(deadline),
            _ => None,
        };
        self.members
            .values()
            .filter_map(Member::deadline)
            .chain(self.invited.values().copied())
            .chain(rebalance)
    }

    pub(super) fn expire(&mut self, now: Instant) {
        self.invited.retain(|_, lapses| *lapses > now);
        let due =
            self.members.iter().filter(|(_, member)| member.deadline().is_some_and(|at| at <= now));
        for id in due.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.remove(&id, now);
        }
        self.try_complete_join(now);
    }

    /// The old coordinator turns parked requests away, and the new one starts all sessions afresh.
    pub(super) fn change_coordinator(&mut self, now: Instant) {
        self.invited.clear();
        for member in self.members.values_mut() {
            member.fail_parked(ResponseError::NotCoordinator);
            member.last_heard = now;
        }
    }

    pub(super) fn describe(&self) -> impl Iterator<Item = GroupMember> {
        self.members.iter().map(|(id, member)| GroupMember {
            id: id.to_string(),
            client_id: member.client_id.clone(),
            instance_id: member.instance_id.as_ref().map(StrBytes::to_string),
            epoch: self.generation,
            assignment: assigned_partitions(&member.assignment),
        })
    }

    /// As DescribeGroups shows it: what members subscribe to and own is hidden in a rebalance.
    pub(crate) fn to_wire(&self) -> DescribedGroup {
        let protocol = self.protocol.as_ref().filter(|_| self.phase == Phase::Stable);
        let members = self.members.iter().map(|(id, member)| {
            let chosen = member.protocols.iter().find(|it| Some(&it.name) == protocol);
            DescribedGroupMember::default()
                .with_member_id(id.clone())
                .with_group_instance_id(member.instance_id.clone())
                .with_client_id(member.client_id.clone().into())
                .with_client_host("/127.0.0.1".into())
                .with_member_metadata(chosen.map(|it| it.metadata.clone()).unwrap_or_default())
                .with_member_assignment(
                    chosen.map(|_| member.assignment.clone()).unwrap_or_default(),
                )
        });
        let phase = match self.phase {
            Phase::Empty => "Empty",
            Phase::Preparing { .. } => "PreparingRebalance",
            Phase::Completing => "CompletingRebalance",
            Phase::Stable => "Stable",
        };
        DescribedGroup::default()
            .with_group_state(phase.into())
            .with_protocol_type(self.protocol_type.clone().unwrap_or_default())
            .with_protocol_data(protocol.cloned().unwrap_or_default())
            .with_members(members.collect())
    }

    fn static_member(&self, instance_id: &StrBytes) -> Option<StrBytes> {
        self.members
            .iter()
            .find(|(_, member)| member.instance_id.as_ref() == Some(instance_id))
            .map(|(id, _)| id.clone())
    }

    fn member(&mut self, id: &StrBytes, instance_id: Option<&StrBytes>) -> Outcome<&mut Member> {
        if let Some(instance_id) = instance_id
            && self.static_member(instance_id).ok_or(UnknownMemberId)? != *id
        {
            return Err(ResponseError::FencedInstanceId);
        }
        self.members.get_mut(id).ok_or(UnknownMemberId)
    }

    fn current_member(&mut self, claim: Claim<'_>) -> Outcome<&mut Member> {
        let generation = self.generation;
        let member = self.member(claim.member_id, claim.instance_id)?;
        (claim.epoch == generation).then_some(member).ok_or(IllegalGeneration)
    }

    fn remove(&mut self, id: &StrBytes, now: Instant) {
        if let Some(mut member) = self.members.remove(id) {
            member.fail_parked(UnknownMemberId);
            self.rebalance(Duration::ZERO, now);
        }
    }
}

fn assigned_partitions(bytes: &Bytes) -> Vec<(String, i32)> {
    let topics = Assignment::decode(bytes.clone())
        .map(|assignment| assignment.partitions)
        .unwrap_or_default();
    topics
        .iter()
        .flat_map(|(topic, indexes)| indexes.iter().map(|index| (topic.clone(), *index)))
        .collect()
}
