//! What a test can make go wrong, and what it can see.

use std::io::ErrorKind;
use std::time::Duration;

use ottla_testkit::{SchemaFormat, SchemaRegistry};
use serde_json::json;
use tokio::time::Instant;

use crate::http::{Http, avro};

#[tokio::test(start_paused = true)]
async fn a_registry_that_is_down_closes_pipes_and_comes_back_with_its_schemas() {
    let (registry, mut kept) = Http::in_memory().await;
    registry.register("a", SchemaFormat::Avro, r#""long""#).unwrap();
    kept.get("/schemas/ids/1").await.ok();

    registry.go_down();
    assert!(kept.send("GET", "/subjects", "").await.is_err());
    assert_eq!(Http::pipe(&registry).await.err().unwrap().kind(), ErrorKind::ConnectionRefused);

    registry.come_back();
    assert_eq!(Http::pipe(&registry).await.unwrap().get("/subjects").await.ok(), json!(["a"]));
    assert_eq!(registry.requests(), ["GET /schemas/ids/1", "GET /subjects"]);
}

#[tokio::test]
async fn a_registry_that_is_down_closes_sockets_and_comes_back_on_its_port() {
    let registry = SchemaRegistry::start().await.unwrap();
    let mut kept = Http::tcp(registry.url()).await.unwrap();
    kept.get("/subjects").await.ok();

    registry.go_down();
    assert!(kept.send("GET", "/subjects", "").await.is_err());
    let mut new = Http::tcp(registry.url()).await.unwrap();
    assert!(new.send("GET", "/subjects", "").await.is_err());

    registry.come_back();
    Http::tcp(registry.url()).await.unwrap().get("/subjects").await.ok();
    Http::pipe(&registry).await.unwrap().get("/subjects").await.ok();
}

#[tokio::test]
async fn a_dropped_registry_closes_its_connections() {
    let registry = SchemaRegistry::start().await.unwrap();
    let mut kept = Http::tcp(registry.url()).await.unwrap();
    kept.get("/subjects").await.ok();
    drop(registry);
    assert!(kept.send("GET", "/subjects", "").await.is_err());
}

#[tokio::test(start_paused = true)]
async fn failed_requests_are_listed_and_change_nothing() {
    let (registry, mut http) = Http::in_memory().await;
    registry.fail_next(2, 503);
    assert_eq!(http.register("a%2Fb", &avro(json!("long"))).await.error(), (503, 503));
    assert_eq!(http.get("/subjects").await.status, 503);
    assert_eq!(http.get("/subjects?deleted=true").await.ok(), json!([]));
    let sent = ["POST /subjects/a%2Fb/versions", "GET /subjects", "GET /subjects?deleted=true"];
    assert_eq!(registry.requests(), sent);
}

#[tokio::test(start_paused = true)]
async fn each_answer_waits_for_the_delay() {
    let (registry, mut http) = Http::in_memory().await;
    let start = Instant::now();
    registry.delay(Duration::from_secs(60));
    http.get("/subjects").await.ok();
    http.get("/subjects").await.ok();
    registry.delay(Duration::ZERO);
    http.get("/subjects").await.ok();
    assert_eq!(start.elapsed(), Duration::from_secs(120));
}

#[tokio::test(start_paused = true)]
async fn only_the_required_login_is_let_in() {
    let (registry, mut http) = Http::in_memory().await;
    registry.require_basic("ann", "secret");
    assert_eq!(http.get("/subjects").await.error(), (401, 401));
    http.authorization = Some("Basic YW5uOnNlY3JldA==");
    http.get("/subjects").await.ok();

    registry.require_bearer("secret");
    assert_eq!(http.get("/subjects").await.status, 401);
    http.authorization = Some("Bearer stale");
    assert_eq!(http.get("/subjects").await.status, 401);
    http.authorization = Some("Bearer secret");
    http.get("/subjects").await.ok();
    assert!(!format!("{registry:?} {:?}", registry.requests()).contains("secret"));
}
