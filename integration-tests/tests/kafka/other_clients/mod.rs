//! Other clients read what we write, and we read what they write.

mod java;
#[cfg(feature = "kcat")]
mod librdkafka;
mod serializers;
mod settings;
