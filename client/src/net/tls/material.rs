//! From files to the certificates and the key that either back end takes.

use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::Tls;
use super::source::{File, Format};
use crate::base::error::{Error, Result};
use crate::base::settings::require;

/// What the sources of a [`Tls`] held at one time.
#[derive(PartialEq)]
pub(super) struct Material {
    authorities: Vec<Authorities>,
    identity: Option<(File, File)>,
}

#[derive(PartialEq)]
enum Authorities {
    File(File),
    /// With its path.
    Directory(String, Vec<File>),
}

pub(super) struct Identity<'a> {
    pub(super) key: PrivateKeyDer<'static>,
    pub(super) key_file: &'a File,
    /// In the order of its file.
    pub(super) chain: Vec<CertificateDer<'static>>,
    chain_file: &'a File,
}

impl Material {
    pub(super) fn read(tls: &Tls) -> Result<Self> {
        let authorities = tls.authorities.iter().map(|source| match source.read_directory()? {
            Some(files) => Ok(Authorities::Directory(source.to_string(), files)),
            None => source.read("the trust store").map(Authorities::File),
        });
        let identity = tls.identity.as_ref().map(|(chain, key)| {
            Ok::<_, Error>((chain.read("the client certificate")?, key.read("the client key")?))
        });
        Ok(Self {
            authorities: authorities.collect::<Result<_>>()?,
            identity: identity.transpose()?,
        })
    }

    /// Gives `add` each trusted certificate. One that it refuses is an error only in PEM or DER: a
    /// store or a directory often has more than was picked for Kafka.
    pub(super) fn add_authorities<E: std::error::Error + Send + Sync + 'static>(
        &self,
        tls: &Tls,
        mut add: impl FnMut(CertificateDer<'static>) -> Result<(), E>,
    ) -> Result<()> {
        for source in &self.authorities {
            let (name, certificates, is_strict) = match source {
                Authorities::File(file) => {
                    let certificates = file.certificates(tls.trust_store_password.as_deref())?;
                    (&file.name, certificates, matches!(file.format()?, Format::Pem | Format::Der))
                }
                Authorities::Directory(path, files) => {
                    let plain = files
                        .iter()
                        .filter(|it| matches!(it.format(), Ok(Format::Pem | Format::Der)));
                    (path, plain.flat_map(|it| it.certificates(None)).flatten().collect(), false)
                }
            };
            let mut added = 0;
            for (number, certificate) in (1..).zip(certificates) {
                match add(certificate) {
                    Err(cause) if is_strict => {
                        let message = format!("cannot use certificate {number} of {name}");
                        return Err(Error::config(message).with_source(cause));
                    }
                    result => added += usize::from(result.is_ok()),
                }
            }
            require(added > 0, || format!("{name} has no certificate to trust"))?;
        }
        Ok(())
    }

    pub(super) fn identity(&self, tls: &Tls) -> Result<Option<Identity<'_>>> {
        let Some((chain_file, key_file)) = &self.identity else { return Ok(None) };
        let (key, own_chain) = key_file.key(&tls.passwords)?;
        let chain = match own_chain.filter(|_| chain_file.bytes == key_file.bytes) {
            Some(chain) => chain,
            None => chain_file.certificates(tls.passwords.store.as_deref())?,
        };
        Ok(Some(Identity { key, key_file, chain, chain_file }))
    }
}

impl Identity<'_> {
    /// The chain, led by the certificate that holds this public key, wherever its file has that.
    pub(super) fn chain_for(&self, public_key: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
        let holds_it =
            |it: &CertificateDer<'_>| it.windows(public_key.len()).any(|it| it == public_key);
        let Some(at) = self.chain.iter().position(holds_it) else {
            let Self { key_file, chain_file, .. } = self;
            let message = format!("{key_file} does not belong to any certificate in {chain_file}");
            return Err(Error::config(message));
        };
        let mut chain = self.chain.clone();
        // A file that has it last runs from the root down.
        if at + 1 == chain.len() {
            chain.reverse()
        } else {
            chain[..=at].rotate_right(1)
        }
        Ok(chain)
    }
}
