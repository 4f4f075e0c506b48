//! Finding a container engine, and the network by which its containers are reached.

use std::time::Duration;

use testcontainers::bollard::Docker;
use testcontainers::bollard::models::SystemInfo;
use testcontainers::core::client::docker_client_instance;
use tokio::time::timeout;

use crate::Error;
use crate::kafka::settings::variable;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);

pub(super) struct Engine {
    pub(super) docker: Docker,
    /// The containers' network mode, or `None` for the engine's default.
    pub(super) network: Option<String>,
}

impl Engine {
    /// The error is "unavailable" when no engine answers.
    pub(super) async fn connect() -> Result<Self, Error> {
        let chosen_network = variable("OTTLA_KAFKA_NETWORK")?;
        let ask = async {
            let docker = docker_client_instance().await.map_err(|error| error.to_string())?;
            docker.ping().await.map_err(|error| error.to_string())?;
            let info = docker.info().await.ok();
            Ok((docker, info))
        };
        let answer = timeout(ANSWER_TIMEOUT, ask).await;
        let (docker, info) = answer.unwrap_or(Err("timed out".to_owned())).map_err(|cause| {
            Error::unavailable(format!(
                "no container engine answers ({cause}): install Docker, or Podman with \
                 DOCKER_HOST set to its socket"
            ))
        })?;

        let shares_loopback = info.as_ref().is_some_and(shares_loopback);
        let network = chosen_network.or(shares_loopback.then(|| "host".to_owned()));
        Ok(Self { docker, network })
    }

    /// Whether ports must be published, which puts a relay between clients and brokers.
    pub(super) fn relays(&self) -> bool {
        self.network.as_deref() != Some("host")
    }
}

/// In a virtual machine or a user's namespace, the engine's "host" network is not this machine's.
fn shares_loopback(info: &SystemInfo) -> bool {
    let in_desktop = info.operating_system.iter().any(|name| name.contains("Desktop"));
    let rootless = info.security_options.iter().flatten().any(|name| name.contains("rootless"));
    cfg!(target_os = "linux") && !in_desktop && !rootless
}
