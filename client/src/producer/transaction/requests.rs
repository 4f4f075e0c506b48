//! The requests for producer ids and for the steps of a transaction.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use ottla_codec::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use ottla_codec::messages::{
    self, AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, EndTxnRequest, InitProducerIdRequest,
    TransactionalId,
};
use ottla_codec::newer::TxnOffsetCommitRequest;
use ottla_codec::{Request, ResponseError};

use super::conversation::Conversation;
use crate::base::cure::GET_PRODUCER_ID;
use crate::base::error::{Error, ErrorKind, Result, check_code};
use crate::base::ids::TopicPartition;
use crate::base::settings::millis;
use crate::cluster::topic_ids::{self, Naming};
use crate::cluster::wire::{by_topic, key, write_left_out};
use crate::cluster::{CoordinatorKind, Recovery};
use crate::net::{Connection, wire_string};
use crate::producer::state::{Call, GroupOffsets, Identity, Registration};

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

impl Conversation<'_> {
    pub(super) async fn make(
        &self,
        registration: Registration,
        call: Call,
        partitions: &[TopicPartition],
    ) -> Result<Option<Registration>> {
        let identity = registration.identity;
        match call {
            Call::AddPartitions(_) => {
                self.add_partitions(identity, partitions).await.map(|()| None)
            }
            Call::SendOffsets { offsets, add_group } => {
                if add_group {
                    self.add_group(identity, &offsets.group.group_id).await?;
                }
                self.commit_offsets(registration, &offsets).await.map(|()| None)
            }
            Call::End { commit } => self.end(registration, commit).await.map(Some),
            Call::Renew => self.init_producer_id(Some(identity), Duration::MAX).await.map(Some),
        }
    }

    /// A producer id. For a transactional id, `present` asks for its next epoch.
    pub(super) async fn init_producer_id(
        &self,
        present: Option<Identity>,
        limit: Duration,
    ) -> Result<Registration> {
        let request = |version: i16| {
            let present = present.filter(|_| version >= FIRST_VERSION_THAT_BUMPS);
            InitProducerIdRequest::default()
                .with_transactional_id(
                    self.coordinator.transactional_id.as_ref().map(|_| self.wire_id()),
                )
                .with_transaction_timeout_ms(millis(self.coordinator.transaction_timeout))
                .with_producer_id(present.map_or(-1, |identity| identity.id).into())
                .with_producer_epoch(present.map_or(-1, |identity| identity.epoch))
        };
        let read = |reply: <InitProducerIdRequest as Request>::Response, v2, replacements| {
            check_code(reply.error_code, None)?;
            let identity = Identity::from_wire(*reply.producer_id, reply.producer_epoch)?;
            *self.coordinator.issued_under.lock() = Some(replacements);
            Ok(Registration { identity, v2 })
        };
        let replacements = || self.coordinator.cluster.context().cluster_identity.replacements();
        if self.coordinator.transactional_id.is_none() {
            let attempt = || async {
                let before = replacements();
                read(self.coordinator.cluster.call_any(request).await?, false, before)
            };
            return self.retry(GET_PRODUCER_ID, limit, attempt).await;
        }
        let attempt = |open: Connection| async move {
            let before = replacements();
            let reply = open.call(self.request_timeout(), request).await?;
            let next = read(reply, offers_v2(&open), before)?;
            // An older broker gives an epoch to whoever asks. Only a skipped epoch then shows that
            // another producer has taken our transactional id.
            let is_checked = open.version::<InitProducerIdRequest>()? >= FIRST_VERSION_THAT_BUMPS;
            match present {
                Some(present) if !is_checked && !next.identity.follows(present) => {
                    Err(Error::new(ErrorKind::Fenced, SKIPPED_EPOCH))
                }
                _ => Ok(next),
            }
        };
        self.ask_transaction_coordinator(GET_PRODUCER_ID, limit, attempt).await
    }

    async fn add_partitions(
        &self,
        identity: Identity,
        partitions: &[TopicPartition],
    ) -> Result<()> {
        let topics = by_topic(partitions.iter().map(|it| (it, it.partition)), |name, indexes| {
            AddPartitionsToTxnTopic::default().with_name(name).with_partitions(indexes)
        });
        let request = &AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.wire_id())
            .with_v3_and_below_producer_id(identity.id.into())
            .with_v3_and_below_producer_epoch(identity.epoch)
            .with_v3_and_below_topics(topics);
        let attempt = |open: Connection| async move {
            let reply = self.send(&open, request, i16::MAX).await?;
            let codes = reply.results_by_topic_v3_and_below.iter().flat_map(|topic| {
                let results = topic.results_by_partition.iter();
                results.map(|p| ((topic.name.as_str(), p.partition_index), p.partition_error_code))
            });
            let codes = BTreeMap::from_iter(codes);
            worst(partitions.iter().filter_map(|partition| {
                let error = match codes.get(&key(partition)) {
                    Some(&code) => check_code(code, None).err()?,
                    None => write_left_out(),
                };
                Some(error.with_partition(partition))
            }))
        };
        let what = "add partitions to the transaction";
        self.ask_transaction_coordinator(what, self.coordinator.delivery_timeout, attempt).await
    }

    async fn add_group(&self, identity: Identity, group_id: &str) -> Result<()> {
        let request = &AddOffsetsToTxnRequest::default()
            .with_transactional_id(self.wire_id())
            .with_producer_id(identity.id.into())
            .with_producer_epoch(identity.epoch)
            .with_group_id(wire_string(group_id).into());
        let attempt = |open: Connection| async move {
            check_code(self.send(&open, request, i16::MAX).await?.error_code, None)
        };
        let limit = self.coordinator.cluster.context().settings.api_timeout;
        self.ask_transaction_coordinator("add the group to the transaction", limit, attempt).await
    }

    async fn commit_offsets(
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
                self.coordinator.cluster.refresh();
                // `context` hides the code from the retry loop, which makes this error final.
                error.context("the offset is of a topic that has been deleted")
            })
        };
        let limit = self.coordinator.cluster.context().settings.api_timeout;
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
    async fn end(&self, registration: Registration, commit: bool) -> Result<Registration> {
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

    async fn send<R: Request>(
        &self,
        open: &Connection,
        request: &R,
        cap: i16,
    ) -> Result<R::Response> {
        open.send(request, open.version::<R>()?.min(cap), self.request_timeout()).await
    }

    fn request_timeout(&self) -> Duration {
        self.coordinator.cluster.context().settings.request_timeout
    }

    fn wire_id(&self) -> TransactionalId {
        wire_string(self.coordinator.transactional_id.as_deref().unwrap_or_default()).into()
    }
}

/// Whether the cluster uses transaction version 2. A broker lists the new request versions before
/// the cluster has switched, so the finalized feature decides.
fn offers_v2(open: &Connection) -> bool {
    open.versions().finalized_feature("transaction.version").is_some_and(|level| level >= 2)
        && open.version::<EndTxnRequest>().is_ok_and(|version| version >= FIRST_V2_VERSION)
}

fn version_cap(registration: Registration) -> i16 {
    if registration.v2 { i16::MAX } else { FIRST_V2_VERSION - 1 }
}

/// The error that says most about why a request failed, if there is any.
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
