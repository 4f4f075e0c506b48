//! Topics, partitions and their logs.

mod batch;
mod log;
mod producers;

use std::cmp::Ordering;

pub(super) use batch::Batch;
pub(super) use log::Log;
use ottla_codec::ResponseError;
pub(super) use producers::Producer;
use uuid::Uuid;

use super::{Outcome, settings::TopicSettings};

pub(super) struct Topic {
    pub(super) id: Uuid,
    pub(super) settings: TopicSettings,
    /// Never empty.
    pub(super) partitions: Vec<Partition>,
}

pub(super) struct Partition {
    pub(super) replicas: Vec<i32>,
    pub(super) leader: Option<i32>,
    pub(super) epoch: i32,
    pub(super) log: Log,
}

impl Partition {
    pub(super) fn new(leader: Option<i32>, replicas: Vec<i32>) -> Self {
        let mut log = Log::default();
        log.start_epoch(0);
        Self { replicas, leader, epoch: 0, log }
    }

    /// Starts a new epoch. A leader from outside the replicas takes the place of the first.
    pub(super) fn elect(&mut self, leader: Option<i32>) {
        if let Some(id) = leader.filter(|id| !self.replicas.contains(id)) {
            self.replicas[0] = id;
        }
        self.leader = leader;
        self.epoch += 1;
        self.log.start_epoch(self.epoch);
    }

    pub(super) fn append(&mut self, batch: Batch) -> i64 {
        self.log.append(batch, self.epoch)
    }

    /// Checks that a request has come to a replica, under the current epoch or none (-1).
    pub(super) fn check_replica(&self, broker: i32, epoch: i32) -> Outcome {
        if !self.replicas.contains(&broker) {
            return Err(ResponseError::NotLeaderOrFollower);
        }
        match epoch.cmp(&self.epoch) {
            Ordering::Less if epoch != -1 => Err(ResponseError::FencedLeaderEpoch),
            Ordering::Greater => Err(ResponseError::UnknownLeaderEpoch),
            _ => self.leader.map(drop).ok_or(ResponseError::NotLeaderOrFollower),
        }
    }

    pub(super) fn check_leader(&self, broker: i32, epoch: i32) -> Outcome {
        self.check_replica(broker, epoch)?;
        (self.leader == Some(broker)).then_some(()).ok_or(ResponseError::NotLeaderOrFollower)
    }
}
