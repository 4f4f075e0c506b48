//! Blocking admin calls.

use std::collections::BTreeMap;

use crate::admin::{
    self, ClusterDescription, ConfigChange, ConfigEntry, ConfigResource, GroupDescription,
    GroupLag, GroupListing, ListedOffset, NewTopic, OffsetSpec, ShareGroupOffset, TopicDescription,
    Unread,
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
            totals: impl IntoIterator<Item = (impl AsRef<str>, i32)>,
        ) -> Vec<Result<()>>;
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
    }
}
