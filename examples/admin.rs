//! Manages topics and a group, and measures that group's lag.

use ottla::admin::{NewTopic, OffsetSpec};
use ottla::{OffsetAndMetadata, Record};
use ottla_examples::{Cluster, Result, unique};

#[tokio::main]
async fn main() -> Result {
    let cluster = Cluster::find_or_start().await?;
    let client = cluster.client().build().await?;
    let admin = client.admin();
    for broker in admin.describe_cluster().await?.brokers() {
        println!("Broker {} is at {broker}", broker.id());
    }

    // Each item has its own result, so the illegal name does not stop the other topic.
    let (topic, group) = (unique("orders"), unique("billing"));
    let orders = NewTopic::new(&topic).partitions(2).config("retention.ms", "3600000");
    let results = admin.create_topics([orders, NewTopic::new("no spaces")]).await;
    for result in results {
        match result {
            Ok(()) => println!("Created {topic}"),
            Err(error) => println!("Refused: {error}"),
        }
    }
    admin.create_partitions([(&topic, 3)]).await.remove(0)?;
    for partition in admin.describe_topic(&topic).await?.partitions() {
        let (index, replicas) = (partition.partition(), partition.replicas());
        println!("Partition {index} is on the brokers {replicas:?}");
    }

    let producer = client.producer().build().await?;
    for order in 0..30 {
        producer.send(Record::to(&topic).partition(order % 3).value("1 lamp")).await?;
    }
    producer.close().await?;

    // Put the group four records before the end of partition 0.
    let first = (topic.as_str(), 0);
    let end = admin.list_offsets([(first, OffsetSpec::Latest)]).await.remove(0)?.offset();
    admin
        .alter_group_offsets(&group, [(first, OffsetAndMetadata::new(end - 4))])
        .await
        .remove(0)?;
    let lag = admin.group_lag(&group).await?;
    println!("{group} is {} records behind", lag.total());
    assert_eq!(lag.total(), 4);

    admin.delete_groups([&group]).await.remove(0)?;
    admin.delete_topic(&topic).await?;
    println!("Deleted the group and the topic");
    Ok(())
}
