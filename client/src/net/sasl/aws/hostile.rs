//! A profile's file, and the replies of STS and of a container's endpoint.

use super::chain::{read_container_reply, read_sts_reply};
use super::profile;
use crate::hostile::{AwsSources, Parser};

impl Parser for AwsSources {
    fn seeds() -> Vec<Vec<u8>> {
        let seeds = [
            "[profile default] ; a\r\naws_access_key_id = \"K\" # b\n[other]\nregion=c",
            "<Credentials><AccessKeyId>K</AccessKeyId><SecretAccessKey>S</SecretAccessKey>\
             <SessionToken>T</SessionToken><Expiration>2030-01-02T03:04:05.678Z</Expiration>",
            r#"{"AccessKeyId":"K","SecretAccessKey":"S","Expiration":"2030-01-02T03:04:05Z"}"#,
        ];
        seeds.map(Vec::from).into()
    }

    fn check(input: &[u8]) -> bool {
        let profile = profile::parse("it", input, "default").unwrap_or_default();
        assert!(profile.values().all(|value| !value.contains(['\n', '\r'])));
        let body = String::from_utf8_lossy(input);
        read_sts_reply(&body).or(read_container_reply(&body)).is_some() || !profile.is_empty()
    }
}
