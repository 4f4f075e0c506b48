//! A PEM key under a password, in the three forms that OpenSSL writes.

use aes::{Aes128, Aes192, Aes256};
use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockCipherDecrypt, BlockModeDecrypt, KeyInit, KeyIvInit};
use des::TdesEde3;
use md5::{Digest, Md5};
use pkcs5::der::{AnyRef, Decode, Encode};
use pkcs5::pbes2::{Kdf, PBES2_OID, Parameters};
use pkcs12::PKCS_12_PBE_WITH_SHAAND3_KEY_TRIPLE_DES_CBC as PKCS12_3DES;
use pkcs12::kdf::{Pkcs12KeyType, derive_key_utf8};
use pkcs12::pbe_params::{EncryptedPrivateKeyInfo, Pkcs12PbeParams};
use sha1::Sha1;

use super::{Encryption, Fault, MAX_ITERATIONS};

/// Of scrypt's memory times its parallelism. OpenSSL uses half of it, and allows no more.
const MAX_SCRYPT_BYTES: u64 = 32 << 20;
const SETTING: &str = "ssl.key.password";

pub(super) fn open(
    der: &[u8],
    encryption: &Encryption,
    password: Option<&str>,
) -> Result<Vec<u8>, Fault> {
    let password = password.ok_or(Fault::Password(SETTING, false))?;
    let key = match encryption {
        Encryption::Pkcs8 => open_pkcs8(der, password)?,
        Encryption::Header(cipher, iv) => open_traditional(der, cipher, iv, password)?,
    };
    // One wrong password in 256 gives good padding.
    key.filter(|key| AnyRef::from_der(key).is_ok()).ok_or(Fault::Password(SETTING, true))
}

fn open_pkcs8(der: &[u8], password: &str) -> Result<Option<Vec<u8>>, Fault> {
    let EncryptedPrivateKeyInfo { encryption_algorithm: algorithm, encrypted_data } =
        EncryptedPrivateKeyInfo::from_der(der)?;
    let (parameters, data) = (algorithm.parameters.to_der()?, encrypted_data.as_bytes());
    match algorithm.oid {
        PBES2_OID => {
            let parameters = Parameters::from_der(&parameters).map_err(|_| Fault::Cipher)?;
            let is_affordable = match &parameters.kdf {
                Kdf::Pbkdf2(it) => it.iteration_count <= MAX_ITERATIONS,
                // `pkcs5` panics on a cost of zero.
                Kdf::Scrypt(it) if !it.cost_parameter.is_power_of_two() => {
                    return Err(Fault::Damaged);
                }
                Kdf::Scrypt(it) => {
                    let blocks = u64::from(it.block_size) * u64::from(it.parallelization);
                    it.cost_parameter.saturating_mul(128 * blocks) <= MAX_SCRYPT_BYTES
                }
                _ => return Err(Fault::Cipher),
            };
            is_affordable.then(|| parameters.decrypt(password, data).ok()).ok_or(Fault::TooMuchWork)
        }
        PKCS12_3DES => {
            let Pkcs12PbeParams { salt, iterations } = Pkcs12PbeParams::from_der(&parameters)?;
            if iterations.unsigned_abs() > MAX_ITERATIONS {
                return Err(Fault::TooMuchWork);
            }
            let derive = |part, len| {
                derive_key_utf8::<Sha1>(password, salt.as_bytes(), part, iterations, len)
            };
            let key = derive(Pkcs12KeyType::EncryptionKey, 24)?;
            Ok(cbc::<TdesEde3>(&key, &derive(Pkcs12KeyType::Iv, 8)?, data))
        }
        _ => Err(Fault::Cipher),
    }
}

fn open_traditional(
    data: &[u8],
    cipher: &str,
    iv: &[u8],
    password: &str,
) -> Result<Option<Vec<u8>>, Fault> {
    let key = traditional_key(password, iv);
    Ok(match cipher {
        "AES-128-CBC" => cbc::<Aes128>(&key[..16], iv, data),
        "AES-192-CBC" => cbc::<Aes192>(&key[..24], iv, data),
        "AES-256-CBC" => cbc::<Aes256>(&key, iv, data),
        "DES-EDE3-CBC" => cbc::<TdesEde3>(&key[..24], iv, data),
        _ => return Err(Fault::Cipher),
    })
}

/// OpenSSL's `EVP_BytesToKey`, salted with the start of the IV.
pub(super) fn traditional_key(password: &str, iv: &[u8]) -> Vec<u8> {
    let next = |last: &[u8]| Md5::digest([last, password.as_bytes(), &iv[..8]].concat());
    let first = next(&[]);
    [first, next(&first)].concat()
}

fn cbc<C: BlockCipherDecrypt + KeyInit>(key: &[u8], iv: &[u8], data: &[u8]) -> Option<Vec<u8>> {
    cbc::Decryptor::<C>::new_from_slices(key, iv).ok()?.decrypt_padded_vec::<Pkcs7>(data).ok()
}
