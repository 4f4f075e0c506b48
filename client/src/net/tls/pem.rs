//! Reading PEM. rustls's reader needs the line breaks, which settings and variables lose.

use std::fmt;
use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::base::error::{Error, Result};
use crate::base::settings::{read_small_file, require};
use crate::base::text;
use crate::net::STORES;

#[derive(Clone)]
pub(crate) enum Source {
    File(PathBuf),
    Memory(Vec<u8>),
}

impl Source {
    /// `role` is "the client key" or the like.
    pub(super) fn read(&self, role: &str) -> Result<Pem> {
        let (name, bytes) = match self {
            Self::Memory(bytes) => (role.to_owned(), bytes.clone()),
            // Such a path is a key, and must reach no message.
            Self::File(path) if path.to_string_lossy().contains("-----BEGIN") => {
                return Err(Error::config(format!("{role} is PEM text, where a path belongs")));
            }
            Self::File(path) => (format!("{role} {}", path.display()), read_small_file(path)?),
        };
        match bytes[..] {
            [0xfe, 0xed, 0xfe, 0xed, ..] | [0x30, 0x80..=0x84, ..] => Err(Error::config(format!(
                "{name} is not PEM. Convert DER with `openssl x509 -inform der`. {STORES}"
            ))),
            _ => Ok(Pem { text: text::decode(&name, &bytes)?.0, name }),
        }
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) if !path.to_string_lossy().contains("-----BEGIN") => path.fmt(f),
            _ => f.write_str("<hidden>"),
        }
    }
}

/// It displays as its name.
#[derive(PartialEq)]
pub(super) struct Pem {
    name: String,
    text: String,
}

impl Pem {
    pub(super) fn certificates(&self) -> Result<Vec<CertificateDer<'static>>> {
        let blocks = self.blocks().filter(|(label, _)| *label == "CERTIFICATE");
        let all: Vec<_> =
            blocks.map(|(_, body)| Ok(self.decode(body)?.into())).collect::<Result<_>>()?;
        require(!all.is_empty(), || format!("{self} has no -----BEGIN CERTIFICATE----- block"))?;
        Ok(all)
    }

    pub(super) fn private_key(&self) -> Result<PrivateKeyDer<'static>> {
        let (label, body) = (self.blocks().find(|(label, _)| label.ends_with("PRIVATE KEY")))
            .ok_or_else(|| Error::config(format!("{self} has no PRIVATE KEY block")))?;
        let is_encrypted =
            label.starts_with("ENCRYPTED") || body.is_some_and(|b| b.contains("DEK-"));
        require(!is_encrypted, || {
            format!("{self} is encrypted: decrypt it with `openssl pkey -in FILE -out plain.key`")
        })?;
        PrivateKeyDer::try_from(self.decode(body)?)
            .map_err(|_| Error::config(format!("{self} is not a PKCS #8, PKCS #1 or SEC1 key")))
    }

    /// Each block's label, and its body unless that has no end.
    fn blocks(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        self.text.split("-----BEGIN ").skip(1).filter_map(|block| {
            let (label, rest) = block.split_once("-----")?;
            Some((label, rest.split_once("-----END ").map(|(body, _)| body)))
        })
    }

    fn decode(&self, body: Option<&str>) -> Result<Vec<u8>> {
        text::require_valid(&self.name, &self.text, body.unwrap_or_default(), "a block")?;
        let bare = body.map(|body| {
            // A variable that was set without a shell holds its line breaks as `\n`.
            let body = body.replace("\\n", "").replace("\\r", "");
            body.replace(|c: char| c.is_whitespace() || c == '\\', "")
        });
        let decoded = bare.and_then(|bare| BASE64.decode(bare).ok());
        decoded.ok_or_else(|| Error::config(format!("{self} has a damaged or unfinished block")))
    }
}

impl fmt::Display for Pem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pem(bytes: impl Into<Vec<u8>>) -> Result<Pem> {
        Source::Memory(bytes.into()).read("it")
    }

    #[test]
    fn line_breaks_may_be_anything_or_nothing() {
        for gap in ["\n", "\r\n", " ", "", "\\n", " \\ "] {
            let block =
                ["-----BEGIN CERTIFICATE-----", "AQID", "BA==", "-----END CERTIFICATE-----"];
            let text = format!("Bag Attributes\n{0}{gap}{0}", block.join(gap));
            let certificates = pem(text).unwrap().certificates().unwrap();
            assert_eq!(certificates, vec![CertificateDer::from(vec![1, 2, 3, 4]); 2], "{gap:?}");
        }
    }

    #[test]
    fn an_invalid_byte_matters_only_inside_a_block() {
        let read = |body: &[u8]| {
            let start = b"subject=Z\xfcrich\n-----BEGIN CERTIFICATE-----\n";
            pem([start, body, b"\n-----END CERTIFICATE-----\n"].concat())?.certificates()
        };
        assert_eq!(read(b"AQID").unwrap(), [CertificateDer::from(vec![1, 2, 3])]);
        let refusal = read(b"AQID\nAQ\xfcID").unwrap_err().to_string();
        assert_eq!(refusal, format!("it, line 4: a block {}", text::HAS_INVALID));
    }

    #[test]
    fn what_cannot_be_read_is_named() {
        let key = |text: &str| pem(text).unwrap().private_key().unwrap_err().to_string();
        assert!(key("-----BEGIN ENCRYPTED PRIVATE KEY-----").contains("openssl pkey"));
        assert!(key("-----BEGIN PRIVATE KEY-----AQID").contains("unfinished"));
        assert!(key("hello").contains("no PRIVATE KEY"));
        for store in [[0xfe, 0xed, 0xfe, 0xed], [0x30, 0x82, 4, 1]] {
            assert!(pem(store).err().unwrap().to_string().contains("openssl pkcs12"));
        }
    }
}
