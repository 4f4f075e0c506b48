//! Where certificates and keys come from, and which format they are in.

use std::fmt;
use std::path::{Path, PathBuf};

use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::pem::Pem;
use crate::base::effective::HIDDEN;
use crate::base::error::{Error, Result};
use crate::base::settings::{read_small_file, require};

/// A system's directory of CAs has under 1 MiB, with its links.
const MAX_DIRECTORY_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub(crate) enum Source {
    File(PathBuf),
    Memory(Vec<u8>),
}

/// Either stands in for the other, since librdkafka and Java differ in which they ask for.
#[derive(Clone, Default)]
pub(crate) struct Passwords {
    pub(crate) store: Option<String>,
    pub(crate) key: Option<String>,
}

/// What a source held at one time. It displays as its name.
#[derive(PartialEq)]
pub(in crate::net) struct File {
    pub(super) name: String,
    pub(super) bytes: Vec<u8>,
}

/// A key, with its chain if it comes from a store.
pub(in crate::net) type Key = (PrivateKeyDer<'static>, Option<Vec<CertificateDer<'static>>>);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    Pem,
    Der,
    Jks,
    Pkcs12,
}

impl Source {
    /// `role` is "the client key" or the like.
    pub(in crate::net) fn read(&self, role: &str) -> Result<File> {
        match self {
            Self::Memory(bytes) => Ok(File { name: role.to_owned(), bytes: bytes.clone() }),
            Self::File(path) if is_pem_text(path) => {
                Err(Error::config(format!("{role} is PEM text, where a path belongs")))
            }
            Self::File(path) => Ok(File {
                name: format!("{role} {}", path.display()),
                bytes: read_small_file(path)?,
            }),
        }
    }

    /// The files in it, if it is a directory. Those that cannot be read are left out.
    pub(super) fn read_directory(&self) -> Result<Option<Vec<File>>> {
        let Self::File(path) = self else { return Ok(None) };
        let Ok(entries) = path.read_dir() else { return Ok(None) };
        let mut paths = Vec::from_iter(entries.flatten().map(|entry| entry.path()));
        paths.sort();
        let (mut files, mut bytes) = (Vec::new(), 0);
        for file in paths.into_iter().filter(|it| it.is_file()) {
            let Ok(file) = Self::File(file).read("the CA") else { continue };
            bytes += file.bytes.len();
            require(bytes <= MAX_DIRECTORY_BYTES, || {
                format!("the directory of CAs {} holds more than 16 MiB", path.display())
            })?;
            files.push(file);
        }
        Ok(Some(files))
    }
}

impl File {
    pub(super) fn format(&self) -> Result<Format> {
        Ok(match self.bytes[..] {
            [0xfe, 0xed, 0xfe, 0xed, ..] => Format::Jks,
            [0xce, 0xce, 0xce, 0xce, ..] => {
                return Err(Error::config(format!(
                    "{self} is a JCEKS store: convert it with `keytool -importkeystore \
                     -srcstoretype JCEKS -deststoretype PKCS12`"
                )));
            }
            // A store that was decoded as text, as Maven's resource filtering does.
            [0xef, 0xbf, 0xbd, ..] | [0x30, 0xef, 0xbf, 0xbd, ..] if self.bytes.contains(&0) => {
                return Err(Error::config(format!("{self} is damaged; copy it again, as binary")));
            }
            [0x30, long @ 0x80..=0x84, ref rest @ ..] => match rest.get(usize::from(long & 7)..) {
                // Its version.
                Some([2, 1, 3, ..]) => Format::Pkcs12,
                _ => Format::Der,
            },
            // An elliptic curve key can be short enough for a length of one byte.
            [0x30, _, 2, 1, 0 | 1, ..] => Format::Der,
            _ => Format::Pem,
        })
    }

    pub(super) fn certificates(
        &self,
        password: Option<&str>,
    ) -> Result<Vec<CertificateDer<'static>>> {
        match self.format()? {
            Format::Pem => Pem::new(self)?.certificates(),
            Format::Der => Ok(vec![self.bytes.clone().into()]),
            store => stores::certificates(self, store, password),
        }
    }

    pub(in crate::net) fn key(&self, passwords: &Passwords) -> Result<Key> {
        let password = passwords.key.as_deref().or(passwords.store.as_deref());
        let der = match self.format()? {
            Format::Pem => match Pem::new(self)?.private_key()? {
                (der, None) => der,
                (der, Some(cipher)) => stores::decrypt(self, &der, &cipher, password)?,
            },
            Format::Der => self.bytes.clone(),
            store => return stores::key(self, store, passwords),
        };
        let not_a_key = |_| Error::config(format!("{self} is not a PKCS #8, PKCS #1 or SEC1 key"));
        Ok((PrivateKeyDer::try_from(der).map_err(not_a_key)?, None))
    }
}

#[cfg(feature = "key-stores")]
use super::stores;

#[cfg(not(feature = "key-stores"))]
mod stores {
    use super::super::pem::Encryption;
    use super::{CertificateDer, File, Format, Key, Passwords, Result};
    use crate::base::settings::needs_feature;

    fn refuse<T>(file: &File, what: &str) -> Result<T> {
        Err(needs_feature(format_args!("{file} is {what}, which"), "key-stores"))
    }

    pub(super) fn certificates<'a>(
        file: &File,
        _: Format,
        _: Option<&str>,
    ) -> Result<Vec<CertificateDer<'a>>> {
        refuse(file, "a PKCS12 or JKS store")
    }

    pub(super) fn key(file: &File, _: Format, _: &Passwords) -> Result<Key> {
        refuse(file, "a PKCS12 or JKS store")
    }

    pub(super) fn decrypt(
        file: &File,
        _: &[u8],
        _: &Encryption,
        _: Option<&str>,
    ) -> Result<Vec<u8>> {
        refuse(file, "encrypted")
    }
}

/// Such a path is a key, and must reach no message.
fn is_pem_text(path: &Path) -> bool {
    path.to_string_lossy().contains("-----BEGIN")
}

impl fmt::Display for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) if !is_pem_text(path) => path.display().fmt(f),
            _ => f.write_str(HIDDEN),
        }
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.to_string())
    }
}
