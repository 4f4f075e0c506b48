//! When a token is fetched, and what comes of an endpoint's failure.

use std::collections::BTreeSet;
use std::time::Duration;

use ottla::security::{Oidc, Sasl};

use super::{SECRET, by_secret, issue};
use crate::rig::front::{Front, bearer};
use crate::rig::http::{HANG_UP, Request, Web};
use crate::rig::server::Port;
use crate::rig::user::{TOPIC, assert_may_pass, assert_refused, assert_writes, client, write};
use crate::support::{lines, next_line, terminate, until};

fn sasl(web: &Web) -> Sasl {
    Sasl::oidc(Oidc::new(&web.url).client_secret("billing", SECRET))
}

#[tokio::test]
async fn all_connections_share_a_token() {
    let (front, web) = (Front::start(bearer).await, Web::start(issue(3600)));
    let settings = by_secret(&front.servers(), &web.url, "");
    let client = settings.client().build().await.unwrap();
    tokio::join!(write(&client), write(&client));
    settings.run(&format!("produce -t {TOPIC}"), "v").await.unwrap();
    let admitted = front.admitted();
    let logins = |token: &str| admitted.iter().filter(|it| *it == token).count();
    assert!(logins("token-0") > 2 && logins("token-1") > 1, "{admitted:?}");
    assert_eq!(web.requests().len(), 2);
}

#[tokio::test]
async fn a_token_is_replaced_at_half_its_life_and_outlasts_an_outage() {
    let web = Web::start(|earlier, request: &Request| match earlier {
        0 | 1 => issue(100_000)(earlier, request),
        _ => (503, String::new()),
    });
    let (front, sasl) = (Front::start(bearer).await, sasl(&web));
    let after = async |seconds| {
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(seconds)).await;
        tokio::time::resume();
        let builder = client(&front.servers()).sasl(sasl.clone());
        builder.runtime(tokio::runtime::Handle::current())
    };
    for (seconds, token, requests) in
        [(0, "token-0", 1), (49_000, "token-0", 1), (2_000, "token-1", 2), (90_000, "token-1", 3)]
    {
        let _client = after(seconds).await.build().await.unwrap();
        front.assert_admitted(token);
        assert_eq!(web.requests().len(), requests);
    }
    assert_may_pass(after(9_000).await, "answered 503").await;
}

#[tokio::test]
async fn the_binary_renews_its_sessions_with_new_tokens() {
    let (front, web) = (Front::with_sessions(2000, bearer).await, Web::start(issue(2)));
    let settings = by_secret(&front.servers(), &web.url, "");
    let mut consumer = settings.spawn(&format!("consume -t {TOPIC}"));
    let mut tokens = BTreeSet::new();
    until("three tokens are used", async || {
        tokens.extend(front.admitted());
        tokens.len() >= 3
    })
    .await;
    let value = write(&settings.client().build().await.unwrap()).await;
    assert_eq!(next_line(&mut lines(&mut consumer)).await, value);
    terminate(&mut consumer).await;
}

#[tokio::test]
async fn a_token_that_the_broker_refuses_is_not_used_again() {
    let front = Front::start(|mechanism, message| match bearer(mechanism, message)? {
        token if token == "token-0" => Err("it is revoked".to_owned()),
        token => Ok(token),
    })
    .await;
    let sasl = sasl(&Web::start(issue(3600)));
    assert_refused(client(&front.servers()).sasl(sasl.clone()), "it is revoked").await;
    assert_writes(client(&front.servers()).sasl(sasl)).await;
    front.assert_admitted("token-1");
}

#[tokio::test]
async fn a_refusal_is_final_and_says_why() {
    let front = Front::start(bearer).await;
    let explained = r#"{"error":"invalid_client","error_description":"No such client"}"#;
    for (status, body, why) in [
        (401, explained, "answered 401 Unauthorized: invalid_client: No such client"),
        (400, r#"{"error":"invalid_scope"}"#, "answered 400 Bad Request: invalid_scope"),
        (404, "<html>", "answered 404 Not Found"),
        (302, "", "answered 302 Found"),
        (200, "<html>", "gave no access_token"),
    ] {
        let web = Web::start(move |_, _: &Request| (status, body.to_owned()));
        by_secret(&front.servers(), &web.url, "").assert_both_refused(why).await;
        assert_eq!(web.requests().len(), 2, "{why}");
    }
}

#[tokio::test]
async fn an_outage_is_retried() {
    let web = Web::start(|earlier, request: &Request| {
        let failure = [503, HANG_UP, 429, 500].get(earlier % 5).copied();
        failure.map_or_else(|| issue(3600)(earlier, request), |status| (status, String::new()))
    });
    let front = Front::start(bearer).await;
    let settings = by_secret(&front.servers(), &web.url, "");
    settings.client().build().await.unwrap();
    front.assert_admitted("token-4");
    settings.run("topics list", "").await.unwrap();
    front.assert_admitted("token-9");

    let closed = Port::claim();
    let settings = by_secret(&front.servers(), &format!("http://{}", closed.address()), "");
    assert_may_pass(settings.client(), "cannot connect to http://127.0.0.1").await;
}
