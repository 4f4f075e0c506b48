//! A file's bytes as text: UTF-8, or UTF-16 with a byte order mark.
//!
//! An invalid byte becomes [`INVALID`] and changes nothing around it. The reader of each format
//! decides whether it matters: not in a comment, but in a key or a value.

use std::path::Path;

use super::error::{Error, Result};
use super::settings::read_small_file;

/// What stands in the text for a byte that is not valid.
pub(crate) const INVALID: char = char::REPLACEMENT_CHARACTER;

/// Completes a sentence about a key, a value or a block. It shows none, as they may be secret.
pub(crate) const HAS_INVALID: &str = "has a byte that is not valid text; save the file as UTF-8";

/// The text, and whether any byte was invalid. `name` starts each message.
pub(crate) fn decode(name: &str, bytes: &[u8]) -> Result<(String, bool)> {
    let (text, encoding, has_invalid) = encoding_rs::UTF_8.decode(bytes);
    let fault = if text.contains('\0') {
        "is not a text file, or is UTF-16 with no byte order mark"
    } else if encoding != encoding_rs::UTF_8 && bytes.len() % 2 == 1 {
        // From the odd byte on, line breaks are lost too, so a comment would hide the rest.
        "is UTF-16 with a byte too many or too few"
    } else {
        return Ok((text.into_owned(), has_invalid));
    };
    Err(Error::config(format!("{name} {fault}; save it as UTF-8")))
}

/// A file that holds one token, without the blanks around it.
pub(crate) fn read_token(path: &Path) -> Result<String> {
    let name = path.display().to_string();
    let (token, _) = decode(&name, &read_small_file(path)?)?;
    require_valid(&name, &token, &token, "the token")?;
    Ok(token.trim().to_owned())
}

/// Fails if `part`, which is cut from `text` and holds only ASCII when sound, has an invalid byte.
pub(crate) fn require_valid(name: &str, text: &str, part: &str, what: &str) -> Result<()> {
    let Some(within) = part.find(INVALID) else { return Ok(()) };
    let before = &text[..text.find(part).map_or(0, |start| start + within)];
    let line = before.matches('\n').count() + 1;
    Err(Error::config(format!("{name}, line {line}: {what} {HAS_INVALID}")))
}
