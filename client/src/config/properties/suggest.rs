//! Finding the key that was meant.

use super::{foreign, keys};

/// Names that people reach for, which no edit distance would connect.
const HABITS: &[(&str, &str)] = &[
    ("brokers", "bootstrap.servers"),
    ("broker.list", "bootstrap.servers"),
    ("servers", "bootstrap.servers"),
    ("zookeeper.connect", "bootstrap.servers"),
    ("group", "group.id"),
    ("compression", "compression.type"),
    ("username", "sasl.username"),
    ("password", "sasl.password"),
];

/// A key of ours that is a slip or two away from `name`.
pub(super) fn near_miss(name: &str) -> Option<&'static str> {
    let habit = HABITS.iter().find(|(habit, _)| *habit == name).map(|(_, meant)| *meant);
    habit.or_else(|| closest(name, ours(), |known| (known.len() / 6).min(2)))
}

/// The message for a key that no client has.
pub(super) fn unknown(name: &str) -> String {
    let plain = name.to_ascii_lowercase().replace(['_', '-'], ".");
    let known = || ours().chain(foreign::names().filter(|name| !name.ends_with('*')));
    let meant = near_miss(&plain)
        .or_else(|| closest(&plain, known(), |known| known.len().div_ceil(4)))
        // As in `spring.kafka.consumer.group-id`, or `linger`.
        .or_else(|| {
            ours().filter(|key| plain.ends_with(&format!(".{key}"))).max_by_key(|k| k.len())
        })
        .or_else(|| ours().find(|key| key.strip_suffix(".ms") == Some(&plain)))
        .or_else(|| ours().find(|key| sorted_words(key) == sorted_words(&plain)));
    // A line that lost its continuation mark may be part of a password or a private key.
    let looks_like_a_key = name.len() < 100
        && name.contains('.')
        && name.bytes().all(|b| b.is_ascii_lowercase() || b"._-".contains(&b));
    match meant {
        // An option of a JAAS entry looks like this.
        Some(meant) if matches!(name, "username" | "password") => format!(
            "{name:?} is not a setting; did you mean {meant}, or does the line above lack its \\?"
        ),
        Some(meant) => format!("{name:?} is not a setting; did you mean {meant}?"),
        None if looks_like_a_key => format!("{name:?} is not a setting"),
        None => "the key is not a setting; if it continues the line above, end that line with \\"
            .to_owned(),
    }
}

fn ours() -> impl Iterator<Item = &'static str> {
    keys::KEYS.iter().flat_map(keys::Key::names)
}

fn closest(
    name: &str,
    known: impl Iterator<Item = &'static str>,
    slack: impl Fn(&str) -> usize,
) -> Option<&'static str> {
    let close_in_length = known.filter(|key| key.len().abs_diff(name.len()) <= slack(key));
    let scored = close_in_length.map(|key| (strsim::osa_distance(name, key), key));
    scored.filter(|&(distance, key)| distance <= slack(key)).min().map(|(_, key)| key)
}

fn sorted_words(key: &str) -> Vec<&str> {
    let mut words: Vec<_> = key.split('.').collect();
    words.sort_unstable();
    words
}
