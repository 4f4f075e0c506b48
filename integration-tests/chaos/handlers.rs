//! Handlers that follow a retry policy. Each is a group of its own, with its own topics.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ottla::consumer::assignor::CooperativeSticky;
use ottla::consumer::{Consumer, ConsumerHandle, ConsumerRecord, GroupProtocol, Order};
use ottla::{BatchLimits, BoxError, ErrorKind, ExactlyOnce, Record, RetryPolicy};
use support::{ms, now_millis, secs};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::worker::{Actor, Phase};
use crate::workloads::{PLAIN, consumer, judge, number, persist, producer, watch_commits};

const BATCHES: &str = "batches";
const CONCURRENT: &str = "concurrent";
pub(crate) const EXACTLY_ONCE: &str = "exactly-once";
pub(crate) const HANDLERS: [&str; 3] = [BATCHES, CONCURRENT, EXACTLY_ONCE];
/// Where `ExactlyOnce` writes each input's value, with the topic that it read as the key.
pub(crate) const RESULTS: &str = "results";
pub(crate) const PARTITIONS: i32 = 2;

const RETRY_DELAY: u64 = 2_000;
/// How far the wall clock may drift from the monotonic one, by which a consumer waits.
const DRIFT: u64 = 100;

pub(crate) fn retry_topic(group: &str) -> String {
    format!("{group}-retry")
}

pub(crate) fn dead_letter_topic(group: &str) -> String {
    format!("{group}-dlt")
}

pub(crate) fn topics() -> Vec<String> {
    let own = HANDLERS.into_iter().flat_map(|group| [retry_topic(group), dead_letter_topic(group)]);
    own.chain([RESULTS.to_owned()]).collect()
}

/// A few records always fail, and a few more fail half of the time.
pub(crate) fn may_fail(value: u64) -> bool {
    value.is_multiple_of(50)
}

/// Each failure costs `ExactlyOnce` a search through aborted transactions. So that it keeps up on a
/// small machine, only one in a thousand may begin to fail of the records that have waited long.
/// One that has failed is spared no more, so that the search for it ends in a retry topic.
fn fails(actor: &Actor, value: u64, age_ms: i64) -> bool {
    static FAILED: Mutex<BTreeSet<(String, u64)>> = Mutex::new(BTreeSet::new());
    if !may_fail(value) || !(value.is_multiple_of(150) || fastrand::bool()) {
        return false;
    }
    let (mut failed, this) = (FAILED.lock().unwrap(), (actor.name.clone(), value));
    if age_ms <= 15_000 || value.is_multiple_of(1000) {
        failed.insert(this.clone());
    }
    failed.contains(&this)
}

pub(crate) fn spawn_all(
    running: &mut JoinSet<()>,
    actor: impl Fn(&str) -> Actor,
    newest: GroupProtocol,
) {
    running.spawn(batches(actor(BATCHES)));
    running.spawn(concurrent(actor(CONCURRENT), newest));
    running.spawn(exactly_once(actor(EXACTLY_ONCE)));
}

fn policy(group: &str) -> RetryPolicy {
    (RetryPolicy::new().attempts(2).backoff(ms(50), ms(200)))
        .retry_topic(retry_topic(group), ms(RETRY_DELAY))
        .dead_letter_topic(dead_letter_topic(group))
}

async fn subscribe(actor: &Actor, group: &str, protocol: GroupProtocol) -> Consumer {
    let settings = || {
        let settings = consumer(actor, group, protocol).subscribe([PLAIN]);
        // On a busy machine a larger transaction would time out, again and again.
        let settings = settings.auto_commit_interval(ms(700)).max_poll_records(80);
        if group == BATCHES { settings.assignor(CooperativeSticky) } else { settings }
    };
    persist(actor, || settings().build()).await
}

/// Finishes all of the records or none.
fn handle<'a>(
    actor: &Actor,
    records: impl Iterator<Item = ConsumerRecord<'a>>,
) -> Result<(), BoxError> {
    let records = Vec::from_iter(records);
    for record in &records {
        let (value, age) = (number(record.value()), now_millis() - record.timestamp());
        if record.topic() != PLAIN && age < (RETRY_DELAY - DRIFT) as i64 {
            actor.say(format_args!("failure {value} is retried after only {age} ms"));
        }
        if fails(actor, value, age) {
            return Err(format!("{value} has failed").into());
        }
    }
    for record in records {
        actor.say(format_args!("handled {} {}", number(record.value()), record.topic()));
    }
    Ok(())
}

/// Now and then a member makes way for a new one.
async fn time_to_close(actor: &Actor) {
    let mut seconds_left = fastrand::u32(20..120);
    while actor.phase() == Phase::Draining || actor.phase() == Phase::Producing && seconds_left > 0
    {
        sleep(secs(1)).await;
        seconds_left = seconds_left.saturating_sub(1);
    }
}

/// Awaits a run and reports its group's commits. Only the client may end it with an error.
async fn watch(
    actor: &Actor,
    consumer: ConsumerHandle,
    run: impl Future<Output = Result<(), BoxError>>,
) {
    let watcher = tokio::spawn(watch_commits(actor.clone(), consumer));
    match run.await.map_err(|error| error.downcast::<ottla::Error>()) {
        Ok(()) => {}
        Err(Ok(error)) => judge(actor, &error),
        Err(Err(error)) => actor.say(format_args!("failure the run has ended: {error}")),
    }
    watcher.abort();
}

/// Like `watch`, for a run that only a close can stop.
async fn watch_and_close(
    actor: &Actor,
    consumer: ConsumerHandle,
    run: impl Future<Output = Result<(), BoxError>>,
) {
    let is_closing = AtomicBool::new(false);
    let run = async {
        match run.await {
            // A fault may cost a member its partitions before its last commit.
            Err(error) if is_closing.load(Relaxed) && is_not_assigned(&error) => {
                actor.say(format_args!("error Close {error}"));
                Ok(())
            }
            ended => ended,
        }
    };
    let close = async {
        time_to_close(actor).await;
        is_closing.store(true, Relaxed);
        // The run returns the same outcome.
        let _ = consumer.close().await;
        std::future::pending().await
    };
    tokio::select! {
        () = watch(actor, consumer.clone(), run) => {}
        () = close => {}
    }
}

fn is_not_assigned(error: &BoxError) -> bool {
    error.downcast_ref::<ottla::Error>().is_some_and(|it| it.kind() == ErrorKind::NotAssigned)
}

async fn batches(actor: Actor) {
    while actor.phase() != Phase::Quitting {
        let consumer = subscribe(&actor, BATCHES, GroupProtocol::Classic).await;
        let (closer, limits) = (consumer.handle(), BatchLimits::new().max_records(50));
        let run = (consumer.with_retries(policy(BATCHES)))
            .for_each_batch(limits.max_wait(ms(700)), async |batch| handle(&actor, batch.iter()));
        watch_and_close(&actor, closer, run).await;
    }
}

async fn concurrent(actor: Actor, protocol: GroupProtocol) {
    while actor.phase() != Phase::Quitting {
        let consumer = subscribe(&actor, CONCURRENT, protocol).await;
        let (closer, own) = (consumer.handle(), actor.clone());
        let retrying = consumer.with_retries(policy(CONCURRENT));
        let run = retrying.for_each_concurrent(8, Order::Key, async move |record| {
            sleep(ms(fastrand::u64(..10))).await;
            handle(&own, [record.as_record()].into_iter())
        });
        watch_and_close(&actor, closer, run).await;
    }
}

async fn exactly_once(actor: Actor) {
    while actor.phase() != Phase::Quitting {
        let settings =
            || producer(&actor).transactional_id(&actor.name).transaction_timeout(secs(15));
        let producer = persist(&actor, || settings().build_transactional()).await;
        let consumer = subscribe(&actor, EXACTLY_ONCE, GroupProtocol::Classic).await;
        let watched = consumer.handle();
        let mut processor = ExactlyOnce::new(consumer, producer).unwrap().commit_interval(ms(500));
        let retrying = processor.with_retries(policy(EXACTLY_ONCE));
        let run = retrying.run_until(time_to_close(&actor), async |records, transaction| {
            for record in records {
                let result = Record::to(RESULTS).partition(0).key(record.topic());
                transaction.send(result.nullable_value(record.value())).await?;
            }
            handle(&actor, records.iter())
        });
        watch(&actor, watched, run).await;
        let closed = processor.close().await;
        closed.unwrap_or_else(|error| actor.say(format_args!("error Close {error}")));
    }
}
