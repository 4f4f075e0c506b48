//! A producer's last records, when the process ends.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::api::Acks;
use super::shared::Shared;
use crate::base::error::Result;
use crate::base::exit::{Closable, ExitGuard, is_exiting};

/// Callbacks get only this long after the last result, since one of them may be what exits.
pub(crate) const CALLBACK_PATIENCE: Duration = Duration::from_secs(1);

impl Closable for Shared {
    fn start_close(&self, limit: Duration) {
        self.start_closing(limit);
    }

    fn unfinished(&self) -> Option<String> {
        match self.inbox.count_unsettled() {
            _ if self.turn.available_permits() == 0 => Some("ending a transaction".to_owned()),
            0 if self.settings.acks != Acks::None => None,
            0 => Some("learning whether the brokers have read all records".to_owned()),
            1 => Some("a batch of records".to_owned()),
            batches => Some(format!("{batches} batches of records")),
        }
    }
}

impl Shared {
    /// Leaves for the end of the process what no call of `close` will report.
    pub(crate) fn note_losses(&self, guard: &ExitGuard, ended: &Result<()>) {
        if self.is_close_called.load(Relaxed) && !is_exiting() {
            return;
        }
        if self.settings.transactional_id.is_none() {
            if let Some((records, error)) = self.failures.unreported() {
                guard.note_loss(match records {
                    1 => format!("a record: {error}"),
                    _ => format!("{records} records: {error}"),
                });
            }
        } else if let Some(error) = ended.as_ref().err().filter(|_| is_exiting()) {
            guard.note_loss(format!("ending a transaction: {error}"));
        }
    }
}
