//! What a token endpoint is sent, and how it is reached.

use std::time::{Duration, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use ottla::ErrorKind;
use serde_json::{Value, json};

use super::{SECRET, by_secret, issue, settings};
use crate::rig::files::Files;
use crate::rig::front::{Front, bearer};
use crate::rig::http::{Request, Web};
use crate::rig::programs::run;
use crate::rig::server::Port;
use crate::rig::user::{assert_error, assert_writes, write};

const JWT_BEARER: &str = "urn:ietf:params:oauth:grant-type:jwt-bearer";

/// The request that these keys lead to, at the time 1,000,000.
async fn request(keys: &str) -> Request {
    let (front, web) = (Front::start(bearer).await, Web::start(issue(3600)));
    let builder = settings(&front.servers(), &format!("{}/token?p=1", web.url), keys).client();
    builder.wall_clock(|| UNIX_EPOCH + Duration::from_secs(1_000_000)).build().await.unwrap();
    web.requests().remove(0)
}

fn basic(pair: &str) -> String {
    format!("Basic {}", STANDARD.encode(pair))
}

/// Returns the header and the claims, if `openssl` accepts the signature.
async fn verify(jwt: &str, key: &str, files: &Files) -> [Value; 2] {
    let (signed, signature) = jwt.rsplit_once('.').unwrap();
    let (text, path) = (files.write("signed", signed), files.path("signature"));
    std::fs::write(&path, URL_SAFE_NO_PAD.decode(signature).unwrap()).unwrap();
    run(&["openssl", "dgst", "-sha256", "-prverify", key, "-signature", &path, &text], &[]).await;
    let parts: [_; 2] = signed.split_once('.').unwrap().into();
    parts.map(|part| serde_json::from_slice(&URL_SAFE_NO_PAD.decode(part).unwrap()).unwrap())
}

#[tokio::test]
async fn a_secret_goes_in_the_header_as_java_sends_it() {
    let keys = format!("client.id=billing\nclient.secret={SECRET}\nscope=kafka api://a/.default");
    let sent = request(&keys).await;
    assert_eq!(sent.target, "POST /token?p=1");
    assert_eq!(sent.headers["authorization"], basic(&format!("billing:{SECRET}")));
    assert_eq!(sent.headers["accept"], "application/json");
    let form = json!({ "grant_type": "client_credentials", "scope": "kafka api://a/.default" });
    assert_eq!(json!(sent.form), form);

    let sent = request(&format!("{keys}\nheader.urlencode=true")).await;
    assert_eq!(sent.headers["authorization"], basic("billing:s3cr3t%2F%2B%3D%26~"));

    // A key without an issuer does not displace the secret.
    let sent = request(&format!("{keys}\nassertion.private.key.file=unused")).await;
    assert_eq!(json!(sent.form), form);
}

#[tokio::test]
async fn a_client_assertion_is_signed_with_an_encrypted_key_and_takes_a_template() {
    let files = Files::new();
    let (key, locked) = (files.key("RS256").await, files.path("locked.key"));
    run(
        &["openssl", "pkcs8", "-topk8", "-in", &key, "-out", &locked, "-passout", "pass:open"],
        &[],
    )
    .await;
    let template = r#"{"header":{"kid":"k1"},"payload":{"sub":"other","tier":2}}"#;
    let keys = format!(
        "client.id=billing
         client.secret=unused
         assertion.private.key.file={locked}
         assertion.private.key.passphrase=open
         assertion.template.file={}
         assertion.claim.iss=billing
         assertion.claim.sub=billing
         assertion.claim.aud=provider
         assertion.claim.exp.seconds=100
         assertion.claim.nbf.seconds=10",
        files.write("template.json", template)
    );
    let mut sent = request(&keys).await;
    let jwt = sent.form.remove("client_assertion").unwrap();
    let form = json!({
        "grant_type": "client_credentials", "client_id": "billing",
        "client_assertion_type": "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
    });
    assert_eq!((json!(sent.form), sent.headers.get("authorization")), (form, None));
    let [header, claims] = verify(&jwt, &key, &files).await;
    assert_eq!(header, json!({ "alg": "RS256", "typ": "JWT", "kid": "k1" }));
    let expected = json!({
        "iss": "billing", "sub": "other", "aud": "provider", "tier": 2,
        "nbf": 999_990, "iat": 1_000_000, "exp": 1_000_100, "jti": claims["jti"].as_str().unwrap(),
    });
    assert_eq!(claims, expected);
}

#[tokio::test]
async fn a_grant_from_a_file_may_come_with_a_secret_and_is_read_for_each_token() {
    let (front, web, files) = (Front::start(bearer).await, Web::start(issue(0)), Files::new());
    let keys = format!("grant.type={JWT_BEARER}\nassertion.file={}", files.write("jwt", "a.b.c\n"));
    let client = by_secret(&front.servers(), &web.url, &keys).client().build().await.unwrap();
    let first = web.requests().remove(0);
    assert_eq!(json!(first.form), json!({ "grant_type": JWT_BEARER, "assertion": "a.b.c" }));
    assert_eq!(first.headers["authorization"], basic(&format!("billing:{SECRET}")));

    std::fs::rename(files.write("new", "d.e.f"), files.path("jwt")).unwrap();
    write(&client).await;
    assert_eq!(web.requests().pop().unwrap().form["assertion"], "d.e.f");
}

#[tokio::test]
async fn an_endpoint_with_tls_must_be_trusted() {
    let (front, files) = (Front::start(bearer).await, Files::new());
    let (web, certificate) = Web::start_with_tls(issue(3600));
    let (_, stranger) = Web::start_with_tls(issue(3600));
    let trusting = |pem: &str| {
        let keys = format!("https.ca.location={}", files.write("ca.pem", pem));
        by_secret(&front.servers(), &web.url, &keys)
    };
    trusting(&stranger).assert_both_refused("name its CA's file in https.ca.location").await;
    assert!(web.requests().is_empty());
    trusting(&certificate).assert_both_work().await;
}

#[tokio::test]
async fn extensions_go_to_the_broker() {
    let (front, web) = (Front::start(bearer).await, Web::start(issue(3600)));
    let keys = "extensions=logicalCluster=lkc-1, identityPoolId=pool-2";
    assert_writes(by_secret(&front.servers(), &web.url, keys).client()).await;
    front.assert_admitted("token-0 logicalCluster=lkc-1 identityPoolId=pool-2");
}

#[tokio::test]
async fn settings_that_cannot_work_fail_before_any_request() {
    let (front, web, files) = (Front::start(bearer).await, Web::start(issue(3600)), Files::new());
    let ec = format!("assertion.private.key.file={}", files.key("ES256").await);
    for (keys, why) in [
        ("client.id=billing".to_owned(), "needs sasl.oauthbearer.client.id and"),
        (format!("grant.type={JWT_BEARER}"), "needs sasl.oauthbearer.assertion.file or"),
        (format!("assertion.file={}", files.write("empty", "\n")), "is empty"),
        (format!("assertion.file={}", files.path("missing")), "missing"),
        (format!("{ec}\nassertion.algorithm=RS256"), "is for ES256"),
        (format!("{ec}\nassertion.template.file={}", files.write("t", "{}")), "has no object"),
    ] {
        let settings = settings(&front.servers(), &web.url, &keys);
        assert_error(&settings.client().build().await.unwrap_err(), ErrorKind::Config, why);
        settings.assert_binary_refused(why).await;
    }
    assert!(web.requests().is_empty());
}

#[tokio::test]
async fn a_url_has_a_scheme_a_host_and_at_most_a_port() {
    // With no broker there is no login, so a URL that got through would still not be fetched.
    let closed = Port::claim();
    let check = |url| by_secret(&closed.address().to_string(), url, "").client().check();
    for url in ["127.0.0.1/token", "ftp://127.0.0.1", "http://a:b@127.0.0.1", "http://[::1]:65536"]
    {
        assert_error(&check(url).await.unwrap_err(), ErrorKind::Config, "must read https://HOST");
    }
    for url in ["http://127.0.0.1", "http://[::1]/token", "http://[::1]:65535/token"] {
        check(url).await.unwrap();
    }
}
