//! Tells the history which partitions a consumer has, and which records it hands out.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
};

use ottla::{TopicPartition, consumer::ConsumerRecord};
use ottla_testkit::ConsumerHistory;
use tracing::info;

use crate::{
    logs::Place,
    plan::Mischief,
    world::{GROUP, World, value_of},
};

pub(super) struct Owner {
    world: Arc<World>,
    pub(super) history: ConsumerHistory,
    /// For each partition, the names that it is owned under in the history. An ownership can
    /// outlast its topic, and go on in the next one.
    owned: Mutex<BTreeMap<TopicPartition, BTreeSet<String>>>,
}

/// Records a consumer's end, however that comes.
pub(super) struct Stopped(pub(super) Arc<Owner>);

impl Drop for Stopped {
    fn drop(&mut self) {
        self.0.stopped();
    }
}

impl Owner {
    pub(super) fn new(world: &Arc<World>, name: &str) -> Arc<Self> {
        let history = world.history.member(GROUP, name);
        Arc::new(Self { world: world.clone(), history, owned: Mutex::default() })
    }

    pub(super) fn assigned(&self, it: &TopicPartition) {
        let mut owned = self.owned.lock().unwrap();
        let logs = owned.entry(it.clone()).or_default();
        // Otherwise only a record can tell which topic of that name is meant.
        if !self.world.plan.has(Mischief::RemakesTopics) {
            logs.insert(it.topic().to_owned());
        }
        logs.iter().for_each(|log| self.history.assigned(log, it.partition()));
    }

    pub(super) fn revoked(&self, it: &TopicPartition) {
        let logs = self.owned.lock().unwrap().remove(it);
        logs.iter().flatten().for_each(|log| self.history.revoked(log, it.partition()));
    }

    pub(super) fn lost(&self, it: &TopicPartition) {
        let logs = self.owned.lock().unwrap().remove(it);
        logs.iter().flatten().for_each(|log| self.history.lost(log, it.partition()));
    }

    pub(super) fn stopped(&self) {
        self.owned.lock().unwrap().clear();
        self.history.stopped();
    }

    pub(super) fn delivered(&self, record: &ConsumerRecord<'_>) -> Place {
        let place = self.world.place_of(record);
        info!("gets {place}");
        self.world.note_handed_out(&place);
        if let Some(logs) = self.owned.lock().unwrap().get_mut(record.topic_partition())
            && logs.insert(place.log.clone())
        {
            self.history.assigned(&place.log, place.partition);
        }
        self.history.delivered(&place.log, place.partition, place.offset, value_of(record.value()));
        place
    }

    pub(super) fn gave_back(&self, place: &Place) {
        info!("gives back {place}");
        self.history.gave_back(&place.log, place.partition, place.offset);
    }
}
