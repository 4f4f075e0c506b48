//! The calls that read and change configs, and their types.

use std::collections::BTreeMap;
use std::fmt;

use super::requests::{Alteration, Altered};
use crate::admin::Admin;
use crate::base::error::Result;

/// Something that has configs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConfigResource {
    /// A topic, by name.
    Topic(String),
    /// One broker, by id.
    Broker(i32),
    /// The dynamic defaults of all brokers.
    BrokerDefaults,
    /// A group, by id, which need not exist yet. It needs Kafka 4.0.
    Group(String),
}

impl ConfigResource {
    /// A topic, by name.
    pub fn topic(name: impl Into<String>) -> Self {
        Self::Topic(name.into())
    }

    /// A group, by id. It has configs such as `share.auto.offset.reset`.
    pub fn group(id: impl Into<String>) -> Self {
        Self::Group(id.into())
    }
}

/// Where a config's value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConfigSource {
    /// It was set on the topic.
    Topic,
    /// It was set on the running broker.
    DynamicBroker,
    /// It was set for all running brokers.
    DynamicBrokerDefault,
    /// The broker's properties file.
    StaticBroker,
    /// Kafka's own default.
    Default,
    /// A source that this release does not know.
    Unknown,
    /// It was set on the group.
    Group,
}

/// One config and its value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigEntry {
    pub(super) name: String,
    pub(super) value: Option<String>,
    pub(super) source: ConfigSource,
    pub(super) read_only: bool,
    pub(super) sensitive: bool,
}

impl ConfigEntry {
    /// The config's name, such as `retention.ms`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The value in force. It is `None` if there is none, and for a sensitive config.
    pub fn value(&self) -> Option<&str> {
        self.value.as_deref()
    }

    /// Where the value comes from.
    pub fn source(&self) -> ConfigSource {
        self.source
    }

    /// Whether it cannot be changed while the broker runs.
    pub fn is_read_only(&self) -> bool {
        self.read_only
    }

    /// Whether the broker withholds the value, as it does a password.
    pub fn is_sensitive(&self) -> bool {
        self.sensitive
    }
}

/// Changes to one resource's configs, which are made together or not at all. Configs that it does
/// not name keep their values.
///
/// ```
/// use ottla::admin::{ConfigChange, ConfigResource};
///
/// let change = ConfigChange::new(ConfigResource::topic("orders"))
///     .set("retention.ms", "86400000")
///     .delete("segment.bytes");
/// ```
#[derive(Clone)]
#[must_use]
#[doc(alias = "AlterConfigOp")]
pub struct ConfigChange {
    pub(super) resource: ConfigResource,
    /// `None` deletes.
    pub(super) values: BTreeMap<String, Option<String>>,
}

impl ConfigChange {
    /// Starts with no change.
    pub fn new(resource: ConfigResource) -> Self {
        Self { resource, values: BTreeMap::new() }
    }

    /// Gives a config a value.
    pub fn set(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.values.insert(name.into(), Some(value.into()));
        self
    }

    /// Returns a config to its default.
    pub fn delete(mut self, name: impl Into<String>) -> Self {
        self.values.insert(name.into(), None);
        self
    }
}

// A value may be a password.
impl fmt::Debug for ConfigChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConfigChange")
            .field("resource", &self.resource)
            .field("configs", &self.values.keys())
            .finish()
    }
}

impl Admin {
    /// Reads all configs of each resource, by name. Dropping the future has no effect on the
    /// cluster.
    #[must_use = "each resource has its own result"]
    pub async fn describe_configs(
        &self,
        resources: impl IntoIterator<Item = ConfigResource>,
    ) -> Vec<Result<Vec<ConfigEntry>>> {
        self.run(&Vec::from_iter(resources)).await
    }

    /// Makes each change. If the future is dropped, each may or may not be made.
    ///
    /// Brokers before Kafka 2.3 can only replace all of a resource's configs. There the old ones
    /// are read first, so a change that someone else makes at the same moment can be lost.
    #[must_use = "each change has its own result"]
    #[doc(alias = "incremental_alter_configs")]
    pub async fn alter_configs(
        &self,
        changes: impl IntoIterator<Item = ConfigChange>,
    ) -> Vec<Result<()>> {
        let alterations = Vec::from_iter(changes.into_iter().map(Alteration::<false>));
        let results = self.run(&alterations).await;
        let made = alterations.iter().zip(&results).filter(|(_, result)| result.is_ok());
        let made = Altered(made.map(|(alteration, _)| &alteration.0).collect());
        if !made.0.is_empty() {
            self.wait_for_brokers(&made).await;
        }
        results
    }

    /// Has the broker check what [`alter_configs`](Self::alter_configs) would do, and changes
    /// nothing. Dropping the future has no effect on the cluster.
    #[must_use = "each change has its own result"]
    #[doc(alias = "validate_only")]
    pub async fn validate_configs(
        &self,
        changes: impl IntoIterator<Item = ConfigChange>,
    ) -> Vec<Result<()>> {
        self.run(&Vec::from_iter(changes.into_iter().map(Alteration::<true>))).await
    }
}
