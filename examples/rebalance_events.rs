//! What a member sees while another joins its group and leaves again.

use std::time::Duration;

use ottla::consumer::assignor::CooperativeSticky;
use ottla::consumer::{Consumer, Event};
use ottla_examples::{Cluster, Result, new_topic, unique};

#[tokio::main]
async fn main() -> Result {
    let cluster = Cluster::find_or_start().await?;
    let client = cluster.client().build().await?;
    let settings = client
        .consumer()
        .group(unique("billing"))
        .subscribe([new_topic(&client, "orders", 4).await?])
        // Only the partitions that move are revoked.
        .assignor(CooperativeSticky)
        .heartbeat_interval(Duration::from_millis(500));

    let mut first = settings.clone().build().await?;
    show_events("first", &mut first, 4).await?;

    println!("a second member joins");
    let mut second = settings.build().await?;
    tokio::try_join!(show_events("first", &mut first, 2), show_events("second", &mut second, 2))?;

    println!("the second member leaves");
    second.close().await?;
    show_events("first", &mut first, 4).await?;
    Ok(first.close().await?)
}

/// Polls until the member has been told that it owns `share` partitions.
async fn show_events(name: &str, consumer: &mut Consumer, share: usize) -> Result {
    loop {
        let owned = match consumer.poll().await? {
            Event::Assigned(assigned) => {
                println!("  {name} gains {:?}", assigned.partitions());
                consumer.assignment().len()
            }
            Event::Revoking(revoking) => {
                // The place to flush state that belongs to these partitions. The group waits.
                println!("  {name} gives up {:?}", revoking.partitions());
                let kept = consumer.assignment().len() - revoking.partitions().len();
                // Dropping the event would commit too, but hide the result.
                revoking.commit().await?;
                kept
            }
            Event::Lost(lost) => {
                // Too late to commit: only discard their state.
                println!("  {name}: {lost}");
                0
            }
            _ => continue,
        };
        if owned == share {
            return Ok(());
        }
    }
}
