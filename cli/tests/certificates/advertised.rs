//! Commands that wait for a broker name the address at which it cannot be reached.

use std::time::Duration;

use ottla_testkit::{Fault, MockCluster};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStderr};
use tokio::time::timeout;

use crate::case::{Case, Saved};
use crate::lab::{NO_SUCH_HOST, lab};

/// Far above the seconds that it takes, and below the minute after which calls give up.
const LIMIT: Duration = Duration::from_secs(45);

struct Running {
    line: &'static str,
    stderr: Lines<BufReader<ChildStderr>>,
    _child: Child,
    _properties: Saved,
}

impl Running {
    async fn start(case: &Case, line: &'static str) -> Self {
        let properties = case.save();
        let mut child = properties.command(line).spawn().unwrap();
        child.stdin.as_mut().unwrap().write_all(b"a record\n").await.unwrap();
        let stderr = BufReader::new(child.stderr.take().unwrap()).lines();
        Self { line, stderr, _child: child, _properties: properties }
    }

    async fn warns_of(&mut self, address: &str) {
        let mut others = String::new();
        let warning = async {
            while let Some(line) = self.stderr.next_line().await.unwrap() {
                if line.contains("warning: ") && line.contains("`ottla check`") {
                    return Some(line);
                }
                others += &line;
            }
            None
        };
        let warning = timeout(LIMIT, warning).await.ok().flatten();
        let warning = warning.unwrap_or_else(|| panic!("{}: no warning: {others}", self.line));
        assert!(warning.contains(address), "{}: {warning}", self.line);
    }
}

#[tokio::test]
async fn every_command_names_a_closed_port() {
    let lab = lab().await;
    let case = Case::new(&lab.kafka.address(1).to_string());
    let mut all = Vec::new();
    for line in [
        "consume -t t",
        "consume -t t -e",
        "consume -t t -G g",
        "produce -t t",
        "topics create other",
        "topics describe t",
        "groups list",
        "lag",
        "perf produce -t t --records 1 --size 1",
        "perf consume -t t --records 1",
        "monitor --listen 127.0.0.1:0",
    ] {
        all.push(Running::start(&case, line).await);
    }
    for running in &mut all {
        running.warns_of(&format!("broker 1 at {}", lab.closed.address())).await;
    }
}

#[tokio::test]
async fn a_name_that_does_not_resolve_is_named() {
    let case = lab().await.at("unresolvable");
    Running::start(&case, "consume -t t").await.warns_of(NO_SUCH_HOST).await;
}

#[tokio::test]
async fn a_silent_address_is_named_before_its_dial_gives_up() {
    let mock = MockCluster::builder().brokers(2).topic("t", 2).listen().await.unwrap();
    mock.inject(Fault::stall_connections().broker(2));
    let mut running = Running::start(&Case::new(&mock.address(1).unwrap()), "consume -t t").await;
    running.warns_of(&format!("broker 2 at {}", mock.address(2).unwrap())).await;
}
