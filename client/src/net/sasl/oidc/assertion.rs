//! A JWT that stands for the client at a token endpoint (RFC 7523).

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Map, Value};
use tokio_rustls::rustls::SignatureScheme::{ECDSA_NISTP256_SHA256, RSA_PKCS1_SHA256};

use crate::base::error::{Error, Result};
use crate::base::settings::{capped, require};
use crate::base::text::read_token;
use crate::net::tls::{Passwords, Source, signing_key};

type Fields = Map<String, Value>;

/// A JWT for [`Oidc`](super::Oidc), which Ottla signs or someone else keeps in a file. Files are read
/// again for each token. `Debug` hides it.
#[derive(Clone)]
#[must_use]
pub struct Assertion {
    origin: Origin,
    pub(crate) key_password: Option<String>,
    /// The one that the key must be for.
    pub(crate) algorithm: Option<String>,
    template: Option<PathBuf>,
    header: Fields,
    claims: Fields,
    lifetime: Duration,
    /// How far before now it is valid from, for a provider whose clock is behind.
    pub(crate) backdating: Duration,
    pub(crate) has_id: bool,
}

#[derive(Clone)]
enum Origin {
    File(PathBuf),
    Key(Source),
}

impl Assertion {
    /// One that is ready-made, such as a Kubernetes service account's token. The setters do not
    /// change it.
    #[doc(alias = "sasl.oauthbearer.assertion.file")]
    pub fn from_file(path: impl Into<PathBuf>) -> Self {
        Self::new(Origin::File(path.into()))
    }

    /// Signs with the key in a file: by RS256 if that is RSA, and by ES256 if it is P-256. Each
    /// assertion gets the claims `iat`, `nbf`, `exp` and `jti`.
    #[doc(alias = "sasl.oauthbearer.assertion.private.key.file")]
    pub fn signed_with(key_file: impl Into<PathBuf>) -> Self {
        Self::new(Origin::Key(Source::File(key_file.into())))
    }

    /// Like [`signed_with`](Self::signed_with), from memory.
    pub fn signed_with_pem(key: impl Into<Vec<u8>>) -> Self {
        Self::new(Origin::Key(Source::Memory(key.into())))
    }

    /// Opens an encrypted key.
    #[cfg(feature = "key-stores")]
    pub fn key_password(mut self, password: impl Into<String>) -> Self {
        self.key_password = Some(password.into());
        self
    }

    /// The claim `iss`.
    pub fn issuer(self, issuer: impl Into<String>) -> Self {
        self.claim("iss", issuer)
    }

    /// The claim `sub`.
    pub fn subject(self, subject: impl Into<String>) -> Self {
        self.claim("sub", subject)
    }

    /// The claim `aud`.
    pub fn audience(self, audience: impl Into<String>) -> Self {
        self.claim("aud", audience)
    }

    /// Any other claim.
    pub fn claim(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.claims.insert(name.into(), value.into().into());
        self
    }

    /// A field of the header, such as `kid` or `x5t`.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.header.insert(name.into(), value.into().into());
        self
    }

    /// A JSON file whose objects `header` and `payload` add fields, over those of the setters.
    pub fn template_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.template = Some(path.into());
        self
    }

    /// How long each assertion is good. Default: 5 minutes.
    pub fn lifetime(mut self, lifetime: Duration) -> Self {
        self.lifetime = capped(lifetime);
        self
    }

    fn new(origin: Origin) -> Self {
        Self {
            origin,
            key_password: None,
            algorithm: None,
            template: None,
            header: Fields::new(),
            claims: Fields::new(),
            lifetime: Duration::from_secs(300),
            backdating: Duration::from_secs(60),
            has_id: true,
        }
    }

    /// `now` is in seconds since the Unix epoch.
    pub(super) fn make(&self, now: i64) -> Result<String> {
        let file = match &self.origin {
            Origin::File(path) => {
                let assertion = read_token(path)?;
                require(!assertion.is_empty(), || format!("{} is empty", path.display()))?;
                return Ok(assertion);
            }
            Origin::Key(source) => source.read("the assertion's key")?,
        };
        let passwords = Passwords { store: None, key: self.key_password.clone() };
        let (key, _) = file.key(&passwords).map_err(|error| {
            let passphrase = "sasl.oauthbearer.assertion.private.key.passphrase";
            Error::config(error.to_string().replace("ssl.key.password", passphrase))
        })?;
        let signer =
            signing_key(key, &file)?.choose_scheme(&[RSA_PKCS1_SHA256, ECDSA_NISTP256_SHA256]);
        let signer = signer.ok_or_else(|| Error::config(format!("{file} is not RSA or P-256")))?;
        let is_rsa = signer.scheme() == RSA_PKCS1_SHA256;
        let algorithm = if is_rsa { "RS256" } else { "ES256" };
        require(self.algorithm.as_ref().is_none_or(|wanted| wanted == algorithm), || {
            format!("{file} is for {algorithm}, which sasl.oauthbearer.assertion.algorithm is not")
        })?;

        let parts = self
            .fields(algorithm, now)?
            .map(|it| URL_SAFE_NO_PAD.encode(Value::from(it).to_string()));
        let signed = parts.join(".");
        let signature = signer.sign(signed.as_bytes()).ok();
        let signature = if is_rsa { signature } else { signature.and_then(|it| side_by_side(&it)) };
        let signature =
            signature.ok_or_else(|| Error::config(format!("cannot sign with {file}")))?;
        Ok(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature)))
    }

    /// The header and the claims.
    fn fields(&self, algorithm: &str, now: i64) -> Result<[Fields; 2]> {
        let (mut header, mut claims) = (self.header.clone(), self.claims.clone());
        if let Some(path) = &self.template {
            let [more_header, more_claims] = read_template(path)?;
            header.extend(more_header);
            claims.extend(more_claims);
        }
        header.extend(
            [("alg", algorithm), ("typ", "JWT")].map(|(name, it)| (name.into(), it.into())),
        );
        let (before, after) = (self.backdating.as_secs() as i64, self.lifetime.as_secs() as i64);
        let times = [("iat", now), ("nbf", now - before), ("exp", now + after)];
        claims.extend(times.map(|(name, time)| (name.into(), time.into())));
        if self.has_id {
            let mut random = [0; 16];
            getrandom::fill(&mut random)
                .map_err(|cause| Error::config(format!("no random bytes: {cause}")))?;
            let id = uuid::Builder::from_random_bytes(random).into_uuid();
            claims.insert("jti".into(), id.to_string().into());
        }
        Ok([header, claims])
    }
}

fn read_template(path: &Path) -> Result<[Fields; 2]> {
    let name = path.display();
    let template: Fields = serde_json::from_str(&read_token(path)?).map_err(|cause| {
        Error::config(format!("{name} is not a JSON object")).with_source(cause)
    })?;
    let part = |key| template.get(key).and_then(Value::as_object).cloned();
    match [part("header"), part("payload")] {
        [None, None] => {
            Err(Error::config(format!("{name} has no object \"header\" or \"payload\"")))
        }
        parts => Ok(parts.map(Option::unwrap_or_default)),
    }
}

/// TLS writes the two numbers of an ECDSA signature in DER, and a JWT as 32 bytes each.
fn side_by_side(der: &[u8]) -> Option<Vec<u8>> {
    let (mut rest, mut numbers) = (der.get(2..)?, vec![0; 64]);
    for place in numbers.chunks_mut(32) {
        let len = usize::from(*rest.split_off(..2)?.last()?);
        let number = rest.split_off(..len)?;
        place.iter_mut().rev().zip(number.iter().rev()).for_each(|(to, from)| *to = *from);
    }
    Some(numbers)
}

impl fmt::Debug for Assertion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Assertion").finish_non_exhaustive()
    }
}

#[test]
fn both_numbers_of_a_signature_take_32_bytes_whatever_their_length_in_der() {
    let der = [&[48, 68, 2, 33, 0][..], &[0x80; 32], &[2, 31], &[7; 31]].concat();
    assert_eq!(side_by_side(&der).unwrap(), [&[0x80; 32][..], &[0], &[7; 31]].concat());
}
