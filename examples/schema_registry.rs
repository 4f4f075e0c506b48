//! Writes orders in Avro under an old schema, and reads them under a new one and with no type at all.
//!
//! Set `SCHEMA_REGISTRY_URL` to use a registry of your own.

use ottla::consumer::{Event, OffsetReset};
use ottla::serialize::{Nullable, TypedTopic, Utf8};
use ottla_examples::{Cluster, Result, new_topic, unique};
use ottla_schema::{Avro, Dynamic, Registry};
use ottla_testkit::SchemaRegistry;
use serde::{Deserialize, Serialize};

#[derive(Serialize)]
struct OldOrder {
    item: String,
    count: i32,
}

const OLD: &str = r#"{"type": "record", "name": "shop.Order", "fields": [
    {"name": "item", "type": "string"},
    {"name": "count", "type": "int"}]}"#;

#[derive(Deserialize)]
struct Order {
    item: String,
    quantity: i64,
    currency: String,
}

const NEW: &str = r#"{"type": "record", "name": "shop.Order", "fields": [
    {"name": "item", "type": "string"},
    {"name": "quantity", "type": "long", "aliases": ["count"]},
    {"name": "currency", "type": "string", "default": "EUR"}]}"#;

#[tokio::main]
async fn main() -> Result {
    let cluster = Cluster::find_or_start().await?;
    let client = cluster.client().build().await?;
    let name = new_topic(&client, "orders", 1).await?;
    let stand_in = SchemaRegistry::start().await?;
    let url = std::env::var("SCHEMA_REGISTRY_URL").unwrap_or_else(|_| stand_in.url().to_owned());
    let registry = Registry::connect(url).await?;

    let old = Avro::<OldOrder>::new(&registry, OLD).await?.auto_register(true);
    let old = TypedTopic::new(&name, Utf8, Nullable(old));
    let producer = client.producer().build().await?;
    let lamps = OldOrder { item: "lamp".to_owned(), count: 2 };
    producer.send_typed(old.record("order-1", Some(&lamps))).await?;
    producer.send_typed(old.record("order-1", None)).await?;
    producer.close().await?;

    let orders = TypedTopic::new(&name, Utf8, Nullable(Avro::<Order>::new(&registry, NEW).await?));
    let any = TypedTopic::new(&name, Utf8, Nullable(Dynamic::<serde_json::Value>::new(&registry)));
    let consumer = client.consumer().group(unique("billing")).subscribe([&name]).stop_at_end(true);
    let mut consumer = consumer.auto_offset_reset(OffsetReset::Earliest).build().await?;
    loop {
        let records = match consumer.poll().await? {
            Event::Records(records) => records,
            Event::End(_) => return Ok(consumer.close().await?),
            _ => continue,
        };
        for record in &records {
            match record.deserialize_async(&orders).await? {
                (id, Some(Order { item, quantity, currency })) => {
                    println!("{id}: {quantity} of {item}, in {currency}")
                }
                (id, None) => println!("{id} was deleted"),
            }
            if let (_, Some(json)) = record.deserialize_async(&any).await? {
                println!("  written as {json}");
            }
        }
    }
}
