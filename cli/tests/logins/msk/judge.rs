//! What MSK does with a login. `java` holds it to AWS's own signatures.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hmac::{Hmac, KeyInit, Mac};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sha2::{Digest, Sha256};

use super::{REGION, secret};
use crate::rig::front::bearer;

/// By lower-case name.
pub(super) type Fields = BTreeMap<String, String>;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// Those of the query that are signed, in order.
const SIGNED: [&str; 7] = [
    "Action",
    "X-Amz-Algorithm",
    "X-Amz-Credential",
    "X-Amz-Date",
    "X-Amz-Expires",
    "X-Amz-Security-Token",
    "X-Amz-SignedHeaders",
];

/// If the signature is right, the key's id, and its session token after a space.
pub(super) fn judge(mechanism: &str, message: &str) -> Result<String, String> {
    let fields = read(mechanism, message).ok_or("the login is malformed")?;
    let (id, scope) = fields["x-amz-credential"].split_once('/').unwrap();
    let is_ours = scope.ends_with(&format!("/{REGION}/kafka-cluster/aws4_request"));
    if !is_ours || fields["x-amz-signature"] != sign(&fields, &secret(id), scope) {
        return Err("Access denied".to_owned());
    }
    Ok(fields.get("x-amz-security-token").map_or(id.to_owned(), |token| format!("{id} {token}")))
}

pub(super) fn read(mechanism: &str, message: &str) -> Option<Fields> {
    if mechanism == "AWS_MSK_IAM" {
        return serde_json::from_str(message).ok();
    }
    let url = URL_SAFE_NO_PAD.decode(bearer(mechanism, message).ok()?).ok()?;
    let (host, query) = str::from_utf8(&url).ok()?.strip_prefix("https://")?.split_once("/?")?;
    let query: Vec<(String, String)> = serde_urlencoded::from_str(query).ok()?;
    let fields = query.into_iter().map(|(name, value)| (name.to_ascii_lowercase(), value));
    Some(fields.chain([("host".to_owned(), host.to_owned())]).collect())
}

pub(super) fn sign(fields: &Fields, secret: &str, scope: &str) -> String {
    let pair = |name: &&str| {
        let value = fields.get(&name.to_ascii_lowercase())?;
        Some(format!("{name}={}", utf8_percent_encode(value, ESCAPED)))
    };
    let query = Vec::from_iter(SIGNED.iter().filter_map(pair)).join("&");
    let (host, date, empty) = (&fields["host"], &fields["x-amz-date"], hex(&Sha256::digest("")));
    let request = hex(&Sha256::digest(format!("GET\n/\n{query}\nhost:{host}\n\nhost\n{empty}")));
    let statement = format!("AWS4-HMAC-SHA256\n{date}\n{scope}\n{request}");
    let mut key = format!("AWS4{secret}").into_bytes();
    for part in scope.split('/').chain([&*statement]) {
        let mac = Hmac::<Sha256>::new_from_slice(&key).unwrap();
        key = mac.chain_update(part).finalize().into_bytes().to_vec();
    }
    hex(&key)
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
