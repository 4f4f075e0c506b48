//! A process that runs one of each workload on one client.
//!
//! A line on its input stops the producers, and the end of its input stops the rest.

use std::fmt::Display;
use std::fs;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use ottla::Client;
use support::secs;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::workers::HOSTED;
use crate::workloads;

pub(crate) const REQUEST_TIMEOUT: Duration = secs(4);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Phase {
    Producing,
    Draining,
    Quitting,
}

/// One workload's view of its process.
#[derive(Clone)]
pub(crate) struct Actor {
    /// The process and the workload, as in `victim/idempotent`.
    pub(crate) name: String,
    pub(crate) client: Client,
    phase: watch::Receiver<Phase>,
    next_value: Arc<AtomicU64>,
}

impl Actor {
    pub(crate) fn say(&self, words: impl Display) {
        say(&self.name, words);
    }

    pub(crate) fn phase(&self) -> Phase {
        *self.phase.borrow()
    }

    /// A number that no other record of the run has.
    pub(crate) fn new_value(&self) -> u64 {
        self.next_value.fetch_add(1, Relaxed)
    }
}

pub(crate) async fn run(arguments: &[String]) {
    let [name, servers, version, first_value] = arguments else { unreachable!("clap counts them") };
    let own_name = name.clone();
    // Also for a panic that the client would catch and report as an error.
    std::panic::set_hook(Box::new(move |panic| say(&own_name, format_args!("failure {panic}"))));

    let (set_phase, phase) = watch::channel(Phase::Producing);
    std::thread::spawn(move || {
        std::io::stdin().lines().for_each(|_| _ = set_phase.send(Phase::Draining));
        set_phase.send_replace(Phase::Quitting);
        // In case the controlling process has died.
        std::thread::sleep(crate::PATIENCE / 2);
        std::process::exit(1);
    });
    let mut client = Client::builder().bootstrap_servers(servers).client_id(name);
    if name == HOSTED {
        client = client.runtime(Handle::current());
    }
    let client = client.request_timeout(REQUEST_TIMEOUT).connection_setup_timeout(REQUEST_TIMEOUT);
    let client = client.bootstrap_timeout(crate::PATIENCE).build().await.unwrap();
    let next_value = Arc::new(AtomicU64::new(first_value.parse().unwrap()));
    let actor = |workload: &str| Actor {
        name: format!("{name}/{workload}"),
        client: client.clone(),
        phase: phase.clone(),
        next_value: next_value.clone(),
    };
    tokio::spawn(report_gauges(name.clone()));
    let mut running = JoinSet::new();
    workloads::spawn_all(&mut running, actor, version);
    running.join_all().await;
}

/// All workers write to one pipe, a whole short line at a time, which puts their events in order.
fn say(name: &str, words: impl Display) {
    let mut line: String = format!("{name} {words}").replace('\n', " ").chars().take(500).collect();
    line.push('\n');
    if std::io::stdout().write_all(line.as_bytes()).is_err() {
        std::process::exit(1);
    }
}

/// Says nothing where there is no `/proc`.
async fn report_gauges(name: String) -> Option<()> {
    loop {
        let status = fs::read_to_string("/proc/self/status").ok()?;
        let field =
            |key| status.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next());
        let (memory, threads) = (field("RssAnon:")?, field("Threads:")?);
        let files = fs::read_dir("/proc/self/fd").ok()?.flatten();
        let links = files.flat_map(|file| fs::read_link(file.path()));
        let sockets = links.filter(|link| link.to_string_lossy().starts_with("socket:")).count();
        let tasks = Handle::current().metrics().num_alive_tasks();
        say(&name, format_args!("gauges {memory} {sockets} {threads} {tasks}"));
        sleep(secs(1)).await;
    }
}
