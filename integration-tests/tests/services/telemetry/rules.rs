//! The conversation: what is asked and pushed, when, and after which answer.

use ottla::Properties;
use ottla_codec::{Compression, ResponseError};
use ottla_testkit::Api;
use support::{Log, mock_builder, ms, secs};
use tokio::time::{Instant, sleep};

use super::receiver::{Receiver, Step};
use super::{producer, subscribed, write};

const SENT: &str = "producer.record.send.total";

#[tokio::test(start_paused = true)]
async fn with_no_subscription_it_costs_one_request_an_interval_and_no_connection() {
    let mut connections = Vec::new();
    for is_hidden in [false, true] {
        let cluster = mock_builder().topic("t", 1).in_memory().unwrap();
        let receiver = Receiver::new(&cluster, &[]);
        receiver.state().subscription.push_interval_ms = 300_000;
        receiver.state().is_hidden = is_hidden;
        let client = cluster.client().connector(receiver.clone()).build().await.unwrap();
        let producer = producer(&client).await;
        write(&producer, 1).await;
        sleep(secs(299)).await;
        producer.close().await.unwrap();
        sleep(secs(600)).await;
        let state = receiver.state();
        assert_eq!((state.gets.len(), state.pushes.len()), (usize::from(!is_hidden), 0));
        connections.push(client.metrics().connections_opened());
    }
    assert_eq!(connections[0], connections[1]);
}

#[tokio::test(start_paused = true)]
async fn a_cluster_without_the_api_is_sent_nothing() {
    let (cluster, client) = support::mock(1).await;
    let producer = producer(&client).await;
    sleep(secs(1000)).await;
    assert_eq!([71, 72].map(|key| cluster.request_count(Api::from_key(key))), [0, 0]);
    assert_eq!(producer.metrics().client_instance_id(), None);
}

#[tokio::test(start_paused = true)]
async fn the_setting_turns_it_off() {
    let (cluster, receiver, _) = subscribed(&["*"]).await;
    let mut off = Properties::default();
    off.set("enable.metrics.push", "false").unwrap();
    for builder in [cluster.client().properties(&off), cluster.client().enable_metrics_push(false)]
    {
        let client = builder.connector(receiver.clone()).build().await.unwrap();
        let _producer = producer(&client).await;
        sleep(secs(1000)).await;
        assert_eq!(client.settings().get("enable.metrics.push"), Some("false"));
    }
    assert_eq!(receiver.state().gets, []);
}

#[tokio::test(start_paused = true)]
async fn each_producer_has_its_own_id_and_starts_at_its_own_time_then_keeps_the_interval() {
    let (_cluster, receiver, client) = subscribed(&["*"]).await;
    let (mut producers, mut delays) = (Vec::new(), Vec::new());
    for _ in 0..20 {
        producers.push(producer(&client).await);
    }
    sleep(secs(40)).await;
    let state = receiver.state();
    for (id, (asked_at, _)) in (1..).zip(&state.gets) {
        let times =
            Vec::from_iter(state.pushes.iter().filter(|it| it.instance == id).map(|it| it.at));
        assert!(times.len() >= 3 && times.windows(2).all(|it| (it[1] - it[0]).as_secs() == 10));
        delays.push(times[0] - *asked_at);
    }
    delays.sort();
    assert!(
        (secs(5)..secs(7)).contains(&delays[0]) && (secs(13)..ms(15_100)).contains(&delays[19])
    );
    assert_eq!(producers[0].metrics().client_instance_id().unwrap(), "AAAAAAAAAAAAAAAAAAAAAQ");
}

#[tokio::test(start_paused = true)]
async fn one_seed_gives_one_sequence_of_pushes() {
    let mut runs = Vec::new();
    for seed in [7, 7, 8] {
        let (cluster, receiver, _) = subscribed(&["*"]).await;
        let client = cluster.client().seed(seed).connector(receiver.clone()).build().await.unwrap();
        let (started, producer) = (Instant::now(), producer(&client).await);
        write(&producer, 3).await;
        let push = receiver.push(0).await;
        runs.push((
            push.at - started,
            Vec::from_iter(push.payload.points.values().map(|it| it.value)),
        ));
    }
    assert!(runs[0] == runs[1] && runs[0] != runs[2], "{runs:?}");
}

#[tokio::test(start_paused = true)]
async fn a_subscription_that_comes_changes_and_goes_is_followed_under_one_id() {
    let (_cluster, receiver, client) = subscribed(&[]).await;
    let _producer = producer(&client).await;
    sleep(secs(5)).await;
    receiver
        .state()
        .request(&["org.apache.kafka.producer.connection.", "org.apache.kafka.consumer"]);
    let connections = ["producer.connection.creation.rate", "producer.connection.creation.total"];
    assert_eq!(receiver.push(0).await.names(), connections);

    receiver.state().request(&["org.apache.kafka.producer.record.s"]);
    let (refused, next) = (receiver.push(1).await, receiver.push(2).await);
    assert_eq!((next.names(), next.subscription, next.instance), (vec![SENT], 3, 1));
    assert!(receiver.state().gets[2].0 - refused.at < ms(100));

    receiver.state().request(&["nothing.of.ours"]);
    assert_eq!(receiver.push(4).await.bytes, 0);
    receiver.state().request(&[]);
    sleep(secs(100)).await;
    let state = receiver.state();
    assert_eq!(state.pushes.len(), 6);
    assert!(state.gets[0].1 == 0 && state.gets[1..].iter().all(|it| it.1 == 1));
}

#[tokio::test(start_paused = true)]
async fn sums_are_deltas_or_cumulative_as_the_broker_asks() {
    for (is_delta, temporality, second) in [(true, 1, 2.0), (false, 2, 5.0)] {
        let (_cluster, receiver, client) = subscribed(&["*"]).await;
        receiver.state().subscription.delta_temporality = is_delta;
        let producer = producer(&client).await;
        write(&producer, 3).await;
        let a = receiver.push(0).await.payload.points[SENT];
        write(&producer, 2).await;
        let b = receiver.push(1).await.payload.points[SENT];
        assert_eq!((a.value, b.value, b.temporality), (3.0, second, temporality));
        assert_eq!(b.since, if is_delta { Some(a.time) } else { a.since });
        assert_eq!((b.time - a.time) / 1_000_000_000, 10);
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_known_compression_is_used_until_the_broker_refuses_it() {
    let (_cluster, receiver, client) = subscribed(&["*"]).await;
    receiver.state().subscription.accepted_compression_types = vec![99, -1, 4, 3, 1, 2];
    let refusals = (0..4).map(|_| Step::Refuse(ResponseError::UnsupportedCompressionType));
    receiver.state().script.extend(refusals);
    let _producer = producer(&client).await;
    use Compression::{Gzip, Lz4, Snappy, Zstd};
    for (index, codec) in [Zstd, Lz4, Gzip, Snappy, Compression::None].into_iter().enumerate() {
        let push = receiver.push(index).await;
        assert_eq!((push.codec, push.value(SENT)), (codec, 0.0));
    }
    assert_eq!(receiver.state().gets.len(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_push_is_cut_to_the_brokers_limit_with_one_warning() {
    let log = Log::capture();
    let (_cluster, receiver, client) = subscribed(&["*"]).await;
    receiver.state().subscription.telemetry_max_bytes = 200;
    let _producer = producer(&client).await;
    let push = receiver.push(2).await;
    assert!(push.bytes <= 200 && push.names().len() == 2, "{push:?}");
    assert_eq!(log.text().matches("telemetry.max.bytes").count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_passing_refusal_waits_an_interval_and_loses_no_count() {
    for (error, gets) in [
        (ResponseError::ThrottlingQuotaExceeded, 1),
        (ResponseError::RequestTimedOut, 1),
        (ResponseError::TelemetryTooLarge, 2),
    ] {
        let (_cluster, receiver, client) = subscribed(&["*"]).await;
        receiver.state().script.push_back(Step::Refuse(error));
        let producer = producer(&client).await;
        write(&producer, 3).await;
        let (refused, next) = (receiver.push(0).await, receiver.push(1).await);
        assert!(next.at - refused.at >= secs(10));
        assert_eq!((next.value(SENT), receiver.state().gets.len()), (3.0, gets), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_push_that_may_have_arrived_is_not_counted_twice_and_writes_go_on() {
    for step in [Step::Close, Step::Stall] {
        let (_cluster, receiver, client) = subscribed(&["*"]).await;
        receiver.state().script.push_back(step);
        let producer = producer(&client).await;
        write(&producer, 3).await;
        receiver.push(0).await;
        write(&producer, 2).await;
        let next = receiver.push(1).await;
        assert_eq!((next.value(SENT), next.instance), (2.0, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_lasting_refusal_ends_the_pushes_and_not_the_producer() {
    use ResponseError::{InvalidRecord, InvalidRequest, UnknownServerError, UnsupportedVersion};
    for error in [InvalidRequest, InvalidRecord, UnsupportedVersion, UnknownServerError] {
        for pushes in [0, 1] {
            let log = Log::capture();
            let (_cluster, receiver, client) = subscribed(&["*"]).await;
            receiver.state().script.push_back(Step::Refuse(error));
            receiver.state().subscription.error_code = if pushes == 0 { error.code() } else { 0 };
            let producer = producer(&client).await;
            sleep(secs(1000)).await;
            write(&producer, 1).await;
            producer.close().await.unwrap();
            sleep(secs(1)).await;
            let state = receiver.state();
            assert_eq!((state.gets.len(), state.pushes.len()), (1, pushes), "{error}");
            log.assert_has(&["metrics are no longer pushed"]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn no_answer_to_the_subscription_makes_the_client_spin() {
    let stale = ResponseError::UnknownSubscriptionId.code();
    for (code, interval, gets) in [(stale, 10_000, 1), (0, 0, 1), (0, -1, 1), (0, 1, 10)] {
        let (_cluster, receiver, client) = subscribed(&[]).await;
        receiver.state().subscription.error_code = code;
        receiver.state().subscription.push_interval_ms = interval;
        let _producer = producer(&client).await;
        sleep(ms(990)).await;
        assert_eq!(receiver.state().gets.len(), gets, "{code} {interval}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_close_does_not_wait_for_its_terminating_push() {
    let (_cluster, receiver, client) = subscribed(&["*"]).await;
    receiver.state().script.push_back(Step::Stall);
    let producer = producer(&client).await;
    write(&producer, 3).await;
    let started = Instant::now();
    producer.close().await.unwrap();
    assert_eq!(started.elapsed(), secs(0));
    sleep(secs(100)).await;
    let [last] = &receiver.state().pushes[..] else { panic!("not one push") };
    assert_eq!((last.is_terminating, last.value(SENT)), (true, 3.0));
}

#[tokio::test(start_paused = true)]
async fn dropped_roles_push_once_more_and_leave_no_connection_or_task() {
    let (cluster, receiver, client) = subscribed(&["*"]).await;
    let consumer = client.consumer().group("g").subscribe(["t"]).build().await.unwrap();
    let sharer = client.share_consumer().group("s").subscribe(["t"]).build().await.unwrap();
    let producer = producer(&client).await;
    sleep(secs(20)).await;
    drop((client, producer, consumer, sharer));
    sleep(secs(2)).await;
    assert_eq!(receiver.state().pushes.iter().filter(|it| it.is_terminating).count(), 3);
    assert_eq!((cluster.open_connections(), receiver.clones()), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn a_client_that_starts_before_its_cluster_subscribes_when_it_has_joined() {
    let (cluster, receiver, _) = subscribed(&["*"]).await;
    (1..=3).for_each(|broker| cluster.kill(broker).unwrap());
    let client = cluster.client().connector(receiver.clone()).connect_in_background(true);
    let _producer = producer(&client.build().await.unwrap()).await;
    sleep(secs(60)).await;
    (1..=3).for_each(|broker| cluster.restart(broker).unwrap());
    let restarted = Instant::now();
    assert!(receiver.push(0).await.at - restarted < secs(20));
}
