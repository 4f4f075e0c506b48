//! What an application builds and holds: the `builder` with its `settings`, and the `handle`.

mod builder;
mod handle;
mod metrics;
mod properties;
mod settings;

pub use builder::ProducerBuilder;
pub use handle::Producer;
pub use metrics::{ProducedTopicMetrics, ProducerMetrics};
pub(super) use settings::Settings;
pub use settings::{Acks, Compression};
