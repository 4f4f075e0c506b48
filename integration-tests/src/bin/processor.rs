//! An exactly-once processor in a process of its own, for tests to kill and pause.
//!
//! `processor SERVERS GROUP_PROTOCOL INPUT OUTPUT TRANSACTIONAL_ID`
//!
//! With `CRASH` set, it exits as soon as its first transaction has a record in the log.

use std::io::Read;

use ottla::consumer::{GroupProtocol, OffsetReset};
use ottla::{Client, ExactlyOnce, Record};
use support::{ms, secs};

#[tokio::main(flavor = "current_thread")]
async fn main() {
    // The test holds the other end, so that this ends with it.
    std::thread::spawn(|| {
        let _ = std::io::stdin().read(&mut [0]);
        std::process::exit(0);
    });
    let arguments = Vec::from_iter(std::env::args().skip(1)).try_into().unwrap();
    // As a supervisor would: a pause beyond the transaction's timeout fences the producer.
    while let Err(error) = process(&arguments).await {
        println!("processor {} starts again after: {error}", arguments[4]);
        tokio::time::sleep(ms(500)).await;
    }
}

async fn process([servers, protocol, input, output, id]: &[String; 5]) -> ottla::Result<()> {
    let client = Client::builder().bootstrap_servers(servers).request_timeout(secs(8));
    // Its exits stand for crashes.
    let client = client.exit_timeout(secs(0)).build().await?;
    let producer = client.producer().transactional_id(id).transaction_timeout(secs(15));
    let producer = producer.build_transactional().await?;
    let consumer = client.consumer().group(input).subscribe([input]).session_timeout(secs(6));
    let consumer = match &**protocol {
        "consumer" => consumer.group_protocol(GroupProtocol::Consumer),
        _ => consumer.heartbeat_interval(secs(1)),
    };
    let consumer = consumer.auto_offset_reset(OffsetReset::Earliest).max_poll_records(100);
    let crashes = std::env::var_os("CRASH").is_some();
    ExactlyOnce::new(consumer.build().await?, producer)?
        .commit_interval(ms(300))
        .run(async |records, transaction| {
            for record in records {
                let copy = Record::to(output).nullable_key(record.key());
                let delivery = transaction.send(copy.nullable_value(record.value())).await?;
                if crashes {
                    delivery.await?;
                    std::process::exit(0);
                }
            }
            // Slow enough that a fault finds a transaction open.
            tokio::time::sleep(ms(40)).await;
            Ok(())
        })
        .await
}
