//! Moves leaders while all brokers stay up.

use fastrand::Rng;
use ottla_testkit::Kafka;

/// Gives each partition a random preferred leader and elects it. Returns whether any has moved.
pub(crate) async fn shuffle(
    kafka: &Kafka,
    topics: &[&str],
    partitions: i32,
    random: &mut Rng,
) -> bool {
    let mut has_moved = false;
    for topic in topics {
        let mut replicas = vec![kafka.broker_ids(); partitions as usize];
        replicas.iter_mut().for_each(|list| random.shuffle(list));
        has_moved |= support::raw::reassign(kafka, topic, &replicas).await;
    }
    has_moved
}
