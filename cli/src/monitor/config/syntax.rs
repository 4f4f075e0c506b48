//! From a file's bytes to TOML values. No message quotes a line, since it may hold a password.

use anyhow::{Result, anyhow, bail, ensure};
use encoding_rs::UTF_8;
use serde::de::DeserializeOwned;
use toml_parser::Source;
use toml_parser::lexer::TokenKind;

/// Reads UTF-8, or UTF-16 with a byte order mark. An invalid byte is harmless only in a comment.
pub(super) fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let (text, encoding, has_invalid) = UTF_8.decode(bytes);
    ensure!(
        !text.contains('\0'),
        "it is not a text file, or is UTF-16 with no byte order mark; save it as UTF-8"
    );
    // From the odd byte on, line breaks are lost too, so a comment would hide the rest.
    ensure!(
        encoding == UTF_8 || bytes.len().is_multiple_of(2),
        "it is UTF-16 with a byte too many or too few; save it as UTF-8"
    );
    let line = |at: usize| text.as_bytes()[..at].split(|&byte| byte == b'\n').count();
    if has_invalid && let Some(line) = first_invalid_outside_comments(&text).map(line) {
        bail!("line {line} has a byte that is not valid text; save the file as UTF-8");
    }
    toml::from_str(&text).map_err(|error| {
        let line = line(error.span().map_or(0, |span| span.start));
        // serde quotes a string that stands where a table belongs, and that may be a secret URL.
        let misplaced = error.message().strip_prefix("invalid type: string");
        match misplaced.and_then(|rest| rest.rsplit_once(", expected ")) {
            Some((_, wanted)) if wanted.starts_with("struct") => {
                anyhow!("line {line}: expected a table, not a string")
            }
            Some((_, wanted)) => anyhow!("line {line}: expected {}, not a string", wanted.trim()),
            None => anyhow!("line {line}: {}", error.message().trim()),
        }
    })
}

fn first_invalid_outside_comments(text: &str) -> Option<usize> {
    let tokens = Source::new(text).lex().filter(|token| token.kind() != TokenKind::Comment);
    tokens.map(|token| token.span()).find_map(|span| {
        Some(span.start() + text[span.start()..span.end()].find(char::REPLACEMENT_CHARACTER)?)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stray_byte_in_a_comment_changes_no_value() {
        let bytes = [b"# \xe9\n", "a = 'pä#ss' # ".as_bytes(), b"\xf0\r\nb = 1"].concat();
        let table: toml::Table = parse(&bytes).unwrap();
        assert_eq!((table["a"].as_str(), table["b"].as_integer()), (Some("pä#ss"), Some(1)));
    }

    #[test]
    fn what_is_not_text_is_named_and_no_secret_is() {
        for (bytes, cause) in [
            (&b"# \xe9\na = 'hunter2#\xe9'"[..], "line 2 has a byte"),
            (b"a = '''\nhunter2\n# \xe9'''", "line 3 has a byte"),
            (b"hunter2\xe9 = 1", "line 1 has a byte"),
            (b"a\0=\x001\0", "no byte order mark"),
            (b"\xff\xfe#\0x\n\0a\0", "a byte too many"),
        ] {
            let error = parse::<toml::Table>(bytes).unwrap_err().to_string();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
        }
    }
}
