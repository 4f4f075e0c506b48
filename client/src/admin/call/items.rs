//! Shapes that admin requests and replies share.

use std::collections::BTreeMap;

use ottla_codec::messages::TopicName;

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::ids::TopicPartition;
use crate::net::wire_string;

/// Nests a request's partition entries under their topics.
pub(in crate::admin) fn by_topic<'a, P, T>(
    entries: impl Iterator<Item = (&'a TopicPartition, P)>,
    topic: impl Fn(TopicName, Vec<P>) -> T,
) -> Vec<T> {
    let mut topics: BTreeMap<&str, Vec<P>> = BTreeMap::new();
    for (partition, entry) in entries {
        topics.entry(partition.topic()).or_default().push(entry);
    }
    topics.into_iter().map(|(name, entries)| topic(wire_string(name).into(), entries)).collect()
}

/// Puts a reply's answers, which come in any order, into that of the keys asked for.
pub(in crate::admin) fn in_order<K: Ord, T>(
    asked: impl Iterator<Item = K>,
    answers: impl Iterator<Item = (K, Result<T>)>,
) -> Vec<Result<T>> {
    let mut answers: BTreeMap<_, _> = answers.collect();
    asked.map(|key| answers.remove(&key).unwrap_or_else(|| Err(left_out()))).collect()
}

pub(in crate::admin) fn left_out() -> Error {
    Error::new(ErrorKind::Protocol, "the broker's reply leaves it out")
}

/// A partition as [`in_order`] matches it.
pub(in crate::admin) fn key(partition: &TopicPartition) -> (&str, i32) {
    (partition.topic(), partition.partition())
}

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
