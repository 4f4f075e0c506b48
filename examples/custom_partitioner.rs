//! Keeps one partition for urgent records, and leaves the others to the keys' hashes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ottla::Record;
use ottla::producer::{KeyHash, PartitionQuery, Partitioner};
use ottla_examples::{Cluster, Result, new_topic};

struct UrgentLane {
    urgent_seen: Arc<AtomicU64>,
}

impl Partitioner for UrgentLane {
    fn partition(&self, query: &PartitionQuery<'_>) -> Option<i32> {
        let lane = query.partition_count() - 1;
        if query.headers().any(|header| header.key() == b"urgent") {
            self.urgent_seen.fetch_add(1, Ordering::Relaxed);
            return Some(lane);
        }
        // `None`, here for a record with no key, leaves the choice to the producer.
        KeyHash::Murmur2.partition(query.key()?, lane)
    }
}

#[tokio::main]
async fn main() -> Result {
    let cluster = Cluster::find_or_start().await?;
    let client = cluster.client().build().await?;
    let topic = new_topic(&client, "tickets", 4).await?;

    let urgent_seen = Arc::new(AtomicU64::new(0));
    let partitioner = UrgentLane { urgent_seen: urgent_seen.clone() };
    let producer = client.producer().partitioner(partitioner).build().await?;

    for (customer, is_urgent) in [("ann", false), ("bo", true), ("cy", false), ("ann", false)] {
        let mut record = Record::to(&topic).key(customer).value("the lamp is broken");
        if is_urgent {
            record = record.header("urgent", "yes");
        }
        let partition = producer.send_and_wait(record).await?.partition();
        println!("{customer} (urgent: {is_urgent}) went to partition {partition}");
        assert_eq!(partition == 3, is_urgent);
    }
    println!("urgent records: {}", urgent_seen.load(Ordering::Relaxed));
    Ok(producer.close().await?)
}
