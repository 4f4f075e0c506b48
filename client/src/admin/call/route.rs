//! Finding the broker that an item belongs to.

use std::collections::{BTreeMap, BTreeSet};

use ottla_codec::ResponseError;

use crate::admin::Admin;
use crate::admin::metadata::View;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::ids::TopicPartition;
use crate::cluster::CoordinatorKind;
use crate::cluster::wire::each;
use crate::net::Broker;

const KEYS_PER_LOOKUP: usize = 1000;

#[derive(Clone, Copy)]
pub(in crate::admin) enum Target<'a> {
    /// The controller, or under KRaft the broker that forwards to it.
    Controller,
    Broker(i32),
    Leader(&'a TopicPartition),
    /// Of a group.
    Coordinator(&'a str),
    TransactionCoordinator(&'a str),
}

impl Admin {
    /// One attempt at finding each target's broker.
    pub(in crate::admin) async fn route(&self, targets: &[Target<'_>]) -> Vec<Result<Broker>> {
        let [mut topics, mut groups, mut transactions] = [const { BTreeSet::new() }; 3];
        let mut needs_view = false;
        for target in targets {
            match *target {
                Target::Controller => {}
                Target::Broker(_) => needs_view = true,
                Target::Leader(partition) => drop(topics.insert(partition.topic())),
                Target::Coordinator(group) => drop(groups.insert(group)),
                Target::TransactionCoordinator(id) => drop(transactions.insert(id)),
            }
        }
        let view = match needs_view || !topics.is_empty() {
            true => self.view(Some(&Vec::from_iter(topics))).await,
            false => Ok(View::default()),
        };
        let view = view.as_ref().map_err(Error::clone);
        let groups = self.find_coordinators(CoordinatorKind::Group, groups).await;
        let transactions = self.find_coordinators(CoordinatorKind::Transaction, transactions).await;
        let brokers = targets.iter().map(|target| match *target {
            Target::Controller => self.controller(),
            Target::Broker(id) => view.clone()?.brokers.get(&id).cloned().ok_or_else(|| {
                Error::new(ErrorKind::Broker, "the cluster has no running broker with that id")
            }),
            Target::Leader(partition) => view.clone()?.leader(partition),
            Target::Coordinator(group) => groups[group].clone(),
            Target::TransactionCoordinator(id) => transactions[id].clone(),
        });
        brokers.collect()
    }

    /// Makes the next attempt look the target up again, after `broker` has failed it.
    pub(super) fn forget(&self, target: Target<'_>, broker: &Broker) {
        let (kind, key) = match target {
            Target::Coordinator(group) => (CoordinatorKind::Group, group),
            Target::TransactionCoordinator(id) => (CoordinatorKind::Transaction, id),
            _ => return,
        };
        self.cluster.forget_coordinator(kind, key, broker.id);
    }

    fn controller(&self) -> Result<Broker> {
        let snapshot = self.cluster.snapshot();
        if let Some(fatal) = &snapshot.fatal {
            return Err(fatal.clone());
        }
        let controller = snapshot.controller.and_then(|id| snapshot.brokers.get(&id));
        controller
            .cloned()
            .ok_or_else(|| Error::from_code(ResponseError::NotController.code(), None))
    }

    async fn find_coordinators<'a>(
        &self,
        kind: CoordinatorKind,
        keys: BTreeSet<&'a str>,
    ) -> BTreeMap<&'a str, Result<Broker>> {
        let (mut found, mut unknown) = (BTreeMap::new(), Vec::new());
        for key in keys {
            match self.cluster.cached_coordinator(kind, key) {
                Some(broker) => drop(found.insert(key, Ok(broker))),
                None => unknown.push(key),
            }
        }
        for keys in unknown.chunks(KEYS_PER_LOOKUP) {
            let answers = self.cluster.find_coordinators(kind, keys).await;
            found.extend(keys.iter().copied().zip(each(answers, keys.len())));
        }
        found
    }
}
