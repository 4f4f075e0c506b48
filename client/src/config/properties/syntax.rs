//! The `.properties` format of `java.util.Properties`, as editors and people save it.

use crate::base::text::INVALID;

pub(super) struct Entry {
    /// Where it starts, from 1.
    pub(super) line: usize,
    pub(super) key: String,
    /// Its lines joined, and its escapes still in place.
    pub(super) value: String,
    /// The first of its lines that holds [`INVALID`].
    pub(super) invalid_line: Option<usize>,
}

pub(super) fn entries(text: &str) -> Vec<Entry> {
    let text = text.replace("\r\r\n", "\n").replace("\r\n", "\n");
    // Files that were joined have a byte order mark in the middle, and old ones end in Ctrl-Z.
    let is_blank = |c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}' | '\x1a');
    let mut lines = (1..).zip(text.split(['\n', '\r']).map(|line| line.trim_matches(is_blank)));
    let mut entries = Vec::new();
    while let Some((line, first)) = lines.next() {
        if first.is_empty() || first.starts_with(['#', '!']) {
            continue;
        }
        let (mut joined, mut part) = (String::new(), first);
        let mut invalid_line = first.contains(INVALID).then_some(line);
        while (part.len() - part.trim_end_matches('\\').len()) % 2 == 1 {
            joined.push_str(&part[..part.len() - 1]);
            let (number, next) = lines.next().unwrap_or_default();
            invalid_line = invalid_line.or(next.contains(INVALID).then_some(number));
            part = next;
        }
        joined.push_str(part);
        let ends_key = |c: char| c == '=' || c == ':' || c.is_whitespace();
        let (key, rest) = joined.split_at(joined.find(ends_key).unwrap_or(joined.len()));
        let rest = rest.trim_start();
        let value = rest.strip_prefix(['=', ':']).unwrap_or(rest).trim();
        entries.push(Entry { line, key: key.to_owned(), value: value.to_owned(), invalid_line });
    }
    entries
}

/// The fault completes a sentence about the key.
pub(super) fn unescape(value: &str) -> Result<String, &'static str> {
    const BAD_ESCAPE: &str = "has a bad \\u escape; write a backslash as \\\\";
    // Escapes name UTF-16 units, so one character may take two of them.
    let mut units = Vec::with_capacity(value.len());
    let mut rest = value.encode_utf16();
    while let Some(unit) = rest.next() {
        if unit != u16::from(b'\\') {
            units.push(unit);
            continue;
        }
        let Some(escaped) = rest.next() else { break };
        units.push(match u8::try_from(escaped) {
            Ok(b't') => 0x09,
            Ok(b'n') => 0x0a,
            Ok(b'f') => 0x0c,
            Ok(b'r') => 0x0d,
            Ok(b'u') => (0..4)
                .try_fold(0, |sum, _| {
                    Some(sum * 16 + char::from_u32(rest.next()?.into())?.to_digit(16)? as u16)
                })
                .ok_or(BAD_ESCAPE)?,
            _ => escaped,
        });
    }
    String::from_utf16(&units).map_err(|_| BAD_ESCAPE)
}
