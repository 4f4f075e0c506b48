//! The same files through the typed setters of `Tls`.

use std::fs;

use ottla::security::Tls;
use tempfile::NamedTempFile;

use crate::lab::{ACCENTS, PASSWORD, lab, path};

#[tokio::test]
async fn stores_connect_and_their_passwords_are_never_shown() {
    let builder = lab().await.at("mutual").builder();
    let tls = Tls::new().ca_file(path("openssl_trust.p12")).trust_store_password(PASSWORD);
    let tls = tls.key_store_file(path("ec.jks"), PASSWORD).key_password(ACCENTS);
    let client = builder.tls(tls.clone()).build().await.unwrap();
    let shown = format!("{tls:?} {:?}", client.settings());
    assert!(shown.contains("ec.jks") && !shown.contains(PASSWORD) && !shown.contains("secr"));
}

#[cfg(feature = "openssl")]
#[tokio::test]
async fn openssl_can_be_chosen() {
    let builder = lab().await.by_name("v1").builder();
    let tls = Tls::new().ca_file(path("root.crt"));
    assert!(builder.clone().tls(tls.clone()).build().await.is_err());
    builder.tls(tls.openssl()).build().await.unwrap();
}

#[tokio::test]
async fn turning_verification_off_logs_a_warning() {
    let builder = lab().await.at("self_expired").builder();
    let log = NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).finish();
    let _logging = tracing::subscriber::set_default(subscriber);
    builder.tls(Tls::new().verify_certificates(false)).build().await.unwrap();
    let log = fs::read_to_string(log).unwrap();
    assert!(log.lines().any(|it| it.contains("WARN") && it.contains("not verified")), "{log}");
}
