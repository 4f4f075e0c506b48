//! Record batches in message format v2.
//!
//! Writing goes [`BatchBuilder`], then [`SealedBatch`]; reading goes [`RawBatch`], then
//! [`CheckedRecords`], then [`RecordView`]. Neither allocates per record. A [`BatchRun`] makes one
//! `CheckedRecords` of several small batches. A message in the older formats is a `RawBatch` too, and
//! `legacy` turns it into v2 records as it is unpacked.

mod builder;
mod checked;
mod headers;
mod layout;
mod legacy;
mod raw;
mod run;
mod sealed;

pub use builder::{BatchBuilder, BatchInfo, RecordFields, lone_record_len};
pub use checked::{CheckedRecords, ControlKind, RecordIndex, RecordIter, RecordView, control_kind};
pub use headers::{EncodedHeaders, HeaderIter, MAX_HEADERS, header_len, put_header};
pub use raw::{BatchHeader, RawBatch};
pub use run::BatchRun;
pub use sealed::{SealedBatch, Stamp};

/// Bytes of a batch before its first record.
pub const BATCH_HEADER_LEN: usize = 61;

/// The base offset and the length field, which the length does not count.
const LOG_OVERHEAD: usize = 12;
const MAGIC_AT: usize = 16;
const CRC_AT: usize = 17;
/// The CRC covers everything from here on.
const ATTRIBUTES_AT: usize = 21;

const MAGIC: u8 = 2;

// Bits of a batch's attributes.
const COMPRESSION_MASK: u16 = 0x07;
const LOG_APPEND_TIME: u16 = 0x08;
const TRANSACTIONAL: u16 = 0x10;
const CONTROL: u16 = 0x20;
