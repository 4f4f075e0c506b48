//! Conversations with coordinators: producer ids, and the steps of a transaction.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use ottla_codec::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use ottla_codec::messages::{
    self, AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, EndTxnRequest, InitProducerIdRequest,
    TransactionalId,
};
use ottla_codec::newer::TxnOffsetCommitRequest;
use ottla_codec::{Request, ResponseError};
use parking_lot::Mutex;

use crate::base::error::{Error, ErrorKind, Result, check_code};
use crate::base::ids::TopicPartition;
use crate::base::settings::{capped, millis};
use crate::cluster::topic_ids::{self, Naming};
use crate::cluster::{Cluster, CoordinatorKind, Recovery};
use crate::net::{Broker, Connection, Pool, wire_string};
use crate::producer::api::Settings;
use crate::producer::shared::LastFault;
use crate::producer::state::{GroupOffsets, Identity, Registration, aborted};

/// EndTxn and TxnOffsetCommit of this version mean transaction version 2 to the broker (KIP-890).
const FIRST_V2_VERSION: i16 = 5;
/// InitProducerId takes the present id and epoch from this version on (KIP-360).
const FIRST_VERSION_THAT_BUMPS: i16 = 3;
/// TxnOffsetCommit carries the member's identity from this version on (KIP-447).
const FIRST_VERSION_WITH_MEMBER: i16 = 3;
/// A coordinator may hear of a new topic a moment after its leader, so it is asked this often.
const MAX_UNKNOWN_ID_ANSWERS: u32 = 4;
const SKIPPED_EPOCH: &str = "this producer is fenced: a newer one may have taken its transactional.id, as the broker \
     skipped an epoch";

pub(crate) struct Coordinator {
    cluster: Cluster,
    pool: Pool,
    transactional_id: Option<String>,
    transaction_timeout: Duration,
    delivery_timeout: Duration,
    found: Mutex<BTreeMap<(CoordinatorKind, String), Broker>>,
    /// Some attempt may have taken effect, or may yet, although we heard no success for it.
    doubt: AtomicBool,
    /// The present call is for a transaction that is being aborted, and only holds the abort up.
    is_moot: AtomicBool,
    /// The client's count of replaced clusters when the present producer id was asked for.
    issued_under: Mutex<Option<u32>>,
    last_fault: LastFault,
}

impl Coordinator {
    pub(crate) fn new(cluster: Cluster, settings: &Settings, last_fault: LastFault) -> Arc<Self> {
        Arc::new(Self {
            pool: Pool::new(cluster.context().clone()),
            cluster,
            transactional_id: settings.transactional_id.clone(),
            transaction_timeout: settings.transaction_timeout,
            delivery_timeout: settings.delivery_timeout,
            found: Mutex::default(),
            doubt: AtomicBool::new(false),
            is_moot: AtomicBool::new(false),
            issued_under: Mutex::default(),
            last_fault,
        })
    }

    /// Whether an attempt was in doubt since this was last called.
    pub(crate) fn take_doubt(&self) -> bool {
        self.doubt.swap(false, Relaxed)
    }

    /// While this is set, a failed attempt is the call's last. One that is out is still awaited,
    /// so that it cannot arrive behind the abort.
    pub(crate) fn set_moot(&self, is_moot: bool) {
        self.is_moot.store(is_moot, Relaxed);
    }

    /// Fails if the client has moved to another cluster since the producer id was given. There it
    /// may be another producer's, and the broker would drop our records as its duplicates.
    pub(crate) fn check_issuer(&self) -> Result<()> {
        let identity = &self.cluster.context().cluster_identity;
        if self.issued_under.lock().is_none_or(|count| count == identity.replacements()) {
            return Ok(());
        }
        let message = format!(
            "this producer is fenced: cluster {:?} has replaced the one that has its transactions",
            identity.id().unwrap_or_default()
        );
        Err(Error::new(ErrorKind::Fenced, message).fatal())
    }

    pub(crate) async fn first_registration(&self) -> Result<Registration> {
        let limit = self.cluster.context().settings.api_timeout;
        let registration = self.new_registration(None, limit).await;
        self.take_doubt();
        registration.map_err(|error| match error.code() {
            Some(ResponseError::InvalidTransactionTimeout) => error
                .with_kind(ErrorKind::Config)
                .context("transaction.timeout.ms is above the broker's transaction.max.timeout.ms"),
            _ => error,
        })
    }

    /// A producer id. For a transactional id, `present` asks for its next epoch.
    pub(crate) async fn new_registration(
        &self,
        present: Option<Identity>,
        limit: Duration,
    ) -> Result<Registration> {
        let request = |version: i16| {
            let present = present.filter(|_| version >= FIRST_VERSION_THAT_BUMPS);
            InitProducerIdRequest::default()
                .with_transactional_id(self.transactional_id.as_ref().map(|_| self.wire_id()))
                .with_transaction_timeout_ms(millis(self.transaction_timeout))
                .with_producer_id(present.map_or(-1, |identity| identity.id).into())
                .with_producer_epoch(present.map_or(-1, |identity| identity.epoch))
        };
        let read = |reply: <InitProducerIdRequest as Request>::Response, v2, replacements| {
            check_code(reply.error_code, None)?;
            let identity = Identity::from_wire(*reply.producer_id, reply.producer_epoch)?;
            *self.issued_under.lock() = Some(replacements);
            Ok(Registration { identity, v2 })
        };
        let replacements = || self.cluster.context().cluster_identity.replacements();
        const WHAT: &str = "get a producer id";
        if self.transactional_id.is_none() {
            let attempt = || async {
                let before = replacements();
                read(self.cluster.call_any(request).await?, false, before)
            };
            return self.retry(WHAT, limit, attempt).await;
        }
        let attempt = |open: Connection| async move {
            let before = replacements();
            let reply = open.call(self.request_timeout(), request).await?;
            let next = read(reply, offers_v2(&open), before)?;
            // An older broker gives an epoch to whoever asks, so only its number shows a successor.
            let is_checked = open.version::<InitProducerIdRequest>()? >= FIRST_VERSION_THAT_BUMPS;
            match present {
                Some(present) if !is_checked && !next.identity.follows(present) => {
                    Err(Error::new(ErrorKind::Fenced, SKIPPED_EPOCH))
                }
                _ => Ok(next),
            }
        };
        self.ask_transaction_coordinator(WHAT, limit, attempt).await
    }

    pub(crate) async fn add_partitions(
        &self,
        identity: Identity,
        partitions: &[TopicPartition],
    ) -> Result<()> {
        let topics =
            by_topic(partitions.iter().map(|p| (p, p.partition))).map(|(name, indexes)| {
                AddPartitionsToTxnTopic::default()
                    .with_name(wire_string(name).into())
                    .with_partitions(indexes)
            });
        let request = &AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.wire_id())
            .with_v3_and_below_producer_id(identity.id.into())
            .with_v3_and_below_producer_epoch(identity.epoch)
            .with_v3_and_below_topics(topics.collect());
        let attempt = |open: Connection| async move {
            let reply = self.send(&open, request, i16::MAX).await?;
            let codes = reply.results_by_topic_v3_and_below.iter().flat_map(|topic| {
                let results = topic.results_by_partition.iter();
                results.map(|p| ((topic.name.as_str(), p.partition_index), p.partition_error_code))
            });
            check_each(partitions.iter(), codes.collect())
        };
        let what = "add partitions to the transaction";
        self.ask_transaction_coordinator(what, self.delivery_timeout, attempt).await
    }

    pub(crate) async fn add_group(&self, identity: Identity, group_id: &str) -> Result<()> {
        let request = &AddOffsetsToTxnRequest::default()
            .with_transactional_id(self.wire_id())
            .with_producer_id(identity.id.into())
            .with_producer_epoch(identity.epoch)
            .with_group_id(wire_string(group_id).into());
        let attempt = |open: Connection| async move {
            check_code(self.send(&open, request, i16::MAX).await?.error_code, None)
        };
        let limit = self.cluster.context().settings.api_timeout;
        self.ask_transaction_coordinator("add the group to the transaction", limit, attempt).await
    }

    pub(crate) async fn commit_offsets(
        &self,
        registration: Registration,
        offsets: &GroupOffsets,
    ) -> Result<()> {
        let group = &offsets.group;
        let unknown_id_answers = &AtomicU32::new(0);
        let attempt = |open: Connection| async move {
            self.send_offsets(&open, registration, offsets).await.map_err(|error| {
                if error.code() != Some(ResponseError::UnknownTopicId)
                    || unknown_id_answers.fetch_add(1, Relaxed) + 1 < MAX_UNKNOWN_ID_ANSWERS
                {
                    return error;
                }
                self.cluster.refresh();
                // With the code one level down, it is no longer retried.
                error.context("the offset is of a topic that has been deleted")
            })
        };
        let limit = self.cluster.context().settings.api_timeout;
        let what = "commit offsets in the transaction";
        self.ask(CoordinatorKind::Group, &group.group_id, what, limit, attempt).await
    }

    async fn send_offsets(
        &self,
        open: &Connection,
        registration: Registration,
        GroupOffsets { group, offsets }: &GroupOffsets,
    ) -> Result<()> {
        const BY_ID: i16 = TxnOffsetCommitRequest::FIRST_VERSION_WITH_IDS;
        let newest = open.version::<TxnOffsetCommitRequest>()?.min(version_cap(registration));
        if !group.member_id.is_empty() && newest < FIRST_VERSION_WITH_MEMBER {
            let message = "a group member's offsets in a transaction need Kafka 2.5 or later";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let send = |naming, topics| async move {
            let sender = messages::TxnOffsetCommitRequest::default()
                .with_transactional_id(self.wire_id())
                .with_group_id(wire_string(&group.group_id).into())
                .with_producer_id(registration.identity.id.into())
                .with_producer_epoch(registration.identity.epoch)
                .with_generation_id(group.generation)
                .with_member_id(wire_string(&group.member_id))
                .with_group_instance_id(group.instance_id.as_deref().map(wire_string));
            let cap = if naming == Naming::ById { newest } else { newest.min(BY_ID - 1) };
            Ok(self.send(open, &TxnOffsetCommitRequest { sender, topics }, cap).await?.0)
        };
        let offsets = Vec::from_iter(offsets);
        let results = topic_ids::commit_offsets(open, newest >= BY_ID, &offsets, send).await?;
        worst(results.into_iter().filter_map(Result::err))
    }

    /// Tries until the answer is definite. It returns the identity for the next transaction, and
    /// which transaction version the cluster offers now.
    pub(crate) async fn end(
        &self,
        registration: Registration,
        commit: bool,
    ) -> Result<Registration> {
        let request = &EndTxnRequest::default()
            .with_transactional_id(self.wire_id())
            .with_producer_id(registration.identity.id.into())
            .with_producer_epoch(registration.identity.epoch)
            .with_committed(commit);
        let attempt = |open: Connection| async move {
            let reply = self.send(&open, request, version_cap(registration)).await?;
            check_code(reply.error_code, None)?;
            let given = Identity::from_wire(*reply.producer_id, reply.producer_epoch).ok();
            let identity = given.filter(|_| registration.v2).unwrap_or(registration.identity);
            Ok(Registration { identity, v2: offers_v2(&open) })
        };
        self.ask_transaction_coordinator("end the transaction", Duration::MAX, attempt).await
    }

    async fn ask_transaction_coordinator<T, F: Future<Output = Result<T>>>(
        &self,
        what: &str,
        limit: Duration,
        converse: impl Fn(Connection) -> F,
    ) -> Result<T> {
        let id = self.transactional_id.as_deref().unwrap_or_default();
        self.ask(CoordinatorKind::Transaction, id, what, limit, converse).await
    }

    async fn ask<T, F: Future<Output = Result<T>>>(
        &self,
        kind: CoordinatorKind,
        key: &str,
        what: &str,
        limit: Duration,
        converse: impl Fn(Connection) -> F,
    ) -> Result<T> {
        let key = &(kind, key.to_owned());
        let converse = &converse;
        let attempt = || async move {
            // Put back only if the answer does not call this coordinator into question.
            let known = self.found.lock().remove(key);
            let broker = match known {
                Some(broker) => broker,
                None => self.cluster.find_coordinators(kind, &[&key.1]).await?.remove(0)?,
            };
            let open = self.pool.connect(&broker).await?;
            self.check_issuer()?;
            // Set beforehand, in case the deadline drops us while the request is out.
            let doubt_before = self.doubt.swap(true, Relaxed);
            let result = converse(open).await;
            let recovery = result.as_ref().err().map(Recovery::of);
            if recovery != Some(Recovery::Rediscover) {
                self.found.lock().insert(key.clone(), broker);
            }
            self.doubt.store(doubt_before || result.as_ref().is_err_and(may_have_applied), Relaxed);
            result
        };
        self.retry(what, limit, attempt).await
    }

    async fn retry<T, F: Future<Output = Result<T>>>(
        &self,
        what: &str,
        limit: Duration,
        attempt: impl Fn() -> F,
    ) -> Result<T> {
        let deadline = self.cluster.context().runtime.now() + capped(limit);
        let noting_faults = || async {
            let result = attempt().await;
            *self.last_fault.lock() = result.as_ref().err().cloned();
            result.map_err(|error| match Recovery::of(&error) {
                Recovery::Retry | Recovery::Rediscover if self.is_moot.load(Relaxed) => aborted(),
                _ => error,
            })
        };
        self.cluster
            .retry(deadline, || format!("could not {what} within {limit:?}"), noting_faults)
            .await
    }

    async fn send<R: Request>(
        &self,
        open: &Connection,
        request: &R,
        cap: i16,
    ) -> Result<R::Response> {
        open.send(request, open.version::<R>()?.min(cap), self.request_timeout()).await
    }

    fn request_timeout(&self) -> Duration {
        self.cluster.context().settings.request_timeout
    }

    fn wire_id(&self) -> TransactionalId {
        wire_string(self.transactional_id.as_deref().unwrap_or_default()).into()
    }
}

/// A broker lists the new request versions before the cluster has switched, so the feature decides.
fn offers_v2(open: &Connection) -> bool {
    open.versions().finalized_feature("transaction.version").is_some_and(|level| level >= 2)
        && open.version::<EndTxnRequest>().is_ok_and(|version| version >= FIRST_V2_VERSION)
}

fn version_cap(registration: Registration) -> i16 {
    if registration.v2 { i16::MAX } else { FIRST_V2_VERSION - 1 }
}

/// A coordinator gives these codes also when its write to the log has gone through, or may yet.
fn may_have_applied(error: &Error) -> bool {
    use ResponseError as E;
    match error.code() {
        None => error.may_be_written(),
        Some(E::CoordinatorLoadInProgress | E::UnknownServerError | E::Unknown(_)) => true,
        Some(_) => Recovery::of(error) == Recovery::Rediscover,
    }
}

fn by_topic<'a, T>(
    entries: impl Iterator<Item = (&'a TopicPartition, T)>,
) -> impl Iterator<Item = (&'a str, Vec<T>)> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    entries.for_each(|(partition, entry)| topics.entry(partition.topic()).or_default().push(entry));
    topics.into_iter()
}

/// The worst error among the partitions that were asked about. One that is left out is an error.
fn check_each<'a>(
    asked: impl Iterator<Item = &'a TopicPartition>,
    codes: BTreeMap<(&str, i32), i16>,
) -> Result<()> {
    let errors = asked.filter_map(|partition| {
        let error = match codes.get(&(partition.topic(), partition.partition)) {
            Some(&code) => check_code(code, None).err()?,
            None => Error::new(ErrorKind::Protocol, "the reply leaves the partition out")
                .with_doubt(true),
        };
        Some(error.with_partition(partition))
    });
    worst(errors)
}

fn worst(errors: impl Iterator<Item = Error>) -> Result<()> {
    // OPERATION_NOT_ATTEMPTED only points at another partition's error.
    let gravity = |error: &Error| {
        (
            error.code() != Some(ResponseError::OperationNotAttempted),
            Recovery::of(error) == Recovery::Fail,
        )
    };
    errors.max_by_key(gravity).map_or(Ok(()), Err)
}
