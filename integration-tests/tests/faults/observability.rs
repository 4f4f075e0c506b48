//! What an operator can see: snapshots, exported series and log events.

use std::collections::BTreeSet;
use std::sync::Arc;

use metrics_exporter_prometheus::PrometheusBuilder;
use ottla::Record;
use ottla::consumer::{Event, OffsetReset};
use ottla::producer::Compression;
use ottla_codec::ResponseError;
use ottla_testkit::{Api, Fault};
use support::{mock, ms, refuse, secs};
use tokio::time::sleep;

#[tokio::test(start_paused = true)]
async fn two_snapshots_give_rates_sizes_latency_and_throttling() {
    let (cluster, client) = mock(1).await;
    let producer = client.producer().compression(Compression::Lz4).build().await.unwrap();
    let consumer = client.consumer().assign_topics(["t"]).auto_offset_reset(OffsetReset::Earliest);
    let mut consumer = consumer.build().await.unwrap();
    let value = "x".repeat(1000);
    producer.send(Record::to("t").value(&value)).await.unwrap().await.unwrap();
    while !matches!(consumer.poll().await.unwrap(), Event::Records(_)) {}

    let before = (client.metrics(), producer.metrics(), consumer.metrics());
    let end = tokio::time::Instant::now() + secs(10);
    cluster.inject(Fault::delay_reply(ms(30)).on(Api::Produce));
    cluster.inject(Fault::throttle(ms(70)).on(Api::Produce).skip(9).times(1));
    for _ in 0..10 {
        for _ in 0..5 {
            producer.send(Record::to("t").value(&value)).await.unwrap();
        }
        producer.flush().await.unwrap();
        while !matches!(consumer.poll().await.unwrap(), Event::Records(_)) {}
    }
    tokio::time::sleep_until(end).await;

    let written = producer.metrics().since(&before.1);
    assert_eq!((written.records_per_second(), written.records_per_batch()), (5.0, Some(5.0)));
    assert!((5000.0..5200.0).contains(&written.bytes_per_batch().unwrap()));
    assert!(written.compression_ratio().unwrap() < 0.1);
    assert_eq!(consumer.metrics().since(&before.2).records_per_second(), 5.0);
    let sockets = client.metrics().since(&before.0);
    let requests = sockets.request("Produce").unwrap();
    assert_eq!((requests.answered(), requests.latency_quantile(0.5)), (10, Some(ms(50))));
    assert!((ms(30)..ms(45)).contains(&requests.mean_latency().unwrap()));
    assert_eq!((sockets.elapsed(), sockets.throttle_time()), (secs(10), ms(70)));
}

#[tokio::test(start_paused = true)]
async fn the_manual_lists_exactly_the_exported_series() {
    let (_cluster, client) = mock(1).await;
    let producer = client.producer().build().await.unwrap();
    producer.send(Record::to("t").value("a")).await.unwrap().await.unwrap();
    let consumer = client.consumer().group("g").subscribe(["t"]).build().await.unwrap();
    let recorder = PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&recorder, || {
        client.metrics().export("c");
        consumer.metrics().export("c");
        // Exporting again counts nothing twice.
        (0..2).for_each(|_| producer.metrics().export("a\"b"));
    });
    let page = recorder.handle().render();
    assert!(page.contains(r#"ottla_producer_records_written_total{producer="a\"b"} 1"#), "{page}");
    assert!(page.contains(r#"_bucket{client="c",api="Produce",le="+Inf"} 1"#), "{page}");
    let names = |text: &str| -> BTreeSet<String> {
        let words = text.split(|c: char| c != '_' && !c.is_ascii_alphanumeric());
        words.filter(|word| word.starts_with("ottla_")).map(str::to_owned).collect()
    };
    assert_eq!(names(&page), names(include_str!("../../../docs/observability.md")));
}

#[tokio::test(start_paused = true)]
async fn events_say_why_a_retry_or_disconnect_happened_and_nothing_for_each_record() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let logger = tracing_subscriber::fmt().with_max_level(tracing::Level::INFO);
    // With only one subscriber, tracing lets other tests' threads turn its events off.
    tracing::subscriber::set_global_default(tracing::subscriber::NoSubscriber::new()).ok();
    let _logging = tracing::subscriber::set_default(
        logger.with_writer(Arc::new(file.reopen().unwrap())).finish(),
    );
    let log = || std::fs::read_to_string(file.path()).unwrap();

    let (cluster, client) = mock(1).await;
    let producer = client.producer().build().await.unwrap();
    let write = async || producer.send(Record::to("t").value("a")).await.unwrap().await.unwrap();
    for _ in 0..100 {
        write().await;
    }
    assert_eq!(log(), "");

    cluster.inject(refuse(ResponseError::NotEnoughReplicas).on(Api::Produce).times(50));
    write().await;
    assert!((1..10).contains(&log().matches("NOT_ENOUGH_REPLICAS").count()), "{}", log());
    cluster.inject(Fault::black_hole().on(Api::Produce).times(1));
    write().await;
    let refusing = cluster.inject(Fault::refuse_connections().broker(1));
    cluster.disconnect(1).unwrap();
    let recover = async {
        sleep(secs(3)).await;
        refusing.remove();
    };
    tokio::join!(write(), recover);
    for words in
        ["did not answer Produce within 30s", "disconnected", "cannot connect", "connected again"]
    {
        assert!(log().contains(words), "no {words:?} in {}", log());
    }
    assert!(client.metrics().request("Produce").unwrap().failed() > 0);

    // Heartbeats that pass must not hide it.
    cluster.inject(refuse(ResponseError::UnstableOffsetCommit).on(Api::OffsetFetch));
    let _consumer = client.consumer().group("g").subscribe(["t"]).build().await.unwrap();
    sleep(secs(60)).await;
    assert!(log().contains("UNSTABLE_OFFSET_COMMIT"), "{}", log());
}
