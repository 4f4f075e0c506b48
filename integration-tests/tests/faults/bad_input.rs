//! Mistakes give a quick error that names the cause.

use ottla::producer::Acks;
use ottla::{Client, ErrorKind, Record};
use ottla_testkit::Api;
use support::{assert_error, mock, ms, secs, values};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket};
use tokio::time::Instant;

/// The error of a client whose bootstrap server answers each connection with `reply`.
async fn error_from_a_server_that_says(reply: &'static [u8]) -> ottla::Error {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let serve = async {
        loop {
            let (mut socket, _) = listener.accept().await.unwrap();
            let _ = socket.read(&mut [0; 1024]).await;
            let _ = socket.write_all(reply).await;
        }
    };
    // With a timeout this long, only an error that does not wait for it ends the test.
    let connect = Client::builder().bootstrap_servers(address).bootstrap_timeout(secs(3600));
    tokio::select! {
        connected = connect.build() => connected.unwrap_err(),
        never = serve => never,
    }
}

#[tokio::test]
async fn a_port_that_speaks_http_is_named_as_such() {
    let error = error_from_a_server_that_says(b"HTTP/1.1 400 Bad Request\r\n\r\n").await;
    assert_error(&error, ErrorKind::Protocol, &["HTTP", "127.0.0.1"]);
}

#[tokio::test]
async fn a_port_that_speaks_tls_is_named_as_such() {
    let alert = &[0x15, 0x03, 0x03, 0x00, 0x02, 0x02, 0x50];
    let error = error_from_a_server_that_says(alert).await;
    assert!(error.to_string().contains("TLS"), "{error}");
}

#[tokio::test]
async fn an_unreachable_address_is_named_with_the_reason() {
    // Bound but not listening, so that nothing else can take the port.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    let builder = Client::builder().bootstrap_servers(&address).bootstrap_timeout(ms(1500));
    assert_error(&builder.build().await.unwrap_err(), ErrorKind::Timeout, &[&address, "refused"]);
}

#[tokio::test]
async fn a_malformed_address_is_refused_before_any_dialling() {
    for servers in ["", "127.0.0.1:port", "127.0.0.1:99999"] {
        let error = Client::connect(servers).await.unwrap_err();
        assert_error(&error, ErrorKind::Config, &["bootstrap.servers"]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_unknown_topic_is_named_and_not_created() {
    let (cluster, client) = mock(1).await;
    let producer = client.producer().build().await.unwrap();
    let start = Instant::now();
    let error = producer.send(Record::to("ordres")).await.unwrap_err();
    assert_error(&error, ErrorKind::UnknownTopic, &["ordres"]);
    assert!(start.elapsed() < secs(7) && !error.may_be_written(), "{:?}", start.elapsed());
    assert!(cluster.records("ordres", 0).is_err());
}

#[tokio::test(start_paused = true)]
async fn a_bad_record_is_refused_at_once_and_alone() {
    let (cluster, client) = mock(1).await;
    let producer = client.producer().max_request_size(10_000).build().await.unwrap();
    let (large, long_name) = (vec![0; 10_000], "n".repeat(250));
    let cases = [
        (Record::to("t").value(&large), ErrorKind::RecordTooLarge, "max.request.size"),
        (Record::to("t").timestamp(-5), ErrorKind::Config, "timestamp"),
        (Record::to("t").partition(-1), ErrorKind::UnknownPartition, "-1"),
        (Record::to("two words"), ErrorKind::InvalidTopic, "two words"),
        (Record::to(""), ErrorKind::InvalidTopic, "empty"),
        (Record::to(&long_name), ErrorKind::InvalidTopic, "249"),
    ];
    let start = Instant::now();
    for (record, kind, word) in cases {
        assert_error(&producer.send(record).await.unwrap_err(), kind, &[word]);
    }
    assert!(start.elapsed() < ms(200), "{:?}", start.elapsed());
    producer.send(Record::to("t").value("fine")).await.unwrap();
    producer.close().await.unwrap();
    assert_eq!(values(&cluster, "t", 0), ["fine"]);
}

#[tokio::test(start_paused = true)]
async fn weaker_acks_conflict_with_idempotence_that_was_asked_for() {
    let (cluster, client) = mock(1).await;
    for acks in [Acks::None, Acks::Leader] {
        let error =
            client.producer().enable_idempotence(true).acks(acks).build().await.unwrap_err();
        assert_error(&error, ErrorKind::Config, &["acks", "enable.idempotence=false"]);
    }
    assert_eq!(cluster.request_count(Api::InitProducerId), 0);
}

#[tokio::test(start_paused = true)]
async fn a_record_with_more_headers_than_a_consumer_reads_is_refused() {
    let (_cluster, client) = mock(1).await;
    let producer = client.producer().max_request_size(8 << 20).build().await.unwrap();
    let headers = std::iter::repeat_n(ottla::Header::new("", None), (1 << 20) + 1);
    let error = producer.send(Record::to("t").headers(headers)).await.unwrap_err();
    assert_error(&error, ErrorKind::RecordTooLarge, &["1048577 headers"]);
}
