//! Connects over TLS with a SCRAM login, and shows what wrong settings look like.
//!
//! Give it the path of a `.properties` file to try a cluster of your own. Without one, it starts a
//! secure broker, which needs Docker or Java.

use ottla::security::{Sasl, Tls};
use ottla::{Client, Properties, Record};
use ottla_examples::{Result, new_topic};
use ottla_testkit::{Kafka, Listener};

#[tokio::main]
async fn main() -> Result {
    if let Some(path) = std::env::args_os().nth(1) {
        let properties = Properties::from_file(path)?;
        properties.warnings().iter().for_each(|warning| eprintln!("warning: {warning}"));
        return write_one(Client::builder().properties(&properties).build().await?).await;
    }

    println!("Starting a local Kafka with a SASL_SSL listener...");
    let broker = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    let (certificate, key) = (broker.cert.pem(), broker.signing_key.serialize_pem());
    let listener = Listener::new("secure").tls(&certificate, &key).sasl();
    let kafka = Kafka::builder().listener(listener).user("billing", "secret").start().await?;

    let builder = Client::builder()
        .bootstrap_servers(kafka.listener_servers("secure"))
        .tls(Tls::new().ca_pem(certificate))
        .sasl(Sasl::scram_sha_512("billing", "secret"));
    write_one(builder.clone().build().await?).await?;

    for (mistake, builder) in [
        ("a wrong password", builder.clone().sasl(Sasl::scram_sha_512("billing", "guess"))),
        ("no CA", builder.clone().tls(Tls::new())),
        ("the plaintext port", builder.bootstrap_servers(kafka.bootstrap_servers())),
    ] {
        let error = builder.build().await.err().ok_or("a mistake went unnoticed")?;
        println!("with {mistake}: {error}");
    }
    Ok(())
}

async fn write_one(client: Client) -> Result {
    let topic = new_topic(&client, "secrets", 1).await?;
    let producer = client.producer().build().await?;
    let written = producer.send_and_wait(Record::to(&topic).value("hello")).await?;
    println!("wrote offset {:?} of {topic}", written.offset());
    Ok(producer.close().await?)
}
