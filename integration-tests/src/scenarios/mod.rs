//! Faults that both the proxy and the in-process cluster can act out. Each scenario runs on both:
//! in simulated time in `tests/faults`, and on a real broker in `tests/kafka`.

pub mod idempotence;
pub mod transactions;

use std::sync::Arc;

use ottla::admin::NewTopic;
use ottla::producer::{ProducerBuilder, TransactionalProducer};
use ottla::{Client, Record};
use ottla_testkit::{Api, Fault, InjectedFault, Kafka, MockCluster, Proxy};

use crate::{Sample, read_to_end, secs, unique};

/// A cluster that faults can be injected into.
#[derive(Debug)]
pub enum Rig {
    /// The in-process cluster.
    Mock(MockCluster),
    /// Real Kafka behind the proxy.
    Real(Kafka, Proxy),
}

/// One scenario's share of a rig. Its topic, client, group and transactional id all have one name.
#[derive(Debug)]
pub struct Case {
    rig: Arc<Rig>,
    transaction_version: i16,
    name: String,
    client: Client,
}

impl Case {
    /// Creates the topic, with two partitions.
    pub async fn new(rig: Arc<Rig>, transaction_version: i16) -> Self {
        let name = unique("case");
        let builder = match &*rig {
            Rig::Mock(cluster) => cluster.client(),
            Rig::Real(_, proxy) => Client::builder().bootstrap_servers(proxy.bootstrap_servers()),
        };
        let client = builder.client_id(&name).request_timeout(secs(4)).build().await.unwrap();
        client.admin().create_topic(NewTopic::new(&name).partitions(2)).await.unwrap();
        Self { rig, transaction_version, name, client }
    }

    /// A case on an in-memory cluster of its own.
    pub async fn in_memory(transaction_version: i16) -> Self {
        let cluster = MockCluster::builder().brokers(3).transaction_version(transaction_version);
        Self::new(Arc::new(Rig::Mock(cluster.in_memory().unwrap())), transaction_version).await
    }

    fn inject(&self, fault: Fault) -> InjectedFault {
        let fault = fault.client_id(&self.name);
        match &*self.rig {
            Rig::Mock(cluster) => cluster.inject(fault),
            Rig::Real(_, proxy) => proxy.inject(fault).unwrap(),
        }
    }

    /// The versions of this case's requests of one kind, in order.
    fn versions(&self, api: Api) -> Vec<i16> {
        let requests = match &*self.rig {
            Rig::Mock(cluster) => cluster.requests(),
            Rig::Real(_, proxy) => proxy.requests(),
        };
        let ours = requests.iter().filter(|r| r.api() == api && r.client_id() == self.name);
        ours.map(|request| request.version()).collect()
    }

    fn record<'a>(&'a self, value: &'a str) -> Record<'a> {
        Record::to(&self.name).partition(0).value(value)
    }

    fn transactional(&self) -> ProducerBuilder {
        self.client.producer().transactional_id(&self.name)
    }

    async fn transactional_producer(&self) -> TransactionalProducer {
        self.transactional().build_transactional().await.unwrap()
    }

    /// What a `read_committed` consumer gets from a partition.
    async fn values(&self, partition: i32) -> Vec<String> {
        match &*self.rig {
            Rig::Mock(cluster) => crate::values(cluster, &self.name, partition),
            Rig::Real(..) => {
                let samples = read_to_end(self.client.consumer(), &self.name).await;
                samples.iter().filter(|it| it.partition == partition).map(Sample::text).collect()
            }
        }
    }
}

/// Calls a macro with a module and the names of its scenarios.
#[macro_export]
macro_rules! each_scenario {
    (idempotence, $apply:ident) => {
        $apply!(idempotence:
            lost_replies_make_no_duplicates
            a_retry_is_not_overtaken
            a_request_that_arrives_after_its_retry_is_not_written_again
            records_behind_one_of_unknown_fate_are_not_taken_for_duplicates
            records_behind_one_that_never_arrived_are_written
            an_expired_batch_that_arrives_late_holds_its_own_records
            without_idempotence_a_retry_keeps_its_place
            concurrent_sends_each_get_their_own_offset
            a_retry_that_the_broker_has_keeps_its_timestamps
        );
    };
    (transactions, $apply:ident) => {
        $apply!(transactions:
            only_committed_records_are_read
            a_late_commit_does_not_commit_the_next_transaction
            a_late_abort_does_not_tear_the_next_transaction
            a_late_write_does_not_join_the_next_transaction
            lost_replies_leave_each_transaction_whole
            a_failed_record_that_nobody_awaited_rules_the_commit_out
            a_commit_that_timed_out_goes_on_and_cannot_be_aborted
            dropping_an_open_transaction_aborts_it
            dropping_after_a_commit_began_does_not_abort
            several_tasks_send_in_one_transaction
            a_fenced_producer_stays_fenced
            a_split_batch_stays_in_its_transaction
            requests_follow_the_clusters_transaction_version
            no_piece_of_a_split_batch_follows_one_that_failed
            an_abort_of_unsent_records_does_not_fence_the_successor
            an_abort_does_not_wait_for_a_partition_that_cannot_be_added
            an_abort_can_follow_a_commit_at_once
            a_commit_that_is_retried_past_the_transactions_timeout_fails
        );
    };
}
