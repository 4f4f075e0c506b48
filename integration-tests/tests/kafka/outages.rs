//! Leaders and coordinators that stop or fall silent.

use std::sync::Arc;

use ottla::consumer::OffsetReset;
use ottla::producer::Producer;
use ottla::{ErrorKind, Record};
use ottla_testkit::{Api, Kafka};
use support::consuming::{Protocol, each_of, read, read_all};
use support::{Case, Log, Rig, eventually, secs};
use tokio::runtime::Handle;
use tokio::time::sleep;

async fn start() -> Arc<Rig> {
    Rig::real(Kafka::builder().brokers(3).config("auto.leader.rebalance.enable", false)).await
}

fn brokers(rig: &Rig) -> &Kafka {
    let Rig::Real(kafka, _) = rig else { unreachable!() };
    kafka
}

async fn write(producer: &Producer, topic: &str) -> i64 {
    let delivery = producer.send(Record::to(topic).partition(0).value("v")).await.unwrap();
    delivery.await.unwrap().offset().unwrap()
}

/// Restarts a broker, and waits until every partition has all its replicas in sync.
async fn heal(rig: &Rig, case: &Case, broker: i32) {
    brokers(rig).restart(broker).await.unwrap();
    eventually("the replicas catch up", async || {
        let names = [case.name, "__consumer_offsets", "__transaction_state"];
        let topics = case.admin().describe_topics(names).await;
        let mut partitions = topics.iter().flatten().flat_map(|it| it.partitions());
        topics[0].is_ok() && partitions.all(|it| it.in_sync_replicas().len() == 3)
    })
    .await;
}

#[tokio::test]
async fn keyless_records_avoid_a_leaderless_partition_and_others_wait_for_it() {
    let rig = start().await;
    let case = Case::new(rig.clone(), 2, 1).await;
    let spread = case.add_topic_with("spread", |it| it.partitions(3).replication_factor(1)).await;
    let single = case.add_topic_with("single", |it| it.partitions(1).replication_factor(1)).await;
    let down = case.leader_of(single, 0).await.unwrap();
    let partitions = case.admin().describe_topic(spread).await.unwrap();
    let dead = partitions.partitions().iter().position(|it| it.leader() == Some(down)).unwrap();
    let reader = case.client.consumer().assign_topics([single]);
    let mut reader = reader.auto_offset_reset(OffsetReset::Earliest).build().await.unwrap();
    brokers(&rig).stop(down).await.unwrap();
    eventually("it has no leader", async || case.leader_of(single, 0).await.is_none()).await;

    let client = case.client_called("late").await;
    let producer = client.producer().batch_size(1000).build().await.unwrap();
    for _ in 0..3000 {
        producer.send(Record::to(spread).value(&[0; 100])).await.unwrap();
    }
    producer.flush().await.unwrap();
    let keyless = producer.send(Record::to(single).value("a")).await.unwrap();
    let keyed = producer.send(Record::to(single).key("k").value("b")).await.unwrap();
    sleep(secs(10)).await;
    brokers(&rig).restart(down).await.unwrap();
    tokio::try_join!(keyless, keyed).unwrap();
    assert_eq!(read_all(&mut reader, 2).await, each_of(0..1, 0..2));
    let written = case.samples(spread).await;
    assert!(written.len() == 3000 && written.iter().all(|it| it.partition != dead as i32));
}

#[tokio::test]
async fn too_few_replicas_are_waited_for_and_the_log_says_why() {
    let (rig, log) = (start().await, Log::capture());
    let case = Case::new(rig.clone(), 2, 1).await;
    let case = case.with_client(|it| it.runtime(Handle::current())).await;
    let strict = case.add_topic_with("strict", |it| it.config("min.insync.replicas", "3")).await;
    let producer = case.client.producer().build().await.unwrap();
    write(&producer, strict).await;
    let quiet = log.text();
    for _ in 0..100 {
        write(&producer, strict).await;
    }
    assert_eq!(log.text(), quiet);

    let leader = case.leader_of(strict, 0).await.unwrap();
    brokers(&rig).stop(leader).await.unwrap();
    let recover = async {
        let said = async || log.text().contains("NOT_ENOUGH_REPLICAS");
        eventually("the refusal is logged", said).await;
        brokers(&rig).restart(leader).await.unwrap();
    };
    assert_eq!(tokio::join!(write(&producer, strict), recover).0, 101);
    log.assert_has(&["disconnected", "a write failed"]);
    assert!(producer.metrics().retries() > 0 && case.client.metrics().connections_lost() > 0);
}

#[tokio::test]
async fn a_leader_or_coordinator_that_dies_or_falls_silent_is_replaced() {
    let rig = start().await;
    for (api, silently) in [Api::Produce, Api::OffsetCommit, Api::InitProducerId]
        .into_iter()
        .flat_map(|api| [(api, false), (api, true)])
    {
        println!("the broker that gets {api} is lost; silently: {silently}");
        let case = Case::new(rig.clone(), 2, 1).await;
        let producer = case.transactional().transaction_timeout(secs(600));
        let producer = producer.build_transactional().await.unwrap();
        case.fill(0..1, 1).await;
        let mut consumer = case.member(Protocol::Eager).build().await.unwrap();
        read(&mut consumer, 1).await;
        consumer.commit().await.unwrap();
        let transaction = producer.begin().await.unwrap();
        transaction.send(case.record("a")).await.unwrap().await.unwrap();

        let lost = case.requests(api).pop().unwrap().broker();
        let kafka = brokers(&rig);
        if silently { kafka.pause(lost).await } else { kafka.kill(lost).await }.unwrap();
        transaction.send(case.record("b")).await.unwrap().await.unwrap();
        // A commit that outlasts its call goes on, and can be awaited again.
        while let Err(error) = transaction.commit().await {
            assert!(error.kind() == ErrorKind::Timeout && !error.requires_abort(), "{error}");
        }
        let offsets = read(&mut consumer, 2).await;
        assert_eq!(offsets, each_of(0..1, 1..3));
        consumer.commit().await.unwrap();
        consumer.close().await.unwrap();
        if silently {
            kafka.kill(lost).await.unwrap();
        }
        heal(&rig, &case, lost).await;
        assert_eq!(case.stable_values(case.name).await, ["0", "a", "b"]);
        assert!(case.commits().await[0] >= 3);
    }
}
