//! Between lists of partitions and the nested lists that messages carry.

use std::collections::BTreeMap;
use std::sync::Arc;

use ottla_codec::messages::TopicName;

use crate::base::error::{Error, ErrorKind, Result, check_code};
use crate::base::ids::TopicPartition;
use crate::net::wire_string;

/// Gathers entries under their topics.
pub(crate) fn by_topic<'a, E, T>(
    entries: impl IntoIterator<Item = (&'a TopicPartition, E)>,
    topic: impl Fn(TopicName, Vec<E>) -> T,
) -> Vec<T> {
    let mut topics = BTreeMap::<&str, Vec<E>>::new();
    for (partition, entry) in entries {
        topics.entry(&partition.topic).or_default().push(entry);
    }
    topics.into_iter().map(|(name, entries)| topic(wire_string(name).into(), entries)).collect()
}

/// A request that failed is the same failure for each of its partitions.
pub(crate) fn each<T: Clone>(answers: Result<Vec<Result<T>>>, count: usize) -> Vec<Result<T>> {
    answers.unwrap_or_else(|error| vec![Err(error); count])
}

/// Puts a reply's answers, which come in any order, into that of the keys asked for.
pub(crate) fn in_order<K: Ord, T>(
    asked: impl Iterator<Item = K>,
    answers: impl Iterator<Item = (K, Result<T>)>,
) -> Vec<Result<T>> {
    let mut answers: BTreeMap<_, _> = answers.collect();
    asked.map(|key| answers.remove(&key).unwrap_or_else(|| Err(left_out()))).collect()
}

/// A partition as [`in_order`] matches it.
pub(crate) fn key(partition: &TopicPartition) -> (&str, i32) {
    (partition.topic(), partition.partition())
}

/// The error for something that a request named and its reply does not.
pub(crate) fn left_out() -> Error {
    Error::new(ErrorKind::Protocol, "the broker's reply leaves it out")
}

/// As [`left_out`], for a write, which the broker may have made all the same.
pub(crate) fn write_left_out() -> Error {
    left_out().with_doubt(true)
}

/// What a reply says of each partition.
pub(crate) struct Answers<T>(BTreeMap<TopicPartition, (i16, T)>);

impl<T> Default for Answers<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Clone> Answers<T> {
    /// Each entry is a partition's index, its error code and its value.
    pub(crate) fn add(&mut self, topic: &str, entries: impl Iterator<Item = (i32, i16, T)>) {
        let topic = Arc::<str>::from(topic);
        for (index, code, value) in entries {
            self.0.insert(TopicPartition::sharing(&topic, index), (code, value));
        }
    }

    /// A partition that the reply leaves out is an error too.
    pub(crate) fn get(&self, partition: &TopicPartition) -> Result<T> {
        let answer = match self.0.get(partition) {
            Some((code, value)) => check_code(*code, None).map(|()| value.clone()),
            None => Err(left_out()),
        };
        answer.map_err(|error| error.with_partition(partition))
    }
}
