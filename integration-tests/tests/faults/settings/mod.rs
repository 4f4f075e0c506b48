//! Properties, from a file to the wire.

mod in_the_wild;

use ottla::ErrorKind::Config;
use ottla::consumer::Event;
use ottla::consumer::assignor::Range;
use ottla::{Client, Properties, Record};
use ottla_testkit::{Api, Fault, MockCluster};
use support::{assert_error, ms, secs};
use tokio::time::{Instant, timeout};

async fn connect(text: &str) -> (MockCluster, ottla::Result<Client>) {
    let cluster =
        support::mock_builder().topic("t", 1).config("group.min.session.timeout.ms", "4000");
    let cluster = cluster.in_memory().unwrap();
    let client = cluster.client().properties(&text.parse().unwrap()).build().await;
    (cluster, client)
}

#[tokio::test(start_paused = true)]
async fn one_file_sets_up_producers_and_consumers_and_setters_override_it() {
    let text = "client.id=billing\nlinger.ms=700\ngroup.id=g\nauto.offset.reset=earliest\n\
                max.poll.records=1\npartition.assignment.strategy=range";
    let (cluster, client) = connect(text).await;
    let client = client.unwrap();
    let tuned = Properties::from_pairs([("linger.ms", "300")]).unwrap();
    for (builder, linger) in [
        (client.producer(), 700),
        (client.producer().properties(&tuned), 300),
        (client.producer().properties(&tuned).linger(ms(100)), 100),
    ] {
        let producer = builder.build().await.unwrap();
        let sent = producer.send(Record::to("t").value("v")).await.unwrap();
        let start = Instant::now();
        sent.await.unwrap();
        assert!((ms(linger)..ms(linger + 10)).contains(&start.elapsed()));
    }
    // An assignor that was added to the file's would be named twice.
    let overridden = client.consumer().group("h").max_poll_records(3).assignor(Range);
    for (builder, group, count) in [(client.consumer(), "g", 1), (overridden, "h", 3)] {
        let mut consumer = builder.subscribe(["t"]).build().await.unwrap();
        let records = loop {
            if let Event::Records(records) = consumer.poll().await.unwrap() {
                break records;
            }
        };
        assert_eq!(records.len(), count);
        assert_eq!(cluster.group_members(group)[0].client_id(), "billing");
    }
}

#[tokio::test(start_paused = true)]
async fn the_defaults_notice_a_lost_reply_and_a_damaged_batch() {
    let (cluster, client) = connect("auto.offset.reset=earliest").await;
    let client = client.unwrap();
    cluster.inject(Fault::drop_reply().on(Api::Produce).times(1));
    let producer = client.producer().build().await.unwrap();
    producer.send(Record::to("t").value("a")).await.unwrap().await.unwrap();
    assert_eq!(support::values(&cluster, "t", 0), ["a"]);

    cluster.inject(Fault::corrupt_records().on(Api::Fetch));
    let mut consumer = client.consumer().assign_topics(["t"]).build().await.unwrap();
    let error = loop {
        match timeout(secs(120), consumer.poll()).await.unwrap() {
            Ok(event) => assert!(!matches!(event, Event::Records(_))),
            Err(error) => break error,
        }
    };
    assert_eq!(error.kind(), ottla::ErrorKind::Corrupt);
}

#[tokio::test(start_paused = true)]
async fn a_conflict_is_an_error_and_never_a_weaker_guarantee() {
    for text in ["acks=1", "retries=0", "max.in.flight=6"] {
        let (_cluster, client) = connect(&format!("{text}\nenable.idempotence=true")).await;
        let error = client.unwrap().producer().build().await.unwrap_err();
        assert_error(&error, Config, &["enable.idempotence=false"]);
    }
    for (text, words) in [
        ("ssl.ca.location=ca.pem", "security.protocol is not"),
        ("sasl.mechanism=PLAIN\nsasl.username=a\nsasl.password=b", "security.protocol is not"),
        ("sasl.jaas.config=IAMLoginModule required;", "security.protocol is not"),
        ("sasl.oauthbearer.client.secret=a", "security.protocol is not"),
        ("bootstrap.servers=SSL://broker:9093", "security.protocol is PLAINTEXT"),
        ("security.protocol=SASL_PLAINTEXT", "set sasl.mechanism"),
        ("security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN", "sasl.username"),
        ("security.protocol=SASL_PLAINTEXT\nsasl.mechanism=OAUTHBEARER", "Sasl::oauth_bearer"),
        ("security.protocol=SSL\nssl.ca.location=no/such.pem", "cannot read no/such.pem"),
        ("security.protocol=SSL\nssl.key.location=a.key", "not ssl.certificate.location"),
        ("retry.backoff.ms=20\nretry.backoff.max.ms=10", "is above"),
    ] {
        let (cluster, client) = connect(text).await;
        assert_error(&client.unwrap_err(), Config, &[words]);
        assert_eq!(cluster.requests().len(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn each_tuning_profile_loads_and_carries_a_record() {
    let profiles = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../profiles")).unwrap();
    let paths: Vec<_> = profiles.map(|entry| entry.unwrap().path()).collect();
    assert_eq!(paths.len(), 4);
    for path in paths {
        assert_eq!(Properties::from_file(&path).unwrap().warnings(), [""; 0]);
        let (_cluster, client) = connect(&std::fs::read_to_string(path).unwrap()).await;
        let client = client.unwrap();
        let producer = client.producer().build().await.unwrap();
        producer.send(Record::to("t").value("a")).await.unwrap().await.unwrap();
        let builder = client.consumer().auto_offset_reset(ottla::consumer::OffsetReset::Earliest);
        let mut consumer = builder.group("g").subscribe(["t"]).build().await.unwrap();
        while !matches!(
            timeout(secs(60), consumer.poll()).await.unwrap().unwrap(),
            Event::Records(_)
        ) {}
    }
}

/// The settings that `text` leads to, in the client and in a producer and a consumer of it.
fn effect(client: &Client, text: &str) -> Option<String> {
    let properties: &Properties = &text.parse().ok()?;
    let (producer, consumer) = (client.producer(), client.consumer());
    // A share consumer has defaults of its own for some keys of the consumer's.
    let member = text.contains("share.").then(|| client.share_consumer().properties(properties));
    let member = member.unwrap_or_else(|| client.share_consumer());
    let roles = (producer.properties(properties), consumer.properties(properties), member);
    Some(format!("{:?} {roles:?}", Client::builder().properties(properties)))
}

#[tokio::test(start_paused = true)]
async fn each_key_in_the_reference_has_its_stated_default_and_an_effect() {
    let (_cluster, client) = connect("").await;
    let client = client.unwrap();
    let others = "7 true false 0 a:1 lz4 random RoundRobinPartitioner consumer sticky \
                  by_duration:PT1S read_uncommitted explicit record_limit";
    let rows = include_str!("../../../../docs/settings.md").split("## Keys").nth(1).unwrap();
    // `ottla-schema` tests its own keys.
    let rows = rows.split("\n### Schema registry").next().unwrap().lines();
    let rows = rows.filter(|row| row.starts_with("| `"));
    let mut defaults = 0;
    for row in rows {
        let cells: Vec<_> = row.split('|').map(str::trim).collect();
        let key = cells[1].trim_matches('`');
        // These take effect on connecting, which the tests against a secure broker do.
        if ["security.", "ssl.", "sasl.", "https."].iter().any(|layer| key.contains(layer)) {
            continue;
        }
        let codec = key.strip_prefix("compression.").and_then(|rest| rest.strip_suffix(".level"));
        let base = format!("compression.type={}\n", codec.unwrap_or_default());
        let with = |value| effect(&client, &format!("{base}{key}={value}"));
        let unset = effect(&client, &base);
        if let Some(default) = cells[3].strip_prefix('`').and_then(|cell| cell.strip_suffix('`')) {
            assert_eq!(with(default), unset, "{key}");
            defaults += 1;
        }
        let mut effects = others.split_whitespace().map(with);
        assert!(effects.any(|effect| effect.is_some() && effect != unset), "{key} does nothing");
    }
    assert!(defaults > 35, "{defaults}");
    let stated = "fetch.max.bytes=8388608\nprefetch.max.bytes=33554432".parse().unwrap();
    let members = [client.share_consumer().properties(&stated), client.share_consumer()];
    assert_eq!(format!("{:?}", members[0]), format!("{:?}", members[1]));
}

#[tokio::test(start_paused = true)]
async fn an_empty_value_removes_an_id_that_the_client_was_given() {
    let (_cluster, client) = connect("group.id=g\ntransactional.id=id").await;
    let (client, empty) = (client.unwrap(), "group.id=\ntransactional.id=".parse().unwrap());
    assert!(client.producer().build().await.is_err());
    client.producer().properties(&empty).build().await.unwrap();
    let reader = client.consumer().properties(&empty).assign_topics(["t"]).build().await.unwrap();
    assert_eq!(reader.group_metadata(), None);
}
