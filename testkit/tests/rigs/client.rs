//! Ottla's own client against the in-process cluster.

use ottla::admin::NewTopic;
use ottla_testkit::{Api, Fault, MockCluster};

#[tokio::test]
async fn a_client_creates_a_topic_over_tcp() {
    let cluster = MockCluster::builder().brokers(3).listen().await.unwrap();
    let client = cluster.client().build().await.unwrap();
    client.admin().create_topic(NewTopic::new("orders").partitions(2)).await.unwrap();
    assert_eq!([0, 1, 2].map(|index| cluster.leader("orders", index)), [Some(1), Some(2), None]);
}

async fn trace(seed: u64) -> Vec<String> {
    let cluster = MockCluster::builder().brokers(3).seed(seed).in_memory().unwrap();
    cluster.inject(Fault::disconnect().probability(0.3));
    let client = cluster.client().build().await.unwrap();
    for name in ["a", "b", "c", "d", "e"] {
        client.admin().create_topic(NewTopic::new(name)).await.unwrap();
    }
    assert!(cluster.request_count(Api::CreateTopics) >= 5);
    cluster.requests().iter().map(ToString::to_string).collect()
}

#[test]
fn a_seed_gives_the_same_trace_twice() {
    let run = |seed| {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().start_paused(true).build().unwrap().block_on(trace(seed))
    };
    let first = run(1);
    assert!(first.iter().any(|line| line.ends_with("!Disconnect")), "{first:#?}");
    assert_eq!(first, run(1));
    assert_ne!(first, run(2));
}
