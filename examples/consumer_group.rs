//! The plain poll loop: two members share a topic, and offsets are committed in the background.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use ottla::consumer::{Event, OffsetReset};
use ottla::{Client, Result};
use ottla_examples::{Cluster, new_orders, unique};

const ORDERS: usize = 10_000;
static READ: AtomicUsize = AtomicUsize::new(0);

#[tokio::main]
async fn main() -> ottla_examples::Result {
    let cluster = Cluster::find_or_start().await?;
    let client = cluster.client().build().await?;
    let (topic, group) = (new_orders(&client, 4, ORDERS).await?, unique("billing"));
    tokio::try_join!(member("a", &client, &group, &topic), member("b", &client, &group, &topic))?;
    Ok(())
}

async fn member(name: &str, client: &Client, group: &str, topic: &str) -> Result<()> {
    let mut consumer = client
        .consumer()
        .group(group)
        .subscribe([topic])
        .auto_offset_reset(OffsetReset::Earliest)
        .build()
        .await?;
    let (mut count, mut bytes) = (0, 0);
    // A service would loop for ever. Dropping a poll, as this timeout does, loses nothing.
    while READ.load(Relaxed) < ORDERS {
        let Ok(event) = tokio::time::timeout(Duration::from_secs(1), consumer.poll()).await else {
            continue;
        };
        // It is correct to ignore the other events.
        if let Event::Records(records) = event? {
            for record in &records {
                bytes += record.value().map_or(0, <[u8]>::len);
            }
            count += records.len();
            READ.fetch_add(records.len(), Relaxed);
        }
    }
    println!("member {name} read {count} records with {bytes} bytes of values");
    // The next poll would have marked the last records as processed. A commit does so too.
    consumer.commit().await?;
    consumer.close().await
}
