//! Starting the other servers. Each prints its addresses, and ends with its standard input.

use std::path::Path;
use std::process::Stdio;

use ottla::Client;
use support::{new_topic, unique};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::OnceCell;

/// Every topic has this many, since librdkafka's mock gives no choice.
pub(super) const PARTITIONS: i32 = 4;

const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/other_brokers/imitations");
/// The mock in Debian's librdkafka has Metadata only up to version 2, which is too old.
const LIBRDKAFKA: &str = "confluent-kafka==2.16.1";

/// Three brokers, and a client of them.
pub(super) struct Server {
    pub(super) client: Client,
    is_kfake: bool,
    _process: Child,
}

impl Server {
    pub(super) async fn kfake() -> Self {
        let mut go = Command::new("go");
        go.current_dir(Path::new(HERE).join("kfake")).args(["run", "-buildvcs=false", "."]);
        Self::start(&mut go, true).await
    }

    pub(super) async fn librdkafka() -> Self {
        static INSTALLED: OnceCell<()> = OnceCell::const_new();
        let packages = Path::new(env!("CARGO_TARGET_TMPDIR")).join(LIBRDKAFKA);
        let install = async || {
            if !packages.join("confluent_kafka").exists() {
                let mut pip = Command::new("python3");
                pip.args(["-m", "pip", "install", "--quiet", "--only-binary=:all:", LIBRDKAFKA]);
                assert!(pip.arg("--target").arg(&packages).status().await.unwrap().success());
            }
        };
        INSTALLED.get_or_init(install).await;
        let mut python = Command::new("python3");
        python.arg(Path::new(HERE).join("librdkafka.py")).env("PYTHONPATH", packages);
        Self::start(&mut python, false).await
    }

    async fn start(command: &mut Command, is_kfake: bool) -> Self {
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut process = spawned.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let servers = lines.next_line().await.unwrap().expect("the server did not start");
        let client = Client::builder().bootstrap_servers(servers);
        let client = client.allow_auto_create_topics(!is_kfake).build().await.unwrap();
        Self { client, is_kfake, _process: process }
    }

    pub(super) fn gives_markers_a_crc(&self) -> bool {
        self.is_kfake
    }

    /// librdkafka's mock has no CreateTopics, and makes a topic when it is asked for one.
    pub(super) async fn topic(&self) -> String {
        if self.is_kfake {
            return new_topic(&self.client, PARTITIONS).await;
        }
        let (name, producer) = (unique("topic"), self.client.producer().build().await.unwrap());
        assert_eq!(producer.partition_count(&name).await.unwrap(), PARTITIONS);
        name
    }
}
