//! A test whose fault never fired has passed without testing anything, so it is made to fail.

use std::{panic::Location, sync::Mutex};

use super::{InjectedFault, describe::Effect, tasks::lock};

/// The faults that a test has injected. Dropping this panics if one of them never fired.
#[derive(Debug, Default)]
pub struct ExpectedFaults(Mutex<Vec<(InjectedFault, &'static Location<'static>)>>);

impl ExpectedFaults {
    /// Notes a fault, and the line that injected it. One that only observes need not fire.
    #[track_caller]
    pub fn add(&self, fault: &InjectedFault) {
        if !matches!(fault.rule.fault.effect, Effect::Observe) {
            lock(&self.0).push((fault.clone(), Location::caller()));
        }
    }
}

impl Drop for ExpectedFaults {
    fn drop(&mut self) {
        let faults = lock(&self.0);
        let missed =
            faults.iter().filter(|(it, _)| it.count() == 0 && !it.rule.progress().optional);
        let missed = Vec::from_iter(missed.map(|(it, line)| format!("{line}: {it:?}")));
        // A second panic would abort the process, and hide the first.
        if !missed.is_empty() && !std::thread::panicking() {
            panic!("a fault never fired:\n{}", missed.join("\n"));
        }
    }
}

#[doc(hidden)]
impl InjectedFault {
    /// Lets the test pass without this fault firing, as when it blocks a path that the client
    /// should not need.
    pub fn may_not_fire(&self) -> &Self {
        self.rule.progress().optional = true;
        self
    }
}
