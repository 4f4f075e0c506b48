//! What every task of one client shares.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use crate::base::runtime::Runtime;
use crate::base::settings::ClientSettings;
use crate::base::wall_clock;
use crate::net::{ClientMetrics, ClusterIdentity, Connector, IoThreads, Security};

pub(crate) type WallClock = Arc<dyn Fn() -> SystemTime + Send + Sync>;

/// The settings, and the client's only ways to the network, time and chance.
pub(crate) struct Context {
    pub(crate) settings: ClientSettings,
    pub(crate) security: Security,
    pub(crate) cluster_identity: ClusterIdentity,
    pub(crate) stats: Mutex<ClientMetrics>,
    pub(crate) built: tokio::time::Instant,
    pub(crate) runtime: Runtime,
    pub(crate) io_threads: IoThreads,
    pub(crate) connector: Arc<dyn Connector>,
    pub(crate) wall_clock: Option<WallClock>,
    pub(crate) rng: Mutex<fastrand::Rng>,
}

impl Context {
    /// A generator for one task or state machine.
    pub(crate) fn fork_rng(&self) -> fastrand::Rng {
        self.rng.lock().fork()
    }

    /// The wait before a request is tried again, after `failures` failures in a row.
    pub(crate) fn retry_delay(&self, failures: u32) -> Duration {
        self.settings.retry_backoff.delay(failures, &mut self.rng.lock())
    }

    /// Milliseconds since the Unix epoch.
    #[inline]
    pub(crate) fn wall_millis(&self) -> i64 {
        match &self.wall_clock {
            Some(clock) => wall_clock::millis(clock()),
            None => wall_clock::now_millis(),
        }
    }
}
