//! The three brokers that the tests share, behind the proxy and with an authorizer.

use std::ops::Deref;
use std::sync::LazyLock;
use std::time::Duration;

use ottla::admin::Admin;
use ottla::producer::TransactionalProducer;
use ottla::{Client, ClientBuilder, Record};
use ottla_testkit::{JavaCommand, Kafka, Listener, Proxy};
use serde_json::Value;
use tokio::runtime::Runtime;
use tokio::sync::{OnceCell, RwLock};

use crate::support::Ottla;

pub(crate) const UNCHANGED: &str = "Nothing was changed";

pub(crate) struct Rig {
    pub(crate) kafka: Kafka,
    pub(crate) proxy: Proxy,
    pub(crate) client: Client,
    pub(crate) admin: Admin,
    pub(crate) ottla: Ottla,
}

pub(crate) async fn shared() -> impl Deref<Target = Rig> {
    rig().await.read().await
}

/// For a test that stops brokers, or whose commands concern the whole cluster.
pub(crate) async fn alone() -> impl Deref<Target = Rig> {
    rig().await.write().await
}

async fn rig() -> &'static RwLock<Rig> {
    // The proxy has to outlive the runtime of the test that starts it.
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    static RIG: OnceCell<RwLock<Rig>> = OnceCell::const_new();
    let start = async || {
        let kafka = (Kafka::builder().version("4.4.0").brokers(3))
            .config(
                "authorizer.class.name",
                "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            )
            .config("super.users", "User:ANONYMOUS")
            .listener(Listener::new("login").sasl())
            .user("guest", "secret")
            .config("auto.leader.rebalance.enable", false)
            // Either of these two keeps transactions from hanging (KIP-890).
            .feature("transaction.version", 1)
            .config("transaction.partition.verification.enable", false);
        let (kafka, proxy) = RUNTIME.spawn(Proxy::start(kafka)).await.unwrap().unwrap();
        let client = client(&proxy.bootstrap_servers()).build().await.unwrap();
        let ottla = Ottla(proxy.bootstrap_servers());
        RwLock::new(Rig { kafka, proxy, admin: client.admin(), client, ottla })
    };
    RIG.get_or_init(start).await
}

/// Its cluster is gone by the time that the tests' process ends.
pub(crate) fn client(servers: &str) -> ClientBuilder {
    Client::builder().bootstrap_servers(servers).exit_timeout(Duration::ZERO)
}

impl Rig {
    /// One of Kafka's tools. `line` is split at spaces.
    pub(crate) fn tool(&self, class: &str, line: &str) -> JavaCommand {
        let tool = self.kafka.java(format!("org.apache.kafka.tools.{class}"));
        tool.args(["--bootstrap-server", &self.ottla.0]).args(line.split(' '))
    }

    /// What the tool prints, with one space for each gap in a line.
    pub(crate) async fn java(&self, class: &str, line: &str) -> String {
        printed(self.tool(class, line)).await
    }

    /// Writes this many records of 100 kB, each in a batch of its own.
    pub(crate) async fn fill(&self, topic: &str, count: usize) {
        let (producer, value) = (self.client.producer().build().await.unwrap(), vec![7; 100_000]);
        for _ in 0..count {
            producer.send_and_wait(Record::to(topic).partition(0).value(&value)).await.unwrap();
        }
    }

    pub(crate) async fn transactional(&self, id: &str) -> TransactionalProducer {
        let producer = self.client.producer().transactional_id(id);
        producer.transaction_timeout(Duration::from_secs(600)).build_transactional().await.unwrap()
    }

    /// One field of each partition in `topics describe`.
    pub(crate) async fn partitions(&self, topic: &str, field: &str) -> Value {
        let described = self.ottla.json(&format!("topics describe {topic}")).await;
        column(described[0]["partitions"].as_array().unwrap(), field)
    }

    /// The configs that are set on the topic.
    pub(crate) async fn configs(&self, topic: &str) -> Value {
        self.ottla.json(&format!("topics describe {topic}")).await[0]["configs"].take()
    }
}

pub(crate) async fn printed(tool: JavaCommand) -> String {
    let output = String::from_utf8(tool.output().await.unwrap()).unwrap();
    let lines = output.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" "));
    Vec::from_iter(lines).join("\n")
}

pub(crate) fn column(lines: &[Value], field: &str) -> Value {
    lines.iter().map(|line| line[field].clone()).collect()
}

#[track_caller]
pub(crate) fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}
