//! Creating topics.

use std::collections::{BTreeMap, BTreeSet};

use ottla_codec::messages::CreateTopicsRequest;
use ottla_codec::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use parking_lot::Mutex;

use super::Admin;
use crate::cluster::Recovery;
use crate::config::{millis, require};
use crate::error::{Error, ErrorKind, Result, check_code};
use crate::ids::check_topic_name;
use crate::net::wire_string;

/// The first version in which -1 asks for the broker's default (KIP-464).
const FIRST_VERSION_WITH_DEFAULTS: i16 = 4;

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

    /// Sets a topic config, such as `retention.ms`.
    pub fn config(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.configs.insert(key.into(), value.into());
        self
    }

    fn check(&self) -> Result<()> {
        check_topic_name(&self.name)?;
        let counts = [self.partitions, self.replication_factor.map(i32::from)];
        require(counts.into_iter().flatten().all(|count| count > 0), || {
            "partitions and the replication factor must be at least 1".to_owned()
        })
    }

    fn to_wire(&self, version: i16) -> Result<CreatableTopic> {
        let uses_defaults = self.partitions.is_none() || self.replication_factor.is_none();
        if uses_defaults && version < FIRST_VERSION_WITH_DEFAULTS {
            let message = "this broker needs both the partitions and the replication factor";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let configs = self.configs.iter().map(|(key, value)| {
            CreatableTopicConfig::default()
                .with_name(wire_string(key))
                .with_value(Some(wire_string(value)))
        });
        Ok(CreatableTopic::default()
            .with_name(wire_string(&self.name).into())
            .with_num_partitions(self.partitions.unwrap_or(-1))
            .with_replication_factor(self.replication_factor.unwrap_or(-1))
            .with_configs(configs.collect()))
    }
}

impl Admin {
    /// Creates a topic. Producers and consumers can use it as soon as this returns.
    ///
    /// If it is there already, the error's kind is [`ErrorKind::TopicExists`]. That is also the
    /// result when the reply to a first attempt, which did create it, was lost.
    pub async fn create_topic(&self, topic: NewTopic) -> Result<()> {
        self.create_topics([topic]).await.into_iter().collect()
    }

    /// Creates several topics in one request, and returns a result for each, in their order.
    #[must_use = "each topic has its own result"]
    pub async fn create_topics(
        &self,
        topics: impl IntoIterator<Item = NewTopic>,
    ) -> Vec<Result<()>> {
        let topics: Vec<_> = topics.into_iter().collect();
        let mut names = BTreeSet::new();
        let refuse_early = topics.iter().map(|topic| {
            let once =
                require(names.insert(&topic.name), || "the topic is listed twice".to_owned());
            topic.check().and(once).err().map(Err)
        });
        let results = Mutex::new(refuse_early.collect::<Vec<_>>());
        let attempt = || self.try_create(&topics, &results);
        let overall = self.retry("create the topic", self.deadline(), attempt).await;
        let named = results.into_inner().into_iter().zip(&topics).map(|(result, topic)| {
            let result = result.unwrap_or_else(|| overall.clone());
            result.map_err(|error| {
                if error.topic().is_some() { error } else { error.with_topic(&*topic.name) }
            })
        });
        named.collect()
    }

    /// Sends the topics that have no result yet. It fails if any is left without one.
    async fn try_create(
        &self,
        topics: &[NewTopic],
        results: &Mutex<Vec<Option<Result<()>>>>,
    ) -> Result<()> {
        if results.lock().iter().all(Option::is_some) {
            return Ok(());
        }
        let connection = self.controller().await?;
        let version = connection.version::<CreateTopicsRequest>()?;
        let timeout = self.cluster.context().settings.request_timeout;
        // The broker gives up a little before we do, so that we hear why.
        let mut request = CreateTopicsRequest::default().with_timeout_ms(millis(timeout * 9 / 10));
        for (topic, result) in topics.iter().zip(&mut *results.lock()).filter(|(_, r)| r.is_none())
        {
            match topic.to_wire(version) {
                Ok(entry) => request.topics.push(entry),
                Err(error) => *result = Some(Err(error)),
            }
        }
        let reply = connection.send(&request, version, timeout).await?;
        let answers: BTreeMap<_, _> = reply.topics.iter().map(|t| (t.name.as_str(), t)).collect();
        let mut passing = Ok(());
        for (topic, result) in topics.iter().zip(&mut *results.lock()).filter(|(_, r)| r.is_none())
        {
            let answer = match answers.get(topic.name.as_str()) {
                Some(answer) => check_code(answer.error_code, answer.error_message.as_deref()),
                None => Err(Error::new(ErrorKind::Protocol, "the reply leaves the topic out")),
            };
            match answer {
                Err(error) if Recovery::of(&error) != Recovery::Fail => passing = Err(error),
                settled => *result = Some(settled),
            }
        }
        passing
    }
}
