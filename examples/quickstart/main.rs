//! Writes 100,000 keyed records, reads them back through a group, checks them and commits.
//!
//! `cargo quickstart` builds it without optimization, so it says nothing of speed.

use ottla::consumer::{Event, OffsetReset};
use ottla::{Client, Record};
use ottla_examples::{Cluster, Result, new_topic, unique};

const RECORDS: usize = 100_000;
const KEYS: usize = 1000;

#[tokio::main]
async fn main() -> Result {
    let cluster = Cluster::find_or_start().await?;
    let client = Client::connect(cluster.bootstrap_servers()).await?;
    let topic = new_topic(&client, "quickstart", 6).await?;
    write(&client, &topic).await?;
    read(&client, &topic).await
}

async fn write(client: &Client, topic: &str) -> Result {
    let producer = client.producer().build().await?;
    for number in 0..RECORDS {
        let (key, value) = ((number % KEYS).to_string(), format!("{number:0100}"));
        producer.send(Record::to(topic).key(&key).value(&value)).await?;
    }
    // This waits for every record, and fails if any did.
    producer.close().await?;
    println!("Wrote {RECORDS} records");
    Ok(())
}

async fn read(client: &Client, topic: &str) -> Result {
    let consumer = client.consumer().group(unique("quickstart")).subscribe([topic]);
    let mut consumer = consumer.auto_offset_reset(OffsetReset::Earliest).build().await?;
    // A key's records keep their order, so the next one of each is known.
    let mut expected = Vec::from_iter(0..KEYS);
    let mut seen = 0;
    while seen < RECORDS {
        match consumer.poll().await? {
            Event::Assigned(assigned) => {
                println!("Joined the group, with {} partitions", assigned.partitions().len());
            }
            Event::Records(records) => {
                for record in &records {
                    let (key, number) = (parse(record.key())?, parse(record.value())?);
                    assert_eq!(number, expected[key], "key {key} is out of order");
                    expected[key] += KEYS;
                }
                seen += records.len();
            }
            _ => {}
        }
    }
    println!("Read and checked {seen} records");

    consumer.commit().await?;
    let offsets = consumer.committed_offsets(consumer.assignment()).await?;
    let committed: i64 = offsets.values().map(|committed| committed.offset()).sum();
    assert_eq!(committed, RECORDS as i64);
    println!("Committed {committed} records");
    Ok(consumer.close().await?)
}

fn parse(bytes: Option<&[u8]>) -> Result<usize> {
    Ok(str::from_utf8(bytes.unwrap_or_default())?.parse()?)
}
