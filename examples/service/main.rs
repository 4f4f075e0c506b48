//! An HTTP service that writes orders, works on them in a group, serves Prometheus metrics, and
//! loses nothing when it is told to stop. It runs until SIGTERM or Ctrl-C, or with `--once` until
//! it has handled one order of its own.

#[cfg(all(test, unix))]
mod tests;

use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::http::StatusCode;
use axum::routing::{get, post};
use metrics_exporter_prometheus::PrometheusBuilder;
use ottla::consumer::{OffsetReset, Order, OwnedRecord};
use ottla::producer::Producer;
use ottla::{Client, ErrorKind, Properties, Record};
use ottla_examples::{Cluster, Result, new_topic, unique};
use tokio::net::TcpListener;
use tokio::sync::watch;

#[tokio::main]
async fn main() -> Result {
    let cluster = Cluster::find_or_start().await?;
    let client = cluster.client().properties(&Properties::from_env()?).build().await?;
    let topic = new_topic(&client, "orders", 3).await?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    println!("Try: curl -d '2 lamps' {address}/orders; curl {address}/metrics");

    let is_once = std::env::args().any(|argument| argument == "--once");
    if is_once {
        let producer = client.producer().build().await?;
        producer.send_and_wait(Record::to(&topic).value("1 desk")).await?;
        producer.close().await?;
    }
    serve(client, topic, unique("billing"), listener, is_once).await
}

async fn serve(
    client: Client,
    topic: String,
    group: String,
    listener: TcpListener,
    is_once: bool,
) -> Result {
    let signal = stop_signal()?;
    let prometheus = PrometheusBuilder::new().install_recorder()?;
    let producer = client.producer().build().await?;
    let consumer = client.consumer().group(group).subscribe([&topic]).stop_at_end(is_once);
    let consumer = consumer.auto_offset_reset(OffsetReset::Earliest).build().await?;
    let handle = consumer.handle();

    let scraped = (client, producer.clone(), handle.clone());
    let metrics = move || {
        let (client, producer, consumer) = &scraped;
        client.metrics().export("shop");
        producer.metrics().export("orders");
        consumer.metrics().export("billing");
        std::future::ready(prometheus.render())
    };
    let writer = producer.clone();
    let orders = move |order| accept(writer.clone(), topic.clone(), order);
    let routes = Router::new().route("/orders", post(orders)).route("/metrics", get(metrics));

    // A signal stops both halves, and so does the end of the consumer.
    let (stop, mut stopping) = watch::channel(false);
    let stopped = async move { drop(stopping.wait_for(|&stop| stop).await) };
    let http = axum::serve(listener, routes).with_graceful_shutdown(stopped);
    let billing = async {
        let mut work = std::pin::pin!(consumer.for_each_concurrent(16, Order::Unordered, bill));
        let ended = tokio::select! {
            ended = &mut work => Some(ended),
            () = signal => None,
        };
        stop.send_replace(true);
        match ended {
            Some(ended) => ended,
            // The handlers that run may finish, and then their offsets are committed.
            None => {
                let (worked, closed) = tokio::join!(work, handle.close());
                worked.and(closed)
            }
        }
    };
    let (served, billed) = tokio::join!(http.into_future(), billing);

    // The producer closes last, since requests and handlers may use it to their end.
    producer.close().await?;
    served?;
    billed?;
    println!("stopped cleanly");
    Ok(())
}

/// Answers only once the order is written.
async fn accept(producer: Producer, topic: String, order: Bytes) -> (StatusCode, String) {
    match producer.send_and_wait(Record::to(&topic).value(&order)).await {
        Ok(written) => (StatusCode::CREATED, format!("in partition {}\n", written.partition())),
        Err(error) if error.kind() == ErrorKind::RecordTooLarge => {
            (StatusCode::PAYLOAD_TOO_LARGE, "too large\n".to_owned())
        }
        Err(error) => {
            eprintln!("an order failed: {error}");
            (StatusCode::SERVICE_UNAVAILABLE, "try again\n".to_owned())
        }
    }
}

async fn bill(order: OwnedRecord) -> ottla::Result<()> {
    tokio::time::sleep(Duration::from_millis(200)).await;
    println!("billed \"{}\"", order.value().unwrap_or_default().escape_ascii());
    Ok(())
}

/// Listens from the call on, so that a signal during start-up is not fatal.
#[cfg(unix)]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}
