//! Certificates that OpenSSL can use and rustls cannot.

use ottla::ErrorKind::{Authentication, Config};

use crate::lab::lab;

/// Each listener, with the cause that rustls gives and a cure.
const BEYOND_RUSTLS: [(&str, &str, &str); 3] = [
    ("v1", "is X.509 v1", "reissue it as v3"),
    ("cn_only", "common name", "reissue it with a subject alternative name"),
    ("sha512", "ECDSA with SHA-512", "reissue it with SHA-256"),
];

#[tokio::test]
async fn rustls_gives_the_cause_and_both_cures() {
    for (listener, cause, cure) in BEYOND_RUSTLS {
        let parts = ["localhost:", cause, cure, "set ssl.backend=openssl"];
        lab().await.by_name(listener).is_refused(Authentication, &parts).await;
    }
}

#[tokio::test]
async fn rustls_lists_the_names_that_a_certificate_has() {
    let case = lab().await.tls("localhost_only");
    case.is_refused(Authentication, &["does not have that host name, but \"localhost\""]).await;
}

#[tokio::test]
async fn a_p521_client_key_needs_openssl() {
    let case = lab().await.tls("mutual").pem("p521.pem", "p521.key");
    case.is_refused(Config, &["p521.key is not", "P-384", "set ssl.backend=openssl"]).await;
    #[cfg(feature = "openssl")]
    case.set("ssl.backend", "openssl").works().await;
}

#[cfg(feature = "openssl")]
mod openssl {
    use ottla::ErrorKind::Protocol;

    use super::*;

    #[tokio::test]
    async fn it_connects_where_rustls_cannot() {
        for (listener, ..) in BEYOND_RUSTLS {
            lab().await.by_name(listener).set("ssl.backend", "openssl").works().await;
        }
    }

    #[tokio::test]
    async fn it_refuses_a_wrong_name() {
        let lab = lab().await;
        let by_address = BEYOND_RUSTLS.map(|(listener, ..)| lab.tls(listener));
        for case in by_address.into_iter().chain([lab.by_name("misnamed")]) {
            let case = case.set("ssl.backend", "openssl");
            case.is_refused(Authentication, &["does not have that host name"]).await;
        }
    }

    #[tokio::test]
    async fn it_refuses_an_untrusted_issuer() {
        for (listener, ..) in BEYOND_RUSTLS {
            let case = lab().await.by_name(listener).set("ssl.backend", "openssl");
            let case = case.file("ssl.ca.location", "stranger.crt");
            case.is_refused(Authentication, &["is not trusted", "ssl.ca.location"]).await;
        }
    }

    #[tokio::test]
    async fn it_names_a_plaintext_listener() {
        let case = lab().await.tls("plain").set("ssl.backend", "openssl");
        case.is_refused(Protocol, &["speaks plaintext", "security.protocol"]).await;
    }
}

#[tokio::test]
async fn both_keep_to_the_enabled_versions() {
    for case in lab().await.tls("mutual_12").pem("app.pem", "app.key").on_each_backend() {
        case.clone().set("ssl.enabled.protocols", "TLSv1.2").works().await;
        let newer = case.set("ssl.enabled.protocols", "TLSv1.3");
        newer.is_refused(Authentication, &["shares no TLS version"]).await;
    }
}
