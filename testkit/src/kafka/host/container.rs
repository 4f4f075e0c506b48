//! A container as a host.
//!
//! One container holds a whole cluster, so `127.0.0.1:port` means the same broker inside and
//! outside it, and its watchdog stays awake while a broker is paused.

use std::collections::HashMap;
use std::fmt::Display;
use std::net::Ipv4Addr;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};
use testcontainers::bollard::Docker;
use testcontainers::bollard::container::LogOutput;
use testcontainers::bollard::exec::StartExecResults;
use testcontainers::bollard::models::{ExecConfig, HostConfig, PortBinding};
use testcontainers::core::IntoContainerPort;
use testcontainers::runners::AsyncRunner;
use testcontainers::{GenericImage, ImageExt};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};

use super::engine::Engine;
use super::{Host, Lifetime, Pipes, Place, image};
use crate::Error;
use crate::kafka::Backend;
use crate::kafka::process::CHORE_TIMEOUT;
use crate::kafka::properties::Node;
use crate::kafka::settings::{Image, Version};

/// The container's first process. It also ends if the watchdog never arrives.
const IDLE: &str = "trap exit TERM; while sleep 60 & wait; [ -e /tmp/watched ]; do :; done";

/// The engine closes its input when this process's connection ends.
const WATCHDOG: &str = ": > /tmp/watched; echo; read -r _; rm /tmp/watched; kill 1";

/// A ceiling for the logs of a benchmark. Only what is written takes memory.
const SHARED_MEMORY_BYTES: u64 = 64 << 30;

struct Container {
    docker: Docker,
    id: String,
}

pub(super) async fn start(
    engine: Engine,
    image: Image,
    version: Version,
    nodes: &[Node],
    data_in_memory: bool,
) -> Result<Host, Error> {
    let (name, tag) = image::provide(&engine.docker, image, version).await?;
    let listeners = nodes.iter().flat_map(|node| {
        let added = node.added.iter().map(|(_, address)| address.port());
        added.chain([node.client.port(), node.internal.port()])
    });
    let published: Vec<u16> = listeners.filter(|_| engine.relays()).collect();

    let network = engine.network.clone();
    let bindings = loopback_bindings(&published);
    let mut request = published
        .iter()
        .fold(GenericImage::new(name, &tag), |image, port| image.with_exposed_port(port.tcp()))
        .with_entrypoint("/bin/sh")
        .with_cmd(["-c", IDLE])
        .with_working_dir("/tmp")
        .with_label("ottla-testkit.pid", std::process::id().to_string())
        .with_host_config_modifier(move |config: &mut HostConfig| {
            config.auto_remove = Some(true);
            config.network_mode = network.clone();
            config.publish_all_ports = Some(false);
            config.port_bindings = Some(bindings.clone());
        });
    if image == Image::Built {
        request =
            request.with_env_var("PATH", "/opt/java/bin:/bin").with_env_var("LANG", "C.UTF-8");
    }
    if data_in_memory {
        request = request.with_shm_size(SHARED_MEMORY_BYTES);
    }
    let running = request.start().await.map_err(failed("start a container"))?;

    let container = Container { docker: engine.docker.clone(), id: running.id().to_owned() };
    let watch = async {
        let mut pipes =
            container.exec(["/bin/sh", "-c", WATCHDOG].map(String::from).into()).await?;
        pipes.stdout.read_u8().await.map_err(failed("run the container's watchdog"))?;
        Ok::<_, Error>(pipes)
    };
    let watchdog = timeout(CHORE_TIMEOUT, watch).await.map_err(failed("run a program"))??;

    Ok(Host {
        place: Box::new(container),
        java_options: image::java_options(image),
        data_dir: if data_in_memory { "/dev/shm" } else { "/tmp" }.to_owned(),
        bind_address: if engine.relays() { Ipv4Addr::UNSPECIFIED } else { Ipv4Addr::LOCALHOST },
        lifetime: Lifetime::new(async move {
            let _ = running.rm().await;
            drop(watchdog);
        }),
    })
}

/// Publishes each port under its own number, to this machine alone.
fn loopback_bindings(ports: &[u16]) -> HashMap<String, Option<Vec<PortBinding>>> {
    let binding = |port: &u16| PortBinding {
        host_ip: Some(Ipv4Addr::LOCALHOST.to_string()),
        host_port: Some(port.to_string()),
    };
    ports.iter().map(|port| (format!("{port}/tcp"), Some(vec![binding(port)]))).collect()
}

impl Place for Container {
    fn backend(&self) -> Backend {
        Backend::Containers
    }

    fn spawn(&self, argv: Vec<String>) -> BoxFuture<'_, Result<Pipes, Error>> {
        self.exec(argv).boxed()
    }
}

impl Container {
    // The `exec` of testcontainers has no standard input.
    async fn exec(&self, argv: Vec<String>) -> Result<Pipes, Error> {
        let config = ExecConfig {
            cmd: Some(argv),
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            // Or Podman would detach at the bytes of Ctrl-P, Ctrl-Q.
            detach_keys: Some(String::new()),
            ..ExecConfig::default()
        };
        let docker = self.docker.clone();
        let id = docker.create_exec(&self.id, config).await.map_err(failed("run a program"))?.id;
        let started = docker.start_exec(&id, None).await.map_err(failed("run a program"))?;
        let StartExecResults::Attached { mut output, input } = started else {
            return Err(Error::new("the container engine did not attach to a program"));
        };

        let (mut to_stdout, stdout) = tokio::io::duplex(64 << 10);
        let (mut to_stderr, stderr) = tokio::io::duplex(64 << 10);
        let split = tokio::spawn(async move {
            while let Some(Ok(frame)) = output.next().await {
                let _ = match frame {
                    LogOutput::StdOut { message } => to_stdout.write_all(&message).await,
                    other => to_stderr.write_all(&other.into_bytes()).await,
                };
            }
        });
        let exit = async move {
            let _ = split.await;
            loop {
                let state = docker.inspect_exec(&id).await.map_err(failed("find a program"))?;
                match (state.running, state.exit_code) {
                    (Some(false), Some(status)) => return Ok(status),
                    _ => sleep(Duration::from_millis(50)).await,
                }
            }
        };
        let (stdout, stderr) = (Box::pin(stdout), Box::pin(stderr));
        Ok(Pipes { stdin: input, stdout, stderr, exit: exit.boxed() })
    }
}

pub(super) fn failed<E: Display>(action: &str) -> impl Fn(E) -> Error {
    move |error| Error::new(format!("the container engine could not {action}: {error}"))
}
