//! Text files as editors save them.

use anyhow::{Context, Result, ensure};

pub(crate) const UTF8_BOM: &[u8] = b"\xef\xbb\xbf";

/// Decodes UTF-8, or UTF-16 with a byte order mark.
pub(crate) fn decode(bytes: &[u8]) -> Result<String> {
    let unit: fn([u8; 2]) -> u16 = match bytes {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => {
            let text = str::from_utf8(bytes.strip_prefix(UTF8_BOM).unwrap_or(bytes)).ok();
            let text = text.filter(|text| !text.contains('\0'));
            return Ok(text.context("it is not UTF-8; save it in that encoding")?.to_owned());
        }
    };
    let (units, rest) = bytes[2..].as_chunks();
    ensure!(rest.is_empty(), "it is UTF-16 that ends within a character");
    Ok(String::from_utf16(&Vec::from_iter(units.iter().copied().map(unit)))?)
}
