//! Incidents, as a receiver sees them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use axum::http::{HeaderMap, StatusCode};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::cluster::Brokers;
use crate::support::{NASTY, PATIENCE, commit};

async fn an_incident_opens_and_closes_once_through_a_receivers_failures(brokers: Brokers) {
    let (sender, mut events) = tokio::sync::mpsc::unbounded_channel();
    let calls = Arc::new(AtomicU32::new(0));
    let receive = move |headers: HeaderMap, Json(event): Json<Value>| async move {
        if calls.fetch_add(1, Ordering::Relaxed) < 2 {
            return StatusCode::SERVICE_UNAVAILABLE;
        }
        sender.send((event, headers["authorization"].clone())).unwrap();
        StatusCode::NO_CONTENT
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let settings = format!(
        "[webhook]\nurl = 'http://{}/in'\nhold-down = 0.4\nheaders.Authorization = 'Bearer b'",
        listener.local_addr().unwrap()
    );
    tokio::spawn(
        axum::serve(listener, Router::new().route("/in", axum::routing::post(receive)))
            .into_future(),
    );
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, settings).unwrap();

    let (cluster, client, ottla) = brokers.start(1).await;
    cluster.append("t", 0, &["a"]).await;
    commit(&client, NASTY, ("t", 0), 0).await;
    let _monitor =
        ottla.monitor(&format!("--interval 0.2 --window 1 {}", file.path().display())).await;
    let mut next = async || {
        let (event, token) = timeout(PATIENCE, events.recv()).await.unwrap().unwrap();
        assert!(token == "Bearer b" && !event["text"].as_str().unwrap().contains(['<', '\n']));
        json!([event["event"], event["group"], event["status"], event["total_lag"]])
    };
    assert_eq!(next().await, json!(["open", NASTY, "ERR", 1]));
    commit(&client, NASTY, ("t", 0), 1).await;
    assert_eq!(next().await, json!(["close", NASTY, "OK", 0]));

    let outage = async { assert_eq!(next().await, json!(["open", null, "UNKNOWN", null])) };
    cluster.without_brokers(outage).await;
    assert_eq!(next().await, json!(["close", null, "OK", null]));
}

ottla_testkit::on_both!(an_incident_opens_and_closes_once_through_a_receivers_failures,);
