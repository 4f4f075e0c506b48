//! The files and the broker that all tests share.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, fs};

use ottla::Client;
use ottla::admin::NewTopic;
use ottla_testkit::{Kafka, Listener};
use tokio::net::TcpSocket;
use tokio::sync::OnceCell;

use crate::case::Case;

/// Both are those of `make.sh`.
pub(crate) const PASSWORD: &str = "open-sesame";
pub(crate) const ACCENTS: &str = "cl\u{e9} secr\u{e8}te";

/// No query can hold a label of over 63 bytes, so the lookup fails without one.
pub(crate) const NO_SUCH_HOST: &str =
    "a-label-that-is-too-long-for-dns-and-so-never-leaves-this-machine.invalid";

/// It has one partition.
pub(crate) const TOPIC: &str = "t";

pub(crate) struct Lab {
    pub(crate) kafka: Kafka,
    /// What the broker's main listener advertises.
    pub(crate) closed: ClosedPort,
}

pub(crate) async fn lab() -> &'static Lab {
    // A start that fails is not tried again by each test.
    static LAB: OnceCell<Result<Lab, String>> = OnceCell::const_new();
    let start = async || Lab::start().await.map_err(|error| format!("{error:#}"));
    LAB.get_or_init(start).await.as_ref().unwrap()
}

impl Lab {
    async fn start() -> anyhow::Result<Self> {
        let key = text("broker.key");
        let showing =
            |name: &str, file: &str| Listener::new(name).tls(&text(&format!("{file}.crt")), &key);
        let mutual = |name| showing(name, "good").require_client_certificate(&text("root.crt"));
        let closed = ClosedPort::new();
        let mut builder = Kafka::builder()
            .config("num.network.threads", 1)
            .advertise(1, closed.address().parse()?)
            .listener(Listener::new("plain"))
            .listener(Listener::new("unresolvable").advertise_as(NO_SUCH_HOST))
            .listener(showing("sasl", "good").sasl())
            .listener(mutual("mutual"))
            .listener(mutual("mutual_12").config("ssl.enabled.protocols", "TLSv1.2"))
            .user("app", PASSWORD);
        for name in ["good", "localhost_only", "self_ca", "self_leaf", "self_expired"] {
            builder = builder.listener(showing(name, name));
        }
        for name in ["v1", "cn_only", "sha512", "misnamed"] {
            builder = builder.listener(showing(name, name).advertise_as("localhost"));
        }
        let kafka = builder.start().await?;
        let client = Client::builder().bootstrap_servers(kafka.listener_servers("plain"));
        let client = client.exit_timeout(Duration::ZERO).build().await?;
        client.admin().create_topic(NewTopic::new(TOPIC).partitions(1)).await?;
        Ok(Self { kafka, closed })
    }

    /// In plaintext.
    pub(crate) fn at(&self, listener: &str) -> Case {
        Case::new(&self.kafka.listener_servers(listener))
    }

    /// Over TLS, trusting the root.
    pub(crate) fn tls(&self, listener: &str) -> Case {
        self.at(listener).set("security.protocol", "SSL").file("ssl.ca.location", "root.crt")
    }

    /// Like [`tls`](Self::tls), at `localhost` in place of its address.
    pub(crate) fn by_name(&self, listener: &str) -> Case {
        let servers = self.kafka.listener_servers(listener).replace("127.0.0.1", "localhost");
        self.tls(listener).set("bootstrap.servers", &servers)
    }
}

/// A loopback port that refuses connections, and that nothing else can take.
pub(crate) struct ClosedPort(TcpSocket);

impl ClosedPort {
    pub(crate) fn new() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        Self(socket)
    }

    pub(crate) fn address(&self) -> String {
        self.0.local_addr().unwrap().to_string()
    }
}

/// Where a file of `make.sh` is. Tests may add their own, under other names.
pub(crate) fn path(name: &str) -> PathBuf {
    static DIRECTORY: LazyLock<PathBuf> = LazyLock::new(make_files);
    DIRECTORY.join(name)
}

pub(crate) fn text(name: &str) -> String {
    fs::read_to_string(path(name)).unwrap()
}

fn make_files() -> PathBuf {
    let directory = tempfile::TempDir::with_prefix_in("certificates-", env!("CARGO_TARGET_TMPDIR"));
    let directory = directory.unwrap().keep();
    let mut script = Command::new("sh");
    script.args(["-c", include_str!("make.sh")]).current_dir(&directory);
    // For the script alone, since the broker cannot run on an old Java.
    if let Some(tools) = env::var_os("OTTLA_CERTIFICATE_TOOLS").map(PathBuf::from) {
        for name in ["openssl", "keytool"] {
            assert!(tools.is_absolute() && tools.join(name).is_file(), "no {name} in {tools:?}");
        }
        let usual = env::var_os("PATH").unwrap();
        let all = [tools].into_iter().chain(env::split_paths(&usual));
        script.env("PATH", env::join_paths(all).unwrap());
    }
    let ended = script.output().unwrap();
    assert!(ended.status.success(), "make.sh: {}", String::from_utf8_lossy(&ended.stderr));
    directory
}
