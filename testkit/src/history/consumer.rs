use super::{History, events::Action};

/// One consumer's part of a [`History`].
///
/// A group is expected to read each partition that it is assigned from the beginning to the end,
/// unless a member says that it [`sought`](Self::sought) another offset.
#[derive(Clone, Debug)]
pub struct ConsumerHistory {
    pub(super) history: History,
    pub(super) index: usize,
}

impl ConsumerHistory {
    /// The consumer got a partition, and may start at any record that the group has reached. Call
    /// it again when the consumer goes back to the committed offset.
    pub fn assigned(&self, topic: &str, partition: i32) {
        self.step(topic, partition, Action::Assigned);
    }

    /// The consumer gave a partition up.
    pub fn revoked(&self, topic: &str, partition: i32) {
        self.step(topic, partition, Action::Revoked);
    }

    /// The consumer learnt that a partition had already been taken from it.
    pub fn lost(&self, topic: &str, partition: i32) {
        self.step(topic, partition, Action::Lost);
    }

    /// The consumer crashed or was closed, and has lost whatever it still had.
    pub fn stopped(&self) {
        let mut events = self.history.events();
        for partition in 0..events.partitions.len() {
            events.step(self.index, partition, Action::Lost);
        }
    }

    /// The consumer was moved to `offset`. Its group no longer owes the records before that.
    pub fn sought(&self, topic: &str, partition: i32, offset: i64) {
        self.step(topic, partition, Action::Sought(offset));
    }

    /// The consumer handed a record to the application.
    pub fn delivered(&self, topic: &str, partition: i32, offset: i64, value: u64) {
        let record = self.history.events().record(value);
        self.step(topic, partition, Action::Delivered { offset, record });
    }

    /// The application let go of a record that was [`delivered`](Self::delivered), and wants it
    /// again. The consumer may go back to it, and must not go on without it unless it is processed.
    pub fn gave_back(&self, topic: &str, partition: i32, offset: i64) {
        self.step(topic, partition, Action::GaveBack(offset));
    }

    /// The group starts at `offset`. By the end it must have [`processed`](Self::processed) every
    /// record from there on that is still in the log. Of several calls, the highest offset counts.
    pub fn owes_from(&self, topic: &str, partition: i32, offset: i64) {
        self.step(topic, partition, Action::OwesFrom(offset));
    }

    /// The application finished the record at `offset`.
    pub fn processed(&self, topic: &str, partition: i32, offset: i64) {
        self.step(topic, partition, Action::Processed(offset));
    }

    /// The group's committed offset was seen to be `offset`. Every record before it must have been
    /// [`processed`](Self::processed) by now.
    pub fn committed(&self, topic: &str, partition: i32, offset: i64) {
        self.step(topic, partition, Action::Committed(offset));
    }

    fn step(&self, topic: &str, partition: i32, action: Action) {
        let mut events = self.history.events();
        let partition = events.partition(topic, partition);
        events.step(self.index, partition, action);
    }
}
