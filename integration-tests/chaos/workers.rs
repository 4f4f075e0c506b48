//! The worker processes, seen from outside.

use std::io::{PipeWriter, Write};
use std::process::Stdio;
use std::time::Duration;

use ottla_testkit::Kafka;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

use crate::PATIENCE;
use crate::workloads::GROUPS;

/// Two run from start to end, so that a leak would show: one with the client's own thread, and one
/// on the program's runtime, where its tasks can be counted. The third gets killed and paused.
pub(crate) const NAMES: [&str; 3] = ["steady", HOSTED, VICTIM];
pub(crate) const HOSTED: &str = "hosted";
pub(crate) const VICTIM: &str = "victim";

pub(crate) struct Workers {
    bootstrap_servers: String,
    version: String,
    journal: PipeWriter,
    started: u64,
    /// The victim is the last.
    running: Vec<Child>,
}

impl Workers {
    pub(crate) fn start(kafka: &Kafka, journal: PipeWriter) -> Self {
        let (bootstrap_servers, version) = (kafka.bootstrap_servers(), kafka.version());
        let mut workers = Self { bootstrap_servers, version, journal, started: 0, running: vec![] };
        NAMES.into_iter().for_each(|name| workers.spawn(name));
        workers
    }

    pub(crate) async fn crash_victim(&mut self, down_for: Duration) {
        self.running.pop().unwrap().kill().await.unwrap();
        for group in GROUPS {
            self.journal.write_all(format!("{VICTIM}/{group} stopped\n").as_bytes()).unwrap();
        }
        sleep(down_for).await;
        self.spawn(VICTIM);
    }

    pub(crate) async fn pause_victim(&mut self, time: Duration) {
        let id = self.running.last().and_then(Child::id).unwrap().to_string();
        for (signal, wait) in [("-STOP", time), ("-CONT", Duration::ZERO)] {
            assert!(Command::new("kill").args([signal, &id]).status().await.unwrap().success());
            sleep(wait).await;
        }
    }

    pub(crate) async fn stop_producing(&mut self) {
        for worker in &mut self.running {
            // One that has died has said why.
            let _ = worker.stdin.as_mut().unwrap().write_all(b"\n").await;
        }
    }

    pub(crate) async fn quit(mut self) {
        self.running.iter_mut().for_each(|worker| drop(worker.stdin.take()));
        for (name, worker) in NAMES.iter().zip(&mut self.running) {
            let ended = timeout(PATIENCE, worker.wait()).await;
            if !matches!(ended, Ok(Ok(status)) if status.success()) {
                let line = format!("{name} failure did not end well: {ended:?}\n");
                self.journal.write_all(line.as_bytes()).unwrap();
            }
        }
    }

    fn spawn(&mut self, name: &str) {
        self.started += 1;
        let first_value = (self.started << 32).to_string();
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--worker", name, &self.bootstrap_servers, &self.version, &first_value]);
        command.stdin(Stdio::piped()).stdout(self.journal.try_clone().unwrap());
        self.running.push(command.kill_on_drop(true).spawn().unwrap());
    }
}
