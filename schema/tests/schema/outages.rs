//! A registry that is down is not a bad record, for any way of reading or writing.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use ottla::consumer::{ConsumerBuilder, Event, OffsetReset, Order, OwnedRecord};
use ottla::serialize::{Null, TypedTopic};
use ottla::{BoxError, ErrorKind, ExactlyOnce, Record, RetryPolicy};
use ottla_schema::{Avro, Schema, Subject};
use ottla_testkit::ShareState;
use tokio::time::{Instant, sleep};

use crate::{Rig, read, secs};

/// Longer than five locks of a share group with all their renewals.
const OUTAGE: u64 = 1800;

type Numbers = TypedTopic<Null, Avro<i64>>;

/// Puts 0, 1 and 2 in `t`. The formats of `t` and `out` have not yet seen a schema.
async fn start() -> (Rig, Numbers, Numbers) {
    let rig = Rig::start().await;
    rig.registry.register("out-value", &Schema::avro(r#""long""#)).await.unwrap();
    for number in 0..3 {
        rig.producer
            .send_and_wait(Record::to("t").value([0, 0, 0, 0, 1, number * 2]))
            .await
            .unwrap();
    }
    let [input, output] =
        ["t", "out"].map(|name| TypedTopic::new(name, Null, Avro::latest(&rig.registry)));
    (rig, input, output)
}

fn member(rig: &Rig) -> ConsumerBuilder {
    rig.client.consumer().group("g").subscribe(["t"]).auto_offset_reset(OffsetReset::Earliest)
}

fn hasty() -> RetryPolicy {
    RetryPolicy::new().attempts(1).dead_letter_topic("dead").give_up_if(|_| true)
}

/// Runs `work` through an outage, and checks that each input has its output after it and not before.
/// With `knows_input`, only the output's schema is missing.
async fn survives<T: std::fmt::Debug>(
    rig: &Rig,
    (input, knows_input): (&Numbers, bool),
    work: impl Future<Output = T>,
) {
    if knows_input {
        rig.last().deserialize_async(input).await.unwrap();
    }
    rig.server.go_down();
    let stored = |topic| {
        Vec::from_iter(
            rig.cluster
                .committed_records(topic, 0)
                .unwrap()
                .iter()
                .map(|it| it.value().unwrap()[5] / 2),
        )
    };
    let watch = async {
        sleep(secs(OUTAGE)).await;
        assert_eq!(rig.cluster.committed_offset("g", "t", 0).unwrap_or(0), 0);
        assert_eq!((stored("out"), stored("dead")), (vec![], vec![]));
        rig.server.come_back();
        sleep(secs(120)).await;
    };
    tokio::select! {
        ended = work => panic!("the run ended: {ended:?}"),
        () = watch => {}
    }
    let outputs = std::collections::BTreeSet::from_iter(stored("out"));
    assert_eq!((Vec::from_iter(outputs), stored("dead")), (vec![0, 1, 2], vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_poll_loop_that_skips_bad_records_skips_none() {
    let (rig, input, output) = start().await;
    let mut consumer = member(&rig).build().await.unwrap();
    let work = async {
        loop {
            let Event::Records(records) = consumer.poll().await.unwrap() else { continue };
            for record in &records {
                let Ok(((), number)) = record.deserialize_async(&input).await else { continue };
                rig.producer.send_typed_and_wait(output.record((), &number)).await.unwrap();
            }
        }
    };
    survives::<()>(&rig, (&input, false), work).await;
    assert_eq!(rig.cluster.committed_offset("g", "t", 0), Some(3));
}

#[tokio::test(start_paused = true)]
async fn a_concurrent_handler_makes_no_dead_letter() {
    for knows_input in [false, true] {
        let (rig, input, output) = start().await;
        let (producer, own) = (rig.producer.clone(), input.clone());
        let handler = async move |record: OwnedRecord| {
            let ((), number) = record.deserialize_async(&own).await?;
            producer.send_typed_and_wait(output.record((), &number)).await?;
            Ok::<_, BoxError>(())
        };
        let run = member(&rig).build().await.unwrap().with_retries(hasty()).for_each_concurrent(
            4,
            Order::Unordered,
            handler,
        );
        survives(&rig, (&input, knows_input), run).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_handler_makes_no_dead_letter() {
    for knows_input in [false, true] {
        let (rig, input, output) = start().await;
        let (producer, own) = (rig.producer.clone(), input.clone());
        let consumer = member(&rig).build().await.unwrap().with_retries(hasty());
        let run = consumer.for_each_batch(Default::default(), async move |batch| {
            for record in &batch {
                let ((), number) = record.deserialize_async(&own).await?;
                producer.send_typed_and_wait(output.record((), &number)).await?;
            }
            Ok(())
        });
        survives(&rig, (&input, knows_input), tokio::spawn(run)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn transactions_outlast_their_timeout_and_write_each_output_once() {
    for (knows_input, has_policy) in [(false, false), (false, true), (true, false), (true, true)] {
        let (rig, input, output) = start().await;
        rig.cluster.create_topic("t2", 1).unwrap();
        let producer =
            rig.client.producer().transactional_id("x").build_transactional().await.unwrap();
        let consumer = member(&rig).enable_auto_commit(false).build().await.unwrap();
        let mut processor = ExactlyOnce::new(consumer, producer).unwrap();
        let handler = async |records: &ottla::consumer::Records,
                             transaction: &ottla::producer::Transaction| {
            for record in records {
                transaction.send(Record::to("t2").value("opens it at the broker")).await?;
                let ((), number) = record.deserialize_async(&input).await?;
                transaction
                    .offer_typed(output.record((), &number))
                    .await?
                    .expect("no fault of the record");
            }
            Ok::<_, BoxError>(())
        };
        let run = async {
            match has_policy {
                true => processor.with_retries(hasty()).run(handler).await,
                false => processor.run(handler).await,
            }
        };
        survives(&rig, (&input, knows_input), run).await;
        assert_eq!(rig.cluster.committed_records("out", 0).unwrap().len(), 3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stop_ends_a_transaction_that_waits() {
    let (rig, input, _) = start().await;
    let producer = rig.client.producer().transactional_id("x").build_transactional().await.unwrap();
    let consumer = member(&rig).enable_auto_commit(false).build().await.unwrap();
    let (mut processor, start) = (ExactlyOnce::new(consumer, producer).unwrap(), Instant::now());
    rig.server.go_down();
    let run = processor.run_until(sleep(secs(10)), async |records, _| {
        for record in records {
            record.deserialize_async(&input).await?;
        }
        Ok::<_, BoxError>(())
    });
    run.await.unwrap();
    assert_eq!(
        (start.elapsed().as_secs(), rig.cluster.committed_offset("g", "t", 0).unwrap_or(0)),
        (10, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_share_group_uses_up_no_records_deliveries() {
    for knows_input in [false, true] {
        let (rig, input, output) = start().await;
        rig.cluster.set_group_config("q", "share.auto.offset.reset", "earliest").unwrap();
        let (producer, own, calls) =
            (rig.producer.clone(), input.clone(), Arc::new(AtomicUsize::new(0)));
        let (consumer, counted) =
            (rig.client.share_consumer().group("q").subscribe(["t"]), calls.clone());
        let run = consumer.build().await.unwrap().for_each_concurrent(2, async move |record| {
            counted.fetch_add(1, Relaxed);
            let ((), number) = record.deserialize_async(&own).await?;
            producer.send_typed_and_wait(output.record((), &number)).await?;
            Ok(())
        });
        survives(&rig, (&input, knows_input), run).await;
        assert_eq!(calls.load(Relaxed), 3);
        let records = rig.cluster.share_records("q", "t", 0).unwrap();
        assert!(records.iter().all(|it| it.state() == ShareState::Acknowledged), "{records:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn no_answer_but_the_registrys_own_verdict_blames_a_record_and_retries_are_paced() {
    for status in [200, 302, 400, 401, 403, 404, 429, 500, 503] {
        let (rig, ..) = start().await;
        rig.server.fail_next(usize::MAX, status);
        let (format, record) = (Avro::<i64>::latest(&rig.registry), rig.last());
        let mend = async {
            sleep(secs(600)).await;
            rig.server.fail_next(0, 500);
        };
        let (read, ()) = tokio::join!(read(format, &record), mend);
        assert_eq!(read.unwrap(), 2, "{status}");
        assert!(rig.server.requests().len() < 600, "{status}");
    }
}

#[tokio::test(start_paused = true)]
async fn outside_a_handler_a_send_keeps_its_deadline_and_names_the_cause() {
    let (rig, _, output) = start().await;
    rig.server.go_down();
    assert_eq!(
        rig.producer.try_send_typed(output.record((), &1)).unwrap_err().kind(),
        ErrorKind::WouldBlock
    );
    let start = Instant::now();
    let error = rig.producer.send_typed(output.record((), &1)).await.unwrap_err();
    assert_eq!(
        (error.kind(), start.elapsed(), error.may_be_written()),
        (ErrorKind::Timeout, secs(60), false)
    );
    assert!(error.to_string().contains(rig.server.url()), "{error}");

    rig.server.come_back();
    rig.server.require_bearer("token");
    let error = rig.producer.send_typed(output.record((), &1)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Authentication, "{error}");
}

#[tokio::test(start_paused = true)]
async fn known_schemas_need_no_registry() {
    let (rig, input, output) = start().await;
    rig.last().deserialize_async(&input).await.unwrap();
    rig.producer.send_typed(output.record((), &1)).await.unwrap();
    rig.server.go_down();
    sleep(secs(OUTAGE)).await;
    let record = rig.last();
    let read = futures_util::FutureExt::now_or_never(record.deserialize_async(&input));
    assert_eq!(read.unwrap().unwrap(), ((), 2));
    rig.producer.try_send_typed(output.record((), &1)).unwrap().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_transaction_gets_past_a_batch_of_unknown_ids() {
    let (rig, input, _) = start().await;
    for id in 100..400_u32 {
        rig.producer
            .send(Record::to("t").value([&[0], &id.to_be_bytes()[..]].concat()))
            .await
            .unwrap();
    }
    rig.producer.flush().await.unwrap();
    let producer = rig.client.producer().transactional_id("x").build_transactional().await.unwrap();
    let consumer = member(&rig).enable_auto_commit(false).stop_at_end(true).build().await.unwrap();
    let mut processor = ExactlyOnce::new(consumer, producer).unwrap();
    let run = processor.run(async |records, _| {
        for record in records {
            drop(record.deserialize_async(&input).await);
        }
        Ok::<_, BoxError>(())
    });
    tokio::time::timeout(secs(OUTAGE), run).await.unwrap().unwrap();
    assert_eq!(rig.cluster.committed_offset("g", "t", 0), Some(303));
}

#[tokio::test(start_paused = true)]
async fn an_output_schema_that_is_not_registered_is_no_fault_of_the_inputs() {
    let (rig, input, _) = start().await;
    let output = TypedTopic::new(
        "out",
        Null,
        Avro::<i64>::latest(&rig.registry).subject(Subject::Named("late".into())),
    );
    let error = rig.producer.send_typed(output.record((), &1)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidState, "{error}");
    assert_eq!(
        rig.producer.try_send_typed(output.record((), &1)).unwrap_err().to_string(),
        error.to_string()
    );

    let producer = rig.producer.clone();
    let handler = async move |record: OwnedRecord| {
        producer
            .send_typed_and_wait(output.record((), &record.deserialize_async(&input).await?.1))
            .await?;
        Ok::<_, BoxError>(())
    };
    let consumer = member(&rig).stop_at_end(true).build().await.unwrap().with_retries(hasty());
    let register = async {
        sleep(secs(100)).await;
        rig.registry.register("late", &Schema::avro(r#""long""#)).await.unwrap();
    };
    tokio::join!(consumer.for_each_concurrent(2, Order::Key, handler), register).0.unwrap();
    assert_eq!(["out", "dead"].map(|topic| rig.cluster.records(topic, 0).unwrap().len()), [3, 0]);
}
