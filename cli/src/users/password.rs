//! Reading a new password from a file, a pipe or the keyboard. No message shows any of it.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// It keeps a wrong path from filling memory.
const MAX_BYTES: u64 = 16 << 10;

pub(super) fn read(file: Option<&Path>) -> Result<String> {
    if let Some(path) = file {
        let read = File::open(path).map_err(Into::into).and_then(only_line);
        // Without the path, which may be a password that was given in its place.
        return read.context("cannot read the password from --password-file");
    }
    if !io::stdin().is_terminal() {
        return only_line(io::stdin()).context("cannot read the password from standard input");
    }
    let ask = |prompt| rpassword::prompt_password(prompt).context("cannot ask for the password");
    let password = ask("New password: ")?;
    ensure!(ask("Once more: ")? == password, "the passwords differ");
    Ok(password)
}

/// Blanks belong to the password. A byte order mark and line breaks at the end do not.
fn only_line(source: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    source.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "it is larger than 16 KiB");
    let (text, _, has_invalid) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!has_invalid && !text.contains('\0'), "it is not text; save it as UTF-8");
    let line = text.trim_end_matches(['\r', '\n']);
    ensure!(!line.is_empty(), "it is empty");
    ensure!(!line.contains(['\r', '\n']), "it has more than one line");
    Ok(line.to_owned())
}

#[test]
fn a_password_reads_the_same_however_it_was_saved() {
    let saved: [&[u8]; 4] = [
        b" p\xc3\xa9",
        b" p\xc3\xa9\n",
        b"\xef\xbb\xbf p\xc3\xa9\r\n",
        b"\xff\xfe \0p\0\xe9\0\r\0\n\0",
    ];
    for bytes in saved {
        assert_eq!(only_line(bytes).unwrap(), " pé");
    }
}
