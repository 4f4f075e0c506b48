//! Moving partitions' replicas to other brokers.

use std::collections::BTreeMap;
use std::sync::Arc;

use ottla_codec::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use ottla_codec::messages::{
    AlterPartitionReassignmentsRequest, BrokerId, ListPartitionReassignmentsRequest,
};

use super::{broker_ids, check_replicas};
use crate::admin::Admin;
use crate::admin::call::{Answers, Change, Item, Link, Subject, Target, only, placed};
use crate::admin::metadata::View;
use crate::base::error::{Error, ErrorKind, Result, check_code};
use crate::base::ids::TopicPartition;
use crate::cluster::wire::{by_topic, in_order, key};

/// A partition whose replicas are moving.
#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(alias = "PartitionReassignment")]
pub struct Reassignment {
    partition: TopicPartition,
    replicas: Vec<i32>,
    adding: Vec<i32>,
    removing: Vec<i32>,
}

impl Reassignment {
    /// The partition.
    pub fn topic_partition(&self) -> &TopicPartition {
        &self.partition
    }

    /// All brokers that have a replica meanwhile: the old ones and the new.
    pub fn replicas(&self) -> &[i32] {
        &self.replicas
    }

    /// The brokers that are getting a replica.
    pub fn adding_replicas(&self) -> &[i32] {
        &self.adding
    }

    /// The brokers that lose theirs once the new ones are in sync.
    pub fn removing_replicas(&self) -> &[i32] {
        &self.removing
    }

    /// The replicas at the end.
    pub fn target_replicas(&self) -> Vec<i32> {
        self.replicas.iter().copied().filter(|id| !self.removing.contains(id)).collect()
    }

    /// The replicas that a cancellation would leave. Their order may differ from that at the start.
    pub fn original_replicas(&self) -> Vec<i32> {
        self.replicas.iter().copied().filter(|id| !self.adding.contains(id)).collect()
    }
}

impl Admin {
    /// Starts to move each partition to the brokers given with it, the preferred leader first. Their
    /// number is the new replication factor. A partition that is on its way to other brokers is refused as
    /// [`InvalidState`](ErrorKind::InvalidState). Cancel that first, since the controller would mix the two
    /// and could drop a replica that both keep.
    ///
    /// It returns before the records are copied: a partition is done when
    /// [`list_partition_reassignments`](Self::list_partition_reassignments) no longer has it. It
    /// needs Kafka 2.4. If the future is dropped, each may or may not be started.
    ///
    /// ```no_run
    /// # async fn run(admin: ottla::admin::Admin) -> ottla::Result<()> {
    /// admin.alter_partition_reassignments([(("orders", 0), [2, 3, 4])]).await.remove(0)?;
    /// # Ok(()) }
    /// ```
    #[must_use = "each partition has its own result"]
    pub async fn alter_partition_reassignments(
        &self,
        targets: impl IntoIterator<Item = (impl Into<TopicPartition>, impl IntoIterator<Item = i32>)>,
    ) -> Vec<Result<()>> {
        let moves =
            Vec::from_iter(targets.into_iter().map(|(at, to)| Move(at.into(), Vec::from_iter(to))));
        let moving = match self.list_partition_reassignments().await {
            Ok(moving) => moving,
            // Then the change is refused too, and its error says what it needs.
            Err(error)
                if matches!(error.kind(), ErrorKind::Authorization | ErrorKind::Unsupported) =>
            {
                Vec::new()
            }
            Err(error) => return vec![Err(error); moves.len()],
        };
        let targets = BTreeMap::from_iter(
            moving.iter().map(|it| (it.topic_partition(), it.target_replicas())),
        );
        let checks = Vec::from_iter(moves.iter().map(|Move(at, to)| match targets.get(at) {
            Some(target) if target != to => {
                let message = format!("it is moving to {target:?}; cancel that reassignment first");
                Err(Error::new(ErrorKind::InvalidState, message).with_partition(at))
            }
            _ => Ok(()),
        }));
        let moves =
            Vec::from_iter(moves.into_iter().zip(&checks).filter(|it| it.1.is_ok()).map(|it| it.0));
        let results = self.run(&moves).await;
        let started = moves.iter().zip(&results).filter(|(_, result)| result.is_ok());
        let started = Started(started.map(|(it, _)| it).collect());
        if !started.0.is_empty() {
            self.wait_for_brokers(&started).await;
        }
        let mut results = results.into_iter();
        checks
            .into_iter()
            .filter_map(|check| check.err().map(Err).or_else(|| results.next()))
            .collect()
    }

    /// Stops each partition's reassignment, and leaves it on its original brokers. One that is not
    /// moving is refused with `NO_REASSIGNMENT_IN_PROGRESS`. It needs Kafka 2.4. If the future is
    /// dropped, each may or may not be cancelled.
    #[must_use = "each partition has its own result"]
    pub async fn cancel_partition_reassignments(
        &self,
        partitions: impl IntoIterator<Item = impl Into<TopicPartition>>,
    ) -> Vec<Result<()>> {
        let cancellations = placed(partitions, Cancellation);
        let results = self.run(&cancellations).await;
        let stopped = cancellations.iter().zip(&results);
        let stopped = stopped.filter_map(|(it, adding)| Some((&it.0, adding.as_deref().ok()?)));
        let stopped = Stopped(stopped.collect());
        if !stopped.0.is_empty() {
            self.wait_for_brokers(&stopped).await;
        }
        results.into_iter().map(|result| result.map(drop)).collect()
    }

    /// Lists the reassignments that are under way, by partition. It needs Kafka 2.4. Dropping the
    /// future has no effect on the cluster.
    pub async fn list_partition_reassignments(&self) -> Result<Vec<Reassignment>> {
        only(self.run(&[Listing]).await)
    }
}

struct Move(TopicPartition, Vec<i32>);

impl Item for Move {
    type Output = ();
    const WHAT: &'static str = "start the reassignment";

    fn subject(&self) -> Subject<'_> {
        Subject::Partition(&self.0)
    }

    fn target(&self) -> Target<'_> {
        Target::Controller
    }

    fn check(&self) -> Result<()> {
        check_replicas(&self.1)
    }

    async fn ask(link: &Link, moves: &[&Self]) -> Answers<()> {
        alter(link, moves.iter().map(|it| (&it.0, Some(&it.1[..]))).collect()).await
    }
}

struct Cancellation(TopicPartition);

impl Item for Cancellation {
    /// The replicas that were being added.
    type Output = Vec<i32>;
    const WHAT: &'static str = "cancel the reassignment";

    fn subject(&self) -> Subject<'_> {
        Subject::Partition(&self.0)
    }

    fn target(&self) -> Target<'_> {
        Target::Controller
    }

    async fn ask(link: &Link, cancellations: &[&Self]) -> Answers<Vec<i32>> {
        // Only the wait for the brokers needs this, so a failure is left to the cancellation.
        let moving = Listing::ask(link, &[]).await.and_then(only).unwrap_or_default();
        let answers = alter(link, cancellations.iter().map(|it| (&it.0, None)).collect()).await?;
        let adding = |Self(at): &Self| {
            let found = moving.binary_search_by_key(&at, |it| &it.partition);
            found.map_or_else(|_| Vec::new(), |index| moving[index].adding.clone())
        };
        Ok(cancellations
            .iter()
            .zip(answers)
            .map(|(it, answer)| answer.map(|()| adding(it)))
            .collect())
    }
}

/// A target of `None` cancels.
async fn alter(link: &Link, targets: Vec<(&TopicPartition, Option<&[i32]>)>) -> Answers<()> {
    let entries = targets.iter().map(|&(at, replicas)| {
        let entry = ReassignablePartition::default().with_partition_index(at.partition);
        (at, entry.with_replicas(replicas.map(broker_ids)))
    });
    let topics = by_topic(entries, |name, entries| {
        ReassignableTopic::default().with_name(name).with_partitions(entries)
    });
    let request = AlterPartitionReassignmentsRequest::default()
        .with_topics(topics)
        .with_timeout_ms(link.broker_timeout_ms());
    let reply = link.call(request).await?;
    check_code(reply.error_code, reply.error_message.as_deref())?;
    let answers = reply.responses.iter().flat_map(|topic| {
        topic.partitions.iter().map(|it| {
            let result = check_code(it.error_code, it.error_message.as_deref());
            ((topic.name.as_str(), it.partition_index), result)
        })
    });
    Ok(in_order(targets.iter().map(|it| key(it.0)), answers))
}

struct Started<'a>(Vec<&'a Move>);

impl Change for Started<'_> {
    async fn is_known_to(&self, link: &Link) -> Result<bool> {
        let view = View::of(link, self.0.iter().map(|it| it.0.topic()).collect()).await?;
        // The controller puts the target first, and those that are leaving after it.
        Ok(self.0.iter().all(|Move(at, target)| {
            view.partition(at).map_or(true, |it| it.replicas().starts_with(target))
        }))
    }
}

/// With the replicas that each partition no longer gets.
struct Stopped<'a>(Vec<(&'a TopicPartition, &'a [i32])>);

impl Change for Stopped<'_> {
    async fn is_known_to(&self, link: &Link) -> Result<bool> {
        let view = View::of(link, self.0.iter().map(|it| it.0.topic()).collect()).await?;
        Ok(self.0.iter().all(|(at, adding)| {
            view.partition(at)
                .map_or(true, |it| !adding.iter().any(|id| it.replicas().contains(id)))
        }))
    }
}

struct Listing;

impl Item for Listing {
    type Output = Vec<Reassignment>;
    const WHAT: &'static str = "list the reassignments";

    fn subject(&self) -> Subject<'_> {
        Subject::AllBrokers
    }

    fn target(&self) -> Target<'_> {
        Target::Controller
    }

    async fn ask(link: &Link, _: &[&Self]) -> Answers<Self::Output> {
        let request = ListPartitionReassignmentsRequest::default()
            .with_topics(None)
            .with_timeout_ms(link.broker_timeout_ms());
        let reply = link.call(request).await?;
        check_code(reply.error_code, reply.error_message.as_deref())?;
        let ids = |brokers: &[BrokerId]| brokers.iter().map(|id| id.0).collect();
        let mut all = Vec::new();
        for topic in &reply.topics {
            let name: Arc<str> = topic.name.as_str().into();
            all.extend(topic.partitions.iter().map(|it| Reassignment {
                partition: TopicPartition::sharing(&name, it.partition_index),
                replicas: ids(&it.replicas),
                adding: ids(&it.adding_replicas),
                removing: ids(&it.removing_replicas),
            }));
        }
        all.sort_by(|a, b| a.partition.cmp(&b.partition));
        Ok(vec![Ok(all)])
    }
}
