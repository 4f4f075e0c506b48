//! The loop that every application of `poll` runs.

use ottla::consumer::{Consumer, Event};
use tracing::info;

use super::group::Member;

/// What an application does between polls.
pub(super) trait Application {
    /// The longest that chores wait for an event, in milliseconds.
    const CHORES_WAIT: u64;

    fn consumer(&mut self) -> &mut Consumer;

    /// Whether work is left that is due even if no event comes.
    fn has_chores(&self) -> bool;

    async fn do_chores(&mut self);

    async fn handle(&mut self, event: Event);
}

/// Polls until it is time to close, or an error is fatal.
pub(super) async fn run<A: Application>(member: &Member, mut application: A) -> Option<()> {
    let dice = &member.world.dice;
    let ended = loop {
        let has_chores = application.has_chores();
        let event = tokio::select! {
            biased;
            ended = member.time_to_close() => break ended,
            () = dice.pause(A::CHORES_WAIT), if has_chores => None,
            event = dice.maybe_drop(application.consumer().poll()) => event,
        };
        member.check_memory(application.consumer());
        match event {
            Some(Ok(event)) => {
                if !matches!(event, Event::Records(_)) {
                    info!("{event:?}");
                }
                application.handle(event).await;
            }
            Some(Err(error)) => {
                member.tolerate("poll", &error);
                if error.is_fatal() {
                    return None;
                }
            }
            None => application.do_chores().await,
        }
    };
    member.owner.stopped();
    member.close(application.consumer()).await;
    ended
}
