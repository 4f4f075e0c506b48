//! The one retry loop: it shares a call's items out among brokers until each has a result.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};
use ottla_codec::Request;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::route::Target;
use crate::admin::Admin;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::ids::{TopicPartition, check_topic_name};
use crate::base::settings::{millis, require, require_short};
use crate::cluster::Recovery;
use crate::net::{Broker, Connection};

/// Requests that one call keeps under way at one broker.
const MAX_IN_FLIGHT: usize = 5;

/// One result for each item of a request, in their order, unless the request failed as a whole.
pub(in crate::admin) type Answers<T> = Result<Vec<Result<T>>>;

/// One part of a call, which succeeds or fails by itself.
pub(in crate::admin) trait Item: Sized + Send + Sync {
    type Output: Send;

    /// Completes "could not".
    const WHAT: &'static str;

    fn subject(&self) -> Subject<'_>;

    fn target(&self) -> Target<'_>;

    /// Refuses what no broker would take, beyond a bad name.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Refuses what this broker is too old for, which keeps it out of the others' request.
    fn check_broker(&self, _link: &Link) -> Result<()> {
        Ok(())
    }

    /// The most [`weight`](Self::weight) in one request. A heavier item goes alone.
    fn limit(_link: &Link) -> usize {
        2000
    }

    fn weight(&self) -> usize {
        1
    }

    /// No two of `items` have the same subject.
    fn ask(link: &Link, items: &[&Self]) -> impl Future<Output = Answers<Self::Output>> + Send;
}

/// What an item is about.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::admin) enum Subject<'a> {
    Topic(&'a str),
    Partition(&'a TopicPartition),
    Group(&'a str),
    /// By `group.instance.id`.
    StaticMember(&'a str),
    TransactionalId(&'a str),
    Broker(i32),
    AllBrokers,
}

impl Subject<'_> {
    fn check(self) -> Result<()> {
        match self {
            Self::Topic(name) => check_topic_name(name),
            Self::Partition(partition) => check_topic_name(partition.topic()),
            Self::Group(id) => require_short("group.id", id),
            Self::StaticMember(id) => require_name("group.instance.id", id),
            Self::TransactionalId(id) => require_name("transactional.id", id),
            Self::Broker(_) | Self::AllBrokers => Ok(()),
        }
    }

    pub(in crate::admin) fn blame(self, error: Error) -> Error {
        let quoted = |id: &str| format!("{:?}", id.chars().take(255).collect::<String>());
        match self {
            Self::Topic(_) if error.topic().is_some() => error,
            Self::Topic(name) => error.with_topic(name),
            Self::Partition(partition) => error.with_partition(partition),
            Self::Group(id) => error.context(format!("group {}", quoted(id))),
            Self::StaticMember(id) => error.context(format!("static member {}", quoted(id))),
            Self::TransactionalId(id) => error.context(format!("transactional id {}", quoted(id))),
            Self::Broker(id) => error.context(format!("broker {id}")),
            Self::AllBrokers => error,
        }
    }
}

fn require_name(setting: &str, name: &str) -> Result<()> {
    require(!name.is_empty(), || format!("{setting} is empty")).and(require_short(setting, name))
}

/// An open connection to the broker that some items belong to.
pub(in crate::admin) struct Link {
    pub(in crate::admin) admin: Admin,
    pub(in crate::admin) broker: Broker,
    pub(in crate::admin) connection: Connection,
}

impl Link {
    pub(in crate::admin) async fn call<R: Request>(&self, request: R) -> Result<R::Response> {
        self.connection.call(self.timeout(), |_| request).await
    }

    pub(in crate::admin) fn timeout(&self) -> Duration {
        self.admin.cluster.context().settings.request_timeout
    }

    /// The broker gives up a little before we do, so that we hear why.
    pub(in crate::admin) fn broker_timeout_ms(&self) -> i32 {
        millis(self.timeout() * 9 / 10)
    }
}

enum ItemState<T> {
    /// With the last fault that was retried.
    Open(Option<Error>),
    Settled(Result<T>),
}

struct Batch<'a, I: Item> {
    admin: &'a Admin,
    items: &'a [I],
    states: Mutex<Vec<ItemState<I::Output>>>,
}

impl Admin {
    pub(in crate::admin) async fn run<I: Item>(&self, items: &[I]) -> Vec<Result<I::Output>> {
        let states = items.iter().map(|item| match item.subject().check().and(item.check()) {
            Ok(()) => ItemState::Open(None),
            Err(error) => ItemState::Settled(Err(error)),
        });
        let batch = Batch { admin: self, items, states: Mutex::new(states.collect()) };
        // A round fails only with a fault that may pass, so an open item means a timeout.
        let _ = self.retry(I::WHAT, || batch.round()).await;
        let results = batch.states.into_inner().into_iter().zip(items).map(|(state, item)| {
            let result = match state {
                ItemState::Settled(result) => result,
                ItemState::Open(cause) => Err(Error::timeout(self.too_late(I::WHAT), cause)),
            };
            result.map_err(|error| item.subject().blame(error.asked_to(I::WHAT)))
        });
        results.collect()
    }

    /// Repeats `attempt` while it fails in a way that may pass. `what` completes "could not".
    pub(in crate::admin) async fn retry<T, F: Future<Output = Result<T>>>(
        &self,
        what: &str,
        attempt: impl FnMut() -> F,
    ) -> Result<T> {
        let deadline = self.deadline();
        if self.cluster.context().runtime.now() >= deadline {
            // A change must not be sent when nobody will wait for its answer.
            return Err(Error::timeout(self.too_late(what), None));
        }
        let result = self.cluster.retry(deadline, || self.too_late(what), attempt).await;
        result.map_err(|error| error.asked_to(what))
    }

    pub(in crate::admin) async fn link(&self, broker: Broker) -> Result<Link> {
        let connection = self.pool.connect(&broker).await?;
        Ok(Link { admin: self.clone(), broker, connection })
    }

    /// When a step that starts now must end.
    pub(super) fn deadline(&self) -> Instant {
        let context = self.cluster.context();
        self.limit.map_or_else(|| context.runtime.now() + context.settings.api_timeout, |it| it.1)
    }

    fn too_late(&self, what: &str) -> String {
        if let Some((limit, _)) = self.limit {
            return format!("could not {what} within {limit:?} of the call to Admin::within");
        }
        let limit = self.cluster.context().settings.api_timeout;
        format!("could not {what} within default.api.timeout.ms ({limit:?})")
    }
}

impl<I: Item> Batch<'_, I> {
    /// Tries every open item once. It fails if any stays open.
    async fn round(&self) -> Result<()> {
        let (open, targets) = self.open_items();
        let mut shares: BTreeMap<i32, (Broker, Vec<usize>)> = BTreeMap::new();
        for (index, route) in open.into_iter().zip(self.admin.route(&targets).await) {
            match route {
                Ok(broker) => shares.entry(broker.id).or_insert((broker, Vec::new())).1.push(index),
                Err(error) => self.record(index, Err(error), false, None),
            }
        }
        let visits: Vec<_> = shares.into_values().map(|share| self.visit(share)).collect();
        join_all(visits).await;
        let states = self.states.lock();
        let faults = states.iter().filter_map(|state| match state {
            ItemState::Open(cause) => cause.as_ref(),
            ItemState::Settled(_) => None,
        });
        let worst = faults.max_by_key(|fault| Recovery::of(fault) == Recovery::Rediscover);
        worst.cloned().map_or(Ok(()), Err)
    }

    fn open_items(&self) -> (Vec<usize>, Vec<Target<'_>>) {
        let states = self.states.lock();
        let open = (0..states.len()).filter(|&index| matches!(states[index], ItemState::Open(_)));
        open.map(|index| (index, self.items[index].target())).unzip()
    }

    async fn visit(&self, (broker, mut share): (Broker, Vec<usize>)) {
        let link = match self.admin.link(broker.clone()).await {
            Ok(link) => link,
            Err(error) => return self.fail(&broker, &share, &error),
        };
        share.retain(|&index| {
            let checked = self.items[index].check_broker(&link);
            checked.map_err(|error| self.fail(&broker, &[index], &error)).is_ok()
        });
        let mut under_way = FuturesUnordered::new();
        for request in self.requests(share, I::limit(&link)) {
            if under_way.len() == MAX_IN_FLIGHT {
                under_way.next().await;
            }
            under_way.push(self.ask(&link, request));
        }
        while under_way.next().await.is_some() {}
    }

    /// Brokers refuse a request that names a subject twice, so repeats go into later ones.
    fn requests(&self, share: Vec<usize>, limit: usize) -> Vec<Vec<usize>> {
        let mut repeats = BTreeMap::new();
        let mut waves: Vec<Vec<usize>> = Vec::new();
        for index in share {
            let wave = repeats.entry(self.items[index].subject()).or_insert(0);
            waves.resize_with(waves.len().max(*wave + 1), Vec::new);
            waves[*wave].push(index);
            *wave += 1;
        }
        let mut requests: Vec<Vec<usize>> = Vec::new();
        for wave in waves {
            let mut room = 0;
            for index in wave {
                let weight = self.items[index].weight().max(1);
                match requests.last_mut() {
                    Some(request) if weight <= room => request.push(index),
                    _ => {
                        requests.push(vec![index]);
                        room = limit;
                    }
                }
                room = room.saturating_sub(weight);
            }
        }
        requests
    }

    async fn ask(&self, link: &Link, request: Vec<usize>) {
        let items: Vec<_> = request.iter().map(|&index| &self.items[index]).collect();
        match I::ask(link, &items).await {
            Ok(answers) => {
                for (index, answer) in request.into_iter().zip(answers) {
                    let from_leader = matches!(self.items[index].target(), Target::Leader(_));
                    self.record(index, answer, from_leader, Some(&link.broker));
                }
            }
            Err(error) => self.fail(&link.broker, &request, &error),
        }
    }

    fn fail(&self, broker: &Broker, indexes: &[usize], error: &Error) {
        indexes
            .iter()
            .for_each(|&index| self.record(index, Err(error.clone()), false, Some(broker)));
    }

    /// `asked` is `None` if no broker was found for the item.
    fn record(
        &self,
        index: usize,
        result: Result<I::Output>,
        from_leader: bool,
        asked: Option<&Broker>,
    ) {
        let recovery = match &result {
            // A leader that does not know its topic is behind. From anyone else it is the answer.
            Err(error) if error.kind() != ErrorKind::UnknownTopic || from_leader => {
                Recovery::of(error)
            }
            _ => Recovery::Fail,
        };
        if let (Recovery::Rediscover, Some(broker)) = (recovery, asked) {
            self.admin.forget(self.items[index].target(), broker);
        }
        self.states.lock()[index] = match recovery {
            Recovery::Fail => ItemState::Settled(result),
            _ => ItemState::Open(result.err()),
        };
    }
}
