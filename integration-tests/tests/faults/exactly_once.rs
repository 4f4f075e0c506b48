//! Each input has one output, whatever happens to the transaction or the group.

use std::time::Duration;

use ottla::consumer::{
    ConsumerBuilder, Event, GroupProtocol, IsolationLevel, OffsetReset, Records,
};
use ottla::producer::{Compression, Transaction, TransactionalProducer};
use ottla::{ErrorKind, ExactlyOnce, Record};
use ottla_codec::ResponseError as E;
use ottla_testkit::{Api, Fault};
use support::consuming::Protocol;
use support::{Brokers, Case, assert_error, ms, numbers, refuse, secs};
use tokio::time::{sleep, timeout};

/// The case's topic holds the numbers up to 100, half in each of its two partitions.
struct Setup {
    case: Case,
    out: &'static str,
    protocol: GroupProtocol,
}

async fn under_every_protocol(brokers: Brokers, test: impl AsyncFn(Setup)) {
    let run = async |(protocol, version)| {
        println!("group.protocol={protocol:?}, transaction.version={version}");
        let case = brokers.case_under(version, 2).await;
        case.append(case.name, 0..1, &numbers(0..50)).await;
        case.append(case.name, 1..2, &numbers(50..100)).await;
        test(Setup { out: case.add_topic("out", 1).await, case, protocol }).await;
    };
    let protocols = [GroupProtocol::Classic, GroupProtocol::Consumer];
    brokers.each(protocols.into_iter().flat_map(|it| [(it, 1), (it, 2)]), run).await;
}

impl Setup {
    fn consumer(&self) -> ConsumerBuilder {
        self.case.member(Protocol::Eager).group_protocol(self.protocol).max_poll_records(10)
    }

    async fn producer(&self, id: &str) -> TransactionalProducer {
        let producer = self.case.client.producer().transactional_id(self.case.sibling(id));
        let producer = producer.transaction_timeout(secs(600)).delivery_timeout(secs(40));
        producer.build_transactional().await.unwrap()
    }

    async fn processor(&self, consumer: ConsumerBuilder, id: &str) -> ExactlyOnce {
        ExactlyOnce::new(consumer.build().await.unwrap(), self.producer(id).await).unwrap()
    }

    async fn to_the_end(&self, id: &str) -> ExactlyOnce {
        self.processor(self.consumer().stop_at_end(true), id).await
    }

    async fn all_is_committed(&self) {
        self.case.until_committed(&[50, 50]).await;
    }

    async fn outputs(&self) -> Vec<String> {
        self.case.stable_values(self.out).await
    }

    async fn assert_each_once(&self) {
        let mut outputs = self.outputs().await;
        outputs.sort_by_key(|output| output.parse::<u32>().unwrap());
        assert_eq!(outputs, numbers(0..100));
        self.case.assert_committed(&[50, 50]).await;
        assert!(self.case.requests(Api::OffsetCommit).is_empty());
    }

    async fn assert_some_were_aborted(&self) {
        assert!(self.case.count_uncommitted(self.out).await > 100, "nothing was aborted");
    }

    async fn copy_slowly(&self, records: &Records, to: &Transaction, pause: Duration) -> Copied {
        for record in records {
            to.send(Record::to(self.out).nullable_value(record.value())).await?;
            sleep(pause).await;
        }
        Ok(())
    }

    fn copier(&self) -> impl AsyncFn(&Records, &Transaction) -> Copied {
        async |records, to| self.copy_slowly(records, to, ms(4)).await
    }
}

type Copied = ottla::Result<()>;

/// A fetch by name reads a new topic under the old one's id. The commit is the first to notice that,
/// or with a short `metadata.max.age.ms` a refresh in the middle of the transaction.
#[tokio::test(start_paused = true)]
async fn a_topic_that_is_made_again_has_each_output_once_on_brokers_that_fetch_by_name() {
    for max_age in [secs(3), secs(3000)] {
        let case = Brokers::InMemory.case(1).await;
        case.mock().cap_version(Api::Fetch, 12);
        case.append(case.name, 0..1, &numbers(0..20)).await;
        let setup =
            Setup { out: case.add_topic("out", 1).await, case, protocol: GroupProtocol::Classic };
        let case = &setup.case;
        let client = case.mock().client().metadata_max_age(max_age).build().await.unwrap();
        let consumer = client.consumer().group(case.name).subscribe([case.name]);
        let consumer = consumer.auto_offset_reset(OffsetReset::Earliest);
        let mut processor = setup.processor(consumer, "p").await.commit_interval(secs(5));
        let remake = async {
            case.until_committed(&[20]).await;
            case.mock().delete_topic(case.name).unwrap();
            case.mock().create_topic(case.name, 1).unwrap();
            case.mock().append(case.name, 0, numbers(20..25)).unwrap();
            sleep(secs(30)).await;
        };
        processor.run_until(remake, setup.copier()).await.unwrap();
        assert_eq!(setup.outputs().await, numbers(0..25), "{max_age:?}");
    }
}

/// Slow brokers take 200 records a second, and the handler can send all within one commit interval.
/// In the second run they slow down only once transactions have grown.
async fn a_backlog_is_worked_off_though_brokers_are_too_slow_for_all_of_it(brokers: Brokers) {
    const INPUTS: usize = 7500;
    let run = async |(transaction_timeout, delivery_timeout, slow_from)| {
        let case = brokers.case(1).await;
        case.append(case.name, 0..1, &numbers(0..INPUTS)).await;
        let out = case.add_topic("out", 1).await;
        let setup = Setup { out, case, protocol: GroupProtocol::Classic };
        let producer = setup.case.client.producer().transactional_id(setup.case.sibling("p"));
        let producer = producer.batch_size(1200).max_in_flight(1).compression(Compression::None);
        let producer = producer.transaction_timeout(transaction_timeout);
        let producer = producer.delivery_timeout(delivery_timeout).build_transactional();
        let consumer = setup.consumer().max_poll_records(100).stop_at_end(true);
        let processor = ExactlyOnce::new(consumer.build().await.unwrap(), producer.await.unwrap());
        let mut processor = processor.unwrap().commit_interval(secs(2));
        let mut handled = 0;
        let run = processor.run(async |records, to| {
            if (handled..handled + records.len()).contains(&slow_from) {
                setup.case.inject(Fault::delay_reply(ms(500)).on(Api::Produce));
            }
            handled += records.len();
            for record in records {
                to.send(Record::to(out).nullable_value(record.value())).await?;
            }
            Copied::Ok(())
        });
        timeout(secs(180), run).await.expect("it never catches up").unwrap();
        assert_eq!(setup.outputs().await, numbers(0..INPUTS));
    };
    brokers.each([(secs(15), secs(120), 0), (secs(600), secs(15), 3500)], run).await;
}

#[tokio::test(start_paused = true)]
async fn transactions_grow_while_commits_are_quick() {
    let case = Brokers::InMemory.case(1).await;
    case.append(case.name, 0..1, &numbers(0..15_500)).await;
    let out = case.add_topic("out", 1).await;
    let setup = Setup { out, case, protocol: GroupProtocol::Classic };
    let consumer = setup.consumer().max_poll_records(100).stop_at_end(true);
    let mut processor = setup.processor(consumer, "p").await.commit_interval(ms(599_900));
    setup.case.inject(Fault::delay_reply(ms(100)).on(Api::EndTxn));
    processor.run(async |records, to| setup.copy_slowly(records, to, ms(0)).await).await.unwrap();
    // Of 500, 1,000, 2,000, 4,000 and 8,000.
    assert_eq!(setup.case.requests(Api::EndTxn).len(), 5);
}

async fn a_handler_that_returns_with_records_left_neither_skips_nor_repeats_one(brokers: Brokers) {
    under_every_protocol(brokers, async |setup| {
        let mut calls = 0;
        let handler = async |records: &Records, to: &Transaction| {
            calls += 1;
            match calls {
                2 => _ = timeout(ms(500), setup.copy_slowly(records, to, secs(60))).await,
                4 => {}
                6 => setup.copy_slowly(records, to, ms(1)).await.map(|()| records.give_back())?,
                _ => setup.copy_slowly(records, to, ms(1)).await?,
            }
            Copied::Ok(())
        };
        setup.to_the_end("a").await.run(handler).await.unwrap();
        setup.assert_each_once().await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_only_counts_is_told_which_call_to_add() {
    under_every_protocol(Brokers::InMemory, async |setup| {
        let mut processor = setup.to_the_end("a").await;
        let error = processor.run(async |_, _| Copied::Ok(())).await.unwrap_err();
        assert_error(&error, ErrorKind::InvalidState, &["Records::ack"]);
        assert!(setup.case.commits().await.iter().all(|offset| *offset == 0));
        let acknowledge = async |records: &Records, _: &Transaction| {
            records.ack();
            Copied::Ok(())
        };
        processor.run(acknowledge).await.unwrap();
        setup.case.assert_committed(&[50, 50]).await;
    })
    .await;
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
        under_every_protocol(Brokers::InMemory, async |setup| {
            setup.case.inject(fault.clone());
            setup.to_the_end("a").await.run(setup.copier()).await.unwrap();
            setup.assert_each_once().await;
            setup.assert_some_were_aborted().await;
        })
        .await;
    }
}

async fn a_handlers_error_aborts_and_the_next_run_starts_from_the_commit(brokers: Brokers) {
    under_every_protocol(brokers, async |setup| {
        let mut processor = setup.to_the_end("a").await;
        let mut polls = 0;
        let failing =
            processor.run(async |records, to| -> Result<(), Box<dyn std::error::Error>> {
                setup.copier()(records, to).await?;
                polls += 1;
                if polls < 5 {
                    return Ok(());
                }
                // Awaited, so that the abort has a record in the log to hide.
                to.send(Record::to(setup.out).value("0")).await?.await?;
                Err("on purpose".into())
            });
        assert_eq!(failing.await.unwrap_err().to_string(), "on purpose");
        processor.run(setup.copier()).await.unwrap();
        setup.assert_each_once().await;
        setup.assert_some_were_aborted().await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_would_repeat_for_ever_is_returned() {
    for code in [E::TopicAuthorizationFailed, E::InvalidTxnState] {
        under_every_protocol(Brokers::InMemory, async |setup| {
            setup.case.inject(refuse(code).on(Api::Produce));
            let error = setup.to_the_end("a").await.run(setup.copier()).await.unwrap_err();
            assert_eq!(error.broker_code(), Some(code.code()), "{error}");
            assert!(setup.case.commits().await.iter().all(|&offset| offset == 0));
        })
        .await;
    }
}

async fn a_run_can_be_dropped_at_any_moment(brokers: Brokers) {
    under_every_protocol(brokers, async |setup| {
        setup.case.inject(Fault::delay_reply(ms(13)).on(Api::EndTxn).on(Api::TxnOffsetCommit));
        let mut processor = setup.to_the_end("a").await.commit_interval(ms(20));
        let mut patience = 0;
        let outcome = loop {
            match timeout(ms(patience), processor.run(setup.copier())).await {
                Ok(outcome) => break outcome,
                Err(_) => patience += 3,
            }
        };
        outcome.unwrap();
        setup.assert_each_once().await;
        setup.assert_some_were_aborted().await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn runs_that_are_dropped_before_any_record_is_done_do_not_blame_the_handler() {
    under_every_protocol(Brokers::InMemory, async |setup| {
        let mut processor = setup.to_the_end("a").await;
        let mut calls = 0;
        while calls < 25 {
            let handler = async |records: &Records, to: &Transaction| {
                calls += 1;
                sleep(secs(60)).await;
                setup.copier()(records, to).await
            };
            timeout(ms(300), processor.run(handler)).await.unwrap_err();
        }
        processor.run(setup.copier()).await.unwrap();
        setup.assert_each_once().await;
    })
    .await;
}

async fn a_member_that_lost_its_partitions_commits_nothing_for_them(brokers: Brokers) {
    under_every_protocol(brokers, async |setup| {
        let consumer = || setup.consumer().max_poll_interval(secs(10));
        let mut slow = setup.processor(consumer(), "slow").await;
        let mut pause = secs(3);
        let slow = slow.run_until(setup.all_is_committed(), async |records, to| {
            setup.copy_slowly(records, to, std::mem::take(&mut pause)).await
        });
        let other = async {
            sleep(secs(1)).await;
            let mut other = setup.processor(consumer(), "other").await;
            other.run_until(sleep(secs(90)), setup.copier()).await
        };
        tokio::try_join!(slow, other).unwrap();
        setup.assert_each_once().await;
        setup.assert_some_were_aborted().await;
    })
    .await;
}

async fn a_commit_that_lands_after_the_member_has_rejoined_is_not_read_again(brokers: Brokers) {
    under_every_protocol(brokers, async |setup| {
        let case = &setup.case;
        let mut processor = setup.processor(setup.consumer().session_timeout(secs(9)), "a").await;
        let commit = case.inject(Fault::hold_request().on(Api::TxnOffsetCommit).times(1));
        let outage = async {
            commit.fired().await;
            // The coordinator hears the member, which does not hear the coordinator.
            let is_classic = setup.protocol == GroupProtocol::Classic;
            let heartbeat = if is_classic { Api::Heartbeat } else { Api::ConsumerGroupHeartbeat };
            let deaf = case.inject(Fault::drop_reply().on(heartbeat));
            sleep(secs(12)).await;
            deaf.remove();
            sleep(secs(10)).await;
            commit.release();
        };
        let (ran, ()) = tokio::join!(processor.run_until(sleep(secs(90)), setup.copier()), outage);
        ran.unwrap();
        setup.assert_each_once().await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_rewind_trusts_its_own_last_commit_over_a_coordinator_that_may_be_stale() {
    under_every_protocol(Brokers::InMemory, async |setup| {
        let case = &setup.case;
        case.inject(refuse(E::TransactionAbortable).on(Api::EndTxn).skip(2).times(1));
        setup.to_the_end("a").await.run(setup.copier()).await.unwrap();
        setup.assert_each_once().await;
        setup.assert_some_were_aborted().await;
        assert_eq!(case.requests(Api::OffsetFetch).len(), 1);
    })
    .await;
}

async fn a_clean_handover_commits_first_and_aborts_nothing(brokers: Brokers) {
    under_every_protocol(brokers, async |setup| {
        let setup = &setup;
        let member = async |id, delay| {
            sleep(delay).await;
            let mut processor =
                setup.processor(setup.consumer(), id).await.commit_interval(secs(30));
            let mut handled = 0;
            let handler = async |records: &Records, to: &Transaction| {
                handled += records.len();
                setup.copy_slowly(records, to, ms(300)).await
            };
            processor.run_until(sleep(secs(100)), handler).await.unwrap();
            handled
        };
        let (first, second) = tokio::join!(member("a", secs(0)), member("b", secs(2)));
        assert!(first + second == 100 && second > 0, "{first} and {second}");
        setup.assert_each_once().await;
    })
    .await;
}

async fn offsets_sent_under_an_old_identity_are_refused(brokers: Brokers) {
    under_every_protocol(brokers, async |setup| {
        let mut zombie = setup.consumer().enable_auto_commit(false).build().await.unwrap();
        let records = loop {
            if let Event::Records(records) = zombie.poll().await.unwrap() {
                break records;
            }
        };
        let identity = records.group_metadata().unwrap();
        setup.case.evict().await;
        let transaction = setup.producer("zombie").await.begin().await.unwrap();
        setup.copier()(&records, &transaction).await.unwrap();
        let error = transaction.send_offsets(records.next_offsets(), identity).await.unwrap_err();
        assert!(error.requires_abort(), "{error}");
        transaction.commit().await.unwrap_err();
        assert!(setup.case.commits().await.is_empty());
        assert!(setup.outputs().await.is_empty());
    })
    .await;
}

async fn a_new_owner_waits_for_offsets_that_are_in_an_open_transaction(brokers: Brokers) {
    under_every_protocol(brokers, async |setup| {
        let mut old = setup.consumer().enable_auto_commit(false).build().await.unwrap();
        let transaction = setup.producer("old").await.begin().await.unwrap();
        loop {
            if let Event::Records(records) = old.poll().await.unwrap() {
                setup.copier()(&records, &transaction).await.unwrap();
                let identity = records.group_metadata().unwrap();
                transaction.send_offsets(records.next_offsets(), identity).await.unwrap();
                break;
            }
        }
        old.close().await.unwrap();
        let mut new = setup.to_the_end("new").await;
        // Longer than any timeout of the consumer's.
        let late_commit = async {
            sleep(secs(brokers.pick(400, 130))).await;
            transaction.commit().await
        };
        tokio::try_join!(new.run(setup.copier()), late_commit).unwrap();
        setup.assert_each_once().await;
    })
    .await;
}

async fn a_run_outlasts_an_outage_of_the_coordinator(brokers: Brokers) {
    under_every_protocol(brokers, async |setup| {
        let outage = setup.case.inject(Fault::drop_reply().on(Api::EndTxn).skip(1));
        let mut processor = setup.to_the_end("a").await;
        let (result, ()) = tokio::join!(processor.run(setup.copier()), async {
            sleep(secs(200)).await;
            outage.remove();
        });
        result.unwrap();
        setup.assert_each_once().await;
    })
    .await;
}

async fn the_position_of_a_reset_is_committed_before_a_record_arrives(brokers: Brokers) {
    under_every_protocol(brokers, async |setup| {
        let latest = setup.consumer().auto_offset_reset(OffsetReset::Latest);
        setup
            .processor(latest, "a")
            .await
            .run_until(setup.all_is_committed(), setup.copier())
            .await
            .unwrap();
        assert!(setup.outputs().await.is_empty());
    })
    .await;
}

async fn what_would_break_the_guarantee_is_refused(brokers: Brokers) {
    under_every_protocol(brokers, async |setup| {
        let dirty = setup
            .consumer()
            .group(setup.case.sibling("dirty"))
            .isolation_level(IsolationLevel::ReadUncommitted);
        let groupless = setup.case.client.consumer().assign_topics([setup.case.name]);
        for (consumer, word) in [(dirty, "read_committed"), (groupless, "group.id")] {
            let joined =
                ExactlyOnce::new(consumer.build().await.unwrap(), setup.producer("a").await);
            assert_error(&joined.unwrap_err(), ErrorKind::Config, &[word]);
        }
        let mut processor = setup.to_the_end("a").await;
        let early = processor
            .run(async |records, to| setup.copier()(records, to).await.and(to.commit().await));
        assert_error(&early.await.unwrap_err(), ErrorKind::InvalidState, &["commit"]);
        assert!(setup.outputs().await.is_empty());

        let error = processor.commit_interval(secs(600)).run(setup.copier()).await.unwrap_err();
        assert_error(&error, ErrorKind::Config, &["transaction.timeout.ms"]);
    })
    .await;
}

async fn a_run_can_be_spawned(brokers: Brokers) {
    under_every_protocol(brokers, async |setup| {
        let (mut processor, topic) = (setup.to_the_end("a").await, String::from(setup.out));
        let task = tokio::spawn(async move {
            let run = processor.run(async move |records, to| {
                for record in records {
                    to.send(Record::to(&topic).nullable_value(record.value())).await?;
                }
                Ok::<_, ottla::Error>(())
            });
            run.await
        });
        task.await.unwrap().unwrap();
        setup.assert_each_once().await;
    })
    .await;
}

support::on_both!(
    a_backlog_is_worked_off_though_brokers_are_too_slow_for_all_of_it,
    a_handler_that_returns_with_records_left_neither_skips_nor_repeats_one,
    a_handlers_error_aborts_and_the_next_run_starts_from_the_commit,
    a_run_can_be_dropped_at_any_moment,
    a_member_that_lost_its_partitions_commits_nothing_for_them,
    a_commit_that_lands_after_the_member_has_rejoined_is_not_read_again,
    a_clean_handover_commits_first_and_aborts_nothing,
    offsets_sent_under_an_old_identity_are_refused,
    a_new_owner_waits_for_offsets_that_are_in_an_open_transaction,
    a_run_outlasts_an_outage_of_the_coordinator,
    the_position_of_a_reset_is_committed_before_a_record_arrives,
    what_would_break_the_guarantee_is_refused,
    a_run_can_be_spawned,
);
