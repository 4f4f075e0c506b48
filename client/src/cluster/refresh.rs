//! The metadata task.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ottla_codec::ResponseError;
use ottla_codec::messages::metadata_request::MetadataRequestTopic;
use ottla_codec::messages::{MetadataRequest, MetadataResponse};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};
use tracing::{debug, error};

use super::Shared;
use super::merge::merge;
use super::recovery::Recovery;
use super::replacement::Replacement;
use super::snapshot::Snapshot;
use crate::base::error::{Error, Result};
use crate::net::{Broker, Connection, wire_string};

/// What the rest of the client wants of the task.
#[derive(Default)]
pub(super) struct Wanted {
    /// How many watch each topic.
    pub(super) topics: BTreeMap<Arc<str>, usize>,
    /// How many watch all topics.
    pub(super) all: usize,
    pub(super) refresh: bool,
    /// Someone waits for a topic that we have never asked about.
    pub(super) new_topic: bool,
}

/// How the last refresh went, which sets the time of the next.
#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Failed,
    /// A topic is missing, leaderless or stale, and should get better by itself.
    Unsettled {
        changed: bool,
    },
    Settled {
        changed: bool,
    },
}

pub(super) async fn run(shared: Arc<Shared>, stopped: oneshot::Receiver<()>) {
    tokio::select! {
        biased;
        _ = stopped => {}
        error = keep_fresh(&shared) => {
            error!(%error, "the client is finished");
            shared.snapshot.send_modify(|old| Arc::make_mut(old).fatal = Some(error));
        }
    }
}

/// Ends only with an error that finishes the client.
async fn keep_fresh(shared: &Shared) -> Error {
    let settings = &shared.context.settings;
    let mut outcome = Outcome::Settled { changed: true };
    let mut fruitless = 0_u32;
    let mut replacement = Replacement::default();
    loop {
        let ended = Instant::now();
        let backoff_over = ended + shared.context.retry_delay(fruitless.saturating_add(1));
        loop {
            let due = {
                let wanted = shared.wanted.lock();
                match outcome {
                    Outcome::Failed => backoff_over,
                    _ if wanted.new_topic => ended,
                    Outcome::Settled { .. } if !wanted.refresh => ended + settings.metadata_max_age,
                    _ => backoff_over,
                }
            };
            if due <= Instant::now() {
                break;
            }
            tokio::select! {
                biased;
                () = shared.wake.notified() => {}
                () = sleep_until(due) => break,
            }
        }
        let after_a_lull = ended.elapsed() > 2 * settings.retry_backoff.max;
        outcome = refresh(shared).await.unwrap_or_else(|error| {
            debug!(%error, "metadata refresh failed");
            shared.snapshot.send_modify(|old| Arc::make_mut(old).last_failure = Some(error));
            Outcome::Failed
        });
        let is_disputed = shared.context.cluster_identity.take_dispute();
        if outcome != Outcome::Failed {
            replacement.note_answer_from_ours();
        } else if is_disputed && let Err(error) = replacement.consider(shared).await {
            return error;
        }
        fruitless = match outcome {
            Outcome::Unsettled { changed: true } | Outcome::Settled { changed: true } => 0,
            _ if after_a_lull => 0,
            _ => fruitless.saturating_add(1),
        };
    }
}

async fn refresh(shared: &Shared) -> Result<Outcome> {
    let (named, all) = {
        let mut wanted = shared.wanted.lock();
        (wanted.refresh, wanted.new_topic) = (false, false);
        (wanted.topics.keys().cloned().collect::<Vec<_>>(), wanted.all > 0)
    };
    let (broker, version, mut reply) = ask(shared, (!all).then_some(&named)).await?;
    if all {
        // The whole list creates no topic, and leaves out those that we may not see.
        let listed = BTreeSet::from_iter(
            reply.topics.iter().filter_map(|it| Some(it.name.as_ref()?.as_str())),
        );
        let absent = Vec::from_iter(named.iter().filter(|it| !listed.contains(&***it)).cloned());
        if !absent.is_empty() {
            reply.topics.extend(ask(shared, Some(&absent)).await?.2.topics);
        }
    }

    let mut outcome = Ok(Outcome::Failed);
    // Merged under the channel's lock, so that a leader hint that came meanwhile is not lost.
    shared.snapshot.send_if_modified(|old| {
        outcome = merge(old, &reply, version, &named, all).map(|new| {
            let changed = new.brokers != old.brokers || !same_leaders(old, &new);
            let settled = is_settled(&new, &named) && (!all || is_list_settled(&new));
            *old = Arc::new(new);
            if settled { Outcome::Settled { changed } } else { Outcome::Unsettled { changed } }
        });
        outcome.is_ok()
    });
    let snapshot = shared.snapshot.borrow().clone();
    shared.any_broker.learn(&snapshot);
    match &outcome {
        Err(error) if error.code() == Some(ResponseError::RebootstrapRequired) => {
            shared.any_broker.rebootstrap();
        }
        // We were asked to look again and found nothing new: this broker may be the one that lags.
        Err(_) | Ok(Outcome::Unsettled { .. } | Outcome::Settled { changed: false }) => {
            shared.any_broker.move_on(&broker, false);
        }
        Ok(_) => {}
    }
    outcome
}

/// Asks about these topics, or all. It also returns who answered, and in which version.
async fn ask(
    shared: &Shared,
    topics: Option<&[Arc<str>]>,
) -> Result<(Broker, i16, MetadataResponse)> {
    let entry =
        |name: &Arc<str>| MetadataRequestTopic::default().with_name(Some(wire_string(name).into()));
    let context = &shared.context;
    let request = MetadataRequest::default()
        .with_topics(topics.map(|topics| topics.iter().map(entry).collect()))
        .with_allow_auto_topic_creation(context.settings.allow_auto_create_topics);
    let converse = |open: Connection, timeout| async move {
        let version = open.version::<MetadataRequest>()?;
        let reply = open.send(&request, version, timeout).await?;
        if let Some(id) = &reply.cluster_id {
            context.cluster_identity.confirm(&open, id)?;
        }
        Ok((version, reply))
    };
    let (broker, (version, reply)) = shared.any_broker.attempt(converse).await?;
    Ok((broker, version, reply))
}

fn same_leaders(old: &Snapshot, new: &Snapshot) -> bool {
    new.topics.iter().all(|(name, topic)| {
        let same = |was: &Arc<_>| Arc::ptr_eq(was, topic) || was.partitions == topic.partitions;
        old.topics.get(name).is_some_and(same)
    })
}

fn is_settled(snapshot: &Snapshot, named: &[Arc<str>]) -> bool {
    named.iter().filter_map(|name| snapshot.topics.get(name)).all(|topic| {
        let is_led =
            |leader: Option<i32>| leader.is_some_and(|id| snapshot.brokers.contains_key(&id));
        topic.error_code == 0
            && topic.stale_replies == 0
            && topic.partitions.iter().all(|partition| is_led(partition.leader))
    })
}

/// A pattern follows this list, so a topic that it reports with a passing fault is asked
/// about again. Leaders are left to whoever reads: some other topic may lack one for ever.
fn is_list_settled(new: &Snapshot) -> bool {
    let may_pass = |error: Error| Recovery::of(&error) != Recovery::Fail;
    new.topics.values().all(|it| it.stale_replies == 0 && !it.error().is_some_and(may_pass))
}
