//! The sender's last steps, all under one deadline.

use futures_util::future::join_all;
use ottla_codec::messages::MetadataRequest;
use tokio::time::{Instant, timeout_at};

use super::Sender;
use crate::base::error::{Error, Result};
use crate::producer::api::Acks;

impl Sender {
    pub(super) fn start_closing(&mut self, deadline: Instant) {
        self.close_by = Some(self.close_by.map_or(deadline, |earlier| earlier.min(deadline)));
        self.dispatch.hurry(self.now);
        if let Some(transactions) = &mut self.transactions {
            transactions.machine.abort(Some(Error::closed("the producer")));
        }
    }

    pub(super) fn is_done_closing(&self) -> bool {
        let is_at_rest = self.transactions.as_ref().is_none_or(|t| t.machine.is_at_rest());
        self.close_by.is_some_and(|by| by <= self.now || (self.dispatch.is_settled() && is_at_rest))
    }

    pub(super) async fn finish_closing(&mut self) -> Result<()> {
        let last_fault = self.shared.last_fault.lock().clone();
        let unfinished = self.transactions.as_mut().and_then(|t| t.give_up(last_fault));
        let too_late = |cause| Error::timeout("the producer's close reached its deadline", cause);
        self.dispatch.fail_all(self.now, too_late);
        self.settle_only();
        if let (Acks::None, Some(deadline)) = (self.shared.settings.acks, self.close_by) {
            // A broker answers in order, so a reply shows that it has read all that came before.
            let timeout = self.shared.cluster.context().settings.request_timeout;
            let nothing = |_| MetadataRequest::default().with_topics(Some(Vec::new()));
            let replies = self.connections.values().map(|open| open.call(timeout, nothing));
            let _ = timeout_at(deadline, join_all(replies)).await;
        }
        unfinished.map_or(Ok(()), Err)
    }
}
