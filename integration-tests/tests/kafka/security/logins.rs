use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::SystemTime;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use futures_util::future::BoxFuture;
use ottla::ErrorKind::{Authentication, Authorization};
use ottla::consumer::OffsetReset::Earliest;
use ottla::security::{OAuthToken, Sasl, SaslExchange, SaslMechanism};
use ottla::{Client, Connector, Record, Socket};
use support::{assert_error, eventually, ms, new_topic, read_frame, secs, unique, write_frame};
use tokio::net::TcpStream;

use super::{PASSWORD, assert_works, read, refusal, secure};

/// An unsigned JWT for `app`, which ends this many seconds from now.
pub(super) fn jwt(lifetime: i64) -> String {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64;
    let claims = format!(r#"{{"sub":"app","iat":{},"exp":{}}}"#, now - 900, now + lifetime);
    format!("{}.{}.", URL_SAFE_NO_PAD.encode(r#"{"alg":"none"}"#), URL_SAFE_NO_PAD.encode(claims))
}

fn oauth(lifetime: i64) -> Sasl {
    Sasl::oauth_bearer(
        move || async move { Ok(OAuthToken::new(jwt(lifetime)).extension("pool", "7")) },
    )
}

struct OwnPlain;

impl SaslMechanism for OwnPlain {
    fn name(&self) -> &str {
        "PLAIN"
    }

    async fn authenticate(&self, exchange: &mut SaslExchange) -> Result<(), ottla::BoxError> {
        assert_eq!(exchange.host(), "127.0.0.1");
        exchange.send(format!("\0app\0{PASSWORD}")).await?;
        Ok(())
    }
}

#[tokio::test]
async fn each_mechanism_logs_in() {
    let secure = secure().await;
    for sasl in [
        Sasl::plain("app", PASSWORD),
        Sasl::scram_sha_256("app", PASSWORD),
        Sasl::scram_sha_512("app", PASSWORD),
        oauth(600),
        Sasl::custom(OwnPlain),
    ] {
        assert_works(secure.log_in(sasl)).await;
    }
    assert_works(secure.at("plain_only").sasl(Sasl::plain("app", PASSWORD))).await;
}

#[tokio::test]
async fn a_scram_name_may_hold_commas_and_equals_signs() {
    let (secure, name) = (secure().await, "cn=a,ou=b");
    super::add_scram_user(&secure.kafka, name, "SCRAM-SHA-256=[iterations=8192,password=p]").await;
    let log_in = async || secure.log_in(Sasl::scram_sha_256(name, "p")).build().await.is_ok();
    eventually("the new user logs in", log_in).await;
}

#[tokio::test]
async fn wrong_credentials_are_named() {
    let secure = secure().await;
    for (sasl, mechanism) in [
        (Sasl::plain("app", "s3cr"), "PLAIN"),
        (Sasl::scram_sha_256("app", "s3cr"), "SCRAM-SHA-256"),
        (Sasl::scram_sha_512("nobody", PASSWORD), "SCRAM-SHA-512"),
        (oauth(-600), "OAUTHBEARER"),
    ] {
        let error = refusal(secure.log_in(sasl)).await;
        assert_error(&error, Authentication, &["refused the credentials", mechanism]);
    }
}

#[tokio::test]
async fn a_login_that_does_not_fit_the_listener_is_named() {
    let secure = secure().await;
    let scram = || Sasl::scram_sha_256("app", PASSWORD);
    for (builder, words) in [
        (secure.at("plain_only").sasl(scram()), "does not offer SCRAM-SHA-256, only PLAIN"),
        (secure.at("plain_only"), "wants a SASL login (PLAIN)"),
        (secure.at("sasl_tls").tls(secure.trust()), "wants a SASL login (OAUTHBEARER, PLAIN"),
        (secure.at("tls").tls(secure.trust()).sasl(scram()), "expects no SASL login"),
    ] {
        assert_error(&refusal(builder).await, Authentication, &[words]);
    }
}

#[tokio::test]
async fn a_missing_acl_is_named() {
    let secure = secure().await;
    let owner = Client::connect(secure.kafka.bootstrap_servers()).await.unwrap();
    let (topic, group) = (new_topic(&owner, 1).await, unique("group"));
    let guest = secure.log_in(Sasl::plain("guest", PASSWORD)).build().await.unwrap();
    let write = async || {
        let producer = guest.producer().enable_idempotence(false).build().await?;
        producer.send(Record::to(&topic).value("v")).await?.await
    };
    let poll =
        async || guest.consumer().group(&group).subscribe([&topic]).build().await?.poll().await;

    let on_topic = [&*topic, "TOPIC_AUTHORIZATION_FAILED"];
    assert_error(&write().await.unwrap_err(), Authorization, &on_topic);
    assert_error(&poll().await.unwrap_err(), Authorization, &on_topic);
    let idempotent = guest.producer().build().await.unwrap_err();
    assert_error(&idempotent, Authorization, &["CLUSTER_AUTHORIZATION_FAILED"]);
    let transactional = guest.producer().transactional_id("t").build_transactional().await;
    assert_error(&transactional.unwrap_err(), Authorization, &["TRANSACTIONAL_ID_AUTHORIZATION"]);

    // Once the guest may see the topic, the refusals come from Produce and from the group.
    let allow = secure.kafka.java(super::tool(&secure.kafka, "AclCommand", [4, 0]));
    let allow = allow.args(["--bootstrap-server", &secure.kafka.bootstrap_servers(), "--add"]);
    let allow = allow.args(["--allow-principal", "User:guest", "--operation", "Read"]);
    allow.args(["--topic", &topic]).output().await.unwrap();
    let sees = async || guest.consumer().assign_topics([&topic]).build().await.is_ok();
    eventually("the guest sees the topic", sees).await;
    assert_error(&write().await.unwrap_err(), Authorization, &on_topic);
    assert_error(
        &poll().await.unwrap_err(),
        Authorization,
        &[&group, "GROUP_AUTHORIZATION_FAILED"],
    );
}

#[tokio::test]
async fn traffic_flows_through_three_reauthentications_on_the_same_connections() {
    let secure = secure().await;
    let run = async |sasl| {
        let client = secure.at("renewing").tls(secure.trust()).sasl(sasl).build().await.unwrap();
        let topic = new_topic(&client, 1).await;
        let producer = client.producer().linger(ms(0)).build().await.unwrap();
        let consumer = client.consumer().group(unique("group")).subscribe([&topic]);
        let consumer = consumer.auto_offset_reset(Earliest).heartbeat_interval(ms(200));
        let mut consumer = consumer.fetch_max_wait(ms(100)).build().await.unwrap();
        let mut round = async || {
            let values: Vec<_> = (0..20).map(|_| unique("value").into_bytes()).collect();
            for value in &values {
                producer.send(Record::to(&topic).value(value)).await.unwrap();
                tokio::time::sleep(ms(2)).await;
            }
            assert_eq!(read(&mut consumer, values.len()).await, values);
        };
        round().await;
        // Sessions last three seconds, so each connection outlives three of them.
        let (before, start) = (client.metrics(), tokio::time::Instant::now());
        while start.elapsed() < secs(10) {
            round().await;
        }
        let after = client.metrics();
        let renewals = after.reauthentications() - before.reauthentications();
        assert!(renewals >= 3 * before.connections_open(), "{after:?}");
        assert_eq!(after.connections_lost(), 0, "{after:?}");
    };
    let (plain, scram) = (Sasl::plain("app", PASSWORD), Sasl::scram_sha_256("app", PASSWORD));
    tokio::join!(run(plain), run(scram), run(oauth(600)));
}

#[tokio::test]
async fn credentials_that_stop_working_fail_records_without_waiting_for_their_deadline() {
    let secure = secure().await;
    let is_revoked = Arc::new(AtomicBool::new(false));
    let seen = is_revoked.clone();
    let sasl = Sasl::oauth_bearer(move || {
        std::future::ready(Ok(OAuthToken::new(jwt(if seen.load(Relaxed) { -600 } else { 600 }))))
    });
    let client = secure.at("renewing").tls(secure.trust()).sasl(sasl).build().await.unwrap();
    let (topic, unused) = (new_topic(&client, 1).await, new_topic(&client, 1).await);
    let producer = client.producer().build().await.unwrap();
    let write = async |topic: &str| producer.send(Record::to(topic).value("v")).await?.await;
    write(&topic).await.unwrap();

    is_revoked.store(true, Relaxed);
    eventually("every session ends", async || client.metrics().connections_open() == 0).await;
    for topic in [&topic, &unused] {
        let error = write(topic).await.unwrap_err();
        assert_error(&error, Authentication, &["refused the credentials"]);
        assert!(!error.may_be_written());
    }
    is_revoked.store(false, Relaxed);
    eventually("records flow again", async || write(&topic).await.is_ok()).await;
}

/// Counts connections, and closes the first three at their first, second and third reply.
struct Cutting(Arc<AtomicUsize>);

impl Connector for Cutting {
    fn connect<'a>(
        &'a self,
        host: &'a str,
        port: u16,
    ) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        Box::pin(async move {
            let mut broker = TcpStream::connect((host, port)).await?;
            let attempt @ 0..3 = self.0.fetch_add(1, Relaxed) else {
                return Ok(Box::new(broker) as Box<dyn Socket>);
            };
            let (socket, mut client) = tokio::io::duplex(1 << 16);
            tokio::spawn(async move {
                for _ in 0..attempt {
                    relay_frame(&mut client, &mut broker).await?;
                    relay_frame(&mut broker, &mut client).await?;
                }
                relay_frame(&mut client, &mut broker).await
            });
            Ok(Box::new(socket))
        })
    }
}

async fn relay_frame(from: &mut impl Socket, to: &mut impl Socket) -> io::Result<()> {
    write_frame(to, &read_frame(from).await?).await
}

#[tokio::test]
async fn a_close_at_any_step_of_a_login_is_retried() {
    let attempts = Arc::new(AtomicUsize::new(0));
    let builder = secure().await.at("plain_only").sasl(Sasl::plain("app", PASSWORD));
    assert_works(builder.connector(Cutting(attempts.clone()))).await;
    assert!(attempts.load(Relaxed) > 3);
}
