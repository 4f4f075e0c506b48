//! A program that listens on loopback, and ends with the test however that ends.

use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::process::Stdio;
use std::time::Duration;

use tempfile::NamedTempFile;
use tokio::process::Child;
use tokio::time::{Instant, sleep};

use super::programs::{LIMIT, command};

/// Leads a process group, and ends it when its input or the server ends.
const WATCHDOG: &str = r#"("$@"; kill -s KILL 0) </dev/null & read -r _; kill -s KILL 0"#;

/// Dropping it closes the watchdog's input.
pub(crate) struct Server {
    watchdog: Child,
    log: NamedTempFile,
}

impl Server {
    pub(crate) async fn start(
        argv: &[&str],
        variables: &[(&str, &str)],
        is_ready: impl AsyncFn() -> bool,
    ) -> Self {
        let log = NamedTempFile::new().unwrap();
        let to_log = || log.as_file().try_clone().unwrap();
        let mut watchdog = command(&[&["sh", "-c", WATCHDOG, "sh"], argv].concat(), variables);
        watchdog.process_group(0).stdin(Stdio::piped()).stdout(to_log()).stderr(to_log());
        let (mut server, started) =
            (Self { watchdog: watchdog.spawn().unwrap(), log }, Instant::now());
        while !is_ready().await {
            let is_running = server.watchdog.try_wait().unwrap().is_none();
            assert!(is_running && started.elapsed() < LIMIT, "{} did not start", argv[0]);
            sleep(Duration::from_millis(100)).await;
        }
        server
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "the server's log:\n{}",
                std::fs::read_to_string(&self.log).unwrap_or_default()
            );
        }
    }
}

/// A TCP port below those of outgoing connections. As in testkit, holding the UDP port of the same
/// number keeps other tests off it.
pub(crate) struct Port(UdpSocket);

impl Port {
    pub(crate) fn claim() -> Self {
        let claim = |_| {
            let address = SocketAddr::from(([127, 0, 0, 1], fastrand::u16(10_000..32_768)));
            let claim = UdpSocket::bind(address).ok()?;
            // Others' datagrams are now refused, so Kerberos does not wait for an answer to them.
            claim.connect(address).ok()?;
            TcpListener::bind(address).ok().map(|_| Self(claim))
        };
        (0..1000).find_map(claim).expect("no port is free")
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }
}
