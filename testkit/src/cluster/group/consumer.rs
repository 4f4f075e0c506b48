//! The consumer group protocol of KIP-848, in which the broker assigns.

use std::{collections::BTreeMap, time::Duration};

use ottla_codec::messages::consumer_group_describe_response as described;
use ottla_codec::{
    ResponseError::{self, UnknownMemberId},
    StrBytes,
    messages::{
        ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, TopicName,
        consumer_group_heartbeat_response::{Assignment, TopicPartitions},
    },
};
use regex_lite::Regex;
use tokio::time::Instant;

use super::{
    Claim,
    assignor::{self, Partitions, Share, Topics},
};
use crate::cluster::{
    GroupMember, Outcome,
    state::{State, millis},
    storage::Topic,
};

const JOIN: i32 = 0;
const LEAVE: i32 = -1;
/// A static member leaves with this epoch, and its partitions wait for it.
const LEAVE_FOR_NOW: i32 = -2;

#[derive(Default)]
pub(crate) struct ConsumerGroup {
    epoch: i32,
    /// The group epoch that the members' targets were worked out for.
    assignment_epoch: i32,
    members: BTreeMap<StrBytes, Member>,
}

#[derive(Default)]
struct Member {
    client_id: String,
    instance_id: Option<StrBytes>,
    epoch: i32,
    previous_epoch: i32,
    session_timeout: Duration,
    rebalance_timeout: Duration,
    names: Vec<TopicName>,
    regex: Option<Regex>,
    assignor: Option<StrBytes>,
    /// What its subscription matched when that was last looked at.
    topics: Topics,
    target: Partitions,
    assigned: Partitions,
    /// Taken from it, but not yet given up.
    revoking: Partitions,
    expires: Option<Instant>,
    revoke_by: Option<Instant>,
}

impl Member {
    fn deadline(&self) -> Option<Instant> {
        self.expires.into_iter().chain(self.revoke_by).min()
    }

    fn subscribes_to(&self, topic: &str) -> bool {
        self.names.iter().any(|name| name.as_str() == topic)
            || self.regex.as_ref().is_some_and(|regex| regex.is_match(topic))
    }

    /// Takes in the fields that a heartbeat carries, and says whether the subscription changed.
    fn update(
        &mut self,
        request: &ConsumerGroupHeartbeatRequest,
        regex: Option<Option<Regex>>,
    ) -> bool {
        let pattern = |regex: &Option<Regex>| regex.as_ref().map(Regex::to_string);
        let before = (self.names.clone(), pattern(&self.regex));
        if request.rebalance_timeout_ms >= 0 {
            self.rebalance_timeout = millis(request.rebalance_timeout_ms);
        }
        if let Some(names) = &request.subscribed_topic_names {
            self.names = names.clone();
            self.names.sort();
        }
        self.regex = regex.unwrap_or(self.regex.take());
        self.assignor = request.server_assignor.clone().or(self.assignor.take());
        self.instance_id = request.instance_id.clone().or(self.instance_id.take());
        (&before.0, before.1) != (&self.names, pattern(&self.regex))
    }
}

impl ConsumerGroup {
    pub(crate) fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub(crate) fn heartbeat(
        &mut self,
        client_id: &str,
        request: &ConsumerGroupHeartbeatRequest,
        topics: &BTreeMap<String, Topic>,
        session_timeout: Duration,
    ) -> Outcome<ConsumerGroupHeartbeatResponse> {
        let (now, id) = (Instant::now(), &request.member_id);
        let regex = request.subscribed_topic_regex.as_deref().map(compile).transpose()?;
        let owned: Option<Partitions> = request.topic_partitions.as_ref().map(|topics| {
            topics
                .iter()
                .flat_map(|topic| topic.partitions.iter().map(|index| (topic.topic_id, *index)))
                .collect()
        });
        let reply = ConsumerGroupHeartbeatResponse::default().with_member_id(Some(id.clone()));

        self.admit(request)?;
        let member = self.members.get_mut(id).ok_or(UnknownMemberId)?;
        // A member whose last reply was lost is one epoch behind, and owns nothing that it should not.
        let lost_a_reply = request.member_epoch == member.previous_epoch
            && owned.as_ref().is_some_and(|owned| owned.is_subset(&member.assigned));
        match request.member_epoch {
            LEAVE_FOR_NOW => {
                (member.epoch, member.revoke_by) = (LEAVE_FOR_NOW, None);
                member.revoking.clear();
                return Ok(reply.with_member_epoch(LEAVE_FOR_NOW));
            }
            LEAVE => {
                self.remove(id);
                return Ok(reply.with_member_epoch(LEAVE));
            }
            epoch if epoch == member.epoch || lost_a_reply => {}
            // Like many of Kafka's releases, it lets only a static member join twice.
            JOIN if request.instance_id.is_some() => {}
            _ => return Err(ResponseError::FencedMemberEpoch),
        }
        member.client_id = client_id.to_owned();
        (member.session_timeout, member.expires) = (session_timeout, Some(now + session_timeout));
        let before = member.assigned.clone();
        let resubscribed = member.update(request, regex);
        if self.match_topics(topics) || resubscribed {
            self.epoch += 1;
        }
        self.assign();

        let member = self.reconcile(id, owned.as_ref(), now)?;
        let subscribes =
            request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some();
        let is_full = request.rebalance_timeout_ms != -1 && subscribes && owned.is_some();
        let assignment = (is_full || member.assigned != before).then(|| to_wire(&member.assigned));
        Ok(reply.with_member_epoch(member.epoch).with_assignment(assignment))
    }

    /// Adds a joining member, in the place of an earlier one with its instance id if there is one.
    fn admit(&mut self, request: &ConsumerGroupHeartbeatRequest) -> Outcome {
        let id = &request.member_id;
        let same_instance = |member: &Member| {
            member.instance_id.is_some() && member.instance_id == request.instance_id
        };
        let holder = self
            .members
            .iter()
            .find(|(_, member)| same_instance(member))
            .map(|(id, member)| (id.clone(), member.epoch));
        match (request.member_epoch, holder) {
            (JOIN, Some((holder, LEAVE_FOR_NOW))) => {
                let member = self.members.remove(&holder).unwrap_or_default();
                self.members.insert(id.clone(), Member { epoch: 0, previous_epoch: 0, ..member });
            }
            (JOIN, Some((holder, _))) if holder != *id => {
                return Err(ResponseError::UnreleasedInstanceId);
            }
            (_, Some((holder, _))) if holder != *id => return Err(ResponseError::FencedInstanceId),
            (JOIN, _) if !self.members.contains_key(id) => {
                self.members.insert(id.clone(), Member::default());
            }
            _ => {}
        }
        Ok(())
    }

    /// Matches every subscription against the topics, and says whether any result changed.
    fn match_topics(&mut self, topics: &BTreeMap<String, Topic>) -> bool {
        let mut changed = self.epoch == 0;
        for member in self.members.values_mut() {
            let matched = topics.iter().filter(|(name, _)| member.subscribes_to(name));
            let matched: Topics =
                matched.map(|(_, topic)| (topic.id, topic.partitions.len() as i32)).collect();
            changed |= matched != member.topics;
            member.topics = matched;
        }
        changed
    }

    fn assign(&mut self) {
        if self.assignment_epoch == self.epoch {
            return;
        }
        self.assignment_epoch = self.epoch;
        let votes = |name| {
            self.members.values().filter(|member| member.assignor.as_deref() == Some(name)).count()
        };
        let assign =
            if votes("range") > votes("uniform") { assignor::range } else { assignor::uniform };
        let shares = self
            .members
            .values_mut()
            .map(|member| Share { topics: &member.topics, target: &mut member.target });
        assign(&mut shares.collect::<Vec<_>>());
    }

    /// Moves a member one step towards its target. It gives partitions up in its old epoch, and
    /// gets new ones only when their last owners have let go.
    fn reconcile(
        &mut self,
        id: &StrBytes,
        owned: Option<&Partitions>,
        now: Instant,
    ) -> Outcome<&Member> {
        let others = self.members.iter().filter(|(other, _)| *other != id);
        let held: Partitions =
            others.flat_map(|(_, other)| other.assigned.union(&other.revoking)).copied().collect();
        let member = self.members.get_mut(id).ok_or(UnknownMemberId)?;
        let still_owns = |partitions: &Partitions| {
            !partitions.is_empty() && owned.is_none_or(|owned| !owned.is_disjoint(partitions))
        };
        if still_owns(&member.revoking) {
            return Ok(member);
        }
        let surplus = &member.assigned - &member.target;
        if still_owns(&surplus) {
            member.assigned = &member.assigned - &surplus;
            (member.revoking, member.revoke_by) = (surplus, Some(now + member.rebalance_timeout));
            return Ok(member);
        }
        member.assigned = &member.target - &held;
        (member.revoking, member.revoke_by) = (Partitions::new(), None);
        if member.epoch != self.epoch {
            (member.previous_epoch, member.epoch) = (member.epoch, self.epoch);
        }
        Ok(member)
    }

    pub(crate) fn check_epoch(&self, claim: Claim<'_>) -> Outcome {
        let member = self.members.get(claim.member_id).ok_or(UnknownMemberId)?;
        (member.epoch == claim.epoch).then_some(()).ok_or(ResponseError::StaleMemberEpoch)
    }

    pub(super) fn remove(&mut self, id: &StrBytes) -> bool {
        let removed = self.members.remove(id).is_some();
        self.epoch += i32::from(removed);
        removed
    }

    pub(super) fn deadlines(&self) -> impl Iterator<Item = Instant> {
        self.members.values().filter_map(Member::deadline)
    }

    pub(super) fn expire(&mut self, now: Instant) {
        let before = self.members.len();
        self.members.retain(|_, member| member.deadline().is_none_or(|at| at > now));
        self.epoch += (before - self.members.len()) as i32;
    }

    pub(super) fn change_coordinator(&mut self, now: Instant) {
        for member in self.members.values_mut() {
            member.expires = Some(now + member.session_timeout);
            member.revoke_by = member.revoke_by.map(|_| now + member.rebalance_timeout);
        }
    }

    /// As ConsumerGroupDescribe shows it, but for patterns and target assignments.
    pub(crate) fn to_wire(&self, state: &State) -> described::DescribedGroup {
        let members = self.members.iter().map(|(id, member)| {
            let owned = member.assigned.iter().filter_map(|&(topic, index)| {
                let name = StrBytes::from(state.topic_name(topic)?.to_owned());
                let entry = described::TopicPartitions::default().with_topic_id(topic);
                Some(entry.with_topic_name(name.into()).with_partitions(vec![index]))
            });
            described::Member::default()
                .with_member_id(id.clone())
                .with_instance_id(member.instance_id.clone())
                .with_member_epoch(member.epoch)
                .with_client_id(member.client_id.clone().into())
                .with_client_host("/127.0.0.1".into())
                .with_subscribed_topic_names(member.names.clone())
                .with_assignment(
                    described::Assignment::default().with_topic_partitions(owned.collect()),
                )
        });
        let settled = self.members.values().all(|member| member.assigned == member.target);
        described::DescribedGroup::default()
            .with_group_state(if settled { "Stable" } else { "Reconciling" }.into())
            .with_group_epoch(self.epoch)
            .with_members(members.collect())
    }

    pub(super) fn describe(&self, state: &State) -> impl Iterator<Item = GroupMember> {
        self.members.iter().map(|(id, member)| GroupMember {
            id: id.to_string(),
            client_id: member.client_id.clone(),
            instance_id: member.instance_id.as_ref().map(StrBytes::to_string),
            epoch: member.epoch,
            assignment: member
                .assigned
                .iter()
                .filter_map(|(topic, index)| Some((state.topic_name(*topic)?.to_owned(), *index)))
                .collect(),
        })
    }
}

/// The pattern must match a whole name. An empty one ends the subscription by pattern.
fn compile(pattern: &str) -> Outcome<Option<Regex>> {
    let whole = || Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")));
    (!pattern.is_empty())
        .then(whole)
        .transpose()
        .map_err(|_| ResponseError::InvalidRegularExpression)
}

fn to_wire(partitions: &Partitions) -> Assignment {
    let partitions: Vec<_> = partitions.iter().collect();
    let topics = partitions.chunk_by(|a, b| a.0 == b.0).map(|run| {
        TopicPartitions::default()
            .with_topic_id(run[0].0)
            .with_partitions(run.iter().map(|(_, index)| *index).collect())
    });
    Assignment::default().with_topic_partitions(topics.collect())
}
