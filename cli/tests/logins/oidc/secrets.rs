//! No secret, assertion or token shows in a log, an error or `Debug`.

use std::fs::{self, File};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ottla::security::{Assertion, Oidc, Sasl};
use serde_json::json;

use super::{SECRET, by_secret, issue};
use crate::rig::files::Files;
use crate::rig::front::{Front, bearer};
use crate::rig::http::{Request, Web};
use crate::rig::user::{assert_refused, write};

/// Repeats all that it was sent, also decoded.
fn echo(status: u16, request: &Request) -> (u16, String) {
    let header = &request.headers["authorization"];
    let pair = STANDARD.decode(header.trim_start_matches("Basic ")).unwrap();
    let said =
        format!("{header} {} {}", String::from_utf8(pair).unwrap(), request.form["assertion"]);
    (status, json!({ "error": "echo", "error_description": said }).to_string())
}

#[track_caller]
fn assert_hidden(text: &str, beside: &str) {
    assert!(text.contains(beside), "{beside}: {text}");
    // The last is how the header's Base64 starts.
    for secret in ["s3cr3t", "my.own.jwt", "in-the-query", "token-1", "YmlsbGluZz"] {
        assert!(!text.contains(secret), "{secret}: {text}");
    }
}

#[tokio::test]
async fn nothing_secret_is_shown() {
    let (front, files) = (Front::start(bearer).await, Files::new());
    // The client has threads of its own, which only a global subscriber hears.
    let log = Arc::new(File::create(files.path("log")).unwrap());
    tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_writer(log).init();
    let jwt = files.write("jwt", "my.own.jwt");
    let settings = |web: &Web, encode: bool| {
        let keys = format!(
            "grant.type=urn:ietf:params:oauth:grant-type:jwt-bearer
             assertion.file={jwt}
             header.urlencode={encode}"
        );
        by_secret(&front.servers(), &format!("{}/?key=in-the-query", web.url), &keys)
    };

    let refusing = Web::start(|_, request: &Request| echo(401, request));
    for encode in [false, true] {
        let settings = settings(&refusing, encode);
        let error = assert_refused(settings.client(), "echo").await;
        assert_hidden(&format!("{error} {error:?}"), "billing:<hidden>");
        assert_hidden(&settings.run("topics list -vv", "").await.unwrap_err(), "echo");
    }

    let failing_once = || {
        Web::start(|earlier, request: &Request| match earlier {
            0 => echo(503, request),
            _ => issue(3600)(1, request),
        })
    };
    let said = settings(&failing_once(), false).run("topics list -vv", "").await.unwrap();
    assert_hidden(&said, "answered 503");
    let web = failing_once();
    let settings = settings(&web, false);
    let client = settings.client().build().await.unwrap();
    write(&client).await;
    assert_hidden(&fs::read_to_string(files.path("log")).unwrap(), &web.url);
    assert_hidden(&settings.run("check --settings", "").await.unwrap(), "billing");
    assert_hidden(
        &format!("{:?} {client:?} {:?}", settings.client(), client.settings()),
        "billing",
    );

    let assertion = Assertion::signed_with_pem(SECRET).key_password(SECRET);
    let oidc = Oidc::new(format!("{}/?key=in-the-query", web.url)).client_secret("billing", SECRET);
    assert_hidden(&format!("{assertion:?} {oidc:?} {:?}", Sasl::oidc(oidc.clone())), "billing");
}
