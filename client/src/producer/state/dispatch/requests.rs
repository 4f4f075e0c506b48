//! When a broker gets a request, what goes into it, and how much more the producer should hold.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::{Dispatch, Filed, Slot};
use crate::producer::state::broker::Link;
use crate::producer::state::partition::Next;
use crate::producer::state::topic_limits::{Probe, TopicId, Verdict};
use crate::producer::state::window::Load;
use crate::producer::state::{Action, Advice, Outgoing, PATIENCE, QueueId};

/// More than the bytes that a batch adds to a request beyond its own, topic names aside.
const FRAMING: usize = 16;
/// A broker works through requests one by one, and has a cost for each batch. With this many to do
/// and a request to go on to, it is better served by letting the next batches grow.
const MANY_BATCHES: usize = 512;
/// These take it so long that the pause before the next request does not count.
const VERY_MANY_BATCHES: usize = 2048;

impl Dispatch {
    pub(crate) fn poll_action(&mut self, now: Instant) -> Option<Action> {
        if let Some(action) = self.actions.pop_front() {
            return Some(action);
        }
        while let Some(&slot) = self.stirred.front() {
            if let Some(action) = self.serve(now, slot) {
                return Some(action);
            }
            self.stirred.pop_front();
            self.brokers[slot].is_stirred = false;
        }
        None
    }

    pub(crate) fn advice(&self, now: Instant) -> Advice {
        let is_late = self.has_waited(now, PATIENCE);
        Advice {
            window: self.window.bytes(),
            is_late,
            is_pipe_full: self.unsettled.sealed_bytes() >= self.window.part(),
            share: self.window.share(),
        }
    }

    /// Whether a reply is due from every leader, so that an awaited batch could not leave before.
    pub(crate) fn is_every_leader_busy(&self) -> bool {
        let mut leaders = self.brokers.iter().filter(|broker| broker.leads > 0).peekable();
        leaders.peek().is_some() && leaders.all(|broker| broker.in_flight() > 0)
    }

    pub(super) fn load(&self) -> Load {
        let leaders = self.brokers.iter().filter(|broker| broker.leads > 0);
        let round_trips = leaders.filter_map(|broker| broker.round_trip());
        Load {
            partitions: self.busy_partitions,
            brokers: round_trips.clone().count(),
            round_trip: round_trips.max().unwrap_or_default(),
        }
    }

    fn serve(&mut self, now: Instant, slot: Slot) -> Option<Action> {
        let broker = &mut self.brokers[slot];
        if broker.link == Link::Down {
            return broker.is_worth_dialling().then(|| {
                broker.link = Link::Connecting(now);
                Action::Connect(broker.id)
            });
        }
        if broker.link != Link::Up || broker.in_flight() >= self.rules.max_in_flight {
            return None;
        }
        // Only while none is full, or full ones would keep the broker from the open ones for ever.
        let enough = if broker.in_flight() > 1 { MANY_BATCHES } else { VERY_MANY_BATCHES };
        let is_busy = broker.batches_in_flight() >= enough;
        if is_busy && broker.sealed.is_empty() {
            return None;
        }
        if self.should_take(slot) { Some(self.take(now, slot)) } else { self.send(now, slot) }
    }

    /// Whether to close the broker's open batches, which go on growing until then.
    fn should_take(&self, slot: Slot) -> bool {
        let broker = &self.brokers[slot];
        let is_awaited = || {
            let awaited = broker.awaited.and_then(|serial| self.lingering.get(serial));
            broker.in_flight() == 0 && awaited.is_some() && !broker.lingering.is_empty()
        };
        !broker.due.is_empty() || is_awaited()
    }

    fn take(&mut self, now: Instant, slot: Slot) -> Action {
        let broker = &self.brokers[slot];
        // A request is going out anyway, so the lingering batches join it.
        let open = self.lines.iter(broker.due).chain(self.lines.iter(broker.lingering));
        let taken = Vec::from_iter(open.filter_map(|id| match self.partitions[id].under? {
            (_, Next::Due(serial) | Next::Lingering(serial)) => Some((id, serial)),
            (_, Next::Sealed(_)) => None,
        }));
        for &(queue_id, serial) in &taken {
            self.lingering.remove(serial);
            self.change(now, queue_id, |partition, _, _| partition.start_sealing(serial));
        }
        Action::Take(taken)
    }

    /// A request of sealed batches, or first the split of one that is too large.
    fn send(&mut self, now: Instant, slot: Slot) -> Option<Action> {
        let adapted =
            || self.window.request_limit().min(self.brokers[slot].capacity.request_limit());
        let limit = self.rules.max_request_size.unwrap_or_else(adapted);
        let (mut chosen, mut size) = (Vec::new(), 0);
        let (mut largest, mut too_large) = (BTreeMap::new(), None);
        for queue_id in self.lines.iter(self.brokers[slot].sealed) {
            let (len, verdict) = self.judge(now, slot, queue_id);
            let probes = match verdict {
                None | Some((_, Verdict::Send)) => None,
                Some((_, Verdict::Hold)) => continue,
                Some((_, Verdict::Split)) => {
                    too_large = Some(queue_id);
                    break;
                }
                Some((topic, Verdict::Probe)) => {
                    let probe =
                        largest.entry(topic).or_insert_with(|| self.next_probe(now, slot, topic));
                    if *probe != Some(queue_id) {
                        continue;
                    }
                    Some(topic)
                }
            };
            if size + len + FRAMING > limit && !chosen.is_empty() {
                break;
            }
            size += len + FRAMING;
            chosen.push((queue_id, probes));
        }
        if let Some(queue_id) = too_large {
            return self.split(now, slot, queue_id);
        }
        if chosen.is_empty() {
            return None;
        }
        let mut batches = Vec::with_capacity(chosen.len());
        for (queue_id, probes) in chosen {
            let partition = &mut self.partitions[queue_id].partition;
            if let Some((id, batch, stamp, is_retry)) = partition.send(self.identity, &self.rules) {
                let probe = probes.map(|topic| Probe { topic, batch: id, len: batch.wire_len() });
                self.brokers[slot].probes.extend(probe);
                batches.push(Outgoing { queue_id, id, batch, stamp, is_retry });
            }
            self.refile(now, queue_id);
        }
        self.brokers[slot].note_request(now, size, batches.len());
        Some(Action::Send(self.brokers[slot].id, batches))
    }

    fn split(&mut self, now: Instant, slot: Slot, queue_id: QueueId) -> Option<Action> {
        let partition = &mut self.partitions[queue_id].partition;
        if partition.next_sealed().is_some_and(|(_, doubt)| doubt) {
            self.brokers[slot].capacity.keep_ceiling(now);
        }
        let (id, batch) = partition.start_splitting()?;
        self.refile(now, queue_id);
        Some(Action::Split(queue_id, id, batch))
    }

    /// The size of the partition's next batch and, if that could be split, the verdict on it.
    fn judge(
        &self,
        now: Instant,
        slot: Slot,
        queue_id: QueueId,
    ) -> (usize, Option<(TopicId, Verdict)>) {
        let Filed { partition, topic, .. } = &self.partitions[queue_id];
        let Some((batch, doubt)) = partition.next_sealed() else { return (0, None) };
        let (len, capacity) = (batch.wire_len(), &self.brokers[slot].capacity);
        let judge = |topic| match doubt {
            // If it is written, the broker will not know its halves, and its result stays unknown.
            // That is still better than to wait for its expiry.
            true if capacity.is_hopeless(len)
                && self.has_waited(now, self.rules.delivery_timeout / 2) =>
            {
                Verdict::Split
            }
            true => Verdict::Send,
            false if len > capacity.batch_limit() => Verdict::Split,
            false => self.topic_limits.judge(topic, len),
        };
        (len, topic.filter(|_| batch.info.count > 1).map(|topic| (topic, judge(topic))))
    }

    /// The topic's largest batch, whose result answers for all others, unless a probe is out.
    fn next_probe(&self, now: Instant, slot: Slot, topic: TopicId) -> Option<QueueId> {
        let broker = &self.brokers[slot];
        if broker.probes.iter().any(|probe| probe.topic == topic) {
            return None;
        }
        let judged = self.lines.iter(broker.sealed).map(|id| (id, self.judge(now, slot, id)));
        let unproven = judged.filter(|(_, (_, verdict))| *verdict == Some((topic, Verdict::Probe)));
        unproven.max_by_key(|(_, (len, _))| *len).map(|(id, _)| id)
    }

    /// Whether the oldest batch was opened more than `time` ago.
    fn has_waited(&self, now: Instant, time: Duration) -> bool {
        let oldest = self.unsettled.first().map(|(_, _, expires)| expires);
        oldest.is_some_and(|expires| expires + time <= now + self.rules.delivery_timeout)
    }
}
