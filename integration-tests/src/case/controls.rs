//! Changing and reading a case's topic and group, past every fault.

use std::ops::Range;

use ottla::admin::{Admin, ConfigChange, ConfigResource, GroupType, NewTopic};
use ottla::consumer::IsolationLevel;
use ottla::{ErrorKind, Record};
use ottla_testkit::MockCluster;

use super::{Case, Rig};
use crate::{Sample, eventually, ms, numbers, raw, read_to_end, secs, wait_until_stable};

/// A controller that many cases share can time out on a change and make it all the same. The retry
/// then fails as `if_repeated`. No other case has a topic of that name.
#[track_caller]
pub(super) fn done(result: ottla::Result<()>, if_repeated: ErrorKind) {
    result.or_else(|error| if error.kind() == if_repeated { Ok(()) } else { Err(error) }).unwrap();
}

impl Case {
    /// An admin client that no fault hits.
    pub fn admin(&self) -> Admin {
        self.observer.admin()
    }

    /// The in-process cluster, for a case that needs a control which Kafka lacks.
    pub fn mock(&self) -> &MockCluster {
        let Rig::Mock(cluster) = &*self.rig else { panic!("the case runs on real brokers") };
        cluster
    }

    /// Creates a further topic, and returns its name.
    pub async fn add_topic(&self, suffix: &str, partitions: i32) -> &'static str {
        self.add_topic_with(suffix, |topic| topic.partitions(partitions)).await
    }

    /// The same, with other settings.
    pub async fn add_topic_with(
        &self,
        suffix: &str,
        set: impl FnOnce(NewTopic) -> NewTopic,
    ) -> &'static str {
        let name: &str = self.sibling(suffix).leak();
        done(self.admin().create_topic(set(NewTopic::new(name))).await, ErrorKind::TopicExists);
        name
    }

    /// Creates the topic again after [`delete_topic`](Self::delete_topic).
    pub async fn create_topic_again(&self, partitions: i32) {
        let topic = NewTopic::new(self.name).partitions(partitions);
        done(self.admin().create_topic(topic).await, ErrorKind::TopicExists);
    }

    /// Replaces the topic with one of one partition, in simulated time within one instant.
    pub async fn recreate_topic(&self) {
        if let Rig::Mock(cluster) = &*self.rig {
            cluster.delete_topic(self.name).unwrap();
            return cluster.create_topic(self.name, 1).unwrap();
        }
        self.delete_topic(self.name).await;
        self.create_topic_again(1).await;
    }

    /// Adds partitions to the topic until it has `total`.
    pub async fn add_partitions(&self, total: i32) {
        self.admin().create_partitions([(self.name, total)]).await.remove(0).unwrap();
    }

    /// Sets the topic's `max.message.bytes`.
    pub async fn limit_batches(&self, bytes: usize) {
        let (key, value) = ("max.message.bytes", bytes.to_string());
        if let Rig::Mock(cluster) = &*self.rig {
            return cluster.set_topic_config(self.name, key, &value).unwrap();
        }
        let change = ConfigChange::new(ConfigResource::topic(self.name)).set(key, value);
        self.admin().alter_configs([change]).await.remove(0).unwrap();
    }

    /// Deletes a topic.
    pub async fn delete_topic(&self, topic: &str) {
        done(self.admin().delete_topics([topic]).await.remove(0), ErrorKind::UnknownTopic);
    }

    /// Removes the records of partition 0 before `offset`.
    pub async fn delete_records(&self, offset: i64) {
        if let Rig::Mock(cluster) = &*self.rig {
            return cluster.delete_records(self.name, 0, offset).unwrap();
        }
        self.admin().delete_records([((self.name, 0), offset)]).await.remove(0).unwrap();
    }

    /// Writes one batch of the numbers below `count` to each of these partitions.
    pub async fn fill(&self, partitions: Range<i32>, count: usize) {
        self.append(self.name, partitions, &numbers(0..count)).await;
    }

    /// Writes that many such batches.
    pub async fn fill_batches(&self, partitions: Range<i32>, batches: usize, count: usize) {
        for _ in 0..batches {
            self.fill(partitions.clone(), count).await;
        }
    }

    /// Writes one batch of these values to each of these partitions of any topic.
    pub async fn append(&self, topic: &str, partitions: Range<i32>, values: &[impl AsRef<[u8]>]) {
        if let Rig::Mock(cluster) = &*self.rig {
            return partitions.for_each(|it| _ = cluster.append(topic, it, values).unwrap());
        }
        let producer = self.observer.producer().linger(secs(60)).build().await.unwrap();
        for partition in partitions {
            for value in values {
                let record = Record::to(topic).partition(partition).value(value.as_ref());
                producer.send(record).await.unwrap();
            }
        }
        producer.close().await.unwrap();
    }

    /// What a `read_committed` consumer gets from a partition, as text.
    pub async fn values(&self, partition: i32) -> Vec<String> {
        self.values_of(self.name, partition).await
    }

    /// The same for any topic.
    pub async fn values_of(&self, topic: &str, partition: i32) -> Vec<String> {
        if let Rig::Mock(cluster) = &*self.rig {
            return crate::values(cluster, topic, partition);
        }
        let samples = self.samples(topic).await;
        samples.iter().filter(|it| it.partition == partition).map(Sample::text).collect()
    }

    /// The values in partition 0 of a topic, once real brokers have written their markers.
    pub async fn stable_values(&self, topic: &str) -> Vec<String> {
        if let Rig::Real(..) = &*self.rig {
            wait_until_stable(&self.observer, topic).await;
        }
        self.values_of(topic, 0).await
    }

    /// How many records a topic has, aborted ones included.
    pub async fn count_uncommitted(&self, topic: &str) -> usize {
        let reader = self.observer.consumer().isolation_level(IsolationLevel::ReadUncommitted);
        read_to_end(reader, topic).await.len()
    }

    /// How many records each partition has.
    pub async fn counts<const N: usize>(&self) -> [usize; N] {
        let samples = self.samples(self.name).await;
        std::array::from_fn(|index| {
            samples.iter().filter(|it| it.partition == index as i32).count()
        })
    }

    /// The records that a `read_committed` consumer gets from a topic.
    pub async fn samples(&self, topic: &str) -> Vec<Sample> {
        read_to_end(self.observer.consumer(), topic).await
    }

    /// What the group has committed for each partition of the topic that has an offset.
    pub async fn commits(&self) -> Vec<i64> {
        let offsets = self.admin().list_group_offsets([self.name]).await.remove(0).unwrap();
        let ours = offsets.iter().filter(|(partition, _)| partition.topic() == self.name);
        ours.map(|(_, offset)| offset.offset()).collect()
    }

    /// Waits until those are as expected.
    pub async fn until_committed(&self, expected: &[i64]) {
        let what = format!("a commit of {expected:?}");
        eventually(&what, async || self.commits().await == expected).await;
    }

    /// Checks those: at once in simulated time, and with patience in real time.
    pub async fn assert_committed(&self, expected: &[i64]) {
        self.within(ms(1), self.until_committed(expected)).await;
    }

    /// The ids of the group's members.
    pub async fn members(&self) -> Vec<String> {
        match self.admin().describe_group(self.name).await {
            Ok(group) => group.members().iter().map(|it| it.id().to_owned()).collect(),
            Err(error) if error.kind() == ErrorKind::UnknownGroup => Vec::new(),
            Err(error) => panic!("{error}"),
        }
    }

    /// Waits until the group has that many members.
    pub async fn until_members(&self, count: usize) {
        let what = format!("a group of {count}");
        eventually(&what, async || self.members().await.len() == count).await;
    }

    /// Checks that it has none: at once in simulated time, and with patience in real time.
    pub async fn assert_no_members(&self) {
        self.within(ms(1), self.until_members(0)).await;
    }

    /// Takes the group's only member out of it, unknown to that member.
    pub async fn evict(&self) {
        let group = self.admin().describe_group(self.name).await.unwrap();
        let ([member], broker) = (group.members(), group.coordinator().id()) else { panic!() };
        match &*self.rig {
            Rig::Mock(cluster) => cluster.evict_member(self.name, member.id()).unwrap(),
            Rig::Real(kafka, _) if group.group_type() == GroupType::Classic => {
                raw::leave_classic(kafka, broker, self.name, member.id()).await;
            }
            Rig::Real(kafka, _) => raw::leave(kafka, broker, self.name, member.id()).await,
        }
    }

    /// Makes the in-process cluster list aborted transactions newest first. Kafka may use any order.
    pub fn reverse_aborted_list(&self) {
        if let Rig::Mock(cluster) = &*self.rig {
            cluster.reverse_aborted_list(true);
        }
    }

    /// The leader of a partition.
    pub async fn leader(&self, partition: usize) -> Option<i32> {
        self.leader_of(self.name, partition).await
    }

    /// The same for any topic.
    pub async fn leader_of(&self, topic: &str, partition: usize) -> Option<i32> {
        self.admin().describe_topic(topic).await.unwrap().partitions()[partition].leader()
    }

    /// Makes another of the three brokers the leader of partition 0, and returns it.
    pub async fn move_leader(&self) -> i32 {
        let old = self.leader(0).await.unwrap();
        let new = old % 3 + 1;
        match &*self.rig {
            Rig::Mock(cluster) => cluster.move_leader(self.name, 0, new).unwrap(),
            Rig::Real(kafka, _) => {
                let replicas = [vec![new, old, 6 - new - old]];
                assert!(raw::reassign(kafka, self.name, &replicas).await);
                eventually("every broker knows", async || {
                    raw::all_name_leader(kafka, self.name, new).await
                })
                .await;
            }
        }
        new
    }
}
