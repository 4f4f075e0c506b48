//! What any task may do to a consumer.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::base::effective::EffectiveSettings;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::ids::TopicPartition;
use crate::base::offsets::{GroupMetadata, OffsetAndMetadata};
use crate::base::settings::require;
use crate::consumer::partition_queue::Isolation;
use crate::consumer::settings::IsolationLevel;
use crate::consumer::shared::{Assignment, Shared};
use crate::consumer::tasks::external_offsets::Starts;
use crate::consumer::types::{ConsumerMetrics, Position, Target, check_none_left_out};
use crate::fetch::position::FetchPosition;
use crate::group::subscription::SubscriptionRequest;

/// Commits, seeks, pauses and closes a [`Consumer`](crate::consumer::Consumer), from any task.
///
/// Clones are cheap, and do not keep the consumer open. A call that asks a broker retries for up
/// to the client's [API timeout](crate::ClientBuilder::api_timeout).
#[derive(Clone)]
pub struct ConsumerHandle {
    pub(crate) shared: Arc<Shared>,
}

/// A place in a partition to seek to. A plain `i64` is an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SeekTo {
    /// This offset. If the log does not have it, `auto.offset.reset` applies.
    Offset(i64),
    /// The oldest record.
    Beginning,
    /// After the newest record.
    End,
    /// The first record whose timestamp, in milliseconds since the Unix epoch, is this or later.
    /// Without one, the end.
    #[doc(alias = "offsetsForTimes")]
    Timestamp(i64),
}

impl From<i64> for SeekTo {
    fn from(offset: i64) -> Self {
        Self::Offset(offset)
    }
}

impl From<OffsetAndMetadata> for SeekTo {
    fn from(offset: OffsetAndMetadata) -> Self {
        Self::Offset(offset.offset)
    }
}

impl SeekTo {
    pub(super) fn starts(
        places: impl IntoIterator<Item = (impl Into<TopicPartition>, impl Into<Self>)>,
    ) -> Result<Starts> {
        let start = |(partition, to): (TopicPartition, Self)| {
            let position = to.position().map_err(|error| error.with_partition(&partition))?;
            Ok((partition, position))
        };
        places.into_iter().map(|(at, to)| start((at.into(), to.into()))).collect()
    }

    fn position(self) -> Result<Position> {
        Ok(match self {
            Self::Offset(offset) => {
                require(offset >= 0, || format!("cannot seek to the negative offset {offset}"))?;
                Position::At(FetchPosition::at(offset))
            }
            Self::Beginning => Position::Seeking(Target::Beginning),
            Self::End => Position::Seeking(Target::End),
            Self::Timestamp(millis) => {
                require(millis >= 0, || format!("cannot seek to the negative timestamp {millis}"))?;
                Position::Seeking(Target::Time(millis))
            }
        })
    }
}

impl ConsumerHandle {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self { shared }
    }

    /// Commits all that is processed: what was acknowledged, and what an iterator went past in a
    /// [`Records`](crate::consumer::Records) that has been dropped. One that is still alive is left out, with
    /// a warning if you have begun on it; [`Records::commit`](crate::consumer::Records::commit) includes it.
    ///
    /// It fails with [`NotAssigned`](crate::ErrorKind::NotAssigned) if partitions were lost first. After a timeout, or
    /// if the future is dropped after its first poll, the commit may still be made.
    #[doc(alias = "commitSync", alias = "commitAsync")]
    pub async fn commit(&self) -> Result<()> {
        self.shared.warn_of_held_records();
        self.shared.commit_processed(None).await
    }

    /// Commits offsets of your choice, each that of the next record to read. Errors and dropping are
    /// as for [`commit`](Self::commit).
    ///
    /// If the consumer no longer owns some of the partitions, it commits the others, and then fails
    /// with [`NotAssigned`](crate::ErrorKind::NotAssigned). [`Error::partitions_left_out`] names the rest.
    ///
    /// It fails unless [automatic commits](crate::consumer::ConsumerBuilder::enable_auto_commit) are off,
    /// since they would replace these offsets. One that was read from a topic which has since been
    /// made anew is left out.
    pub async fn commit_offsets(
        &self,
        offsets: impl IntoIterator<Item = (impl Into<TopicPartition>, OffsetAndMetadata)>,
    ) -> Result<()> {
        require(!self.shared.settings.auto_commit, || {
            "commit_offsets needs enable.auto.commit=false".to_owned()
        })?;
        let offsets: Vec<_> = offsets.into_iter().map(|(at, value)| (at.into(), value)).collect();
        let mut gone = Vec::new();
        let tie = |assignment: &mut Assignment| {
            let choose = |(at, it)| match assignment.find(&at) {
                Ok(owned) => Some(owned.with(|queue| queue.choose_offset(it))),
                Err(_) => {
                    gone.push(at);
                    None
                }
            };
            offsets.into_iter().filter_map(choose).collect()
        };
        match self.shared.commit_with(tie).await {
            Err(error) if error.kind() != ErrorKind::NotAssigned => return Err(error),
            Err(error) => gone.extend_from_slice(error.partitions_left_out()),
            Ok(()) => {}
        }
        check_none_left_out(gone)
    }

    /// What the group has committed for a partition, whoever owns it. It waits for offsets in an
    /// open transaction. Dropping the future has no effect.
    pub async fn committed(
        &self,
        partition: impl Into<TopicPartition>,
    ) -> Result<Option<OffsetAndMetadata>> {
        Ok(self.committed_offsets([partition]).await?.into_values().next())
    }

    /// Like [`committed`](Self::committed), for many partitions in one request. Those without an
    /// offset are left out.
    ///
    /// Dropping the future has no effect.
    pub async fn committed_offsets(
        &self,
        partitions: impl IntoIterator<Item = impl Into<TopicPartition>>,
    ) -> Result<BTreeMap<TopicPartition, OffsetAndMetadata>> {
        self.shared.committed(partitions.into_iter().map(Into::into).collect()).await
    }

    /// Makes an owned partition go on from another place. Nothing that was fetched before is
    /// handed out, and commits follow the new position, also backwards. What the latest poll leaves
    /// unfinished in that partition does not undo the seek. An earlier poll's records do, and so does
    /// a stream's record that is dropped unacknowledged.
    ///
    /// Straight after subscribing, it applies if the first assignment has that partition.
    pub fn seek(&self, partition: impl Into<TopicPartition>, to: impl Into<SeekTo>) -> Result<()> {
        let (partition, to) = (partition.into(), to.into().position()?);
        self.shared.with(|assignment| assignment.seek(partition, to))
    }

    /// Does a [`seek`](Self::seek) on every owned partition but those of retry topics. Straight after subscribing, it applies
    /// to those of the first assignment.
    #[doc(alias = "seekToBeginning", alias = "seekToEnd")]
    pub fn seek_all(&self, to: impl Into<SeekTo>) -> Result<()> {
        let to = to.into().position()?;
        self.shared.with(|assignment| assignment.seek_all(to))
    }

    /// The offset from which an owned partition's next records will be handed out. It waits for the
    /// first assignment, and while that offset is being looked up. Dropping the future has no effect.
    pub async fn position(&self, partition: impl Into<TopicPartition>) -> Result<i64> {
        let (partition, shared) = (partition.into(), &self.shared);
        let found = shared.watch(|assignment| assignment.position(&partition).transpose());
        shared.runtime().until(shared.api_deadline(), found).await.unwrap_or_else(|| {
            let cause = shared.status.lock().last_failure.clone();
            Err(Error::timeout("no position in time", cause).with_partition(&partition))
        })
    }

    /// From any partition's oldest offset to the end that this consumer's isolation level can see.
    /// Dropping the future has no effect.
    #[doc(alias = "beginningOffsets", alias = "endOffsets")]
    pub async fn watermarks(&self, partition: impl Into<TopicPartition>) -> Result<Range<i64>> {
        self.shared.watermarks(partition.into()).await
    }

    /// Stops handing out these partitions' records, until they are resumed or revoked. Keep
    /// polling meanwhile. If one of them is not owned, none is paused.
    ///
    /// A stream first yields the records that it has already taken, which are fewer than 64.
    pub fn pause(
        &self,
        partitions: impl IntoIterator<Item = impl Into<TopicPartition>>,
    ) -> Result<()> {
        self.set_paused(partitions.into_iter().map(Into::into).collect(), true)
    }

    /// Undoes [`pause`](Self::pause).
    pub fn resume(
        &self,
        partitions: impl IntoIterator<Item = impl Into<TopicPartition>>,
    ) -> Result<()> {
        self.set_paused(partitions.into_iter().map(Into::into).collect(), false)
    }

    fn set_paused(&self, partitions: Vec<TopicPartition>, paused: bool) -> Result<()> {
        self.shared.with(|assignment| assignment.set_paused(&partitions, paused))
    }

    /// The paused partitions, in order.
    pub fn paused(&self) -> Vec<TopicPartition> {
        self.shared.with(|assignment| {
            let paused = assignment.iter().filter(|it| it.look(|queue| queue.is_paused()));
            paused.map(|it| it.name.clone()).collect()
        })
    }

    /// The partitions that the consumer owns now, in order. `poll` may not have told of them yet.
    pub fn assignment(&self) -> Vec<TopicPartition> {
        self.shared.with(|assignment| assignment.iter().map(|it| it.name.clone()).collect())
    }

    /// Replaces the subscription, with the checks of [`build`](crate::consumer::ConsumerBuilder::build).
    /// Partitions of other topics are revoked: at once, or after a rebalance that is under way.
    /// With no topics, the member leaves its group.
    ///
    /// A consumer either subscribes or assigns, for its whole life. If the future is dropped, the
    /// change is made whole or not at all.
    #[doc(alias = "unsubscribe")]
    pub async fn subscribe(&self, topics: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
        self.follow(SubscriptionRequest::subscribe(topics)).await
    }

    /// Like [`subscribe`](Self::subscribe), by
    /// [pattern](crate::consumer::ConsumerBuilder::subscribe_pattern).
    ///
    /// If the future is dropped, the change is made whole or not at all.
    pub async fn subscribe_pattern(&self, pattern: impl Into<String>) -> Result<()> {
        self.follow(SubscriptionRequest::Pattern(pattern.into())).await
    }

    /// Replaces a manual assignment. Partitions that stay keep their positions, and the others are
    /// revoked. Checks and dropping are as for [`subscribe`](Self::subscribe).
    pub async fn assign(
        &self,
        partitions: impl IntoIterator<Item = impl Into<TopicPartition>>,
    ) -> Result<()> {
        self.follow(SubscriptionRequest::assign(partitions)).await
    }

    /// Like [`assign`](Self::assign), with the place at which each partition starts, also one that
    /// stays.
    ///
    /// If the future is dropped, the change is made whole or not at all.
    pub async fn assign_at(
        &self,
        places: impl IntoIterator<Item = (impl Into<TopicPartition>, impl Into<SeekTo>)>,
    ) -> Result<()> {
        let starts = SeekTo::starts(places)?;
        self.follow_from(SubscriptionRequest::assign(starts.keys()), starts).await
    }

    /// Like [`assign`](Self::assign), for all partitions of these topics.
    ///
    /// If the future is dropped, the change is made whole or not at all.
    pub async fn assign_topics(
        &self,
        topics: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<()> {
        self.follow(SubscriptionRequest::assign_topics(topics)).await
    }

    /// The member's identity now, if it has a group. For a transaction, take
    /// [`Records::group_metadata`](crate::consumer::Records::group_metadata), which belongs to those records.
    pub fn group_metadata(&self) -> Option<GroupMetadata> {
        self.shared.with(|assignment| assignment.identity().cloned())
    }

    /// A snapshot of the consumer's counters, and of each partition's lag.
    pub fn metrics(&self) -> ConsumerMetrics {
        self.shared.metrics()
    }

    /// The consumer's settings with their defaults filled in, and those of its client.
    pub fn settings(&self) -> EffectiveSettings {
        self.shared.settings.describe(self.shared.cluster.context().describe())
    }

    /// Ends delivery, lets a stream's records drain, commits if commits are automatic, and leaves
    /// the group. `poll` then fails with [`Closed`](crate::ErrorKind::Closed), and streams end.
    ///
    /// It commits only what is already processed. To include the last [`Records`](crate::consumer::Records),
    /// [`ack`](crate::consumer::Records::ack) it, or drop it and call [`commit`](Self::commit) first.
    /// If that last commit fails, so does the close: with [`NotAssigned`](crate::ErrorKind::NotAssigned)
    /// if the partitions were lost meanwhile. Their records are then read again.
    ///
    /// It takes at most the client's [request timeout](crate::ClientBuilder::request_timeout), and
    /// with streams or a handler the [drain timeout](crate::consumer::ConsumerBuilder::drain_timeout) on top. If the
    /// future is dropped, the close goes on in the background.
    pub async fn close(&self) -> Result<()> {
        self.shared.close(None).await
    }

    /// Like [`close`](Self::close), with one limit for all steps. Draining gets up to three
    /// quarters of it.
    ///
    /// If the future is dropped, the close goes on in the background.
    pub async fn close_timeout(&self, timeout: Duration) -> Result<()> {
        self.shared.close(Some(timeout)).await
    }

    /// From now on the consumer commits nothing, by itself or when asked.
    pub(crate) fn forbid_commits(&self) {
        self.shared.with(Assignment::make_transactional);
    }

    /// The member's identity now, provided that it still owns all that `poll` has said it does.
    /// The coordinator accepts it only while that holds.
    pub(crate) fn unbroken_identity(&self) -> Result<GroupMetadata> {
        self.shared.with(|assignment| {
            assignment.check_open()?;
            assignment.check_not_lost(|lost| !lost.is_empty())?;
            let identity = assignment.identity().cloned();
            let identity = identity.ok_or_else(|| Error::config("there is no group.id"))?;
            Ok(GroupMetadata {
                auto_commit: identity.auto_commit && !assignment.is_transactional(),
                ..identity
            })
        })
    }

    pub(crate) fn isolation_level(&self) -> IsolationLevel {
        self.shared.settings.isolation_level
    }

    pub(crate) fn idle_offsets(&self, renews: bool) -> Vec<(TopicPartition, OffsetAndMetadata)> {
        self.shared.with(|assignment| {
            assignment
                .idle_offsets(renews)
                .into_iter()
                .map(|offset| (offset.partition, offset.value))
                .collect()
        })
    }

    pub(crate) fn note_transacted(&self, offsets: &BTreeMap<TopicPartition, OffsetAndMetadata>) {
        self.shared.with(|assignment| assignment.note_transacted(offsets));
    }

    /// Has a partition hand out nothing before `until`, and its suspects alone.
    pub(crate) fn hold_back(
        &self,
        partition: &TopicPartition,
        until: Option<Instant>,
        isolation: Option<Isolation>,
    ) {
        self.shared.with(|assignment| {
            let _ = assignment
                .find(partition)
                .map(|it| it.with(|queue| queue.hold_back(until, isolation)));
        });
    }

    pub(crate) fn refresh_metadata(&self) {
        self.shared.cluster.refresh();
    }

    /// Reads every owned partition again from its committed offset, or else from where this
    /// ownership began.
    pub(crate) fn rewind_to_committed(&self) {
        self.shared.with(Assignment::rewind_to_committed);
    }
}

impl fmt::Debug for ConsumerHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let group = &self.shared.settings.group_id;
        f.debug_struct("ConsumerHandle").field("group", group).finish_non_exhaustive()
    }
}
