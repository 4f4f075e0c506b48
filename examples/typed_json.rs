//! Writes and reads orders as JSON, with a tombstone, and goes on past a record that is not JSON.

use ottla::Record;
use ottla::consumer::{Event, OffsetReset};
use ottla::serialize::{Json, Nullable, TypedTopic, Utf8};
use ottla_examples::{Cluster, Result, new_topic, unique};
use serde::{Deserialize, Serialize};

#[derive(Debug, Deserialize, Serialize)]
struct Order {
    item: String,
    cents: u64,
}

#[tokio::main]
async fn main() -> Result {
    let cluster = Cluster::find_or_start().await?;
    let client = cluster.client().build().await?;
    let name = new_topic(&client, "orders", 1).await?;
    let orders = TypedTopic::new(name, Utf8, Nullable(Json::<Order>::new()));

    let producer = client.producer().build().await?;
    let lamp = Order { item: "lamp".to_owned(), cents: 4_500 };
    producer.send_typed(orders.record("order-1", Some(&lamp))).await?;
    producer.send(Record::to(orders.name()).key("order-2").value("<order/>")).await?;
    producer.send_typed(orders.record("order-1", None)).await?;
    producer.close().await?;

    let consumer = client.consumer().group(unique("billing")).subscribe([orders.name()]);
    let mut consumer = consumer.auto_offset_reset(OffsetReset::Earliest).build().await?;
    let mut seen = 0;
    while seen < 3 {
        let Event::Records(records) = consumer.poll().await? else { continue };
        for record in &records {
            match record.deserialize(&orders) {
                Ok((id, Some(order))) => println!("{id:?} is {order:?}"),
                Ok((id, None)) => println!("{id:?} was deleted"),
                Err(error) => {
                    let raw = error.record().value().unwrap_or_default();
                    println!("skipped \"{}\": {error}", raw.escape_ascii());
                }
            }
        }
        seen += records.len();
    }
    consumer.commit().await?;
    Ok(consumer.close().await?)
}
