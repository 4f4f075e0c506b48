//! How large a batch each topic takes, while `batch.size` is not set.
//!
//! Metadata does not say, and nor does a refusal. So a batch that is larger than any that the topic
//! has taken goes as a probe, and others of its kind wait for its result. After a refusal we ask
//! for the topic's `max.message.bytes`, and cut what is queued to that before it is sent.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{BatchId, SMALL_BATCH, TopicLimit};

/// Counts up from 0.
pub(super) type TopicId = usize;

#[derive(Default)]
pub(super) struct TopicLimits {
    ids: BTreeMap<Arc<str>, TopicId>,
    topics: Vec<Topic>,
}

/// Sizes are on the wire.
struct Topic {
    /// Batches up to this size need no probe.
    taken: usize,
    /// Known only after a refusal. It never rises past a size that was refused.
    limit: Option<usize>,
    /// The size that was refused, while we wait to be told the limit.
    asking_after: Option<usize>,
    /// Its `max.message.bytes`.
    configured: Option<usize>,
}

/// What to do with a batch that could be split.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    Send,
    /// Send it only as its broker's one probe of the topic.
    Probe,
    Hold,
    Split,
}

pub(super) struct Probe {
    pub(super) topic: TopicId,
    pub(super) batch: BatchId,
    pub(super) len: usize,
}

impl TopicLimits {
    pub(super) fn id_of(&mut self, name: &Arc<str>) -> TopicId {
        *self.ids.entry(name.clone()).or_insert_with(|| {
            self.topics.push(Topic {
                taken: SMALL_BATCH,
                limit: None,
                asking_after: None,
                configured: None,
            });
            self.topics.len() - 1
        })
    }

    /// For new batches, before compression. A size on the wire may be far below what would do.
    pub(super) fn batch_limit(&self, topic: TopicId) -> Option<usize> {
        let Topic { configured, limit, .. } = self.topics[topic];
        configured.or(limit.map(|limit| limit.max(SMALL_BATCH)))
    }

    pub(super) fn judge(&self, topic: TopicId, len: usize) -> Verdict {
        match self.topics[topic] {
            Topic { limit: Some(limit), .. } if len <= limit => Verdict::Send,
            Topic { asking_after: Some(_), .. } => Verdict::Hold,
            Topic { limit: Some(_), .. } => Verdict::Split,
            Topic { taken, .. } if len <= taken => Verdict::Send,
            _ => Verdict::Probe,
        }
    }

    pub(super) fn handle_taken(&mut self, probe: &Probe) {
        let topic = &mut self.topics[probe.topic];
        topic.taken = topic.taken.max(probe.len);
    }

    /// Whether to ask for the topic's limit.
    pub(super) fn handle_refused(&mut self, topic: TopicId, len: usize) -> bool {
        let topic = &mut self.topics[topic];
        if topic.limit.is_some_and(|limit| limit < len) {
            return false;
        }
        if topic.taken >= len {
            topic.taken = len / 2;
        }
        topic.limit = Some(topic.taken);
        topic.asking_after.replace(len).is_none()
    }

    pub(super) fn handle_answer(&mut self, topic: TopicId, answer: TopicLimit) {
        let topic = &mut self.topics[topic];
        let refused = topic.asking_after.take();
        match answer {
            TopicLimit::Is(limit) => {
                topic.configured = Some(limit);
                // If it allows the refused batch, the broker may have compressed that otherwise.
                if Some(limit) < refused {
                    (topic.limit, topic.taken) = (Some(limit), topic.taken.min(limit));
                }
            }
            TopicLimit::Withheld => {}
            // The next refusal asks again.
            TopicLimit::Unanswered => topic.limit = None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_taking(len: usize) -> TopicLimits {
        let mut limits = TopicLimits::default();
        let topic = limits.id_of(&"t".into());
        assert_eq!(limits.judge(topic, len), Verdict::Probe);
        limits.handle_taken(&Probe { topic, batch: BatchId { serial: 0, first: 0 }, len });
        limits
    }

    #[test]
    fn large_batches_wait_for_the_limit_and_are_cut_to_it() {
        let mut limits = after_taking(50_000);
        assert!(limits.handle_refused(0, 900_000) && !limits.handle_refused(0, 800_000));
        let verdicts = |it: &TopicLimits| [50_000, 100_000, 100_001].map(|len| it.judge(0, len));
        assert_eq!(verdicts(&limits), [Verdict::Send, Verdict::Hold, Verdict::Hold]);
        limits.handle_answer(0, TopicLimit::Is(100_000));
        assert_eq!(verdicts(&limits), [Verdict::Send, Verdict::Send, Verdict::Split]);
    }

    #[test]
    fn with_no_answer_that_explains_the_refusal_the_limit_is_what_was_taken() {
        for answer in [TopicLimit::Withheld, TopicLimit::Is(900_000)] {
            let mut limits = after_taking(50_000);
            limits.handle_refused(0, 900_000);
            limits.handle_answer(0, answer);
            assert_eq!(limits.topics[0].limit, Some(50_000));
            assert!(limits.handle_refused(0, 40_000));
            limits.handle_answer(0, answer);
            assert_eq!(limits.topics[0].limit, Some(20_000));
        }
    }

    #[test]
    fn new_batches_keep_to_the_config_however_small_the_refused_ones_were_on_the_wire() {
        let mut limits = after_taking(50_000);
        for refused in [12_000, 5000] {
            assert!(limits.handle_refused(0, refused));
            limits.handle_answer(0, TopicLimit::Is(100_000));
            assert_eq!(limits.batch_limit(0), Some(100_000));
        }
    }

    #[test]
    fn a_question_that_was_lost_is_asked_again() {
        let mut limits = after_taking(50_000);
        limits.handle_refused(0, 200_000);
        limits.handle_answer(0, TopicLimit::Unanswered);
        assert!(limits.judge(0, 100_000) == Verdict::Probe && limits.handle_refused(0, 100_000));
    }
}
