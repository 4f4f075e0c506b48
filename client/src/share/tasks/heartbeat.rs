//! The task that drives the [`Membership`].

use std::sync::Arc;

use ottla_codec::messages::ShareGroupHeartbeatResponse;
use tokio::time::Instant;

use super::calls;
use crate::base::error::Result;
use crate::base::stall::Stall;
use crate::cluster::TopicWatch;
use crate::group::heartbeat_loop::{Channel, CoordinatorLink, GroupMember, Input, Next};
use crate::share::shared::Shared;
use crate::share::state::membership::{Action, Heartbeat, Membership, STATE_TOPIC, Turn};

type Answer = (Heartbeat, Result<ShareGroupHeartbeatResponse>);

struct HeartbeatTask {
    shared: Arc<Shared>,
    membership: Membership,
    /// They keep the subscription's topics in the snapshot.
    own_topics: Vec<TopicWatch>,
    state_topic: Option<TopicWatch>,
    /// When it first joined. Until then the application waits for `build`, and is not away.
    joined: Option<Instant>,
}

pub(super) async fn run(shared: Arc<Shared>) -> Result<()> {
    let (cluster, settings) = (&shared.cluster, &shared.settings);
    let rng = &mut cluster.context().fork_rng();
    let task = HeartbeatTask {
        membership: Membership::new(settings.clone(), rng, cluster.snapshot(), shared.built),
        shared: shared.clone(),
        own_topics: Vec::new(),
        state_topic: None,
        joined: None,
    };
    let link = CoordinatorLink::new(
        cluster.clone(),
        settings.group_id.clone(),
        calls::heartbeat_timeout(settings),
    );
    link.run(task, &shared.heartbeat_task).await
}

impl GroupMember for HeartbeatTask {
    type Answer = Answer;

    fn turn(
        &mut self,
        now: Instant,
        input: Option<Input<Answer>>,
        link: &mut CoordinatorLink<Answer>,
    ) -> Next {
        let (shared, turn) = (self.shared.clone(), &mut Turn::new(now));
        let (subscription, closing, away_since) = shared.with(|state| {
            if Stall::is_any() {
                state.ledger.stalled = Some(now);
            }
            let away_since = self.joined.and_then(|joined| state.ledger.away_since(joined));
            (state.subscription.take(), state.closing, away_since)
        });
        let membership = &mut self.membership;
        membership.coordinator.set_cached(link.cached_coordinator());
        // Read after the subscription, so that it has the topics which that has found.
        membership.handle_snapshot(shared.cluster.snapshot(), turn);
        if let Some((subscription, watches)) = subscription {
            membership.subscribe(subscription);
            self.own_topics = watches;
        }
        match input {
            Some(Input::Lookup(result)) => membership.handle_lookup(result, turn),
            Some(Input::Answer(from, (sent, reply))) => {
                membership.handle_heartbeat(from, sent, reply, turn)
            }
            None => {}
        }
        let has_left = membership.advance(closing.is_none(), away_since, turn);
        shared.with(|state| state.last_failure = membership.coordinator.last_failure().cloned());
        if closing.is_some_and(|closing| has_left || turn.has_reached(closing.deadline)) {
            return Next::End(Ok(()));
        }
        turn.actions.drain(..).for_each(|action| self.carry_out(action, link));
        Next::WaitUntil(turn.deadline)
    }
}

impl HeartbeatTask {
    fn carry_out(&mut self, action: Action, link: &mut CoordinatorLink<Answer>) {
        let shared = self.shared.clone();
        match action {
            Action::Discover(step) => link.discover(step),
            Action::Call(broker, sent) => {
                link.call(broker, Channel::Main, move |open| async move {
                    let reply = async { calls::heartbeat(&open?, &shared, &sent).await }.await;
                    (sent, reply)
                })
            }
            Action::Assign(assignment) => {
                shared.with(|state| state.assignment = assignment);
                shared.fetch_task.notify_one();
            }
            Action::Joined => {
                self.joined.get_or_insert_with(Instant::now);
                shared.with(|state| state.has_joined = true);
                shared.watchers.notify_waiters();
            }
            Action::RefreshMetadata => shared.cluster.refresh(),
            Action::WatchStateTopic(false) => self.state_topic = None,
            Action::WatchStateTopic(true) => {
                self.state_topic
                    .get_or_insert_with(|| shared.cluster.watch_topic(STATE_TOPIC.into()));
            }
            Action::Report(error) => shared.report(error),
            Action::Fail(error) => shared.fail(error),
        }
    }
}
