//! What an assignor is given, and what it returns.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::claims::Claims;
use crate::base::ids::TopicPartition;

/// One member of a group, as its leader sees it.
#[derive(Clone, Debug)]
pub struct Member {
    pub(super) id: Arc<str>,
    pub(super) instance_id: Option<String>,
    pub(super) rack: Option<String>,
    pub(super) topics: Vec<String>,
    pub(super) owned: Vec<TopicPartition>,
    pub(super) generation: i32,
    pub(super) user_data: Option<Bytes>,
}

impl Member {
    /// A member that owns nothing, for trying an assignor out.
    pub fn new(id: &str, topics: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let mut topics: Vec<String> = topics.into_iter().map(Into::into).collect();
        topics.sort_unstable();
        topics.dedup();
        Self {
            id: id.into(),
            instance_id: None,
            rack: None,
            topics,
            owned: Vec::new(),
            generation: -1,
            user_data: None,
        }
    }

    /// Makes it a static member.
    pub fn with_instance_id(self, instance_id: impl Into<String>) -> Self {
        Self { instance_id: Some(instance_id.into()), ..self }
    }

    /// Sets its rack.
    pub fn with_rack(self, rack: impl Into<String>) -> Self {
        Self { rack: Some(rack.into()), ..self }
    }

    /// Makes it claim partitions that it got in `generation`.
    pub fn with_owned(
        self,
        partitions: impl IntoIterator<Item = impl Into<TopicPartition>>,
        generation: i32,
    ) -> Self {
        Self { owned: partitions.into_iter().map(Into::into).collect(), generation, ..self }
    }

    /// Sets what its assignor sent.
    pub fn with_user_data(self, user_data: impl Into<Bytes>) -> Self {
        Self { user_data: Some(user_data.into()), ..self }
    }

    /// The id that the coordinator gave it. It changes when the member restarts.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The id of a static member, which outlives a restart.
    #[doc(alias = "group.instance.id")]
    pub fn instance_id(&self) -> Option<&str> {
        self.instance_id.as_deref()
    }

    /// Its rack.
    #[doc(alias = "client.rack")]
    pub fn rack(&self) -> Option<&str> {
        self.rack.as_deref()
    }

    /// The topics that it subscribes to, by name.
    pub fn topics(&self) -> impl Iterator<Item = &str> {
        self.topics.iter().map(String::as_str)
    }

    /// The partitions that it still holds. Only members of a cooperative group hold any.
    ///
    /// In a [`Group`], these are sorted, exist and have no other owner: of two claims the newer
    /// generation's counts, and a tie counts for neither.
    pub fn owned(&self) -> &[TopicPartition] {
        &self.owned
    }

    /// What [`Assignor::user_data`](super::Assignor::user_data) returned on that member. It may
    /// come from any program, so parse it with care.
    pub fn user_data(&self) -> Option<&[u8]> {
        self.user_data.as_deref()
    }
}

/// The members of a group, and the partitions that they subscribe to.
#[derive(Clone, Debug)]
pub struct Group {
    pub(super) members: Vec<Member>,
    /// Sorted by name.
    pub(super) topics: Vec<Topic>,
    pub(super) claims: Claims,
}

#[derive(Clone, Debug)]
pub(super) struct Topic {
    pub(super) name: Arc<str>,
    pub(super) partitions: usize,
    /// Indexes of members, ascending and never empty.
    pub(super) subscribers: Vec<usize>,
}

impl Topic {
    pub(super) fn partition(&self, index: usize) -> TopicPartition {
        TopicPartition::sharing(&self.name, index as i32)
    }
}

impl Group {
    /// A group over topics with these partition counts, for trying an assignor out.
    ///
    /// Topics that no member subscribes to are left out.
    pub fn new(
        members: impl IntoIterator<Item = Member>,
        partition_counts: impl IntoIterator<Item = (impl AsRef<str>, i32)>,
    ) -> Self {
        let mut members: Vec<Member> = members.into_iter().collect();
        members.sort_by_cached_key(|member| {
            (member.instance_id.is_none(), member.instance_id.clone(), member.id.clone())
        });
        let counts = partition_counts
            .into_iter()
            .map(|(name, count)| (Arc::<str>::from(name.as_ref()), count));
        let mut topics: Vec<Topic> = BTreeMap::from_iter(counts)
            .into_iter()
            .filter(|&(_, count)| count > 0)
            .map(|(name, count)| Topic { name, partitions: count as usize, subscribers: vec![] })
            .collect();
        for (index, member) in members.iter().enumerate() {
            for name in &member.topics {
                if let Some(topic) = find_topic(&topics, name) {
                    topics[topic].subscribers.push(index);
                }
            }
        }
        topics.retain(|topic| !topic.subscribers.is_empty());

        let claimed = members.iter_mut().map(|it| (std::mem::take(&mut it.owned), it.generation));
        let claims = Claims::settle(&topics, claimed);
        for (index, topic) in topics.iter().enumerate() {
            for partition in 0..topic.partitions {
                if let Some(owner) = claims.owner(index, partition) {
                    members[owner].owned.push(topic.partition(partition));
                }
            }
        }
        Self { members, topics, claims }
    }

    /// The members: static ones first by instance id, so that a restart keeps their order, then
    /// the others by id.
    pub fn members(&self) -> &[Member] {
        &self.members
    }

    /// The subscribed topics that exist, by name, each with its number of partitions.
    pub fn topics(&self) -> impl Iterator<Item = (&str, i32)> {
        self.topics.iter().map(|topic| (&*topic.name, topic.partitions as i32))
    }

    /// Every partition to assign, in order.
    pub fn partitions(&self) -> impl Iterator<Item = TopicPartition> {
        self.topics.iter().flat_map(|topic| (0..topic.partitions).map(|it| topic.partition(it)))
    }

    /// The members that subscribe to one of [`topics`](Self::topics), in the order of
    /// [`members`](Self::members).
    pub fn subscribers<'a>(&'a self, topic: &str) -> impl Iterator<Item = &'a Member> + use<'a> {
        let topic = find_topic(&self.topics, topic).into_iter();
        topic.flat_map(|it| &self.topics[it].subscribers).map(|&member| &self.members[member])
    }
}

fn find_topic(topics: &[Topic], name: &str) -> Option<usize> {
    topics.binary_search_by(|topic| (*topic.name).cmp(name)).ok()
}

/// The indexes of a partition's topic and of the partition, if it exists.
pub(super) fn locate(topics: &[Topic], partition: &TopicPartition) -> Option<(usize, usize)> {
    let topic = find_topic(topics, partition.topic())?;
    let index = usize::try_from(partition.partition()).ok()?;
    (index < topics[topic].partitions).then_some((topic, index))
}

/// Which member gets which partitions.
#[derive(Clone, Debug, Default)]
pub struct Assignment {
    pub(super) by_member: BTreeMap<Arc<str>, Vec<TopicPartition>>,
}

impl Assignment {
    /// An assignment in which no member has anything yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives a partition to a member.
    pub fn add(&mut self, member: &Member, partition: impl Into<TopicPartition>) {
        self.by_member.entry(member.id.clone()).or_default().push(partition.into());
    }

    /// The partitions of the member with this id, in the order that they were added.
    pub fn partitions(&self, member_id: &str) -> &[TopicPartition] {
        self.by_member.get(member_id).map_or(&[], Vec::as_slice)
    }
}
