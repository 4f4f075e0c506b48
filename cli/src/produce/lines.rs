//! Cutting standard input into lines as it arrives.

use std::io::{self, Read};

use anyhow::{Result, bail, ensure};
use encoding_rs::{Encoding, UTF_8};
use memchr::memmem::Finder;
use tokio::sync::mpsc;

const CHUNK_BYTES: usize = 64 << 10;
const MAX_UTF16_BYTES: u64 = 256 << 20;

/// Reads on a thread, so that a signal or a failed record is noticed while the input is quiet.
pub(super) fn read_stdin(raw: bool) -> mpsc::Receiver<Result<Vec<u8>>> {
    let (sender, receiver) = mpsc::channel(4);
    std::thread::spawn(move || {
        let mut is_text_start = !raw;
        while let Some(chunk) = read_chunk(std::mem::take(&mut is_text_start)).transpose() {
            let failed = chunk.is_err();
            if sender.blocking_send(chunk).is_err() || failed {
                break;
            }
        }
    });
    receiver
}

fn read_chunk(is_text_start: bool) -> Result<Option<Vec<u8>>> {
    let mut chunk = vec![0; CHUNK_BYTES];
    let len = io::stdin().read(&mut chunk)?;
    chunk.truncate(len);
    match Encoding::for_bom(&chunk).filter(|_| is_text_start) {
        Some((encoding, mark)) if encoding == UTF_8 => drop(chunk.drain(..mark)),
        Some(_) => {
            io::stdin().take(MAX_UTF16_BYTES).read_to_end(&mut chunk)?;
            ensure!((chunk.len() as u64) < MAX_UTF16_BYTES, "it is UTF-16 of over 256 MiB");
            chunk = from_utf16(&chunk)?;
        }
        None => {}
    }
    Ok((len > 0).then_some(chunk))
}

/// `bytes` start with a byte order mark. No record may get a stand-in for an invalid character.
fn from_utf16(bytes: &[u8]) -> Result<Vec<u8>> {
    let (text, _, has_invalid) = UTF_8.decode(bytes);
    if has_invalid {
        let sound = text.split('\n').take_while(|line| !line.contains(char::REPLACEMENT_CHARACTER));
        bail!("line {} is not valid UTF-16; --raw takes the bytes as they are", sound.count() + 1);
    }
    Ok(text.into_owned().into_bytes())
}

pub(super) struct Lines {
    delimiter: Finder<'static>,
    strip_cr: bool,
    buffer: Vec<u8>,
    /// Where the next line starts.
    start: usize,
    /// No delimiter starts between `start` and here.
    searched: usize,
    /// The number of the line last returned.
    number: u64,
}

impl Lines {
    pub(super) fn new(delimiter: &[u8], raw: bool) -> Self {
        Self {
            strip_cr: !raw && delimiter == b"\n",
            delimiter: Finder::new(delimiter).into_owned(),
            buffer: Vec::new(),
            start: 0,
            searched: 0,
            number: 0,
        }
    }

    /// Fails if the unfinished line is already longer than `limit`.
    pub(super) fn push(&mut self, chunk: &[u8], limit: usize) -> Result<()> {
        self.buffer.drain(..self.start);
        (self.start, self.searched) = (0, self.searched - self.start);
        let line = self.number + 1;
        ensure!(self.buffer.len() <= limit, "line {line} is far longer than max.request.size");
        self.buffer.extend_from_slice(chunk);
        Ok(())
    }

    /// Whether bytes are left that no line has returned.
    pub(super) fn has_rest(&self) -> bool {
        self.start < self.buffer.len()
    }

    /// The next whole line and its number. At the end of the input, a line needs no delimiter.
    pub(super) fn next(&mut self, at_end: bool) -> Option<(u64, &[u8])> {
        let (len, width) = (self.buffer.len(), self.delimiter.needle().len());
        let (end, next) = match self.delimiter.find(&self.buffer[self.searched..]) {
            Some(at) => (self.searched + at, self.searched + at + width),
            None if at_end && self.start < len => (len, len),
            None => {
                self.searched = len.saturating_sub(width - 1).max(self.start);
                return None;
            }
        };
        let line = &self.buffer[self.start..end];
        (self.start, self.searched, self.number) = (next, next, self.number + 1);
        Some((self.number, line.strip_suffix(b"\r").filter(|_| self.strip_cr).unwrap_or(line)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(input: &str, delimiter: &str, raw: bool, chunk: usize) -> Vec<String> {
        let (mut lines, mut found) = (Lines::new(delimiter.as_bytes(), raw), Vec::new());
        for chunk in input.as_bytes().chunks(chunk).chain([&[][..]]) {
            lines.push(chunk, 100).unwrap();
            while let Some((_, line)) = lines.next(chunk.is_empty()) {
                found.push(String::from_utf8(line.to_vec()).unwrap());
            }
        }
        found
    }

    #[test]
    fn damaged_utf16_is_refused_and_never_patched() {
        assert_eq!(from_utf16(b"\xfe\xff\0\xe9\xff\xfd").unwrap(), "é\u{fffd}".as_bytes());
        for damaged in [&b"\xff\xfea\0\n\0\0\xd8b\0"[..], b"\xff\xfea\0\n\0b"] {
            assert!(from_utf16(damaged).unwrap_err().to_string().starts_with("line 2 "));
        }
    }

    #[test]
    fn lines_are_the_same_wherever_reads_end() {
        for chunk in 1..12 {
            assert_eq!(split("a\r\n\nb\rc\nd", "\n", false, chunk), ["a", "", "b\rc", "d"]);
            assert_eq!(split("a\r\nb\n", "\n", true, chunk), ["a\r", "b"]);
            assert_eq!(split("a-->b--c-->", "-->", false, chunk), ["a", "b--c"]);
        }
    }
}
