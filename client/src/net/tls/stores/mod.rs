//! Files that take a password: `jks` and `pkcs12` stores, and `encrypted` PEM keys.

mod encrypted;
#[cfg(any(test, fuzzing))]
mod hostile;
mod jks;
mod pkcs12;

use ::pkcs12::cms::cert::x509::Certificate;
use ::pkcs12::safe_bag::PrivateKeyInfo;
use pkcs5::ObjectIdentifier;
use pkcs5::der::asn1::OctetString;
use pkcs5::der::{self, Any, Decode, Encode, Tag, TagNumber};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};

use super::pem::Encryption;
use super::source::{File, Format, Key, Passwords};
use crate::base::error::{Error, Result};

/// For one derivation of a key. Tools use 2,048 to 600,000.
const MAX_ITERATIONS: u32 = 1_000_000;
const EC_KEY: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.10045.2.1");

type Chain = Vec<CertificateDer<'static>>;

/// A store's private keys. A client shows one.
struct Keys {
    count: usize,
    /// In PKCS #8, with its chain.
    first: Option<(Vec<u8>, Chain)>,
}

enum Fault {
    Damaged,
    /// With the key that names it, and whether it is set.
    Password(&'static str, bool),
    TooMuchWork,
    Cipher,
}

pub(super) fn certificates(file: &File, format: Format, password: Option<&str>) -> Result<Chain> {
    let found = match format {
        Format::Jks => jks::trusted(&file.bytes, password),
        _ => pkcs12::trusted(&file.bytes, password),
    };
    found.map_err(|fault| fault.about(file))
}

pub(super) fn key(file: &File, format: Format, passwords: &Passwords) -> Result<Key> {
    let found = match format {
        Format::Jks => jks::keys(&file.bytes, passwords),
        _ => pkcs12::keys(&file.bytes, passwords),
    };
    let Keys { count, first } = found.map_err(|fault| fault.about(file))?;
    let no_key = || Error::config(format!("{file} has no private key: is it the trust store?"));
    let (key, chain) = first.ok_or_else(no_key)?;
    if count > 1 {
        tracing::warn!(
            target: "ottla::settings",
            "{file} has {count} private keys, and the first is used"
        );
    }
    Ok((PrivatePkcs8KeyDer::from(key).into(), Some(chain)))
}

pub(super) fn decrypt(
    file: &File,
    der: &[u8],
    encryption: &Encryption,
    password: Option<&str>,
) -> Result<Vec<u8>> {
    encrypted::open(der, encryption, password).map_err(|fault| fault.about(file))
}

/// An elliptic curve key in PKCS #8, with the public point of a certificate added.
pub(super) fn with_public_point(key: &[u8], certificate: &[u8]) -> der::Result<Option<Vec<u8>>> {
    let (mut key, certificate) =
        (PrivateKeyInfo::from_der(key)?, Certificate::from_der(certificate)?);
    let point =
        certificate.tbs_certificate().subject_public_key_info().subject_public_key.to_der()?;
    if key.algorithm.oid != EC_KEY || key.private_key.as_bytes().ends_with(&point) {
        return Ok(None);
    }
    let tag = Tag::ContextSpecific { constructed: true, number: TagNumber(1) };
    let (fields, point) = (Any::from_der(key.private_key.as_bytes())?, Any::new(tag, point)?);
    let whole = Any::new(Tag::Sequence, [fields.value(), &point.to_der()?].concat())?;
    key.private_key = OctetString::new(whole.to_der()?)?;
    key.to_der().map(Some)
}

impl Fault {
    fn about(self, file: &File) -> Error {
        Error::config(match self {
            Self::Damaged => format!("{file} is damaged or cut off; copy it again, as binary"),
            Self::Password(key, true) => format!("the password of {file} is wrong: check {key}"),
            Self::Password(key, false) => format!("{file} needs a password: set {key}"),
            Self::TooMuchWork => format!(
                "{file} asks for more work to derive its keys than is allowed: export it again with \
                 at most {MAX_ITERATIONS} iterations"
            ),
            Self::Cipher => format!(
                "{file} is in a form that cannot be read: export it again with OpenSSL or keytool, \
                 under AES"
            ),
        })
    }
}

impl From<der::Error> for Fault {
    fn from(_: der::Error) -> Self {
        Self::Damaged
    }
}
