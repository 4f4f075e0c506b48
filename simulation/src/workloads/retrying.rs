//! What the handlers that follow a retry policy share.

use ottla::{
    RetryPolicy,
    consumer::{ConsumerHandle, ConsumerRecord, Order},
};
use tracing::info;

use super::group::{Failure, Member};
use crate::retries::{DEAD_LETTERS, Flaw, Policy};

pub(super) fn build(policy: &Policy) -> RetryPolicy<Failure> {
    let built = (RetryPolicy::new().attempts(policy.attempts))
        .backoff(policy.backoff, policy.backoff)
        .dead_letter_topic(DEAD_LETTERS)
        .give_up_if(|failure| matches!(failure, Failure::Record(Flaw::Hopeless)))
        .keep_trying_if(|failure| matches!(failure, Failure::Handler));
    let built = policy.time_limit.into_iter().fold(built, RetryPolicy::time_limit);
    policy.retry_topics.iter().fold(built, |built, (topic, delay)| built.retry_topic(topic, *delay))
}

/// One call of a handler, which finishes all of its records or none.
pub(super) async fn attempt(
    member: &Member,
    consumer: &ConsumerHandle,
    records: &[ConsumerRecord<'_>],
    order: Order,
) -> Result<(), Failure> {
    let world = &member.world;
    let policy = world.plan.policy.as_ref().unwrap();
    let is_input = |record: &ConsumerRecord<'_>| policy.delay_of(record.topic()).is_none();
    for record in records {
        let place = world.place_of(record);
        info!("handles {place}");
        if is_input(record) {
            world.note_handed_out(&place);
        }
    }
    if world.plan.only_waits_are_long() {
        assert_eq!(consumer.metrics().losses(), 0, "a wait has cost the membership");
    }
    world.note_call(policy, records, order);
    // An outage, which is no fault of the records.
    member.try_work().await?;
    if records.len() > 1 && world.is_stormy() && world.dice.one_in(8) {
        return Err(Failure::Crowd);
    }
    world.try_records(policy, records).map_err(Failure::Record)?;
    for record in records {
        if is_input(record) {
            member.processed(&world.place_of(record));
        }
        world.note_handled(record);
    }
    Ok(())
}
