//! A test's own cluster, which is the in-process one or real Kafka behind the proxy.

use std::collections::BTreeMap;

use ottla::admin::NewTopic;
use ottla::consumer::{Event, OffsetReset, OwnedRecord};
use ottla::{Client, Record};
use ottla_testkit::{
    Api, CaseFn, ExpectedFaults, Fault, Fixture, InjectedFault, Kafka, MockCluster, Proxy,
};

use crate::support::Ottla;

/// Where a case of `on_both!` runs. The binary is a process of its own, so the clock is real.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Brokers {
    InProcess,
    Real,
}

impl Fixture for Brokers {
    #[tokio::main(flavor = "current_thread")]
    async fn in_process(case: CaseFn<Self>) {
        case(Self::InProcess).await;
    }

    #[tokio::main(flavor = "current_thread")]
    async fn on_kafka(case: CaseFn<Self>) {
        case(Self::Real).await;
    }
}

pub(crate) struct Cluster {
    rig: Rig,
    client: Client,
    faults: ExpectedFaults,
}

enum Rig {
    Mock(MockCluster),
    Real(Kafka, Proxy),
}

impl Brokers {
    /// Starts a cluster with the topic `t`: three in-process brokers, or one real one.
    pub(crate) async fn start(self, partitions: i32) -> (Cluster, Client, Ottla) {
        self.start_with(if self == Self::Real { 1 } else { 3 }, partitions).await
    }

    pub(crate) async fn start_with(
        self,
        count: usize,
        partitions: i32,
    ) -> (Cluster, Client, Ottla) {
        let (servers, rig) = if self == Self::Real {
            // Some records are dated 1970.
            let kafka = Kafka::builder().brokers(count).config("log.retention.ms", -1);
            let (kafka, proxy) = Proxy::start(kafka).await.unwrap();
            (proxy.bootstrap_servers(), Rig::Real(kafka, proxy))
        } else {
            let mock = MockCluster::builder().brokers(count);
            let mock = mock.config("group.initial.rebalance.delay.ms", 0).listen().await.unwrap();
            (mock.bootstrap_servers(), Rig::Mock(mock))
        };
        // Its cluster is gone by the time that the tests' process ends.
        let client = Client::builder().exit_timeout(std::time::Duration::ZERO);
        let client = client.bootstrap_servers(&servers).build().await.unwrap();
        let cluster = Cluster { rig, client: client.clone(), faults: ExpectedFaults::default() };
        cluster.create_topic("t", partitions).await;
        (cluster, client, Ottla(servers))
    }
}

impl Cluster {
    pub(crate) async fn create_topic(&self, name: &str, partitions: i32) {
        self.client.admin().create_topic(NewTopic::new(name).partitions(partitions)).await.unwrap();
    }

    pub(crate) async fn append(&self, topic: &str, partition: i32, values: &[&str]) {
        let producer = self.client.producer().build().await.unwrap();
        for value in values {
            producer.send(Record::to(topic).partition(partition).value(value)).await.unwrap();
        }
        producer.close().await.unwrap();
    }

    pub(crate) async fn records(&self, topic: &str, partition: i32) -> Vec<OwnedRecord> {
        let reader = self.client.consumer().assign([(topic, partition)]).stop_at_end(true);
        let mut reader = reader.auto_offset_reset(OffsetReset::Earliest).build().await.unwrap();
        let mut all = Vec::new();
        loop {
            match reader.poll().await.unwrap() {
                Event::Records(records) => all.extend(records.iter().map(|it| it.into_owned())),
                Event::End(_) => return all,
                _ => {}
            }
        }
    }

    /// Removes the records of partition 0 of `t` before `offset`.
    pub(crate) async fn delete_records(&self, offset: i64) {
        if let Rig::Mock(mock) = &self.rig {
            return mock.delete_records("t", 0, offset).unwrap();
        }
        self.client.admin().delete_records([(("t", 0), offset)]).await.remove(0).unwrap();
    }

    /// What the group `g` has committed, by partition.
    pub(crate) async fn commits(&self) -> BTreeMap<i32, i64> {
        let offsets = self.client.admin().list_group_offsets(["g"]).await.remove(0).unwrap();
        offsets.iter().map(|(at, offset)| (at.partition(), offset.offset())).collect()
    }

    /// The ids of the members of `g`.
    pub(crate) async fn members(&self) -> Vec<String> {
        let group = self.client.admin().describe_group("g").await.unwrap();
        group.members().iter().map(|it| it.id().to_owned()).collect()
    }

    #[track_caller]
    pub(crate) fn inject(&self, fault: Fault) -> InjectedFault {
        let fault = match &self.rig {
            Rig::Mock(mock) => mock.inject(fault),
            Rig::Real(_, proxy) => proxy.inject(fault).unwrap(),
        };
        self.faults.add(&fault);
        fault
    }

    pub(crate) fn request_count(&self, api: Api) -> u64 {
        match &self.rig {
            Rig::Mock(mock) => mock.request_count(api),
            Rig::Real(_, proxy) => proxy.request_count(api),
        }
    }

    /// Kills every broker for as long as `outage` takes.
    pub(crate) async fn without_brokers(&self, outage: impl Future<Output = ()>) {
        match &self.rig {
            Rig::Mock(mock) => {
                (1..=3).for_each(|broker| mock.kill(broker).unwrap());
                outage.await;
                (1..=3).for_each(|broker| mock.restart(broker).unwrap());
            }
            Rig::Real(kafka, _) => {
                kafka.kill(1).await.unwrap();
                outage.await;
                kafka.restart(1).await.unwrap();
            }
        }
    }
}
