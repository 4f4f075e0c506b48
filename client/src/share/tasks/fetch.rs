//! The task that drives the [`Fetcher`].

use std::sync::Arc;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::Instant;

use super::calls;
use super::unpack::Unpacker;
use crate::base::alarm::Alarm;
use crate::base::buffers::BufferPool;
use crate::base::error::{Error, ErrorKind, Result};
use crate::share::shared::{Shared, State};
use crate::share::state::fetcher::{Action, Fetcher, Turn};

/// Ends with the result of the close.
pub(super) async fn run(shared: Arc<Shared>) -> Result<()> {
    let (cluster, settings) = (&shared.cluster, &shared.settings);
    let buffers = BufferPool::new(settings.prefetch_bytes);
    let pool = cluster.pool_with_buffers(buffers.clone());
    let unpacker = Arc::new(Unpacker::new(shared.clone(), buffers.clone()));
    let mut fetcher =
        Fetcher::new(settings.clone(), cluster.context().fork_rng(), cluster.snapshot());
    let (mut snapshots, mut alarm, mut pending) =
        (cluster.snapshots(), Alarm::new(), FuturesUnordered::new());
    let (mut turn, mut answer) = (Turn::new(Instant::now()), None);
    loop {
        turn.restart(Instant::now());
        let snapshot = snapshots.borrow_and_update().clone();
        if let Some(fatal) = snapshot.fatal.clone().filter(|_| !shared.with(|it| it.has_failed())) {
            shared.fail(fatal);
        }
        let outcome = shared.with(|state| {
            fetcher.observe(snapshot, &state.assignment);
            if let Some((broker, request, reply)) = answer.take() {
                fetcher.handle_reply(broker, request, reply, &mut state.ledger, &mut turn);
            }
            advance(&mut fetcher, state, shared.budget.usage().held, &mut turn)
        });
        // A commit may have waited for a request that had only gaps to answer.
        shared.watchers.notify_waiters();
        if let Some(outcome) = outcome {
            return outcome;
        }
        buffers.set_room(settings.prefetch_bytes.saturating_sub(shared.budget.usage().held));
        for action in turn.actions.drain(..) {
            match action {
                Action::Call(broker, request) => {
                    let (connect, shared, unpacker) =
                        (pool.connect(&broker), shared.clone(), unpacker.clone());
                    let call = async move {
                        let reply = async {
                            calls::converse(&connect.await?, &shared, &request, &unpacker).await
                        };
                        let reply = reply.await;
                        (broker.id, request, reply)
                    };
                    pending.push(call.boxed());
                }
                Action::Disconnect(broker) => pool.forget(broker),
                Action::RefreshMetadata => cluster.refresh(),
                Action::HintLeaders(hints, brokers) => cluster.hint_leaders(&hints, brokers),
                Action::Report(error)
                    if error.kind() == ErrorKind::Unsupported && error.topic().is_none() =>
                {
                    shared.fail(error)
                }
                Action::Report(error) => shared.report(error),
            }
        }
        tokio::select! {
            biased;
            Some(next) = pending.next() => answer = Some(next),
            Ok(()) = snapshots.changed() => {}
            () = shared.fetch_task.notified() => {}
            () = alarm.ring_at(turn.deadline) => {}
        }
    }
}

/// Returns the result of the close, once that is over.
fn advance(
    fetcher: &mut Fetcher,
    state: &mut State,
    bytes: usize,
    turn: &mut Turn,
) -> Option<Result<()>> {
    let ledger = &mut state.ledger;
    let Some(closing) = state.closing else {
        // Records that have just come are as good as taken by a reader who waits for them.
        if ledger.has_records() {
            ledger.stop_waiting(turn.now);
        }
        fetcher.advance(ledger, Some(bytes), turn);
        state.is_fetcher_idle = fetcher.has_idle_session();
        return None;
    };
    state.is_fetcher_idle = true;
    ledger.release_idle(turn.now);
    if ledger.held() > 0 && !turn.has_reached(closing.drain_by) {
        fetcher.advance(ledger, None, turn);
        return None;
    }
    if ledger.has_locks() && state.drains {
        tracing::warn!("records outlasted drain_timeout, and are released");
    }
    ledger.release_all(turn.now);
    let has_ended = fetcher.advance_close(ledger, turn);
    if !has_ended && !turn.has_reached(closing.deadline) {
        return None;
    }
    let late =
        || Error::timeout("the last acknowledgements got no answer in time", None).with_doubt(true);
    let answered = if ledger.outbox.has_ended(u64::MAX) { Ok(()) } else { Err(late()) };
    Some(ledger.outbox.results_after(closing.mark).into_values().chain([answered]).collect())
}
