//! Real brokers obey their controls and leave nothing behind. Kafka's Java client is the judge.

use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use ottla_testkit::{JavaCommand, Kafka};

fn judge(kafka: &Kafka, task: &str) -> JavaCommand {
    kafka.java_source("Judge.java", include_str!("kafka/Judge.java")).arg(task)
}

async fn text(command: JavaCommand) -> String {
    String::from_utf8(command.output().await.unwrap()).unwrap().trim_end().to_owned()
}

/// A paused broker is not gone: it takes the connection and says nothing.
fn is_gone(address: SocketAddr) -> bool {
    // A container engine's relay takes the connection too, and then hangs up.
    let heard = TcpStream::connect(address).and_then(|mut socket| {
        socket.set_read_timeout(Some(Duration::from_secs(2)))?;
        socket.read_exact(&mut [0])
    });
    let kind = heard.expect_err("a broker never speaks first").kind();
    [ErrorKind::ConnectionRefused, ErrorKind::ConnectionReset, ErrorKind::UnexpectedEof]
        .contains(&kind)
}

async fn eventually(what: &str, condition: impl AsyncFn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition().await {
        assert!(Instant::now() < deadline, "never happened: {what}");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// Opens a connection and sends ApiVersions v0.
#[cfg(feature = "long")]
fn ask(address: SocketAddr) -> TcpStream {
    use std::io::Write;

    let mut socket = TcpStream::connect(address).unwrap();
    socket.write_all(&[0, 0, 0, 10, 0, 18, 0, 0, 0, 0, 0, 1, 0, 0]).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    socket
}

#[cfg(feature = "long")]
#[tokio::test]
async fn brokers_stop_die_freeze_and_come_back_with_their_records() {
    let kafka = Kafka::builder().brokers(3).start().await.unwrap();
    let servers = kafka.bootstrap_servers();
    assert_eq!(kafka.broker_ids(), [1, 2, 3]);
    let codecs = ["gzip", "snappy", "lz4", "zstd"];
    assert_eq!(text(judge(&kafka, "write").arg(&servers).args(codecs)).await, "replicas 3");

    // Broker 3 alone stays up while the others take turns.
    let mut watcher =
        judge(&kafka, "watch").arg(kafka.address(3).to_string()).spawn().await.unwrap();
    let mut sees = async |brokers: &str| {
        while watcher.next_line().await.unwrap().unwrap() != brokers {}
    };
    sees("[1, 2, 3]").await;

    kafka.stop(1).await.unwrap();
    assert!(is_gone(kafka.address(1)));
    sees("[2, 3]").await;
    assert_eq!(kafka.pause(1).await.unwrap_err().to_string(), "broker 1 is down: restart it");
    kafka.restart(1).await.unwrap();
    sees("[1, 2, 3]").await;

    kafka.pause(2).await.unwrap();
    let mut waiting = ask(kafka.address(2));
    sees("[1, 3]").await;
    waiting.set_nonblocking(true).unwrap();
    assert_eq!(waiting.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    kafka.resume(2).await.unwrap();
    waiting.set_nonblocking(false).unwrap();
    waiting.read_exact(&mut [0; 8]).unwrap();
    sees("[1, 2, 3]").await;

    kafka.kill(1).await.unwrap();
    assert!(is_gone(kafka.address(1)));
    sees("[2, 3]").await;
    assert_eq!(watcher.stop().await.unwrap().last().unwrap(), "shutdown hook");

    // Without a quorum, neither a stop nor the first restart may wait for one.
    kafka.kill(2).await.unwrap();
    kafka.stop(3).await.unwrap();
    for id in kafka.broker_ids() {
        kafka.restart(id).await.unwrap();
    }
    assert_eq!(text(judge(&kafka, "read").args([&servers, "4"])).await, codecs.join("\n"));

    assert_eq!(
        kafka.kill(4).await.unwrap_err().to_string(),
        "there is no broker 4: ids are 1 to 3"
    );
    kafka.pause(1).await.unwrap();
    let addresses = [1, 2, 3].map(|id| kafka.address(id));
    drop(kafka);
    assert!(addresses.into_iter().all(is_gone));
}

/// The cluster outlives the runtime that started it.
#[test]
fn settings_reach_the_broker_and_java_programs_run_beside_it() {
    let runtime = || tokio::runtime::Builder::new_current_thread().build().unwrap();
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let advertised = proxy.local_addr().unwrap();
    let builder = Kafka::builder().advertise(1, advertised).config("broker.rack", "r=é 1");
    let kafka = runtime().block_on(builder.start()).unwrap();
    assert_eq!(kafka.bootstrap_servers(), advertised.to_string());

    runtime().block_on(async {
        let described = text(judge(&kafka, "describe").arg(kafka.address(1).to_string())).await;
        assert_eq!(described, format!("1 {advertised} r=é 1"));

        let bytes: Vec<u8> = (0..=255).cycle().take(3_000_000).collect();
        let echo = judge(&kafka, "echo").arg("a b'.txt").file("a b'.txt", "!").stdin(&*bytes);
        assert!(echo.output().await.unwrap() == [&bytes[..], b"!"].concat());

        let error = kafka.java("no.Such").output().await.unwrap_err().to_string();
        assert!(error.starts_with("no.Such ended with status 1\n"), "{error}");
        assert!(error.contains("ClassNotFoundException"), "{error}");

        let slow = judge(&kafka, "listen").timeout(Duration::from_millis(300));
        let error = slow.output().await.unwrap_err().to_string();
        assert!(error.starts_with("Judge.java did not end within 300ms"), "{error}");

        let mut listener = judge(&kafka, "listen").spawn().await.unwrap();
        let port = listener.next_line().await.unwrap().unwrap();
        let mut waiter = judge(&kafka, "await-close").arg(port).spawn().await.unwrap();
        assert_eq!(waiter.next_line().await.unwrap().unwrap(), "connected");
        drop(listener);
        assert_eq!(waiter.next_line().await.unwrap(), None);
    });
}

#[tokio::test]
async fn a_broker_that_cannot_start_says_why() {
    let error = Kafka::builder().config("num.io.threads", "many").start().await.unwrap_err();
    assert!(error.to_string().contains("many for configuration num.io.threads"), "{error}");
    assert!(!error.is_unavailable());
}

#[tokio::test]
async fn impossible_clusters_are_refused() {
    let anywhere = SocketAddr::from(([127, 0, 0, 1], 1));
    for (builder, expected) in [
        (Kafka::builder().brokers(2), "1 or 3 to 9 brokers, not 2"),
        (Kafka::builder().advertise(2, anywhere), "cannot advertise broker 2"),
        (Kafka::builder().version("../4"), "must be three numbers"),
        (Kafka::builder().version("2.7.2"), "from 2.8.0 on"),
    ] {
        let error = builder.start().await.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

/// Runs itself as the victim, in a child process.
#[tokio::test]
async fn a_killed_test_process_leaves_nothing_behind() {
    if std::env::var_os("OTTLA_TEST_VICTIM").is_some() {
        let kafka = Kafka::builder().start().await.unwrap();
        kafka.pause(1).await.unwrap();
        println!("\npaused {} {:?}", kafka.address(1), kafka.backend());
        std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
        return;
    }

    let temp = tempfile::tempdir().unwrap();
    let mut victim = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "a_killed_test_process_leaves_nothing_behind", "--nocapture"])
        .env("OTTLA_TEST_VICTIM", "1")
        .env("TMPDIR", temp.path())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(victim.stdout.take().unwrap()).lines().map(Result::unwrap);
    let report = lines.find_map(|line| Some(line.strip_prefix("paused ")?.to_owned())).unwrap();
    let (address, backend) = report.split_once(' ').unwrap();
    let (address, pid) = (address.parse().unwrap(), victim.id());
    let leftovers = async || match backend {
        "Jvm" => temp.path().read_dir().unwrap().count(),
        #[cfg(feature = "containers")]
        "Containers" => containers_of(pid).await,
        other => panic!("process {pid} runs on the unknown back end {other}"),
    };
    assert!(!is_gone(address));
    assert!(leftovers().await > 0);

    victim.kill().unwrap();
    victim.wait().unwrap();
    eventually("the broker ends", async || is_gone(address)).await;
    eventually("its data goes", async || leftovers().await == 0).await;
}

/// Counts the containers that a process has made, running or not.
#[cfg(feature = "containers")]
async fn containers_of(pid: u32) -> usize {
    use testcontainers::bollard::query_parameters::ListContainersOptions;

    let filters = Some([("label".to_owned(), vec![format!("ottla-testkit.pid={pid}")])].into());
    let options = ListContainersOptions { all: true, filters, ..Default::default() };
    let docker = testcontainers::core::client::docker_client_instance().await.unwrap();
    match docker.list_containers(Some(options)).await {
        // Podman has a state between running and removed that the Docker client has no name for.
        Err(error) if error.to_string().contains("unknown variant `stopped`") => 1,
        listed => listed.unwrap().len(),
    }
}
