//! Adding partitions to topics.

use ottla_codec::messages::CreatePartitionsRequest;
use ottla_codec::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};

use super::MAX_RECORDS;
use super::sizes::Size;
use crate::admin::Admin;
use crate::admin::call::{Answers, Item, Link, Subject, Target};
use crate::admin::replicas::{broker_ids, check_assignment};
use crate::base::error::{Result, check_code};
use crate::cluster::wire::in_order;
use crate::net::wire_string;

/// The size that a topic is to grow to. A pair such as `("orders", 12)` converts into one.
///
/// ```
/// use ottla::admin::NewPartitions;
///
/// // From 10 partitions to 12, with two replicas each.
/// let growth = NewPartitions::new("orders", 12).replica_assignment([[1, 2], [2, 3]]);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct NewPartitions {
    topic: String,
    total: i32,
    assignment: Option<Vec<Vec<i32>>>,
}

impl NewPartitions {
    /// `total` counts the partitions that the topic has already. The controller places the new ones.
    pub fn new(topic: impl Into<String>, total: i32) -> Self {
        Self { topic: topic.into(), total, assignment: None }
    }

    /// Gives the brokers of each **new** partition in turn, with the preferred leader first.
    pub fn replica_assignment(
        mut self,
        partitions: impl IntoIterator<Item = impl IntoIterator<Item = i32>>,
    ) -> Self {
        self.assignment = Some(partitions.into_iter().map(Vec::from_iter).collect());
        self
    }

    fn size(&self) -> usize {
        self.total.try_into().unwrap_or(0)
    }
}

impl<T: AsRef<str>> From<(T, i32)> for NewPartitions {
    fn from((topic, total): (T, i32)) -> Self {
        Self::new(topic.as_ref(), total)
    }
}

impl Admin {
    /// Adds partitions to each topic until it has the **total** given with it. Keys then map to
    /// other partitions than before. If the future is dropped, they may or may not be added.
    #[must_use = "each topic has its own result"]
    #[doc(alias = "add_partitions")]
    pub async fn create_partitions(
        &self,
        totals: impl IntoIterator<Item = impl Into<NewPartitions>>,
    ) -> Vec<Result<()>> {
        let growths = Vec::from_iter(totals.into_iter().map(|it| Growth::<false>(it.into())));
        let results = self.run(&growths).await;
        let grown = growths.iter().zip(&results).filter(|(_, result)| result.is_ok());
        let sizes = grown.map(|(Growth(it), _)| (it.topic.as_str(), Size::AtLeast(it.size())));
        self.wait_for_sizes(sizes.collect()).await;
        results
    }

    /// Has the controller check what [`create_partitions`](Self::create_partitions) would do, and
    /// adds nothing. Dropping the future has no effect on the cluster.
    #[must_use = "each topic has its own result"]
    #[doc(alias = "validate_only")]
    pub async fn validate_partitions(
        &self,
        totals: impl IntoIterator<Item = impl Into<NewPartitions>>,
    ) -> Vec<Result<()>> {
        let growths = Vec::from_iter(totals.into_iter().map(|it| Growth::<true>(it.into())));
        self.run(&growths).await
    }
}

struct Growth<const VALIDATE_ONLY: bool>(NewPartitions);

impl<const VALIDATE_ONLY: bool> Item for Growth<VALIDATE_ONLY> {
    type Output = ();
    const WHAT: &'static str = "add partitions";

    fn subject(&self) -> Subject<'_> {
        Subject::Topic(&self.0.topic)
    }

    fn target(&self) -> Target<'_> {
        Target::Controller
    }

    fn check(&self) -> Result<()> {
        self.0.assignment.as_deref().map_or(Ok(()), check_assignment)
    }

    fn check_broker(&self, link: &Link) -> Result<()> {
        if VALIDATE_ONLY { super::check_validation(link) } else { Ok(()) }
    }

    fn limit(_: &Link) -> usize {
        MAX_RECORDS
    }

    /// Only the new partitions count, and they are fewer.
    fn weight(&self) -> usize {
        self.0.size()
    }

    async fn ask(link: &Link, growths: &[&Self]) -> Answers<()> {
        let topics = Vec::from_iter(growths.iter().map(|Growth(growth)| {
            let entry = |ids: &Vec<i32>| {
                CreatePartitionsAssignment::default().with_broker_ids(broker_ids(ids))
            };
            CreatePartitionsTopic::default()
                .with_name(wire_string(&growth.topic).into())
                .with_count(growth.total)
                .with_assignments(
                    growth.assignment.as_ref().map(|it| it.iter().map(entry).collect()),
                )
        }));
        let request = CreatePartitionsRequest::default()
            .with_topics(topics)
            .with_validate_only(VALIDATE_ONLY)
            .with_timeout_ms(link.broker_timeout_ms());
        let reply = link.call(request).await?;
        let answers = (reply.results.iter())
            .map(|it| (it.name.as_str(), check_code(it.error_code, it.error_message.as_deref())));
        Ok(in_order(growths.iter().map(|growth| growth.0.topic.as_str()), answers))
    }
}
