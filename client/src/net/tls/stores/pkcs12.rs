//! PKCS12, the store of OpenSSL and of keytool from Java 9 on.

use p12_keystore::error::Error;
use p12_keystore::{CertificateBag, Pkcs12Archive, Pkcs12Limits};

use super::{Chain, Fault, Keys, MAX_ITERATIONS, Passwords};

/// A store derives keys for its check, its certificates and each private key.
const DERIVATIONS: u64 = 4;

/// As in Java, the certificate of a private key counts as trusted, and its issuers do not. OpenSSL
/// marks none as trusted, so in a store without keys all count.
pub(super) fn trusted(bytes: &[u8], password: Option<&str>) -> Result<Chain, Fault> {
    let Pkcs12Archive { keys, certs, .. } = open(bytes, password, "ssl.truststore.password")?;
    Ok(chain_of(
        certs.iter().filter(|it| keys.is_empty() || it.trusted || it.local_key_id.is_some()),
    ))
}

pub(super) fn keys(bytes: &[u8], passwords: &Passwords) -> Result<Keys, Fault> {
    let password = passwords.store.as_deref().or(passwords.key.as_deref());
    let Pkcs12Archive { keys, certs, .. } = open(bytes, password, "ssl.keystore.password")?;
    let first = keys.first().map(|key| {
        let id = key.local_key_id.as_ref().map(|id| &id.0);
        let own = certs.iter().filter(|it| id.is_some() && it.local_key_id.as_ref() == id);
        let issuers = certs.iter().filter(|it| it.local_key_id.is_none() && !it.trusted);
        (key.key.as_der().to_vec(), chain_of(own.chain(issuers)))
    });
    Ok(Keys { count: keys.len(), first })
}

fn chain_of<'a>(bags: impl Iterator<Item = &'a CertificateBag>) -> Chain {
    bags.map(|bag| bag.cert.as_der().to_vec().into()).collect()
}

fn open(
    bytes: &[u8],
    password: Option<&str>,
    setting: &'static str,
) -> Result<Pkcs12Archive, Fault> {
    let cost = DERIVATIONS * u64::from(MAX_ITERATIONS);
    let limits = Pkcs12Limits::default().max_kdf_cost(cost).allow_scrypt(false);
    let opened = Pkcs12Archive::from_pkcs12_with_limits(bytes, password.unwrap_or(""), &limits);
    opened.map_err(|error| match error {
        Error::MacError(_) | Error::UnpadError | Error::Pkcs5Error(_) => {
            Fault::Password(setting, password.is_some())
        }
        Error::InvalidParameters => Fault::TooMuchWork,
        // A length that is left open is BER, which some Windows tools write.
        Error::DerError(_) if bytes.get(1) == Some(&0x80) => Fault::Cipher,
        Error::UnsupportedEncryptionScheme
        | Error::UnsupportedMacAlgorithm
        | Error::UnsupportedContentType => Fault::Cipher,
        _ => Fault::Damaged,
    })
}
