//! An operator who adds partitions, deletes records, and deletes topics and makes them again.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};
use tracing::info;

use crate::{
    plan::Mischief::{AddsPartitions, DeletesRecords, RemakesTopics},
    world::World,
};

/// Longer than a request is on its way when there is no fault.
const SHORTEST_ABSENCE: Duration = Duration::from_millis(30);

/// Ends about when the storm does, and leaves every topic in place.
pub(super) async fn run(world: &World) {
    let (dice, plan) = (&world.dice, &world.plan);
    let mut deeds = vec![AddsPartitions, DeletesRecords, RemakesTopics];
    deeds.retain(|deed| plan.has(*deed));
    let count = deeds.len() as u64 * dice.pick(&[1, 1, 3]);
    for _ in 0..count {
        let longest = plan.storm.as_millis() as u64 / count;
        wait(world, Duration::from_millis(dice.number(0..longest))).await;
        let Some((topic, partition)) = world.any_input_partition() else { continue };
        maybe_fill(world, topic);
        match dice.pick(&deeds) {
            AddsPartitions => {
                let partitions = world.partitions(topic) + 1;
                info!("{topic} now has {partitions} partitions");
                world.cluster.create_partitions(topic, partitions).unwrap();
                world.append(topic, partitions - 1);
            }
            DeletesRecords => world.delete_records(topic, partition),
            _ => remake(world, topic).await,
        }
    }
}

async fn remake(world: &World, topic: &'static str) {
    let dice = &world.dice;
    let partitions = if dice.one_in(2) { world.partitions(topic) } else { 1 + dice.below(4) };
    // Consumers get time to fetch a backlog, or to work it off.
    wait(world, dice.time(1000)).await;
    world.delete_topic(topic);
    sleep(SHORTEST_ABSENCE).await;
    wait(world, dice.time(6000)).await;
    info!("{topic} is made again with {partitions} partitions");
    world.cluster.create_topic(topic, partitions).unwrap();
    maybe_fill(world, topic);
}

/// Gives consumers a backlog. In a new topic, it also makes their old offsets look valid.
fn maybe_fill(world: &World, topic: &str) {
    let batches = world.dice.pick(&[0, 0, 2, 10]);
    for partition in 0..world.partitions(topic) {
        (0..batches).for_each(|_| _ = world.append(topic, partition));
    }
}

async fn wait(world: &World, time: Duration) {
    sleep_until(world.storm_ends.min(Instant::now() + time)).await;
}
