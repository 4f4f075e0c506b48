//! The producer's settings and the rules between them.

use std::time::Duration;

use ottla_codec::BATCH_HEADER_LEN;

use crate::base::error::Result;
use crate::base::settings::{MIN_METADATA_IDLE, require, require_positive, require_short};
use crate::producer::accumulator::{KeyHash, Partitioning};
use crate::producer::state::{LARGE_BATCH, PATIENCE, SMALL_BATCH};

/// A broker remembers this many batches of each producer in each partition.
const BROKER_WINDOW: usize = 5;
/// The sequence checks and framing count bytes in 32 bits.
const MAX_REQUEST_SIZE: usize = 1 << 30;
const MIN_SIZE: usize = 1024;
/// Just under a broker's default `message.max.bytes`.
const DEFAULT_LARGEST_BATCH: usize = 1 << 20;
const DEFAULT_LINGER: Duration = Duration::from_millis(5);
const DEFAULT_BUFFER_MEMORY: usize = 32 << 20;
/// Batches that adapt stay so small that the buffer holds this many.
const BATCHES_IN_BUFFER: usize = 32;

/// Who must have a record before it counts as written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Acks {
    /// `acks=0`: nobody. A record counts as written once the socket has taken it.
    None,
    /// `acks=1`: the leader. The record is lost if the leader dies before it is copied.
    Leader,
    /// `acks=all`: every replica that is in sync.
    #[default]
    All,
}

/// How batches are compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// Not at all.
    #[default]
    None,
    /// gzip, at levels 1 to 9.
    Gzip,
    /// Snappy.
    Snappy,
    /// LZ4, the cheapest in CPU.
    Lz4,
    /// Zstandard. By default at level 3, of -7 to 4. The feature `zstd-c` adds the others.
    Zstd,
}

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) acks: Acks,
    /// What the user has said of idempotence. [`complete`](Self::complete) sets the next by it.
    pub(crate) chosen_idempotence: Option<bool>,
    pub(crate) idempotence: bool,
    /// This and the next two adapt while they are `None`.
    pub(crate) linger: Option<Duration>,
    pub(crate) batch_size: Option<usize>,
    pub(crate) buffer_memory: Option<usize>,
    pub(crate) max_block: Duration,
    pub(crate) retries: u32,
    pub(crate) delivery_timeout: Duration,
    pub(crate) max_request_size: Option<usize>,
    pub(crate) max_in_flight: usize,
    pub(crate) compression: Compression,
    pub(crate) compression_level: Option<i32>,
    /// librdkafka's `compression.level`, which counts only for a codec that has levels.
    pub(crate) level_for_any_codec: Option<i32>,
    pub(crate) partitioning: Partitioning,
    pub(crate) key_hash: KeyHash,
    pub(crate) hashes_missing_keys: bool,
    pub(crate) ignore_keys: bool,
    pub(crate) transactional_id: Option<String>,
    pub(crate) transaction_timeout: Duration,
    pub(crate) metadata_max_idle: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            acks: Acks::All,
            chosen_idempotence: None,
            idempotence: true,
            linger: None,
            batch_size: None,
            buffer_memory: None,
            max_block: Duration::from_secs(60),
            retries: u32::MAX,
            delivery_timeout: Duration::from_secs(120),
            max_request_size: None,
            max_in_flight: BROKER_WINDOW,
            compression: Compression::None,
            compression_level: None,
            level_for_any_codec: None,
            partitioning: Partitioning::UniformSticky,
            key_hash: KeyHash::Murmur2,
            hashes_missing_keys: false,
            ignore_keys: false,
            transactional_id: None,
            transaction_timeout: Duration::from_secs(60),
            metadata_max_idle: Duration::from_secs(300),
        }
    }
}

impl Settings {
    /// Fills in the defaults that depend on other settings, and checks the whole.
    pub(crate) fn complete(mut self) -> Result<Self> {
        let rules_it_out = self.acks != Acks::All || self.retries == 0;
        let is_off = rules_it_out && self.transactional_id.is_none();
        self.idempotence = self.chosen_idempotence.unwrap_or(!is_off);
        if self.chosen_idempotence.is_none() && self.idempotence {
            // It is a limit, so fewer keep to it.
            self.max_in_flight = self.max_in_flight.min(BROKER_WINDOW);
        }
        let level = self.level_for_any_codec.filter(|_| self.codec().levels().is_some());
        self.compression_level = self.compression_level.or(level);
        self.check()?;
        if self.chosen_idempotence.is_none() && is_off {
            let cause = if self.acks == Acks::All { "retries is 0" } else { "acks is not all" };
            tracing::warn!(target: "ottla::settings", "idempotence is off, because {cause}");
        }
        Ok(self)
    }

    fn check(&self) -> Result<()> {
        self.check_sizes()?;
        self.check_guarantees()?;
        require(self.metadata_max_idle >= MIN_METADATA_IDLE, || {
            format!("metadata.max.idle.ms must be at least {MIN_METADATA_IDLE:?}")
        })?;
        require(self.delivery_timeout > self.linger(), || {
            let (timeout, linger) = (self.delivery_timeout, self.linger());
            format!("delivery.timeout.ms ({timeout:?}) must be above linger.ms ({linger:?})")
        })?;
        let Some(level) = self.compression_level else { return Ok(()) };
        let levels = self.codec().levels();
        require(levels.as_ref().is_some_and(|levels| levels.contains(&level)), || {
            let offer = match levels {
                Some(levels) => format!("levels {} to {}", levels.start(), levels.end()),
                None => "no levels".to_owned(),
            };
            let lacks_c = self.compression == Compression::Zstd && !cfg!(feature = "zstd-c");
            let hint = if lacks_c { " without the feature zstd-c" } else { "" };
            format!("compression.level is {level}, but {:?} has {offer}{hint}", self.compression)
        })
    }

    fn check_sizes(&self) -> Result<()> {
        require((MIN_SIZE..=MAX_REQUEST_SIZE).contains(&self.largest_batch()), || {
            format!("max.request.size must be from {MIN_SIZE} to {MAX_REQUEST_SIZE}")
        })?;
        require(self.buffer_memory() >= MIN_SIZE, || {
            format!("buffer.memory must be at least {MIN_SIZE}")
        })?;
        require(self.batch_size() <= self.buffer_memory(), || {
            let (batch, memory) = (self.batch_size(), self.buffer_memory());
            format!("batch.size ({batch}) is above buffer.memory ({memory})")
        })
    }

    fn check_guarantees(&self) -> Result<()> {
        require(self.max_in_flight > 0, || {
            "max.in.flight.requests.per.connection must be at least 1".to_owned()
        })?;
        let mut fix = "set enable.idempotence=false to accept duplicates after a retry";
        if let Some(id) = &self.transactional_id {
            require(!id.is_empty(), || "transactional.id is empty".to_owned())?;
            require_short("transactional.id", id)?;
            require_positive("transaction.timeout.ms", self.transaction_timeout)?;
            require(self.idempotence, || {
                "transactional.id needs enable.idempotence=true".to_owned()
            })?;
            fix = "transactions cannot do without it";
        }
        let needs = [
            (self.acks == Acks::All, "acks=all"),
            (self.retries > 0, "retries above 0"),
            (
                self.max_in_flight <= BROKER_WINDOW,
                "max.in.flight.requests.per.connection of at most 5",
            ),
        ];
        needs.into_iter().try_for_each(|(met, need)| {
            require(met || !self.idempotence, || {
                format!("idempotence is on, and needs {need}: {fix}")
            })
        })
    }

    /// The longest that a batch waits for more records.
    pub(crate) fn linger(&self) -> Duration {
        self.linger.unwrap_or(DEFAULT_LINGER)
    }

    pub(crate) fn buffer_memory(&self) -> usize {
        self.buffer_memory.unwrap_or(DEFAULT_BUFFER_MEMORY)
    }

    /// Under `acks=0` nobody would tell us that a batch was too large, and its records were lost.
    pub(crate) fn batches_adapt(&self) -> bool {
        self.batch_size.is_none() && self.acks != Acks::None
    }

    /// Whether a send waits, for a moment at most, while the brokers have enough to do.
    pub(crate) fn buffer_adapts(&self) -> bool {
        self.buffer_memory.is_none() && self.max_block > PATIENCE
    }

    /// The size that batches may grow to.
    pub(crate) fn batch_size(&self) -> usize {
        let largest = if self.batches_adapt() { LARGE_BATCH } else { SMALL_BATCH };
        let memory = self.buffer_memory();
        let fitting = (memory / BATCHES_IN_BUFFER).clamp(SMALL_BATCH, largest).min(memory);
        self.batch_size.unwrap_or(fitting)
    }

    /// The most bytes of records in a batch, unless it holds only one.
    pub(crate) fn batch_limit(&self) -> usize {
        self.batch_size().min(self.largest_batch()).saturating_sub(BATCH_HEADER_LEN)
    }

    /// The most bytes in any batch, and so in one record.
    pub(crate) fn largest_batch(&self) -> usize {
        self.max_request_size.unwrap_or(DEFAULT_LARGEST_BATCH)
    }

    /// `None` lets it follow the load. A request that is too large loses its connection, which
    /// only idempotence makes harmless.
    pub(crate) fn largest_request(&self) -> Option<usize> {
        self.max_request_size.or((!self.idempotence).then_some(LARGE_BATCH))
    }

    pub(crate) fn wire_acks(&self) -> i16 {
        match self.acks {
            Acks::None => 0,
            Acks::Leader => 1,
            Acks::All => -1,
        }
    }

    pub(crate) fn codec(&self) -> ottla_codec::Compression {
        match self.compression {
            Compression::None => ottla_codec::Compression::None,
            Compression::Gzip => ottla_codec::Compression::Gzip,
            Compression::Snappy => ottla_codec::Compression::Snappy,
            Compression::Lz4 => ottla_codec::Compression::Lz4,
            Compression::Zstd => ottla_codec::Compression::Zstd,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(change: impl FnOnce(&mut Settings)) -> String {
        let mut settings = Settings::default();
        change(&mut settings);
        settings.complete().unwrap_err().to_string()
    }

    #[test]
    fn the_defaults_are_the_safe_ones() {
        let settings = Settings::default();
        assert!(settings.check().is_ok() && settings.idempotence);
        assert_eq!(settings.wire_acks(), -1);
    }

    #[test]
    fn batches_grow_only_where_that_is_safe_and_not_set() {
        let size = |change: fn(&mut Settings)| {
            let mut settings = Settings::default();
            change(&mut settings);
            settings.batch_limit() + BATCH_HEADER_LEN
        };
        assert_eq!(size(|_| ()), 1_000_000);
        assert_eq!(size(|s| s.batch_size = Some(16_384)), 16_384);
        assert_eq!(size(|s| s.acks = Acks::None), 16_384);
        assert_eq!(size(|s| s.buffer_memory = Some(2 << 20)), 64 << 10);
        assert_eq!(size(|s| s.buffer_memory = Some(4096)), 4096);
        assert_eq!(size(|s| s.max_request_size = Some(50_000)), 50_000);
    }

    #[test]
    fn a_conflict_with_idempotence_names_the_fix() {
        let changes: [fn(&mut Settings); 4] = [
            |s| s.acks = Acks::Leader,
            |s| s.acks = Acks::None,
            |s| s.retries = 0,
            |s| s.max_in_flight = 6,
        ];
        for (change, stays_on) in changes.into_iter().zip([false, false, false, true]) {
            let mut settings = Settings::default();
            change(&mut settings);
            assert_eq!(settings.clone().complete().unwrap().idempotence, stays_on);
            let text = refusal(|s| *s = Settings { chosen_idempotence: Some(true), ..settings });
            assert!(text.contains("enable.idempotence=false"), "{text}");
        }
        let text = refusal(|s| (s.acks, s.transactional_id) = (Acks::Leader, Some("t".into())));
        assert!(text.contains("transactions cannot do without it"), "{text}");
    }

    #[test]
    fn other_conflicts_name_their_settings() {
        assert!(refusal(|s| s.batch_size = Some(1 << 30)).contains("buffer.memory"));
        assert!(refusal(|s| s.linger = Some(s.delivery_timeout)).contains("linger.ms"));
        assert!(refusal(|s| s.max_in_flight = 0).contains("max.in.flight"));
        assert!(refusal(|s| s.compression_level = Some(3)).contains("no levels"));
        let gzip =
            refusal(|s| (s.compression, s.compression_level) = (Compression::Gzip, Some(12)));
        assert!(gzip.contains("to 9"), "{gzip}");
        let both = refusal(|s| {
            (s.transactional_id, s.chosen_idempotence) = (Some("t".into()), Some(false))
        });
        assert!(both.contains("enable.idempotence=true"));
    }
}
