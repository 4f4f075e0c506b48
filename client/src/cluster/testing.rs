//! A cluster for unit tests. It has no metadata task, and the test sets its snapshots.

use std::sync::Arc;

use uuid::Uuid;

use super::snapshot::Partition;
use super::{Cluster, Shared, Snapshot, Topic};
use crate::net::Context;

impl Cluster {
    pub(crate) fn offline(context: Context) -> Self {
        let shared = Shared::new(Arc::new(context), Snapshot::default());
        let _stop = Arc::new(tokio::sync::oneshot::channel().0);
        Self { shared, _stop, start_reporter: None, meter: None }
    }

    pub(crate) fn set_snapshot(&self, snapshot: Snapshot) {
        self.shared.snapshot.send_replace(Arc::new(snapshot));
    }
}

impl Snapshot {
    /// As after a request for all topics.
    pub(crate) fn of(topics: impl IntoIterator<Item = Topic>) -> Self {
        let mut snapshot = Self { has_all_topics: true, ..Self::default() };
        topics.into_iter().for_each(|it| snapshot.topics.insert(it.name.clone(), Arc::new(it)));
        snapshot
    }
}

impl Topic {
    /// Broker 1 leads every partition, in epoch 0.
    pub(crate) fn healthy(name: &str, partitions: usize) -> Self {
        Self {
            name: name.into(),
            id: Uuid::from_u128(1),
            former_id: Uuid::nil(),
            internal: false,
            error_code: 0,
            partitions: vec![Partition { leader: Some(1), leader_epoch: 0 }; partitions],
            stale_replies: 0,
        }
    }
}
