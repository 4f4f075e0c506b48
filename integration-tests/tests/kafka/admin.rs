//! Admin calls, in today's request versions and in those of Kafka 2.1.

#[path = "admin_share.rs"]
mod share;

use ottla::admin::{
    Admin, ConfigChange, ConfigResource, ConfigSource, ElectionType, GroupState, GroupType,
    NewTopic, OffsetSpec, TransactionFilter, Unread,
};
use ottla::producer::Compression;
use ottla::{Client, ErrorKind, OffsetAndMetadata, Record, TopicPartition};
use ottla_testkit::Api;
use support::versions::{case_on_kafka_2_1, is_at_least};
use support::{assert_error, eventually, ms, new_topic, shared_kafka, unique};

const NOON: i64 = 1_700_000_000_000;

#[tokio::test]
async fn manages_topics() {
    topics(&shared_kafka().await.1).await;
}

#[tokio::test]
async fn manages_configs() {
    configs(&shared_kafka().await.1).await;
}

#[tokio::test]
async fn lists_offsets_and_deletes_records() {
    offsets(&shared_kafka().await.1).await;
}

#[tokio::test]
async fn manages_groups_and_their_offsets() {
    groups(&shared_kafka().await.1).await;
}

#[tokio::test]
async fn works_in_the_request_versions_of_kafka_2_1() {
    let case = case_on_kafka_2_1().await;
    let client = &case.client;
    tokio::join!(topics(client), configs(client), offsets(client), groups(client));

    assert!(!case.requests(Api::from_key(33)).is_empty(), "AlterConfigs was not used");
    assert!(case.requests(Api::OffsetFetch).iter().any(|it| it.version() == 5));
    let admin = client.admin();
    let error = admin.create_topic(NewTopic::new("defaults")).await.unwrap_err();
    assert_error(&error, ErrorKind::Unsupported, &["replication factor"]);
    let error = admin.delete_group_offsets("g", [("t", 0)]).await.remove(0).unwrap_err();
    assert_error(&error, ErrorKind::Unsupported, &["OffsetDelete"]);
}

#[tokio::test]
async fn what_kafka_2_1_lacks_for_replicas_and_transactions_is_unsupported() {
    let case = case_on_kafka_2_1().await;
    let (admin, topic) = (case.client.admin(), unique("admin"));
    let placed = NewTopic::new(&topic).replica_assignment([[1]]);
    admin.validate_topics([placed.clone()]).await.remove(0).unwrap();
    admin.create_topic(placed).await.unwrap();
    let change = ConfigChange::new(ConfigResource::topic(&topic)).set("segment.ms", "600000");
    admin.validate_configs([change]).await.remove(0).unwrap();
    let configs = admin.describe_configs([ConfigResource::topic(&topic)]).await.remove(0).unwrap();
    assert!(configs.iter().all(|it| it.source() != ConfigSource::Topic));
    assert_eq!(admin.describe_log_dirs([1]).await.remove(0).unwrap()[0].total_bytes(), None);
    admin.fence_producers([&topic]).await.remove(0).unwrap();

    let at = (&*topic, 0);
    let errors = [
        (admin.alter_partition_reassignments([(at, [1])]).await.remove(0).err(), "AlterPartition"),
        (admin.cancel_partition_reassignments([at]).await.remove(0).err(), "AlterPartition"),
        (admin.list_partition_reassignments().await.err(), "ListPartition"),
        (admin.elect_leaders(ElectionType::Preferred, [at]).await.remove(0).err(), "ElectLeaders"),
        (admin.list_transactions(TransactionFilter::all()).await.err(), "ListTransactions"),
        (admin.describe_transactions([&topic]).await.remove(0).err(), "DescribeTransactions"),
        (admin.describe_producers([at]).await.remove(0).err(), "DescribeProducers"),
        (admin.find_hanging_transactions([at], ms(0)).await.remove(0).err(), "DescribeProducers"),
        (admin.abort_transaction(at, 0).await.err(), "DescribeProducers"),
        (admin.remove_static_members("g", ["a"]).await.remove(0).err(), "Kafka 2.4"),
        (admin.describe_configs([ConfigResource::group("g")]).await.remove(0).err(), "Kafka 4.0"),
    ];
    for (error, cause) in errors {
        assert_error(&error.expect(cause), ErrorKind::Unsupported, &[cause]);
    }
}

async fn create(admin: &Admin, partitions: i32) -> String {
    let name = unique("admin");
    let topic = NewTopic::new(&name).partitions(partitions).replication_factor(1);
    // An old broker holds one replica against the cluster's minimum of two.
    let topic = topic.config("min.insync.replicas", "1");
    admin.create_topic(topic.config("retention.ms", "-1")).await.unwrap();
    name
}

async fn topics(client: &Client) {
    let admin = client.admin();
    let cluster = admin.describe_cluster().await.unwrap();
    assert!(cluster.id().is_some() && cluster.controller().is_some());
    let (name, copies) = (unique("admin"), cluster.brokers().len());
    let topic = |name: &str| NewTopic::new(name).partitions(2).replication_factor(copies as i16);
    let bad_config = topic(&unique("admin")).config("retention.ms", "soon");
    let results = admin.create_topics([topic("a b"), topic(&name), bad_config, topic(&name)]).await;
    let kinds = Vec::from_iter(results.iter().map(|it| it.as_ref().err().map(|it| it.kind())));
    use ErrorKind::{Broker, InvalidTopic, TopicExists, UnknownTopic};
    assert_eq!(kinds, [Some(InvalidTopic), None, Some(Broker), Some(TopicExists)]);

    let grown = admin.create_partitions([(&*name, 5), ("missing", 2)]).await;
    grown[0].as_ref().unwrap();
    assert_error(grown[1].as_ref().unwrap_err(), UnknownTopic, &["missing"]);
    let shrunk = admin.create_partitions([(&name, 1)]).await.remove(0).unwrap_err();
    assert_error(&shrunk, Broker, &["INVALID_PARTITIONS"]);

    let described = admin.describe_topic(&name).await.unwrap();
    assert_eq!(
        Vec::from_iter(described.partitions().iter().map(|it| it.partition())),
        [0, 1, 2, 3, 4]
    );
    for partition in described.partitions() {
        assert_eq!(partition.replicas().len(), copies);
        assert!(partition.in_sync_replicas().contains(&partition.leader().unwrap()));
    }
    assert!(admin.list_topics().await.unwrap().iter().any(|topic| topic.name() == name));

    admin.delete_topic(&name).await.unwrap();
    assert_error(&admin.describe_topic(&name).await.unwrap_err(), UnknownTopic, &[&name]);
    assert_error(&admin.delete_topic(&name).await.unwrap_err(), UnknownTopic, &[&name]);
}

async fn configs(client: &Client) {
    const IN_SYNC: &str = "min.insync.replicas=1";
    let admin = client.admin();
    let topic = ConfigResource::topic(create(&admin, 1).await);
    let own = async |resource: &ConfigResource, source| {
        let entries = admin.describe_configs([resource.clone()]).await.remove(0).unwrap();
        let set = entries.iter().filter(|entry| entry.source() == source);
        let set = set.map(|it| format!("{}={}", it.name(), it.value().unwrap_or_default()));
        Vec::from_iter(std::collections::BTreeSet::from_iter(set))
    };
    let change = |resource: &ConfigResource| ConfigChange::new(resource.clone());
    let changes = [
        change(&topic).set("segment.ms", "600000"),
        change(&ConfigResource::topic("missing")).set("segment.ms", "600000"),
    ];
    let results = admin.alter_configs(changes).await;
    results[0].as_ref().unwrap();
    assert_error(results[1].as_ref().unwrap_err(), ErrorKind::UnknownTopic, &["missing"]);
    assert_eq!(
        own(&topic, ConfigSource::Topic).await,
        [IN_SYNC, "retention.ms=-1", "segment.ms=600000"]
    );
    admin.alter_configs([change(&topic).delete("retention.ms")]).await.remove(0).unwrap();
    assert_eq!(own(&topic, ConfigSource::Topic).await, [IN_SYNC, "segment.ms=600000"]);
    let refused = admin.alter_configs([change(&topic).set("segment.ms", "soon")]).await.remove(0);
    assert_error(&refused.unwrap_err(), ErrorKind::Broker, &["segment.ms"]);

    for (broker, source) in [
        (ConfigResource::Broker(1), ConfigSource::DynamicBroker),
        (ConfigResource::BrokerDefaults, ConfigSource::DynamicBrokerDefault),
    ] {
        let harmless = change(&broker).set("log.cleaner.backoff.ms", "15001");
        admin.alter_configs([harmless]).await.remove(0).unwrap();
        assert!(own(&broker, source).await.contains(&"log.cleaner.backoff.ms=15001".to_owned()));
    }
    let missing = admin.describe_configs([ConfigResource::Broker(99)]).await.remove(0);
    assert_error(&missing.unwrap_err(), ErrorKind::Broker, &["broker 99", "no running broker"]);
}

/// Writes ten records a second apart to each of three partitions.
async fn filled(client: &Client) -> String {
    let topic = create(&client.admin(), 3).await;
    let producer = client.producer().compression(Compression::Gzip).build().await.unwrap();
    for number in 0..30 {
        let record = Record::to(&topic).partition(number % 3).value("v");
        producer
            .send(record.timestamp(NOON - 10_000 + i64::from(number / 3) * 1000))
            .await
            .unwrap();
    }
    producer.close().await.unwrap();
    topic
}

async fn offsets(client: &Client) {
    let (admin, topic) = (client.admin(), filled(client).await);
    let at = |partition| TopicPartition::new(&*topic, partition);
    let cuts = admin.delete_records([(at(1), 4), (at(2), 11), (at(0), -1)]).await;
    assert_eq!(*cuts[0].as_ref().unwrap(), 4);
    assert_error(cuts[1].as_ref().unwrap_err(), ErrorKind::Broker, &["OFFSET_OUT_OF_RANGE"]);
    assert_error(cuts[2].as_ref().unwrap_err(), ErrorKind::Config, &["negative"]);

    use OffsetSpec::{Earliest, LastStable, Latest, Timestamp};
    let specs = [Earliest, Latest, LastStable, Timestamp(NOON - 3500), Timestamp(NOON)];
    let listed = admin.list_offsets(specs.map(|spec| (at(1), spec))).await;
    let found = listed.into_iter().map(Result::unwrap).map(|it| (it.offset(), it.timestamp()));
    let expected = [(4, None), (10, None), (10, None), (7, Some(NOON - 3000)), (10, None)];
    assert_eq!(Vec::from_iter(found), expected);
    let wrong = admin.list_offsets([(at(3), Latest), (("missing", 0).into(), Latest)]).await;
    assert_error(wrong[0].as_ref().unwrap_err(), ErrorKind::UnknownPartition, &["only 3"]);
    assert_error(wrong[1].as_ref().unwrap_err(), ErrorKind::UnknownTopic, &["missing"]);

    let unread = admin.first_unread([(at(0), 6), (at(0), 10), (at(1), 0)]).await;
    let Ok(Unread::Record(record)) = unread[0] else { panic!("{unread:?}") };
    assert_eq!((record.offset(), record.timestamp()), (6, Some(NOON - 4000)));
    assert_eq!(*unread[1].as_ref().unwrap(), Unread::Nothing);
    assert_error(unread[2].as_ref().unwrap_err(), ErrorKind::Broker, &["OFFSET_OUT_OF_RANGE"]);
}

async fn groups(client: &Client) {
    let (admin, topic) = (client.admin(), filled(client).await);
    let at = |partition| TopicPartition::new(&*topic, partition);
    let ids = Vec::from_iter((0..6).map(|_| unique("grüppe <1>")));
    let place = |offset| OffsetAndMetadata::new(offset).with_metadata("note");
    for (offset, id) in (0..).zip(&ids) {
        let offsets =
            [(at(0), place(offset)), (at(2), place(9)), (("missing", 0).into(), place(0))];
        let results = admin.alter_group_offsets(id, offsets).await;
        assert_eq!(Vec::from_iter(results.iter().map(Result::is_ok)), [true, true, false]);
    }
    let fresh = client.admin();
    for (offset, lag) in (0..).zip(fresh.group_lags(&ids).await) {
        let lag = lag.unwrap();
        assert_eq!((lag.total(), lag.max()), (11 - offset, 10 - offset));
        assert_eq!(lag.description().unwrap().state(), GroupState::Empty);
    }
    let committed = admin.list_group_offsets([&*ids[3], "nobody"]).await;
    assert_eq!(*committed[0].as_ref().unwrap(), [(at(0), place(3)), (at(2), place(9))].into());
    assert!(committed[1].as_ref().unwrap().is_empty());
    let listed = admin.list_groups().await.unwrap();
    assert!(ids.iter().all(|id| listed.iter().any(|group| group.id() == id)));

    let deleted = admin.delete_groups([&*ids[0], "nobody"]).await;
    deleted[0].as_ref().unwrap();
    assert_error(deleted[1].as_ref().unwrap_err(), ErrorKind::UnknownGroup, &["nobody"]);
    assert_error(&admin.group_lag(&ids[0]).await.unwrap_err(), ErrorKind::UnknownGroup, &[&ids[0]]);
}

#[tokio::test]
async fn first_unread_sees_through_transactions_and_large_batches() {
    let (_, client) = shared_kafka().await;
    let (admin, topic) = (client.admin(), new_topic(&client, 6).await);
    let producer = client.producer().transactional_id(unique("admin"));
    let producer = producer.linger(ms(0)).build_transactional().await.unwrap();
    let large = vec![7; 200_000];
    // Each partition: an aborted record, a marker, a committed record, a marker, an open record.
    let mut open = None;
    for outcome in [Some(false), Some(true), None] {
        let transaction = producer.begin().await.unwrap();
        for partition in 0..if outcome.is_some() { 6 } else { 1 } {
            let record = Record::to(&topic).partition(partition).value(&large);
            transaction.send(record).await.unwrap().await.unwrap();
        }
        match outcome {
            Some(true) => transaction.commit().await.unwrap(),
            Some(false) => transaction.abort().await.unwrap(),
            None => open = Some(transaction),
        }
    }
    let at = |partition| (topic.as_str(), partition);
    eventually("the markers are written", async || {
        let stable = admin.list_offsets((0..6).map(|p| (at(p), OffsetSpec::LastStable))).await;
        stable.into_iter().all(|it| it.unwrap().offset() == 4)
    })
    .await;
    for unread in admin.first_unread((0..6).map(|partition| (at(partition), 0))).await {
        assert!(matches!(unread, Ok(Unread::Record(it)) if it.offset() == 2), "{unread:?}");
    }
    let tails = admin.first_unread([(at(0), 3), (at(1), 3)]).await.into_iter().map(Result::unwrap);
    assert_eq!(Vec::from_iter(tails), [Unread::OpenTransaction, Unread::Nothing]);
    open.unwrap().abort().await.unwrap();
}

#[tokio::test]
async fn describes_java_members_of_both_protocols() {
    let (kafka, client) = shared_kafka().await;
    let (admin, topic) = (client.admin(), filled(&client).await);
    let other = create(&admin, 1).await;
    let mut protocols = vec![("classic", GroupType::Classic, "range")];
    if is_at_least(kafka, [4, 0]) {
        protocols.push(("consumer", GroupType::Consumer, "uniform"));
    }
    for (protocol, group_type, assignor) in protocols {
        let group = unique(protocol);
        let start = || OffsetAndMetadata::new(0);
        admin.alter_group_offsets(&group, [((&*other, 0), start())]).await.remove(0).unwrap();
        let member = (kafka.java("org.apache.kafka.tools.VerifiableConsumer"))
            .args(["--bootstrap-server", &kafka.bootstrap_servers(), "--topic", &topic])
            .args(["--group-id", &group]);
        // Older releases of the tool lack the option, and speak the classic protocol.
        let member = match group_type {
            GroupType::Classic => member,
            _ => member.args(["--group-protocol", protocol]),
        };
        let member = member.spawn().await.unwrap();
        eventually("Java has read everything", async || {
            let lag = admin.group_lag(&group).await.unwrap();
            lag.partitions().iter().filter(|it| it.committed_offset() == Some(10)).count() == 3
        })
        .await;

        let lag = admin.group_lag(&group).await.unwrap();
        let described = lag.description().unwrap();
        assert_eq!((described.group_type(), described.assignor()), (group_type, Some(assignor)));
        let [only] = described.members() else { panic!("{described:?}") };
        assert_eq!((only.topics(), only.host()), (&[topic.clone()][..], "/127.0.0.1"));
        assert_eq!(only.assignment(), [0, 1, 2].map(|index| TopicPartition::new(&*topic, index)));
        for partition in lag.partitions() {
            assert_eq!(partition.owner().is_some(), partition.topic_partition().topic() == topic);
        }
        let listed = admin.list_groups().await.unwrap();
        assert_eq!(listed.iter().find(|it| it.id() == group).unwrap().group_type(), group_type);

        let reset = admin.alter_group_offsets(&group, [((&*topic, 0), start())]).await.remove(0);
        assert_error(&reset.unwrap_err(), ErrorKind::Broker, &["has members"]);
        let deleted = admin.delete_groups([&group]).await.remove(0);
        assert_error(&deleted.unwrap_err(), ErrorKind::Broker, &["NON_EMPTY_GROUP"]);
        let erased = admin.delete_group_offsets(&group, [(&*topic, 0), (&*other, 0)]).await;
        let (kind, words, left) = match is_at_least(kafka, [2, 4]) {
            true => (ErrorKind::Broker, "SUBSCRIBED", 3),
            false => (ErrorKind::Unsupported, "OffsetDelete", 4),
        };
        assert_error(erased[0].as_ref().unwrap_err(), kind, &[words]);
        assert_eq!(admin.list_group_offsets([&group]).await.remove(0).unwrap().len(), left);
        member.stop().await.unwrap();
    }
}
