//! Which topics' metadata is fetched, and how often.

mod idle;
mod partial;

use std::sync::{Arc, Mutex};

use ottla::Record;
use ottla::producer::Producer;
use ottla_testkit::{Api, Fault};

/// The frames of the Metadata replies that have not been taken yet.
#[derive(Clone, Default)]
struct Replies(Arc<Mutex<Vec<Vec<u8>>>>);

impl Replies {
    /// A harmless fault that fills this list.
    fn tap(&self) -> Fault {
        let replies = self.0.clone();
        let keep = move |frame: &mut Vec<u8>| replies.lock().unwrap().push(frame.clone());
        Fault::rewrite_reply(keep).on(Api::Metadata)
    }

    fn take(&self) -> Vec<Vec<u8>> {
        std::mem::take(&mut self.0.lock().unwrap())
    }

    /// Takes them, and counts those that name each topic.
    fn take_counts<const N: usize>(&self, topics: [&str; N]) -> [usize; N] {
        let frames = self.take();
        topics.map(|topic| {
            let has_topic =
                |frame: &&Vec<u8>| frame.windows(topic.len()).any(|it| it == topic.as_bytes());
            frames.iter().filter(has_topic).count()
        })
    }
}

async fn write(producer: &Producer, topic: &str, value: &str) {
    producer.send_and_wait(Record::to(topic).partition(0).value(value)).await.unwrap();
}
