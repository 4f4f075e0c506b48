//! A program that ends without closing anything.
//!
//! `exiting SERVERS NAME WORD...`, where NAME is its topic, group and transactional id.
//!
//! | Words | Meaning |
//! |---|---|
//! | `produce`, `consume`, `transaction`, `idle` | What it does, to 100 records |
//! | `callback` | The last record has a callback, which prints its offset and exits with 3 |
//! | `static`, `task` | Where the producer or consumer lives on. Otherwise it is dropped |
//! | `threads` | The runtime has several threads |
//! | `given` | The client runs on that runtime |
//! | `exit` | It calls `process::exit` |
//! | `brief`, `off`, `patient` | `exit_timeout` is 2 s, zero or an hour |
//! | `kip-848` | The group protocol |
//! | `log` | It logs to standard output |

use std::any::Any;
use std::sync::Mutex;

use ottla::consumer::{Event, GroupProtocol, OffsetReset};
use ottla::{Client, Record};
use support::{ms, numbers, secs};
use tokio::runtime::{Builder, Handle};

type Kept = Box<dyn Any + Send>;

static KEPT: Mutex<Option<Kept>> = Mutex::new(None);

fn has(word: &str) -> bool {
    std::env::args().skip(3).any(|it| it == word)
}

fn main() {
    if has("log") {
        tracing_subscriber::fmt().init();
    }
    let mut runtime = match has("threads") {
        true => Builder::new_multi_thread(),
        false => Builder::new_current_thread(),
    };
    runtime.enable_all().build().unwrap().block_on(async {
        let kept = work().await.unwrap();
        if has("static") {
            *KEPT.lock().unwrap() = Some(kept);
        } else if has("task") {
            tokio::spawn(async move {
                let _kept = kept;
                std::future::pending::<()>().await;
            });
        } else {
            drop(kept);
        }
        if has("exit") {
            std::process::exit(0);
        }
    });
}

async fn work() -> ottla::Result<Kept> {
    let [servers, name] = [1, 2].map(|index| std::env::args().nth(index).unwrap());
    let mut client = Client::builder().bootstrap_servers(servers);
    for (word, seconds) in [("brief", 2), ("off", 0), ("patient", 3600)] {
        if has(word) {
            client = client.exit_timeout(secs(seconds));
        }
    }
    if has("given") {
        client = client.runtime(Handle::current());
    }
    let client = client.build().await?;
    if has("consume") {
        return consume(&client, &name).await;
    }
    // Nothing leaves before the end.
    let producer = client.producer().linger(secs(100));
    if has("transaction") {
        let producer = producer.linger(ms(0)).transactional_id(&name).build_transactional().await?;
        let transaction = producer.begin().await?;
        transaction.send(Record::to(&name).value("aborted")).await?.await?;
        return Ok(Box::new(transaction));
    }
    let producer = producer.build().await?;
    for value in numbers(0..if has("idle") { 0 } else { 100 }) {
        let delivery = producer.send(Record::to(&name).value(&value)).await?;
        if has("callback") && value == "99" {
            delivery.on_complete(|written| {
                println!("{:?}", written.unwrap().offset());
                std::process::exit(3);
            });
            producer.flush().await?;
        }
    }
    Ok(Box::new(producer))
}

async fn consume(client: &Client, name: &str) -> ottla::Result<Kept> {
    let consumer = client.consumer().group(name).subscribe([name]);
    let protocol = if has("kip-848") { GroupProtocol::Consumer } else { GroupProtocol::Classic };
    let consumer = consumer.group_protocol(protocol).auto_offset_reset(OffsetReset::Earliest);
    let mut consumer = consumer.auto_commit_interval(secs(3600)).build().await?;
    let mut seen = 0;
    while seen < 100 {
        if let Event::Records(records) = consumer.poll().await? {
            records.iter().for_each(|_| seen += 1);
        }
    }
    let _ = tokio::time::timeout(ms(10), consumer.poll()).await;
    Ok(Box::new(consumer))
}
