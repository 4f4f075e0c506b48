//! The lock around the inbox, and the wake-ups that follow from a change to it.

use std::collections::BTreeMap;
use std::task::{Context, Poll, Waker};

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;
use tokio::sync::Notify;

use super::state::inbox::Inbox;
use super::state::position::Ownership;

pub(super) struct Mailbox {
    locked: Mutex<Locked>,
    pub(super) fetcher: Notify,
    pub(super) group: Notify,
    pub(super) watchers: Notify,
}

struct Locked {
    inbox: Inbox,
    reader: Option<Waker>,
    streams: BTreeMap<Ownership, Waker>,
}

impl Mailbox {
    pub(super) fn new(inbox: Inbox) -> Self {
        Self {
            locked: Mutex::new(Locked { inbox, reader: None, streams: BTreeMap::new() }),
            fetcher: Notify::new(),
            group: Notify::new(),
            watchers: Notify::new(),
        }
    }

    pub(super) fn with<T>(&self, change: impl FnOnce(&mut Inbox) -> T) -> T {
        let mut locked = self.locked.lock();
        let result = change(&mut locked.inbox);
        self.unlock(locked);
        result
    }

    /// Waits until `take` gives something, as the stream of a partition or else as the one reader.
    pub(super) fn read<T>(
        &self,
        stream: Option<Ownership>,
        cx: &Context<'_>,
        take: impl FnOnce(&mut Inbox) -> Option<T>,
    ) -> Poll<T> {
        let mut locked = self.locked.lock();
        let taken = take(&mut locked.inbox);
        if taken.is_none() {
            match stream {
                Some(id) => drop(locked.streams.insert(id, cx.waker().clone())),
                None => locked.reader = Some(cx.waker().clone()),
            }
        }
        self.unlock(locked);
        taken.map_or(Poll::Pending, Poll::Ready)
    }

    fn unlock(&self, mut locked: MutexGuard<'_, Locked>) {
        let Locked { inbox, reader, streams } = &mut *locked;
        let signals = &mut inbox.signals;
        let mut wakers = SmallVec::<[Waker; 2]>::new();
        if std::mem::take(&mut signals.reader) {
            wakers.extend(reader.take());
        }
        wakers.extend(signals.streams.drain(..).filter_map(|id| streams.remove(&id)));
        let [fetcher, group, watchers] =
            [&mut signals.fetcher, &mut signals.group, &mut signals.watchers].map(std::mem::take);
        drop(locked);
        wakers.into_iter().for_each(Waker::wake);
        if fetcher {
            self.fetcher.notify_one();
        }
        if group {
            self.group.notify_one();
        }
        if watchers {
            self.watchers.notify_waiters();
        }
    }
}
