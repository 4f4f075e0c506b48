//! A producer outside transactions.

use std::{sync::Arc, time::Duration};

use ottla::{
    Client, ErrorKind, Record,
    producer::{Acks, Producer},
};
use ottla_codec::ResponseError;
use ottla_testkit::ProducerHistory;
use tokio::time::{sleep, sleep_until};

use super::sending::Sending;
use crate::{
    process::keep_running,
    world::{INPUT, OUTPUT, World, within},
};

pub(super) async fn run(world: &Arc<World>, name: &str, idempotent: bool) {
    keep_running(world, name, async |client| live(world, name, idempotent, client).await).await;
}

async fn live(world: &Arc<World>, name: &str, idempotent: bool, client: Client) -> Option<()> {
    let dice = &world.dice;
    let (sending, mut builder) = Sending::draw(world, &client);
    let mut history = world.history.producer(name);
    if !idempotent {
        builder = builder.enable_idempotence(false).acks(dice.pick(&[Acks::All, Acks::Leader]));
        history = history.may_duplicate();
    }
    let has_few_retries = !world.plan.patient && dice.one_in(4);
    if has_few_retries {
        builder = builder.retries(dice.pick(&[1, 3]));
    }
    let producer =
        builder.build().await.inspect_err(|error| world.tolerate("build", error)).ok()?;

    while world.is_stormy() {
        let count = world.burst(dice.pick(&[1, 2, 5, 12]));
        for _ in 0..count {
            send(world, &producer, &sending, &history).await;
            if dice.one_in(if count > 12 { count } else { 3 }) {
                dice.pause(20).await;
            }
        }
        let end = world.values_drawn();
        if dice.one_in(8) {
            let flush = within(sending.delivery_timeout, "flush", producer.flush());
            if let Some(flushed) = dice.maybe_drop(flush).await {
                flushed.unwrap_or_else(|error| world.tolerate("flush", &error));
                sending.check_settled(end, "flush").await;
            }
        } else if dice.one_in(30) && !world.plan.patient {
            close(world, &producer, &sending, dice.time(2000)).await;
            return None;
        }
        dice.pause(world.plan.storm.as_millis() as u64 / 2).await;
    }

    // Whatever happened to it, the same producer must work again on every partition.
    sleep_until(world.calm_begins()).await;
    for partition in 0..world.plan.partitions {
        let write = async || {
            let (value, payload) = world.new_record();
            let sent = producer.send(Record::to(INPUT).partition(partition).value(&payload)).await;
            history.sent(value);
            let ack = sent.expect("a send after the storm").await?;
            history.written(value, INPUT, partition, ack.offset());
            Ok::<_, ottla::Error>(())
        };
        let mut written = write().await;
        // Few retries can all go to an old leader before the metadata names the new one.
        let code = written.as_ref().err().and_then(ottla::Error::broker_code);
        if has_few_retries && code == Some(ResponseError::NotLeaderOrFollower.code()) {
            sleep(Duration::from_secs(1)).await;
            written = write().await;
        }
        written.expect("a write after the storm");
    }
    close(world, &producer, &sending, sending.delivery_timeout).await;
    Some(())
}

async fn send(
    world: &World,
    producer: &Producer,
    sending: &Arc<Sending>,
    history: &ProducerHistory,
) {
    let (dice, new) = (&world.dice, world.new_record());
    let record = sending.record(dice.pick(&[INPUT, INPUT, INPUT, OUTPUT]), &new.1);
    let sent = match dice.one_in(8) {
        true => Some(producer.try_send(record)),
        false => dice.maybe_drop(within(sending.max_block, "send", producer.send(record))).await,
    };
    // A record that was not accepted stays out of the history, so that it must never appear.
    match sent {
        Some(Ok(delivery)) => {
            history.sent(new.0);
            sending.watch(history, &new, delivery);
        }
        Some(Err(error)) if error.kind() != ErrorKind::WouldBlock => world.tolerate("send", &error),
        _ => {}
    }
    sending.check_memory(producer.metrics()).await;
}

async fn close(world: &World, producer: &Producer, sending: &Sending, limit: Duration) {
    let closed = within(limit, "close", producer.close_timeout(limit)).await;
    closed.unwrap_or_else(|error| world.tolerate("close", &error));
    sending.check_settled(u64::MAX, "close").await;
    assert_eq!(producer.metrics().buffer_bytes_used(), 0, "memory is in use after close");
}
