//! From a call's arguments to its items, and back.

use crate::base::error::Result;
use crate::base::ids::TopicPartition;
use crate::cluster::wire::left_out;

/// The result of a call that had one item.
pub(in crate::admin) fn only<T>(mut results: Vec<Result<T>>) -> Result<T> {
    results.pop().unwrap_or_else(|| Err(left_out()))
}

/// Wraps each name in an item.
pub(in crate::admin) fn named<I>(
    names: impl IntoIterator<Item = impl AsRef<str>>,
    item: fn(String) -> I,
) -> Vec<I> {
    names.into_iter().map(|name| item(name.as_ref().to_owned())).collect()
}

/// Wraps each partition in an item.
pub(in crate::admin) fn placed<I>(
    partitions: impl IntoIterator<Item = impl Into<TopicPartition>>,
    item: impl Fn(TopicPartition) -> I,
) -> Vec<I> {
    partitions.into_iter().map(|partition| item(partition.into())).collect()
}
