//! Creating topics.

use std::collections::BTreeMap;

use ottla_codec::ResponseError;
use ottla_codec::messages::CreateTopicsRequest;
use ottla_codec::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};

use super::MAX_RECORDS;
use super::sizes::Size;
use crate::admin::Admin;
use crate::admin::call::{Answers, Item, Link, Subject, Target, only};
use crate::admin::replicas::{broker_ids, check_assignment};
use crate::base::error::{Error, ErrorKind, Result, check_code};
use crate::base::settings::{require, require_short};
use crate::cluster::wire::in_order;
use crate::net::wire_string;

/// The first version in which -1 asks for the broker's default (KIP-464).
const FIRST_VERSION_WITH_DEFAULTS: i16 = 4;
/// What a topic with the brokers' `num.partitions` is taken to have.
const ASSUMED_PARTITIONS: usize = 199;

/// A topic to create.
///
/// ```
/// use ottla::admin::NewTopic;
///
/// let topic = NewTopic::new("orders").partitions(12).config("retention.ms", "86400000");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct NewTopic {
    name: String,
    partitions: Option<i32>,
    replication_factor: Option<i16>,
    assignment: Option<Vec<Vec<i32>>>,
    configs: BTreeMap<String, String>,
}

impl NewTopic {
    /// A topic with the broker's defaults. Brokers before Kafka 2.4 need both
    /// [`partitions`](Self::partitions) and [`replication_factor`](Self::replication_factor).
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            partitions: None,
            replication_factor: None,
            assignment: None,
            configs: BTreeMap::new(),
        }
    }

    /// Sets the number of partitions.
    #[doc(alias = "num.partitions")]
    pub fn partitions(mut self, count: i32) -> Self {
        self.partitions = Some(count);
        self
    }

    /// Sets how many brokers keep a copy of each partition.
    pub fn replication_factor(mut self, copies: i16) -> Self {
        self.replication_factor = Some(copies);
        self
    }

    /// Gives the brokers of each partition in turn, with the preferred leader first. It takes the
    /// place of [`partitions`](Self::partitions) and [`replication_factor`](Self::replication_factor).
    ///
    /// ```
    /// let topic = ottla::admin::NewTopic::new("orders").replica_assignment([[1, 2], [2, 3]]);
    /// ```
    pub fn replica_assignment(
        mut self,
        partitions: impl IntoIterator<Item = impl IntoIterator<Item = i32>>,
    ) -> Self {
        self.assignment = Some(partitions.into_iter().map(Vec::from_iter).collect());
        self
    }

    /// Sets a topic config, such as `retention.ms`.
    pub fn config(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.configs.insert(key.into(), value.into());
        self
    }

    /// The number of partitions, unless the broker chooses it.
    fn size(&self) -> Option<usize> {
        self.assignment.as_ref().map(Vec::len).or_else(|| self.partitions?.try_into().ok())
    }

    fn to_wire(&self) -> CreatableTopic {
        let assignments = (0..).zip(self.assignment.iter().flatten()).map(|(index, replicas)| {
            CreatableReplicaAssignment::default()
                .with_partition_index(index)
                .with_broker_ids(broker_ids(replicas))
        });
        let configs = self.configs.iter().map(|(key, value)| {
            CreatableTopicConfig::default()
                .with_name(wire_string(key))
                .with_value(Some(wire_string(value)))
        });
        CreatableTopic::default()
            .with_name(wire_string(&self.name).into())
            .with_num_partitions(self.partitions.unwrap_or(-1))
            .with_replication_factor(self.replication_factor.unwrap_or(-1))
            .with_assignments(assignments.collect())
            .with_configs(configs.collect())
    }
}

impl Admin {
    /// Creates a topic. Producers, consumers and admin calls can use it as soon as this returns.
    ///
    /// If it is there already, the error's kind is [`ErrorKind::TopicExists`]. That is also the
    /// result when the reply to a first attempt, which did create it, was lost. If the future is
    /// dropped, the topic may or may not be created.
    pub async fn create_topic(&self, topic: NewTopic) -> Result<()> {
        only(self.create_topics([topic]).await)
    }

    /// [`create_topic`](Self::create_topic) for several topics.
    ///
    /// If the future is dropped, each may or may not be created.
    #[must_use = "each topic has its own result"]
    pub async fn create_topics(
        &self,
        topics: impl IntoIterator<Item = NewTopic>,
    ) -> Vec<Result<()>> {
        let creations = Vec::from_iter(topics.into_iter().map(Creation::<false>));
        let results = self.run(&creations).await;
        let made = creations.iter().zip(&results).filter(|(_, result)| result.is_ok());
        let sizes =
            made.map(|(Creation(it), _)| (&*it.name, Size::AtLeast(it.size().unwrap_or(1))));
        self.wait_for_sizes(sizes.collect()).await;
        results
    }

    /// Has the controller check what [`create_topics`](Self::create_topics) would do, and creates
    /// nothing. Dropping the future has no effect on the cluster.
    #[must_use = "each topic has its own result"]
    #[doc(alias = "validate_only")]
    pub async fn validate_topics(
        &self,
        topics: impl IntoIterator<Item = NewTopic>,
    ) -> Vec<Result<()>> {
        let creations = Vec::from_iter(topics.into_iter().map(Creation::<true>));
        self.run(&creations).await
    }
}

struct Creation<const VALIDATE_ONLY: bool>(NewTopic);

impl<const VALIDATE_ONLY: bool> Item for Creation<VALIDATE_ONLY> {
    type Output = ();
    const WHAT: &'static str = "create the topic";

    fn subject(&self) -> Subject<'_> {
        Subject::Topic(&self.0.name)
    }

    fn target(&self) -> Target<'_> {
        Target::Controller
    }

    fn check(&self) -> Result<()> {
        let topic = &self.0;
        for (key, value) in &topic.configs {
            require_short("a config's name", key).and(require_short(key, value))?;
        }
        let counts = [topic.partitions, topic.replication_factor.map(i32::from)];
        if let Some(assignment) = &topic.assignment {
            require(counts == [None, None], || {
                "a replica assignment goes with neither partitions nor a replication factor"
                    .to_owned()
            })?;
            return check_assignment(assignment);
        }
        require(counts.into_iter().flatten().all(|count| count > 0), || {
            "partitions and the replication factor must be at least 1".to_owned()
        })
    }

    fn check_broker(&self, link: &Link) -> Result<()> {
        if VALIDATE_ONLY {
            super::check_validation(link)?;
        }
        let NewTopic { partitions, replication_factor, assignment, .. } = &self.0;
        let is_explicit = assignment.is_some() || partitions.and(*replication_factor).is_some();
        if !is_explicit
            && link.connection.version::<CreateTopicsRequest>()? < FIRST_VERSION_WITH_DEFAULTS
        {
            let message = "this broker needs both the partitions and the replication factor";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(())
    }

    fn limit(_: &Link) -> usize {
        MAX_RECORDS
    }

    fn weight(&self) -> usize {
        1 + self.0.size().unwrap_or(ASSUMED_PARTITIONS) + self.0.configs.len()
    }

    async fn ask(link: &Link, topics: &[&Self]) -> Answers<()> {
        let mut answers = Self::send(link, topics).await?;
        // The brokers' default may be more than we assume, and then the whole request is refused.
        let is_refused = |answer: &Result<()>| {
            answer.as_ref().is_err_and(|error| error.code() == Some(ResponseError::PolicyViolation))
        };
        let is_guess = topics.len() > 1 && topics.iter().any(|topic| topic.0.size().is_none());
        if is_guess && answers.iter().all(is_refused) {
            for (topic, answer) in topics.iter().zip(&mut answers) {
                *answer = Self::send(link, &[topic]).await.and_then(only);
            }
        }
        Ok(answers)
    }
}

impl<const VALIDATE_ONLY: bool> Creation<VALIDATE_ONLY> {
    async fn send(link: &Link, topics: &[&Self]) -> Answers<()> {
        let request = CreateTopicsRequest::default()
            .with_topics(topics.iter().map(|topic| topic.0.to_wire()).collect())
            .with_validate_only(VALIDATE_ONLY)
            .with_timeout_ms(link.broker_timeout_ms());
        let reply = link.call(request).await?;
        let answers = (reply.topics.iter())
            .map(|it| (it.name.as_str(), check_code(it.error_code, it.error_message.as_deref())));
        Ok(in_order(topics.iter().map(|topic| topic.0.name.as_str()), answers))
    }
}
