//! JoinGroup and SyncGroup.

use std::time::Duration;

use bytes::Bytes;
use ottla_codec::{
    ResponseError::{
        FencedInstanceId, InconsistentGroupProtocol, MemberIdRequired, RebalanceInProgress,
    },
    StrBytes,
    messages::{
        JoinGroupRequest, JoinGroupResponse, SyncGroupRequest, SyncGroupResponse,
        join_group_response::JoinGroupResponseMember,
    },
};
use tokio::{sync::oneshot, time::Instant};
use uuid::Uuid;

use super::{ClassicGroup, Member, Parked, Phase, answer};
use crate::cluster::{Outcome, group::Claim, requests::Call, state::millis};

impl ClassicGroup {
    /// `unique` makes the id of a member that has none yet.
    pub(crate) fn join(
        &mut self,
        call: &Call,
        request: &JoinGroupRequest,
        unique: Uuid,
        initial_delay: Duration,
    ) -> Outcome<Parked<JoinGroupResponse>> {
        let now = Instant::now();
        self.check_protocols(request)?;
        let instance_id = request.group_instance_id.as_ref();
        let mut id = request.member_id.clone();
        let replaced =
            instance_id.filter(|_| id.is_empty()).and_then(|instance| self.static_member(instance));
        if id.is_empty() {
            id = format!(
                "{}-{unique}",
                instance_id.map_or(call.client_id.as_str(), StrBytes::as_str)
            )
            .into();
            if instance_id.is_none() && call.version >= 4 {
                self.invited.insert(id.clone(), now + millis(request.session_timeout_ms));
                let reply = JoinGroupResponse::default().with_error_code(MemberIdRequired.code());
                return Ok(ready(reply.with_member_id(id)));
            }
        } else if self.invited.remove(&id).is_none() {
            self.member(&id, instance_id)?;
        }

        let mut before = self.members.remove(replaced.as_ref().unwrap_or(&id));
        if let Some(before) = &mut before {
            before.fail_parked(if replaced.is_some() {
                FencedInstanceId
            } else {
                RebalanceInProgress
            });
        }
        let unchanged = before.as_ref().is_some_and(|before| before.protocols == request.protocols);
        let rebalance_ms = if call.version == 0 {
            request.session_timeout_ms
        } else {
            request.rebalance_timeout_ms
        };
        let member = Member {
            client_id: call.client_id.clone(),
            instance_id: instance_id.cloned(),
            session_timeout: millis(request.session_timeout_ms),
            rebalance_timeout: millis(rebalance_ms),
            protocols: request.protocols.clone(),
            sync_by: before
                .as_ref()
                .and_then(|before| before.sync_by)
                .filter(|_| replaced.is_none()),
            assignment: before.map(|before| before.assignment).unwrap_or_default(),
            last_heard: now,
            joining: None,
            syncing: None,
        };
        self.members.insert(id.clone(), member);
        self.protocol_type = Some(request.protocol_type.clone());
        let old_leader = self.leader.clone();
        if self.members.len() == 1 || replaced.as_ref() == Some(&self.leader) {
            self.leader = id.clone();
        }

        match (self.phase, replaced) {
            // A static member that comes back takes over its assignment without a rebalance. A
            // leader must not assign anew: it is told so, or before version 9, that it is not one.
            (Phase::Stable, Some(_)) if self.choose_protocol() == self.protocol => {
                let reply = self.join_reply(&id);
                return Ok(ready(match call.version {
                    9.. => reply.with_skip_assignment(self.leader == id),
                    _ => reply.with_leader(old_leader).with_members(Vec::new()),
                }));
            }
            // A member that lost its reply gets it again.
            (Phase::Completing, None) if unchanged => return Ok(ready(self.join_reply(&id))),
            (Phase::Stable, None) if unchanged && self.leader != id => {
                return Ok(ready(self.join_reply(&id)));
            }
            _ => {}
        }
        let (sender, parked) = oneshot::channel();
        self.member(&id, None)?.joining = Some(sender);
        self.rebalance(initial_delay, now);
        Ok(parked)
    }

    pub(crate) fn sync(
        &mut self,
        request: &SyncGroupRequest,
        now: Instant,
    ) -> Outcome<Parked<SyncGroupResponse>> {
        let instance_id = request.group_instance_id.as_ref();
        let claim =
            Claim { member_id: &request.member_id, instance_id, epoch: request.generation_id };
        self.current_member(claim)?;
        let differs =
            |theirs: &Option<StrBytes>, ours: &Option<StrBytes>| theirs.is_some() && theirs != ours;
        if differs(&request.protocol_type, &self.protocol_type)
            || differs(&request.protocol_name, &self.protocol)
        {
            return Err(InconsistentGroupProtocol);
        }
        if matches!(self.phase, Phase::Preparing { .. }) {
            return Err(RebalanceInProgress);
        }
        let (sender, parked) = oneshot::channel();
        let member = self.current_member(claim)?;
        answer(&mut member.syncing, Err(RebalanceInProgress));
        (member.syncing, member.sync_by) = (Some(sender), None);

        if self.phase == Phase::Completing && self.leader == request.member_id {
            for (id, member) in &mut self.members {
                let given = request.assignments.iter().rfind(|given| given.member_id == *id);
                member.assignment = given.map(|given| given.assignment.clone()).unwrap_or_default();
            }
            self.phase = Phase::Stable;
        }
        if self.phase == Phase::Stable {
            for member in self.members.values_mut().filter(|member| member.syncing.is_some()) {
                let reply = SyncGroupResponse::default()
                    .with_protocol_type(self.protocol_type.clone())
                    .with_protocol_name(self.protocol.clone())
                    .with_assignment(member.assignment.clone());
                member.last_heard = now;
                answer(&mut member.syncing, Ok(reply));
            }
        }
        Ok(parked)
    }

    /// Starts a rebalance unless one is being prepared, and ends its first round if all are there.
    pub(super) fn rebalance(&mut self, initial_delay: Duration, now: Instant) {
        if !matches!(self.phase, Phase::Preparing { .. }) {
            let initial = self.phase == Phase::Empty;
            let wait = if initial {
                initial_delay.min(self.rebalance_timeout())
            } else {
                self.rebalance_timeout()
            };
            self.phase = Phase::Preparing { deadline: now + wait, initial };
            for member in self.members.values_mut() {
                member.sync_by = None;
                if member.syncing.is_some() {
                    member.last_heard = now;
                    answer(&mut member.syncing, Err(RebalanceInProgress));
                }
            }
        }
        self.try_complete_join(now);
    }

    pub(super) fn try_complete_join(&mut self, now: Instant) {
        let Phase::Preparing { deadline, initial } = self.phase else { return };
        let all_there =
            self.invited.is_empty() && self.members.values().all(|member| member.joining.is_some());
        if now < deadline && (initial || !all_there) {
            return;
        }
        // Static members stay until their sessions end.
        self.members.retain(|_, member| member.joining.is_some() || member.instance_id.is_some());
        let timeout = self.rebalance_timeout();
        let joined: Vec<_> = self
            .members
            .iter()
            .filter(|(_, member)| member.joining.is_some())
            .map(|(id, _)| id.clone())
            .collect();
        if joined.is_empty() && !self.members.is_empty() {
            self.phase = Phase::Preparing {
                deadline: now + timeout.max(Duration::from_millis(1)),
                initial: false,
            };
            return;
        }
        self.generation += 1;
        self.protocol = self.choose_protocol();
        self.phase = if joined.is_empty() { Phase::Empty } else { Phase::Completing };
        if !joined.contains(&self.leader) {
            self.leader = joined.first().cloned().unwrap_or_default();
        }
        let replies: Vec<_> = self.members.keys().map(|id| self.join_reply(id)).collect();
        for (member, reply) in self.members.values_mut().zip(replies) {
            (member.last_heard, member.sync_by) = (now, Some(now + timeout));
            answer(&mut member.joining, Ok(reply));
        }
    }

    fn rebalance_timeout(&self) -> Duration {
        self.members.values().map(|member| member.rebalance_timeout).max().unwrap_or_default()
    }

    fn check_protocols(&self, request: &JoinGroupRequest) -> Outcome {
        let same_type =
            self.members.is_empty() || self.protocol_type.as_ref() == Some(&request.protocol_type);
        let shared = request.protocols.iter().any(|protocol| self.all_support(&protocol.name));
        (same_type && shared && !request.protocol_type.is_empty())
            .then_some(())
            .ok_or(InconsistentGroupProtocol)
    }

    fn all_support(&self, name: &StrBytes) -> bool {
        self.members.values().all(|member| member.metadata(name).is_some())
    }

    /// Each member votes for its favourite among the protocols that all support.
    fn choose_protocol(&self) -> Option<StrBytes> {
        let votes = self.members.values().filter_map(|member| {
            member
                .protocols
                .iter()
                .map(|protocol| &protocol.name)
                .find(|name| self.all_support(name))
        });
        let votes: Vec<_> = votes.collect();
        votes
            .iter()
            .copied()
            .max_by_key(|name| votes.iter().filter(|vote| *vote == name).count())
            .cloned()
    }

    fn join_reply(&self, id: &StrBytes) -> JoinGroupResponse {
        let members = self.members.iter().filter(|_| *id == self.leader).map(|(id, member)| {
            JoinGroupResponseMember::default()
                .with_member_id(id.clone())
                .with_group_instance_id(member.instance_id.clone())
                .with_metadata(
                    self.protocol
                        .as_ref()
                        .and_then(|name| member.metadata(name))
                        .cloned()
                        .unwrap_or_default(),
                )
        });
        JoinGroupResponse::default()
            .with_generation_id(self.generation)
            .with_protocol_type(self.protocol_type.clone())
            .with_protocol_name(self.protocol.clone())
            .with_leader(self.leader.clone())
            .with_member_id(id.clone())
            .with_members(members.collect())
    }
}

impl Member {
    fn metadata(&self, protocol: &StrBytes) -> Option<&Bytes> {
        self.protocols.iter().find(|its| its.name == *protocol).map(|its| &its.metadata)
    }
}

fn ready<T>(reply: T) -> Parked<T> {
    let (sender, parked) = oneshot::channel();
    answer(&mut Some(sender), Ok(reply));
    parked
}
