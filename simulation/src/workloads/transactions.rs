//! A transactional producer, which starts anew after a fatal error.

use std::{sync::Arc, time::Duration};

use ottla::{
    Client, Error, ErrorKind, Result,
    producer::{Transaction, TransactionalProducer},
};
use ottla_testkit::{Api, ProducerHistory};
use tokio::time::{Instant, sleep_until};
use tracing::info;

use super::sending::Sending;
use crate::{
    process::keep_running,
    world::{INPUT, OUTPUT, World, within},
};

struct Writer<'a> {
    world: &'a World,
    producer: TransactionalProducer,
    sending: Arc<Sending>,
    history: ProducerHistory,
}

pub(super) async fn run(world: &Arc<World>, name: &str) {
    keep_running(world, name, async |client| live(world, name, client).await).await;
}

pub(super) async fn build(
    world: &Arc<World>,
    name: &str,
    client: &Client,
) -> Option<(TransactionalProducer, Arc<Sending>)> {
    let dice = &world.dice;
    let (sending, builder) = Sending::draw(world, client);
    let timeout = world.plan.deadline(dice).max(Duration::from_secs(2));
    let builder = builder.transactional_id(name).transaction_timeout(timeout);
    let producer = builder.build_transactional().await;
    Some((producer.inspect_err(|error| tolerate(world, name, error)).ok()?, sending))
}

async fn live(world: &Arc<World>, name: &str, client: Client) -> Option<()> {
    let (dice, (producer, sending)) = (&world.dice, build(world, name, &client).await?);
    let writer = Writer { world, producer, sending, history: world.history.producer(name) };

    while world.is_stormy() {
        if let Err(error) = writer.transact(true).await {
            tolerate(world, name, &error);
            if error.is_fatal() {
                return None;
            }
        }
        dice.pause(world.plan.storm.as_millis() as u64 / 2).await;
    }

    // A producer may learn only now that the storm has finished it. Nothing else may fail.
    let was_in_the_storm = Instant::now() < world.calm_begins();
    sleep_until(world.calm_begins()).await;
    if let Err(error) = writer.transact(false).await {
        tolerate(world, name, &error);
        assert!(was_in_the_storm, "a transaction after the storm failed: {error:?}");
        if error.is_fatal() {
            return None;
        }
        if let Err(error) = writer.transact(false).await {
            assert!(error.is_fatal(), "two transactions after the storm failed: {error:?}");
            return None;
        }
    }
    let limit = writer.sending.max_block;
    within(limit, "close", writer.producer.close()).await.expect("a close after the storm");
    assert_eq!(writer.producer.metrics().buffer_bytes_used(), 0, "memory is in use after close");
    Some(())
}

/// A first InitProducerId that arrives after its retry fences the producer, however patient.
pub(super) fn tolerate(world: &World, name: &str, error: &Error) {
    let requests = world.cluster.requests();
    let inits =
        requests.iter().filter(|it| it.api() == Api::InitProducerId && it.client_id() == name);
    if error.kind() != ErrorKind::Fenced || inits.count() < 2 {
        world.tolerate("a transaction", error);
    }
}

impl Writer<'_> {
    /// If it is `wild`, it also drops futures, aborts and abandons.
    async fn transact(&self, wild: bool) -> Result<()> {
        let (dice, limit) = (&self.world.dice, self.sending.max_block);
        let begun = self.call(wild, "begin", self.producer.begin()).await;
        let Some(transaction) = begun.transpose()? else { return Ok(()) };
        info!("began");
        self.history.begin();
        let count = if wild {
            self.world.burst(dice.pick(&[0, 1, 2, 4, 8]))
        } else {
            dice.pick(&[1, 2, 8])
        };
        for _ in 0..count {
            let new = self.world.new_record();
            let record = self.sending.record(dice.pick(&[INPUT, OUTPUT]), &new.1);
            if let Some(sent) = self.call(wild, "send", transaction.send(record)).await {
                // The commit must fail too, which is worth trying now and then.
                let Ok(delivery) = sent else {
                    if dice.one_in(2) {
                        return sent.map(drop);
                    }
                    let committed = within(limit, "commit", transaction.commit()).await;
                    return Err(committed.expect_err("a commit after a failed send"));
                };
                self.history.sent(new.0);
                self.sending.watch(&self.history, &new, delivery);
            }
            self.sending.check_memory(self.producer.metrics()).await;
            if wild && dice.one_in(if count > 8 { count } else { 3 }) {
                dice.pause(500).await;
            }
        }
        match dice.number(0..8) {
            0 if wild => info!("drops the transaction"),
            1 if wild => {
                info!("aborts");
                self.history.aborted();
                self.call(wild, "abort", transaction.abort()).await.transpose()?;
            }
            _ => self.commit(wild, &transaction).await?,
        }
        Ok(())
    }

    async fn commit(&self, wild: bool, transaction: &Transaction) -> Result<()> {
        let end = self.world.values_drawn();
        info!("commits");
        self.history.committing();
        loop {
            match self.call(wild, "commit", transaction.commit()).await {
                Some(Ok(())) => {
                    info!("committed");
                    self.history.committed();
                    self.sending.check_settled(end, "commit").await;
                    return Ok(());
                }
                Some(Err(error)) if !error.may_be_written() => {
                    self.history.aborted();
                    return Err(error);
                }
                Some(Err(error)) if error.is_fatal() || !wild => return Err(error),
                // The outcome is unknown. Ask again, or try to abort, or leave it at that.
                _ => match self.world.dice.number(0..4) {
                    0 => return Ok(()),
                    1 if transaction.abort().await.is_ok() => {
                        self.history.aborted();
                        return Ok(());
                    }
                    _ => {}
                },
            }
        }
    }

    async fn call<T>(&self, wild: bool, what: &str, call: impl Future<Output = T>) -> Option<T> {
        let call = within(self.sending.max_block, what, call);
        if wild { self.world.dice.maybe_drop(call).await } else { Some(call.await) }
    }
}
