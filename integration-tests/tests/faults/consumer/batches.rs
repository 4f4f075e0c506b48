//! What a fetch reply may hold: damage, transactions, gaps, cut-off tails and foreign framings.

use bytes::Bytes;
use ottla::consumer::{Event, IsolationLevel};
use ottla::{ErrorKind, Record};
use ottla_codec::{BatchBuilder, Compression, Compressor, RecordFields, SealedBatch, Stamp};
use ottla_testkit::{Api, Fault};
use support::consuming::{Protocol, commits, each_of, fill, next_event, read, read_for};
use support::{
    Brokers, CODECS, Sample, assert_error, assert_same, eventually, mock, ms, secs, write_samples,
};
use tokio::time::{Instant, timeout_at};

use super::{assert_quiet, built, next_error, reader, subscribed};

/// A batch of `count` records of `size` bytes, whose payload is what `pack` makes of them.
fn batch(count: usize, size: usize, codec: Compression, pack: impl Fn(&[u8]) -> Vec<u8>) -> Bytes {
    let (mut builder, value) = (BatchBuilder::new(Vec::new()), vec![b'v'; size]);
    let headers = Default::default();
    let record = RecordFields { timestamp: 1, key: None, value: Some(&value), headers };
    (0..count).for_each(|_| builder.append(&record));
    let (records, info) = builder.finish();
    let sealed = SealedBatch { info, compression: codec, payload: pack(&records).into() };
    [&sealed.header(Stamp::NONE)[..], &sealed.payload].concat().into()
}

fn compress(codec: Compression, input: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    Compressor::default().compress(codec, None, input, &mut out).unwrap();
    out
}

fn with_byte(batch: &Bytes, index: usize, byte: u8) -> Bytes {
    let mut bytes = batch.to_vec();
    bytes[index] = byte;
    bytes.into()
}

#[tokio::test(start_paused = true)]
async fn a_corrupt_batch_is_named_and_holds_its_partition_until_a_seek() {
    let plain = batch(5, 10, Compression::None, <[u8]>::to_vec);
    let damaged = [
        with_byte(&plain, plain.len() - 3, b'!'),
        batch(5, 10, Compression::Gzip, |_| b"not gzip".to_vec()),
        batch(5, 10, Compression::None, |records| records[..records.len() - 4].to_vec()),
    ];
    for (bad, protocol) in damaged.into_iter().zip(Protocol::ALL) {
        let (cluster, client) = mock(2).await;
        fill(&cluster, 0..1, 3);
        cluster.append_batch("t", 0, bad).unwrap();
        fill(&cluster, 0..1, 2);
        let mut consumer = subscribed(protocol.member(&client, "g")).await;
        assert_eq!(read(&mut consumer, 3).await, each_of(0..1, 0..3));

        fill(&cluster, 1..2, 4);
        let (end, mut errors, mut others) = (Instant::now() + secs(10), 0, 0);
        while let Ok(event) = timeout_at(end, consumer.poll()).await {
            match event {
                Ok(Event::Records(records)) => {
                    assert!(records.iter().all(|it| it.partition() == 1));
                    others += records.len();
                }
                Ok(_) => {}
                Err(error) => {
                    assert_error(&error, ErrorKind::Corrupt, &["seek to 8"]);
                    let place = (error.topic(), error.partition(), error.offset());
                    assert_eq!((place, error.is_fatal()), ((Some("t"), Some(0), Some(3)), false));
                    errors += 1;
                }
            }
        }
        assert!((5..=11).contains(&errors), "{errors} errors");
        assert_eq!((others, commits(&cluster)), (4, vec![3, 4]));
        assert_eq!(consumer.position(("t", 0)).await.unwrap(), 3);
        consumer.seek(("t", 0), 8).unwrap();
        assert_eq!(read(&mut consumer, 2).await, each_of(0..1, 8..10));
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_damaged_on_the_way_is_reported_and_then_read_whole() {
    let (cluster, client) = mock(1).await;
    fill(&cluster, 0..1, 5);
    cluster.inject(Fault::corrupt_records().on(Api::Fetch).times(1));
    let mut consumer = reader(&client).build().await.unwrap();
    assert_eq!(next_error(&mut consumer).await.kind(), ErrorKind::Corrupt);
    assert_eq!(read(&mut consumer, 5).await, each_of(0..1, 0..5));
}

#[tokio::test(start_paused = true)]
async fn a_damaged_header_cannot_make_a_batch_look_already_read() {
    const LAST_OFFSET_DELTA: usize = 26;
    let (cluster, client) = mock(1).await;
    let whole = batch(10, 10, Compression::None, <[u8]>::to_vec);
    cluster.append_batch("t", 0, whole.clone()).unwrap();
    fill(&cluster, 0..1, 2);
    let shorten = move |frame: &mut Vec<u8>| {
        // From the magic byte on, the broker leaves a header as it is.
        if let Some(at) = frame.windows(16).position(|it| it == &whole[16..32]) {
            frame[at - 16 + LAST_OFFSET_DELTA] = 2;
        }
    };
    let damage = cluster.inject(Fault::rewrite_reply(shorten).on(Api::Fetch));
    let mut consumer = reader(&client).build().await.unwrap();
    consumer.seek(("t", 0), 5).unwrap();
    assert_eq!(next_error(&mut consumer).await.kind(), ErrorKind::Corrupt);
    damage.remove();
    assert_eq!(read(&mut consumer, 7).await, each_of(0..1, 5..12));
}

async fn aborted_open_and_control_records_are_never_delivered(brokers: Brokers) {
    for (codec, _) in CODECS {
        let case = brokers.case(1).await;
        case.reverse_aborted_list();
        let mut producers = Vec::new();
        for id in ["a", "b", "c"] {
            let builder =
                case.client.producer().compression(codec).transactional_id(case.sibling(id));
            producers.push(builder.build_transactional().await.unwrap());
        }
        let (mut expected, value) = (Vec::new(), [b'v'; 300]);
        for round in 0..6 {
            let mut open = Vec::new();
            for producer in &producers {
                open.push(producer.begin().await.unwrap());
            }
            let winner = round % 4;
            for index in [0, 1, 2, 2, 1, 0] {
                let sent = open[index].send(Record::to(case.name).value(&value)).await.unwrap();
                expected.extend(sent.await.unwrap().offset().filter(|_| index == winner));
            }
            for (index, transaction) in open.iter().enumerate() {
                match index == winner {
                    true => transaction.commit().await.unwrap(),
                    false => transaction.abort().await.unwrap(),
                }
            }
        }
        case.stable_values(case.name).await;
        let open = producers[0].begin().await.unwrap();
        let end = open.send(case.record("open")).await.unwrap().await.unwrap().offset().unwrap();

        // A small fetch starts and ends inside transactions.
        for bytes in [1, 900, 1 << 20] {
            let builder = case.reader().max_partition_fetch_bytes(bytes);
            let mut consumer = builder.build().await.unwrap();
            assert_eq!(
                case.read_for(&mut consumer, secs(3), expected.len()).await[&0],
                expected,
                "{codec:?} {bytes}"
            );
            let passed = eventually("it passes the markers", async || {
                read_for(&mut consumer, ms(100)).await.is_empty()
                    && consumer.position((case.name, 0)).await.unwrap() == end
            });
            case.within(ms(110), passed).await;
        }
        let builder = case.reader().isolation_level(IsolationLevel::ReadUncommitted);
        assert_eq!(case.read_for(&mut built(builder).await, secs(3), 37).await[&0].len(), 37);
    }
}

#[tokio::test(start_paused = true)]
async fn nulls_and_repeated_headers_arrive_unchanged_in_every_codec() {
    for (codec, name) in CODECS {
        let ((_cluster, client), samples) = (mock(1).await, Sample::varied());
        write_samples(client.producer(), codec, "t", &samples).await;
        let (mut consumer, mut found) = (reader(&client).build().await.unwrap(), Vec::new());
        while found.len() < samples.len() {
            let Event::Records(records) = next_event(&mut consumer).await else { continue };
            found.extend(records.iter().map(|it| {
                let owned = |bytes: Option<&[u8]>| bytes.map(Vec::from);
                let name = |key| String::from_utf8(Vec::from(key)).unwrap();
                let headers = it.headers().map(|it| (name(it.key()), owned(it.value()))).collect();
                let (key, value, timestamp) = (owned(it.key()), owned(it.value()), it.timestamp());
                Sample { partition: 0, offset: it.offset(), timestamp, key, value, headers }
            }));
        }
        assert_same(name, &found, &samples);
    }
}

async fn reading_from_inside_a_batch_drops_what_comes_before(brokers: Brokers) {
    for (codec, _) in CODECS {
        let case = brokers.case(1).await;
        let producer =
            case.client.producer().compression(codec).linger(secs(60)).build().await.unwrap();
        for _ in 0..10 {
            producer.send(case.record("a value that repeats")).await.unwrap();
        }
        producer.close().await.unwrap();
        for start in [0, 3, 6] {
            let builder = case.reader().group(case.name).max_poll_records(3);
            let mut consumer = builder.build().await.unwrap();
            assert_eq!(read(&mut consumer, 3).await, each_of(0..1, start..start + 3));
            consumer.commit().await.unwrap();
            consumer.close().await.unwrap();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_position_passes_batches_that_compaction_has_emptied_or_cut() {
    for bytes in [1, 1 << 20] {
        let (cluster, client) = mock(1).await;
        (0..6).for_each(|_| fill(&cluster, 0..1, 5));
        cluster.compact("t", 0, (3..10).chain([15, 17]).chain(21..30)).unwrap();
        cluster.compact_batches("t", 0, 10..15).unwrap();
        let builder = reader(&client).group("g").max_partition_fetch_bytes(bytes);
        let mut consumer = builder.build().await.unwrap();
        assert_eq!(read_for(&mut consumer, secs(6)).await[&0], [0, 1, 2, 16, 18, 19, 20]);
        assert_eq!(commits(&cluster), [30]);
        consumer.seek(("t", 0), 4).unwrap();
        assert_eq!(read(&mut consumer, 4).await[&0], [16, 18, 19, 20]);
        let fetches = cluster.request_count(Api::Fetch);
        assert_quiet(&mut consumer, secs(10)).await;
        assert!(cluster.request_count(Api::Fetch) - fetches < 40, "it fetches in a loop");
    }
}

async fn a_reply_may_end_at_any_byte_of_a_batch(brokers: Brokers) {
    let case = brokers.case(1).await;
    case.fill_batches(0..1, 4, 2).await;
    let size = batch(2, 1, Compression::None, <[u8]>::to_vec).len();
    for bytes in size - 1..=2 * size {
        let mut consumer = case.reader().max_partition_fetch_bytes(bytes).build().await.unwrap();
        assert_eq!(read(&mut consumer, 8).await, each_of(0..1, 0..8), "{bytes}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_above_every_limit_arrives_beside_a_partition_that_never_runs_dry() {
    for slots in [0, 1000] {
        let cluster = support::mock_builder().topic("t", 2);
        let cluster = cluster.config("max.incremental.fetch.session.cache.slots", slots);
        let cluster = cluster.in_memory().unwrap();
        (0..500).for_each(|_| fill(&cluster, 0..1, 10));
        cluster.append("t", 1, [[0; 50_000]]).unwrap();
        let builder = reader(&cluster.client().build().await.unwrap()).prefetch_max_bytes(4000);
        let builder = builder.fetch_max_bytes(1000).max_partition_fetch_bytes(500);
        let offsets = read(&mut builder.build().await.unwrap(), 1000).await;
        assert_eq!(offsets[&1], [0], "{slots}");
    }
}

#[tokio::test(start_paused = true)]
async fn other_clients_framings_are_read() {
    /// One literal, as a block of raw snappy.
    fn snappy(input: &[u8]) -> Vec<u8> {
        let size = u8::try_from(input.len()).ok().filter(|it| *it < 128).unwrap();
        [&[size, 60 << 2, size - 1][..], input].concat()
    }
    let xerial = |versions: [u8; 8]| {
        let frame = |records: &[u8]| {
            let blocks = records.chunks(20).flat_map(|it| {
                let block = snappy(it);
                (block.len() as u32).to_be_bytes().into_iter().chain(block)
            });
            b"\x82SNAPPY\0".iter().copied().chain(versions).chain(blocks).collect()
        };
        batch(4, 10, Compression::Snappy, frame)
    };
    let in_frames = |codec| {
        let pack = |it: &[u8]| it.chunks(150_000).flat_map(|it| compress(codec, it)).collect();
        batch(4, 100_000, codec, pack)
    };
    let (cluster, client) = mock(1).await;
    for batch in [
        batch(4, 10, Compression::Snappy, snappy),
        xerial([0, 0, 0, 1, 0, 0, 0, 1]),
        xerial([1, 0, 0, 0, 1, 0, 0, 0]),
        in_frames(Compression::Lz4),
        in_frames(Compression::Zstd),
        in_frames(Compression::Gzip),
    ] {
        cluster.append_batch("t", 0, batch).unwrap();
    }
    let mut consumer = reader(&client).build().await.unwrap();
    assert_eq!(read(&mut consumer, 24).await, each_of(0..1, 0..24));
}

#[tokio::test(start_paused = true)]
async fn a_decompression_bomb_is_an_error_that_names_its_limit() {
    for codec in [Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd] {
        let (cluster, client) = mock(1).await;
        cluster.append_batch("t", 0, batch(2, 1 << 20, codec, |it| compress(codec, it))).unwrap();
        let builder = reader(&client).prefetch_max_bytes(200_000);
        let mut bounded = builder.clone().max_batch_bytes(1 << 20).build().await.unwrap();
        let error = next_error(&mut bounded).await;
        assert_error(&error, ErrorKind::RecordTooLarge, &["max_batch_bytes", "seek to 2"]);
        assert!(bounded.metrics().buffer_bytes_used() <= 200_000);
        assert_eq!(read(&mut builder.build().await.unwrap(), 2).await, each_of(0..1, 0..2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_reply_with_a_huge_length_or_count_is_dropped_and_asked_for_again() {
    // The frame's length, and the count of topics in a reply of version 11.
    for at in [0, 18] {
        let (cluster, client) = mock(1).await;
        fill(&cluster, 0..1, 3);
        cluster.cap_version(Api::Fetch, 11);
        let inflate = move |it: &mut Vec<u8>| it[at..at + 4].copy_from_slice(&[127, 255, 255, 255]);
        let fault = cluster.inject(Fault::rewrite_reply(inflate).on(Api::Fetch).times(3));
        let mut consumer = reader(&client).build().await.unwrap();
        assert_eq!((read(&mut consumer, 3).await, fault.count()), (each_of(0..1, 0..3), 3));
    }
}

support::on_both!(
    aborted_open_and_control_records_are_never_delivered,
    reading_from_inside_a_batch_drops_what_comes_before,
    a_reply_may_end_at_any_byte_of_a_batch,
);
