//! The crate's one error type.

use std::fmt::{self, Write as _};
use std::sync::Arc;

/// A result whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A format's message may quote a whole schema or value.
const MAX_MESSAGE_CHARS: usize = 1000;

/// Why a call to the registry failed, or a format refused a record. `?` turns it into an
/// [`ottla::Error`].
///
/// For a record it is the cause of a [`DeserializeError`](ottla::consumer::DeserializeError) or of a
/// failed send, which `find_cause::<ottla_schema::Error>()` gives.
#[derive(Clone)]
pub struct Error(Arc<(ErrorKind, Option<u32>, String)>);

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The bytes do not start with a schema's id, and no header has one.
    NotFramed,
    /// The registry has no schema with that id or GUID.
    UnknownSchema,
    /// What one schema writes, the other cannot read. Also, the registry refuses a new version for that.
    Incompatible,
    /// The bytes or the value do not fit their schema or your type, or are over a limit.
    InvalidData,
    /// A schema cannot be parsed, or is over a limit.
    InvalidSchema,
    /// The registry has no such subject or version, or the subject lacks the schema.
    NotFound,
    /// No server of the registry could be reached, or could serve the call.
    Unavailable,
    /// The registry does not accept our login or allow the call, or TLS has failed.
    AccessDenied,
    /// The registry refused for another reason. See [`Error::registry_code`].
    Refused,
    /// A setting or an argument is wrong.
    Config,
    /// The runtime that the registry's client was given has shut down.
    Closed,
}

impl Error {
    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }

    /// The registry's own `error_code`, such as 40401 for a subject that it lacks.
    pub fn registry_code(&self) -> Option<u32> {
        self.0.1
    }

    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self::with_code(kind, None, message)
    }

    pub(crate) fn with_code(
        kind: ErrorKind,
        code: Option<u32>,
        message: impl fmt::Display,
    ) -> Self {
        let message = message.to_string().chars().take(MAX_MESSAGE_CHARS).collect();
        Self(Arc::new((kind, code, message)))
    }

    pub(crate) fn data(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::InvalidData, message)
    }

    pub(crate) fn schema(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::InvalidSchema, message)
    }

    pub(crate) fn incompatible(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Incompatible, message)
    }

    pub(crate) fn config(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Config, message)
    }

    /// Says what it is about.
    #[cold]
    pub(crate) fn about(self, subject: impl fmt::Display) -> Self {
        Self::with_code(self.kind(), self.0.1, format_args!("{subject}: {}", self.0.2))
    }

    pub(crate) fn with_kind(self, kind: ErrorKind) -> Self {
        Self::with_code(kind, self.0.1, &self.0.2)
    }

    /// Whether it says nothing of a record or a schema.
    pub(crate) fn is_outage(&self) -> bool {
        matches!(self.kind(), ErrorKind::Unavailable | ErrorKind::AccessDenied | ErrorKind::Closed)
    }

    pub(crate) fn is_miss(&self) -> bool {
        matches!(self.kind(), ErrorKind::UnknownSchema | ErrorKind::NotFound)
    }

    pub(crate) fn of_service(error: ottla::Error) -> Self {
        let kind = match error.kind() {
            ottla::ErrorKind::Config => ErrorKind::Config,
            ottla::ErrorKind::Authentication => ErrorKind::AccessDenied,
            ottla::ErrorKind::Closed => ErrorKind::Closed,
            ottla::ErrorKind::Protocol => ErrorKind::InvalidSchema,
            _ => ErrorKind::Unavailable,
        };
        Self::new(kind, error)
    }
}

impl From<Error> for ottla::Error {
    fn from(error: Error) -> Self {
        let kind = match error.kind() {
            ErrorKind::Unavailable => ottla::ErrorKind::Connection,
            ErrorKind::AccessDenied => ottla::ErrorKind::Authentication,
            ErrorKind::Config => ottla::ErrorKind::Config,
            ErrorKind::Closed => ottla::ErrorKind::Closed,
            _ => ottla::ErrorKind::Serialization,
        };
        let outer = Self::new(kind, "schema registry").with_source(error);
        if kind == ottla::ErrorKind::Closed { outer.fatal() } else { outer }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Names and explanations come from registries and records, and must not steer a terminal.
        self.0.2.chars().try_for_each(|c| match c.is_control() {
            true => write!(f, "{}", c.escape_debug()),
            false => f.write_char(c),
        })
    }
}

// `main` and `unwrap` print this form, so it is for people too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {}
