//! Writes to two topics at once: readers get both records of a transfer, or neither.

use ottla::Record;
use ottla::producer::TransactionalProducer;
use ottla_examples::{Cluster, Result, new_topic, unique};

struct Ledger {
    producer: TransactionalProducer,
    debits: String,
    credits: String,
}

impl Ledger {
    async fn transfer(&self, from: &str, to: &str, amount: &str) -> ottla::Result<()> {
        // Leaving through `?` drops the transaction, which aborts it.
        let transaction = self.producer.begin().await?;
        transaction.send(Record::to(&self.debits).key(from).value(amount)).await?;
        transaction.send(Record::to(&self.credits).key(to).value(amount)).await?;
        loop {
            match transaction.commit().await {
                // It is taking long. Calling it again waits for the same outcome.
                Err(error) if !error.is_fatal() && !error.requires_abort() => println!("{error}"),
                outcome => return outcome,
            }
        }
    }
}

#[tokio::main]
async fn main() -> Result {
    let cluster = Cluster::find_or_start().await?;
    let client = cluster.client().build().await?;
    let settings = client.producer().transactional_id(unique("ledger"));
    let ledger = Ledger {
        producer: settings.clone().build_transactional().await?,
        debits: new_topic(&client, "debits", 1).await?,
        credits: new_topic(&client, "credits", 1).await?,
    };

    ledger.transfer("ann", "bo", "10").await?;
    println!("committed: ann pays bo 10");

    let regretted = ledger.producer.begin().await?;
    regretted.send(Record::to(&ledger.debits).key("bo").value("99")).await?.await?;
    regretted.abort().await?;
    println!("aborted: the debit of 99 is in the log, and no read_committed consumer gets it");

    // A new instance with the same transactional.id fences the old one.
    let successor = settings.build_transactional().await?;
    match ledger.transfer("bo", "cy", "5").await {
        Ok(()) => return Err("a fenced producer committed".into()),
        Err(error) => println!("the old instance cannot go on: {error}"),
    }
    Ok(successor.close().await?)
}
