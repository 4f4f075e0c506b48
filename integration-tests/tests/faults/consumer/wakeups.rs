//! How often the application is woken.

use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};

use futures_util::FutureExt;
use ottla::consumer::{Consumer, Event};
use support::consuming::{fill, read_for};
use support::secs;

use super::{built, reader};

/// Polls from within its wake-up, as a thread on another core might.
struct EagerReader {
    consumer: Mutex<Consumer>,
    /// How many records each wake-up found.
    found: Mutex<Vec<usize>>,
}

impl Wake for EagerReader {
    fn wake(self: Arc<Self>) {
        let event = self.consumer.lock().unwrap().poll().now_or_never();
        let Some(Ok(Event::Records(records))) = event else { panic!("woken for {event:?}") };
        self.found.lock().unwrap().push(records.len());
    }
}

#[tokio::test(start_paused = true)]
async fn poll_is_woken_once_for_a_reply_and_finds_all_of_it() {
    let cluster = support::mock_builder().brokers(1).topic("t", 6).in_memory().unwrap();
    let mut consumer = built(reader(&cluster.client().build().await.unwrap())).await;
    read_for(&mut consumer, secs(2)).await;
    let eager = Arc::new(EagerReader { consumer: Mutex::new(consumer), found: Mutex::default() });
    let waker = Waker::from(eager.clone());
    let cx = &mut Context::from_waker(&waker);
    assert!(pin!(eager.consumer.lock().unwrap().poll()).poll(cx).is_pending());

    fill(&cluster, 0..6, 2);
    tokio::time::sleep(secs(2)).await;
    assert_eq!(*eager.found.lock().unwrap(), [12]);
}
