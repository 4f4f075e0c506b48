//! Each record is written once and in order, whatever becomes of its requests.

use ottla::Record;
use ottla_testkit::{Api, Fault};
use support::{mock, values};

#[tokio::test(start_paused = true)]
async fn a_lost_reply_makes_no_duplicate() {
    let (cluster, client) = mock(1).await;
    let producer = client.producer().build().await.unwrap();
    let lost = cluster.inject(Fault::drop_reply().on(Api::Produce).times(1));
    let written = producer.send(Record::to("t").value("a")).await.unwrap().await.unwrap();
    assert_eq!((lost.count(), written.offset()), (1, Some(0)));
    assert_eq!(values(&cluster, "t", 0), ["a"]);
}
