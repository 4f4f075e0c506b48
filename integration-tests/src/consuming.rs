//! Filling topics, and polling consumers.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use ottla::consumer::assignor::CooperativeSticky;
use ottla::consumer::{Consumer, ConsumerBuilder, Event, GroupProtocol, OffsetReset, Records};
use ottla::{Client, Record};
use ottla_testkit::{Kafka, MockCluster};
use tokio::time::timeout;

use crate::{eventually, ms, numbers, secs};

/// The three ways in which a group can rebalance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// Classic, with the range assignor.
    Eager,
    /// Classic, with the cooperative-sticky assignor.
    Cooperative,
    /// The consumer protocol of KIP-848, in which the broker assigns.
    Consumer,
}

impl Protocol {
    /// All three.
    pub const ALL: [Self; 3] = [Self::Eager, Self::Cooperative, Self::Consumer];

    /// Those that a real cluster has. The tests of versions assert the error for the other.
    pub fn offered_by(kafka: &Kafka) -> impl Iterator<Item = Self> {
        let has_all = crate::is_at_least(kafka, [4, 0]);
        Self::ALL.into_iter().filter(move |it| has_all || *it != Self::Consumer)
    }

    /// A member of `group` that starts from the earliest offset, and has yet to subscribe.
    pub fn member(self, client: &Client, group: &str) -> ConsumerBuilder {
        self.default_member(client, group).auto_offset_reset(OffsetReset::Earliest)
    }

    /// The same, with `auto.offset.reset` not set.
    pub fn default_member(self, client: &Client, group: &str) -> ConsumerBuilder {
        println!("a member with {self:?}");
        let builder = client.consumer().group(group);
        match self {
            Self::Eager => builder,
            Self::Cooperative => builder.assignor(CooperativeSticky),
            Self::Consumer => builder.group_protocol(GroupProtocol::Consumer),
        }
    }
}

/// Appends one batch of `count` records to each of these partitions of the topic `t`.
pub fn fill(cluster: &MockCluster, partitions: Range<i32>, count: usize) {
    for partition in partitions {
        cluster.append("t", partition, numbers(0..count)).unwrap();
    }
}

/// Writes the numbers below `count` as values, spread over `keys` keys.
pub async fn write_keyed(client: &Client, topic: &str, count: usize, keys: usize) {
    let producer = client.producer().build().await.unwrap();
    for n in 0..count {
        let (key, value) = ((n % keys).to_string(), n.to_string());
        producer.send(Record::to(topic).key(&key).value(&value)).await.unwrap();
    }
    producer.close().await.unwrap();
}

/// What the group `g` has committed for each partition of the topic `t` that has an offset.
pub fn commits(cluster: &MockCluster) -> Vec<i64> {
    let all = cluster.committed_offsets("g").into_iter();
    all.filter(|((topic, _), _)| topic == "t").map(|(_, offset)| offset).collect()
}

/// The next event. It panics on an error, or after two minutes.
pub async fn next_event(consumer: &mut Consumer) -> Event {
    timeout(secs(120), consumer.poll()).await.expect("no event came").unwrap()
}

/// Polls until `pick` takes an event.
pub async fn poll_until<T>(consumer: &mut Consumer, mut pick: impl FnMut(Event) -> Option<T>) -> T {
    loop {
        if let Some(picked) = pick(next_event(consumer).await) {
            return picked;
        }
    }
}

/// Polls until records come.
pub async fn next_records(consumer: &mut Consumer) -> Records {
    poll_until(consumer, |it| if let Event::Records(it) = it { Some(it) } else { None }).await
}

/// The offsets that were read, by partition.
pub type Offsets = BTreeMap<i32, Vec<i64>>;

/// Polls until at least `count` records have come.
pub async fn read(consumer: &mut Consumer, count: usize) -> Offsets {
    let mut offsets = Offsets::new();
    while offsets.values().map(Vec::len).sum::<usize>() < count {
        note(next_event(consumer).await, &mut offsets);
    }
    offsets
}

/// Polls for that long.
pub async fn read_for(consumer: &mut Consumer, time: Duration) -> Offsets {
    let mut offsets = Offsets::new();
    let polling = async {
        loop {
            note(consumer.poll().await.unwrap(), &mut offsets);
        }
    };
    let _ = timeout(time, polling).await;
    offsets
}

/// Polls until `count` records have come, and then for two seconds, in which further ones show.
pub async fn read_all(consumer: &mut Consumer, count: usize) -> Offsets {
    let mut offsets = read(consumer, count).await;
    for (partition, more) in read_for(consumer, secs(2)).await {
        offsets.entry(partition).or_default().extend(more);
    }
    offsets
}

/// Polls until `condition` holds, in which time no record may come.
pub async fn idle_until(consumer: &mut Consumer, mut condition: impl FnMut(&Consumer) -> bool) {
    eventually("the consumer settles", async || {
        assert_eq!(read_for(consumer, ms(100)).await, Offsets::new());
        condition(consumer)
    })
    .await;
}

/// The same, until it owns that many partitions.
pub async fn until_it_owns(consumer: &mut Consumer, count: usize) {
    idle_until(consumer, |it| it.assignment().len() == count).await;
}

/// Polls both until each owns that many partitions, in which time no record may come.
pub async fn until_each_owns(first: &mut Consumer, second: &mut Consumer, count: usize) {
    eventually("the group settles", async || {
        let read = tokio::join!(read_for(first, ms(100)), read_for(second, ms(100)));
        assert_eq!(read, Default::default());
        first.assignment().len() == count && second.assignment().len() == count
    })
    .await;
}

/// The same offsets in each of these partitions.
pub fn each_of(partitions: Range<i32>, offsets: Range<i64>) -> Offsets {
    partitions.map(|partition| (partition, offsets.clone().collect())).collect()
}

fn note(event: Event, offsets: &mut Offsets) {
    if let Event::Records(records) = event {
        records.iter().for_each(|it| offsets.entry(it.partition()).or_default().push(it.offset()));
    }
}
