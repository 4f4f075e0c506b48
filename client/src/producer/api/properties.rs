//! The producer's keys in a [`Properties`].

use super::settings::{Acks, Compression, Settings};
use crate::base::effective::EffectiveSettings;
use crate::base::settings::{MIN_METADATA_IDLE, put};
use crate::config::Properties;
use crate::producer::accumulator::{KeyHash, Partitioning};

impl Settings {
    pub(crate) fn apply(&mut self, from: &Properties) {
        put(&mut self.chosen_idempotence, from.parsed("enable.idempotence").map(Some));
        put(&mut self.linger, from.duration("linger.ms").map(Some));
        put(&mut self.batch_size, from.parsed("batch.size").map(Some));
        put(&mut self.buffer_memory, from.parsed("buffer.memory").map(Some));
        put(&mut self.max_block, from.duration("max.block.ms"));
        put(&mut self.retries, from.parsed("retries"));
        put(&mut self.delivery_timeout, from.duration("delivery.timeout.ms"));
        put(&mut self.max_request_size, from.parsed("max.request.size").map(Some));
        put(&mut self.max_in_flight, from.parsed("max.in.flight.requests.per.connection"));
        put(&mut self.transactional_id, from.id("transactional.id").map(|id| id.map(String::from)));
        put(&mut self.transaction_timeout, from.duration("transaction.timeout.ms"));
        let max_idle = from.duration("metadata.max.idle.ms");
        put(&mut self.metadata_max_idle, max_idle.map(|idle| idle.max(MIN_METADATA_IDLE)));
        let acks = from.get("acks").map(|acks| match acks {
            "0" => Acks::None,
            "1" => Acks::Leader,
            _ => Acks::All,
        });
        put(&mut self.acks, acks);
        self.apply_compression(from);
        self.apply_partitioner(from);
    }

    pub(crate) fn describe(&self, client: EffectiveSettings) -> EffectiveSettings {
        let adapts = |size: Option<usize>| size.map_or("adapts".to_owned(), |it| it.to_string());
        let acks = if self.acks == Acks::All { "all".into() } else { self.wire_acks().to_string() };
        let hash = match self.key_hash {
            KeyHash::Murmur2 => "murmur2",
            KeyHash::Crc32 => "consistent",
            KeyHash::Fnv1a => "fnv1a",
        };
        let random = if self.hashes_missing_keys { "" } else { "_random" };
        let is_round_robin = self.partitioning == Partitioning::RoundRobin;
        let with_linger = match self.linger {
            Some(linger) => client.time("linger.ms", linger),
            None => client.with("linger.ms", "adapts"),
        };
        with_linger
            .with("acks", acks)
            .with("enable.idempotence", self.idempotence)
            .with("batch.size", adapts((!self.batches_adapt()).then(|| self.batch_size())))
            .with("buffer.memory", adapts(self.buffer_memory))
            .time("max.block.ms", self.max_block)
            .with("retries", self.retries)
            .time("delivery.timeout.ms", self.delivery_timeout)
            .with("max.request.size", adapts(self.max_request_size))
            .with("max.in.flight.requests.per.connection", self.max_in_flight)
            .with("compression.type", self.codec())
            .maybe("compression.level", self.compression_level)
            .with("partitioner", format!("{hash}{random}"))
            .maybe("partitioner.class", is_round_robin.then_some("RoundRobinPartitioner"))
            .with("partitioner.ignore.keys", self.ignore_keys)
            .maybe("transactional.id", self.transactional_id.as_ref())
            .time("transaction.timeout.ms", self.transaction_timeout)
            .time("metadata.max.idle.ms", self.metadata_max_idle)
    }

    fn apply_compression(&mut self, from: &Properties) {
        let codec = from.get("compression.type").map(|codec| match codec {
            "gzip" => Compression::Gzip,
            "snappy" => Compression::Snappy,
            "lz4" => Compression::Lz4,
            "zstd" => Compression::Zstd,
            _ => Compression::None,
        });
        put(&mut self.compression, codec);
        let for_this_codec = match self.compression {
            Compression::Gzip => from.parsed("compression.gzip.level"),
            Compression::Zstd => from.parsed("compression.zstd.level"),
            _ => None,
        };
        if let Some(level) = from.parsed("compression.level") {
            (self.level_for_any_codec, self.compression_level) = (Some(level), None);
        }
        put(&mut self.compression_level, for_this_codec.map(Some));
    }

    fn apply_partitioner(&mut self, from: &Properties) {
        if let Some(name) = from.get("partitioner") {
            self.ignore_keys = name == "random";
            self.hashes_missing_keys = !name.ends_with("random");
            self.key_hash = match name.trim_end_matches("_random") {
                "consistent" => KeyHash::Crc32,
                "fnv1a" => KeyHash::Fnv1a,
                _ => KeyHash::Murmur2,
            };
        }
        put(&mut self.ignore_keys, from.parsed("partitioner.ignore.keys"));
        // Java's other two partitioners never look at the key.
        match from.get("partitioner.class") {
            Some("RoundRobinPartitioner") => {
                (self.partitioning, self.ignore_keys) = (Partitioning::RoundRobin, true);
            }
            Some("UniformStickyPartitioner") => {
                (self.partitioning, self.ignore_keys) = (Partitioning::UniformSticky, true);
            }
            Some(_) => self.partitioning = Partitioning::UniformSticky,
            None => {}
        }
    }
}
