//! Settings under Kafka's names.
//!
//! `syntax` cuts a file into entries, `keys` and `foreign` say what each key is, and `value` checks
//! a value and puts it in its one spelling. So a [`Properties`] holds only values that the builders
//! can take, and each builder reads its own keys. A key that cannot be honoured waits among the
//! `refusals` until its part is used, and `usage` says which parts are.

mod foreign;
#[cfg(any(test, fuzzing))]
mod hostile;
mod jaas;
mod keys;
mod refusals;
mod suggest;
mod syntax;
#[cfg(test)]
mod tests;
mod usage;
mod value;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use self::foreign::Verdict;
pub(crate) use self::refusals::{Part, Refusals};
pub(super) use self::usage::layers;
use self::value::Kind;
use crate::base::effective::{EffectiveSettings, HIDDEN};
use crate::base::error::{Error, Result};
use crate::base::settings::{capped, read_small_file};
use crate::base::text::{self, HAS_INVALID};

/// Settings under the names that the Java client and librdkafka use.
///
/// One value may hold client, producer and consumer keys. A client that is given it
/// [hands it on](crate::ClientBuilder::properties) to its producers and consumers.
///
/// ```no_run
/// use ottla::{Client, Properties};
///
/// # async fn run() -> ottla::Result<()> {
/// let mut properties = Properties::from_file("client.properties")?;
/// properties.merge(Properties::from_env()?);
/// properties.set("linger.ms", "20")?;
///
/// let client = Client::builder().properties(&properties).build().await?;
/// let producer = client.producer().build().await?;
/// # Ok(()) }
/// ```
///
/// Each key and value is checked as it is read. A misspelt key and a bad value are errors. A key
/// for TLS or a login, or one that names a plug-in, is an error only from the `build` that would use
/// it. A known key that means nothing here is a [warning](Self::warnings). An empty value stands for
/// the default. `Debug` hides secrets.
#[derive(Clone, Default)]
pub struct Properties {
    /// By each key's main name. An empty value hides an earlier one.
    values: BTreeMap<&'static str, String>,
    refusals: Refusals,
    warnings: Vec<String>,
    /// The keys of TLS that came after [`REGISTRY`].
    registry_tls: Option<Box<Self>>,
}

const REGISTRY: &str = "schema.registry.";

/// `ssl.x` for `schema.registry.ssl.x`, if a client knows that key.
fn of_registry_tls(name: &str) -> Option<&str> {
    let (start, rest) = name.trim().split_at_checked(REGISTRY.len())?;
    let key = start.eq_ignore_ascii_case(REGISTRY).then(|| rest.to_ascii_lowercase())?;
    let is_known = keys::find(&key).is_some() || foreign::judge(&key, "").is_some();
    (Part::of(&key) == Some(Part::Tls) && is_known).then_some(rest)
}

impl Properties {
    /// No settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads a `.properties` file of up to 1 MiB, in UTF-8, or in UTF-16 with a byte order mark.
    /// For text that is already in memory, use [`str::parse`].
    ///
    /// A byte that is not valid is an error in a key or a value, and harmless in a comment.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::from_bytes(&path.display().to_string(), &read_small_file(path)?)
    }

    /// Takes keys and values as they are, with no escapes. The last value of a key holds.
    pub fn from_pairs<K: AsRef<str>, V: AsRef<str>>(
        pairs: impl IntoIterator<Item = (K, V)>,
    ) -> Result<Self> {
        let (mut properties, mut names) = (Self::new(), BTreeMap::new());
        for (key, value) in pairs {
            let (key, value) = (key.as_ref(), value.as_ref());
            let earlier = keys::find(key).and_then(|it| names.insert(it.name, key.to_owned()));
            // A `HashMap` has no order, so which of two names wins would be chance.
            if let (true, Some(earlier)) = (properties.take("", key, value)?, earlier)
                && earlier != key
            {
                properties.warn(format!("{key} replaces the value of {earlier}, its other name"));
            }
        }
        Ok(properties)
    }

    /// Reads the `KAFKA_*` environment variables: `KAFKA_LINGER_MS` is `linger.ms`.
    ///
    /// A variable means what the same line of a file means, escapes and empty values included.
    /// Other software sets such variables too, so an unknown name is passed over, with a warning if
    /// it is close to a known one.
    pub fn from_env() -> Result<Self> {
        Self::from_variables(std::env::vars_os())
    }

    /// Sets one key, in place of any value that it had under any of its names.
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        self.take("", key, value).map(drop)
    }

    /// Adds the settings and warnings of `later`, whose values win.
    pub fn merge(&mut self, later: Self) {
        self.values.extend(later.values);
        self.refusals.merge(&later.refusals);
        self.warnings.extend(later.warnings);
        if let Some(later) = later.registry_tls {
            self.registry_tls.get_or_insert_default().merge(*later);
        }
    }

    /// The value of a key, asked for by any of its names, in the spelling and unit of its main name:
    /// after `request.required.acks=-1`, `get("acks")` is `all`. It is `None` if the key is not set.
    pub fn get(&self, key: &str) -> Option<&str> {
        if let Some(key) = of_registry_tls(key) {
            return self.registry_tls.as_ref()?.get(key);
        }
        let value = self.values.get(keys::find(key)?.name)?;
        Some(value.as_str()).filter(|value| !value.is_empty())
    }

    /// What a person should know about these settings, one line each, with no secret in it.
    ///
    /// A builder that is given the settings logs the same lines through `tracing`, at the level
    /// `WARN` and with the target `ottla::properties`.
    pub fn warnings(&self) -> Vec<String> {
        let of_registry = self.registry_tls.as_ref().map(|it| it.warnings.clone());
        [self.warnings.clone(), of_registry.unwrap_or_default(), self.unused_keys()].concat()
    }
}

impl Properties {
    pub(crate) fn log_warnings(&self) {
        for warning in self.warnings() {
            tracing::warn!(target: "ottla::properties", "{warning}");
        }
    }

    /// `key` is a main name, and `T` can hold every value of its kind.
    pub(crate) fn parsed<T: FromStr>(&self, key: &str) -> Option<T> {
        debug_assert!(keys::find(key).is_some_and(|found| found.name == key), "{key}");
        self.get(key)?.parse().ok()
    }

    /// `Some(None)` for an empty value, with which one role sheds an id that its client was given.
    pub(crate) fn id(&self, key: &str) -> Option<Option<&str>> {
        self.values.contains_key(key).then(|| self.get(key))
    }

    pub(crate) fn duration(&self, key: &str) -> Option<Duration> {
        let micros = self.parsed::<f64>(key)? * 1000.0;
        Some(capped(Duration::from_micros(micros.round() as u64)))
    }

    /// For a key that other clients take at 0, where a loop of ours would spin.
    pub(crate) fn positive_duration(&self, key: &str) -> Option<Duration> {
        Some(self.duration(key)?.max(Duration::from_millis(1)))
    }

    pub(crate) fn refusals(&self) -> &Refusals {
        &self.refusals
    }

    #[cfg(feature = "http")]
    pub(in crate::config) fn registry_tls(&self) -> Option<&Self> {
        self.registry_tls.as_deref()
    }

    /// Adds the keys of the login that is in use.
    pub(super) fn describe_login(&self, others: EffectiveSettings) -> EffectiveSettings {
        let is_used = |key| Part::of(key).is_some_and(|it| it != Part::Tls && self.uses(it));
        let of_login = |key: &str| key.starts_with("sasl.") || key.starts_with("https.");
        let used =
            self.shown().filter(|(key, value)| of_login(key) && is_used(key) && !value.is_empty());
        used.fold(others, |all, (key, value)| all.with(key, value))
    }

    fn shown(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.values.iter().map(|(&name, value)| {
            let is_secret = keys::find(name).is_some_and(|key| key.is_secret(value));
            (name, if is_secret && !value.is_empty() { HIDDEN } else { value })
        })
    }

    fn from_bytes(name: &str, bytes: &[u8]) -> Result<Self> {
        let (text, has_invalid) = text::decode(name, bytes)?;
        Self::from_text(&text, has_invalid, &format!("{name}, line"))
    }

    fn from_text(text: &str, has_invalid: bool, line_prefix: &str) -> Result<Self> {
        let mut properties = Self::new();
        let mut lines = BTreeMap::new();
        for entry in syntax::entries(text) {
            let place = format!("{line_prefix} {}: ", entry.line);
            let key = keys::find(&entry.key);
            if let Some(line) = entry.invalid_line.filter(|_| has_invalid) {
                // What is not a known key may be the tail of a secret.
                let what = if key.is_some() { &entry.key } else { "the entry" };
                return Err(Error::config(format!("{line_prefix} {line}: {what} {HAS_INVALID}")));
            }
            let replaced = properties.take_line(&place, &entry.key, &entry.value)?;
            let earlier = key.and_then(|key| lines.insert(key.name, entry.line));
            if let (true, Some(earlier)) = (replaced, earlier) {
                properties
                    .warn(format!("{place}{} replaces the value on line {earlier}", entry.key));
            }
        }
        Ok(properties)
    }

    fn from_variables(variables: impl Iterator<Item = (OsString, OsString)>) -> Result<Self> {
        let mut properties = Self::new();
        // Sorted, so that the result does not depend on the environment's order.
        for (variable, value) in variables.collect::<BTreeMap<_, _>>() {
            let Some(variable) = variable.to_str() else { continue };
            let Some(rest) = variable.strip_prefix("KAFKA_") else { continue };
            let key = rest.to_ascii_lowercase().replace('_', ".");
            let known = keys::find(&key);
            if known.is_some() || foreign::judge(&key, "").is_some() {
                let not_text = || Error::config(format!("{variable} is not UTF-8 text"));
                let value = value.to_str().ok_or_else(not_text)?;
                if known.is_some_and(|it| it.is_password()) && value.ends_with(['\n', '\r']) {
                    properties.warn(format!("{variable} ends in a line break, which is dropped"));
                }
                properties.take_line(&format!("{variable}: "), &key, value.trim())?;
            } else if let Some(meant) = suggest::near_miss(&key) {
                let meant = meant.to_ascii_uppercase().replace('.', "_");
                properties.warn(format!("{variable} is ignored; did you mean KAFKA_{meant}?"));
            }
        }
        Ok(properties)
    }

    /// Like [`take`](Self::take), for a value with a file's escapes.
    fn take_line(&mut self, place: &str, name: &str, value: &str) -> Result<bool> {
        if let Some(name) = of_registry_tls(name) {
            let tls = self.registry_tls.get_or_insert_default();
            return tls.take_line(&format!("{place}{REGISTRY}"), name, value);
        }
        match keys::find(name).filter(|key| !key.keeps_backslashes(value)) {
            None => self.take(place, name, value),
            Some(key) => match syntax::unescape(value) {
                Ok(value) => self.take(place, name, &value),
                Err(fault) => self.refuse(key.name, format!("{place}{name} {fault}")),
            },
        }
    }

    /// Returns whether another value was replaced. `place` starts every message.
    fn take(&mut self, place: &str, name: &str, value: &str) -> Result<bool> {
        if let Some(name) = of_registry_tls(name) {
            let tls = self.registry_tls.get_or_insert_default();
            return tls.take(&format!("{place}{REGISTRY}"), name, value);
        }
        let name = name.trim();
        let Some(key) = keys::find(name) else { return self.take_foreign(place, name, value) };
        // librdkafka's word for leaving a topic's codec to the client's.
        if key.name == "compression.type" && value.trim() == "inherit" {
            return Ok(false);
        }
        let value = match key.normalize(name, value) {
            Ok(value) => value,
            Err(fault) if key.kind == Kind::IdleMillis => {
                self.warn(format!("{place}{name} has no effect: it {fault}"));
                return Ok(false);
            }
            Err(fault) => return self.refuse(key.name, format!("{place}{name} {fault}")),
        };
        self.refusals.set(key.name, None);
        if let Some(doubt) = key.doubt(&value) {
            self.warn(format!("{place}{name} {doubt}"));
        }
        if key.kind == Kind::Jaas && !value.is_empty() {
            let entry = match jaas::read(&value) {
                Ok(entry) => entry,
                Err(fault) => return self.refuse(key.name, format!("{place}{name} {fault}")),
            };
            entry.doubts.iter().for_each(|doubt| self.warn(format!("{place}{name} {doubt}")));
            self.values.extend(entry.settings);
            // A module without options still shows that a login is meant.
            self.values.insert(key.name, value);
            return Ok(false);
        }
        Ok(self.values.insert(key.name, value.clone()).is_some_and(|old| old != value))
    }

    fn take_foreign(&mut self, place: &str, name: &str, value: &str) -> Result<bool> {
        let key = name.to_ascii_lowercase();
        match foreign::judge(&key, value.trim()) {
            None => return Err(Error::config(format!("{place}{}", suggest::unknown(name)))),
            Some(Verdict::Refused(fix)) => {
                return self.refuse(&key, format!("{place}{name} is not supported: {fix}"));
            }
            Some(Verdict::AlreadySo) => {}
            Some(Verdict::Ignored(why)) => {
                // Whole families of a registry's keys are passed over, and with them slips of ours.
                let meant =
                    suggest::near_miss(&key).filter(|it| Part::of(it) == Some(Part::Registry));
                let why = meant.map_or(why.to_owned(), |meant| format!("did you mean {meant}?"));
                self.warn(format!("{place}{name} has no effect: {why}"));
            }
        }
        self.refusals.set(&key, None);
        Ok(false)
    }

    /// An error now, or from whatever uses the key's part.
    fn refuse(&mut self, key: &str, message: String) -> Result<bool> {
        let refusal = Error::config(message);
        if Part::of(key).is_none() {
            return Err(refusal);
        }
        self.refusals.set(key, Some(refusal));
        Ok(false)
    }

    fn warn(&mut self, text: String) {
        // An error's text is safe to print, whatever a file's name or a key holds.
        self.warnings.push(Error::config(text).to_string());
    }
}

/// Reads the text of a `.properties` file.
impl FromStr for Properties {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::from_text(text, false, "line")
    }
}

impl fmt::Debug for Properties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let of_registry = self.registry_tls.iter().flat_map(|it| it.shown());
        let of_registry = of_registry.map(|(key, value)| (format!("{REGISTRY}{key}"), value));
        f.debug_map().entries(self.shown()).entries(of_registry).finish()
    }
}
