//! Confluent's error codes.

use hyper::StatusCode;

pub(super) const SUBJECT_NOT_FOUND: u32 = 40401;
pub(super) const VERSION_NOT_FOUND: u32 = 40402;
pub(super) const SCHEMA_NOT_FOUND: u32 = 40403;
pub(super) const SUBJECT_SOFT_DELETED: u32 = 40404;
pub(super) const SUBJECT_NOT_SOFT_DELETED: u32 = 40405;
pub(super) const VERSION_SOFT_DELETED: u32 = 40406;
pub(super) const VERSION_NOT_SOFT_DELETED: u32 = 40407;
pub(super) const LEVEL_NOT_CONFIGURED: u32 = 40408;
/// Older servers say 409.
pub(super) const INCOMPATIBLE_SCHEMA: u32 = 40901;
pub(super) const INVALID_SCHEMA: u32 = 42201;
pub(super) const INVALID_VERSION: u32 = 42202;
pub(super) const INVALID_LEVEL: u32 = 42203;
pub(super) const REFERENCE_EXISTS: u32 = 42206;
pub(super) const INVALID_SUBJECT: u32 = 42208;

/// The body of an answer that is an error.
pub(super) struct Refusal {
    /// An HTTP status, perhaps with two more digits.
    pub(super) code: u32,
    pub(super) message: String,
}

impl Refusal {
    pub(super) fn new(code: u32, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub(super) fn invalid_schema(cause: impl std::fmt::Display) -> Self {
        Self::new(INVALID_SCHEMA, format!("Invalid schema: {cause}"))
    }

    pub(super) fn status(&self) -> StatusCode {
        let status = if self.code < 1000 { self.code } else { self.code / 100 };
        StatusCode::from_u16(status as u16).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }
}
