//! The client's certificate and key, at a listener that demands them.

use ottla::ErrorKind::{Authentication, Config};

use crate::case::Case;
use crate::lab::{ACCENTS, PASSWORD, lab};

/// Each with its chain.
const ENCRYPTED_KEYS: [(&str, &str); 13] = [
    ("app.pem", "pkcs8.key"),
    ("app.pem", "pkcs8_3des.key"),
    ("app.pem", "pkcs8_sha1.key"),
    ("app.pem", "pkcs8_scrypt.key"),
    ("app.pem", "pkcs8_pbe.key"),
    ("app.pem", "genrsa.key"),
    ("req.pem", "req.key"),
    ("app.pem", "dek_aes128.key"),
    ("app.pem", "dek_aes192.key"),
    ("app.pem", "dek_aes256.key"),
    ("app.pem", "dek_des3.key"),
    ("p256.pem", "dek_p256.key"),
    ("bags_encrypted.pem", "bags_encrypted.pem"),
];

async fn mutual() -> Case {
    lab().await.tls("mutual")
}

#[tokio::test]
async fn a_client_without_its_whole_chain_is_refused() {
    for listener in ["mutual", "mutual_12"] {
        for case in lab().await.tls(listener).on_each_backend() {
            case.is_refused(Authentication, &["wants a client certificate"]).await;
            let alone = case.clone().pem("app.crt", "app.key");
            alone.is_refused(Authentication, &["wants a client certificate"]).await;
            case.pem("app.pem", "app.key").works().await;
        }
    }
}

#[tokio::test]
async fn keytools_stores_connect() {
    for store in ["rsa.jks", "rsa.p12", "ec.p12"] {
        for case in mutual().await.key_store(store).on_each_backend() {
            case.works().await;
        }
    }
}

#[tokio::test]
async fn a_jks_key_can_have_a_password_of_its_own() {
    let case = mutual().await.key_store("ec.jks");
    case.clone().set("ssl.key.password", ACCENTS).works().await;
    case.is_refused(Config, &["ec.jks needs a password: set ssl.key.password"]).await;
    let wrong = case.set("ssl.key.password", "guess");
    wrong.is_refused(Config, &["ec.jks is wrong: check ssl.key.password"]).await;
}

#[tokio::test]
async fn openssls_stores_connect() {
    let case = mutual().await;
    for store in ["openssl.p12", "legacy.p12"] {
        case.clone().key_store(store).works().await;
    }
    case.clone().key_store("accents.p12").set("ssl.keystore.password", ACCENTS).works().await;
    case.file("ssl.keystore.location", "open.p12").works().await;
}

#[tokio::test]
async fn a_stores_bytes_count_for_more_than_its_stated_type() {
    // Java 9 and later write PKCS12 into the `.jks` files of older guides, and read them back.
    let case = mutual().await.key_store("openssl.p12").set("ssl.keystore.type", "JKS");
    case.trust_store("trust.jks").set("ssl.truststore.type", "PKCS12").works().await;
}

#[tokio::test]
async fn a_stores_wrong_or_missing_password_is_named() {
    for store in ["rsa.jks", "rsa.p12", "openssl.p12", "legacy.p12"] {
        let case = mutual().await.key_store(store);
        let wrong = case.clone().set("ssl.keystore.password", "guess");
        wrong.is_refused(Config, &[store, "is wrong: check ssl.keystore.password"]).await;
        let missing = case.without("ssl.keystore.password");
        missing.is_refused(Config, &[store, "needs a password: set ssl.keystore.password"]).await;
    }
}

#[tokio::test]
async fn a_trust_store_in_place_of_a_key_store_is_named() {
    for store in ["trust.jks", "openssl_trust.p12"] {
        let case = mutual().await.key_store(store);
        case.is_refused(Config, &[store, "has no private key: is it the trust store?"]).await;
    }
}

#[tokio::test]
async fn every_kind_of_encrypted_key_connects() {
    let case = mutual().await;
    for (chain, key) in ENCRYPTED_KEYS {
        case.clone().pem(chain, key).set("ssl.key.password", PASSWORD).works().await;
    }
    case.pem("app.pem", "accents.key").set("ssl.key.password", ACCENTS).works().await;
}

#[tokio::test]
async fn a_keys_wrong_or_missing_password_is_named() {
    for (chain, key) in ENCRYPTED_KEYS {
        let case = mutual().await.pem(chain, key);
        case.is_refused(Config, &[key, "needs a password: set ssl.key.password"]).await;
        let wrong = case.set("ssl.key.password", "guess");
        wrong.is_refused(Config, &[key, "is wrong: check ssl.key.password"]).await;
    }
}

#[tokio::test]
async fn an_unknown_cipher_is_not_taken_for_a_wrong_password() {
    let case = mutual().await.pem("app.pem", "camellia.key").set("ssl.key.password", PASSWORD);
    case.is_refused(Config, &["camellia.key", "export it again", "AES"]).await;
}

#[tokio::test]
async fn a_v1_certificate_connects() {
    for listener in ["mutual", "mutual_12"] {
        for case in lab().await.tls(listener).pem("app_v1.pem", "app.key").on_each_backend() {
            case.works().await;
        }
    }
}

#[tokio::test]
async fn one_pem_file_may_start_with_the_ca_or_have_bag_attributes() {
    for file in ["ca_first.pem", "bags.pem", "from_java.pem"] {
        for case in mutual().await.file("ssl.keystore.location", file).on_each_backend() {
            case.works().await;
        }
    }
}

#[tokio::test]
async fn a_key_may_be_der() {
    for case in mutual().await.pem("p256.pem", "p256.der").on_each_backend() {
        case.works().await;
    }
}

#[tokio::test]
async fn a_key_of_another_certificate_is_named() {
    for case in mutual().await.pem("p256.pem", "app.key").on_each_backend() {
        case.is_refused(Config, &["app.key does not belong", "p256.pem"]).await;
    }
}
