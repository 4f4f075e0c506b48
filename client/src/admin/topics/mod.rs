//! Topics: their `creation`, `growth` and `deletion`, and the `sizes` that brokers then show.

mod creation;
mod deletion;
mod growth;
mod sizes;

use ottla_codec::messages::DescribeQuorumRequest;

use super::call::Link;
use crate::base::error::{Error, ErrorKind, Result};

pub use creation::NewTopic;
pub use growth::NewPartitions;

/// A KRaft controller writes no more records for one request. A topic, a partition and a config
/// take one each.
const MAX_RECORDS: usize = 10_000;

/// KRaft's previews, before Kafka 3.3, make a change that they are only asked to validate.
fn check_validation(link: &Link) -> Result<()> {
    // Only KRaft has this request, and 3.3 brought its second version.
    if link.connection.version::<DescribeQuorumRequest>().is_ok_and(|version| version == 0) {
        return Err(Error::new(ErrorKind::Unsupported, "under KRaft, validation needs Kafka 3.3"));
    }
    Ok(())
}
