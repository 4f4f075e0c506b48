//! What the polls have found. One task a cluster writes it, and HTTP handlers read it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;

use super::clock::{Millis, Now};
use super::config::ClusterSettings;
use super::group::Group;

pub(super) struct Monitor {
    pub(super) clusters: Vec<Arc<Cluster>>,
    pub(super) interval: Duration,
    pub(super) host: String,
}

impl Monitor {
    pub(super) fn cluster(&self, name: &str) -> Option<&Arc<Cluster>> {
        self.clusters.iter().find(|cluster| cluster.settings.name == name)
    }
}

pub(super) struct Cluster {
    pub(super) settings: ClusterSettings,
    pub(super) state: RwLock<State>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) groups: BTreeMap<String, Group>,
    /// Each partition's end offset, by index.
    pub(super) topics: BTreeMap<String, Vec<Option<i64>>>,
    /// Why the latest poll failed.
    pub(super) error: Option<String>,
    /// The end of the latest poll that worked, and how long it took.
    pub(super) polled: Option<(Now, Duration)>,
    /// All that brokers had sent the monitor by then.
    pub(super) received_bytes: u64,
}

impl State {
    /// Why the state is not of the present, if it is not.
    pub(super) fn fault(&self) -> Option<&str> {
        let starting = self.polled.is_none().then_some("the first poll has not ended");
        self.error.as_deref().or(starting)
    }

    /// The time of a sample, in milliseconds since the Unix epoch.
    pub(super) fn wall_time(&self, at: Millis) -> i64 {
        self.polled.map_or(0, |(now, _)| now.wall - now.at as i64) + at as i64
    }
}
