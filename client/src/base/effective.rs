//! Settings as they are in effect, for people to read.

use std::collections::BTreeMap;
use std::fmt::{self, Write as _};
use std::time::Duration;

/// What stands for a secret.
pub(crate) const HIDDEN: &str = "<hidden>";

/// What a client, a producer or a consumer runs with, under the keys of
/// [`Properties`](crate::Properties), wherever each value came from.
///
/// Defaults are filled in. A value that follows the load is `adapts`, a secret is `<hidden>`, and a
/// key that has no value or is not in use is left out. It displays as one `key=value` a line.
///
/// ```no_run
/// # fn log(producer: &ottla::producer::Producer) {
/// let settings = producer.settings();
/// assert_eq!(settings.get("acks"), Some("all"));
/// println!("{settings}");
/// # }
/// ```
#[derive(Clone, Debug, Default)]
pub struct EffectiveSettings(BTreeMap<&'static str, String>);

impl EffectiveSettings {
    /// The value under a key's main name.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    /// Every key and its value, in the order of the keys.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (*key, value.as_str()))
    }

    pub(crate) fn with(self, key: &'static str, value: impl ToString) -> Self {
        self.maybe(key, Some(value))
    }

    pub(crate) fn maybe(mut self, key: &'static str, value: Option<impl ToString>) -> Self {
        self.0.extend(value.map(|value| (key, value.to_string())));
        self
    }

    pub(crate) fn time(self, key: &'static str, time: Duration) -> Self {
        self.with(key, time.as_micros() as f64 / 1000.0)
    }
}

impl fmt::Display for EffectiveSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (key, value) in self.iter() {
            write!(f, "{key}=")?;
            value.chars().try_for_each(|c| match c.is_control() {
                true => write!(f, "{}", c.escape_debug()),
                false => f.write_char(c),
            })?;
            f.write_char('\n')?;
        }
        Ok(())
    }
}
