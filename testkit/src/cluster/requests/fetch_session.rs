//! Incremental fetch sessions (KIP-227).

use std::{collections::BTreeMap, time::Duration};

use ottla_codec::{
    ResponseError,
    messages::{
        FetchRequest, TopicName, fetch_request::FetchPartition, fetch_response::PartitionData,
    },
};
use tokio::time::Instant;
use uuid::Uuid;

use crate::cluster::Outcome;

/// How long a session must lie unused before a new one may take its slot.
const EVICTABLE_AFTER: Duration = Duration::from_secs(120);

#[derive(Default)]
pub(crate) struct FetchSessions(BTreeMap<i32, Session>);

struct Session {
    next_epoch: i32,
    by_topic_id: bool,
    last_used: Instant,
    partitions: Vec<Wanted>,
}

/// A topic as a request names it: by name or by id, with the other left empty.
pub(super) type TopicKey = (TopicName, Uuid);

#[derive(Clone)]
pub(super) struct Wanted {
    pub(super) topic: TopicKey,
    pub(super) request: FetchPartition,
    /// The high watermark and the log start offset that the client was last told.
    told: Option<(i64, i64)>,
}

impl Wanted {
    fn key(&self) -> (TopicKey, i32) {
        (self.topic.clone(), self.request.partition)
    }
}

/// What one fetch is to read.
pub(super) struct Plan {
    /// 0 for none.
    pub(super) session_id: i32,
    pub(super) partitions: Vec<Wanted>,
}

impl FetchSessions {
    pub(super) fn plan(
        &mut self,
        request: &FetchRequest,
        by_topic_id: bool,
        slots: usize,
        new_id: i32,
    ) -> Outcome<Plan> {
        let now = Instant::now();
        let named = request.topics.iter().flat_map(|topic| {
            let key = (topic.topic.clone(), topic.topic_id);
            topic.partitions.iter().map(move |request| Wanted {
                topic: key.clone(),
                request: request.clone(),
                told: None,
            })
        });
        if let 0 | -1 = request.session_epoch {
            self.0.remove(&request.session_id);
            let partitions: Vec<_> = named.collect();
            let granted =
                request.session_epoch == 0 && !partitions.is_empty() && self.make_room(slots, now);
            if granted {
                self.0.insert(
                    new_id,
                    Session {
                        next_epoch: 1,
                        by_topic_id,
                        last_used: now,
                        partitions: partitions.clone(),
                    },
                );
            }
            return Ok(Plan { session_id: if granted { new_id } else { 0 }, partitions });
        }

        let session =
            self.0.get_mut(&request.session_id).ok_or(ResponseError::FetchSessionIdNotFound)?;
        if session.next_epoch != request.session_epoch {
            return Err(ResponseError::InvalidFetchSessionEpoch);
        }
        if session.by_topic_id != by_topic_id {
            return Err(ResponseError::FetchSessionTopicIdError);
        }
        (session.next_epoch, session.last_used) =
            (session.next_epoch.checked_add(1).unwrap_or(1), now);
        let places: BTreeMap<_, _> =
            session.partitions.iter().map(Wanted::key).zip(0usize..).collect();
        for wanted in named {
            match places.get(&wanted.key()) {
                Some(place) => session.partitions[*place].request = wanted.request,
                None => session.partitions.push(wanted),
            }
        }
        for forgotten in &request.forgotten_topics_data {
            let topic = (forgotten.topic.clone(), forgotten.topic_id);
            session.partitions.retain(|wanted| {
                wanted.topic != topic || !forgotten.partitions.contains(&wanted.request.partition)
            });
        }
        let mut plan =
            Plan { session_id: request.session_id, partitions: session.partitions.clone() };
        if plan.partitions.is_empty() {
            self.0.remove(&std::mem::take(&mut plan.session_id));
        }
        Ok(plan)
    }

    /// Notes what the client is told, and returns the partitions that have news for it. In an
    /// incremental fetch, those that got records go to the back of the session.
    pub(super) fn finish(
        &mut self,
        plan: Plan,
        read: Vec<Option<PartitionData>>,
    ) -> Vec<(TopicKey, PartitionData)> {
        let session = self.0.get_mut(&plan.session_id);
        let incremental = session.as_ref().is_some_and(|session| session.next_epoch > 1);
        let (mut news, mut waiting, mut served) = (Vec::new(), Vec::new(), Vec::new());
        for (mut wanted, data) in plan.partitions.into_iter().zip(read) {
            let has_records = data
                .as_ref()
                .and_then(|data| data.records.as_ref())
                .is_some_and(|records| !records.is_empty());
            if let Some(data) = data {
                let marks = Some((data.high_watermark, data.log_start_offset));
                if has_records || is_urgent(&data) || wanted.told != marks {
                    wanted.told = marks;
                    news.push((wanted.topic.clone(), data));
                }
            }
            if has_records && incremental { &mut served } else { &mut waiting }.push(wanted);
        }
        if let Some(session) = session {
            waiting.extend(served);
            session.partitions = waiting;
        }
        news
    }

    fn make_room(&mut self, slots: usize, now: Instant) -> bool {
        let oldest = self.0.iter().min_by_key(|(_, session)| session.last_used);
        if let Some((&id, session)) = oldest
            && self.0.len() >= slots
            && now - session.last_used > EVICTABLE_AFTER
        {
            self.0.remove(&id);
        }
        self.0.len() < slots
    }
}

/// Whether the client must hear of this at once, records or not.
pub(super) fn is_urgent(data: &PartitionData) -> bool {
    data.error_code != 0
        || data.preferred_read_replica.0 >= 0
        || data.diverging_epoch.end_offset >= 0
}
