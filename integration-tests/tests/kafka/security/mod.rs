//! TLS, SASL and ACLs, against one real broker that has a listener for each case.

mod certificates;
mod logins;
mod pki;
mod settings;

use ottla::consumer::{Consumer, Event, OffsetReset::Earliest};
use ottla::security::{Sasl, Tls};
use ottla::{Client, ClientBuilder, Error, Record};
use ottla_testkit::{Kafka, Listener};
use support::{new_topic, secs};
use tokio::sync::OnceCell;

use self::pki::Authority;

const PASSWORD: &str = "s3cr\u{e9}t \\/+";
const HOSTS: &[&str] = &["127.0.0.1", "localhost"];

struct Secure {
    kafka: Kafka,
    root: Authority,
    /// Under `root`. It signs every certificate, so each side must send its whole chain.
    issuer: Authority,
}

/// `app` may do everything, and `guest` nothing.
async fn secure() -> &'static Secure {
    static SECURE: OnceCell<Secure> = OnceCell::const_new();
    let start = async || {
        let root = Authority::root("root");
        let issuer = root.intermediate("issuer");
        let tls =
            |name, identity: pki::Identity| Listener::new(name).tls(&identity.chain, &identity.key);
        let good = |name| tls(name, issuer.issue("broker", HOSTS));
        let mutual = |name| good(name).require_client_certificate(&root.pem());
        let renewing = ["plain", "scram-sha-256", "oauthbearer"]
            .into_iter()
            .fold(good("renewing").sasl(), |listener, name| {
                listener.config(format!("{name}.connections.max.reauth.ms"), 3000)
            });
        let version = std::env::var("OTTLA_KAFKA_VERSION");
        let has_zookeeper = version.is_ok_and(|version| support::release(&version) < [3, 3]);
        let authorizer = match has_zookeeper {
            true => "kafka.security.authorizer.AclAuthorizer",
            false => "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        };
        let builder = Kafka::builder()
            .listener(good("sasl_tls").sasl())
            .listener(good("tls"))
            .listener(renewing)
            .listener(Listener::new("plain_only").sasl().config("sasl.enabled.mechanisms", "PLAIN"))
            .listener(mutual("mutual"))
            .listener(mutual("mutual_12").config("ssl.enabled.protocols", "TLSv1.2"))
            .listener(tls("expired", issuer.issue_expired("broker", HOSTS)))
            .listener(tls("misnamed", issuer.issue("broker", &["localhost"])))
            .user("app", PASSWORD)
            .user("guest", PASSWORD)
            .config("authorizer.class.name", authorizer)
            .config("super.users", "User:ANONYMOUS;User:app;User:CN=app");
        let kafka = builder.start().await.unwrap();
        if has_zookeeper {
            for (name, bits) in [("app", 256), ("app", 512), ("guest", 256), ("guest", 512)] {
                let credential = format!("SCRAM-SHA-{bits}=[password={PASSWORD}]");
                add_scram_user(&kafka, name, &credential).await;
            }
        }
        Secure { kafka, root, issuer }
    };
    SECURE.get_or_init(start).await
}

/// The class of one of Kafka's tools, which changed its package in the release `moved`.
fn tool(kafka: &Kafka, name: &str, moved: [u32; 2]) -> String {
    match support::release(&kafka.version()) >= moved {
        true => format!("org.apache.kafka.tools.{name}"),
        false => format!("kafka.admin.{name}"),
    }
}

async fn add_scram_user(kafka: &Kafka, name: &str, credential: &str) {
    let add = kafka.java(tool(kafka, "ConfigCommand", [4, 4]));
    let add = add.args(["--bootstrap-server", &kafka.bootstrap_servers(), "--alter"]);
    let add = add.args(["--entity-type", "users", "--entity-name", name]);
    add.args(["--add-config", credential]).output().await.unwrap();
}

impl Secure {
    /// The long timeout makes a failure that was retried show as a timeout, not as its cause.
    fn at(&self, listener: &str) -> ClientBuilder {
        let servers = self.kafka.listener_servers(listener);
        Client::builder().bootstrap_servers(servers).bootstrap_timeout(secs(60))
    }

    fn trust(&self) -> Tls {
        Tls::new().ca_pem(self.root.pem())
    }

    fn log_in(&self, sasl: Sasl) -> ClientBuilder {
        self.at("sasl_tls").tls(self.trust()).sasl(sasl)
    }
}

async fn refusal(builder: ClientBuilder) -> Error {
    let error = builder.build().await.unwrap_err();
    assert!(!error.to_string().contains("s3cr"), "{error}");
    error
}

/// Writes and reads back records, of which one spans many TLS records.
async fn assert_works(builder: ClientBuilder) {
    let client = builder.build().await.unwrap();
    let topic = new_topic(&client, 1).await;
    let large: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(700_000).collect();
    let values = [b"small".to_vec(), large];
    let producer = client.producer().build().await.unwrap();
    for value in &values {
        producer.send(Record::to(&topic).value(value)).await.unwrap();
    }
    producer.close().await.unwrap();
    let consumer = client.consumer().assign_topics([&topic]).auto_offset_reset(Earliest);
    let mut consumer = consumer.build().await.unwrap();
    assert!(read(&mut consumer, values.len()).await == values);
}

async fn read(consumer: &mut Consumer, count: usize) -> Vec<Vec<u8>> {
    let mut values = Vec::new();
    while values.len() < count {
        let event = tokio::time::timeout(secs(60), consumer.poll()).await.unwrap().unwrap();
        if let Event::Records(records) = event {
            values.extend(records.iter().map(|record| record.value().unwrap().to_vec()));
        }
    }
    values
}
