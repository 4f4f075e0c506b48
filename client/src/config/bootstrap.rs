//! Parsing of `bootstrap.servers`.

use std::net::Ipv6Addr;

use super::properties::layers;
use crate::base::error::{Error, Result};
use crate::base::settings::require;
use crate::net::Address;

const DEFAULT_PORT: u16 = 9092;
const PREFIXES: [&str; 4] = ["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"];

pub(super) fn parse(list: &str) -> Result<Vec<Address>> {
    parse_list(list).map_err(|fault| Error::config(format!("bootstrap.servers {fault}")))
}

/// A fault completes a sentence about the key.
pub(super) fn parse_list(list: &str) -> Result<Vec<Address>, String> {
    let mut addresses = Vec::new();
    for entry in entries(list) {
        let address = parse_one(entry).map_err(|fault| {
            // What comes before an '@' may be a password.
            let shown = entry.rsplit('@').next().unwrap_or_default();
            format!("has {shown:?}, which {fault}")
        })?;
        if !addresses.contains(&address) {
            addresses.push(address);
        }
    }
    if addresses.is_empty() {
        return Err("is empty: give at least one host:port".to_owned());
    }
    Ok(addresses)
}

/// Dropping `SSL://` in silence would send in the clear what was meant to be encrypted.
pub(super) fn check_prefixes(list: &str, protocol: &str) -> Result<()> {
    let (has_tls, has_sasl) = layers(protocol);
    entries(list).filter_map(|entry| entry.split_once("://")).try_for_each(|(prefix, _)| {
        let (tls, sasl) = layers(&prefix.to_ascii_uppercase());
        require((has_tls || !tls) && (has_sasl || !sasl), || {
            format!("bootstrap.servers has {prefix}://, but security.protocol is {protocol}")
        })
    })
}

fn entries(list: &str) -> impl Iterator<Item = &str> {
    list.split(|c: char| c == ',' || c.is_whitespace()).filter(|entry| !entry.is_empty())
}

fn parse_one(entry: &str) -> Result<Address, &'static str> {
    if entry.contains('@') {
        return Err("cannot carry a user name or password");
    }
    let entry = match entry.split_once("://") {
        None => entry,
        Some((prefix, rest)) if PREFIXES.contains(&&*prefix.to_ascii_uppercase()) => rest,
        Some(_) => return Err("has a prefix that is no security protocol; write host:port"),
    };
    let (host, port) = match entry.strip_prefix('[') {
        Some(bracketed) => {
            let (host, rest) = bracketed.split_once(']').ok_or("lacks its closing ']'")?;
            let without_zone = host.split('%').next().unwrap_or_default();
            without_zone.parse::<Ipv6Addr>().map_err(|_| "has no IPv6 address in its brackets")?;
            (host, (!rest.is_empty()).then(|| rest.strip_prefix(':').unwrap_or("")))
        }
        None if entry.matches(':').count() > 1 => {
            return Err("has several colons; an IPv6 address goes in brackets, as in [::1]:9092");
        }
        None => {
            let (host, port) = entry.split_once(':').map_or((entry, None), |(h, p)| (h, Some(p)));
            let legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_');
            if host.is_empty() || !host.chars().all(legal) {
                return Err("does not start with a host name or an IP address");
            }
            (host, port)
        }
    };
    let port = match port {
        None => DEFAULT_PORT,
        Some(text) => {
            text.parse().ok().filter(|&p| p != 0).ok_or("needs a port from 1 to 65535")?
        }
    };
    Ok(Address { host: host.into(), port })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_lists_as_people_write_them() {
        let parsed = parse(" a:1, PLAINTEXT://b.example:2,,[::1]:3 c [::2] a:1\n").unwrap();
        let shown: Vec<_> = parsed.iter().map(Address::to_string).collect();
        assert_eq!(shown, ["a:1", "b.example:2", "[::1]:3", "c:9092", "[::2]:9092"]);
    }

    #[test]
    fn names_the_fault_in_a_bad_entry() {
        for (entry, fault) in [
            (" , ", "is empty"),
            ("a:0", "needs a port"),
            ("a:", "needs a port"),
            ("a:65536", "needs a port"),
            ("[::1]9092", "needs a port"),
            (":9092", "host name"),
            ("::1:9092", "brackets"),
            ("[::1:9092", "closing"),
            ("https://a:1", "prefix"),
        ] {
            let text = parse(entry).unwrap_err().to_string();
            assert!(text.contains(fault), "{entry}: {text}");
        }
    }

    #[test]
    fn a_prefix_cannot_promise_more_than_is_set_up() {
        assert!(check_prefixes("sasl_ssl://a:1, PLAINTEXT://b:1", "SASL_SSL").is_ok());
        assert!(check_prefixes("a:1,SSL://b:1", "SASL_PLAINTEXT").is_err());
        assert!(check_prefixes("SASL_SSL://a:1", "SSL").is_err());
    }

    #[test]
    fn a_password_in_an_entry_is_not_repeated() {
        assert!(!parse("app:hunter2@a:1").unwrap_err().to_string().contains("hunter2"));
    }
}
