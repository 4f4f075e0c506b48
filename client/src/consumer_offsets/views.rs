//! The values of records, borrowed from their [`Entry`](super::Entry).

use std::time::Duration;

use ottla_codec::consumer_offsets as wire;

use crate::base::ids::{TopicPartition, flatten_topics};

/// Declares a view of a decoded value, and its getters.
macro_rules! views {
    ($($(#[$doc:meta])* $name:ident($it:ident: $wire:ty) {
        $($(#[$getter_doc:meta])* $getter:ident -> $type:ty = $body:expr;)*
    })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $name<'a>(pub(super) &'a $wire);

        impl<'a> $name<'a> {$(
            $(#[$getter_doc])*
            pub fn $getter(self) -> $type {
                let $it = self.0;
                $body
            }
        )*}
    )*};
}

views! {
    /// A committed offset. Times here are in milliseconds since the Unix epoch.
    OffsetCommit(it: wire::OffsetCommit) {
        /// The offset of the next record to read.
        offset -> i64 = it.offset;
        /// The leader epoch of the last record processed.
        leader_epoch -> Option<i32> = known(it.leader_epoch);
        /// The committer's own text.
        metadata -> &'a str = &it.metadata;
        /// When the coordinator took the commit.
        commit_timestamp -> i64 = it.commit_timestamp;
        /// When it expires, if the committer asked for a time of its own.
        expire_timestamp -> Option<i64> = known(it.expire_timestamp);
        /// The topic's UUID, from Kafka 4.1 on.
        topic_id -> Option<[u8; 16]> = it.topic_id;
    }

    /// A classic group, as it stood after a rebalance.
    ClassicGroup(it: wire::ClassicGroup) {
        /// What its members are, such as `consumer` or `connect`.
        protocol_type -> &'a str = &it.protocol_type;
        /// Its generation.
        generation -> i32 = it.generation;
        /// The assignor in use, which Kafka calls the protocol.
        assignor -> Option<&'a str> = it.protocol.as_deref();
        /// The id of the member that made the assignment.
        leader -> Option<&'a str> = it.leader.as_deref();
        /// When its state last changed, in milliseconds since the Unix epoch.
        state_timestamp -> Option<i64> = known(it.state_timestamp);
        /// Its members.
        members -> impl ExactSizeIterator<Item = ClassicMember<'a>> =
            it.members.iter().map(ClassicMember);
    }

    /// A member of a classic group. What is decoded from its subscription or assignment is `None`
    /// unless it is a consumer.
    ClassicMember(it: wire::ClassicMember) {
        /// Its member id.
        id -> &'a str = &it.id;
        /// Its `group.instance.id`.
        instance_id -> Option<&'a str> = it.instance_id.as_deref();
        /// Its `client.id`.
        client_id -> &'a str = &it.client_id;
        /// Its address as the coordinator saw it.
        host -> &'a str = &it.host;
        /// How long a rebalance waits for it.
        rebalance_timeout -> Option<Duration> = timeout(it.rebalance_timeout_ms);
        /// Its `session.timeout.ms`.
        session_timeout -> Option<Duration> = timeout(it.session_timeout_ms);
        /// The topics that it subscribes to.
        topics -> Option<&'a [String]> = Some(&it.subscription.as_ref()?.topics);
        /// Its `client.rack`.
        rack -> Option<&'a str> = it.subscription.as_ref()?.rack.as_deref();
        /// The partitions that it held when it joined.
        owned -> Option<Vec<TopicPartition>> =
            Some(flatten_topics(it.subscription.as_ref()?.owned.iter().cloned()));
        /// The partitions that it was given.
        assignment -> Option<Vec<TopicPartition>> =
            Some(flatten_topics(it.assignment.as_ref()?.partitions.iter().cloned()));
        /// Its subscription, as it sent it.
        subscription_bytes -> &'a [u8] = &it.subscription_bytes;
        /// Its assignment, as the leader sent it.
        assignment_bytes -> &'a [u8] = &it.assignment_bytes;
    }

    /// How far a group of the consumer protocol has come.
    GroupEpoch(it: i32) {
        /// It rises with each change to the members or their subscriptions.
        epoch -> i32 = *it;
    }

    /// What a group's target assignment is based on.
    TargetEpoch(it: i32) {
        /// The group epoch for which it was worked out.
        epoch -> i32 = *it;
    }

    /// The topics that a group's members subscribe to.
    SubscribedTopics(it: [wire::TopicMetadata]) {
        /// The topics.
        topics -> impl ExactSizeIterator<Item = SubscribedTopic<'a>> = it.iter().map(SubscribedTopic);
    }

    /// One of [`SubscribedTopics`].
    SubscribedTopic(it: wire::TopicMetadata) {
        /// Its UUID.
        id -> [u8; 16] = it.id;
        /// Its name.
        name -> &'a str = &it.name;
        /// How many partitions it has.
        partition_count -> i32 = it.partition_count;
    }

    /// A member of a group of the consumer protocol.
    ConsumerMember(it: wire::Member) {
        /// Its `group.instance.id`.
        instance_id -> Option<&'a str> = it.instance_id.as_deref();
        /// Its `client.rack`.
        rack -> Option<&'a str> = it.rack.as_deref();
        /// Its `client.id`.
        client_id -> &'a str = &it.client_id;
        /// Its address as the coordinator saw it.
        host -> &'a str = &it.host;
        /// The topics that it subscribes to by name.
        topics -> &'a [String] = &it.topics;
        /// The regular expression that it subscribes to.
        pattern -> Option<&'a str> = it.pattern.as_deref();
        /// How long it may take to give partitions up.
        rebalance_timeout -> Option<Duration> = timeout(it.rebalance_timeout_ms);
        /// The broker's assignor that it asked for.
        assignor -> Option<&'a str> = it.assignor.as_deref();
        /// Whether it speaks the classic protocol, in a group that is changing over.
        is_classic -> bool = it.is_classic;
    }

    /// What a member is meant to own. It may not own that yet.
    TargetAssignment(it: [wire::TopicIdPartitions]) {
        /// The partitions, by their topic's [UUID](crate::admin::TopicDescription::id).
        partitions -> impl ExactSizeIterator<Item = ([u8; 16], &'a [i32])> = by_id(it);
    }

    /// What a member owns.
    CurrentAssignment(it: wire::CurrentAssignment) {
        /// Its member epoch.
        epoch -> i32 = it.epoch;
        /// The epoch before that.
        previous_epoch -> i32 = it.previous_epoch;
        /// How far it is on the way to its target.
        state -> MemberState = match it.state {
            0 => MemberState::Stable,
            1 => MemberState::UnrevokedPartitions,
            2 => MemberState::UnreleasedPartitions,
            _ => MemberState::Unknown,
        };
        /// Its partitions, by their topic's [UUID](crate::admin::TopicDescription::id).
        partitions -> impl ExactSizeIterator<Item = ([u8; 16], &'a [i32])> = by_id(&it.assigned);
        /// The partitions that it has been told to give up.
        revoking -> impl ExactSizeIterator<Item = ([u8; 16], &'a [i32])> = by_id(&it.revoking);
    }

    /// The topics that a regular expression matched.
    ResolvedPattern(it: wire::ResolvedPattern) {
        /// Their names.
        topics -> &'a [String] = &it.topics;
        /// The offset in the cluster's metadata log at which it was matched.
        metadata_offset -> i64 = it.metadata_version;
        /// When it was matched, in milliseconds since the Unix epoch.
        timestamp -> i64 = it.timestamp;
    }
}

/// How far a member is on the way to its target assignment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemberState {
    /// It is there.
    Stable,
    /// It has partitions to give up.
    UnrevokedPartitions,
    /// It waits for other members to give partitions up.
    UnreleasedPartitions,
    /// A state that this release does not know.
    Unknown,
}

fn known<T: Default + PartialOrd>(number: T) -> Option<T> {
    (number >= T::default()).then_some(number)
}

fn timeout(millis: i32) -> Option<Duration> {
    millis.try_into().ok().map(Duration::from_millis)
}

fn by_id(topics: &[wire::TopicIdPartitions]) -> impl ExactSizeIterator<Item = ([u8; 16], &[i32])> {
    topics.iter().map(|topic| (topic.topic_id, &topic.partitions[..]))
}
