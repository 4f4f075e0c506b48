//! Letting go of topics that have had no record for `metadata.max.idle.ms`.
//!
//! Each batch marks its partition as used, and a check a few times in that period reads and clears
//! the marks. A batch that is opened just as its topic is let go brings the topic back, in `meet`.

use futures_util::FutureExt;

use super::{Done, Sender};
use crate::producer::accumulator::Token;
use crate::producer::state::QueueId;

/// So a topic is let go up to a quarter of the period late, and never early.
const CHECKS_PER_PERIOD: u32 = 4;

/// By [`QueueId`], the token of the partition's last batch since the last check.
#[derive(Default)]
pub(super) struct Uses(Vec<Option<Token>>);

impl Uses {
    pub(super) fn note(&mut self, queue_id: QueueId, token: Token) {
        if queue_id >= self.0.len() {
            self.0.resize(queue_id + 1, None);
        }
        self.0[queue_id] = Some(token);
    }
}

impl Sender {
    pub(super) fn schedule_idle_check(&self) {
        let interval = self.shared.settings.metadata_max_idle / CHECKS_PER_PERIOD;
        self.start(tokio::time::sleep(interval).map(|()| Done::IdleCheckDue));
    }

    pub(super) fn retire_idle_topics(&mut self) {
        let is_used = |queue_id: QueueId| self.uses.0.get(queue_id).is_some_and(Option::is_some);
        for (topic, queue_ids) in self.shared.routes.retire_idle(CHECKS_PER_PERIOD, is_used) {
            self.retired_topics.insert(topic);
            // Or a leader that then died would be dialled for ever.
            queue_ids.into_iter().for_each(|id| self.dispatch.handle_leader(self.now, id, None));
        }
        // A partition stays in use for as long as its transaction is open.
        let is_open =
            |token| token != Token::PLAIN && self.shared.inbox.check_admits(token).is_ok();
        self.uses.0.iter_mut().for_each(|mark| *mark = mark.filter(|&token| is_open(token)));
        self.schedule_idle_check();
    }
}
