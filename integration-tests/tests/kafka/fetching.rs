//! Logs that the cleaner has compacted, and a broker with no room for fetch sessions.

use ottla::Record;
use ottla_testkit::Kafka;
use support::consuming::{each_of, read_all};
use support::{Case, Rig, eventually, ms};
use tokio::time::sleep;

#[tokio::test]
async fn the_position_passes_what_compaction_has_emptied_or_cut() {
    let rig = Rig::real(Kafka::builder().config("log.cleaner.backoff.ms", 100)).await;
    let case = Case::new(rig, 2, 1).await;
    let topic = case.add_topic_with("compacted", |it| {
        let it = it.config("cleanup.policy", "compact").config("segment.ms", "100");
        it.config("min.cleanable.dirty.ratio", "0")
    });
    let topic = topic.await;
    // The cleaner keeps each producer's last batch, even when it is empty.
    for keys in ["abc", "def", "ghi", "adefi", "z"] {
        let producer = case.client.producer().linger(ms(60_000)).build().await.unwrap();
        for key in keys.as_bytes().chunks(1) {
            producer.send(Record::to(topic).key(key).value("v")).await.unwrap();
        }
        producer.close().await.unwrap();
        sleep(ms(300)).await;
    }
    eventually("the log is compacted", async || case.samples(topic).await.len() == 10).await;
    for bytes in [1, 1 << 20] {
        let reader = case.client.consumer().assign_topics([topic]).max_partition_fetch_bytes(bytes);
        let mut reader = reader.build().await.unwrap();
        reader.seek((topic, 0), 0).unwrap();
        assert_eq!(read_all(&mut reader, 10).await[&0], [1, 2, 6, 7, 9, 10, 11, 12, 13, 14]);
        for (from, first) in [(3, 6), (8, 9)] {
            reader.seek((topic, 0), from).unwrap();
            assert_eq!(read_all(&mut reader, 1).await[&0][0], first);
        }
    }
}

#[tokio::test]
async fn consumers_that_get_no_fetch_session_miss_nothing() {
    let kafka = Kafka::builder().config("max.incremental.fetch.session.cache.slots", 0);
    let case = Case::new(Rig::real(kafka).await, 2, 4).await;
    let mut consumer = case.reader().build().await.unwrap();
    for round in 0..3 {
        consumer.pause([(case.name, 3)]).unwrap();
        case.fill(0..4, 2).await;
        assert_eq!(read_all(&mut consumer, 6).await, each_of(0..3, round * 2..round * 2 + 2));
        consumer.resume([(case.name, 3)]).unwrap();
        assert_eq!(read_all(&mut consumer, 2).await, each_of(3..4, round * 2..round * 2 + 2));
    }
}
