//! Admin calls while brokers fail, move and lag.

use ottla::admin::{Admin, NewTopic, OffsetSpec, Unread};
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
    assert!((secs(2)..secs(3)).contains(&start.elapsed()));

    let thaw = async {
        tokio::time::sleep(ms(300)).await;
        cluster.thaw_metadata(2).unwrap();
    };
    let start = Instant::now();
    tokio::join!(admin.create_topic(NewTopic::new("b")), thaw).0.unwrap();
    assert!(start.elapsed() < secs(1));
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
