//! AWS's Signature Version 4, of the one request that MSK takes as a login.

use std::time::SystemTime;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hmac::{Hmac, KeyInit, Mac};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::AwsCredentials;
use crate::net::http::query;

const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const USER_AGENT: &str = concat!("ottla/", env!("CARGO_PKG_VERSION"));

/// A presigned `GET /?Action=kafka-cluster:Connect`.
pub(super) struct Signed<'a> {
    host: &'a str,
    parameters: Vec<(&'static str, String)>,
}

impl<'a> Signed<'a> {
    pub(super) fn new(key: &AwsCredentials, region: &str, host: &'a str, now: SystemTime) -> Self {
        let time = humantime::format_rfc3339_seconds(now).to_string().replace(['-', ':'], "");
        let scope = [&time[..8], region, "kafka-cluster", "aws4_request"];
        // In the order of their names, as the signature needs them.
        let parameters = [
            ("Action", Some("kafka-cluster:Connect".to_owned())),
            ("X-Amz-Algorithm", Some(ALGORITHM.to_owned())),
            ("X-Amz-Credential", Some(format!("{}/{}", key.key_id, scope.join("/")))),
            ("X-Amz-Date", Some(time.clone())),
            ("X-Amz-Expires", Some("900".to_owned())),
            ("X-Amz-Security-Token", key.session_token.clone()),
            ("X-Amz-SignedHeaders", Some("host".to_owned())),
        ];
        let present = parameters.into_iter().filter_map(|(name, value)| Some((name, value?)));
        let mut this = Self { host, parameters: present.collect() };

        let digest = |text: &str| hex(&Sha256::digest(text));
        let request = format!("GET\n/\n{}\nhost:{host}\n\nhost\n{}", this.query(), digest(""));
        let statement = format!("{ALGORITHM}\n{time}\n{}\n{}", scope.join("/"), digest(&request));
        let first_key = format!("AWS4{}", key.secret).into_bytes();
        let signature = scope.into_iter().chain([&*statement]).fold(first_key, |key, part| {
            let mac = Hmac::<Sha256>::new_from_slice(&key).expect("HMAC takes a key of any length");
            mac.chain_update(part).finalize().into_bytes().to_vec()
        });
        this.parameters.push(("X-Amz-Signature", hex(&signature)));
        this.parameters.push(("User-Agent", USER_AGENT.to_owned()));
        this
    }

    /// For `AWS_MSK_IAM`.
    pub(super) fn payload(&self) -> String {
        let own = self.parameters.iter().map(|(name, it)| (name.to_ascii_lowercase(), it.as_str()));
        let fixed = [("version".to_owned(), "2020_10_22"), ("host".to_owned(), self.host)];
        Value::from_iter(own.chain(fixed)).to_string()
    }

    /// For `OAUTHBEARER`.
    pub(super) fn token(&self) -> String {
        URL_SAFE_NO_PAD.encode(format!("https://{}/?{}", self.host, self.query()))
    }

    fn query(&self) -> String {
        query(&Vec::from_iter(self.parameters.iter().map(|(name, it)| (*name, it.as_str()))))
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The signatures are those of `aws-msk-iam-auth` 2.4.0 for Java.
#[test]
fn signatures_equal_those_of_the_java_library() {
    let now = humantime::parse_rfc3339("2026-12-29T13:17:35Z").unwrap();
    for (token, signature) in [
        (None, "cf0110bb0401b03f511eb42cda7b49e0ce17f0b805a94744cf987229f26de754"),
        (Some("to ken/+=~*"), "6065851bfb184c1081ebf231f6364e3b2740093a3b57257418285fb5eb856e5c"),
    ] {
        let key = AwsCredentials::new("MADEUPKEY", "made/up+secret").session_token(token);
        let payload = Signed::new(&key, "eu-west-1", "b-1.broker.test", now).payload();
        assert_eq!(serde_json::from_str::<Value>(&payload).unwrap()["x-amz-signature"], signature);
    }
}
