use std::fmt;

/// Why testkit could not do what it was asked.
///
/// The message names the cause and, where there is one, the fix.
#[derive(Clone)]
pub struct Error {
    message: String,
    unavailable: bool,
}

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), unavailable: false }
    }

    pub(crate) fn unavailable(message: impl Into<String>) -> Self {
        Self { unavailable: true, ..Self::new(message) }
    }

    /// Says what was being done, ahead of the cause.
    pub(crate) fn context(self, context: impl fmt::Display) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }

    /// Whether this machine lacks a program that the call needs, such as Java or a container
    /// engine. The message says what to install.
    pub fn is_unavailable(&self) -> bool {
        self.unavailable
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

// Tests unwrap this error, and a derived `Debug` would squeeze a broker's log into one line.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}
