//! One profile of `~/.aws/config` and `~/.aws/credentials`.

use std::collections::BTreeMap;
use std::path::Path;

use crate::base::error::{Error, Result};
use crate::base::settings::read_small_file;
use crate::base::text::{self, HAS_INVALID, INVALID};

/// By lower-case key.
pub(super) type Profile = BTreeMap<String, String>;

/// Empty if the file or the profile is not there.
pub(super) fn read(path: &Path, name: &str) -> Result<Profile> {
    match path.is_file() {
        true => parse(&path.display().to_string(), &read_small_file(path)?, name),
        false => Ok(Profile::new()),
    }
}

pub(super) fn parse(file: &str, bytes: &[u8], name: &str) -> Result<Profile> {
    let (text, _) = text::decode(file, bytes)?;
    let (mut profile, mut is_ours) = (Profile::new(), false);
    // Lines that are indented under a key without a value, such as `s3 =`, are that key's own.
    let mut parent_indent = None;
    for (number, line) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r'])) {
        let indent = line.len() - line.trim_start().len();
        let line =
            without_comment(line).trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        if let Some(section) = line.strip_prefix('[').and_then(|rest| rest.split(']').next()) {
            let section = section.trim();
            is_ours = section.strip_prefix("profile ").unwrap_or(section).trim() == name;
            parent_indent = None;
        } else if parent_indent.is_some_and(|parent| indent > parent) {
            continue;
        } else if let Some((key, value)) = line.split_once('=').filter(|_| is_ours) {
            if line.contains(INVALID) {
                return Err(Error::config(format!("{file}, line {number}: it {HAS_INVALID}")));
            }
            let value = value.trim().trim_matches('"');
            parent_indent = value.is_empty().then_some(indent);
            profile.insert(key.trim().to_ascii_lowercase(), value.to_owned());
        }
    }
    profile.retain(|_, value| !value.is_empty());
    Ok(profile)
}

/// A comment starts a line, or follows a blank.
fn without_comment(line: &str) -> &str {
    let mut marks = line.match_indices(['#', ';']).map(|(at, _)| &line[..at]);
    marks.find(|before| before.is_empty() || before.ends_with([' ', '\t'])).unwrap_or(line)
}

#[test]
fn a_profile_is_the_same_however_it_is_saved() {
    let plain = "[other]\nregion=a\n[billing]\naws_access_key_id=K\naws_secret_access_key=s/+=#1\n";
    let expected = parse("it", plain.as_bytes(), "billing").unwrap();
    assert_eq!(Vec::from_iter(expected.values()), ["K", "s/+=#1"]);
    for saved in [
        format!("\u{feff}{}", plain.replace('\n', "\r\n")).into_bytes(),
        plain.replace('\n', " ; note\n# region=b\n  ").into(),
        plain.replace("[billing]", "[ profile  billing ]").replace("id=K", "ID = \"K\"").into(),
        format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        plain.replace("=K\n", "=K\ns3 =\n  region = b\n\n\taws_access_key_id = L\n").into(),
        [b"# caf\xe9\n", plain.as_bytes()].concat(),
    ] {
        assert_eq!(parse("it", &saved, "billing").unwrap(), expected);
    }
}
