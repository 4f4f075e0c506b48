//! `ottla check` and `ClientBuilder::check`, with each step failing in turn.

use ottla::ConnectionStep::{self, Dns, Login, Metadata, Tcp, Tls, Versions};
use ottla_testkit::{Api, Fault, MockCluster};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;

use crate::case::{Case, run};
use crate::lab::{NO_SUCH_HOST, PASSWORD, lab};

const ADVERTISED: &str = "advertised.listeners";

/// Expects the last address to fail at the last of `steps`, and those before it to pass. `parts`
/// are in the error or in the advice.
async fn fails_at(case: &Case, steps: &[ConnectionStep], parts: &[&str]) {
    let (failed, passed) = steps.split_last().unwrap();
    let checks = case.builder().check().await.unwrap();
    let (last, others) = checks.split_last().unwrap();
    let found = (last.passed(), last.failure().map(|(step, _)| step));
    assert_eq!(found, (passed, Some(*failed)), "{checks:?}");
    assert!(others.iter().all(|it| it.failure().is_none()), "{checks:?}");

    let (succeeded, stdout, stderr) = run(&mut case.save().command("check")).await;
    let summary = format!("error: 1 of {} addresses cannot be used\n", checks.len());
    assert_eq!((succeeded, &*stderr), (false, &*summary), "{stdout}");
    let passed = String::from_iter(passed.iter().map(|step| format!("{step:?} ok, ")));
    let line = format!("{}: {passed}{failed:?} failed\n", last.address());
    assert!(stdout.to_lowercase().contains(&line.to_lowercase()), "{line}: {stdout}");
    assert!(parts.iter().all(|part| stdout.contains(part)), "{stdout}");
}

async fn login(mechanism: &str, password: &str) -> Case {
    let case = lab().await.tls("sasl").set("security.protocol", "SASL_SSL");
    case.set("sasl.mechanism", mechanism).set("sasl.username", "app").set("sasl.password", password)
}

#[tokio::test]
async fn a_sound_cluster_passes_every_step() {
    let address = lab().await.kafka.listener_servers("sasl");
    let case = login("PLAIN", PASSWORD).await;
    let checks = case.builder().check().await.unwrap();
    let found = Vec::from_iter(checks.iter().map(|it| (it.broker_id(), it.passed())));
    let all = &[Dns, Tcp, Tls, Versions, Login, Metadata][..];
    assert_eq!(found, [(None, all), (Some(1), all)]);

    let saved = case.save();
    let steps = "DNS ok, TCP ok, TLS ok, versions ok, login ok, metadata ok";
    let report = format!("bootstrap server {address}: {steps}\nbroker 1 at {address}: {steps}\n");
    assert_eq!(run(&mut saved.command("check")).await, (true, report.clone(), String::new()));
    let (_, stdout, _) = run(&mut saved.command("check --settings")).await;
    let settings = stdout.strip_prefix(&report).unwrap();
    assert!(settings.contains("security.protocol=SASL_SSL\n") && !settings.contains(PASSWORD));
}

#[tokio::test]
async fn dns_fails_for_an_unknown_name() {
    let parts = ["cannot look up", "Check the name in bootstrap.servers"];
    fails_at(&Case::new(NO_SUCH_HOST), &[Dns], &parts).await;
}

#[tokio::test]
async fn tcp_fails_at_a_closed_port() {
    let case = Case::new(&lab().await.closed.address());
    fails_at(&case, &[Dns, Tcp], &["refused", "Check the port"]).await;
}

#[tokio::test]
async fn tls_fails_for_either_sides_certificate_and_at_a_plaintext_port() {
    let lab = lab().await;
    for (case, cause) in [
        (lab.tls("good").file("ssl.ca.location", "stranger.crt"), "is not trusted"),
        (lab.tls("mutual"), "wants a client certificate"),
        (lab.tls("mutual_12"), "wants a client certificate"),
        (lab.tls("plain"), "speaks plaintext"),
    ] {
        for case in case.on_each_backend() {
            fails_at(&case, &[Dns, Tcp, Tls], &[cause]).await;
        }
    }
}

#[tokio::test]
async fn the_login_fails_with_a_wrong_password_or_with_none() {
    let steps = [Dns, Tcp, Tls, Versions, Login];
    for mechanism in ["PLAIN", "SCRAM-SHA-256"] {
        let parts = ["refused the credentials", "Check the user and the secret"];
        fails_at(&login(mechanism, "guess").await, &steps, &parts).await;
    }
    let parts = ["wants a SASL login", "PLAIN", "security.protocol"];
    fails_at(&lab().await.tls("sasl"), &steps, &parts).await;
}

#[tokio::test]
async fn versions_fail_at_a_port_that_speaks_something_else() {
    let steps = [Dns, Tcp, Versions];
    fails_at(&lab().await.at("good"), &steps, &["speaks TLS", "security.protocol"]).await;

    let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let case = Case::new(&server.local_addr().unwrap().to_string());
    tokio::spawn(async move {
        // Kept open, since a reset could overtake the reply.
        let mut sockets = Vec::new();
        while let Ok((mut socket, _)) = server.accept().await {
            socket.readable().await.unwrap();
            socket.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").await.unwrap();
            sockets.push(socket);
        }
    });
    fails_at(&case, &steps, &["speaks HTTP", "check the port"]).await;
}

#[tokio::test]
async fn versions_fail_at_a_broker_that_is_too_old() {
    let mock = MockCluster::builder().brokers(1).listen().await.unwrap();
    mock.cap_version(Api::Metadata, 3);
    let parts = ["of Metadata, and we need", "upgrade Kafka"];
    fails_at(&Case::new(&mock.bootstrap_servers()), &[Dns, Tcp, Versions], &parts).await;
}

#[tokio::test]
async fn a_silent_server_fails_at_the_setup_timeout() {
    let mock = MockCluster::builder().brokers(1).listen().await.unwrap();
    mock.inject(Fault::stall_connections());
    // The binary has a limit of its own.
    let case = Case::new(&mock.bootstrap_servers()).without("socket.connection.setup.timeout.ms");
    let (succeeded, stdout, _) = run(&mut case.save().command("check")).await;
    assert!(!succeeded && stdout.contains("TCP ok, versions FAILED"), "{stdout}");
}

#[tokio::test]
async fn a_wrong_advertised_listener_fails_after_a_good_bootstrap_server() {
    let lab = lab().await;
    fails_at(&lab.at("unresolvable"), &[Dns], &["broker 1 at", NO_SUCH_HOST, ADVERTISED]).await;
    let case = Case::new(&lab.kafka.address(1).to_string());
    fails_at(&case, &[Dns, Tcp], &[&lab.closed.address(), ADVERTISED]).await;
    let parts = ["broker 1 at 127.0.0.1", "does not have that host name"];
    fails_at(&lab.by_name("localhost_only"), &[Dns, Tcp, Tls], &parts).await;
}

#[tokio::test]
async fn json_has_a_line_for_each_address() {
    let lab = lab().await;
    let server = lab.kafka.address(1).to_string();
    let (_, stdout, _) = run(&mut Case::new(&server).save().command("check --json")).await;
    let lines = Vec::from_iter(stdout.lines().map(|it| serde_json::from_str::<Value>(it).unwrap()));
    let [bootstrap, broker] = &lines[..] else { panic!("{stdout}") };
    let passed = ["DNS", "TCP", "versions", "metadata"];
    let sound = json!({
        "address": server, "broker": null, "passed": passed,
        "failed": null, "error": null, "advice": null,
    });
    assert_eq!(*bootstrap, sound);
    let found = json!([broker["address"], broker["broker"], broker["passed"], broker["failed"]]);
    assert_eq!(found, json!([lab.closed.address(), 1, ["DNS"], "TCP"]));
    assert!(broker["advice"].as_str().unwrap().contains(ADVERTISED));
}

#[tokio::test]
async fn bootstrap_servers_of_two_clusters_are_named() {
    let other = MockCluster::builder().brokers(1).listen().await.unwrap();
    let ours = lab().await.kafka.listener_servers("plain");
    let case = Case::new(&format!("{ours},{}", other.bootstrap_servers()));
    let (succeeded, stdout, _) = run(&mut case.save().command("check")).await;
    let fault = format!("{} answers for cluster", other.bootstrap_servers());
    assert!(!succeeded && stdout.contains(&fault), "{stdout}");
    assert!(stdout.contains("list one cluster") && !stdout.contains("Check"), "{stdout}");
}

#[tokio::test]
async fn two_brokers_that_advertise_one_address_are_named() {
    let mock = MockCluster::builder().brokers(2).listen().await.unwrap();
    // As Metadata ends an address: the host's last byte, and the port.
    let [first, second] = [1, 2].map(|id| {
        let port: u32 = mock.address(id).unwrap().rsplit(':').next().unwrap().parse().unwrap();
        [&b"1"[..], &port.to_be_bytes()].concat()
    });
    let same_port = Fault::rewrite_reply(move |reply| {
        let at = reply.windows(5).position(|it| it == second).unwrap();
        reply[at..at + 5].copy_from_slice(&first);
    });
    mock.inject(same_port.on(Api::Metadata));
    let (case, steps) = (Case::new(&mock.address(1).unwrap()), [Dns, Tcp, Versions, Metadata]);
    fails_at(&case, &steps, &["has the same address as broker 1", ADVERTISED]).await;
}

#[tokio::test]
async fn it_warns_of_what_a_service_would_refuse_or_read_from_its_environment() {
    let cluster = MockCluster::builder().listen().await.unwrap();
    let ottla = crate::support::Ottla(cluster.bootstrap_servers());
    for (options, succeeds, expected) in [
        ("-X partitioner.class=com.example.Mine", true, "a producer would refuse"),
        ("-X session.timeout.ms=1000 -X heartbeat.interval.ms=3000", true, "a consumer would"),
        ("-X transactional.id=t", true, "KAFKA_SECURITY_PROTOCOL has no effect without --env"),
        ("--env", false, "set sasl.mechanism"),
    ] {
        let mut command = ottla.command(&format!("check {options}"));
        let (succeeded, _, stderr) = run(command.env("KAFKA_SECURITY_PROTOCOL", "SASL_SSL")).await;
        assert!(succeeded == succeeds && stderr.contains(expected), "{options}: {stderr}");
        assert_eq!(stderr.contains("would refuse"), expected.contains("would"), "{stderr}");
    }
}
