//! What every task of one client shares.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::base::address::{Address, Broker};
use crate::base::effective::EffectiveSettings;
use crate::base::error::Error;
use crate::base::runtime::Runtime;
use crate::base::settings::ClientSettings;
use crate::base::wall_clock;
use crate::net::{ClientMetrics, ClusterIdentity, Connector, IoThreads, Security};

pub(crate) type WallClock = Arc<dyn Fn() -> SystemTime + Send + Sync>;
pub(crate) type Rewrite = Arc<dyn Fn(&str, u16) -> (String, u16) + Send + Sync>;

/// The settings, and the client's only ways to the network, time and chance.
pub(crate) struct Context {
    pub(crate) settings: ClientSettings,
    pub(crate) security: Security,
    pub(crate) cluster_identity: ClusterIdentity,
    pub(crate) stats: Mutex<ClientMetrics>,
    /// By broker id: why a dial or a connection last failed, and when.
    pub(crate) faults: Mutex<BTreeMap<i32, (Error, Instant)>>,
    /// Whether the broker that was last connected to takes client metrics.
    pub(crate) is_telemetry_offered: AtomicBool,
    pub(crate) built: Instant,
    pub(crate) runtime: Runtime,
    pub(crate) io_threads: IoThreads,
    /// `None` is DNS and TCP.
    pub(crate) connector: Option<Arc<dyn Connector>>,
    pub(crate) rewrite: Option<Rewrite>,
    pub(crate) wall_clock: Option<WallClock>,
    pub(crate) rng: Mutex<fastrand::Rng>,
}

impl Context {
    pub(crate) fn describe(&self) -> EffectiveSettings {
        self.settings.describe(self.security.description.clone())
    }

    /// Where connections to `address` go.
    pub(crate) fn route(&self, address: &Address) -> Address {
        let Some(rewrite) = &self.rewrite else { return address.clone() };
        let (host, port) = rewrite(&address.host, address.port);
        Address { host: host.into(), port }
    }

    pub(super) fn note_fault(&self, broker: &Broker, error: &Error) {
        self.faults.lock().insert(broker.id, (error.clone(), Instant::now()));
    }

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
