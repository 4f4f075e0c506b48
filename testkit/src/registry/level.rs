//! Compatibility levels.

use super::schema::Schema;

/// Which versions of a subject must be able to read each other's data.
#[derive(Clone, Copy)]
pub(super) struct Level(&'static str);

const NAMES: [&str; 7] = [
    "NONE",
    "BACKWARD",
    "BACKWARD_TRANSITIVE",
    "FORWARD",
    "FORWARD_TRANSITIVE",
    "FULL",
    "FULL_TRANSITIVE",
];

impl Default for Level {
    fn default() -> Self {
        Self("BACKWARD")
    }
}

impl Level {
    pub(super) fn parse(name: &str) -> Option<Self> {
        NAMES.into_iter().find(|known| known.eq_ignore_ascii_case(name)).map(Self)
    }

    pub(super) fn name(self) -> &'static str {
        self.0
    }

    /// Whether every earlier version counts, and not only the latest.
    pub(super) fn is_transitive(self) -> bool {
        self.0.ends_with("_TRANSITIVE")
    }

    /// Why `new` may not follow `old`. It may if there is no reason.
    pub(super) fn conflicts(self, old: &Schema, new: &Schema) -> Vec<String> {
        let direction = self.0.trim_end_matches("_TRANSITIVE");
        let mut conflicts = Vec::new();
        if matches!(direction, "BACKWARD" | "FULL") {
            let found = new.cannot_read(old).into_iter();
            conflicts.extend(found.map(|why| format!("the new schema cannot read the old: {why}")));
        }
        if matches!(direction, "FORWARD" | "FULL") {
            let found = old.cannot_read(new).into_iter();
            conflicts.extend(found.map(|why| format!("the old schema cannot read the new: {why}")));
        }
        conflicts
    }
}
