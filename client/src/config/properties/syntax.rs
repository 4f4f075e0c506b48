//! The `.properties` format of `java.util.Properties`, as editors and people save it.

pub(super) struct Entry {
    /// Where it starts, from 1.
    pub(super) line: usize,
    pub(super) key: String,
    /// Its lines joined, and its escapes still in place.
    pub(super) value: String,
}

/// The fault completes a sentence about the file.
pub(crate) fn decode_text(bytes: Vec<u8>) -> Result<String, &'static str> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, rest) = bytes.as_chunks();
        let units: Vec<u16> = pairs.iter().map(|&pair| unit(pair)).collect();
        String::from_utf16(&units).ok().filter(|_| rest.is_empty()).ok_or("is damaged UTF-16")
    };
    let text = match bytes[..] {
        [0xff, 0xfe, ..] | [1..=255, 0, 1..=255, 0, ..] => utf16(&bytes, u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=255, 0, 1..=255, ..] => utf16(&bytes, u16::from_be_bytes)?,
        // Java reads and writes these files in Latin-1.
        _ => String::from_utf8(bytes)
            .unwrap_or_else(|bad| bad.as_bytes().iter().map(|&byte| char::from(byte)).collect()),
    };
    if text.contains('\0') { Err("is not a text file") } else { Ok(text) }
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
        while (part.len() - part.trim_end_matches('\\').len()) % 2 == 1 {
            joined.push_str(&part[..part.len() - 1]);
            part = lines.next().map_or("", |(_, next)| next);
        }
        joined.push_str(part);
        let ends_key = |c: char| c == '=' || c == ':' || c.is_whitespace();
        let (key, rest) = joined.split_at(joined.find(ends_key).unwrap_or(joined.len()));
        let rest = rest.trim_start();
        let value = rest.strip_prefix(['=', ':']).unwrap_or(rest).trim();
        entries.push(Entry { line, key: key.to_owned(), value: value.to_owned() });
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
