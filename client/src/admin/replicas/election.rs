//! Electing partitions' leaders.

use ottla_codec::ResponseError;
use ottla_codec::messages::ElectLeadersRequest;
use ottla_codec::messages::elect_leaders_request::TopicPartitions;

use crate::admin::Admin;
use crate::admin::call::{Answers, Change, Item, Link, Subject, Target, placed};
use crate::admin::metadata::View;
use crate::base::error::{Error, ErrorKind, Result, check_code};
use crate::base::ids::TopicPartition;
use crate::cluster::wire::{by_topic, in_order, key};

/// Which replica an election makes the leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ElectionType {
    /// The first of the partition's replicas, if that is in sync. It needs Kafka 2.2.
    Preferred,
    /// Any running replica, for a partition that has no leader. **The records that this replica
    /// lacks are lost.** It needs Kafka 2.4.
    Unclean,
}

impl Admin {
    /// Holds an election in each partition. The result is `false` where none was needed, because the
    /// preferred replica leads already or, for an unclean election, because there is a leader. If
    /// the future is dropped, each may or may not be held.
    #[must_use = "each partition has its own result"]
    pub async fn elect_leaders(
        &self,
        election: ElectionType,
        partitions: impl IntoIterator<Item = impl Into<TopicPartition>>,
    ) -> Vec<Result<bool>> {
        let elections = placed(partitions, |partition| Election(partition, election));
        let results = self.run(&elections).await;
        let held = elections.iter().zip(&results).filter(|(_, result)| matches!(result, Ok(true)));
        let held = Held(held.map(|(it, _)| it).collect());
        if !held.0.is_empty() {
            self.wait_for_brokers(&held).await;
        }
        results
    }
}

struct Election(TopicPartition, ElectionType);

impl Item for Election {
    type Output = bool;
    const WHAT: &'static str = "elect a leader";

    fn subject(&self) -> Subject<'_> {
        Subject::Partition(&self.0)
    }

    fn target(&self) -> Target<'_> {
        Target::Controller
    }

    fn check_broker(&self, link: &Link) -> Result<()> {
        match (link.connection.version::<ElectLeadersRequest>()?, self.1) {
            (0, ElectionType::Unclean) => {
                Err(Error::new(ErrorKind::Unsupported, "an unclean election needs Kafka 2.4"))
            }
            _ => Ok(()),
        }
    }

    async fn ask(link: &Link, elections: &[&Self]) -> Answers<bool> {
        let topics = by_topic(elections.iter().map(|it| (&it.0, it.0.partition)), |name, all| {
            TopicPartitions::default().with_topic(name).with_partitions(all)
        });
        let request = ElectLeadersRequest::default()
            .with_election_type((elections[0].1 == ElectionType::Unclean).into())
            .with_topic_partitions(Some(topics))
            .with_timeout_ms(link.broker_timeout_ms());
        let reply = link.call(request).await?;
        check_code(reply.error_code, None)?;
        let answers = reply.replica_election_results.iter().flat_map(|topic| {
            topic.partition_result.iter().map(|it| {
                let result = check_code(it.error_code, it.error_message.as_deref());
                ((topic.topic.as_str(), it.partition_id), outcome(result))
            })
        });
        Ok(in_order(elections.iter().map(|it| key(&it.0)), answers))
    }
}

/// Kafka calls these codes retriable, but they last for as long as a broker is down. With a context
/// they are final.
fn outcome(answer: Result<()>) -> Result<bool> {
    let Err(error) = answer else { return Ok(true) };
    match error.code() {
        Some(ResponseError::ElectionNotNeeded) => Ok(false),
        Some(ResponseError::PreferredLeaderNotAvailable) => {
            Err(error.context("the preferred replica is down or out of sync"))
        }
        Some(ResponseError::EligibleLeadersNotAvailable) => {
            Err(error.context("no replica is running"))
        }
        _ => Err(error),
    }
}

struct Held<'a>(Vec<&'a Election>);

impl Change for Held<'_> {
    async fn is_known_to(&self, link: &Link) -> Result<bool> {
        let view = View::of(link, self.0.iter().map(|it| it.0.topic()).collect()).await?;
        Ok(self.0.iter().all(|Election(at, election)| {
            view.partition(at).map_or(true, |it| match election {
                ElectionType::Preferred => it.leader() == it.replicas().first().copied(),
                ElectionType::Unclean => it.leader().is_some(),
            })
        }))
    }
}
