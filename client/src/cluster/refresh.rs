//! The metadata task.

use std::collections::BTreeSet;
use std::sync::Arc;

use ottla_codec::ResponseError;
use ottla_codec::messages::metadata_request::MetadataRequestTopic;
use ottla_codec::messages::{MetadataRequest, MetadataResponse};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};
use tracing::{debug, error};

use super::Shared;
use super::bootstrap::join_in_background;
use super::merge::merge;
use super::recovery::Recovery;
use super::replacement::Replacement;
use super::schedule::{Findings, Query, Schedule, Scope};
use super::snapshot::{Snapshot, Topic};
use crate::base::error::{Error, Result};
use crate::net::{Broker, Connection, wire_string};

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
    let (context, settings) = (&shared.context, &shared.context.settings);
    if settings.connects_in_background {
        join_in_background(shared).await;
    }
    let (max_age, backoff) = (settings.metadata_max_age, settings.retry_backoff);
    let mut schedule = Schedule::new(Instant::now(), max_age, backoff, context.fork_rng());
    let mut replacement = Replacement::default();
    loop {
        let query = next_query(shared, &mut schedule).await;
        let findings = refresh(shared, &query).await.map_err(|error| {
            debug!(%error, "metadata refresh failed");
            shared.snapshot.send_modify(|old| Arc::make_mut(old).last_failure = Some(error));
        });
        let is_disputed = context.cluster_identity.take_dispute();
        if findings.is_ok() {
            replacement.note_answer_from_ours();
        } else if is_disputed && let Err(error) = replacement.consider(shared).await {
            return error;
        }
        schedule.end(Instant::now(), &query, findings.ok(), &mut shared.wanted.lock());
    }
}

async fn next_query(shared: &Shared, schedule: &mut Schedule) -> Query {
    loop {
        let due = {
            let (now, mut wanted) = (Instant::now(), shared.wanted.lock());
            match schedule.due(&wanted) {
                due if due <= now => return schedule.begin(now, &mut wanted),
                due => due,
            }
        };
        tokio::select! {
            biased;
            () = shared.wake.notified() => {}
            () = sleep_until(due) => {}
        }
    }
}

async fn refresh(shared: &Shared, query: &Query) -> Result<Findings> {
    let (named, all) = (&query.named, query.scope == Scope::All);
    let (broker, version, mut reply) = ask(shared, (!all).then_some(named)).await?;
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

    let mut outcome = Ok(Findings::default());
    // Merged under the channel's lock, so that a leader hint that came meanwhile is not lost.
    shared.snapshot.send_if_modified(|old| {
        outcome = merge(old, &reply, version, query).map(|new| {
            let findings = examine(old, &new, &reply, query);
            *old = Arc::new(new);
            findings
        });
        outcome.is_ok()
    });
    let snapshot = shared.snapshot.borrow().clone();
    shared.any_broker.learn(&snapshot);
    match &outcome {
        Err(error) if error.code() == Some(ResponseError::RebootstrapRequired) => {
            shared.any_broker.rebootstrap();
        }
        Ok(found) if found.has_changed && found.unsettled.is_empty() && !found.doubts_others => {}
        // We were asked to look again and found nothing new: this broker may be the one that lags.
        _ => shared.any_broker.move_on(&broker, false),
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

fn examine(old: &Snapshot, new: &Snapshot, reply: &MetadataResponse, query: &Query) -> Findings {
    let has_other_brokers = new.brokers != old.brokers;
    let is_unsettled =
        |name: &&Arc<str>| new.topics.get(name).is_some_and(|it| !is_settled(it, new));
    Findings {
        has_changed: has_other_brokers || !same_leaders(old, new),
        unsettled: query.named.iter().filter(is_unsettled).cloned().collect(),
        doubts_others: match query.scope {
            // Leaders move when a broker comes or goes. One that has gone stays in the snapshot
            // while it leads a topic that we did not ask about.
            Scope::Partial { .. } => has_other_brokers || reply.brokers.len() < new.brokers.len(),
            Scope::Watched => false,
            Scope::All => !is_list_settled(new, &query.named),
        },
    }
}

fn same_leaders(old: &Snapshot, new: &Snapshot) -> bool {
    let unshared = new.topics.unshared_names(&old.topics).into_iter();
    unshared.filter_map(|name| new.topics.get(name)).all(|topic| {
        let same = |was: &Arc<_>| Arc::ptr_eq(was, topic) || was.partitions == topic.partitions;
        old.topics.get(&topic.name).is_some_and(same)
    })
}

fn is_settled(topic: &Topic, snapshot: &Snapshot) -> bool {
    let is_led = |leader: Option<i32>| leader.is_some_and(|id| snapshot.brokers.contains_key(&id));
    topic.error_code == 0
        && topic.stale_replies == 0
        && topic.partitions.iter().all(|partition| is_led(partition.leader))
}

/// A pattern follows this list, so a topic that it reports with a passing fault is asked
/// about again. Leaders are left to whoever reads: some other topic may lack one for ever.
/// The `named` topics need no new list, as they can be asked about alone.
fn is_list_settled(new: &Snapshot, named: &[Arc<str>]) -> bool {
    let may_pass = |error: Error| Recovery::of(&error) != Recovery::Fail;
    let mut others = new.topics.values().filter(|it| named.binary_search(&it.name).is_err());
    others.all(|it| it.stale_replies == 0 && !it.error().is_some_and(may_pass))
}
