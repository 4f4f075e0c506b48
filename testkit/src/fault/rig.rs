//! The faults in force in one proxy or cluster, and the choice of which ones hit a request.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use tokio::{sync::Notify, time::Instant};

use super::{
    Answer, Api, Fault, InjectedFault, LoggedRequest, Scope,
    describe::Effect,
    requests::{Arrival, RequestLog},
    tasks::lock,
};

pub(crate) struct Rig {
    state: Mutex<State>,
    // Not a `watch` channel, which wakes its receivers in random order.
    changed: Notify,
    /// Apart from `changed`, since every connection waits on it and every hit would wake them all.
    rules_changed: Notify,
    started: Instant,
}

struct State {
    rules: Vec<Arc<Rule>>,
    paused: BTreeSet<i32>,
    random: fastrand::Rng,
    log: RequestLog,
    connections_made: u64,
    connections_open: usize,
}

/// What becomes of a new connection.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Admission {
    Accept,
    Refuse,
    Stall,
}

impl Rig {
    pub(crate) fn new(seed: u64) -> Arc<Self> {
        let state = State {
            rules: Vec::new(),
            paused: BTreeSet::new(),
            random: fastrand::Rng::with_seed(seed),
            log: RequestLog::default(),
            connections_made: 0,
            connections_open: 0,
        };
        Arc::new(Self {
            state: Mutex::new(state),
            changed: Notify::new(),
            rules_changed: Notify::new(),
            started: Instant::now(),
        })
    }

    pub(crate) fn inject(self: &Arc<Self>, fault: Fault) -> InjectedFault {
        // A freeze is a state, and takes hold at once.
        let fired = matches!(fault.effect, Effect::Freeze).into();
        let rule = Arc::new(Rule {
            fault,
            progress: Mutex::new(Progress { fired, ..Progress::default() }),
        });
        let mut state = lock(&self.state);
        state.rules.retain(|rule| rule.is_active() || rule.progress().under_way > 0);
        state.rules.push(rule.clone());
        self.notify();
        InjectedFault { rig: self.clone(), rule }
    }

    pub(crate) fn clear(&self) {
        lock(&self.state).rules.drain(..).for_each(|rule| rule.release());
        self.notify();
    }

    pub(crate) fn set_paused(&self, broker: i32, paused: bool) {
        let mut state = lock(&self.state);
        match paused {
            true => state.paused.insert(broker),
            false => state.paused.remove(&broker),
        };
        self.notify();
    }

    pub(crate) fn requests(&self) -> Vec<LoggedRequest> {
        lock(&self.state).log.entries()
    }

    pub(crate) fn request_count(&self, api: Api, broker: Option<i32>) -> u64 {
        lock(&self.state).log.count(api, broker)
    }

    pub(crate) fn open_connections(&self) -> usize {
        lock(&self.state).connections_open
    }

    pub(crate) fn admit(self: &Arc<Self>, broker: i32) -> Admission {
        let on_connect =
            |rule: &Arc<Rule>| matches!(rule.fault.effect, Effect::Refuse | Effect::Stall);
        match self.fire(broker, None, false, on_connect).first().map(Hit::effect) {
            None => Admission::Accept,
            Some(Effect::Stall) => Admission::Stall,
            Some(_) => Admission::Refuse,
        }
    }

    pub(super) fn open(self: &Arc<Self>) -> OpenConnection {
        let mut state = lock(&self.state);
        state.connections_made += 1;
        state.connections_open += 1;
        OpenConnection { rig: self.clone(), number: state.connections_made }
    }

    fn is_frozen(&self, broker: i32) -> bool {
        let state = lock(&self.state);
        let freezes = |rule: &Arc<Rule>| {
            matches!(rule.fault.effect, Effect::Freeze)
                && rule.matches(broker, None)
                && !rule.progress().removed
        };
        state.paused.contains(&broker) || state.rules.iter().any(freezes)
    }

    /// Fires the faults that `wanted` picks and that are due on this request.
    pub(super) fn hits(
        self: &Arc<Self>,
        request: &Arrival,
        mut wanted: impl FnMut(&Effect) -> bool,
    ) -> Vec<Hit> {
        self.fire(request.broker, Some(request), false, |rule| wanted(&rule.fault.effect))
    }

    fn fire(
        self: &Arc<Self>,
        broker: i32,
        request: Option<&Arrival>,
        mut taken: bool,
        mut wanted: impl FnMut(&Arc<Rule>) -> bool,
    ) -> Vec<Hit> {
        let mut hits = Vec::new();
        let State { rules, random, log, .. } = &mut *lock(&self.state);
        for rule in rules.iter() {
            if !rule.is_active() || !rule.matches(broker, request) || !wanted(rule) {
                continue;
            }
            let Fault { effect, skip, probability, .. } = &rule.fault;
            let mut progress = rule.progress();
            progress.seen += 1;
            if progress.seen <= *skip
                || (taken && !effect.adds_up())
                || random.f64() >= *probability
            {
                continue;
            }
            taken |= !effect.adds_up();
            progress.fired += 1;
            progress.under_way += 1;
            let number = request.map(|it| it.number);
            match effect.adds_up() {
                true => tracing::trace!(broker, request = number, "fault: {effect:?}"),
                false => tracing::debug!(broker, request = number, "fault: {effect:?}"),
            }
            if let Some(request) = request {
                log.note_fault(request, effect);
            }
            hits.push(Hit { rig: self.clone(), rule: rule.clone() });
            self.changed.notify_waiters();
        }
        hits
    }

    /// For after a fault was added or removed.
    pub(super) fn notify(&self) {
        self.changed.notify_waiters();
        self.rules_changed.notify_waiters();
    }

    pub(super) async fn wait_until_frozen_is(&self, broker: i32, frozen: bool) {
        wait_on(&self.rules_changed, || self.is_frozen(broker) == frozen).await;
    }

    pub(super) async fn wait_until(&self, done: impl Fn() -> bool) {
        wait_on(&self.changed, done).await;
    }
}

async fn wait_on(changes: &Notify, done: impl Fn() -> bool) {
    loop {
        let changed = changes.notified();
        if done() {
            return;
        }
        changed.await;
    }
}

pub(super) struct Rule {
    pub(super) fault: Fault,
    progress: Mutex<Progress>,
}

#[derive(Default)]
pub(super) struct Progress {
    seen: u64,
    pub(super) fired: u64,
    pub(super) under_way: usize,
    pub(super) removed: bool,
    released: bool,
    #[cfg(feature = "unstable")]
    pub(super) optional: bool,
}

impl Rule {
    pub(super) fn progress(&self) -> MutexGuard<'_, Progress> {
        lock(&self.progress)
    }

    pub(super) fn release(&self) {
        let mut progress = self.progress();
        progress.removed = true;
        progress.released = true;
    }

    fn is_active(&self) -> bool {
        let progress = self.progress();
        !progress.removed
            && (progress.fired < self.fault.times || matches!(self.fault.effect, Effect::Freeze))
    }

    fn matches(&self, broker: i32, request: Option<&Arrival>) -> bool {
        let Fault { apis, client_id, .. } = &self.fault;
        self.fault.broker.is_none_or(|id| id == broker)
            && request.is_none_or(|request| {
                (apis.is_empty() || apis.contains(&request.api))
                    && client_id.as_ref().is_none_or(|id| *id == request.client_id)
            })
    }
}

/// One firing of a fault. It is under way until this is dropped.
pub(super) struct Hit {
    rig: Arc<Rig>,
    rule: Arc<Rule>,
}

impl Hit {
    pub(super) fn effect(&self) -> &Effect {
        &self.rule.fault.effect
    }

    pub(super) async fn released(&self) {
        self.rig.wait_until(|| self.rule.progress().released).await;
    }
}

impl Drop for Hit {
    fn drop(&mut self) {
        self.rule.progress().under_way -= 1;
        self.rig.changed.notify_waiters();
    }
}

/// Counts as an open connection until it is dropped.
pub(super) struct OpenConnection {
    rig: Arc<Rig>,
    number: u64,
}

impl OpenConnection {
    pub(super) fn log(&self, arrival: &mut Arrival, size: usize) {
        lock(&self.rig.state).log.push(arrival, self.number, size, self.rig.started.elapsed());
    }
}

impl Drop for OpenConnection {
    fn drop(&mut self) {
        lock(&self.rig.state).connections_open -= 1;
    }
}

/// The injected answers to one request. A fault fires at most once on it, however many of its
/// partitions ask, and however often.
pub(crate) struct Answers {
    rig: Arc<Rig>,
    request: Arrival,
    asked: Vec<Arc<Rule>>,
    hits: Vec<Hit>,
}

impl Answers {
    pub(crate) fn new(rig: &Arc<Rig>, request: &Arrival) -> Self {
        Self { rig: rig.clone(), request: request.clone(), asked: Vec::new(), hits: Vec::new() }
    }

    /// The first answer in force that `wanted` picks.
    pub(crate) fn find(&mut self, wanted: impl Fn(&Scope, Answer) -> bool) -> Option<Answer> {
        let pick = |rule: &Rule| match rule.fault.effect {
            Effect::Answer(answer) if wanted(&rule.fault.scope, answer) => Some(answer),
            _ => None,
        };
        let taken = self.hits.iter().any(|hit| pick(&hit.rule).is_some());
        let hits = self.rig.fire(self.request.broker, Some(&self.request), taken, |rule| {
            let fresh =
                pick(rule).is_some() && !self.asked.iter().any(|asked| Arc::ptr_eq(asked, rule));
            if fresh {
                self.asked.push(rule.clone());
            }
            fresh
        });
        self.hits.extend(hits);
        self.hits.iter().find_map(|hit| pick(&hit.rule))
    }

    pub(crate) fn throttle(&self) -> Duration {
        let hits = self.rig.hits(&self.request, |effect| matches!(effect, Effect::Throttle(_)));
        hits.iter().fold(Duration::ZERO, |sum, hit| match hit.effect() {
            Effect::Throttle(time) => sum.saturating_add(*time),
            _ => sum,
        })
    }
}
