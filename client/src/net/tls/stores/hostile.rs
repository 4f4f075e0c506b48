//! A file that takes a password, from its raw bytes on.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockModeEncrypt, KeyIvInit};
use p12_keystore::{KeyStore, KeyStoreEntry, PrivateKey, PrivateKeyChain};
use pkcs5::der::{Any, Encode, Tag};
use pkcs5::pbes2::Parameters;

use super::encrypted::traditional_key;
use super::{File, Passwords, jks};
use crate::hostile::{Parser, Stores};

const PASSWORD: &str = "p";

/// An Ed25519 key of zeros.
fn key() -> Vec<u8> {
    [&[48, 46, 2, 1, 0, 48, 5, 6, 3, 43, 101, 112, 4, 34, 4, 32][..], &[0; 32]].concat()
}

fn protected(algorithm: &[u8], data: &[u8]) -> Vec<u8> {
    let data = Any::new(Tag::OctetString, data).unwrap().to_der().unwrap();
    Any::new(Tag::Sequence, [algorithm, &data].concat()).unwrap().to_der().unwrap()
}

fn pem(label: &str, header: &str, der: &[u8]) -> Vec<u8> {
    format!("-----BEGIN {label}-----\n{header}{}\n-----END {label}-----", BASE64.encode(der)).into()
}

fn pkcs8(parameters: Parameters, data: &[u8]) -> Vec<u8> {
    let algorithm = pkcs5::EncryptionScheme::from(parameters).to_der().unwrap();
    pem("ENCRYPTED PRIVATE KEY", "", &protected(&algorithm, data))
}

fn java_store() -> Vec<u8> {
    let masked = jks::unmask(&key(), [1; 20], PASSWORD);
    let data = [&[1; 20][..], &masked, &jks::digest(PASSWORD, &[&key()])].concat();
    let entry = protected(&[48, 5, 6, 3, 43, 6, 1], &data);
    let start = b"\xfe\xed\xfe\xed\0\0\0\x02\0\0\0\x01\0\0\0\x01\0\x01a\0\0\0\0\0\0\0\0";
    let chain = b"\0\0\0\x01\0\x05X.509\0\0\0\x01c";
    let body = [&start[..], &(entry.len() as u32).to_be_bytes(), &entry, chain].concat();
    [&body[..], &jks::digest(PASSWORD, &[b"Mighty Aphrodite", &body])].concat()
}

fn open(bytes: &[u8], store: Option<&str>) -> Result<(), String> {
    let file = File { name: "it".to_owned(), bytes: bytes.to_vec() };
    let passwords = Passwords { store: store.map(String::from), key: Some(PASSWORD.to_owned()) };
    drop(file.certificates(store));
    file.key(&passwords).map(drop).map_err(|error| error.to_string())
}

impl Parser for Stores {
    fn seeds() -> Vec<Vec<u8>> {
        let mut store = KeyStore::new();
        let entry = PrivateKeyChain::new("id", PrivateKey::from_der(&key()).unwrap(), []);
        store.add_entry("a", KeyStoreEntry::PrivateKeyChain(entry));
        let store = store.writer(PASSWORD).encryption_iterations(1).mac_iterations(1).write();
        let parameters = Parameters::generate_pbkdf2_sha256_aes128cbc(1, b"salt", [0; 16]).unwrap();
        let encrypted = parameters.encrypt(PASSWORD, &key()).unwrap();
        let secret = traditional_key(PASSWORD, &[0; 16]);
        let cipher = cbc::Encryptor::<aes::Aes256>::new_from_slices(&secret, &[0; 16]).unwrap();
        let header = format!("Proc-Type: 4,ENCRYPTED\nDEK-Info: AES-256-CBC,{:032}\n\n", 0);
        let traditional =
            pem("EC PRIVATE KEY", &header, &cipher.encrypt_padded_vec::<Pkcs7>(&key()));
        vec![java_store(), store.unwrap(), pkcs8(parameters, &encrypted), traditional]
    }

    fn check(input: &[u8]) -> bool {
        // With no password for the store, a JKS file's digest hides nothing behind it.
        let opened = open(input, None);
        assert!(opened.as_ref().err().is_none_or(|text| text.len() < 300), "{opened:?}");
        opened.is_ok()
    }
}

#[test]
fn a_file_cannot_ask_for_endless_work() {
    let rounds = Parameters::generate_pbkdf2_sha256_aes128cbc(1_000_001, b"salt", [0; 16]);
    let gigabyte = pkcs5::scrypt::Params::new(20, 8, 1).unwrap();
    let memory = Parameters::generate_scrypt_aes128cbc(gigabyte, b"salt", [0; 16]);
    for parameters in [rounds, memory] {
        let refusal = open(&pkcs8(parameters.unwrap(), &[0; 16]), None).unwrap_err();
        assert!(refusal.contains("more work"), "{refusal}");
    }
    let small = pkcs5::scrypt::Params::new(1, 1, 1).unwrap();
    let mut free = Parameters::generate_scrypt_aes128cbc(small, b"salt", [0; 16]).unwrap();
    if let pkcs5::pbes2::Kdf::Scrypt(scrypt) = &mut free.kdf {
        scrypt.cost_parameter = 0;
    }
    assert!(open(&pkcs8(free, &[0; 16]), None).unwrap_err().contains("damaged"));
    let mut endless = java_store();
    endless[8..12].fill(0xff);
    assert!(open(&endless, None).unwrap_err().contains("damaged"));
    assert!(open(&java_store(), Some("q")).unwrap_err().contains("is wrong"));
}
