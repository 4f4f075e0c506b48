//! `sasl.jaas.config`: one login module, its flag, and its options.
//!
//! It takes what Java's `StreamTokenizer` does, and also bare values that Java would want in quotes,
//! and a missing semicolon.

use std::collections::BTreeMap;

use super::foreign::OWN_TOKENS;

const FORM: &str = "must read: MODULE required username=\"...\" password=\"...\";";

/// For each module, its options and the keys that they stand for. Java's names come first, and then
/// those of Strimzi.
const MODULES: &[(&str, &[(&str, &str)])] = &[
    ("PlainLoginModule", &[("username", "sasl.username"), ("password", "sasl.password")]),
    ("ScramLoginModule", &[("username", "sasl.username"), ("password", "sasl.password")]),
    (
        "OAuthBearerLoginModule",
        &[
            ("clientId", "sasl.oauthbearer.client.credentials.client.id"),
            ("clientSecret", "sasl.oauthbearer.client.credentials.client.secret"),
            ("scope", "sasl.oauthbearer.scope"),
            ("ssl.truststore.location", "https.ca.location"),
            ("ssl.truststore.password", "https.ca.password"),
            ("ssl.truststore.certificates", "https.ca.pem"),
            ("oauth.token.endpoint.uri", "sasl.oauthbearer.token.endpoint.url"),
            ("oauth.client.id", "sasl.oauthbearer.client.credentials.client.id"),
            ("oauth.client.secret", "sasl.oauthbearer.client.credentials.client.secret"),
            ("oauth.client.assertion.location", "sasl.oauthbearer.assertion.file"),
            ("oauth.scope", "sasl.oauthbearer.scope"),
            ("oauth.ssl.truststore.location", "https.ca.location"),
            ("oauth.ssl.truststore.password", "https.ca.password"),
            ("awsProfileName", "sasl.aws.profile"),
        ],
    ),
    (
        "Krb5LoginModule",
        &[
            ("serviceName", "sasl.kerberos.service.name"),
            ("principal", "sasl.kerberos.principal"),
            ("keyTab", "sasl.kerberos.keytab"),
            ("ticketCache", "sasl.kerberos.ticket.cache"),
        ],
    ),
    ("IAMLoginModule", &[("awsProfileName", "sasl.aws.profile")]),
];

/// Each text completes a sentence about the key, and repeats no value.
#[derive(Default)]
pub(super) struct Entry {
    pub(super) settings: BTreeMap<&'static str, String>,
    pub(super) doubts: Vec<String>,
}

/// A fault is like a doubt.
pub(super) fn read(text: &str) -> Result<Entry, String> {
    let (module, options) = parse(text).map_err(|fault| explain(text, fault))?;
    let module = module.rsplit('.').next().unwrap_or_default();
    let (_, known) = MODULES.iter().find(|(name, _)| *name == module).ok_or(
        "names a login module that is not supported: implement the trait \
         ottla::security::SaslMechanism",
    )?;
    let is = |name: &str, value: &str| {
        options.get(name).is_some_and(|it| it.eq_ignore_ascii_case(value))
    };
    let (mut entry, mut extensions) = (Entry::default(), Vec::new());
    for (name, value) in &options {
        if let Some((_, key)) = known.iter().find(|(option, _)| option == name) {
            entry.settings.insert(key, value.clone());
            if value.ends_with(['\n', '\r']) && !name.ends_with("certificates") {
                entry.doubts.push(format!("has a {name} that ends in a line break"));
            }
        } else if let Some(extension) = name.strip_prefix("extension_") {
            extensions.push(format!("{extension}={value}"));
        } else if name.starts_with("awsRole") {
            return Err(
                "asks to assume a role: give MskIam::credentials the AWS SDK's provider".into()
            );
        } else if name.starts_with("unsecuredLogin") {
            return Err(format!("asks for an unsigned token: {OWN_TOKENS}"));
        } else if name.starts_with("oauth.") && !name.ends_with(".type") {
            entry.doubts.push(format!("has the option {name:.60}, which has no effect"));
        }
        // Java passes over the rest too, such as a broker's `user_alice`.
    }
    let settings = &mut entry.settings;
    settings.extend(
        (!extensions.is_empty()).then(|| ("sasl.oauthbearer.extensions", extensions.join(","))),
    );
    match module {
        "PlainLoginModule" | "ScramLoginModule" => {
            if !(options.contains_key("username") && options.contains_key("password")) {
                return Err(explain(text, FORM).to_owned());
            }
            let is_token = if is("tokenauth", "true") { "true" } else { "" };
            settings.insert("sasl.scram.tokenauth", is_token.to_owned());
        }
        "Krb5LoginModule" => {
            let keytab =
                settings.remove("sasl.kerberos.keytab").filter(|_| !is("useKeyTab", "false"));
            let keytab = keytab.map(|it| it.strip_prefix("file:").unwrap_or(&it).to_owned());
            settings.insert("sasl.kerberos.keytab", keytab.unwrap_or_default());
        }
        _ => {}
    }
    Ok(entry)
}

/// The likely cause of a `fault` in the form.
fn explain(text: &str, fault: &'static str) -> &'static str {
    match fault {
        FORM if text.contains(is_curly_quote) => "has curly quotes where it needs straight ones",
        FORM if text.contains(" //") || text.contains(" #") => {
            "is cut short by a comment: continued lines are one line, so use /* and */"
        }
        _ => fault,
    }
}

/// The module and its options, of which the last under each name holds.
fn parse(text: &str) -> Result<(String, BTreeMap<String, String>), &'static str> {
    let mut rest = Tokens(text);
    let (module, flag) = (rest.word().ok_or(FORM)?, rest.word().ok_or(FORM)?);
    let flags = ["required", "requisite", "sufficient", "optional"];
    flags.iter().find(|known| known.eq_ignore_ascii_case(&flag)).ok_or(FORM)?;
    let mut options = BTreeMap::new();
    while !rest.take(';') && !rest.0.is_empty() {
        let name = rest.word().filter(|_| rest.take('=')).ok_or(FORM)?;
        options.insert(name, rest.value().ok_or(FORM)?);
    }
    rest.skip_blanks();
    match rest.0.is_empty() {
        true => Ok((module, options)),
        false => Err("goes on after its semicolon; a client has one login module"),
    }
}

struct Tokens<'a>(&'a str);

impl Tokens<'_> {
    /// With comments, which for Java start at any other slash too.
    fn skip_blanks(&mut self) {
        loop {
            self.0 = self.0.trim_start();
            let (comment, end) = match self.0.strip_prefix("/*") {
                Some(comment) => (comment, "*/"),
                None if self.0.starts_with('/') => (self.0, "\n"),
                None => return,
            };
            self.0 = comment.split_once(end).map_or("", |(_, after)| after);
        }
    }

    fn take(&mut self, mark: char) -> bool {
        self.skip_blanks();
        self.0.strip_prefix(mark).map(|after| self.0 = after).is_some()
    }

    fn word(&mut self) -> Option<String> {
        self.skip_blanks();
        self.quoted_or(|text| text.find(|c| !is_of_word(c)))
    }

    fn value(&mut self) -> Option<String> {
        // A bare path is no comment here.
        if ["//", "/*"].iter().any(|mark| self.0.trim_start().starts_with(mark)) {
            self.skip_blanks();
        }
        self.0 = self.0.trim_start();
        self.quoted_or(|text| {
            let word = text.find(|c| !is_of_word(c))?;
            let has_comment = ["//", "/*"].iter().any(|mark| text[word..].starts_with(mark));
            if has_comment {
                Some(word)
            } else {
                text.find(|c: char| c == ';' || c.is_whitespace())
            }
        })
    }

    /// `end` finds where a token without quotes ends.
    fn quoted_or(&mut self, end: impl FnOnce(&str) -> Option<usize>) -> Option<String> {
        match self.0.chars().next()? {
            quote @ ('"' | '\'') => self.quoted(quote),
            // They would become part of the password.
            c if is_curly_quote(c) => None,
            _ => {
                let (token, after) = self.0.split_at(end(self.0).unwrap_or(self.0.len()));
                self.0 = after;
                (!token.is_empty()).then(|| token.to_owned())
            }
        }
    }

    fn quoted(&mut self, quote: char) -> Option<String> {
        let (mut value, mut rest) = (String::new(), self.0[1..].chars());
        loop {
            let c = match rest.next()? {
                c if c == quote => break,
                '\\' => match rest.next()? {
                    'a' => '\x07',
                    'b' => '\x08',
                    'f' => '\x0c',
                    'n' => '\n',
                    'r' => '\r',
                    't' => '\t',
                    'v' => '\x0b',
                    first @ '0'..='7' => {
                        let mut code = first.to_digit(8)?;
                        for _ in 0..if first <= '3' { 2 } else { 1 } {
                            let Some(digit) = rest.clone().next()?.to_digit(8) else { break };
                            code = code * 8 + digit;
                            rest.next();
                        }
                        char::from_u32(code)?
                    }
                    other => other,
                },
                c => c,
            };
            value.push(c);
        }
        self.0 = rest.as_str();
        Some(value)
    }
}

fn is_curly_quote(c: char) -> bool {
    matches!(c, '\u{2018}'..='\u{201f}' | '«' | '»')
}

fn is_of_word(c: char) -> bool {
    c.is_ascii_alphanumeric()
        || matches!(c, '.' | '-' | '_' | '$')
        || (c > '\u{a0}' && !c.is_whitespace())
}
