//! kcat's format strings.

use std::io::{self, Write};
use std::str::FromStr;

use ottla::consumer::ConsumerRecord;

use super::Decoded;
use crate::text::{Escaped, printable_bytes};

const TOKENS: &str = "sSRkKtpoTh";

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Format(Vec<Part>);

#[derive(Clone, Debug, PartialEq)]
enum Part {
    Literal(Vec<u8>),
    /// One of [`TOKENS`].
    Token(char),
}

/// How keys, values and headers are printed.
#[derive(Clone, Copy)]
pub(super) struct Style {
    pub(super) escape: bool,
    pub(super) show_null: bool,
}

impl FromStr for Format {
    type Err = String;

    fn from_str(mut text: &str) -> Result<Self, String> {
        let mut parts = Vec::new();
        while !text.is_empty() {
            let Some(rest) = text.strip_prefix('%') else {
                let (literal, rest) = text.split_at(text.find('%').unwrap_or(text.len()));
                parts.push(Part::Literal(literal.parse::<Escaped>()?.0));
                text = rest;
                continue;
            };
            parts.push(match rest.chars().next() {
                Some('%') => Part::Literal(b"%".to_vec()),
                Some(token) if TOKENS.contains(token) => Part::Token(token),
                _ => return Err(format!("% must be followed by one of {TOKENS}%")),
            });
            text = &rest[1..];
        }
        Ok(Self(parts))
    }
}

impl Format {
    /// The value, after the key if that has a delimiter.
    pub(super) fn plain(key_delimiter: Option<&Escaped>, delimiter: &Escaped) -> Self {
        let field = |token, after: &Escaped| [Part::Token(token), Part::Literal(after.0.clone())];
        let key = key_delimiter.into_iter().flat_map(|after| field('k', after));
        Self(key.chain(field('s', delimiter)).collect())
    }

    pub(super) fn write(
        &self,
        record: &ConsumerRecord<'_>,
        decoded: &Decoded,
        style: Style,
        out: &mut impl Write,
    ) -> io::Result<()> {
        let len = |bytes: Option<&[u8]>| bytes.map_or(-1, |bytes| bytes.len() as i32);
        let key = decoded.key.as_ref().map(|it| it.get().as_bytes()).or(record.key());
        let value = decoded.value.as_ref().map(|it| it.get().as_bytes()).or(record.value());
        self.0.iter().try_for_each(|part| match part {
            Part::Literal(bytes) => out.write_all(bytes),
            Part::Token('s') => style.write(value, out),
            Part::Token('S') => write!(out, "{}", len(value)),
            Part::Token('R') => style.write(Some(&len(value).to_be_bytes()), out),
            Part::Token('k') => style.write(key, out),
            Part::Token('K') => write!(out, "{}", len(key)),
            Part::Token('t') => out.write_all(record.topic().as_bytes()),
            Part::Token('p') => write!(out, "{}", record.partition()),
            Part::Token('o') => write!(out, "{}", record.offset()),
            Part::Token('T') => write!(out, "{}", record.timestamp()),
            Part::Token(_) => record.headers().enumerate().try_for_each(|(index, header)| {
                out.write_all(if index == 0 { b"" } else { b"," })?;
                style.write(Some(header.key()), out)?;
                out.write_all(b"=")?;
                style.write(header.value().or(Some(b"NULL")), out)
            }),
        })
    }
}

impl Style {
    fn write(self, bytes: Option<&[u8]>, out: &mut impl Write) -> io::Result<()> {
        match bytes {
            Some(bytes) if self.escape => out.write_all(printable_bytes(bytes).as_bytes()),
            Some(bytes) => out.write_all(bytes),
            None => out.write_all(if self.show_null { b"NULL" } else { b"" }),
        }
    }
}

#[test]
fn formats_parse_or_say_why_not() {
    let literal = |bytes: &[u8]| Part::Literal(bytes.to_vec());
    let parts =
        vec![Part::Token('k'), literal(b"\t\xff"), literal(b"%"), literal("é\n".as_bytes())];
    assert_eq!(r"%k\t\xff%%é\n".parse(), Ok(Format(parts)));
    assert!(["%", "%v", "%é", r"\xzz"].iter().all(|text| text.parse::<Format>().is_err()));
}
