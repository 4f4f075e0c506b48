//! The order in which a concurrent handler sees records.

/// Which records [`for_each_concurrent`](crate::consumer::Consumer::for_each_concurrent) handles one after another, in offset order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Order {
    /// Those of one partition.
    Partition,
    /// Those of one partition that have the same key. All null keys count as one.
    Key,
    /// None.
    Unordered,
}
