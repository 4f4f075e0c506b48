//! The producer's keys in a [`Properties`].

use super::settings::{Acks, Compression, Settings};
use crate::base::settings::{MIN_METADATA_IDLE, put};
use crate::config::Properties;
use crate::producer::accumulator::{KeyHash, Partitioning};

impl Settings {
    pub(crate) fn apply(&mut self, from: &Properties) {
        put(&mut self.idempotence, from.parsed("enable.idempotence"));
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
        let level = for_this_codec.or_else(|| from.parsed("compression.level"));
        put(&mut self.compression_level, level.map(Some));
    }

    fn apply_partitioner(&mut self, from: &Properties) {
        if let Some(name) = from.get("partitioner") {
            self.ignore_keys = name == "random";
            self.key_hash =
                if name == "consistent_random" { KeyHash::Crc32 } else { KeyHash::Murmur2 };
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
