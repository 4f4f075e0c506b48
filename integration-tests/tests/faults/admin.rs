//! Admin calls while brokers fail, move and lag.

use ottla::admin::{
    Admin, ElectionType, NewPartitions, NewTopic, OffsetSpec, TransactionFilter, Unread,
};
use ottla::{ErrorKind, OffsetAndMetadata};
use ottla_codec::ResponseError;
use ottla_testkit::{Api, Fault};
use support::{assert_error, mock, ms, refuse, secs};
use tokio::time::Instant;

/// Makes groups that have committed offset 0 in the first `partitions` of `t`.
async fn groups(admin: &Admin, count: usize, partitions: i32) -> Vec<String> {
    let ids = Vec::from_iter((0..count).map(|number| format!("g{number}")));
    for id in &ids {
        let offsets = (0..partitions).map(|index| (("t", index), OffsetAndMetadata::new(0)));
        admin.alter_group_offsets(id, offsets).await.into_iter().for_each(Result::unwrap);
    }
    ids
}

#[tokio::test(start_paused = true)]
async fn the_lag_of_many_groups_takes_a_few_requests_a_broker() {
    let (cluster, client) = mock(6).await;
    let ids = groups(&client.admin(), 300, 6).await;
    cluster.append("t", 4, ["a", "b"]).unwrap();
    let apis = [Api::FindCoordinator, Api::DescribeGroups, Api::OffsetFetch, Api::ListOffsets];
    let before = apis.map(|api| cluster.request_count(api));
    // Another client, since the first one has the coordinators in its cache.
    let admin = cluster.client().build().await.unwrap().admin();
    for _ in 0..2 {
        // Spawned, as the futures must be `Send`.
        let (admin, ids) = (admin.clone(), ids.clone());
        let lags = tokio::spawn(async move { admin.group_lags(&ids).await }).await.unwrap();
        assert!(lags.len() == 300 && lags.iter().all(|lag| lag.as_ref().unwrap().total() == 2));
    }
    let sent = Vec::from_iter(apis.iter().zip(before).map(|(&a, n)| cluster.request_count(a) - n));
    assert_eq!(sent, [2, 6, 6, 12]);
}

#[tokio::test(start_paused = true)]
async fn calls_follow_coordinators_and_leaders_that_move_or_die() {
    let (cluster, client) = mock(3).await;
    let admin = client.admin();
    let ids = groups(&admin, 9, 3).await;
    cluster.append("t", 0, ["a"]).unwrap();
    cluster.move_group_coordinator("g0", cluster.group_coordinator("g0").unwrap() % 3 + 1).unwrap();
    cluster.kill(1).unwrap();
    cluster.inject(refuse(ResponseError::CoordinatorLoadInProgress).on(Api::ListGroups).times(2));
    cluster.inject(refuse(ResponseError::UnknownTopicOrPartition).on(Api::ListOffsets).times(2));
    cluster.inject(Fault::omit().on(Api::ListOffsets).partition("t", 1).skip(2).times(1));
    assert_eq!(admin.list_groups().await.unwrap().len(), 9);
    for lag in admin.group_lags(&ids).await {
        let lags = Vec::from_iter(lag.unwrap().partitions().iter().map(|it| it.lag()));
        assert_eq!(lags, [Some(1), Some(0), Some(0)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_broker_fails_only_its_own_items() {
    let (cluster, client) = mock(3).await;
    cluster.inject(Fault::black_hole().on(Api::ListOffsets).broker(2));
    let ends = client.admin().list_offsets((0..3).map(|p| (("t", p), OffsetSpec::Latest))).await;
    assert_eq!(Vec::from_iter(ends.iter().map(Result::is_ok)), [true, false, true]);
    let words = ["partition 1", "default.api.timeout.ms", "broker 2"];
    assert_error(ends[1].as_ref().unwrap_err(), ErrorKind::Timeout, &words);
}

#[tokio::test(start_paused = true)]
async fn a_leaderless_partition_has_no_lag_and_says_why() {
    let (cluster, client) = mock(2).await;
    groups(&client.admin(), 1, 2).await;
    cluster.remove_leader("t", 1).unwrap();
    let lag = client.admin().group_lag("g0").await.unwrap();
    assert_eq!(Vec::from_iter(lag.partitions().iter().map(|it| it.lag())), [Some(0), None]);
    assert_error(lag.partitions()[1].error().unwrap(), ErrorKind::Timeout, &["LEADER_NOT_AVAIL"]);
}

#[tokio::test(start_paused = true)]
async fn creating_a_topic_waits_for_a_lagging_broker_but_not_for_ever() {
    let (cluster, client) = mock(1).await;
    let admin = client.admin();
    cluster.freeze_metadata(2).unwrap();
    let start = Instant::now();
    admin.create_topic(NewTopic::new("a")).await.unwrap();
    assert!((secs(60)..secs(61)).contains(&start.elapsed()));

    let thaw = async {
        tokio::time::sleep(secs(20)).await;
        cluster.thaw_metadata(2).unwrap();
    };
    let start = Instant::now();
    tokio::join!(admin.create_topic(NewTopic::new("b")), thaw).0.unwrap();
    assert!((secs(20)..secs(21)).contains(&start.elapsed()));
}

#[tokio::test(start_paused = true)]
async fn a_change_waits_only_briefly_for_a_silent_broker() {
    let (cluster, client) = mock(1).await;
    cluster.pause(3).unwrap();
    let start = Instant::now();
    client.admin().create_topic(NewTopic::new("a")).await.unwrap();
    assert!(start.elapsed() < secs(6));
}

#[tokio::test(start_paused = true)]
async fn a_deletion_does_not_wait_for_a_topic_that_is_made_anew() {
    let (cluster, client) = mock(1).await;
    let (admin, start) = (client.admin(), Instant::now());
    let reply = cluster.inject(Fault::hold_reply().on(Api::DeleteTopics));
    let recreate = async {
        reply.fired().await;
        cluster.create_topic("t", 1).unwrap();
        reply.release();
    };
    tokio::join!(admin.delete_topic("t"), recreate).0.unwrap();
    assert!(start.elapsed() < secs(1));
}

#[tokio::test(start_paused = true)]
async fn a_topic_with_a_passing_error_is_listed_once_that_has_passed() {
    let (cluster, client) = mock(3).await;
    cluster.create_topic("u", 1).unwrap();
    let leaderless = refuse(ResponseError::LeaderNotAvailable).topic("t");
    for fault in [leaderless, Fault::omit().partition("t", 1)] {
        cluster.inject(fault.on(Api::Metadata).times(2));
        let topics = client.admin().list_topics().await.unwrap();
        let sizes = Vec::from_iter(topics.iter().map(|it| (it.name(), it.partitions().len())));
        assert_eq!(sizes, [("t", 3), ("u", 1)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_topic_with_a_lasting_error_fails_the_list_but_only_its_own_description() {
    let (cluster, client) = mock(1).await;
    cluster.create_topic("u", 1).unwrap();
    cluster.inject(refuse(ResponseError::LeaderNotAvailable).on(Api::Metadata).topic("t"));
    let (admin, words) = (client.admin(), [r#"topic "t""#, "LEADER_NOT_AVAILABLE"]);
    assert_error(&admin.list_topics().await.unwrap_err(), ErrorKind::Timeout, &words);
    let described = admin.describe_topics(["t", "u"]).await;
    assert_error(described[0].as_ref().unwrap_err(), ErrorKind::Timeout, &words);
    assert_eq!(described[1].as_ref().unwrap().name(), "u");
}

#[tokio::test(start_paused = true)]
async fn groups_are_not_listed_while_some_have_no_coordinator() {
    let (cluster, client) = mock(1).await;
    cluster.create_topic("__consumer_offsets", 2).unwrap();
    cluster.remove_leader("__consumer_offsets", 1).unwrap();
    let error = client.admin().list_groups().await.unwrap_err();
    assert_error(&error, ErrorKind::Timeout, &["__consumer_offsets", "partition 1"]);
}

#[tokio::test(start_paused = true)]
async fn a_request_holds_no_more_partitions_than_a_controller_takes() {
    let (cluster, client) = mock(1).await;
    let (admin, names) = (client.admin(), Vec::from_iter((0..50).map(|it| format!("t{it}"))));
    let results =
        admin.create_topics(names.iter().map(|it| NewTopic::new(it).partitions(256))).await;
    assert!(results.iter().all(Result::is_ok));
    assert_eq!(cluster.request_count(Api::CreateTopics), 2);
    let results = admin.create_partitions(names.iter().map(|it| (it, 500))).await;
    assert!(results.iter().all(Result::is_ok));
    assert_eq!(cluster.request_count(Api::CreatePartitions), 3);
}

#[tokio::test(start_paused = true)]
async fn a_limit_covers_all_steps_of_a_call_and_may_exceed_the_api_timeout() {
    let (cluster, client) = mock(1).await;
    let admin = client.admin();
    groups(&admin, 1, 1).await;
    cluster.inject(Fault::delay_reply(secs(2)).on(Api::OffsetFetch));
    cluster.inject(refuse(ResponseError::OffsetNotAvailable).on(Api::ListOffsets));
    for limit in [secs(3), secs(100)] {
        let start = Instant::now();
        let lag = admin.within(limit).group_lag("g0").await.unwrap();
        assert!((limit..limit + ms(10)).contains(&start.elapsed()));
        let words = [&*format!("within {limit:?}"), "OFFSET_NOT_AVAILABLE"];
        assert_error(lag.partitions()[0].error().unwrap(), ErrorKind::Timeout, &words);
    }
    admin.within(std::time::Duration::MAX).list_topics().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_has_passed_lets_no_change_out() {
    let (cluster, client) = mock(1).await;
    let late = client.admin().within(secs(1));
    late.create_topic(NewTopic::new("a")).await.unwrap();
    tokio::time::sleep(secs(1)).await;
    let error = late.create_topic(NewTopic::new("b")).await.unwrap_err();
    assert_error(&error, ErrorKind::Timeout, &["Admin::within"]);
    assert_eq!(cluster.request_count(Api::CreateTopics), 1);
}

#[tokio::test(start_paused = true)]
async fn replicas_and_ids_that_no_broker_would_take_are_refused_at_once() {
    let (_cluster, client) = mock(1).await;
    let admin = client.admin();
    let refuses = |mut results: Vec<ottla::Result<()>>, cause| {
        assert_error(&results.remove(0).unwrap_err(), ErrorKind::Config, &[cause]);
    };
    for (replicas, cause) in
        [(vec![], "at least one"), (vec![1, 1], "twice"), (vec![-1], "negative")]
    {
        let topic = NewTopic::new("a").replica_assignment([replicas.clone()]);
        refuses(admin.create_topics([topic]).await, cause);
        let growth = NewPartitions::new("t", 2).replica_assignment([replicas.clone()]);
        refuses(admin.create_partitions([growth]).await, cause);
        refuses(admin.alter_partition_reassignments([(("t", 0), replicas)]).await, cause);
    }
    let both = NewTopic::new("a").partitions(1).replica_assignment([[1]]);
    refuses(admin.create_topics([both]).await, "neither");
    refuses(admin.fence_producers([""]).await, "transactional.id is empty");
    refuses(admin.remove_static_members("g", [""]).await, "group.instance.id is empty");
}

#[tokio::test(start_paused = true)]
async fn the_calls_for_replicas_and_transactions_can_be_spawned() {
    let (_cluster, client) = mock(1).await;
    let (admin, at) = (client.admin(), ("t", 0));
    let calls = tokio::spawn(async move {
        [
            admin.alter_partition_reassignments([(at, [1])]).await.remove(0).unwrap_err(),
            admin.elect_leaders(ElectionType::Preferred, [at]).await.remove(0).unwrap_err(),
            admin.describe_log_dirs_for([1], [at]).await.remove(0).unwrap_err(),
            admin.list_transactions(TransactionFilter::all()).await.unwrap_err(),
            admin.find_hanging_transactions([at], secs(0)).await.remove(0).unwrap_err(),
            admin.abort_transaction(at, 0).await.unwrap_err(),
        ]
    });
    // The in-process cluster has none of these requests.
    assert_eq!(calls.await.unwrap().map(|it| it.kind()), [ErrorKind::Unsupported; 6]);
}

#[tokio::test(start_paused = true)]
async fn refused_access_is_not_retried() {
    let (cluster, client) = mock(1).await;
    let fault =
        cluster.inject(refuse(ResponseError::GroupAuthorizationFailed).on(Api::OffsetFetch));
    let error = client.admin().list_group_offsets(["g\n"]).await.remove(0).unwrap_err();
    assert_error(&error, ErrorKind::Authorization, &[r#"group "g\n""#]);
    assert_eq!(fault.count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_tail_that_compaction_emptied_has_nothing_unread() {
    let (cluster, client) = mock(1).await;
    cluster.append("t", 0, ["a"]).unwrap();
    cluster.append("t", 0, ["b", "c"]).unwrap();
    cluster.compact_batches("t", 0, [1, 2]).unwrap();
    let unread = client.admin().first_unread([(("t", 0), 1)]).await.remove(0).unwrap();
    assert_eq!(unread, Unread::Nothing);
}
