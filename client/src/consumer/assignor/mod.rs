//! How the leader of a classic group shares partitions out among its members.
//!
//! The four built-in assignors have the names and the wire formats of the Java client's, so one
//! group can mix Ottla, Java and librdkafka members, with any of them as its leader.
//!
//! | Assignor | Balance | Keeps owners | During a rebalance |
//! |---|---|---|---|
//! | [`Range`] | per topic | no | all partitions stop |
//! | [`RoundRobin`] | over all topics, if subscriptions are equal | no | all partitions stop |
//! | [`Sticky`] | the best possible | yes | all partitions stop |
//! | [`CooperativeSticky`] | the best possible | yes | only those that move stop |

mod balance;
mod claims;
mod group;
mod ordered;
mod protocol;
mod sticky;
#[cfg(test)]
mod tests;

use std::fmt;

use bytes::Bytes;

pub use group::{Assignment, Group, Member};
pub use ordered::{Range, RoundRobin};
pub(crate) use protocol::{Membership, Roster, decode_assignment};
pub use sticky::{CooperativeSticky, Sticky};

use crate::base::ids::TopicPartition;

/// A rule for sharing a group's partitions out. Only the group's leader runs it.
///
/// ```
/// use ottla::consumer::assignor::{Assignment, Assignor, Group, Member};
///
/// /// One member reads a whole topic, and the others stand by.
/// struct Failover;
///
/// impl Assignor for Failover {
///     fn name(&self) -> &str {
///         "failover"
///     }
///
///     fn assign(&self, group: &Group) -> Assignment {
///         let mut assignment = Assignment::new();
///         for partition in group.partitions() {
///             if let Some(first) = group.subscribers(partition.topic()).next() {
///                 assignment.add(first, partition);
///             }
///         }
///         assignment
///     }
/// }
///
/// let members = [Member::new("a", ["orders"]), Member::new("b", ["orders"])];
/// let assignment = Failover.assign(&Group::new(members, [("orders", 3)]));
/// assert_eq!(assignment.partitions("a").len(), 3);
/// assert!(assignment.partitions("b").is_empty());
/// ```
#[doc(alias = "ConsumerPartitionAssignor", alias = "partition.assignment.strategy")]
pub trait Assignor: Send + Sync + 'static {
    /// The protocol's name. The coordinator picks one that every member offers.
    fn name(&self) -> &str;

    /// Whether members keep their partitions while the group rebalances.
    ///
    /// [`assign`](Self::assign) still returns the final owners: the leader holds a partition that
    /// moves back until its owner has released it, and asks again. So a cooperative assignor must
    /// leave [owned](Member::owned) partitions in place once the group is as it wants it.
    fn is_cooperative(&self) -> bool {
        false
    }

    /// Bytes that this member sends when it joins, which the leader sees as [`Member::user_data`].
    ///
    /// `previous` is its last assignment, from `generation`. They are empty and -1 for a member
    /// that is new or has lost its partitions.
    fn user_data(&self, previous: &[TopicPartition], generation: i32) -> Option<Bytes> {
        let _ = (previous, generation);
        None
    }

    /// Gives each of the group's partitions to exactly one member that subscribes to its topic.
    ///
    /// Any other result, or a panic, fails the leader with an error that names the fault. It
    /// should be quick, since the whole group waits for it.
    fn assign(&self, group: &Group) -> Assignment;
}

impl fmt::Debug for dyn Assignor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Assignor").field(&self.name()).finish()
    }
}
