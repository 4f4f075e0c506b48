//! A `SaslMechanism` of the user's own, which says whether its error is final.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use ottla::security::{LoginRefused, OAuthToken, Sasl, SaslExchange, SaslMechanism};
use ottla::{BoxError, ErrorKind, Record};

use crate::rig::front::Front;
use crate::rig::user::{TOPIC, assert_error, assert_refused, assert_writes, client};

/// Fails before it sends, if `fault` has an error for the number of earlier attempts.
struct Badge {
    attempts: Arc<AtomicU32>,
    fault: fn(u32) -> Option<BoxError>,
}

impl SaslMechanism for Badge {
    fn name(&self) -> &str {
        "BADGE"
    }

    async fn authenticate(&self, exchange: &mut SaslExchange) -> Result<(), BoxError> {
        (self.fault)(self.attempts.fetch_add(1, Relaxed)).map_or(Ok(()), Err)?;
        exchange.send("billing").await?;
        Ok(())
    }
}

fn badge(fault: fn(u32) -> Option<BoxError>) -> (Sasl, Arc<AtomicU32>) {
    let attempts = Arc::new(AtomicU32::new(0));
    (Sasl::custom(Badge { attempts: attempts.clone(), fault }), attempts)
}

async fn front() -> Front {
    Front::start(|mechanism, message| Ok(format!("{mechanism} {message}"))).await
}

#[tokio::test]
async fn an_error_of_its_own_is_retried() {
    let front = front().await;
    let (sasl, attempts) = badge(|earlier| (earlier < 3).then(|| "the reader is busy".into()));
    assert_writes(client(&front.servers()).sasl(sasl)).await;
    assert!(attempts.load(Relaxed) > 3);
    front.assert_admitted("BADGE billing");
}

#[tokio::test]
async fn a_refusal_is_final_and_keeps_its_cause() {
    let front = front().await;
    let (sasl, attempts) =
        badge(|_| Some(LoginRefused::new(std::io::Error::other("it is revoked")).into()));
    let error = assert_refused(client(&front.servers()).sasl(sasl), "BADGE failed").await;
    assert_eq!(error.to_string().matches("it is revoked").count(), 1, "{error}");
    assert!(error.find_cause::<std::io::Error>().is_some());
    assert_eq!(attempts.load(Relaxed), 1);
}

#[tokio::test]
async fn a_refusal_is_final_from_a_token_source_and_under_another_error() {
    let sasl = Sasl::oauth_bearer(|| async {
        let error = anyhow::Error::new(LoginRefused::new("it is revoked")).context("no token");
        Err::<OAuthToken, _>(error.into())
    });
    let builder = client(&front().await.servers()).sasl(sasl);
    assert_refused(builder, "no token: it is revoked").await;
}

#[tokio::test]
async fn a_refusal_after_the_start_fails_those_who_need_a_connection() {
    let (sasl, _) = badge(|earlier| (earlier > 0).then(|| LoginRefused::new("revoked").into()));
    let client = client(&front().await.servers()).sasl(sasl).build().await.unwrap();
    let error = client.admin().list_topics().await.unwrap_err();
    assert_error(&error, ErrorKind::Authentication, "revoked");
    let write = async {
        let producer = client.producer().build().await?;
        producer.send(Record::to(TOPIC).value("v")).await?.await
    };
    assert_error(&write.await.unwrap_err(), ErrorKind::Authentication, "revoked");
}
