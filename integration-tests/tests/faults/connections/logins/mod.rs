//! SASL with brokers that restart, stall or lie, and token sources that fail.

pub(crate) mod front;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use ottla::ErrorKind::{Authentication, Config, Internal, Timeout};
use ottla::security::{OAuthToken, Sasl};
use ottla::{Client, Record, Result};
use ottla_testkit::{Api, Fault, MockCluster};
use support::{assert_error, ms, secs, values};
use tokio::time::{Instant, sleep};

use self::front::{Front, Step};

fn cluster() -> MockCluster {
    support::mock_builder().topic("t", 1).in_memory().unwrap()
}

fn accept(seconds: u64) -> Step {
    Step::Accept(secs(seconds), String::new())
}

/// Returns 0, 1, 2 and so on.
fn counter() -> impl Fn() -> u32 + Clone + Send + Sync {
    let count = Arc::new(AtomicU32::new(0));
    move || count.fetch_add(1, Relaxed)
}

async fn connect(
    sasl: Sasl,
    script: impl Fn(&str) -> Step + Send + Sync + 'static,
) -> Result<Client> {
    let cluster = cluster();
    cluster.client().connector(Front::new(&cluster, script)).sasl(sasl).build().await
}

/// Keeps several requests in flight for about a minute, and checks that each was written once.
async fn assert_undisturbed_traffic(cluster: &MockCluster, front: Front, sasl: Sasl) -> Client {
    cluster.inject(Fault::delay_reply(ms(40)).on(Api::Produce));
    let client = cluster.client().connector(front.clone()).sasl(sasl).build().await.unwrap();
    let producer = client.producer().build().await.unwrap();
    let sent: Vec<_> = (0..2000).map(|number| number.to_string()).collect();
    for value in &sent {
        producer.send(Record::to("t").value(value)).await.unwrap();
        sleep(ms(30)).await;
    }
    producer.flush().await.unwrap();
    assert_eq!(values(cluster, "t", 0), sent);
    let lost = client.metrics().connections_lost();
    assert_eq!((front.violations(), lost, producer.metrics().retries()), (0, 0, 0));
    client
}

#[tokio::test(start_paused = true)]
async fn sessions_are_renewed_under_pipelined_traffic_with_fresh_tokens() {
    let (cluster, issued, seen) = (cluster(), counter(), Mutex::new(BTreeSet::new()));
    let sasl =
        Sasl::oauth_bearer(move || std::future::ready(Ok(OAuthToken::new(issued().to_string()))));
    let front = Front::new(&cluster, move |message| {
        let is_fresh = seen.lock().unwrap().insert(message.to_owned());
        if is_fresh { accept(10) } else { Step::Refuse }
    });
    let client = assert_undisturbed_traffic(&cluster, front, sasl).await;
    assert!(client.metrics().reauthentications() >= 6);
}

#[tokio::test(start_paused = true)]
async fn a_token_source_that_is_slow_or_fails_now_and_then_disturbs_no_traffic() {
    let (cluster, calls) = (cluster(), counter());
    let sasl = Sasl::oauth_bearer(move || {
        let call = calls();
        async move {
            sleep(ms(200)).await;
            if call > 5 && call % 3 == 0 { Err("down".into()) } else { Ok(OAuthToken::new("t")) }
        }
    });
    assert_undisturbed_traffic(&cluster, Front::new(&cluster, |_| accept(20)), sasl).await;
}

#[tokio::test(start_paused = true)]
async fn a_request_that_outlasts_the_session_delays_the_renewal_and_breaks_nothing() {
    let cluster = cluster();
    let front = Front::new(&cluster, |_| accept(5));
    let client = cluster.client().connector(front.clone()).sasl(Sasl::plain("a", "b"));
    let client = client.build().await.unwrap();
    let producer = client.producer().build().await.unwrap();
    let slow = cluster.inject(Fault::delay_reply(secs(25)).on(Api::Produce).times(1));
    producer.send(Record::to("t").value("a")).await.unwrap();
    slow.fired().await;
    sleep(secs(10)).await;
    producer.send(Record::to("t").value("b")).await.unwrap().await.unwrap();
    assert_eq!(values(&cluster, "t", 0), ["a", "b"]);
    assert_eq!((front.violations(), client.metrics().connections_lost()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn renewals_keep_no_unused_connection_open() {
    let cluster = cluster();
    let client = cluster.client().connector(Front::new(&cluster, |_| accept(5)));
    let client = client.sasl(Sasl::plain("a", "b")).connections_max_idle(secs(20));
    let client = client.build().await.unwrap();
    let producer = client.producer().build().await.unwrap();
    producer.send(Record::to("t").value("a")).await.unwrap().await.unwrap();
    sleep(secs(30)).await;
    assert_eq!(cluster.open_connections(), 0);
    assert!(client.metrics().reauthentications() > 0);
}

#[tokio::test(start_paused = true)]
async fn a_close_or_a_stall_during_a_login_is_retried_and_a_refusal_is_not() {
    let (plain, attempt) = (Sasl::plain("a", "b"), counter());
    let restarting = move |_: &str| if attempt() < 3 { Step::Close } else { accept(60) };
    connect(plain.clone(), restarting).await.unwrap();

    let (cluster, attempt) = (cluster(), counter());
    let front =
        Front::new(&cluster, move |_| if attempt() == 0 { Step::Stall } else { accept(60) });
    let builder = cluster.client().connector(front).sasl(plain.clone());
    builder.connection_setup_timeout(secs(2)).build().await.unwrap();

    let error = connect(plain.clone(), |_| Step::Close).await.unwrap_err();
    assert_error(&error, Timeout, &["last cause", "closed the connection"]);

    let start = Instant::now();
    let error = connect(plain, |_| Step::Refuse).await.unwrap_err();
    assert_error(&error, Authentication, &["refused the credentials for PLAIN"]);
    assert!(start.elapsed() < ms(100));
}

#[tokio::test(start_paused = true)]
async fn a_consumer_whose_credentials_stop_working_says_so() {
    for group in [None, Some("g")] {
        let (cluster, revoked_at) = (cluster(), Instant::now() + secs(20));
        let script =
            move |_: &str| if Instant::now() < revoked_at { accept(5) } else { Step::Refuse };
        let client = cluster.client().connector(Front::new(&cluster, script));
        let client = client.sasl(Sasl::plain("a", "b")).build().await.unwrap();
        let builder = match group {
            None => client.consumer().assign_topics(["t"]),
            Some(group) => client.consumer().group(group).subscribe(["t"]),
        };
        let mut consumer = builder.build().await.unwrap();
        let error = loop {
            let polled = tokio::time::timeout_at(revoked_at + secs(10), consumer.poll()).await;
            if let Err(error) = polled.unwrap() {
                break error;
            }
        };
        assert_error(&error, Authentication, &["refused the credentials"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_bootstrap_server_does_not_hide_a_refusal() {
    let cluster = support::mock_builder().brokers(3).in_memory().unwrap();
    cluster.kill(2).unwrap();
    let (start, front) = (Instant::now(), Front::new(&cluster, |_| Step::Refuse));
    let error = cluster.client().connector(front).sasl(Sasl::plain("a", "b")).build().await;
    assert_eq!(error.unwrap_err().kind(), Authentication);
    assert!(start.elapsed() < secs(2));
}

#[tokio::test(start_paused = true)]
async fn a_scram_server_that_does_not_know_the_password_is_not_trusted() {
    for (challenge, verdict, words) in [
        ("r=other,s=c2FsdA==,i=4096", "", "nonce does not extend ours"),
        ("r=NONCE,s=c2FsdA==,i=4096", "", "nonce does not extend ours"),
        ("r=NONCEx,s=c2FsdA==,i=1", "", "1 iterations"),
        ("r=NONCEx,s=c2FsdA==,i=4000000000", "", "4000000000 iterations"),
        ("m=more,r=NONCEx,s=c2FsdA==,i=4096", "", "malformed"),
        ("", "", "malformed"),
        ("r=NONCEx,s=c2FsdA==,i=4096", "v=AAAA", "signature is wrong"),
        ("r=NONCEx,s=c2FsdA==,i=4096", "", "signature is wrong"),
        ("r=NONCEx,s=c2FsdA==,i=4096", "e=invalid-proof", "invalid-proof"),
    ] {
        let script = move |message: &str| match message.strip_prefix("n,,n=a,r=") {
            Some(nonce) => Step::Challenge(challenge.replace("NONCE", nonce)),
            None => Step::Accept(secs(60), verdict.to_owned()),
        };
        let error = connect(Sasl::scram_sha_256("a", "b"), script).await.unwrap_err();
        assert_error(&error, Authentication, &[words]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_broken_token_source_is_named() {
    for (sasl, kind, words) in [
        (Sasl::oauth_bearer(|| async { Err("no route".into()) }), Timeout, "an error: no route"),
        (Sasl::oauth_bearer(std::future::pending), Timeout, "gave no token within"),
        (Sasl::oauth_bearer(|| async { panic!("boom") }), Internal, "boom"),
        (Sasl::oauth_bearer(|| async { Ok(OAuthToken::new("")) }), Config, "is empty"),
        (Sasl::plain("a", ""), Config, "one is empty"),
    ] {
        assert_error(&connect(sasl, |_| accept(60)).await.unwrap_err(), kind, &[words]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_coordinator_that_refuses_the_login_is_looked_up_anew() {
    let cluster = cluster();
    let is_refusing = Arc::new(std::sync::atomic::AtomicBool::new(false));
    let refuses = is_refusing.clone();
    let script = move |_: &str| if refuses.load(Relaxed) { Step::Refuse } else { accept(3600) };
    let client = cluster.client().connector(Front::new(&cluster, script));
    let client = client.sasl(Sasl::plain("ann", "secret")).build().await.unwrap();
    let _consumer = client.consumer().group("g").subscribe(["t"]).build().await.unwrap();
    sleep(secs(10)).await;
    is_refusing.store(true, Relaxed);
    cluster.inject(Fault::disconnect().on(Api::Heartbeat).times(1));
    sleep(secs(10)).await;
    let lookups = cluster.request_count(Api::FindCoordinator);
    sleep(secs(10)).await;
    assert!(cluster.request_count(Api::FindCoordinator) > lookups);
}
