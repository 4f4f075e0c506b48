//! Logs in message formats v0 and v1.

mod by_java;
#[cfg(feature = "long")]
mod by_kafka_2_8;

use ottla::Client;
use ottla::admin::Unread;
use ottla::consumer::IsolationLevel::{ReadCommitted, ReadUncommitted};
use support::consuming::next_records;
use support::{Sample, assert_same, read_to_end};

/// Reads partition 0 whole, in large fetches and small ones, and then from each of `starts`.
async fn assert_reads(client: &Client, topic: &str, log: &[Sample], starts: &[i64]) {
    for (level, fetch_bytes) in [(ReadCommitted, 1 << 20), (ReadUncommitted, 100)] {
        let reader = client.consumer().isolation_level(level);
        let read = read_to_end(reader.max_partition_fetch_bytes(fetch_bytes), topic).await;
        assert_same(topic, &read, log);
    }
    for &start in starts {
        let rest = &log[log.partition_point(|it| it.offset < start)..];
        let reader = client.consumer().assign([(topic, 0)]).stop_at_end(true);
        let mut reader = reader.build().await.unwrap();
        reader.seek((topic, 0), start).unwrap();
        let mut read = Vec::new();
        while read.len() < rest.len() {
            read.extend(next_records(&mut reader).await.iter().map(Sample::from));
        }
        assert_same(&format!("{topic} from {start}"), &read, rest);

        let unread = client.admin().first_unread([((topic, 0), start)]).await.remove(0).unwrap();
        let Unread::Record(first) = unread else { panic!("{topic} from {start}: {unread:?}") };
        let time = Some(rest[0].timestamp).filter(|&time| time >= 0);
        assert_eq!((first.offset(), first.timestamp()), (rest[0].offset, time), "{topic}");
    }
}
