//! `sasl.jaas.config`: one login module, its flag, and its options.

use super::foreign::{KERBEROS, MSK_IAM, OWN_TOKENS};

const FORM: &str = "must read: MODULE required username=\"...\" password=\"...\";";

/// The plain keys that the entry stands for. A fault completes a sentence about the key, and
/// repeats nothing of the value.
pub(super) fn settings(entry: &str) -> Result<Vec<(&'static str, String)>, String> {
    let (module, rest) = word(entry);
    let unsupported = |fix| Err(format!("names a login module that is not supported: {fix}"));
    let takes_password = match module.rsplit('.').next().unwrap_or_default() {
        "PlainLoginModule" | "ScramLoginModule" => true,
        "OAuthBearerLoginModule" => false,
        "Krb5LoginModule" => return unsupported(KERBEROS),
        "IAMLoginModule" => return unsupported(MSK_IAM),
        _ => {
            return unsupported("use PlainLoginModule, ScramLoginModule or OAuthBearerLoginModule");
        }
    };
    let (flag, rest) = word(rest);
    let flags = ["required", "requisite", "sufficient", "optional"];
    if !flags.iter().any(|known| known.eq_ignore_ascii_case(flag)) {
        return Err(FORM.to_owned());
    }
    let (mut settings, mut extensions) = (Vec::new(), Vec::new());
    for (name, value) in options(rest).ok_or(FORM)? {
        match (name, name.strip_prefix("extension_")) {
            ("username", _) if takes_password => settings.push(("sasl.username", value)),
            ("password", _) if takes_password => settings.push(("sasl.password", value)),
            ("tokenauth", _) if value.eq_ignore_ascii_case("true") => {
                return Err("asks for a delegation token, which is not supported: log in as a \
                            SCRAM user, or implement the trait ottla::security::SaslMechanism"
                    .to_owned());
            }
            (_, Some(extension)) => extensions.push(format!("{extension}={value}")),
            // Java passes over the rest too, such as a broker's `user_alice`.
            _ if takes_password => {}
            _ => return Err(format!("has options for fetching a token: {OWN_TOKENS}")),
        }
    }
    let has = |key| settings.iter().any(|(name, _)| *name == key);
    if takes_password && !(has("sasl.username") && has("sasl.password")) {
        return Err(FORM.to_owned());
    }
    if !extensions.is_empty() {
        settings.push(("sasl.oauthbearer.extensions", extensions.join(",")));
    }
    Ok(settings)
}

/// `name=value` pairs up to the closing semicolon, which may be missing.
fn options(mut rest: &str) -> Option<Vec<(&str, String)>> {
    let mut options = Vec::new();
    while !matches!(rest.trim(), "" | ";") {
        let (name, after) = word(rest);
        let after = after.trim_start().strip_prefix('=').filter(|_| !name.is_empty())?.trim_start();
        let (value, after) = match after.chars().next()? {
            quote @ ('"' | '\'') => quoted(&after[1..], quote)?,
            // Typographic quotes would become part of the password.
            first if !first.is_ascii() => return None,
            _ => {
                let end = after.find(|c: char| c == ';' || c.is_whitespace());
                let (value, after) = after.split_at(end.unwrap_or(after.len()));
                (value.to_owned(), after)
            }
        };
        options.push((name, value));
        rest = after;
    }
    Some(options)
}

fn word(text: &str) -> (&str, &str) {
    let text = text.trim_start();
    let end = text.find(|c: char| c == '=' || c == ';' || c.is_whitespace());
    text.split_at(end.unwrap_or(text.len()))
}

fn quoted(text: &str, quote: char) -> Option<(String, &str)> {
    let (mut value, mut rest) = (String::new(), text.chars());
    loop {
        match rest.next()? {
            c if c == quote => return Some((value, rest.as_str())),
            '\\' => value.push(match rest.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                other => other,
            }),
            c => value.push(c),
        }
    }
}
