//! Finding and aborting hanging transactions (KIP-664).
//!
//! A transaction hangs when it is open in a partition and no coordinator means to end it there.
//! Aborting one that does not hang would tear it: its other partitions could still commit. So a
//! transaction counts as hanging only if
//!
//! 1. the partition's leader has it open,
//! 2. after that, no coordinator has the partition in a transaction of that producer id, and
//! 3. after that, the leader still has it open. Otherwise it has simply ended meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ottla_codec::messages::WriteTxnMarkersRequest;
use ottla_codec::messages::write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};

use super::producers::Producers;
use super::{ProducerState, TransactionDescription, TransactionFilter};
use crate::admin::Admin;
use crate::admin::call::{Answers, Item, Link, Subject, Target, only, placed};
use crate::base::error::{Error, ErrorKind, Result, check_code};
use crate::base::ids::TopicPartition;
use crate::base::wall_clock::now_millis;
use crate::cluster::wire::{by_topic, in_order, key};

/// Only an ACL for all transactional ids is likely to cover this one.
const UNLIKELY_ID: &str = "?any transactional id";

/// A transaction that is open in a partition, and that no coordinator will end. `read_committed`
/// consumers cannot get past its start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HangingTransaction {
    partition: TopicPartition,
    start_offset: i64,
    producer: ProducerState,
    transactional_id: Option<String>,
}

impl HangingTransaction {
    /// The partition.
    pub fn topic_partition(&self) -> &TopicPartition {
        &self.partition
    }

    /// The offset of its first record.
    pub fn start_offset(&self) -> i64 {
        self.start_offset
    }

    /// Its producer.
    pub fn producer(&self) -> &ProducerState {
        &self.producer
    }

    /// Its `transactional.id`, if a coordinator still knows the producer.
    pub fn transactional_id(&self) -> Option<&str> {
        self.transactional_id.as_deref()
    }

    fn is_open_among(&self, producers: &[ProducerState]) -> bool {
        let identity = |it: &ProducerState| (it.producer_id(), it.transaction_start_offset());
        producers.iter().any(|it| identity(it) == identity(&self.producer))
    }
}

impl Admin {
    /// Finds each partition's hanging transactions, by start offset, among the open ones whose last
    /// [timestamp](ProducerState::last_timestamp) is at least `idle_for` old. Kafka's own tool takes
    /// 15 minutes, the default of `transaction.max.timeout.ms`.
    ///
    /// It needs Kafka 3.0, `Read` on the topics and `Describe` on all transactional ids. Each of its
    /// steps may take the API timeout. Dropping the future has no effect on the cluster.
    #[must_use = "each partition has its own result"]
    pub async fn find_hanging_transactions(
        &self,
        partitions: impl IntoIterator<Item = impl Into<TopicPartition>>,
        idle_for: Duration,
    ) -> Vec<Result<Vec<HangingTransaction>>> {
        let partitions = placed(partitions, Producers);
        let mut found = self.open_transactions(&partitions).await;
        let now = now_millis();
        for open in found.iter_mut().flatten() {
            open.retain(|it| {
                let idle = now.saturating_sub(it.producer.last_timestamp().unwrap_or(0));
                Duration::from_millis(idle.try_into().unwrap_or(0)) >= idle_for
            });
        }
        let ids = found.iter().flatten().flatten().map(|it| it.producer.producer_id()).collect();
        let owners = self.owners(ids).await;
        for result in &mut found {
            if let Ok(open) = result {
                let verdicts = std::mem::take(open).into_iter().map(|it| judge(it, &owners));
                *result = verdicts.filter_map(|it| it.map(Result::ok).transpose()).collect();
            }
        }
        self.keep_those_still_open(&mut found).await;
        found
    }

    /// The hanging transaction that starts at this offset, however young it is.
    ///
    /// If none is open there, the error's kind is [`ErrorKind::UnknownTransaction`]. If its
    /// coordinator is still going to end it, it is [`ErrorKind::InvalidState`]. Dropping the future
    /// has no effect on the cluster.
    pub async fn hanging_transaction(
        &self,
        partition: impl Into<TopicPartition>,
        start_offset: i64,
    ) -> Result<HangingTransaction> {
        let asked = [Producers(partition.into())];
        let refusal = |kind, message: String| {
            Error::new(kind, message).with_partition(&asked[0].0).with_offset(start_offset)
        };
        let none =
            || refusal(ErrorKind::UnknownTransaction, "no open transaction starts here".into());
        let open = only(self.open_transactions(&asked).await)?;
        let open = open.into_iter().find(|it| it.start_offset == start_offset).ok_or_else(none)?;
        let owners = self.owners([open.producer.producer_id()].into()).await;
        let hanging = judge(open, &owners)?.map_err(|owner| {
            let (id, state) = (owner.id(), owner.state());
            let message = format!(
                "the transaction does not hang: its coordinator has it as {state}, under the \
                 transactional id {id:?}; to end it now, fence that id"
            );
            refusal(ErrorKind::InvalidState, message)
        })?;
        let mut found = vec![Ok(vec![hanging])];
        self.keep_those_still_open(&mut found).await;
        only(found)?.pop().ok_or_else(none)
    }

    /// Aborts the hanging transaction that starts at this offset, so that `read_committed` consumers
    /// skip its records and go on. It refuses what [`hanging_transaction`](Self::hanging_transaction)
    /// refuses. If the future is dropped, the transaction may or may not be aborted.
    pub async fn abort_transaction(
        &self,
        partition: impl Into<TopicPartition>,
        start_offset: i64,
    ) -> Result<()> {
        let hanging = self.hanging_transaction(partition, start_offset).await?;
        only(self.run(&[Abort(hanging)]).await)
    }

    /// These are only suspects so far.
    async fn open_transactions(
        &self,
        partitions: &[Producers],
    ) -> Vec<Result<Vec<HangingTransaction>>> {
        let described = self.run(partitions).await.into_iter().zip(partitions);
        let open = described.map(|(producers, Producers(partition))| {
            let mut open = Vec::from_iter(producers?.into_iter().filter_map(|producer| {
                let start_offset = producer.transaction_start_offset()?;
                let partition = partition.clone();
                Some(HangingTransaction {
                    partition,
                    start_offset,
                    producer,
                    transactional_id: None,
                })
            }));
            open.sort_by_key(|it| it.start_offset);
            Ok(open)
        });
        open.collect()
    }

    /// What the coordinators know of each producer id.
    async fn owners(&self, producer_ids: BTreeSet<i64>) -> Owners {
        if producer_ids.is_empty() {
            return Owners::new();
        }
        let filter = TransactionFilter::all().producer_ids(producer_ids.clone());
        let listed = match self.list_transactions(filter).await {
            Ok(listed) => listed,
            Err(error) => return producer_ids.iter().map(|&id| (id, Err(error.clone()))).collect(),
        };
        let ids = Vec::from_iter(listed.iter().map(|it| it.id().to_owned()));
        let described = self.describe_transactions(ids).await.into_iter().map(unless_unknown);
        let mut owners = Owners::from_iter(listed.iter().map(|it| it.producer_id()).zip(described));
        if producer_ids.iter().any(|id| !owners.contains_key(id)) {
            // A listing leaves out the ids that we may not see, whose transactions would all seem
            // to hang.
            let probe = unless_unknown(only(self.describe_transactions([UNLIKELY_ID]).await));
            let nobody = probe.map(|_| None).map_err(|error| match error.kind() {
                ErrorKind::Authorization => Error::new(
                    ErrorKind::Authorization,
                    "cannot tell whether a transaction hangs, as its transactional id may be \
                     hidden; allow this principal Describe on all transactional ids",
                ),
                _ => error,
            });
            producer_ids.into_iter().for_each(|id| _ = owners.entry(id).or_insert(nobody.clone()));
        }
        owners
    }

    async fn keep_those_still_open(&self, found: &mut [Result<Vec<HangingTransaction>>]) {
        let (mut results, mut partitions) = (Vec::new(), Vec::new());
        for result in found {
            if let Ok([first, ..]) = result.as_deref() {
                partitions.push(Producers(first.partition.clone()));
                results.push(result);
            }
        }
        let described = self.run(&partitions).await;
        for (result, producers) in results.into_iter().zip(described) {
            match (&mut *result, producers) {
                (Ok(open), Ok(producers)) => open.retain(|it| it.is_open_among(&producers)),
                (_, Err(error)) => *result = Err(error),
                (Err(_), _) => {}
            }
        }
    }
}

/// By producer id, with `None` for one that no coordinator knows.
type Owners = BTreeMap<i64, Result<Option<TransactionDescription>>>;

fn unless_unknown<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::UnknownTransaction => Ok(None),
        other => other.map(Some),
    }
}

/// The inner error is the transaction whose end will also end this one.
fn judge(
    mut open: HangingTransaction,
    owners: &Owners,
) -> Result<Result<HangingTransaction, &TransactionDescription>> {
    match &owners[&open.producer.producer_id()] {
        Err(error) => Err(error.clone().with_partition(&open.partition)),
        Ok(Some(owner)) if owner.partitions().contains(&open.partition) => Ok(Err(owner)),
        Ok(owner) => {
            open.transactional_id = owner.as_ref().map(|it| it.id().to_owned());
            Ok(Ok(open))
        }
    }
}

struct Abort(HangingTransaction);

impl Item for Abort {
    type Output = ();
    const WHAT: &'static str = "abort the transaction";

    fn subject(&self) -> Subject<'_> {
        Subject::Partition(&self.0.partition)
    }

    fn target(&self) -> Target<'_> {
        Target::Leader(&self.0.partition)
    }

    async fn ask(link: &Link, aborts: &[&Self]) -> Answers<()> {
        let Self(hanging @ HangingTransaction { partition, producer, .. }) = aborts[0];
        // A marker ends whatever its producer has open. After a lost reply that could be a new one.
        let asked = Producers(partition.clone());
        match only(Producers::ask(link, &[&asked]).await?) {
            Ok(producers) if hanging.is_open_among(&producers) => {}
            ended => return Ok(vec![ended.map(drop)]),
        }
        let topics = by_topic([(partition, partition.partition)], |name, indexes| {
            WritableTxnMarkerTopic::default().with_name(name).with_partition_indexes(indexes)
        });
        let marker = WritableTxnMarker::default()
            .with_producer_id(producer.producer_id().into())
            .with_producer_epoch(producer.producer_epoch())
            // A higher epoch than the partition has seen would fence the real coordinator.
            .with_coordinator_epoch(producer.coordinator_epoch().unwrap_or(0))
            .with_transaction_result(false)
            .with_topics(topics);
        let reply = link.call(WriteTxnMarkersRequest::default().with_markers(vec![marker])).await?;
        let answers = reply.markers.iter().flat_map(|it| &it.topics).flat_map(|topic| {
            (topic.partitions.iter()).map(|it| {
                ((topic.name.as_str(), it.partition_index), check_code(it.error_code, None))
            })
        });
        Ok(in_order([key(partition)].into_iter(), answers))
    }
}
