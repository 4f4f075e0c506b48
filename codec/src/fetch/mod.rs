//! Fetch, as a consumer sends and reads it.
//!
//! A consumer that keeps up makes one for every few records, so these types hold only the fields
//! that it uses. `kafka-protocol`'s have every field, and a map in each struct.

mod request;
mod response;

pub use request::{FetchPartition, FetchRequest, FetchTopic};
pub use response::{FetchResponse, FetchedPartition, FetchedTopic, NodeEndpoint};

const FIRST_VERSION_WITH_LOG_START: i16 = 5;
const FIRST_VERSION_WITH_SESSIONS: i16 = 7;
const FIRST_VERSION_WITH_RACKS: i16 = 11;
const FIRST_FLEXIBLE_VERSION: i16 = 12;
/// From this version on, topics go by their ids.
pub const FIRST_VERSION_WITH_IDS: i16 = 13;
