//! Admin calls.

use ottla::admin::{ConfigChange, ConfigResource, NewTopic, OffsetSpec};
use ottla::{ErrorKind, OffsetAndMetadata, Record};
use support::assert_error;
use support::consuming::{Protocol, read};

use super::server::Server;

async fn write_ten(server: &Server, topic: &str) {
    let producer = server.client.producer().build().await.unwrap();
    for _ in 0..10 {
        producer.send_and_wait(Record::to(topic).partition(0).value("v")).await.unwrap();
    }
}

pub(super) async fn manages_topics_and_their_configs(server: &Server) {
    let (admin, topic) = (server.client.admin(), &*server.topic().await);
    assert_eq!(admin.describe_cluster().await.unwrap().brokers().len(), 3);
    let again = admin.create_topic(NewTopic::new(topic)).await.unwrap_err();
    assert_error(&again, ErrorKind::TopicExists, &[topic]);
    admin.create_partitions([(topic, 6)]).await.remove(0).unwrap();
    assert_eq!(admin.describe_topic(topic).await.unwrap().partitions().len(), 6);
    assert!(admin.list_topics().await.unwrap().iter().any(|it| it.name() == topic));

    let change = ConfigChange::new(ConfigResource::topic(topic)).set("retention.ms", "86400001");
    admin.alter_configs([change]).await.remove(0).unwrap();
    let configs = admin.describe_configs([ConfigResource::topic(topic)]).await.remove(0).unwrap();
    let retention = configs.iter().find(|it| it.name() == "retention.ms").unwrap();
    assert_eq!(retention.value(), Some("86400001"));

    write_ten(server, topic).await;
    assert_eq!(admin.delete_records([((topic, 0), 4)]).await.remove(0).unwrap(), 4);
    let ends = [OffsetSpec::Earliest, OffsetSpec::Latest].map(|spec| ((topic, 0), spec));
    let ends = admin.list_offsets(ends).await.into_iter().map(|it| it.unwrap().offset());
    assert_eq!(Vec::from_iter(ends), [4, 10]);

    admin.delete_topic(topic).await.unwrap();
    let gone = admin.describe_topic(topic).await.unwrap_err();
    assert_error(&gone, ErrorKind::UnknownTopic, &[topic]);
}

pub(super) async fn manages_groups_and_their_offsets(server: &Server) {
    let (admin, topic) = (server.client.admin(), &*server.topic().await);
    write_ten(server, topic).await;
    for (group, protocol) in [("classic", Protocol::Eager), ("newer", Protocol::Consumer)] {
        let start = [((topic, 0), OffsetAndMetadata::new(3))];
        admin.alter_group_offsets(group, start).await.remove(0).unwrap();
        assert_eq!(admin.group_lag(group).await.unwrap().total(), 7);

        let member = protocol.member(&server.client, group).subscribe([topic]);
        let mut member = member.build().await.unwrap();
        assert_eq!(read(&mut member, 7).await[&0], Vec::from_iter(3..10));
        member.commit().await.unwrap();
        assert_eq!(admin.group_lag(group).await.unwrap().total(), 0);
        // kfake describes a group of the consumer protocol as a classic one without members.
        if protocol == Protocol::Eager {
            let described = admin.describe_group(group).await.unwrap();
            let [only] = described.members() else { panic!("{described:?}") };
            assert_eq!(only.assignment().len(), 4);
        }
        assert!(admin.list_groups().await.unwrap().iter().any(|it| it.id() == group));
        let in_use = admin.delete_groups([group]).await.remove(0).unwrap_err();
        assert_error(&in_use, ErrorKind::Broker, &["NON_EMPTY_GROUP", "stop the group's members"]);

        member.close().await.unwrap();
        admin.delete_groups([group]).await.remove(0).unwrap();
        assert!(admin.list_groups().await.unwrap().iter().all(|it| it.id() != group));
    }
}
