//! Producing and consuming.

use ottla::Record;
use ottla::producer::Acks;
use support::{CODECS, Sample, assert_same, ms, numbers, read_to_end, write_samples};

use super::server::{PARTITIONS, Server};

pub(super) async fn every_codec_carries_every_field(server: &Server) {
    let samples = Sample::varied();
    for (compression, name) in CODECS {
        let topic = server.topic().await;
        write_samples(server.client.producer(), compression, &topic, &samples).await;
        assert_same(name, &read_to_end(server.client.consumer(), &topic).await, &samples);
    }
}

/// librdkafka's mock answers under `acks=0` too.
pub(super) async fn no_record_is_lost_under_any_acks(server: &Server) {
    for acks in [Acks::None, Acks::Leader, Acks::All] {
        let topic = server.topic().await;
        let producer = server.client.producer().acks(acks).enable_idempotence(acks == Acks::All);
        let producer = producer.batch_size(500).linger(ms(0)).build().await.unwrap();
        let values = numbers(0..1000 * PARTITIONS as usize);
        for (number, value) in (0..).zip(&values) {
            producer.send(Record::to(&topic).partition(number / 1000).value(value)).await.unwrap();
        }
        producer.close().await.unwrap();
        let read = read_to_end(server.client.consumer(), &topic).await;
        assert_eq!(Vec::from_iter(read.iter().map(Sample::text)), values, "{acks:?}");
    }
    assert_eq!(server.client.metrics().connections_lost(), 0);
}
