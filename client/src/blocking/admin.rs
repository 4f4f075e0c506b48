//! Blocking admin calls.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::admin::{
    self, ClusterDescription, ConfigChange, ConfigEntry, ConfigResource, ElectionType,
    GroupDescription, GroupLag, GroupListing, HangingTransaction, ListedOffset, LogDir,
    NewPartitions, NewTopic, OffsetSpec, ProducerState, Reassignment, ShareGroupOffset,
    TopicDescription, TransactionDescription, TransactionFilter, TransactionListing, Unread,
};
use crate::base::error::Result;
use crate::base::ids::TopicPartition;
use crate::base::offsets::OffsetAndMetadata;

wrapper! {
    /// A blocking [`Admin`](admin::Admin).
    #[derive(Clone)]
    Admin(admin::Admin)
}

impl Admin {
    /// See [`within`](admin::Admin::within).
    #[must_use = "only the handle that is returned has the limit"]
    pub fn within(&self, limit: Duration) -> Self {
        Self(self.0.within(limit))
    }

    waiting! { "admin::Admin":
        fn describe_cluster() -> Result<ClusterDescription>;
        fn list_topics() -> Result<Vec<TopicDescription>>;
        fn describe_topic(topic: &str) -> Result<TopicDescription>;
        fn describe_topics(
            topics: impl IntoIterator<Item = impl AsRef<str>>,
        ) -> Vec<Result<TopicDescription>>;
        fn create_topic(topic: NewTopic) -> Result<()>;
        fn create_topics(topics: impl IntoIterator<Item = NewTopic>) -> Vec<Result<()>>;
        fn delete_topic(topic: &str) -> Result<()>;
        fn delete_topics(topics: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<Result<()>>;
        fn create_partitions(
            totals: impl IntoIterator<Item = impl Into<NewPartitions>>,
        ) -> Vec<Result<()>>;
        fn validate_topics(topics: impl IntoIterator<Item = NewTopic>) -> Vec<Result<()>>;
        fn validate_partitions(
            totals: impl IntoIterator<Item = impl Into<NewPartitions>>,
        ) -> Vec<Result<()>>;
        fn validate_configs(changes: impl IntoIterator<Item = ConfigChange>) -> Vec<Result<()>>;
        fn describe_configs(
            resources: impl IntoIterator<Item = ConfigResource>,
        ) -> Vec<Result<Vec<ConfigEntry>>>;
        fn alter_configs(changes: impl IntoIterator<Item = ConfigChange>) -> Vec<Result<()>>;
        fn list_offsets(
            wanted: impl IntoIterator<Item = (impl Into<TopicPartition>, OffsetSpec)>,
        ) -> Vec<Result<ListedOffset>>;
        fn first_unread(
            from: impl IntoIterator<Item = (impl Into<TopicPartition>, i64)>,
        ) -> Vec<Result<Unread>>;
        fn read_excerpts(
            from: impl IntoIterator<Item = (impl Into<TopicPartition>, i64, usize)>,
        ) -> Vec<Result<admin::LogExcerpt>>;
        fn delete_records(
            before: impl IntoIterator<Item = (impl Into<TopicPartition>, i64)>,
        ) -> Vec<Result<i64>>;
        fn list_groups() -> Result<Vec<GroupListing>>;
        fn describe_group(group: &str) -> Result<GroupDescription>;
        fn describe_groups(
            groups: impl IntoIterator<Item = impl AsRef<str>>,
        ) -> Vec<Result<GroupDescription>>;
        fn delete_groups(groups: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<Result<()>>;
        fn group_lag(group: &str) -> Result<GroupLag>;
        fn group_lags(groups: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<Result<GroupLag>>;
        fn list_group_offsets(
            groups: impl IntoIterator<Item = impl AsRef<str>>,
        ) -> Vec<Result<BTreeMap<TopicPartition, OffsetAndMetadata>>>;
        fn alter_group_offsets(
            group: &str,
            offsets: impl IntoIterator<Item = (impl Into<TopicPartition>, OffsetAndMetadata)>,
        ) -> Vec<Result<()>>;
        fn delete_group_offsets(
            group: &str,
            partitions: impl IntoIterator<Item = impl Into<TopicPartition>>,
        ) -> Vec<Result<()>>;
        fn list_share_group_offsets(
            groups: impl IntoIterator<Item = impl AsRef<str>>,
        ) -> Vec<Result<BTreeMap<TopicPartition, ShareGroupOffset>>>;
        fn alter_share_group_offsets(
            group: &str,
            offsets: impl IntoIterator<Item = (impl Into<TopicPartition>, i64)>,
        ) -> Vec<Result<()>>;
        fn delete_share_group_offsets(
            group: &str,
            topics: impl IntoIterator<Item = impl AsRef<str>>,
        ) -> Vec<Result<()>>;
        fn remove_static_members(
            group: &str,
            instance_ids: impl IntoIterator<Item = impl AsRef<str>>,
        ) -> Vec<Result<()>>;
        fn alter_partition_reassignments(
            targets: impl IntoIterator<Item = (impl Into<TopicPartition>, impl IntoIterator<Item = i32>)>,
        ) -> Vec<Result<()>>;
        fn cancel_partition_reassignments(
            partitions: impl IntoIterator<Item = impl Into<TopicPartition>>,
        ) -> Vec<Result<()>>;
        fn list_partition_reassignments() -> Result<Vec<Reassignment>>;
        fn elect_leaders(
            election: ElectionType,
            partitions: impl IntoIterator<Item = impl Into<TopicPartition>>,
        ) -> Vec<Result<bool>>;
        fn describe_log_dirs(brokers: impl IntoIterator<Item = i32>) -> Vec<Result<Vec<LogDir>>>;
        fn describe_log_dirs_for(
            brokers: impl IntoIterator<Item = i32>,
            partitions: impl IntoIterator<Item = impl Into<TopicPartition>>,
        ) -> Vec<Result<Vec<LogDir>>>;
        fn list_transactions(filter: TransactionFilter) -> Result<Vec<TransactionListing>>;
        fn describe_transactions(
            ids: impl IntoIterator<Item = impl AsRef<str>>,
        ) -> Vec<Result<TransactionDescription>>;
        fn describe_producers(
            partitions: impl IntoIterator<Item = impl Into<TopicPartition>>,
        ) -> Vec<Result<Vec<ProducerState>>>;
        fn fence_producers(ids: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<Result<()>>;
        fn find_hanging_transactions(
            partitions: impl IntoIterator<Item = impl Into<TopicPartition>>,
            idle_for: Duration,
        ) -> Vec<Result<Vec<HangingTransaction>>>;
        fn hanging_transaction(
            partition: impl Into<TopicPartition>,
            start_offset: i64,
        ) -> Result<HangingTransaction>;
        fn abort_transaction(partition: impl Into<TopicPartition>, start_offset: i64) -> Result<()>;
    }
}
