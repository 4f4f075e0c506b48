//! What has been fetched: read without a lock, loaded once, and bounded in count and bytes.

use std::borrow::Borrow;
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, ready};
use ottla::http::Service;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::error::{Error, Result};
use crate::limits::CACHE_BYTES;

/// So many entries stay for good, and reading them writes no memory at all.
const PINNED: usize = 8;
/// How long a first refusal stands, so that a run of bad records costs one request.
const REFUSAL_LIFE: Duration = Duration::from_secs(5);
/// An id that is refused again stands four times as long, up to this. Otherwise a batch of many unknown ids
/// could outlast its transaction at every attempt.
const MAX_REFUSAL_LIFE: Duration = Duration::from_secs(600);

pub(crate) type Load<V> = Shared<BoxFuture<'static, Result<Arc<V>>>>;

pub(crate) struct Cache<K, V> {
    pinned: [OnceLock<(K, Arc<V>)>; PINNED],
    others: ArcSwap<BTreeMap<K, Arc<V>>>,
    state: Mutex<State<K, V>>,
    capacity: usize,
    max_refusal_life: Duration,
}

struct State<K, V> {
    loads: BTreeMap<K, Load<V>>,
    /// With when each was given, and for how long it stands.
    refusals: VecDeque<(K, Error, Instant, Duration)>,
    /// The keys of `others` from the oldest on, with their bytes.
    ages: VecDeque<(K, usize)>,
    bytes: usize,
}

impl<K: Clone + Ord + Send + Sync + 'static, V: Send + Sync + 'static> Cache<K, V> {
    pub(crate) fn of_ids(capacity: usize) -> Arc<Self> {
        Self::new(capacity, MAX_REFUSAL_LIFE)
    }

    /// What a subject lacks may be registered at any moment.
    pub(crate) fn of_subjects(capacity: usize) -> Arc<Self> {
        Self::new(capacity, REFUSAL_LIFE)
    }

    fn new(capacity: usize, max_refusal_life: Duration) -> Arc<Self> {
        let state = State {
            loads: BTreeMap::new(),
            refusals: VecDeque::new(),
            ages: VecDeque::new(),
            bytes: 0,
        };
        Arc::new(Self {
            pinned: [const { OnceLock::new() }; PINNED],
            others: ArcSwap::default(),
            state: Mutex::new(state),
            capacity,
            max_refusal_life,
        })
    }

    #[inline]
    pub(crate) fn read<Q: Ord + ?Sized, R>(
        &self,
        key: &Q,
        work: impl FnOnce(&Arc<V>) -> R,
    ) -> Option<R>
    where
        K: Borrow<Q>,
    {
        self.with(key, |value| value.map(work))
    }

    /// Unlike [`read`](Self::read), it need not move a large result into an `Option`.
    #[inline(always)]
    pub(crate) fn with<Q: Ord + ?Sized, R>(
        &self,
        key: &Q,
        work: impl FnOnce(Option<&Arc<V>>) -> R,
    ) -> R
    where
        K: Borrow<Q>,
    {
        let others;
        let mut pinned = self.pinned.iter().map_while(OnceLock::get);
        work(match pinned.find(|(other, _)| other.borrow() == key) {
            Some((_, value)) => Some(value),
            None => {
                others = self.others.load();
                others.get(key)
            }
        })
    }

    /// Runs `fetch`, which gives a value and its bytes, unless that is known or under way. The error is a
    /// recent refusal.
    pub(crate) fn load(
        self: &Arc<Self>,
        key: K,
        service: &Service,
        fetch: impl Future<Output = Result<(V, usize)>> + Send + 'static,
    ) -> Result<Load<V>> {
        let mut state = self.state.lock();
        if let Some(known) = self.read(&key, Arc::clone) {
            return Ok(ready(Ok(known)).boxed().shared());
        }
        if let Some(load) = state.loads.get(&key) {
            return Ok(load.clone());
        }
        if let Some((_, refusal, since, life)) = state.refusals.iter().find(|it| it.0 == key)
            && service.now() < *since + *life
        {
            return Err(refusal.clone());
        }
        let (cache, own_key) = (self.clone(), key.clone());
        let task = service.spawn(async move {
            // A parser's panic must not leave its waiters with a load that never ends.
            let fetched = std::panic::AssertUnwindSafe(fetch).catch_unwind().await;
            cache.finish(
                own_key,
                fetched.unwrap_or_else(|_| Err(Error::schema("parsing it panicked"))),
            )
        });
        let load = async { task.await.map_err(Error::of_service)? }.boxed().shared();
        state.loads.insert(key, load.clone());
        Ok(load)
    }

    fn finish(&self, key: K, fetched: Result<(V, usize)>) -> Result<Arc<V>> {
        let mut state = self.state.lock();
        state.loads.remove(&key);
        let (value, bytes) = fetched.inspect_err(|error| {
            if !error.is_outage() {
                let earlier = state.refusals.iter().position(|it| it.0 == key);
                let earlier = earlier.and_then(|at| state.refusals.remove(at));
                let life = earlier.map_or(REFUSAL_LIFE, |it| (it.3 * 4).min(self.max_refusal_life));
                let extra = state.refusals.len().saturating_sub(self.capacity);
                state.refusals.drain(..extra);
                state.refusals.push_back((key.clone(), error.clone(), Instant::now(), life));
            }
        })?;
        let value = Arc::new(value);
        let mut places = self.pinned.iter().take(self.capacity - 1);
        let is_small = bytes <= CACHE_BYTES / 2 / PINNED;
        if let Some(place) = places.find(|place| place.get().is_none()).filter(|_| is_small) {
            place.get_or_init(|| (key, value.clone()));
            state.bytes += bytes;
            return Ok(value);
        }
        let mut others = BTreeMap::clone(&self.others.load());
        // One record's key and value must not push each other out.
        let room = self.capacity.saturating_sub(PINNED).max(2);
        while (state.ages.len() >= room || state.bytes + bytes > CACHE_BYTES)
            && let Some((oldest, bytes)) = state.ages.pop_front()
        {
            others.remove(&oldest);
            state.bytes -= bytes;
        }
        others.insert(key.clone(), value.clone());
        state.ages.push_back((key, bytes));
        state.bytes += bytes;
        self.others.store(Arc::new(others));
        Ok(value)
    }
}

#[test]
fn it_keeps_no_more_than_its_count_and_its_bytes() {
    for (capacity, bytes, kept) in
        [(20, 1, 20), (1, 1, 2), (3, 1, 4), (1000, 1 << 20, 16), (1000, 4 << 20, 4)]
    {
        let cache = Cache::of_ids(capacity);
        (0..100).for_each(|key| drop(cache.finish(key, Ok((key, bytes)))));
        assert_eq!((0..100).filter(|key| cache.read(key, |_| ()).is_some()).count(), kept);
        assert_eq!(cache.read(&99, |value| **value), Some(99));
    }
}
