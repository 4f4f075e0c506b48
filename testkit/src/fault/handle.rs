use std::{fmt, sync::Arc};

use super::rig::{Rig, Rule};

/// A fault that is in force. Dropping this handle leaves it in force.
#[derive(Clone)]
pub struct InjectedFault {
    pub(super) rig: Arc<Rig>,
    pub(super) rule: Arc<Rule>,
}

impl InjectedFault {
    /// How many times the fault has fired.
    pub fn count(&self) -> u64 {
        self.rule.progress().fired
    }

    /// Waits until the fault has fired once. A fault on replies fires after the broker has applied
    /// the request. Dropping the future only stops the wait.
    pub async fn fired(&self) {
        self.fired_times(1).await;
    }

    /// Waits until the fault has fired `count` times in all.
    pub async fn fired_times(&self, count: u64) {
        self.rig.wait_until(|| self.count() >= count).await;
    }

    /// Stops the fault from hitting anything more. What it holds stays held.
    pub fn remove(&self) {
        self.rule.progress().removed = true;
        self.rig.notify();
    }

    /// Removes the fault and lets go of every request or reply that it holds.
    pub fn release(&self) {
        self.rule.release();
        self.rig.notify();
    }

    /// Waits until nothing that the fault has hit is still on its way. After
    /// [`release`](Self::release), that is when the broker has handled the held requests.
    pub async fn settled(&self) {
        self.rig.wait_until(|| self.rule.progress().under_way == 0).await;
    }
}

impl fmt::Debug for InjectedFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InjectedFault")
            .field("fault", &self.rule.fault)
            .field("count", &self.count())
            .finish()
    }
}
