//! Stopping on Ctrl-C so that the next run neither misses nor repeats a record.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use ottla::consumer::{Consumer, Event, OffsetReset, Order};
use ottla_examples::{Cluster, Result, new_orders, unique};
use tokio::time::sleep;

#[tokio::main]
async fn main() -> Result {
    let cluster = Cluster::find_or_start().await?;
    let client = cluster.client().build().await?;
    let (topic, group) = (new_orders(&client, 1, 100_000).await?, unique("billing"));
    let settings = client.consumer().group(&group).auto_offset_reset(OffsetReset::Earliest);
    let member = settings.clone().subscribe([&topic]).max_poll_records(20);

    let handled = poll_loop(member.clone().build().await?).await?;
    let handled = handled + handlers(member.build().await?).await?;

    let committed = settings.build().await?.committed((&*topic, 0)).await?;
    let committed = committed.map_or(0, |it| it.offset());
    println!("{handled} records were handled, and the group resumes at offset {committed}");
    if handled == committed { Ok(()) } else { Err("those two should be equal".into()) }
}

/// Waits for the signal only between polls, so that no record is left half done.
async fn poll_loop(mut consumer: Consumer) -> Result<i64> {
    let mut stop = std::pin::pin!(stop_signal());
    let mut handled = 0;
    loop {
        let event = tokio::select! {
            biased;
            () = &mut stop => break,
            event = consumer.poll() => event?,
        };
        if let Event::Records(records) = event {
            for _record in &records {
                sleep(Duration::from_millis(5)).await;
                handled += 1;
            }
        }
    }
    // A close marks nothing as processed, so the last records need this commit.
    consumer.commit().await?;
    consumer.close().await?;
    Ok(handled)
}

/// A close from any task lets the running handlers finish, commits them and ends the call.
async fn handlers(consumer: Consumer) -> Result<i64> {
    let handle = consumer.handle();
    tokio::spawn(async move {
        stop_signal().await;
        handle.close().await
    });
    let handled = Arc::new(AtomicI64::new(0));
    let counter = handled.clone();
    let handler = move |_record| {
        let handled = counter.clone();
        async move {
            sleep(Duration::from_millis(50)).await;
            handled.fetch_add(1, Relaxed);
            Result::Ok(())
        }
    };
    consumer.for_each_concurrent(16, Order::Key, handler).await?;
    Ok(handled.load(Relaxed))
}

async fn stop_signal() {
    println!("press Ctrl-C to stop, or wait 5 s");
    let _ = tokio::time::timeout(Duration::from_secs(5), tokio::signal::ctrl_c()).await;
}
