//! The sticky assignors, and the user data that carries their memory.

use bytes::{Buf, BufMut, Bytes};

use super::balance::balance;
use super::claims::Claims;
use super::{Assignment, Assignor, Group};
use crate::base::ids::TopicPartition;

/// Balances as evenly as the subscriptions allow, and moves few partitions to get there.
///
/// Members still release all their partitions for each rebalance. [`CooperativeSticky`] spares
/// them that.
#[doc(alias = "StickyAssignor")]
#[derive(Clone, Copy, Debug, Default)]
pub struct Sticky;

impl Assignor for Sticky {
    fn name(&self) -> &str {
        "sticky"
    }

    fn user_data(&self, previous: &[TopicPartition], generation: i32) -> Option<Bytes> {
        let topics = super::protocol::topic_lists(previous);
        let mut out = Vec::new();
        out.put_i32(topics.len() as i32);
        for (topic, partitions) in topics {
            out.put_i16(i16::try_from(topic.len()).ok()?);
            out.put_slice(topic.as_bytes());
            out.put_i32(partitions.len() as i32);
            partitions.into_iter().for_each(|partition| out.put_i32(partition));
        }
        out.put_i32(generation);
        Some(out.into())
    }

    fn assign(&self, group: &Group) -> Assignment {
        let previous = group
            .members
            .iter()
            .map(|member| member.user_data().and_then(read_previous).unwrap_or((Vec::new(), -1)));
        balance(group, &Claims::settle(&group.topics, previous))
    }
}

/// Assigns as [`Sticky`] does, while partitions that stay with their owner keep flowing.
///
/// A partition that moves takes two rounds: its owner releases it, then the next one gets it.
#[doc(alias = "CooperativeStickyAssignor")]
#[derive(Clone, Copy, Debug, Default)]
pub struct CooperativeSticky;

impl Assignor for CooperativeSticky {
    fn name(&self) -> &str {
        COOPERATIVE_STICKY
    }

    fn is_cooperative(&self) -> bool {
        true
    }

    fn user_data(&self, _: &[TopicPartition], generation: i32) -> Option<Bytes> {
        Some(Bytes::copy_from_slice(&generation.to_be_bytes()))
    }

    fn assign(&self, group: &Group) -> Assignment {
        balance(group, &group.claims)
    }
}

pub(super) const COOPERATIVE_STICKY: &str = "cooperative-sticky";

/// The generation of a cooperative-sticky member whose subscription is too old to have the field.
///
/// Java sends the bare number. librdkafka and franz-go send the eager assignor's user data.
pub(super) fn read_generation(user_data: &[u8]) -> Option<i32> {
    match user_data.try_into() {
        Ok(bare) => Some(i32::from_be_bytes(bare)),
        Err(_) => Some(read_previous(user_data)?.1),
    }
}

/// Nothing is reserved from a count, so a false one only runs into the end of the bytes.
fn read_previous(mut bytes: &[u8]) -> Option<(Vec<TopicPartition>, i32)> {
    let mut partitions = Vec::new();
    for _ in 0..bytes.try_get_i32().ok()? {
        let len = usize::try_from(bytes.try_get_i16().ok()?).ok()?;
        let topic: std::sync::Arc<str> = str::from_utf8(bytes.split_off(..len)?).ok()?.into();
        for _ in 0..bytes.try_get_i32().ok()? {
            partitions.push(TopicPartition::sharing(&topic, bytes.try_get_i32().ok()?));
        }
    }
    // The first version of the format ends here.
    Some((partitions, bytes.try_get_i32().unwrap_or(-1)))
}
