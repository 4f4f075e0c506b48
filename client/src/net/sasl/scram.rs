//! SCRAM (RFC 5802). Like Kafka's brokers, it takes passwords as UTF-8 with no normalization.

#[cfg(any(test, fuzzing))]
mod hostile;

use std::ops::RangeInclusive;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use hmac::{Hmac, KeyInit, Mac};
use parking_lot::Mutex;
use sha2::{Digest, Sha256, Sha512};

use super::{BoxError, SaslExchange, SaslMechanism, User};

/// Fewer would help an impostor to guess the password, and more would let it use up our CPU.
/// Kafka allows 4,096 to 16,384.
const ITERATIONS: RangeInclusive<u32> = 4096..=1_000_000;

#[derive(Clone, Copy)]
pub(crate) enum Hash {
    Sha256,
    Sha512,
}

macro_rules! with_hash {
    ($hash:expr, $name:ident => $body:expr) => {
        match $hash {
            Hash::Sha256 => {
                type $name = Sha256;
                $body
            }
            Hash::Sha512 => {
                type $name = Sha512;
                $body
            }
        }
    };
}

impl Hash {
    fn digest(self, data: &[u8]) -> Vec<u8> {
        with_hash!(self, H => H::digest(data).to_vec())
    }

    fn hmac(self, key: &[u8], data: &[u8]) -> Vec<u8> {
        with_hash!(self, H => {
            let mac = Hmac::<H>::new_from_slice(key).expect("HMAC takes a key of any length");
            mac.chain_update(data).finalize().into_bytes().to_vec()
        })
    }

    pub(crate) fn salted(self, password: &str, salting: &Salting) -> Vec<u8> {
        with_hash!(self, H => {
            let mut salted = vec![0; H::output_size()];
            let Salting { salt, iterations } = salting;
            pbkdf2::pbkdf2_hmac::<H>(password.as_bytes(), salt, *iterations, &mut salted);
            salted
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Salting {
    pub(crate) salt: Vec<u8>,
    pub(crate) iterations: u32,
}

pub(super) struct Scram {
    hash: Hash,
    user: User,
    is_token: bool,
    /// Every broker of a cluster names the same salt, so the slow hash is made once.
    salted: Mutex<Option<(Salting, Vec<u8>)>>,
}

impl Scram {
    pub(super) fn new(hash: Hash, user: User) -> Self {
        Self { hash, user, is_token: false, salted: Mutex::new(None) }
    }

    /// The user is a delegation token's id and HMAC (KIP-48).
    pub(super) fn of_token(self) -> Self {
        Self { is_token: true, ..self }
    }

    fn first_bare(&self, nonce: &str) -> String {
        let name = self.user.name.replace('=', "=3D").replace(',', "=2C");
        format!("n={name},r={nonce}{}", if self.is_token { ",tokenauth=true" } else { "" })
    }

    /// Our last message, and the signature with which the broker must answer it.
    fn prove(&self, salted: &[u8], said_so_far: &str, nonce: &str) -> (String, Vec<u8>) {
        let hash = self.hash;
        let unproven = format!("c=biws,r={nonce}");
        let signed = format!("{said_so_far},{unproven}");
        let key = hash.hmac(salted, b"Client Key");
        let signature = hash.hmac(&hash.digest(&key), signed.as_bytes());
        let proof: Vec<u8> = key.iter().zip(signature).map(|(key, mask)| key ^ mask).collect();
        let expected = hash.hmac(&hash.hmac(salted, b"Server Key"), signed.as_bytes());
        (format!("{unproven},p={}", BASE64.encode(proof)), expected)
    }
}

impl SaslMechanism for Scram {
    fn name(&self) -> &str {
        match self.hash {
            Hash::Sha256 => "SCRAM-SHA-256",
            Hash::Sha512 => "SCRAM-SHA-512",
        }
    }

    async fn authenticate(&self, exchange: &mut SaslExchange) -> Result<(), BoxError> {
        // Never from the client's seed, which a test may fix.
        let mut random = [0; 24];
        getrandom::fill(&mut random).map_err(|cause| format!("no random bytes: {cause}"))?;
        let our_nonce = BASE64.encode(random);
        let first = self.first_bare(&our_nonce);
        let challenge = exchange.send(format!("n,,{first}")).await?;
        let challenge = String::from_utf8_lossy(&challenge);
        let (nonce, salting) =
            read_challenge(&challenge, &our_nonce).map_err(|why| exchange.distrust(&why))?;

        let known = self.salted.lock().clone().filter(|(known, _)| *known == salting);
        let (salting, salted) = match known {
            Some(known) => known,
            None => {
                let (hash, password) = (self.hash, self.user.password.clone());
                let job = move || (salting.clone(), hash.salted(&password, &salting));
                exchange.connection.context().runtime.run_job(job).await?
            }
        };
        let (last, expected) = self.prove(&salted, &format!("{first},{challenge}"), nonce);
        *self.salted.lock() = Some((salting, salted));
        let verdict = exchange.send(last).await?;
        Ok(check_verdict(&String::from_utf8_lossy(&verdict), &expected)
            .map_err(|why| exchange.distrust(&why))?)
    }
}

fn read_challenge<'a>(challenge: &'a str, our_nonce: &str) -> Result<(&'a str, Salting), String> {
    let mut fields = challenge.split(',');
    let mut field = |name| fields.next()?.strip_prefix(name);
    let mut read = || Some((field("r=")?, BASE64.decode(field("s=")?).ok()?, field("i=")?));
    let (nonce, salt, iterations) = read().ok_or("its challenge is malformed")?;
    if nonce.strip_prefix(our_nonce).is_none_or(str::is_empty) {
        return Err("its nonce does not extend ours".to_owned());
    }
    match iterations.parse() {
        Ok(iterations) if ITERATIONS.contains(&iterations) => {
            Ok((nonce, Salting { salt, iterations }))
        }
        _ => {
            let (min, max) = ITERATIONS.into_inner();
            Err(format!("it asks for {iterations:.20} iterations, outside {min} to {max}"))
        }
    }
}

fn check_verdict(verdict: &str, expected: &[u8]) -> Result<(), String> {
    let first = verdict.split(',').next().unwrap_or_default();
    if let Some(error) = first.strip_prefix("e=") {
        return Err(format!("it refused the credentials ({error:.100})"));
    }
    // The signature is good for this one nonce, so the time that comparing takes tells nothing.
    match first.strip_prefix("v=").and_then(|signature| BASE64.decode(signature).ok()) {
        Some(signature) if signature == expected => Ok(()),
        _ => Err("its signature is wrong, so it does not know the password".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scram(name: &str) -> Scram {
        Scram::new(Hash::Sha256, User { name: name.to_owned(), password: "pencil".to_owned() })
    }

    #[test]
    fn follows_the_example_of_rfc_7677() {
        let (scram, ours) = (scram("user"), "rOprNGfwEbeRWgbNEkqO");
        let both = format!("{ours}%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0");
        let challenge = format!("r={both},s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096");
        let (nonce, salting) = read_challenge(&challenge, ours).unwrap();
        let said = format!("{},{challenge}", scram.first_bare(ours));
        let (last, expected) = scram.prove(&scram.hash.salted("pencil", &salting), &said, nonce);
        assert_eq!(last, format!("c=biws,r={both},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="));
        check_verdict("v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=", &expected).unwrap();
    }

    #[test]
    fn a_name_cannot_add_fields() {
        assert_eq!(scram("a,r=b").first_bare("x"), "n=a=2Cr=3Db,r=x");
    }
}
