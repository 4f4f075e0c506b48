use std::io;

use futures_util::future::BoxFuture;
use ottla::ErrorKind::{Authentication, Config, Protocol};
use ottla::admin::NewTopic;
use ottla::security::Tls;
use ottla::security::rustls::pki_types::{CertificateDer, pem::PemObject};
use ottla::security::rustls::{ClientConfig, RootCertStore};
use ottla::{Client, Connector, Socket};
use support::{assert_error, unique};

use super::pki::{Authority, Identity};
use super::{assert_works, refusal, secure};

#[tokio::test]
async fn mutual_tls_loads_whole_bundles_and_sends_whole_chains() {
    let secure = secure().await;
    let Identity { chain, key } = secure.issuer.issue("app", &[]);
    let bundle = Authority::root("another").pem() + &secure.root.pem();
    for listener in ["mutual", "mutual_12"] {
        let tls = Tls::new().ca_pem(&*bundle).client_certificate_pem(&*chain, &*key);
        assert_works(secure.at(listener).tls(tls)).await;
    }
}

#[tokio::test]
async fn a_missing_untrusted_or_expired_client_certificate_is_named() {
    let secure = secure().await;
    let show = |Identity { chain, key }| secure.trust().client_certificate_pem(chain, key);
    let stranger = show(Authority::root("stranger").issue("app", &[]));
    for tls in [secure.trust(), stranger, show(secure.issuer.issue_expired("app", &[]))] {
        for listener in ["mutual", "mutual_12"] {
            let builder = secure.at(listener).tls(tls.clone());
            // Kafka 2.8 garbles the alert with which it refuses, so only the handshake is named.
            if support::release(&secure.kafka.version()) < [3, 0] {
                let error = refusal(builder.bootstrap_timeout(support::secs(5))).await;
                let text = error.to_string();
                assert!(
                    text.contains("client certificate") || text.contains("handshake"),
                    "{text}"
                );
            } else {
                assert_error(&refusal(builder).await, Authentication, &["client certificate"]);
            }
        }
    }
}

#[tokio::test]
async fn an_untrusted_or_expired_broker_certificate_is_named() {
    let secure = secure().await;
    // The second has the right CA's name, and not its key.
    for authority in ["stranger", "root"] {
        for checks_name in [true, false] {
            let tls = Tls::new().ca_pem(Authority::root(authority).pem());
            let error = refusal(secure.at("tls").tls(tls.check_host_name(checks_name))).await;
            assert_error(&error, Authentication, &["is not trusted", "ssl.ca.location"]);
        }
    }
    for checks_name in [true, false] {
        let tls = secure.trust().check_host_name(checks_name);
        assert_error(
            &refusal(secure.at("expired").tls(tls)).await,
            Authentication,
            &["has expired"],
        );
    }
}

#[tokio::test]
async fn the_systems_authorities_do_not_vouch_for_a_private_one() {
    let error = refusal(secure().await.at("tls").tls(Tls::new())).await;
    assert!(error.to_string().contains("ssl.ca.location"), "{error}");
}

/// Sends every name to loopback, with no DNS.
struct Loopback;

impl Connector for Loopback {
    fn connect<'a>(&'a self, _: &'a str, port: u16) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        Box::pin(async move {
            Ok(Box::new(tokio::net::TcpStream::connect(("127.0.0.1", port)).await?) as _)
        })
    }
}

#[tokio::test]
async fn each_broker_is_checked_against_the_name_that_it_advertises() {
    let secure = secure().await;
    // The certificate has the bootstrap name, less its final dot, but not the advertised address.
    let by_name = secure.kafka.listener_servers("misnamed").replace("127.0.0.1", "localhost.");
    let builder = Client::builder().bootstrap_servers(by_name).connector(Loopback);
    let client = builder.clone().tls(secure.trust()).build().await.unwrap();
    let error = client.admin().create_topic(NewTopic::new(unique("t"))).await.unwrap_err();
    assert_error(&error, Authentication, &["broker 1 at 127.0.0.1", "host name"]);

    assert_works(builder.tls(secure.trust().check_host_name(false))).await;
}

#[tokio::test]
async fn a_mix_up_of_plaintext_and_tls_is_named_both_ways() {
    let secure = secure().await;
    assert_error(&refusal(secure.at("tls")).await, Protocol, &["speaks TLS", "security.protocol"]);
    let plaintext = secure.at("tls").bootstrap_servers(secure.kafka.bootstrap_servers());
    for builder in [plaintext, secure.at("plain_only")] {
        let error = refusal(builder.tls(secure.trust())).await;
        assert_error(&error, Protocol, &["speaks plaintext", "security.protocol"]);
    }
}

#[tokio::test]
async fn a_callers_own_rustls_settings_are_used() {
    let secure = secure().await;
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(secure.root.pem().as_bytes()).unwrap()).unwrap();
    #[allow(deprecated, reason = "it is the one provider that the library links")]
    let provider = ottla::security::rustls::crypto::ring::default_provider();
    let config = ClientConfig::builder_with_provider(provider.into());
    let config = config.with_safe_default_protocol_versions().unwrap();
    let tls = Tls::rustls(config.with_root_certificates(roots).with_no_client_auth());
    assert_works(secure.at("tls").tls(tls.clone())).await;
    let mixed = secure.at("tls").tls(tls.check_host_name(false));
    assert_error(&refusal(mixed).await, Config, &["cannot be combined"]);
}

#[tokio::test]
async fn renewed_files_serve_new_connections_and_damaged_ones_are_passed_over() {
    let secure = secure().await;
    let file = tempfile::NamedTempFile::new().unwrap();
    let save = |Identity { chain, key }| std::fs::write(&file, key + &chain).unwrap();
    let tls = secure.trust().client_certificate_files(file.path(), file.path());
    save(secure.issuer.issue("guest", &[]));
    let client = secure.at("mutual").tls(tls).build().await.unwrap();
    // Each admin handle dials anew.
    let create = async || client.admin().create_topic(NewTopic::new(unique("t"))).await;
    assert_eq!(create().await.unwrap_err().kind(), ottla::ErrorKind::Authorization);
    save(secure.issuer.issue("app", &[]));
    create().await.unwrap();
    std::fs::write(&file, "half written").unwrap();
    create().await.unwrap();
}

#[tokio::test]
async fn a_key_of_another_certificate_is_refused_before_any_connection() {
    let authority = Authority::root("root");
    let (one, other) = (authority.issue("app", &[]), authority.issue("app", &[]));
    let tls = Tls::new().ca_pem(authority.pem()).client_certificate_pem(one.chain, &*other.key);
    let builder = secure().await.at("mutual").tls(tls);
    assert!(!format!("{builder:?}").contains(other.key.lines().nth(1).unwrap()));
    assert_error(&refusal(builder).await, Config, &["does not belong"]);
}
