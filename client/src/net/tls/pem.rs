//! Reading PEM. rustls's reader needs the line breaks, which settings and variables lose.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use tokio_rustls::rustls::pki_types::CertificateDer;

use super::source::File;
use crate::base::error::{Error, Result};
use crate::base::settings::require;
use crate::base::text;

pub(super) struct Pem<'a> {
    file: &'a File,
    text: String,
}

#[cfg_attr(not(feature = "key-stores"), expect(dead_code, reason = "nothing can decrypt"))]
pub(super) enum Encryption {
    /// The key's bytes say how.
    Pkcs8,
    /// OpenSSL's older form: a `DEK-Info` header has the cipher's name and the IV.
    Header(String, Vec<u8>),
}

impl<'a> Pem<'a> {
    pub(super) fn new(file: &'a File) -> Result<Self> {
        Ok(Self { text: text::decode(&file.name, &file.bytes)?.0, file })
    }

    pub(super) fn certificates(&self) -> Result<Vec<CertificateDer<'static>>> {
        let blocks = self.blocks().filter(|(label, _)| *label == "CERTIFICATE");
        let decode = |(_, body)| Ok(self.decode(&self.bare(body)?)?.into());
        let all: Vec<_> = blocks.map(decode).collect::<Result<_>>()?;
        require(!all.is_empty(), || {
            format!("{} has no -----BEGIN CERTIFICATE----- block", self.file)
        })?;
        Ok(all)
    }

    pub(super) fn private_key(&self) -> Result<(Vec<u8>, Option<Encryption>)> {
        let (label, body) = (self.blocks().find(|(label, _)| label.ends_with("PRIVATE KEY")))
            .ok_or_else(|| Error::config(format!("{} has no PRIVATE KEY block", self.file)))?;
        let bare = self.bare(body)?;
        let Some((_, header)) = bare.split_once("DEK-Info:") else {
            let encryption = label.starts_with("ENCRYPTED").then_some(Encryption::Pkcs8);
            return Ok((self.decode(&bare)?, encryption));
        };
        // With the line breaks gone, only its length tells where the IV ends.
        let parts = header.split_once(',').and_then(|(cipher, rest)| {
            let (iv, rest) =
                rest.split_at_checked(if cipher.starts_with("AES") { 32 } else { 16 })?;
            let bytes = u128::from_str_radix(iv, 16).ok()?.to_be_bytes();
            Some((Encryption::Header(cipher.to_owned(), bytes[16 - iv.len() / 2..].into()), rest))
        });
        let (encryption, rest) = parts.ok_or_else(|| self.damaged())?;
        Ok((self.decode(rest)?, Some(encryption)))
    }

    /// Each block's label, and its body unless that has no end.
    fn blocks(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        self.text.split("-----BEGIN ").skip(1).filter_map(|block| {
            let (label, rest) = block.split_once("-----")?;
            Some((label, rest.split_once("-----END ").map(|(body, _)| body)))
        })
    }

    fn bare(&self, body: Option<&str>) -> Result<String> {
        let body = body.ok_or_else(|| self.damaged())?;
        text::require_valid(&self.file.name, &self.text, body, "a block")?;
        // A variable that was set without a shell holds its line breaks as `\n`.
        let body = body.replace("\\n", "").replace("\\r", "");
        Ok(body.replace(|c: char| c.is_whitespace() || c == '\\', ""))
    }

    fn decode(&self, bare: &str) -> Result<Vec<u8>> {
        BASE64.decode(bare).map_err(|_| self.damaged())
    }

    fn damaged(&self) -> Error {
        Error::config(format!("{} has a damaged or unfinished block", self.file))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pem(bytes: impl Into<Vec<u8>>) -> File {
        File { name: "it".to_owned(), bytes: bytes.into() }
    }

    #[test]
    fn line_breaks_may_be_anything_or_nothing() {
        for gap in ["\n", "\r\n", " ", "", "\\n", " \\ "] {
            let block =
                ["-----BEGIN CERTIFICATE-----", "AQID", "BA==", "-----END CERTIFICATE-----"];
            let text = format!("Bag Attributes\n{0}{gap}{0}", block.join(gap));
            let certificates = pem(text).certificates(None).unwrap();
            assert_eq!(certificates, vec![CertificateDer::from(vec![1, 2, 3, 4]); 2], "{gap:?}");
        }
    }

    #[test]
    fn an_invalid_byte_matters_only_inside_a_block() {
        let read = |body: &[u8]| {
            let start = b"subject=Z\xfcrich\n-----BEGIN CERTIFICATE-----\n";
            pem([start, body, b"\n-----END CERTIFICATE-----\n"].concat()).certificates(None)
        };
        assert_eq!(read(b"AQID").unwrap(), [CertificateDer::from(vec![1, 2, 3])]);
        let refusal = read(b"AQID\nAQ\xfcID").unwrap_err().to_string();
        assert_eq!(refusal, format!("it, line 4: a block {}", text::HAS_INVALID));
    }

    #[test]
    fn what_cannot_be_read_is_named() {
        let key = |bytes: &[u8]| pem(bytes).key(&Default::default()).unwrap_err().to_string();
        assert!(key(b"-----BEGIN PRIVATE KEY-----AQID").contains("unfinished"));
        assert!(key(b"hello").contains("no PRIVATE KEY"));
        assert!(key(&[0xce; 8]).contains("JCEKS"));
    }
}
