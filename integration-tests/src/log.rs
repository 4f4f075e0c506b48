//! Capturing `tracing` events.

use std::sync::Arc;

use tempfile::NamedTempFile;
use tracing::subscriber::{DefaultGuard, NoSubscriber};

/// The events of this thread from level INFO up. A client must run on the test's runtime for
/// its events to show.
#[derive(Debug)]
pub struct Log(
    NamedTempFile,
    #[expect(dead_code, reason = "its drop ends the capture")] DefaultGuard,
);

impl Log {
    /// Starts to capture.
    pub fn capture() -> Self {
        let file = NamedTempFile::new().unwrap();
        let logger = tracing_subscriber::fmt().with_max_level(tracing::Level::INFO);
        let logger = logger.with_writer(Arc::new(file.reopen().unwrap())).finish();
        // With only one subscriber, tracing lets other tests' threads turn its events off.
        tracing::subscriber::set_global_default(NoSubscriber::new()).ok();
        Self(file, tracing::subscriber::set_default(logger))
    }

    /// All that has been logged.
    pub fn text(&self) -> String {
        std::fs::read_to_string(self.0.path()).unwrap()
    }

    /// Checks that each of these has been logged.
    #[track_caller]
    pub fn assert_has(&self, phrases: &[&str]) {
        let text = self.text();
        phrases.iter().for_each(|words| assert!(text.contains(words), "no {words:?} in {text}"));
    }
}
