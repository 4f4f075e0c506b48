//! Creating, growing and deleting topics.

use std::collections::BTreeMap;

use ottla_codec::messages::create_partitions_request::CreatePartitionsTopic;
use ottla_codec::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use ottla_codec::messages::{CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest};

use super::Admin;
use super::call::{Answers, Change, Item, Link, Subject, Target, named, only};
use super::metadata::View;
use crate::base::error::{Error, ErrorKind, Result, check_code};
use crate::base::settings::{require, require_short};
use crate::cluster::wire::in_order;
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
        self.resize(Vec::from_iter(topics), |topic| topic.partitions.unwrap_or(1)).await
    }

    /// Deletes a topic and its records.
    ///
    /// If it is missing, the error's kind is [`ErrorKind::UnknownTopic`]. That is also the result
    /// when the reply to a first attempt, which did delete it, was lost. If the future is dropped,
    /// the topic may or may not be deleted.
    pub async fn delete_topic(&self, topic: &str) -> Result<()> {
        only(self.delete_topics([topic]).await)
    }

    /// [`delete_topic`](Self::delete_topic) for several topics.
    ///
    /// If the future is dropped, each may or may not be deleted.
    #[must_use = "each topic has its own result"]
    pub async fn delete_topics(
        &self,
        topics: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Vec<Result<()>> {
        self.resize(named(topics, Deletion), |_| 0).await
    }

    /// Adds partitions to each topic until it has the **total** given with it. Keys then map to
    /// other partitions than before. If the future is dropped, they may or may not be added.
    #[must_use = "each topic has its own result"]
    #[doc(alias = "add_partitions")]
    pub async fn create_partitions(
        &self,
        totals: impl IntoIterator<Item = (impl AsRef<str>, i32)>,
    ) -> Vec<Result<()>> {
        let growths = Vec::from_iter(
            totals.into_iter().map(|(topic, total)| Growth { topic: topic.as_ref().into(), total }),
        );
        self.resize(growths, |growth| growth.total).await
    }

    async fn resize<I: Item<Output = ()>>(
        &self,
        items: Vec<I>,
        size: fn(&I) -> i32,
    ) -> Vec<Result<()>> {
        let results = self.run(&items).await;
        let mut sizes = BTreeMap::new();
        for (item, result) in items.iter().zip(&results) {
            if let (Subject::Topic(name), Ok(())) = (item.subject(), result) {
                sizes.insert(name, size(item));
            }
        }
        if !sizes.is_empty() {
            self.wait_for_brokers(&Sizes(sizes)).await;
        }
        results
    }
}

/// The least number of partitions that each topic now has, or 0 if it is gone.
struct Sizes<'a>(BTreeMap<&'a str, i32>);

impl Change for Sizes<'_> {
    async fn is_known_to(&self, link: &Link) -> Result<bool> {
        let names = Vec::from_iter(self.0.keys().copied());
        let view = View::from_wire(&link.call(View::request(Some(&names))).await?)?;
        Ok(self.0.iter().all(|(name, &size)| match view.topic(name) {
            Ok(topic) => size > 0 && topic.partitions().len() >= size as usize,
            Err(error) => size == 0 || error.kind() == ErrorKind::Authorization,
        }))
    }
}

impl Item for NewTopic {
    type Output = ();
    const WHAT: &'static str = "create the topic";

    fn subject(&self) -> Subject<'_> {
        Subject::Topic(&self.name)
    }

    fn target(&self) -> Target<'_> {
        Target::Controller
    }

    fn check(&self) -> Result<()> {
        for (key, value) in &self.configs {
            require_short("a config's name", key).and(require_short(key, value))?;
        }
        let counts = [self.partitions, self.replication_factor.map(i32::from)];
        require(counts.into_iter().flatten().all(|count| count > 0), || {
            "partitions and the replication factor must be at least 1".to_owned()
        })
    }

    /// KRaft refuses a request that makes more than 10,000 partitions.
    fn limit(_: &Link) -> usize {
        50
    }

    async fn ask(link: &Link, topics: &[&Self]) -> Answers<()> {
        let version = link.connection.version::<CreateTopicsRequest>()?;
        let mut request = CreateTopicsRequest::default().with_timeout_ms(link.broker_timeout_ms());
        let mut refused = Vec::new();
        for topic in topics {
            match topic.to_wire(version) {
                Ok(entry) => request.topics.push(entry),
                Err(error) => refused.push((topic.name.as_str(), Err(error))),
            }
        }
        let reply = link.call(request).await?;
        let answers = (reply.topics.iter())
            .map(|it| (it.name.as_str(), check_code(it.error_code, it.error_message.as_deref())));
        Ok(in_order(topics.iter().map(|topic| topic.name.as_str()), answers.chain(refused)))
    }
}

struct Deletion(String);

impl Item for Deletion {
    type Output = ();
    const WHAT: &'static str = "delete the topic";

    fn subject(&self) -> Subject<'_> {
        Subject::Topic(&self.0)
    }

    fn target(&self) -> Target<'_> {
        Target::Controller
    }

    async fn ask(link: &Link, topics: &[&Self]) -> Answers<()> {
        let request = DeleteTopicsRequest::default()
            .with_topic_names(topics.iter().map(|topic| wire_string(&topic.0).into()).collect())
            .with_timeout_ms(link.broker_timeout_ms());
        let reply = link.call(request).await?;
        let answers = reply.responses.iter().filter_map(|it| {
            let result = check_code(it.error_code, it.error_message.as_deref());
            Some((it.name.as_ref()?.as_str(), result))
        });
        Ok(in_order(topics.iter().map(|topic| topic.0.as_str()), answers))
    }
}

struct Growth {
    topic: String,
    total: i32,
}

impl Item for Growth {
    type Output = ();
    const WHAT: &'static str = "add partitions";

    fn subject(&self) -> Subject<'_> {
        Subject::Topic(&self.topic)
    }

    fn target(&self) -> Target<'_> {
        Target::Controller
    }

    async fn ask(link: &Link, growths: &[&Self]) -> Answers<()> {
        let topics = Vec::from_iter(growths.iter().map(|growth| {
            CreatePartitionsTopic::default()
                .with_name(wire_string(&growth.topic).into())
                .with_count(growth.total)
                .with_assignments(None)
        }));
        let request = CreatePartitionsRequest::default()
            .with_topics(topics)
            .with_timeout_ms(link.broker_timeout_ms());
        let reply = link.call(request).await?;
        let answers = (reply.results.iter())
            .map(|it| (it.name.as_str(), check_code(it.error_code, it.error_message.as_deref())));
        Ok(in_order(growths.iter().map(|growth| growth.topic.as_str()), answers))
    }
}
