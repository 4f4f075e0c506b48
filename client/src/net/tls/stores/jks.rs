//! Java's own store, the default of keytool 8.

use bytes::Buf;
use pkcs5::der::Decode;
use pkcs12::pbe_params::EncryptedPrivateKeyInfo;
use sha1::{Digest, Sha1};

use super::{Chain, Fault, Keys, Passwords};

const DIGEST_LEN: usize = 20;
const PRIVATE_KEY: u32 = 1;
const TRUSTED_CERTIFICATE: u32 = 2;

struct Entry<'a> {
    protected_key: Option<&'a [u8]>,
    chain: Vec<&'a [u8]>,
}

/// As in Java, the certificate of a private key counts as trusted too.
pub(super) fn trusted(bytes: &[u8], password: Option<&str>) -> Result<Chain, Fault> {
    let entries = open(bytes, password, "ssl.truststore.password")?;
    Ok(entries.iter().filter_map(|entry| Some(entry.chain.first()?.to_vec().into())).collect())
}

pub(super) fn keys(bytes: &[u8], passwords: &Passwords) -> Result<Keys, Fault> {
    let entries = open(bytes, passwords.store.as_deref(), "ssl.keystore.password")?;
    let mut keys = entries.iter().filter_map(|it| Some((it.protected_key?, &it.chain)));
    let count = keys.clone().count();
    let Some((protected, chain)) = keys.next() else { return Ok(Keys { count, first: None }) };
    let password = passwords.key.as_deref().or(passwords.store.as_deref());
    let password = password.ok_or(Fault::Password("ssl.keystore.password", false))?;
    let protected = EncryptedPrivateKeyInfo::from_der(protected)?.encrypted_data;
    let key = recover(protected.as_bytes(), password)
        .ok_or(Fault::Password("ssl.key.password", passwords.key.is_some()))?;
    Ok(Keys { count, first: Some((key, chain.iter().map(|it| it.to_vec().into()).collect())) })
}

/// Nothing but keys is encrypted, so the password only shows that the file is whole.
fn open<'a>(
    bytes: &'a [u8],
    password: Option<&str>,
    setting: &'static str,
) -> Result<Vec<Entry<'a>>, Fault> {
    let (body, stored) = bytes.split_last_chunk::<DIGEST_LEN>().ok_or(Fault::Damaged)?;
    let entries = entries(body).ok_or(Fault::Damaged)?;
    match password.is_none_or(|password| digest(password, &[b"Mighty Aphrodite", body]) == *stored)
    {
        true => Ok(entries),
        false => Err(Fault::Password(setting, true)),
    }
}

fn entries(mut rest: &[u8]) -> Option<Vec<Entry<'_>>> {
    let input = &mut rest;
    let (_magic, version) = (input.try_get_u32().ok()?, input.try_get_u32().ok()?);
    let mut entries = Vec::new();
    for _ in 0..input.try_get_u32().ok()? {
        let (tag, _alias) = (input.try_get_u32().ok()?, take(input, 2)?);
        let _date = input.try_get_u64().ok()?;
        let (protected_key, certificates) = match tag {
            PRIVATE_KEY => (Some(take(input, 4)?), input.try_get_u32().ok()?),
            TRUSTED_CERTIFICATE => (None, 1),
            _ => return None,
        };
        let chain = (0..certificates).map(|_| {
            let _type = if version > 1 { take(input, 2)? } else { &[] };
            take(input, 4)
        });
        entries.push(Entry { protected_key, chain: chain.collect::<Option<_>>()? });
    }
    input.is_empty().then_some(entries)
}

/// Bytes after a length of `width` bytes.
fn take<'a>(input: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
    let len = input.try_get_uint(width).ok()?;
    input.split_off(..len as usize)
}

/// A key is a salt, its bytes under a chain of digests, and a digest of itself.
fn recover(protected: &[u8], password: &str) -> Option<Vec<u8>> {
    let (salt, rest) = protected.split_first_chunk::<DIGEST_LEN>()?;
    let (masked, check) = rest.split_last_chunk::<DIGEST_LEN>()?;
    let key = unmask(masked, *salt, password);
    (digest(password, &[&key]) == *check).then_some(key)
}

pub(super) fn unmask(masked: &[u8], mut mask: [u8; DIGEST_LEN], password: &str) -> Vec<u8> {
    let mut key = masked.to_vec();
    for block in key.chunks_mut(DIGEST_LEN) {
        mask = digest(password, &[&mask]);
        block.iter_mut().zip(mask).for_each(|(byte, mask)| *byte ^= mask);
    }
    key
}

pub(super) fn digest(password: &str, parts: &[&[u8]]) -> [u8; DIGEST_LEN] {
    let mut digest = Sha1::new();
    password.encode_utf16().for_each(|unit| digest.update(unit.to_be_bytes()));
    parts.iter().for_each(|part| digest.update(part));
    digest.finalize().into()
}
