//! The crate's one error type.

use std::fmt;
use std::sync::Arc;

/// Why something could not be encoded or decoded. The message names the cause.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: Arc<str>,
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The bytes break the rules of their format.
    Malformed,
    /// The bytes do not match their checksum.
    Checksum,
    /// A limit, the caller's or the format's, would be passed.
    TooLarge,
    /// A version, format or option that this build does not handle.
    Unsupported,
}

impl Error {
    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        // The alternate form of kafka-protocol's errors includes their sources.
        Self { kind, message: format!("{message:#}").trim_end().into() }
    }

    pub(crate) fn malformed(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Malformed, message)
    }

    pub(crate) fn unsupported(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    pub(crate) fn too_large(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::TooLarge, message)
    }

    /// Says what was being done.
    pub(crate) fn context(self, what: impl fmt::Display) -> Self {
        Self::new(self.kind, format_args!("{what}: {self}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
