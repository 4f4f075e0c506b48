//! Transactions.

use ottla::consumer::Records;
use ottla::producer::{Transaction, TransactionalProducer};
use ottla::{ErrorKind, ExactlyOnce, Record};
use support::consuming::{Protocol, write_keyed};
use support::{Sample, read_to_end, unique};

use super::server::Server;

async fn producer(server: &Server, id: &str) -> TransactionalProducer {
    server.client.producer().transactional_id(id).build_transactional().await.unwrap()
}

/// Opens a transaction that has `value` in two partitions.
async fn write(producer: &TransactionalProducer, topic: &str, value: &str) -> Transaction {
    let transaction = producer.begin().await.unwrap();
    for partition in 0..2 {
        let record = Record::to(topic).partition(partition).value(value);
        transaction.send(record).await.unwrap().await.unwrap();
    }
    transaction
}

async fn values(server: &Server, topic: &str) -> Vec<String> {
    let reader = server.client.consumer().check_crcs(server.gives_markers_a_crc());
    read_to_end(reader, topic).await.iter().map(Sample::text).collect()
}

pub(super) async fn committed_records_are_read(server: &Server) {
    let (topic, producer) = (server.topic().await, producer(server, &unique("id")).await);
    for value in ["a", "b", "c"] {
        write(&producer, &topic, value).await.commit().await.unwrap();
    }
    producer.close().await.unwrap();
    assert_eq!(values(server, &topic).await, ["a", "b", "c"].repeat(2));
}

pub(super) async fn aborted_records_are_hidden_and_a_successor_fences(server: &Server) {
    let (topic, old) = (server.topic().await, producer(server, "id").await);
    write(&old, &topic, "aborted").await.abort().await.unwrap();
    write(&old, &topic, "old").await.commit().await.unwrap();
    let open = write(&old, &topic, "zombie").await;
    let new = producer(server, "id").await;
    let error = open.commit().await.unwrap_err();
    assert!(error.is_fatal() && error.kind() == ErrorKind::Fenced, "{error}");
    write(&new, &topic, "new").await.commit().await.unwrap();
    assert_eq!(values(server, &topic).await, ["old", "new"].repeat(2));
}

pub(super) async fn a_processor_copies_each_record_once(server: &Server) {
    let (input, output) = (server.topic().await, server.topic().await);
    // The second run starts from the offsets that the first has committed.
    for _ in 0..2 {
        write_keyed(&server.client, &input, 100, 100).await;
        let consumer = Protocol::Eager.member(&server.client, "group").subscribe([&input]);
        let consumer = consumer.stop_at_end(true).max_poll_records(10).build().await.unwrap();
        let mut processor = ExactlyOnce::new(consumer, producer(server, "id").await).unwrap();
        let copy = async |records: &Records, to: &Transaction| {
            for record in records {
                to.send(Record::to(&output).nullable_value(record.value())).await?;
            }
            Ok::<_, ottla::Error>(())
        };
        processor.run(copy).await.unwrap();
        processor.close().await.unwrap();
    }
    let (mut copied, mut expected) = (values(server, &output).await, values(server, &input).await);
    copied.sort();
    expected.sort();
    assert_eq!((copied.len(), copied), (200, expected));
}
