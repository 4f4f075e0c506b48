use super::*;
use crate::cluster::LeaderHint;
use crate::config::ClientBuilder;
use crate::net::Broker;

/// Routes that use all of `topics`, of which the sender has been told.
fn synced(topics: Vec<Topic>) -> Routes {
    let builder = ClientBuilder::default().bootstrap_servers("127.0.0.1:1");
    let (context, _) = builder.runtime(tokio::runtime::Handle::current()).into_parts().unwrap();
    let cluster = Cluster::offline(context);
    cluster.set_snapshot(Snapshot::of(topics.clone()));
    let routes = Routes::new(cluster.clone(), Budget::new(1 << 20, 1 << 10));
    topics.iter().for_each(|topic| routes.add(topic, cluster.watch_topic(topic.name.clone())));
    let partitions: usize = topics.iter().map(|topic| topic.partitions.len()).sum();
    assert_eq!(routes.sync().1.leaders.len(), partitions);
    routes
}

/// The sender takes one step for each of these, and touches no other partition.
fn steps(routes: &Routes) -> Vec<(TopicPartition, Option<i32>)> {
    let leaders = routes.sync().1.leaders.into_iter();
    leaders.map(|(queue, leader)| (queue.partition.clone(), leader.map(|it| it.id))).collect()
}

#[tokio::test]
async fn the_senders_work_does_not_grow_with_untouched_partitions() {
    for size in [2, 5000] {
        let topics = || vec![Topic::healthy("a", size), Topic::healthy("b", size)];
        let routes = synced(topics());
        routes.cluster.set_snapshot(Snapshot::of(topics()));
        assert_eq!(steps(&routes), []);

        let hint = LeaderHint { partition: ("a", 1).into(), leader: 2, leader_epoch: 1 };
        routes.cluster.hint_leaders(&[hint], Vec::from_iter(Broker::from_wire(2, "h", 2, None)));
        assert_eq!(steps(&routes), [(("a", 1).into(), Some(2))]);
        assert_eq!(steps(&routes), []);
    }
}

#[tokio::test]
async fn a_topic_that_grows_gets_queues_and_leaders() {
    let routes = synced(vec![Topic::healthy("a", 1), Topic::healthy("b", 1)]);
    routes.cluster.set_snapshot(Snapshot::of([Topic::healthy("a", 2), Topic::healthy("b", 1)]));
    assert_eq!(steps(&routes), [0, 1].map(|index| (("a", index).into(), Some(1))));
    assert_eq!(routes.table()["a"].queues.len(), 2);
}

#[tokio::test]
async fn a_missing_partition_is_reported_although_nothing_changes() {
    let routes = synced(vec![Topic::healthy("a", 2)]);
    routes.table()["a"].queues[1].backlog.store(1, Relaxed);
    routes.cluster.set_snapshot(Snapshot::of([Topic::healthy("a", 1)]));
    for _ in 0..2 {
        assert_eq!(Vec::from_iter(routes.sync().1.missing.iter().map(|it| it.first)), [1]);
    }
}

#[tokio::test]
async fn only_a_topic_without_use_or_backlog_goes_idle() {
    let routes = synced(["used", "waiting", "idle"].map(|name| Topic::healthy(name, 2)).into());
    routes.table()["waiting"].queues[1].backlog.store(1, Relaxed);
    let check = || routes.retire_idle(2, |queue_id| queue_id == 1);
    assert_eq!([check(), check(), check()], [vec![], vec![], vec![("idle".into(), vec![4, 5])]]);
    assert!(!routes.table().contains_key("idle"));
    assert_eq!(check(), []);
}

#[tokio::test]
async fn a_send_that_raced_with_retirement_is_in_the_queue_that_comes_back() {
    let routes = synced(vec![Topic::healthy("a", 1)]);
    let lent = routes.lend();
    assert_eq!(routes.retire_idle(0, |_| false).len(), 1);
    let queue = &lent.get("a").unwrap().queues[0];
    queue.backlog.store(1, Relaxed);
    routes.watch_again(&queue.partition.topic);
    assert_eq!(steps(&routes), [(("a", 0).into(), Some(1))]);
    assert!(Arc::ptr_eq(queue, &routes.table()["a"].queues[0]));
}
