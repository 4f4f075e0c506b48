//! Reading records.
//!
//! ```no_run
//! use ottla::Client;
//! use ottla::consumer::Event;
//!
//! # async fn run() -> ottla::Result<()> {
//! let client = Client::connect("localhost:9092").await?;
//! let mut consumer = client.consumer().group("billing").subscribe(["orders"]).build().await?;
//! loop {
//!     // Records are committed in the background, once the loop has come back for more.
//!     if let Event::Records(records) = consumer.poll().await? {
//!         for record in &records {
//!             println!("{}: {:?}", record.offset(), record.value());
//!         }
//!     }
//! }
//! # }
//! ```
//!
//! To work on several records at once, see [`Consumer::for_each_concurrent`],
//! [`Consumer::into_partition_streams`] and [`Consumer::into_stream`].

// The application and two tasks meet in one inbox, behind the lock of the `mailbox`. The
// `fetch_task` fills it with batches, and the `heartbeat_task` decides which partitions it has.
// Their logic is in `state`, and their requests are in the three `_calls` files.
pub mod assignor;

mod alarm;
mod builder;
mod commit;
mod concurrent;
mod events;
mod exit;
mod fetch_calls;
mod fetch_task;
mod group_calls;
mod handle;
mod heartbeat_task;
mod mailbox;
mod metrics;
mod offset_calls;
mod poll;
mod properties;
mod queries;
mod record;
mod records;
mod settings;
mod shared;
mod state;
mod stream;
mod subscription;
mod typed;
mod unpack;

pub use builder::ConsumerBuilder;
pub use concurrent::Order;
pub use events::{Assigned, End, Event, Lost, LostReason, Reset, ResetReason, Revoking};
pub use handle::{ConsumerHandle, SeekTo};
pub use metrics::ConsumerMetrics;
pub use poll::Consumer;
pub use record::{ConsumerRecord, Headers, OwnedRecord, TimestampType};
pub use records::{RecordIter, Records};
pub use settings::{GroupProtocol, IsolationLevel, OffsetReset};
pub(crate) use state::group::RENEW_EVERY;
pub(crate) use state::inbox::MAX_RETURNS;
pub(crate) use state::passes::Outcome;
pub use stream::{PartitionStream, PartitionStreams, RecordStream, StreamRecord};
pub use typed::DeserializeError;
