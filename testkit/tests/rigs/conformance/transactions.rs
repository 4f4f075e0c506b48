use ottla_codec::{
    Compression,
    ResponseError::{self, *},
    Stamp,
    messages::{
        add_partitions_to_txn_request::AddPartitionsToTxnTopic,
        txn_offset_commit_request::{TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic},
        *,
    },
};

use super::offsets::Group;
use crate::wire::*;

/// A transactional producer, under transaction version 1 or 2.
pub(crate) struct Producer {
    coordinator: Connection,
    pub(crate) name: TransactionalId,
    pub(crate) id: ProducerId,
    pub(crate) epoch: i16,
    sequence: i32,
    v2: bool,
}

impl Producer {
    pub(crate) async fn new(target: &Target, v2: bool) -> Self {
        Self::named(target, &unique("txn"), v2, 60_000).await
    }

    async fn named(target: &Target, name: &str, v2: bool, timeout_ms: i32) -> Self {
        let coordinator = target.broker(target.coordinator(1, name).await).await;
        let mut producer =
            Self { coordinator, name: text(name), id: ProducerId(-1), epoch: -1, sequence: 0, v2 };
        assert_eq!(producer.init(timeout_ms).await, OK);
        producer
    }

    pub(crate) async fn init(&mut self, timeout_ms: i32) -> Option<ResponseError> {
        let request =
            InitProducerIdRequest::default().with_transactional_id(Some(self.name.clone()));
        let request = request
            .with_transaction_timeout_ms(timeout_ms)
            .with_producer_id(self.id)
            .with_producer_epoch(self.epoch);
        let reply = self.coordinator.settle(5, &request, |reply| reply.error_code).await;
        if reply.error_code == 0 {
            (self.id, self.epoch, self.sequence) = (reply.producer_id, reply.producer_epoch, 0);
        }
        error(reply.error_code)
    }

    async fn add(&mut self, topic: &Topic) -> Option<ResponseError> {
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.name.clone())
            .with_v3_and_below_producer_id(self.id)
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(vec![
                AddPartitionsToTxnTopic::default()
                    .with_name(topic.name.clone())
                    .with_partitions(vec![0]),
            ]);
        let code = |reply: &AddPartitionsToTxnResponse| {
            reply.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
        };
        error(code(&self.coordinator.settle(3, &request, code).await))
    }

    async fn produce(&mut self, topic: &mut Topic, version: i16) -> Option<ResponseError> {
        let stamp = Stamp {
            producer_id: self.id.0,
            producer_epoch: self.epoch,
            base_sequence: self.sequence,
            transactional: true,
        };
        let request = topic
            .produce_request(encode(&["x"], stamp, Compression::None))
            .with_transactional_id(Some(self.name.clone()));
        // A leader reports a coordinator that is still busy as a lack of replicas.
        let refused = eventually(async || {
            Some(error(topic.send(version, &request).await.error_code))
                .filter(|it| !matches!(it, Some(NotEnoughReplicas | ConcurrentTransactions)))
        });
        let refused = refused.await;
        self.sequence += i32::from(refused.is_none());
        refused
    }

    pub(crate) async fn write(&mut self, topic: &mut Topic) {
        if !self.v2 {
            assert_eq!(self.add(topic).await, OK);
        }
        assert_eq!(self.produce(topic, if self.v2 { 12 } else { 11 }).await, OK);
    }

    async fn send_offset(
        &mut self,
        group: &mut Group,
        topic: &Topic,
        offset: i64,
        generation: i32,
    ) -> Option<ResponseError> {
        if !self.v2 {
            let request = AddOffsetsToTxnRequest::default()
                .with_transactional_id(self.name.clone())
                .with_group_id(group.id.clone());
            let request = request.with_producer_id(self.id).with_producer_epoch(self.epoch);
            assert_eq!(
                self.coordinator.settle(3, &request, |reply| reply.error_code).await.error_code,
                0
            );
        }
        let partitions =
            vec![TxnOffsetCommitRequestPartition::default().with_committed_offset(offset)];
        let request = TxnOffsetCommitRequest::default()
            .with_topics(vec![
                TxnOffsetCommitRequestTopic::default()
                    .with_name(topic.name.clone())
                    .with_partitions(partitions),
            ])
            .with_transactional_id(self.name.clone())
            .with_group_id(group.id.clone())
            .with_generation_id(generation)
            .with_producer_id(self.id)
            .with_producer_epoch(self.epoch);
        let code = |reply: &TxnOffsetCommitResponse| reply.topics[0].partitions[0].error_code;
        error(code(&group.connection.settle(if self.v2 { 5 } else { 4 }, &request, code).await))
    }

    pub(crate) async fn end(&mut self, committed: bool) -> Option<ResponseError> {
        let request = EndTxnRequest::default()
            .with_transactional_id(self.name.clone())
            .with_committed(committed);
        let request = request.with_producer_id(self.id).with_producer_epoch(self.epoch);
        let reply = self
            .coordinator
            .settle(if self.v2 { 5 } else { 4 }, &request, |reply| reply.error_code)
            .await;
        if self.v2 && reply.error_code == 0 {
            (self.id, self.epoch, self.sequence) = (reply.producer_id, reply.producer_epoch, 0);
        }
        error(reply.error_code)
    }
}

async fn await_stable(topic: &mut Topic, offset: i64) {
    eventually(async || (topic.list_offset(-1, 1).await.offset == offset).then_some(())).await;
}

async fn markers_move_the_stable_offset_and_aborts_are_listed(target: Target) {
    for v2 in [false, true] {
        let (mut topic, mut producer) =
            (target.topic(1, &[]).await, Producer::new(&target, v2).await);
        let committed_only = topic.fetch_request(0, |it| it).with_isolation_level(1);
        producer.write(&mut topic).await;
        let open = topic.read(&committed_only).await;
        assert_eq!((batches(&open).len(), open.last_stable_offset, open.high_watermark), (0, 0, 1));
        assert_eq!(producer.end(true).await, OK);
        producer.write(&mut topic).await;
        assert_eq!(producer.end(false).await, OK);
        await_stable(&mut topic, 4).await;

        let data = topic.read(&committed_only).await;
        let seen: Vec<_> = batches(&data)
            .iter()
            .map(|batch| (batch.header.control, batch.header.producer_epoch))
            .collect();
        let epochs = if v2 { [0, 1, 1, 2] } else { [0; 4] };
        assert_eq!(seen, [false, true, false, true].into_iter().zip(epochs).collect::<Vec<_>>());
        assert_eq!((base_offsets(&data), batches(&data)[1].bytes().len()), (vec![0, 1, 2, 3], 78));
        let aborted: Vec<_> = data
            .aborted_transactions
            .unwrap()
            .iter()
            .map(|it| (it.producer_id, it.first_offset))
            .collect();
        assert_eq!(aborted, [(producer.id, 2)]);
    }
}

async fn an_end_can_be_repeated_but_not_reversed(target: Target) {
    for v2 in [false, true] {
        let (mut topic, mut producer) =
            (target.topic(1, &[]).await, Producer::new(&target, v2).await);
        assert_eq!(producer.end(true).await, Some(InvalidTxnState));
        assert_eq!(producer.end(false).await, if v2 { OK } else { Some(InvalidTxnState) });
        producer.write(&mut topic).await;
        let before = producer.epoch;
        for (committed, expected) in [(true, OK), (false, Some(InvalidTxnState)), (true, OK)] {
            producer.epoch = before;
            assert_eq!(producer.end(committed).await, expected);
        }
        assert_eq!(producer.epoch, before + i16::from(v2));
    }
}

async fn a_write_outside_the_transaction_is_refused(target: Target) {
    let (mut topic, mut producer) =
        (target.topic(1, &[]).await, Producer::new(&target, false).await);
    assert_eq!(producer.produce(&mut topic, 10).await, Some(InvalidTxnState));
    assert_eq!(producer.produce(&mut topic, 11).await, Some(TransactionAbortable));
    let mut producer = Producer::new(&target, true).await;
    producer.sequence = 1;
    assert_eq!(producer.produce(&mut topic, 12).await, Some(OutOfOrderSequenceNumber));
    producer.id.0 += 1_000_000;
    assert_eq!(producer.produce(&mut topic, 12).await, Some(InvalidProducerIdMapping));
    assert_eq!(producer.end(true).await, Some(InvalidProducerIdMapping));
}

async fn a_new_instance_aborts_and_fences_the_old(target: Target) {
    for v2 in [false, true] {
        let (mut topic, mut old) = (target.topic(1, &[]).await, Producer::new(&target, v2).await);
        old.write(&mut topic).await;
        let new = Producer::named(&target, &old.name, v2, 60_000).await;
        assert_eq!((new.id, new.epoch), (old.id, 2));
        await_stable(&mut topic, 2).await;
        assert_eq!(old.produce(&mut topic, 11 + i16::from(v2)).await, Some(InvalidProducerEpoch));
        assert_eq!(
            [old.add(&topic).await, old.end(true).await, old.init(60_000).await],
            [Some(ProducerFenced); 3]
        );
    }
}

async fn a_producer_bumps_its_own_epoch_once_however_often_it_asks(target: Target) {
    let mut producer = Producer::new(&target, false).await;
    for _ in 0..2 {
        producer.epoch = 0;
        assert_eq!((producer.init(60_000).await, producer.epoch), (OK, 1));
    }
    assert_eq!(producer.init(i32::MAX).await, Some(InvalidTransactionTimeout));
}

async fn a_transaction_that_times_out_is_aborted(target: Target) {
    let mut open = Vec::new();
    for v2 in [false, true] {
        let (mut topic, mut producer) =
            (target.topic(1, &[]).await, Producer::named(&target, &unique("txn"), v2, 3000).await);
        producer.write(&mut topic).await;
        open.push((topic, producer));
    }
    let mut answers = Vec::new();
    for (mut topic, mut producer) in open {
        await_stable(&mut topic, 2).await;
        let written = producer.produce(&mut topic, 11 + i16::from(producer.v2)).await;
        answers.push([
            written,
            producer.end(true).await,
            producer.end(false).await,
            producer.init(3000).await,
        ]);
    }
    let under_v1 = [Some(InvalidProducerEpoch), Some(ProducerFenced), Some(ProducerFenced), OK];
    assert_eq!(answers, [under_v1, [Some(InvalidProducerEpoch), Some(InvalidTxnState), OK, OK]]);
}

async fn offsets_are_unstable_until_their_transaction_ends(target: Target) {
    for v2 in [false, true] {
        let (topic, mut group) = (target.topic(1, &[]).await, Group::new(&target).await);
        let mut producer = Producer::new(&target, v2).await;
        for (offset, committed, before) in [(5, true, -1), (9, false, 5)] {
            assert_eq!(producer.send_offset(&mut group, &topic, offset, -1).await, OK);
            assert_eq!(group.committed(&topic.name, true).await, Err(UnstableOffsetCommit));
            assert_eq!(group.committed(&topic.name, false).await, Ok(before));
            assert_eq!(producer.end(committed).await, OK);
            assert_eq!(eventually(async || group.committed(&topic.name, true).await.ok()).await, 5);
        }
        assert_eq!(producer.send_offset(&mut group, &topic, 1, 7).await, Some(UnknownMemberId));
    }
}

ottla_testkit::on_both!(
    markers_move_the_stable_offset_and_aborts_are_listed,
    an_end_can_be_repeated_but_not_reversed,
    a_write_outside_the_transaction_is_refused,
    a_new_instance_aborts_and_fences_the_old,
    a_producer_bumps_its_own_epoch_once_however_often_it_asks,
    a_transaction_that_times_out_is_aborted,
    offsets_are_unstable_until_their_transaction_ends,
);
