//! Our JSON beside that of a real Burrow, on one cluster.

use std::net::{SocketAddr, TcpListener};
use std::process::Stdio;

use ottla_testkit::Kafka;
use serde_json::Value;
use tokio::process::Command;

use crate::kafka::connect;
use crate::support::{commit, get, until};

fn free_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}

/// Every key of theirs must be in ours, with the same type wherever both have a value.
fn assert_covers(path: &str, ours: &Value, theirs: &Value) {
    match (ours, theirs) {
        (_, Value::Null) => {}
        (Value::Object(ours), Value::Object(theirs)) => {
            for (key, value) in theirs {
                let path = format!("{path} {key}");
                assert_covers(&path, ours.get(key).unwrap_or_else(|| panic!("no {path}")), value);
            }
        }
        (Value::Array(ours), Value::Array(theirs)) => {
            for item in theirs.iter().filter(|it| !it.is_null()) {
                assert_covers(
                    path,
                    ours.first().unwrap_or_else(|| panic!("{path} is empty")),
                    item,
                );
            }
        }
        _ => assert_eq!(std::mem::discriminant(ours), std::mem::discriminant(theirs), "{path}"),
    }
}

#[tokio::test]
async fn our_routes_have_every_key_of_burrows() {
    // Burrow 1.2 reads nothing from Kafka 4, and needs a ZooKeeper, which Kafka 3's jars hold.
    let kafka = Kafka::builder().version("3.9.2").start().await.unwrap();
    let (zookeeper, http, servers) = (free_address(), free_address(), kafka.bootstrap_servers());
    let settings = format!(
        "dataDir=data\nclientPortAddress=127.0.0.1\nclientPort={}\nadmin.enableServer=false",
        zookeeper.port()
    );
    let server = kafka.java("org.apache.zookeeper.server.ZooKeeperServerMain");
    let _server = server.file("zoo.cfg", settings).arg("zoo.cfg").spawn().await.unwrap();
    until("ZooKeeper listens", async || std::net::TcpStream::connect(zookeeper).is_ok()).await;
    let (client, ottla) = connect(&kafka).await;
    ottla.text("topics create t --partitions 1").await;
    ottla.feed("produce -t t", b"a\nb\nc\nd\ne").await.unwrap();
    commit(&client, "g", ("t", 0), 2).await;

    let folder = tempfile::tempdir().unwrap();
    let source = format!("class-name = 'kafka'\nservers = ['{servers}']\nclient-profile = 'p'");
    let settings = format!(
        "[zookeeper]\nservers = ['{zookeeper}']\n[httpserver.h]\naddress = '{http}'\n\
         [client-profile.p]\nkafka-version = '2.1.0'\n\
         [storage.s]\nclass-name = 'inmemory'\nintervals = 2\nmin-distance = 0\n\
         [evaluator.e]\nclass-name = 'caching'\nexpire-cache = 1\n\
         [cluster.local]\n{source}\noffset-refresh = 1\n[consumer.c]\n{source}\ncluster = 'local'"
    );
    std::fs::write(folder.path().join("burrow.toml"), settings).unwrap();
    let mut burrow = Command::new("Burrow");
    burrow.args(["-config-dir", "."]).current_dir(&folder).stdout(Stdio::null()).kill_on_drop(true);
    let _burrow = burrow.spawn().expect("install burrow");
    let monitor = ottla.monitor("--interval 0.5 --window 1").await;
    until("Burrow sees a fault", async || {
        commit(&client, "g", ("t", 0), 2).await;
        let reply = get(format!("http://{http}/v3/kafka/local/consumer/g/status")).await;
        reply.is_ok_and(|(_, body)| body.contains(r#""status":"ERR""#))
    })
    .await;
    monitor.group("g", |it| it["status"] == "ERR").await;

    let routes = "/ /local /local/topic /local/topic/t /local/topic/t/consumers /local/consumer \
        /local/consumer/g /local/consumer/g/status /local/consumer/g/lag /none /none/topic /none/topic/t \
        /none/consumer /none/consumer/g /none/consumer/g/lag /local/topic/none /local/consumer/none \
        /local/consumer/none/status /local/none";
    for route in routes.split(' ') {
        let path = format!("/v3/kafka{}", route.trim_end_matches('/'));
        let (ours, theirs) =
            (monitor.get(&path).await, get(format!("http://{http}{path}")).await.unwrap());
        assert_eq!(ours.0, theirs.0, "{path}: {theirs:?}");
        let [ours, theirs] = [ours, theirs].map(|it| serde_json::from_str::<Value>(&it.1).unwrap());
        assert_covers(&path, &ours, &theirs);
        for same in "/error /message /request /clusters /offsets /status/status /status/totallag \
            /status/partition_count /status/maxlag/end/offset /topics/t/0/current-lag"
            .split(' ')
        {
            assert_eq!(ours.pointer(same), theirs.pointer(same), "{path} {same}");
        }
    }
    let health = get(format!("http://{http}/burrow/admin")).await.unwrap();
    assert_eq!(monitor.get("/burrow/admin").await, health);
}
