//! Each input has one output, whatever happens to the transaction or the group.

use std::time::Duration;

use ottla::consumer::{
    ConsumerBuilder, Event, GroupProtocol, IsolationLevel, OffsetReset, Records,
};
use ottla::producer::{Transaction, TransactionalProducer};
use ottla::{Client, ErrorKind, ExactlyOnce, Record};
use ottla_codec::ResponseError as E;
use ottla_testkit::{Api, Fault, MockCluster};
use support::{assert_error, eventually, ms, numbers, refuse, secs, values};
use tokio::time::{sleep, timeout};

/// The topic `in` holds the numbers up to 100, half in each of its two partitions.
struct Setup {
    cluster: MockCluster,
    client: Client,
    protocol: GroupProtocol,
}

async fn under_every_protocol(test: impl AsyncFn(Setup)) {
    for protocol in [GroupProtocol::Classic, GroupProtocol::Consumer] {
        for version in [1, 2] {
            println!("group.protocol={protocol:?}, transaction.version={version}");
            let cluster = MockCluster::builder().brokers(3).transaction_version(version);
            let cluster = cluster.topic("in", 2).topic("out", 1).in_memory().unwrap();
            cluster.append("in", 0, numbers(0..50)).unwrap();
            cluster.append("in", 1, numbers(50..100)).unwrap();
            let client = cluster.client().build().await.unwrap();
            test(Setup { cluster, client, protocol }).await;
        }
    }
}

impl Setup {
    fn consumer(&self) -> ConsumerBuilder {
        let consumer = self.client.consumer().group("g").group_protocol(self.protocol);
        consumer.subscribe(["in"]).auto_offset_reset(OffsetReset::Earliest).max_poll_records(10)
    }

    async fn producer(&self, id: &str) -> TransactionalProducer {
        let producer = self.client.producer().transactional_id(id).transaction_timeout(secs(600));
        producer.delivery_timeout(secs(40)).build_transactional().await.unwrap()
    }

    async fn processor(&self, consumer: ConsumerBuilder, id: &str) -> ExactlyOnce {
        ExactlyOnce::new(consumer.build().await.unwrap(), self.producer(id).await).unwrap()
    }

    async fn to_the_end(&self, id: &str) -> ExactlyOnce {
        self.processor(self.consumer().stop_at_end(true), id).await
    }

    async fn all_is_committed(&self) {
        let sum = || self.cluster.committed_offsets("g").values().sum::<i64>();
        eventually("all inputs are committed", async || sum() == 100).await;
    }

    fn assert_each_once(&self) {
        let mut outputs = values(&self.cluster, "out", 0);
        outputs.sort_by_key(|output| output.parse::<u32>().unwrap());
        assert_eq!(outputs, numbers(0..100));
        assert_eq!(Vec::from_iter(self.cluster.committed_offsets("g").into_values()), [50, 50]);
        assert_eq!(self.cluster.request_count(Api::OffsetCommit), 0);
    }

    fn assert_some_were_aborted(&self) {
        assert!(self.cluster.records("out", 0).unwrap().len() > 100, "nothing was aborted");
    }
}

async fn copy_slowly(records: &Records, to: &Transaction, pause: Duration) -> ottla::Result<()> {
    for record in records {
        to.send(Record::to("out").nullable_value(record.value())).await?;
        sleep(pause).await;
    }
    Ok(())
}

async fn copy(records: &Records, to: &Transaction) -> ottla::Result<()> {
    copy_slowly(records, to, ms(4)).await
}

#[tokio::test(start_paused = true)]
async fn the_consumer_is_rewound_after_each_kind_of_abort() {
    let faults = [
        refuse(E::OutOfOrderSequenceNumber).on(Api::Produce).skip(2).times(1),
        refuse(E::NotEnoughReplicas).on(Api::Produce).skip(2).times(60),
        refuse(E::IllegalGeneration).on(Api::TxnOffsetCommit).skip(1).times(2),
        refuse(E::TransactionAbortable).on(Api::EndTxn).skip(1).times(1),
    ];
    for fault in faults {
        under_every_protocol(async |setup| {
            setup.cluster.inject(fault.clone());
            setup.to_the_end("a").await.run(copy).await.unwrap();
            setup.assert_each_once();
            setup.assert_some_were_aborted();
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_handlers_error_aborts_and_the_next_run_starts_from_the_commit() {
    under_every_protocol(async |setup| {
        let mut processor = setup.to_the_end("a").await;
        let mut polls = 0;
        let failing =
            processor.run(async |records, to| -> Result<(), Box<dyn std::error::Error>> {
                copy(records, to).await?;
                polls += 1;
                if polls == 5 { Err("on purpose".into()) } else { Ok(()) }
            });
        assert_eq!(failing.await.unwrap_err().to_string(), "on purpose");
        processor.run(copy).await.unwrap();
        setup.assert_each_once();
        setup.assert_some_were_aborted();
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_would_repeat_for_ever_is_returned() {
    for code in [E::TopicAuthorizationFailed, E::InvalidTxnState] {
        under_every_protocol(async |setup| {
            setup.cluster.inject(refuse(code).on(Api::Produce));
            let error = setup.to_the_end("a").await.run(copy).await.unwrap_err();
            assert_eq!(error.broker_code(), Some(code.code()), "{error}");
            assert!(setup.cluster.committed_offsets("g").values().all(|&offset| offset == 0));
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_can_be_dropped_at_any_moment() {
    under_every_protocol(async |setup| {
        setup.cluster.inject(Fault::delay_reply(ms(13)).on(Api::EndTxn).on(Api::TxnOffsetCommit));
        let mut processor = setup.to_the_end("a").await.commit_interval(ms(20));
        let mut patience = 0;
        while timeout(ms(patience), processor.run(copy)).await.map(Result::unwrap).is_err() {
            patience += 3;
        }
        setup.assert_each_once();
        setup.assert_some_were_aborted();
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_member_that_lost_its_partitions_commits_nothing_for_them() {
    under_every_protocol(async |setup| {
        let consumer = || setup.consumer().max_poll_interval(secs(10));
        let mut slow = setup.processor(consumer(), "slow").await;
        let mut pause = secs(3);
        let slow = slow.run_until(setup.all_is_committed(), async |records, to| {
            copy_slowly(records, to, std::mem::take(&mut pause)).await
        });
        let other = async {
            sleep(secs(1)).await;
            let mut other = setup.processor(consumer(), "other").await;
            other.run_until(sleep(secs(90)), copy).await
        };
        tokio::try_join!(slow, other).unwrap();
        setup.assert_each_once();
        setup.assert_some_were_aborted();
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_lands_after_the_member_has_rejoined_is_not_read_again() {
    under_every_protocol(async |setup| {
        let cluster = &setup.cluster;
        let mut processor = setup.processor(setup.consumer().session_timeout(secs(9)), "a").await;
        let commit = cluster.inject(Fault::hold_request().on(Api::TxnOffsetCommit).times(1));
        let outage = async {
            commit.fired().await;
            // The coordinator hears the member, which does not hear the coordinator.
            let deaf = [Api::Heartbeat, Api::ConsumerGroupHeartbeat]
                .map(|api| cluster.inject(Fault::drop_reply().on(api)));
            sleep(secs(12)).await;
            deaf.iter().for_each(|fault| fault.remove());
            sleep(secs(10)).await;
            commit.release();
        };
        let (ran, ()) = tokio::join!(processor.run_until(sleep(secs(90)), copy), outage);
        ran.unwrap();
        setup.assert_each_once();
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_rewind_trusts_its_own_last_commit_over_a_coordinator_that_may_be_stale() {
    under_every_protocol(async |setup| {
        let cluster = &setup.cluster;
        cluster.inject(refuse(E::TransactionAbortable).on(Api::EndTxn).skip(2).times(1));
        setup.to_the_end("a").await.run(copy).await.unwrap();
        setup.assert_each_once();
        setup.assert_some_were_aborted();
        assert_eq!(cluster.request_count(Api::OffsetFetch), 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_clean_handover_commits_first_and_aborts_nothing() {
    under_every_protocol(async |setup| {
        let setup = &setup;
        let member = async |id, delay| {
            sleep(delay).await;
            let mut processor =
                setup.processor(setup.consumer(), id).await.commit_interval(secs(30));
            let mut handled = 0;
            let handler = async |records: &Records, to: &Transaction| {
                handled += records.len();
                copy_slowly(records, to, ms(300)).await
            };
            processor.run_until(sleep(secs(100)), handler).await.unwrap();
            handled
        };
        let (first, second) = tokio::join!(member("a", secs(0)), member("b", secs(2)));
        assert!(first + second == 100 && second > 0, "{first} and {second}");
        setup.assert_each_once();
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn offsets_sent_under_an_old_identity_are_refused() {
    under_every_protocol(async |setup| {
        let mut zombie = setup.consumer().enable_auto_commit(false).build().await.unwrap();
        let records = loop {
            if let Event::Records(records) = zombie.poll().await.unwrap() {
                break records;
            }
        };
        let identity = records.group_metadata().unwrap();
        setup.cluster.evict_member("g", identity.member_id()).unwrap();
        let transaction = setup.producer("zombie").await.begin().await.unwrap();
        copy(&records, &transaction).await.unwrap();
        let error = transaction.send_offsets(records.next_offsets(), identity).await.unwrap_err();
        assert!(error.requires_abort(), "{error}");
        transaction.commit().await.unwrap_err();
        assert!(setup.cluster.committed_offsets("g").is_empty());
        assert!(values(&setup.cluster, "out", 0).is_empty());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_new_owner_waits_for_offsets_that_are_in_an_open_transaction() {
    under_every_protocol(async |setup| {
        let mut old = setup.consumer().enable_auto_commit(false).build().await.unwrap();
        let transaction = setup.producer("old").await.begin().await.unwrap();
        loop {
            if let Event::Records(records) = old.poll().await.unwrap() {
                copy(&records, &transaction).await.unwrap();
                let identity = records.group_metadata().unwrap();
                transaction.send_offsets(records.next_offsets(), identity).await.unwrap();
                break;
            }
        }
        old.close().await.unwrap();
        let mut new = setup.to_the_end("new").await;
        // Longer than any timeout of the consumer's.
        let late_commit = async {
            sleep(secs(400)).await;
            transaction.commit().await
        };
        tokio::try_join!(new.run(copy), late_commit).unwrap();
        setup.assert_each_once();
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_run_outlasts_an_outage_of_the_coordinator() {
    under_every_protocol(async |setup| {
        let outage = setup.cluster.inject(Fault::drop_reply().on(Api::EndTxn).skip(1));
        let mut processor = setup.to_the_end("a").await;
        let (result, ()) = tokio::join!(processor.run(copy), async {
            sleep(secs(200)).await;
            outage.remove();
        });
        result.unwrap();
        setup.assert_each_once();
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn the_position_of_a_reset_is_committed_before_a_record_arrives() {
    under_every_protocol(async |setup| {
        let latest = setup.consumer().auto_offset_reset(OffsetReset::Latest);
        setup.processor(latest, "a").await.run_until(setup.all_is_committed(), copy).await.unwrap();
        assert!(values(&setup.cluster, "out", 0).is_empty());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn what_would_break_the_guarantee_is_refused() {
    under_every_protocol(async |setup| {
        let dirty =
            setup.consumer().group("dirty").isolation_level(IsolationLevel::ReadUncommitted);
        let groupless = setup.client.consumer().assign_topics(["in"]);
        for (consumer, word) in [(dirty, "read_committed"), (groupless, "group.id")] {
            let joined =
                ExactlyOnce::new(consumer.build().await.unwrap(), setup.producer("a").await);
            assert_error(&joined.unwrap_err(), ErrorKind::Config, &[word]);
        }
        let mut processor = setup.to_the_end("a").await;
        let early =
            processor.run(async |records, to| copy(records, to).await.and(to.commit().await));
        assert_error(&early.await.unwrap_err(), ErrorKind::InvalidState, &["commit"]);
        assert!(values(&setup.cluster, "out", 0).is_empty());

        let error = processor.commit_interval(secs(600)).run(copy).await.unwrap_err();
        assert_error(&error, ErrorKind::Config, &["transaction.timeout.ms"]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_run_can_be_spawned() {
    under_every_protocol(async |setup| {
        let mut processor = setup.to_the_end("a").await;
        let task = tokio::spawn(async move {
            let topic = String::from("out");
            let run = processor.run(async move |records, to| {
                for record in records {
                    to.send(Record::to(&topic).nullable_value(record.value())).await?;
                }
                Ok::<_, ottla::Error>(())
            });
            run.await
        });
        task.await.unwrap().unwrap();
        setup.assert_each_once();
    })
    .await;
}
