//! Older brokers: a real one with ZooKeeper, and the first versions of newer requests.

use ottla::admin::ElectionType;
use ottla::{ErrorKind, Record};
use ottla_testkit::{Api, Fault, Kafka};
use serde_json::json;

use crate::rig::{alone, client, column, shared};
use crate::support::Ottla;

#[tokio::test]
async fn kafka_2_8_does_what_it_can_and_says_what_it_lacks() {
    let _quiet = alone().await;
    let kafka = Kafka::builder().version("2.8.2").brokers(3).start().await.unwrap();
    let ottla = Ottla(kafka.bootstrap_servers());
    ottla.text("topics create t --replica-assignment 1:2").await;
    ottla
        .text("topics alter t -p 2 --replica-assignment 2:1 -c retention.ms=7000000 --execute")
        .await;
    ottla.text("partitions reassign -t t:0 -r 3,1 --throttle 1M --interval 0.2 --execute").await;
    ottla.prints("partitions unthrottle", "", "no throttle").await;
    assert_eq!(column(&ottla.json("partitions elect -t t --execute").await, "to"), json!([3]));
    assert_eq!(column(&ottla.json("partitions log-dirs -t t:1").await, "broker"), json!([1, 2]));

    ottla.text("partitions reassign -t t:1 -r 2,3 --throttle 1M --no-wait --execute").await;
    assert_eq!(ottla.json("partitions unthrottle --execute").await.len(), 2 + 3 * 2);

    let client = client(&ottla.0).build().await.unwrap();
    let producer = client.producer().transactional_id("old").build_transactional().await.unwrap();
    let open = producer.begin().await.unwrap();
    open.send(Record::to("t").partition(0).value("v")).await.unwrap().await.unwrap();
    assert_eq!(
        column(&ottla.json("transactions producers -t t").await, "start_offset"),
        json!([0])
    );
    for (line, cause) in [
        ("transactions list", "no version of ListTransactions"),
        ("transactions describe old", "no version of DescribeTransactions"),
        ("transactions find-hanging --idle-for 0", "no version of ListTransactions"),
        (
            "transactions abort -t t -p 0 --start-offset 0 --execute",
            "no version of ListTransactions",
        ),
        ("groups configs g", "Kafka 4.0"),
    ] {
        ottla.fails(line, b"", cause).await;
    }
    ottla.text("transactions fence old --execute").await;
    assert_eq!(open.commit().await.unwrap_err().kind(), ErrorKind::Fenced);
}

#[tokio::test]
async fn the_first_versions_of_requests_refuse_what_they_cannot_say() {
    let rig = shared().await;
    let cap = |frame: &mut Vec<u8>| {
        // After the size, the correlation id, the error code and a compact count, each entry is a
        // key, two versions and no tags.
        let count = usize::from(frame[10]).saturating_sub(1);
        for entry in frame[11..].chunks_mut(7).take(count) {
            if [Api::ElectLeaders, Api::ListTransactions].contains(&Api::from_key(entry[1].into()))
            {
                entry[5] = 0;
            }
        }
    };
    rig.proxy.inject(Fault::rewrite_reply(cap).on(Api::ApiVersions).client_id("early")).unwrap();
    rig.ottla.text("topics create early --replica-assignment 1:2").await;
    rig.ottla.text("partitions reassign -t early -r 2,1 --execute").await;
    let admin = client(&rig.ottla.0).client_id("early").build().await.unwrap().admin();
    let elect = async |election| admin.elect_leaders(election, [("early", 0)]).await.remove(0);
    assert!(elect(ElectionType::Preferred).await.unwrap());
    assert_eq!(elect(ElectionType::Unclean).await.unwrap_err().kind(), ErrorKind::Unsupported);

    let list = "transactions list -X client.id=early";
    rig.ottla.text(list).await;
    rig.ottla.fails(&format!("{list} --older-than 1m"), b"", "Kafka 3.8").await;
    rig.ottla.fails(&format!("{list} --pattern a"), b"", "Kafka 4.1").await;
}
