//! Four ways to learn what became of a record, and what to do when one fails.

use std::time::Duration;

use ottla::Record;
use ottla::admin::NewTopic;
use ottla_examples::{Cluster, Result, unique};

#[tokio::main]
async fn main() -> Result {
    let cluster = Cluster::find_or_start().await?;
    let client = cluster.client().build().await?;
    let topic = unique("orders");
    let small_records_only = NewTopic::new(&topic).config("max.message.bytes", "1000");
    client.admin().create_topic(small_records_only).await?;
    let producer = client.producer().build().await?;
    let order = |value| Record::to(&topic).value(value);

    // 1. Wait until it is written.
    let written = producer.send_and_wait(order("2 lamps")).await?;
    println!("awaited: partition {}, offset {:?}", written.partition(), written.offset());

    // 2. `send` only queues it. Await its delivery for a while: after a timeout it still goes on.
    let mut delivery = producer.send(order("1 desk")).await?;
    let written = delivery.wait_timeout(Duration::from_secs(10)).await?;
    println!("awaited with a timeout: offset {:?}", written.offset());

    // 3. Have a callback called. It may block, and a flush waits for it.
    producer.send(order("4 chairs")).await?.on_complete(|result| match result {
        Ok(written) => println!("callback: offset {:?}", written.offset()),
        Err(error) => println!("callback: {error}"),
    });
    producer.flush().await?;

    // 4. Drop it. The broker refuses the large one, which is logged, and the next flush reports.
    let too_large = "x".repeat(2000);
    producer.send(order(&too_large)).await?;
    producer.send(order("1 rug")).await?;
    match producer.flush().await {
        Ok(()) => return Err("the broker took a record over its limit".into()),
        Err(error) if error.may_be_written() => println!("resending could duplicate it: {error}"),
        Err(error) => println!("flush, and it is certainly not written: {error}"),
    }
    Ok(producer.close().await?)
}
