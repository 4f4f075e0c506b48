//! Our members join, leave and die.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use ottla::consumer::{Consumer, Event, Revoking};
use ottla::{Client, TopicPartition};
use support::consuming::{Protocol, poll_until};
use support::{eventually, ms, secs, shared_kafka};
use tokio::time::{sleep, timeout};

use super::{PARTITIONS, crowd, member};

const LONG: bool = cfg!(feature = "long");

#[tokio::test]
async fn members_that_join_and_leave_under_load_process_each_record_once() {
    let (kafka, client) = &shared_kafka().await;
    join_all(Protocol::offered_by(kafka).map(|protocol| async move {
        let mut crowd = crowd(client, ms(10)).await;
        let mut members = vec![crowd.join(member(client, &crowd, protocol)).await];
        members.push(crowd.join(member(client, &crowd, protocol)).await);
        let mut rng = fastrand::Rng::with_seed(1);
        for round in 0..if LONG { 50 } else { 8 } {
            members.push(crowd.join(member(client, &crowd, protocol)).await);
            // Every other leave falls somewhere in the rebalance that the join began.
            match round % 2 {
                0 => crowd.settle().await,
                _ => sleep(ms(rng.u64(..600))).await,
            }
            members.swap_remove(rng.usize(..members.len())).leave().await;
        }
        crowd.settle().await;
        crowd.finish().await.assert_exact();
    }))
    .await;
}

#[tokio::test]
async fn members_that_are_killed_under_load_lose_no_record() {
    let (kafka, client) = &shared_kafka().await;
    join_all(Protocol::offered_by(kafka).map(|protocol| async move {
        let mut crowd = crowd(client, ms(10)).await;
        let _survivor = crowd.join(member(client, &crowd, protocol)).await;
        for _ in 0..if LONG { 5 } else { 1 } {
            // When its runtime ends, its sockets close with no commit and no leave.
            let mut runtime = tokio::runtime::Builder::new_multi_thread();
            let runtime = runtime.worker_threads(1).enable_all().build().unwrap();
            let own = Client::builder().bootstrap_servers(kafka.bootstrap_servers());
            let own = own.runtime(runtime.handle().clone()).build().await.unwrap();
            let doomed = member(&own, &crowd, protocol).session_timeout(secs(6));
            let doomed = crowd.join(doomed.auto_commit_interval(ms(300))).await;
            crowd.settle().await;
            sleep(ms(500)).await;
            doomed.kill(|| runtime.shutdown_background()).await;
            crowd.settle().await;
        }
        let verdict = crowd.finish().await;
        verdict.report.assert_clean();
        assert!(verdict.losses >= PARTITIONS as usize / 2);
    }))
    .await;
}

/// Polls until each of `partitions` has given records that are a second newer than this call.
async fn assert_flowing(consumer: &mut Consumer, partitions: Vec<TopicPartition>) {
    let mut goals = BTreeMap::new();
    for partition in partitions {
        goals.insert(partition.partition(), consumer.watermarks(partition).await.unwrap().end + 50);
    }
    let flow = poll_until(consumer, |event| {
        match event {
            Event::Records(records) => records.iter().for_each(|record| {
                goals.retain(|at, goal| *at != record.partition() || *goal > record.offset());
            }),
            Event::Reset(_) => {}
            other => panic!("{other:?}"),
        }
        goals.is_empty().then_some(())
    });
    timeout(secs(60), flow).await.expect("a partition has stopped");
}

/// The next revocation, and the partitions that it leaves.
async fn revocation(consumer: &mut Consumer) -> (Revoking, Vec<TopicPartition>) {
    let pick = |event| if let Event::Revoking(it) = event { Some(it) } else { None };
    let revoking = poll_until(consumer, pick).await;
    let kept = consumer.assignment().into_iter().filter(|it| !revoking.partitions().contains(it));
    let kept = kept.collect();
    (revoking, kept)
}

#[tokio::test]
async fn partitions_that_do_not_move_keep_flowing_while_a_rebalance_is_held_up() {
    let (kafka, client) = &shared_kafka().await;
    let protocols = Protocol::offered_by(kafka).filter(|it| *it != Protocol::Eager);
    join_all(protocols.map(|protocol| async move {
        let crowd = &crowd(client, ms(20)).await;
        let join = || async move {
            member(client, crowd, protocol).subscribe([crowd.topic()]).build().await.unwrap()
        };
        let mut first = join().await;
        poll_until(&mut first, |it| matches!(it, Event::Records(_)).then_some(())).await;
        let mut second = join().await;
        drop(revocation(&mut first).await);
        poll_until(&mut second, |it| matches!(it, Event::Records(_)).then_some(())).await;
        eventually("the shares are even", async || second.assignment().len() == 3).await;

        // The second member releases nothing, so the third's join cannot end.
        let third = join().await;
        let ((released, kept), (held, also_kept)) =
            tokio::join!(revocation(&mut first), revocation(&mut second));
        assert_eq!((kept.len(), also_kept.len()), (2, 2));
        drop(released);
        tokio::join!(assert_flowing(&mut first, kept), assert_flowing(&mut second, also_kept));
        assert!(third.assignment().len() < 2);
        drop(held);
        eventually("the third has its share", async || third.assignment().len() == 2).await;
    }))
    .await;
}
