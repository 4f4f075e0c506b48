//! Settings as services that use Java or librdkafka have them.

use ottla::consumer::OffsetReset;
use ottla::{ErrorKind, Properties, Record};
use ottla_testkit::{Api, Fault};
use support::consuming::next_records;
use support::{Log, assert_error, secs};
use tokio::time::Instant;

use super::connect;

/// One file a line.
const FILES: &str = "
    statistics.interval.ms=1000 compression.codec=none batch.num.messages=1000
    auto.offset.reset=largest session.timeout.ms=10000 fetch.wait.max.ms=100
    enable.partition.eof=false enable.auto.offset.store=false socket.timeout.ms=60000
    enable.idempotence=false max.in.flight.requests.per.connection=1000000 batch.size=1000000
    metadata.max.age.ms=60000 topic.metadata.refresh.interval.ms=20000
    message.send.max.retries=2 message.timeout.ms=20000 socket.timeout.ms=60000
    message.timeout.ms=5000
    acks=1
    request.required.acks=0
    retries=0
    max.in.flight=1000000
    compression.type=zstd compression.level=3
    compression.type=lz4 compression.level=3
    compression.codec=inherit
    topic.metadata.refresh.interval.ms=-1
    topic.auto.offset.reset=earliest
    auto.offset.reset=error
    queued.max.messages.kbytes=1024
    queued.max.messages.kbytes=2097151
    queue.buffering.max.kbytes=2147483647
    message.max.bytes=1000000000
    fetch.max.bytes=209715200
    fetch.message.max.bytes=104857600
    receive.message.max.bytes=2147483647
    enable.auto.commit=0
    enable.auto.commit=t
    auto.commit.interval.ms=0
    debug=broker,topic,msg log_level=7
    enable.partition.eof=true
    sasl.kerberos.min.time.before.relogin=0
    group.protocol=consumer session.timeout.ms=45000 heartbeat.interval.ms=3000
    partition.assignment.strategy=range,roundrobin
    session.timeout.ms=45000 max.poll.interval.ms=30000
    security.protocol=plaintext sasl.mechanism=PLAIN
    security.protocol=PLAINTEXT sasl.mechanism=GSSAPI
    security.protocol=plaintext ssl.ca.location=no/such.pem
    security.protocol=PLAINTEXT ssl.truststore.type=JKS
    ssl.endpoint.identification.algorithm=https
    metadata.cluster.check.enable=true bootstrap.resolve.timeout.ms=120000
    partitioner.rack.aware=false";

#[tokio::test(start_paused = true)]
async fn each_file_carries_a_record() {
    for file in FILES.trim().lines() {
        println!("{file}");
        let (_cluster, client) = connect(&file.replace(' ', "\n")).await;
        let client = client.unwrap();
        let producer = client.producer().build().await.unwrap();
        producer.send(Record::to("t").value("a")).await.unwrap().await.unwrap();
        let builder = client.consumer().auto_offset_reset(OffsetReset::Earliest).group("g");
        let mut consumer = builder.subscribe(["t"]).build().await.unwrap();
        assert_eq!(next_records(&mut consumer).await.len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_weaker_guarantee_that_was_chosen_turns_idempotence_off_and_says_so() {
    for (text, is_on) in [("acks=1", false), ("acks=0", false), ("retries=0", false), ("", true)] {
        let log = Log::capture();
        let (cluster, client) = connect(text).await;
        let producer = client.unwrap().producer().build().await.unwrap();
        assert_eq!(producer.settings().get("enable.idempotence"), Some(&*is_on.to_string()));
        assert_eq!(cluster.request_count(Api::InitProducerId), u64::from(is_on), "{text}");
        assert_eq!(log.text().contains("idempotence is off"), !is_on, "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn librdkafkas_two_timeouts_mean_the_same_in_either_order() {
    let pairs = [("request.timeout.ms", "5000"), ("socket.timeout.ms", "12000")];
    for pairs in [pairs, [pairs[1], pairs[0]]] {
        let (cluster, _) = connect("").await;
        let client = cluster.client().properties(&Properties::from_pairs(pairs).unwrap());
        let producer = client.build().await.unwrap().producer().build().await.unwrap();
        for (key, value) in pairs {
            assert_eq!(producer.settings().get(key), Some(value));
        }
        cluster.inject(Fault::black_hole().on(Api::Produce).times(1));
        let start = Instant::now();
        producer.send(Record::to("t").value("a")).await.unwrap().await.unwrap();
        assert!((secs(12)..secs(14)).contains(&start.elapsed()), "{:?}", start.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_that_cannot_be_honoured_fails_only_the_role_that_has_it() {
    let (_cluster, client) = connect("partitioner.class=com.example.Mine").await;
    let client = client.unwrap();
    client.consumer().assign_topics(["t"]).build().await.unwrap();
    let error = client.producer().build().await.unwrap_err();
    assert_error(&error, ErrorKind::Config, &["line 1", "ottla::producer::Partitioner"]);
}

#[tokio::test(start_paused = true)]
async fn the_settings_in_effect_have_defaults_and_setters_and_no_secret() {
    let (cluster, _) = connect("").await;
    let text = "bootstrap.in.background=true\nsecurity.protocol=SASL_PLAINTEXT\n\
                sasl.mechanism=PLAIN\nqueue.buffering.max.ms=0.5\n\
                sasl.jaas.config=PlainLoginModule required username=app password=hunter2;";
    let client = cluster.client().properties(&text.parse().unwrap()).build().await.unwrap();
    let producer = client.producer().retries(3).build().await.unwrap();
    let consumer = client.consumer().group("g").subscribe(["t"]).build().await.unwrap();
    let shown = format!("{}{}", producer.settings(), consumer.settings());
    for line in [
        "linger.ms=0.5",
        "retries=3",
        "acks=all",
        "batch.size=adapts",
        "group.id=g",
        "max.poll.interval.ms=300000",
        "security.protocol=SASL_PLAINTEXT",
        "sasl.username=app",
        "sasl.password=<hidden>",
    ] {
        assert!(shown.lines().any(|it| it == line), "no {line} in {shown}");
    }
    assert!(!format!("{shown} {:?}", client.settings()).contains("hunter2"));
}
