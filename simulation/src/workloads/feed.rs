//! Gives a group its input, and waits until the group has committed all of it.

use std::{sync::Arc, time::Duration};

use ottla_testkit::ProducerHistory;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::info;

use super::transactions;
use crate::world::{GROUP, INPUT, World};

/// By then no request that the storm delayed is still on its way.
const STRAGGLERS: Duration = Duration::from_secs(5);
/// Enough for several rebalances, each of which waits for a member that has crashed.
const CATCH_UP: Duration = Duration::from_secs(150);
/// New partitions may stay unseen for this long.
const METADATA_MAX_AGE: Duration = Duration::from_secs(300);

pub(super) async fn run(world: &Arc<World>) {
    let (dice, history) = (&world.dice, world.history.producer("the feed"));
    let directly = async {
        while world.is_stormy() {
            append(world, &history, dice.below(world.partitions(INPUT)));
            dice.pause(world.plan.storm.as_millis() as u64 / 3).await;
        }
    };
    // This adds compressed batches, markers, aborted records and open transactions.
    let in_transactions = async {
        if dice.one_in(5) {
            transactions::run(world, "feed").await;
        }
    };
    tokio::join!(biased; directly, in_transactions);

    sleep_until(world.storm_ends + Duration::from_millis(1)).await;
    if !catches_up(world, &history, STRAGGLERS).await {
        // A commit that arrives late sets the offset back, until there is more to commit.
        let has_grown = world.partitions(INPUT) > world.plan.partitions;
        let limit = CATCH_UP + if has_grown { METADATA_MAX_AGE } else { Duration::ZERO };
        let caught_up = catches_up(world, &history, limit).await;
        let committed = world.cluster.committed_offsets(GROUP);
        assert!(caught_up, "the group is stuck at {committed:?}");
    }
}

/// Writes to each partition, and says whether the group commits that in time.
async fn catches_up(world: &World, history: &ProducerHistory, limit: Duration) -> bool {
    let deadline = Instant::now() + limit;
    let ends: Vec<_> = (0..world.partitions(INPUT)).map(|it| append(world, history, it)).collect();
    while Instant::now() < deadline {
        sleep(Duration::from_millis(250)).await;
        let committed = (0..).map(|it| world.cluster.committed_offset(GROUP, INPUT, it));
        if ends.iter().zip(committed).all(|(end, committed)| committed >= Some(*end)) {
            return true;
        }
    }
    false
}

/// Returns the partition's new end.
fn append(world: &World, history: &ProducerHistory, partition: i32) -> i64 {
    let records: Vec<_> = (0..world.dice.pick(&[1, 2, 6])).map(|_| world.new_record()).collect();
    let first = world.cluster.append(INPUT, partition, records.iter().map(|it| &it.1)).unwrap();
    for ((value, _), offset) in records.iter().zip(first..) {
        history.sent(*value);
        history.written(*value, INPUT, partition, Some(offset));
    }
    let end = first + records.len() as i64;
    info!("{INPUT}-{partition} gets offsets {first}..{end}");
    end
}
