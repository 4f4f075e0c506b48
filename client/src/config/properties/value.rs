//! Checking a value, and giving it the one spelling that the builders read.

use super::keys::{Key, RESETS, Spellings};
use crate::base::settings::MIN_METADATA_IDLE;
use crate::config::bootstrap;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Text,
    Bool,
    Count,
    Bytes,
    /// Milliseconds, which may have a fraction.
    Millis,
    /// 0 (librdkafka) and -1 (Java) mean no limit.
    MillisOrNever,
    /// The same, but a value that is too low or cannot be read is only a warning.
    IdleMillis,
    /// -1 means the codec's own.
    Level,
    Choice(Spellings),
    /// A list of choices, in order.
    Choices(Spellings),
    /// A Java class, which goes by the last part of its name.
    Class(Spellings),
    Servers,
    Reset,
    Path,
    Pem,
    HostCheck,
    TlsVersions,
    /// Taken as it is, also in a file.
    Credential,
    /// Taken as it is, after a file's escapes.
    Password,
    Jaas,
    Url,
}

/// Completes a sentence about the key.
type Fault = String;

impl Key {
    pub(super) fn is_password(&self) -> bool {
        self.name == "sasl.password" || self.kind == Kind::Password
    }

    pub(super) fn is_secret(&self, value: &str) -> bool {
        let is_url_with_more = self.kind == Kind::Url && value.contains(['@', '?']);
        self.is_password() || matches!(self.kind, Kind::Jaas | Kind::Pem) || is_url_with_more
    }

    /// Whether a file's backslashes are not escapes here: only librdkafka's tools read the
    /// credential keys, and they have no escapes, and `C:\certs\new.pem` can mean only one thing.
    pub(super) fn keeps_backslashes(&self, value: &str) -> bool {
        let starts_a_name = |after: &str| after.starts_with(char::is_alphanumeric);
        let lone = || value.replace("\\\\", "").split('\\').skip(1).any(starts_a_name);
        self.kind == Kind::Credential || self.kind == Kind::Path && lone()
    }

    /// `name` is the one that the value was given under.
    pub(super) fn normalize(&self, name: &str, given: &str) -> Result<String, Fault> {
        let value = match self.kind {
            Kind::Credential | Kind::Password => return Ok(given.to_owned()),
            Kind::Text | Kind::Jaas => given.trim(),
            _ => unquoted(given.trim()).unwrap_or(given.trim()),
        };
        let wrong = |wanted: &str| {
            let hint =
                if value.contains('#') { " (a comment needs a line of its own)" } else { "" };
            let shown: String = value.chars().take(100).collect();
            format!("must be {wanted}, not {shown:?}{hint}")
        };
        let never = i32::MAX.to_string();
        match self.kind {
            Kind::HostCheck if value.is_empty() => Ok("none".to_owned()),
            _ if value.is_empty() => Ok(String::new()),
            Kind::Text | Kind::Credential | Kind::Password | Kind::Jaas | Kind::Pem | Kind::Url => {
                Ok(value.to_owned())
            }
            Kind::Bool => choose(&[&["true", "t", "1"], &["false", "f", "0"]], value)
                .ok_or_else(|| wrong("true or false")),
            Kind::Count => (value.parse::<u32>().map(|count| count.to_string()))
                .map_err(|_| wrong("a whole number from 0 to 4294967295")),
            Kind::Bytes => {
                let in_kib = name.to_ascii_lowercase().ends_with("kbytes");
                let (unit, scale) = if in_kib { ("KiB", 1024) } else { ("bytes", 1) };
                let bytes = value.parse::<usize>().ok().and_then(|count| count.checked_mul(scale));
                Ok(bytes.ok_or_else(|| wrong(&format!("a whole number of {unit}")))?.to_string())
            }
            Kind::MillisOrNever | Kind::IdleMillis if matches!(value, "0" | "-1") => Ok(never),
            Kind::Millis | Kind::MillisOrNever | Kind::IdleMillis => {
                millis(value).ok_or_else(|| wrong("a number of milliseconds, with no separators"))
            }
            Kind::Level if value == "-1" => Ok(String::new()),
            Kind::Level => (value.parse::<i32>().map(|level| level.to_string()))
                .map_err(|_| wrong("a whole number")),
            Kind::Choice(choices) => {
                choose(choices, value).ok_or_else(|| wrong(&list(choices)) + self.way_out())
            }
            Kind::Class(choices) => choose(choices, value.rsplit('.').next().unwrap_or_default())
                .ok_or_else(|| wrong(&list(choices)) + self.way_out()),
            Kind::TlsVersions => {
                let listed = || value.split(',').map(|it| it.trim_matches([' ', '[', ']']));
                let offered = ["TLSv1.2", "TLSv1.3"].into_iter();
                let chosen = offered.filter(|it| listed().any(|one| one.eq_ignore_ascii_case(it)));
                let chosen = Some(Vec::from_iter(chosen).join(",")).filter(|it| !it.is_empty());
                chosen.ok_or_else(|| wrong("a list with TLSv1.2 or TLSv1.3"))
            }
            Kind::Choices(choices) => {
                let items = value.trim_matches(['[', ']']).split(',').map(str::trim);
                let chosen = items.filter(|item| !item.is_empty()).map(|item| {
                    choose(choices, item.strip_prefix("class ").unwrap_or(item))
                        .ok_or_else(|| wrong(&list(choices)) + self.way_out())
                });
                Ok(chosen.collect::<Result<Vec<_>, _>>()?.join(","))
            }
            Kind::Servers if value.contains(" #") => {
                Err("has a '#' in its value; a comment needs a line of its own".to_owned())
            }
            Kind::Servers => bootstrap::parse_list(value).map(|_| value.to_owned()),
            Kind::Reset => choose(RESETS, value).or_else(|| by_duration(value)).ok_or_else(|| {
                wrong("earliest, latest, none, or by_duration: and a time such as PT1H30M or P2D")
            }),
            Kind::HostCheck => {
                choose(&[&["https"], &["none"]], value).ok_or_else(|| wrong("https or none"))
            }
            // librdkafka's word for the system's roots, which are our default.
            Kind::Path if value == "probe" => Ok(String::new()),
            Kind::Path if value.contains("-----BEGIN") => {
                Err("takes the path of a file, not its contents".to_owned())
            }
            Kind::Path => Ok(value.to_owned()),
        }
    }

    /// Why a value that we take may not be what was meant.
    pub(super) fn doubt(&self, value: &str) -> Option<&'static str> {
        let is_too_low = |millis: f64| millis < MIN_METADATA_IDLE.as_millis() as f64;
        match self.kind {
            Kind::IdleMillis if value.parse().is_ok_and(is_too_low) => {
                Some("is below its minimum, and counts as 5000")
            }
            Kind::HostCheck if value == "none" => {
                Some("turns host name checks off: any certificate from a trusted CA will pass")
            }
            Kind::Bool
                if self.name == "enable.ssl.certificate.verification" && value == "false" =>
            {
                Some("is false, so anyone on the network can pose as a broker")
            }
            Kind::Credential | Kind::Password if value.ends_with(['\n', '\r']) => {
                Some("ends in a line break, which counts as part of its value")
            }
            Kind::Millis if self.name == "auto.commit.interval.ms" && value == "0" => {
                Some("is 0, which commits every 100 ms; to commit less, set enable.auto.commit")
            }
            _ if value.split_once("${").is_some_and(|(_, rest)| rest.contains('}')) => {
                Some("has a ${...}, which is not filled in")
            }
            Kind::Text | Kind::Credential | Kind::Password | Kind::Path if value.contains(" #") => {
                Some("has a '#' in its value; a comment needs a line of its own")
            }
            Kind::Text | Kind::Credential | Kind::Password if unquoted(value).is_some() => {
                Some("is in quotes, which count as part of its value")
            }
            _ => None,
        }
    }

    fn way_out(&self) -> &'static str {
        match self.name {
            "partitioner" | "partitioner.class" => {
                ": for another rule, implement the trait ottla::producer::Partitioner"
            }
            "partition.assignment.strategy" => {
                ": for another rule, implement the trait ottla::consumer::Assignor"
            }
            "sasl.mechanism" => ": for another, implement the trait ottla::security::SaslMechanism",
            name if !name.starts_with("sasl.") => "",
            _ if matches!(self.kind, Kind::Class(_)) => {
                ": other Java classes cannot run here, so do their work in Sasl::oauth_bearer or the \
                 trait ottla::security::SaslMechanism"
            }
            _ => "",
        }
    }
}

fn unquoted(value: &str) -> Option<&str> {
    ['"', '\''].into_iter().find_map(|quote| value.strip_prefix(quote)?.strip_suffix(quote))
}

fn choose(choices: Spellings, value: &str) -> Option<String> {
    let chosen = choices.iter().find(|all| all.iter().any(|one| one.eq_ignore_ascii_case(value)));
    chosen.map(|spellings| spellings[0].to_owned())
}

fn list(choices: Spellings) -> String {
    format!("one of {}", choices.iter().map(|all| all[0]).collect::<Vec<_>>().join(", "))
}

fn millis(value: &str) -> Option<String> {
    let (whole, fraction) = value.split_once('.').unwrap_or((value, ""));
    // In much of the world, 30.000 is thirty thousand.
    let is_ambiguous = fraction.len() == 3 && !whole.trim_start_matches('0').is_empty();
    let is_plain = whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
    let number: f64 = value.parse().ok().filter(|_| is_plain && !is_ambiguous)?;
    Some(number.min(1e15).to_string())
}

/// Java's `by_duration:PnDTnHnMn.nS`, with the time as seconds alone.
fn by_duration(value: &str) -> Option<String> {
    let value = value.to_ascii_uppercase();
    let period = value.strip_prefix("BY_DURATION:")?.trim().strip_prefix('P')?;
    let (days, time) = period.split_once('T').unwrap_or((period, ""));
    let mut seconds: Option<f64> = None;
    for (mut rest, units) in
        [(days, &[('D', 86400)][..]), (time, &[('H', 3600), ('M', 60), ('S', 1)])]
    {
        for &(unit, scale) in units {
            if let Some((count, after)) = rest.split_once(unit) {
                *seconds.get_or_insert(0.0) +=
                    millis(count)?.parse::<f64>().ok()? * f64::from(scale);
                rest = after;
            }
        }
        rest.is_empty().then_some(())?;
    }
    Some(format!("by_duration:PT{}S", seconds?.min(1e12)))
}
