//! Which brokers a client trusts.

use ottla::ErrorKind::{Authentication, Config};

use crate::case::run;
use crate::lab::{TOPIC, lab, path};

const UNTRUSTED: &[&str] = &["is not trusted", "ssl.ca.location"];

#[tokio::test]
async fn every_kind_of_trust_store_connects() {
    let case = lab().await.tls("good");
    for store in ["trust.jks", "trust.p12", "openssl_trust.p12", "rsa.jks", "rsa.p12"] {
        case.clone().trust_store(store).works().await;
    }
    case.clone().trust_store("trust.jks").without("ssl.truststore.password").works().await;
    case.file("ssl.ca.location", "root.der").works().await;
}

#[tokio::test]
async fn a_trust_stores_wrong_or_missing_password_is_named() {
    let case = lab().await.tls("good");
    for store in ["trust.jks", "trust.p12", "openssl_trust.p12"] {
        let wrong = case.clone().trust_store(store).set("ssl.truststore.password", "guess");
        wrong.is_refused(Config, &[store, "is wrong: check ssl.truststore.password"]).await;
    }
    let missing = case.trust_store("openssl_trust.p12").without("ssl.truststore.password");
    missing.is_refused(Config, &["needs a password: set ssl.truststore.password"]).await;
}

#[tokio::test]
async fn the_issuers_of_a_stores_own_key_do_not_vouch_for_brokers() {
    for store in ["ec.jks", "ec.p12", "openssl.p12"] {
        lab().await.tls("good").trust_store(store).is_refused(Authentication, UNTRUSTED).await;
    }
}

#[tokio::test]
async fn a_directory_gives_its_certificates_and_other_files_are_passed_over() {
    for case in lab().await.tls("good").on_each_backend() {
        for directory in ["hashed", "binary"] {
            case.clone().file("ssl.ca.location", directory).works().await;
        }
        let empty = case.file("ssl.ca.location", "empty");
        empty.is_refused(Config, &["empty has no certificate to trust"]).await;
    }
}

#[tokio::test]
async fn probe_means_the_systems_authorities() {
    for case in lab().await.tls("good").set("ssl.ca.location", "probe").on_each_backend() {
        case.is_refused(Authentication, UNTRUSTED).await;
        let saved = case.save();
        for (variable, name) in [("SSL_CERT_FILE", "root.crt"), ("SSL_CERT_DIR", "hashed")] {
            let (_, topics, stderr) =
                run(saved.command("topics list").env(variable, path(name))).await;
            assert!(topics.split_whitespace().any(|it| it == TOPIC), "{case:?}: {stderr}");
        }
    }
}

#[tokio::test]
async fn a_named_authority_replaces_the_systems() {
    for case in lab().await.tls("good").file("ssl.ca.location", "stranger.crt").on_each_backend() {
        let saved = case.save();
        let (succeeded, _, stderr) =
            run(saved.command("topics list").env("SSL_CERT_FILE", path("root.crt"))).await;
        assert!(!succeeded && stderr.contains(UNTRUSTED[0]), "{case:?}: {stderr}");
    }
}

#[tokio::test]
async fn a_brokers_own_certificate_can_be_the_trust_store() {
    for listener in ["self_ca", "self_leaf", "good"] {
        let case = lab().await.tls(listener).file("ssl.ca.location", &format!("{listener}.crt"));
        for case in case.on_each_backend() {
            case.works().await;
        }
    }
}

#[tokio::test]
async fn a_self_signed_certificate_is_not_trusted_for_having_a_trusted_ones_name() {
    for listener in ["self_ca", "self_leaf"] {
        let case = lab().await.tls(listener).file("ssl.ca.location", "impostor.crt");
        for case in case.on_each_backend() {
            case.is_refused(Authentication, &["the certificate of", "trust"]).await;
        }
    }
}

#[tokio::test]
async fn a_brokers_own_certificate_still_needs_its_dates_and_its_name() {
    for (listener, fault) in
        [("self_expired", "has expired"), ("localhost_only", "does not have that host name")]
    {
        let case = lab().await.tls(listener).file("ssl.ca.location", &format!("{listener}.crt"));
        for case in case.on_each_backend() {
            case.is_refused(Authentication, &[fault]).await;
        }
    }
}

#[tokio::test]
async fn without_the_check_of_names_the_issuer_still_counts() {
    let case = lab().await.tls("misnamed").set("ssl.endpoint.identification.algorithm", "");
    for case in case.on_each_backend() {
        case.works_with_warnings(&["turns host name checks off"]).await;
        case.file("ssl.ca.location", "stranger.crt").is_refused(Authentication, UNTRUSTED).await;
    }
}

#[tokio::test]
async fn without_verification_any_broker_passes_with_a_warning() {
    for listener in ["self_expired", "v1", "sha512", "misnamed"] {
        let case = lab().await.tls(listener).without("ssl.ca.location");
        for case in case.set("enable.ssl.certificate.verification", "false").on_each_backend() {
            case.works_with_warnings(&["anyone on the network can pose as a broker"]).await;
        }
    }
}
