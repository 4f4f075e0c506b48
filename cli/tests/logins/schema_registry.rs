//! A schema registry over TLS, with tokens from an identity provider.

use ottla::Properties;
use ottla_schema::{ErrorKind, Registry};

use crate::rig::http::Web;

async fn connect(keys: &[(&str, &str)]) -> ottla_schema::Result<Registry> {
    Registry::builder()
        .properties(&Properties::from_pairs(keys.iter().copied()).unwrap())
        .build()
        .await
}

#[tokio::test]
async fn only_the_registrys_own_keys_name_its_ca() {
    let (web, ca) = Web::start_with_tls(|_, _| (200, "{}".into()));
    let url = ("schema.registry.url", &*web.url);
    connect(&[url, ("schema.registry.ssl.truststore.certificates", &ca)]).await.unwrap();
    let error = connect(&[url, ("security.protocol", "SSL"), ("ssl.truststore.certificates", &ca)])
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::AccessDenied);
    assert!(error.to_string().contains("schema.registry.ssl.truststore.location"), "{error}");
}

#[tokio::test]
async fn a_gateways_own_refusal_is_an_outage_and_no_verdict_on_a_schema() {
    for status in [400, 407, 409, 422] {
        let web =
            Web::start(
                move |earlier, _| {
                    if earlier == 0 { (200, "{}".into()) } else { (status, "<html>".into()) }
                },
            );
        let registry =
            connect(&[("schema.registry.url", &web.url), ("max.retries", "0")]).await.unwrap();
        assert_eq!(
            registry.latest("s").await.unwrap_err().kind(),
            ErrorKind::Unavailable,
            "{status}"
        );
    }
}

#[tokio::test]
async fn a_token_serves_many_calls_and_is_replaced_once_it_is_refused() {
    let provider = Web::start(|earlier, _| {
        (200, format!(r#"{{"access_token":"token{earlier}","expires_in":3600}}"#))
    });
    let web = Web::start(|earlier, request| match earlier {
        0 => (200, "{}".into()),
        2 => (401, format!(r#"{{"message":"{} has expired"}}"#, request.headers["authorization"])),
        _ => (200, "[]".into()),
    });
    let url = format!("{}/apis/ccompat/v6/", web.url);
    let keys = [
        ("schema.registry.url", &*url),
        ("bearer.auth.credentials.source", "OAUTHBEARER"),
        ("bearer.auth.issuer.endpoint.url", &provider.url),
        ("bearer.auth.client.id", "billing"),
        ("bearer.auth.client.secret", "secret"),
        ("bearer.auth.scope", "schemas"),
        ("bearer.auth.logical.cluster", "lsrc-1"),
        ("bearer.auth.identity.pool.id", "pool-1"),
    ];
    let registry = connect(&keys).await.unwrap();
    registry.subjects().await.unwrap();
    let error = registry.subjects().await.unwrap_err().to_string();
    assert!(error.contains("Bearer <hidden> has expired"), "{error}");
    registry.subjects().await.unwrap();

    let (asked, last) = (provider.requests(), web.requests().pop().unwrap());
    assert_eq!((asked.len(), &*asked[0].form["scope"]), (2, "schemas"));
    let headers = ["authorization", "target-sr-cluster", "confluent-identity-pool-id"]
        .map(|it| &*last.headers[it]);
    assert_eq!(
        (&*last.target, headers),
        ("GET /apis/ccompat/v6/subjects", ["Bearer token1", "lsrc-1", "pool-1"])
    );
}
