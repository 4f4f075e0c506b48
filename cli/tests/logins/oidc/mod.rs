//! Tokens from an identity provider: a real one, and endpoints that a script drives.

mod provider;
mod requests;
mod secrets;
mod tokens;

use serde_json::json;

use crate::rig::http::Request;
use crate::rig::user::Settings;

/// With characters that a form or a header could spoil.
const SECRET: &str = "s3cr3t/+=&~";

/// Gives `token-0`, `token-1` and so on, each for this many seconds.
fn issue(seconds: u32) -> impl Fn(usize, &Request) -> (u16, String) {
    move |earlier, _| {
        let reply = json!({ "access_token": format!("token-{earlier}"), "expires_in": seconds });
        (200, reply.to_string())
    }
}

/// `keys` has a line for each key, without `sasl.oauthbearer.` before it.
pub(crate) fn settings(servers: &str, url: &str, keys: &str) -> Settings {
    let full = |line: &str| match line.starts_with("sasl.") || line.starts_with("https.") {
        true => format!("\n{line}"),
        false => format!("\nsasl.oauthbearer.{line}"),
    };
    let keys: String = keys.lines().map(str::trim).map(full).collect();
    let head = format!("sasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.token.endpoint.url={url}");
    Settings::new(servers, &(head + &keys))
}

/// As librdkafka spells it.
fn by_secret(servers: &str, url: &str, more: &str) -> Settings {
    settings(
        servers,
        url,
        &format!("method=oidc\nclient.id=billing\nclient.secret={SECRET}\n{more}"),
    )
}
