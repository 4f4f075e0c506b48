//! One test's share of a cluster, which is the in-process one or real Kafka behind the proxy.

mod controls;
mod rig;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use ottla::admin::NewTopic;
use ottla::consumer::{Consumer, ConsumerBuilder, OffsetReset};
use ottla::producer::{ProducerBuilder, TransactionalProducer};
use ottla::{Client, ClientBuilder, Record};
use ottla_testkit::{Api, ExpectedFaults, Fault, InjectedFault, LoggedRequest};
pub use rig::{Brokers, Rig};
use tokio::time::Instant;

use crate::consuming::{Offsets, Protocol, read_all, read_for};
use crate::unique;

/// A topic, a client, a group and a transactional id, which all have one name.
///
/// Dropping it fails the test if a fault that it injected never fired.
#[derive(Debug)]
pub struct Case {
    /// That name.
    pub name: &'static str,
    /// The client that [`inject`](Self::inject) aims at.
    pub client: Client,
    /// The cluster's `transaction.version`.
    pub transaction_version: i16,
    rig: Arc<Rig>,
    /// No fault hits it.
    observer: Client,
    faults: ExpectedFaults,
}

impl Rig {
    fn client(&self, id: String) -> ClientBuilder {
        match self {
            Self::Mock(cluster) => cluster.client(),
            Self::Real(_, proxy) => Client::builder().bootstrap_servers(proxy.bootstrap_servers()),
        }
        .client_id(id)
        // Cases leave their faults in force.
        .exit_timeout(Duration::ZERO)
    }
}

impl Case {
    /// Creates the topic.
    pub async fn new(rig: Arc<Rig>, transaction_version: i16, partitions: i32) -> Self {
        let name: &str = unique("case").leak();
        // Brokers that many cases share can be slow to learn of a topic.
        let observer = rig.client("observer".to_owned()).unknown_topic_timeout(crate::secs(50));
        let observer = observer.build().await.unwrap();
        let created =
            observer.admin().create_topic(NewTopic::new(name).partitions(partitions)).await;
        controls::done(created, ottla::ErrorKind::TopicExists);
        let client = rig.client(name.to_owned()).build().await.unwrap();
        Self { name, client, transaction_version, rig, observer, faults: ExpectedFaults::default() }
    }

    /// Replaces the client with one of other settings.
    pub async fn with_client(mut self, set: impl FnOnce(ClientBuilder) -> ClientBuilder) -> Self {
        self.client = set(self.rig.client(self.name.to_owned())).build().await.unwrap();
        self
    }

    /// A further client, for [`inject_into`](Self::inject_into).
    pub async fn client_called(&self, nickname: &str) -> Client {
        self.rig.client(self.sibling(nickname)).build().await.unwrap()
    }

    /// A further name that belongs to this case.
    pub fn sibling(&self, suffix: &str) -> String {
        format!("{}-{suffix}", self.name)
    }

    /// Aims a fault at the case's client.
    #[track_caller]
    pub fn inject(&self, fault: Fault) -> InjectedFault {
        self.inject_for_all(fault.client_id(self.name))
    }

    /// Aims a fault at a client from [`client_called`](Self::client_called).
    #[track_caller]
    pub fn inject_into(&self, nickname: &str, fault: Fault) -> InjectedFault {
        self.inject_for_all(fault.client_id(self.sibling(nickname)))
    }

    #[track_caller]
    fn inject_for_all(&self, fault: Fault) -> InjectedFault {
        let fault = match &*self.rig {
            Rig::Mock(cluster) => cluster.inject(fault),
            Rig::Real(_, proxy) => proxy.inject(fault).unwrap(),
        };
        self.faults.add(&fault);
        fault
    }

    /// The requests of one kind from the case's client, in order.
    pub fn requests(&self, api: Api) -> Vec<LoggedRequest> {
        let mut requests = match &*self.rig {
            Rig::Mock(cluster) => cluster.requests(),
            Rig::Real(_, proxy) => proxy.requests(),
        };
        requests.retain(|it| it.api() == api && it.client_id() == self.name);
        requests
    }

    /// Checks the time since `start`, as [`assert_within`](Self::assert_within) does.
    #[track_caller]
    pub fn assert_took(&self, start: Instant, bounds: Range<Duration>) {
        self.assert_within(start.elapsed(), bounds);
    }

    /// Checks a time. Only simulated time has an upper bound, as a real machine may be busy.
    #[track_caller]
    pub fn assert_within(&self, took: Duration, bounds: Range<Duration>) {
        let is_real = matches!(*self.rig, Rig::Real(..));
        assert!(took >= bounds.start && (is_real || took < bounds.end), "{took:?}");
    }

    /// Awaits `future`, which in simulated time must take less than `limit`.
    pub async fn within<T>(&self, limit: Duration, future: impl Future<Output = T>) -> T {
        let (start, output) = (Instant::now(), future.await);
        self.assert_took(start, Duration::ZERO..limit);
        output
    }

    /// All that comes in that much simulated time. In real time it waits for `count` records.
    pub async fn read_for(&self, consumer: &mut Consumer, time: Duration, count: usize) -> Offsets {
        match *self.rig {
            Rig::Mock(_) => read_for(consumer, time).await,
            Rig::Real(..) => read_all(consumer, count).await,
        }
    }

    /// A record for partition 0.
    pub fn record<'a>(&self, value: &'a str) -> Record<'a> {
        Record::to(self.name).partition(0).value(value)
    }

    /// A producer with the transactional id.
    pub fn transactional(&self) -> ProducerBuilder {
        self.client.producer().transactional_id(self.name)
    }

    /// The same, built.
    pub async fn transactional_producer(&self) -> TransactionalProducer {
        self.transactional().build_transactional().await.unwrap()
    }

    /// A consumer of the whole topic from its start, in no group.
    pub fn reader(&self) -> ConsumerBuilder {
        self.client.consumer().assign_topics([self.name]).auto_offset_reset(OffsetReset::Earliest)
    }

    /// A member of the group that subscribes to the topic, and reads it from its start.
    pub fn member(&self, protocol: Protocol) -> ConsumerBuilder {
        protocol.member(&self.client, self.name).subscribe([self.name])
    }

    /// The same, on a client from [`client_called`](Self::client_called).
    pub async fn member_called(&self, nickname: &str, protocol: Protocol) -> ConsumerBuilder {
        protocol.member(&self.client_called(nickname).await, self.name).subscribe([self.name])
    }
}
