//! Members come and go at random moments, under load.

use ottla_codec::ResponseError as E;
use ottla_testkit::{Api, Fault};
use support::consuming::Protocol;
use support::crowd::{Crowd, Verdict};
use support::{ms, refuse};
use tokio::time::sleep;

use super::heartbeat;

const SEEDS: u64 = if cfg!(feature = "long") { 100 } else { 4 };

async fn churn(protocol: Protocol, seed: u64, faults: Vec<Fault>) -> Verdict {
    println!("seed {seed}");
    let cluster = support::mock_builder().brokers(3).seed(seed).topic("t", 6).in_memory().unwrap();
    let client = cluster.client().build().await.unwrap();
    let mut crowd = Crowd::feed(&client, "t", 6, ms(400)).await;
    let faults = Vec::from_iter(faults.into_iter().map(|fault| cluster.inject(fault)));
    let (mut rng, mut members) = (fastrand::Rng::with_seed(seed), Vec::new());
    for _ in 0..25 {
        if members.len() < rng.usize(2..6) {
            members.push(crowd.join(protocol.member(&client, "g")).await);
        } else {
            members.swap_remove(rng.usize(..members.len())).leave().await;
        }
        sleep(ms(rng.choice([0, 20, 300, 3000, 6000]).unwrap())).await;
    }
    // Each fires by chance, so a seed may miss one of them.
    assert!(faults.iter().map(|it| it.may_not_fire().count()).sum::<u64>() > 0, "no fault fired");
    cluster.clear_faults();
    crowd.settle().await;
    crowd.finish().await
}

#[tokio::test(start_paused = true)]
async fn over_a_slow_network_each_record_is_processed_once() {
    for (protocol, seed) in
        Protocol::ALL.into_iter().flat_map(|it| (0..SEEDS).map(move |n| (it, n)))
    {
        let slow = [Fault::delay_request(ms(90)), Fault::delay_reply(ms(170))];
        churn(protocol, seed, slow.map(|it| it.probability(0.3)).into()).await.assert_exact();
    }
}

#[tokio::test(start_paused = true)]
async fn with_lost_replies_and_refusals_no_record_is_lost_and_none_has_two_owners() {
    for (protocol, seed) in
        Protocol::ALL.into_iter().flat_map(|it| (0..SEEDS).map(move |n| (it, n)))
    {
        let apis = [Api::JoinGroup, Api::SyncGroup, Api::OffsetCommit, Api::OffsetFetch];
        let faults =
            [Fault::drop_reply(), Fault::disconnect(), refuse(E::NotCoordinator)].map(|it| {
                apis.into_iter().fold(it.on(heartbeat(protocol)), Fault::on).probability(0.04)
            });
        churn(protocol, seed, faults.into()).await.report.assert_clean();
    }
}
