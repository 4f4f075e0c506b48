use std::net::SocketAddr;
use std::time::Duration;

use ottla_testkit::{Api, Fault, MockCluster};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

async fn http(address: SocketAddr, start: &str, body: &str) -> String {
    let (mut socket, length) = (TcpStream::connect(address).await.unwrap(), body.len());
    let request = format!("{start} HTTP/1.0\r\ncontent-length: {length}\r\n\r\n{body}");
    socket.write_all(request.as_bytes()).await.unwrap();
    let mut reply = String::new();
    socket.read_to_string(&mut reply).await.unwrap();
    reply
}

#[tokio::test]
async fn sigterm_finishes_requests_commits_and_leaves_the_group() {
    let cluster = MockCluster::builder().topic("t", 1).listen().await.unwrap();
    let client = cluster.client().build().await.unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let user = async {
        assert!(http(address, "POST /orders", "a").await.contains("201 Created"));
        let handed_out = "ottla_consumer_records_total{consumer=\"billing\"} 1";
        while !http(address, "GET /metrics", "").await.contains(handed_out) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        // The signal comes while the second order waits for the broker.
        let held = cluster.inject(Fault::hold_request().on(Api::Produce));
        let terminate = async {
            held.fired().await;
            let kill = format!("kill -TERM {}", std::process::id());
            assert!(
                std::process::Command::new("sh").args(["-c", &kill]).status().unwrap().success()
            );
            while !cluster.group_members("g").is_empty() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            held.release();
        };
        assert!(
            tokio::join!(http(address, "POST /orders", "b"), terminate).0.contains("201 Created")
        );
    };
    let service = super::serve(client, "t".into(), "g".into(), listener, false);
    let both = tokio::time::timeout(Duration::from_secs(60), async { tokio::join!(service, user) });
    both.await.unwrap().0.unwrap();
    assert_eq!(cluster.records("t", 0).unwrap().len(), 2);
    assert_eq!(cluster.committed_offset("g", "t", 0), Some(1));
}
