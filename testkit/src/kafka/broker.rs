//! One broker's process, through stops and restarts.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::host::Host;
use super::process::{CHORE_TIMEOUT, Process, Program};
use super::properties::{self, Node};
use super::settings::Version;
use super::{KafkaBuilder, zookeeper};
use crate::Error;

const FORMAT_TIMEOUT: Duration = Duration::from_secs(180);

pub(super) struct Broker {
    pub(super) node: Node,
    host: Arc<Host>,
    java: Vec<String>,
    state: Mutex<State>,
    /// Held through each change of state, so that they happen one after another. It holds the
    /// earliest time for the next launch.
    changing: tokio::sync::Mutex<Instant>,
    /// How long a killed broker's id stays taken.
    id_lingers: Duration,
}

#[derive(Clone)]
enum State {
    Down,
    Running(Arc<Process>),
    Paused(Arc<Process>),
}

impl Broker {
    /// Writes the broker's properties and formats its storage.
    pub(super) async fn format(
        node: Node,
        all: &[Node],
        cluster_id: &str,
        host: &Arc<Host>,
        builder: &KafkaBuilder,
        version: Version,
    ) -> Result<Self, Error> {
        let file = properties_file(&node);
        let properties = properties::render(&node, all, host, builder, version);
        Program::write_file(&file, properties.into()).output(host, CHORE_TIMEOUT).await?;

        if !version.needs_zookeeper() {
            format_storage(&node, &file, cluster_id, host, builder).await?;
        }
        let mut java = host.java(builder.for_benchmarks);
        java.extend(
            builder.system_properties.iter().map(|(key, value)| format!("-D{key}={value}")),
        );
        Ok(Self {
            node,
            host: host.clone(),
            java,
            state: Mutex::new(State::Down),
            changing: tokio::sync::Mutex::new(Instant::now()),
            id_lingers: if version.needs_zookeeper() {
                zookeeper::SESSION_END
            } else {
                Duration::ZERO
            },
        })
    }

    /// The process, unless the broker was stopped, killed or paused. It may have crashed.
    pub(super) fn running(&self) -> Option<Arc<Process>> {
        match &*self.state() {
            State::Running(process) => Some(process.clone()),
            State::Down | State::Paused(_) => None,
        }
    }

    pub(super) async fn launch(&self) -> Result<(), Error> {
        let earliest = self.changing.lock().await;
        if matches!(*self.state(), State::Down) {
            sleep_until(*earliest).await;
            let mut argv = self.java.clone();
            argv.extend(["kafka.Kafka".into(), properties_file(&self.node)]);
            let program = Program::new(format!("broker {}", self.node.id), argv);
            let (process, _stdout) = program.spawn(&self.host).await?;
            *self.state() = State::Running(Arc::new(process));
        }
        Ok(())
    }

    pub(super) async fn stop(&self) -> Result<(), Error> {
        self.end(&["TERM", "CONT"]).await
    }

    pub(super) async fn kill(&self) -> Result<(), Error> {
        self.end(&["KILL"]).await
    }

    pub(super) async fn pause(&self) -> Result<(), Error> {
        self.switch("STOP", State::Paused).await
    }

    pub(super) async fn resume(&self) -> Result<(), Error> {
        self.switch("CONT", State::Running).await
    }

    /// Waits for the end of a process that its host has killed, which frees its ports.
    pub(super) async fn ended(&self) {
        let state = self.state().clone();
        if let State::Running(process) | State::Paused(process) = state {
            let _ = process.wait(CHORE_TIMEOUT).await;
        }
    }

    async fn end(&self, signals: &[&str]) -> Result<(), Error> {
        let mut next_launch = self.changing.lock().await;
        let state = std::mem::replace(&mut *self.state(), State::Down);
        let (State::Running(process) | State::Paused(process)) = state else { return Ok(()) };
        for signal in signals {
            process.signal(signal).await?;
        }
        let ended = process.wait(CHORE_TIMEOUT).await;
        if ended.is_err() {
            process.signal("KILL").await?;
            process.wait(CHORE_TIMEOUT).await?;
        }
        if ended.is_err() || signals.contains(&"KILL") {
            *next_launch = Instant::now() + self.id_lingers;
        }
        ended
    }

    async fn switch(&self, signal: &str, next: fn(Arc<Process>) -> State) -> Result<(), Error> {
        let _changing = self.changing.lock().await;
        let state = self.state().clone();
        let (State::Running(process) | State::Paused(process)) = state else {
            return Err(Error::new(format!("broker {} is down: restart it", self.node.id)));
        };
        if process.has_ended() {
            return Err(process.error("has crashed"));
        }
        process.signal(signal).await?;
        *self.state() = next(process);
        Ok(())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(|poison| poison.into_inner())
    }
}

async fn format_storage(
    node: &Node,
    file: &str,
    cluster_id: &str,
    host: &Arc<Host>,
    builder: &KafkaBuilder,
) -> Result<(), Error> {
    let mut argv = host.java(false);
    let format = ["kafka.tools.StorageTool", "format", "-t", cluster_id, "-c", file];
    argv.extend(format.map(String::from));
    argv.extend(builder.features.iter().map(|(name, n)| format!("--feature={name}={n}")));
    for (name, password) in &builder.users {
        let user = |bits| format!("--add-scram=SCRAM-SHA-{bits}=[name={name},password={password}]");
        argv.extend([256, 512].map(user));
    }
    let name = format!("formatting the storage of broker {}", node.id);
    Program::new(name, argv).output(host, FORMAT_TIMEOUT).await.map(drop)
}

fn properties_file(node: &Node) -> String {
    format!("broker-{}.properties", node.id)
}
