//! A refusal says what was asked, and its cure works.

use ottla::ErrorKind::Authorization;
use ottla::admin::{ConfigChange, ConfigResource, NewTopic};
use ottla::consumer::{Event, OffsetReset::Earliest};
use ottla::security::Sasl;
use ottla::{Client, Error, ErrorKind, Record};
use ottla_codec::ResponseError as E;
use ottla_testkit::{Api, Kafka};
use support::{Brokers, assert_error, eventually, refuse};

use crate::newest;

async fn allow(kafka: &Kafka, operations: &[&str], resource: &[&str]) {
    let acls = kafka.java("org.apache.kafka.tools.AclCommand");
    let acls = acls.args(["--bootstrap-server", &kafka.bootstrap_servers()]);
    let acls = acls.args(["--add", "--allow-principal", "User:guest"]).args(resource);
    acls.args(operations.iter().flat_map(|it| ["--operation", it])).output().await.unwrap();
}

#[track_caller]
fn assert_denied(error: &Error, asked: &str, cure: &str) {
    let words = [format!("(asked to {asked})"), format!("allow this principal {cure}")];
    assert_error(error, Authorization, &[&words[0], &words[1]]);
}

#[tokio::test]
async fn the_acl_that_a_refusal_names_is_the_one_that_lacks() {
    let (kafka, case) = newest().await;
    let guest = Client::builder().bootstrap_servers(kafka.listener_servers("login"));
    let guest = guest.sasl(Sasl::plain("guest", "secret")).build().await.unwrap();

    let error = guest.producer().build().await.unwrap_err();
    assert_denied(&error, "get a producer id", "IdempotentWrite on the cluster");
    let error = guest.producer().transactional_id("t").build_transactional().await.unwrap_err();
    assert_error(&error, Authorization, &["Write on the transactional id"]);
    let (admin, topic) = (guest.admin(), ConfigResource::topic(case.name));
    let error = admin.create_topic(NewTopic::new("new")).await.unwrap_err();
    assert_denied(&error, "create the topic", "Create on the topic");

    let on_topic = ["--topic", case.name];
    tokio::join!(
        allow(kafka, &["IdempotentWrite"], &["--cluster"]),
        allow(kafka, &["Describe"], &on_topic),
    );
    eventually("the guest gets an id and sees the topic", async || {
        guest.producer().build().await.is_ok() && admin.describe_topic(case.name).await.is_ok()
    })
    .await;
    case.fill(0..1, 1).await;
    let attempts = async || {
        let producer = guest.producer().build().await.unwrap();
        let reader = guest.consumer().assign_topics([case.name]).auto_offset_reset(Earliest);
        let read = async {
            let mut reader = reader.build().await?;
            while !matches!(reader.poll().await?, Event::Records(_)) {}
            Ok(())
        };
        let change = ConfigChange::new(topic.clone()).set("retention.ms", "-1");
        [
            producer.send_and_wait(Record::to(case.name).value("v")).await.map(drop),
            read.await,
            admin.describe_configs([topic.clone()]).await.remove(0).map(drop),
            admin.alter_configs([change]).await.remove(0),
            admin.delete_records([((case.name, 0), 0)]).await.remove(0).map(drop),
        ]
    };
    let needs = [
        ("write records", "Write"),
        ("read records", "Read"),
        ("describe the configs", "DescribeConfigs"),
        ("alter the configs", "AlterConfigs"),
        ("delete the records", "Delete"),
    ];
    for (result, (asked, operation)) in attempts().await.into_iter().zip(needs) {
        assert_denied(&result.expect_err(asked), asked, &format!("{operation} on the topic"));
    }
    allow(kafka, &needs.map(|(_, operation)| operation), &on_topic).await;
    eventually("all is allowed", async || attempts().await.iter().all(Result::is_ok)).await;
}

#[tokio::test(start_paused = true)]
async fn a_timeout_carries_the_cure_of_the_refusal_that_caused_it() {
    let case = Brokers::InMemory.case(1).await;
    case.inject(refuse(E::NotEnoughReplicas).on(Api::Produce));
    let producer = case.client.producer().build().await.unwrap();
    let error = producer.send_and_wait(case.record("v")).await.unwrap_err();
    assert_error(&error, ErrorKind::Timeout, &["asked to write records", "min.insync.replicas"]);
}
