//! Groups and their commits.

use ottla::Record;
use ottla::consumer::Consumer;
use support::consuming::{Protocol, each_of, read, until_each_owns};
use support::{ms, secs, unique};

use super::server::{PARTITIONS, Server};

pub(super) async fn a_member_goes_on_from_the_commit_of_the_last(server: &Server) {
    let (topic, group) = (server.topic().await, unique("group"));
    for offsets in [0..5, 5..10] {
        write_five_each(server, &topic).await;
        let mut member = join(server, Protocol::Eager, &group, &topic).await;
        assert_eq!(read(&mut member, 20).await, each_of(0..PARTITIONS, offsets));
        member.commit().await.unwrap();
        member.close().await.unwrap();
    }
}

pub(super) async fn classic_members_share_the_partitions_and_go_on_from_their_commits(
    server: &Server,
) {
    tokio::join!(share(server, Protocol::Eager), share(server, Protocol::Cooperative));
}

pub(super) async fn members_of_the_consumer_protocol_do_the_same(server: &Server) {
    share(server, Protocol::Consumer).await;
}

async fn write_five_each(server: &Server, topic: &str) {
    let producer = server.client.producer().build().await.unwrap();
    for number in 0..5 * PARTITIONS {
        producer.send(Record::to(topic).partition(number / 5).value("v")).await.unwrap();
    }
    producer.close().await.unwrap();
}

async fn join(server: &Server, protocol: Protocol, group: &str, topic: &str) -> Consumer {
    let member = protocol.member(&server.client, group).subscribe([topic]);
    let member = match protocol {
        Protocol::Consumer => member,
        // librdkafka's mock makes a rebalance last about as long as a session.
        _ => member.session_timeout(secs(6)).heartbeat_interval(ms(300)),
    };
    member.build().await.unwrap()
}

async fn share(server: &Server, protocol: Protocol) {
    let (topic, group) = (server.topic().await, unique("group"));
    write_five_each(server, &topic).await;
    let mut first = join(server, protocol, &group, &topic).await;
    assert_eq!(read(&mut first, 20).await, each_of(0..PARTITIONS, 0..5));
    first.commit().await.unwrap();

    let mut second = join(server, protocol, &group, &topic).await;
    until_each_owns(&mut first, &mut second, 2).await;
    write_five_each(server, &topic).await;
    let (mut all, rest) = tokio::join!(read(&mut first, 10), read(&mut second, 10));
    all.extend(rest);
    assert_eq!(all, each_of(0..PARTITIONS, 5..10));
    first.commit().await.unwrap();
    second.commit().await.unwrap();
    let partitions = (0..PARTITIONS).map(|index| (&*topic, index));
    let committed = first.committed_offsets(partitions).await.unwrap();
    assert_eq!(Vec::from_iter(committed.values().map(|it| it.offset())), [10; 4]);
    first.close().await.unwrap();
    second.close().await.unwrap();
}
