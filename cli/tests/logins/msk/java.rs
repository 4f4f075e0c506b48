//! Ottla's logins beside those of AWS's library for Java.

use std::time::SystemTime;

use ottla::security::{AwsCredentials, Sasl};

use super::judge::{Fields, judge, read, sign};
use super::{REGION, fixed, secret};
use crate::rig::front::Front;
use crate::rig::maven;
use crate::rig::programs::run;
use crate::rig::user::client;

const ID: &str = "MADEUPKEY";

/// A payload for each host and session token. Java has no network, so it cannot ask AWS anything.
async fn signed_by_java(cases: &[[&str; 2]]) -> String {
    let jars = maven::class_path("software.amazon.msk:aws-msk-iam-auth:2.4.0").await;
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/logins/msk/Signer.java");
    let is_root = run(&["id", "-u"], &[]).await.trim() == "0";
    let unshare = ["unshare", if is_root { "-n" } else { "-rn" }];
    let java = ["env", "-i", "AWS_EC2_METADATA_DISABLED=true", "java", "-cp", &jars, source];
    run(&[&unshare[..], &java, &[ID, &secret(ID), REGION], cases.as_flattened()].concat(), &[])
        .await
}

/// From `20261229T131735Z`.
fn time(date: &str) -> SystemTime {
    let mut text = date.to_owned();
    for (at, mark) in [(13, ':'), (11, ':'), (6, '-'), (4, '-')] {
        text.insert(at, mark);
    }
    humantime::parse_rfc3339(&text).unwrap()
}

#[tokio::test]
async fn at_the_same_time_both_forms_equal_javas() {
    // The OAUTHBEARER form is the same request, signed for the region in place of a broker.
    let (broker, regional) = ("127.0.0.1", &*format!("kafka.{REGION}.amazonaws.com"));
    let odd = "to ken/+=~*";
    let cases = [[broker, ""], [broker, odd], [regional, ""], [regional, odd]];
    let payloads = signed_by_java(&cases).await;
    assert_eq!(payloads.lines().count(), cases.len(), "{payloads}");
    let front = Front::start(|mechanism, message| Ok(format!("{mechanism} {message}"))).await;

    for ([host, token], payload) in cases.into_iter().zip(payloads.lines()) {
        assert_eq!(judge("AWS_MSK_IAM", payload).unwrap(), format!("{ID} {token}").trim());
        let mut expected: Fields = serde_json::from_str(payload).unwrap();
        // Java reads its clock twice, and gives less than 15 minutes if a second ends in between.
        let expires = expected.insert("x-amz-expires".into(), "900".into()).unwrap();
        assert!((840..=900).contains(&expires.parse().unwrap()), "{expires}");
        let signature = sign(&expected, &secret(ID), &expected["x-amz-credential"][ID.len() + 1..]);
        expected.insert("x-amz-signature".into(), signature);
        let now = time(&expected["x-amz-date"]);
        let token = Some(token).filter(|it| !it.is_empty());
        let settings = fixed(AwsCredentials::new(ID, secret(ID)).session_token(token));
        let sasl = if host == broker {
            Sasl::msk_iam(settings)
        } else {
            expected.remove("version");
            Sasl::msk_iam_oauth_bearer(settings)
        };
        client(&front.servers()).sasl(sasl).wall_clock(move || now).build().await.unwrap();
        let login = front.admitted().pop().unwrap();
        let (mechanism, message) = login.split_once(' ').unwrap();
        expected.insert("user-agent".into(), format!("ottla/{}", env!("CARGO_PKG_VERSION")));
        assert_eq!(read(mechanism, message).unwrap(), expected);
    }
}
