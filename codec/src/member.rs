//! The consumer protocol: what members of a classic group tell each other through the coordinator.
//!
//! Each blob starts with a 2-byte version. Versions only add fields at the end, so a newer one is
//! read as the newest known.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, TopicName,
    consumer_protocol_assignment as assignment, consumer_protocol_subscription as subscription,
};
use kafka_protocol::protocol::Encodable;

use crate::{Error, StrBytes, decode_guarded};

const NEWEST_VERSION: i16 = 3;

/// What a member asks for in JoinGroup.
#[derive(Clone, Debug, PartialEq)]
pub struct Subscription {
    /// The topics that it wants.
    pub topics: Vec<String>,
    /// The assignor's own data.
    pub user_data: Option<Bytes>,
    /// The partitions that it holds now, by topic.
    pub owned: Vec<(String, Vec<i32>)>,
    /// The generation in which it got them; -1, the default, for none.
    pub generation: i32,
    /// Its rack.
    pub rack: Option<String>,
}

impl Default for Subscription {
    fn default() -> Self {
        Self { topics: Vec::new(), user_data: None, owned: Vec::new(), generation: -1, rack: None }
    }
}

impl Subscription {
    /// Encodes the newest version.
    pub fn encode(&self) -> Result<Bytes, Error> {
        let owned = self.owned.iter().map(|(topic, partitions)| {
            subscription::TopicPartition::default()
                .with_topic(TopicName(wire_string(topic)))
                .with_partitions(partitions.clone())
        });
        let message = ConsumerProtocolSubscription::default()
            .with_topics(self.topics.iter().map(|topic| wire_string(topic)).collect())
            .with_user_data(self.user_data.clone())
            .with_owned_partitions(owned.collect())
            .with_generation_id(self.generation)
            .with_rack_id(self.rack.as_deref().map(wire_string));
        encode(&message, "cannot encode the subscription")
    }

    /// Decodes any version.
    ///
    /// A member that claims a version but leaves out its later fields is read as the newest
    /// version that fits, so that one odd client does not stop the whole group.
    pub fn decode(mut bytes: Bytes) -> Result<Self, Error> {
        let context = |error: Error| error.context("bad subscription");
        let mut version = take_version(&mut bytes).map_err(context)?;
        let message: ConsumerProtocolSubscription = loop {
            match decode_guarded(&mut bytes.clone(), version, false) {
                Ok(message) => break message,
                Err(_) if version > 0 => version -= 1,
                Err(error) => return Err(context(error)),
            }
        };
        let owned = message.owned_partitions.into_iter();
        Ok(Self {
            topics: message.topics.iter().map(StrBytes::to_string).collect(),
            user_data: message.user_data,
            owned: owned.map(|entry| (entry.topic.to_string(), entry.partitions)).collect(),
            generation: message.generation_id,
            rack: message.rack_id.as_ref().map(StrBytes::to_string),
        })
    }
}

/// What the leader gives a member in SyncGroup.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Assignment {
    /// The member's partitions, by topic.
    pub partitions: Vec<(String, Vec<i32>)>,
    /// The assignor's own data.
    pub user_data: Option<Bytes>,
}

impl Assignment {
    /// Encodes the newest version.
    pub fn encode(&self) -> Result<Bytes, Error> {
        let assigned = self.partitions.iter().map(|(topic, partitions)| {
            assignment::TopicPartition::default()
                .with_topic(TopicName(wire_string(topic)))
                .with_partitions(partitions.clone())
        });
        let message = ConsumerProtocolAssignment::default()
            .with_assigned_partitions(assigned.collect())
            .with_user_data(self.user_data.clone());
        encode(&message, "cannot encode the assignment")
    }

    /// Decodes any version. A member that the leader left out gets no bytes, which is no partitions.
    pub fn decode(mut bytes: Bytes) -> Result<Self, Error> {
        if bytes.is_empty() {
            return Ok(Self::default());
        }
        let message: ConsumerProtocolAssignment = take_version(&mut bytes)
            .and_then(|version| decode_guarded(&mut bytes, version, false))
            .map_err(|error| error.context("bad assignment"))?;
        let assigned = message.assigned_partitions.into_iter();
        Ok(Self {
            partitions: assigned.map(|entry| (entry.topic.to_string(), entry.partitions)).collect(),
            user_data: message.user_data,
        })
    }
}

fn wire_string(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

fn encode(message: &impl Encodable, context: &str) -> Result<Bytes, Error> {
    let mut out = BytesMut::new();
    out.put_i16(NEWEST_VERSION);
    // Every field exists in the newest version, so only a length can be refused.
    message.encode(&mut out, NEWEST_VERSION).map_err(|it| Error::too_large(it).context(context))?;
    Ok(out.freeze())
}

fn take_version(bytes: &mut Bytes) -> Result<i16, Error> {
    match bytes.try_get_i16() {
        Ok(version @ 0..) => Ok(version.min(NEWEST_VERSION)),
        Ok(version) => Err(Error::malformed(format_args!("its version is {version}"))),
        Err(_) => Err(Error::malformed("it is too short to hold a version")),
    }
}
