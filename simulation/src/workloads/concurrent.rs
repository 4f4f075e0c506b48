//! Handlers that run at once, and sometimes fail.

use std::{
    panic::AssertUnwindSafe,
    pin::pin,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::FutureExt;
use ottla::{
    Client, TopicPartition,
    consumer::{Order, OwnedRecord},
};
use tracing::{Instrument, info};

use super::group::{Failure, Member};
use crate::{plan::Mischief, world::within};

/// The longest drain and request timeouts that are drawn, together.
const CLOSE_LIMIT: Duration = Duration::from_secs(5);

/// The lanes of the handlers that run. Records in one lane must be handled one after another.
type Lanes = Arc<Mutex<Vec<Lane>>>;
type Lane = (TopicPartition, Option<Vec<u8>>);

struct Running(Lanes, Lane);

impl Drop for Running {
    fn drop(&mut self) {
        let mut lanes = self.0.lock().unwrap();
        let at = lanes.iter().position(|lane| *lane == self.1);
        lanes.remove(at.unwrap());
    }
}

pub(super) async fn live(member: Arc<Member>, client: Client) -> Option<()> {
    let consumer = member.build(member.builder(&client)).await?;
    let (dice, handle, lanes) = (&member.world.dice, consumer.handle(), Lanes::default());
    let limit = dice.pick(&[1, 3, 16]);
    let order = dice.pick(&[Order::Partition, Order::Key, Order::Unordered]);
    info!("runs {limit} handlers in order {order:?}");
    let owned = (member.clone(), handle.clone(), tracing::Span::current());
    let handler = move |record: OwnedRecord| {
        let (member, handle, span) = &owned;
        let key = record.key().filter(|_| order == Order::Key);
        let lane = (record.topic_partition().clone(), key.map(<[u8]>::to_vec));
        let others = lanes.lock().unwrap().clone();
        assert!(others.len() < limit, "more than {limit} handlers run");
        assert!(order == Order::Unordered || !others.contains(&lane), "{lane:?} has two handlers");
        lanes.lock().unwrap().push(lane.clone());
        member.check_memory(handle);
        handle_one(member.clone(), record, Running(lanes.clone(), lane)).instrument(span.clone())
    };
    let all = AssertUnwindSafe(consumer.for_each_concurrent(limit, order, handler)).catch_unwind();
    let mut all = pin!(all.map(|ended| ended.unwrap_or(Err(Failure::Handler))));
    let is_cancelled = member.world.does(Mischief::Cancels, 2);
    let (result, ended) = tokio::select! {
        biased;
        result = &mut all => (result, None),
        () = dice.pause(5000), if is_cancelled => return None,
        ended = member.time_to_close() => {
            let closing = async { tokio::join!(biased; handle.close(), all).1 };
            (within(CLOSE_LIMIT, "close", closing).await, ended)
        }
    };
    match result {
        // Its close has only the request timeout.
        Err(Failure::Client(error)) if error.kind() != ottla::ErrorKind::Timeout => {
            member.tolerate("for_each_concurrent", &error);
        }
        _ => {}
    }
    ended
}

async fn handle_one(
    member: Arc<Member>,
    record: OwnedRecord,
    _lane: Running,
) -> Result<(), Failure> {
    let place = member.world.place_of(&record.as_record());
    info!("handles {place}");
    member.world.note_handed_out(&place);
    member.try_work().await?;
    member.processed(&place);
    Ok(())
}
