//! Turning values into text for people, and back.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt::{Display, Write};
use std::time::{Duration, SystemTime};

use base64::Engine;
use regex_lite::Regex;

/// The last millisecond of the year 9999.
const LAST_DATE: u64 = 253_402_300_799_999;
/// A message names this many of a list, and counts the rest.
pub(crate) const MOST_NAMED: usize = 5;

/// Keeps the first of each name that was typed more than once.
pub(crate) fn drop_repeats(names: &mut Vec<String>) {
    let mut seen = HashSet::new();
    names.retain(|name| seen.insert(name.clone()));
}

/// Whether a character could steer a terminal or reorder what it shows.
fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A regular expression that matches only whole names.
pub(crate) fn whole_name(pattern: &str) -> Result<Regex, regex_lite::Error> {
    // Compiled alone first, so that it cannot close the group that anchors it.
    Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?s:{pattern})$")))
}

/// The text on one line, with nothing in it that a terminal would act on.
pub(crate) fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut shown = String::new();
    for c in text.chars() {
        match c {
            _ if !is_unsafe(c) => shown.push(c),
            '\n' | '\r' | '\t' | '\u{80}'.. => shown.extend(c.escape_default()),
            _ => shown.push_str(&format!("\\x{:02x}", c as u8)),
        }
    }
    shown.into()
}

/// [`printable`] for bytes, of which those that are not UTF-8 show as `\xNN`.
pub(crate) fn printable_bytes(bytes: &[u8]) -> String {
    let mut shown = String::new();
    for chunk in bytes.utf8_chunks() {
        let _ = write!(shown, "{}{}", printable(chunk.valid()), chunk.invalid().escape_ascii());
    }
    shown
}

pub(crate) fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

pub(crate) fn join(items: impl IntoIterator<Item = impl Display>, between: &str) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(between)
}

/// Such as `1,234,567`.
pub(crate) fn count(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// Such as `1 record` or `1,200 records`.
pub(crate) fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// The two largest units, such as `3m 20s`.
pub(crate) fn span(duration: Duration) -> String {
    match duration.as_secs() {
        s @ ..60 => format!("{s}s"),
        s @ ..3600 => format!("{}m {}s", s / 60, s % 60),
        s @ ..86_400 => format!("{}h {}m", s / 3600, s / 60 % 60),
        s => format!("{}d {}h", s / 86_400, s / 3600 % 24),
    }
}

/// A topic's id as Kafka's tools print it.
pub(crate) fn uuid(id: [u8; 16]) -> String {
    base64::prelude::BASE64_URL_SAFE_NO_PAD.encode(id)
}

pub(crate) fn now_millis() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64
}

/// RFC 3339 in UTC, or the bare number if that has no such date.
pub(crate) fn date(millis: i64) -> String {
    match u64::try_from(millis) {
        Ok(millis @ ..=LAST_DATE) => {
            let time = SystemTime::UNIX_EPOCH + Duration::from_millis(millis);
            humantime::format_rfc3339_millis(time).to_string()
        }
        _ => millis.to_string(),
    }
}

/// As milliseconds these are before 1974, so they would mean the start of every log.
pub(crate) const SECONDS_OR_DATES: std::ops::Range<u64> = 10_000_000..100_000_000_000;

/// Takes milliseconds since the Unix epoch, a time in UTC or with an offset, or a time span before now.
pub(crate) fn parse_time(text: &str) -> Result<i64, String> {
    if text.parse::<u64>().is_ok_and(|it| SECONDS_OR_DATES.contains(&it)) {
        return Err("that looks like seconds or a date; give milliseconds, or a time such as \
                    2026-01-31T09:00:00Z"
            .to_owned());
    }
    let since_epoch = |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).ok();
    let millis = (text.parse::<u64>().ok().map(Duration::from_millis))
        .or_else(|| since_epoch(text.parse::<jiff::Timestamp>().ok()?.into()))
        .or_else(|| since_epoch(humantime::parse_rfc3339_weak(text).ok()?))
        .or_else(|| {
            let ago = humantime::parse_duration(text.strip_prefix('-').unwrap_or(text)).ok()?;
            Some(SystemTime::UNIX_EPOCH.elapsed().ok()?.saturating_sub(ago))
        });
    millis.and_then(|it| it.as_millis().try_into().ok()).ok_or_else(|| {
        "expected milliseconds since 1970, a time such as 2026-01-31T09:00:00Z or \
         2026-01-31T10:00+01:00, or an age such as 30m"
            .to_owned()
    })
}

/// Takes seconds, or a span with units such as `5m`, of up to a year.
pub(crate) fn parse_seconds(text: &str) -> Result<Duration, String> {
    let duration = match text.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text.trim()).ok(),
    };
    duration.filter(|it| it.as_secs() <= 366 * 86_400).ok_or_else(|| {
        format!("{text:?} is not a number of seconds or a span such as \"5m\", of up to a year")
    })
}

/// [`parse_seconds`] for the time between two polls.
pub(crate) fn parse_interval(text: &str) -> Result<Duration, String> {
    let interval = Some(parse_seconds(text)?).filter(|it| it.as_millis() >= 100);
    interval.ok_or_else(|| "the shortest interval is 0.1 seconds".to_owned())
}

/// Bytes from the command line, in which `\n`, `\r`, `\t`, `\0`, `\\` and `\xNN` are escapes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Escaped(pub(crate) Vec<u8>);

impl std::str::FromStr for Escaped {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (mut bytes, mut rest) = (Vec::new(), text.as_bytes());
        let digit = |byte: u8| char::from(byte).to_digit(16).ok_or(r"\x needs two hex digits");
        while let Some(&first) = rest.first() {
            let (byte, used) = match *rest {
                [b'\\', b'n', ..] => (b'\n', 2),
                [b'\\', b'r', ..] => (b'\r', 2),
                [b'\\', b't', ..] => (b'\t', 2),
                [b'\\', b'0', ..] => (0, 2),
                [b'\\', b'\\', ..] => (b'\\', 2),
                [b'\\', b'x', high, low, ..] => ((digit(high)? * 16 + digit(low)?) as u8, 4),
                _ => (first, 1),
            };
            bytes.push(byte);
            rest = &rest[used..];
        }
        if bytes.is_empty() { Err("it is empty") } else { Ok(Self(bytes)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_steers_a_terminal_gets_through() {
        assert_eq!(printable("é\x1b[2J\n\u{9b}\u{202e}"), r"é\x1b[2J\n\u{9b}\u{202e}");
        assert_eq!(printable_bytes(b"a\0\xff\xc3\xa9"), r"a\x00\xffé");
    }

    #[test]
    fn times_parse_in_each_form() {
        assert_eq!(parse_time("1700000000000"), Ok(1_700_000_000_000));
        assert_eq!(parse_time("2023-11-14T22:13:20Z"), Ok(1_700_000_000_000));
        assert!((now_millis() - 1_800_000 - parse_time("30m").unwrap()).abs() < 60_000);
        for same in ["2023-11-15T00:13:20+02:00", "2023-11-14 16:43:20-0530", "2023-11-14 22:13:20"]
        {
            assert_eq!(parse_time(same), Ok(1_700_000_000_000), "{same}");
        }
        for bad in ["2023-11-14T22:13:20+2", "-5", "1700000000", "20231114"] {
            assert!(parse_time(bad).is_err(), "{bad}");
        }
        assert_eq!(date(1_700_000_000_000), "2023-11-14T22:13:20.000Z");
        assert_eq!(date(i64::MAX), i64::MAX.to_string());
    }

    #[test]
    fn spans_out_of_range_are_refused() {
        assert_eq!(parse_seconds("1m 30s"), parse_seconds("90"));
        assert!(["-1", "nan", "inf", "1e30", "9y", ""].iter().all(|it| parse_seconds(it).is_err()));
    }
}
