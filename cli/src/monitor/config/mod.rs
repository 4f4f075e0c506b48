//! The monitor's settings, from a TOML file and from options.

mod syntax;
mod values;
mod webhook;

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ottla::Properties;
use serde::Deserialize;
use toml::Value;

pub(super) use self::values::Seconds;
use self::values::{Pattern, scalar};
pub(super) use self::webhook::WebhookSettings;
use super::log::log;
use crate::text::join;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// The file as it is written. Options are laid over it before it is checked.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct File {
    #[serde(default, deserialize_with = "values::address")]
    pub(super) listen: Option<String>,
    pub(super) interval: Option<Seconds>,
    pub(super) window: Option<Seconds>,
    #[serde(alias = "allowed_lag")]
    allowed_lag: Option<u64>,
    #[serde(alias = "max_time_lag")]
    max_time_lag: Option<Seconds>,
    probes: Option<usize>,
    #[serde(alias = "probe_bytes_per_second")]
    probe_bytes_per_second: Option<u64>,
    #[serde(default, alias = "cluster")]
    clusters: BTreeMap<String, ClusterSection>,
    #[serde(default)]
    groups: Vec<GroupRule>,
    pub(super) webhook: Option<WebhookSettings>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct ClusterSection {
    #[serde(alias = "bootstrap_servers", alias = "servers")]
    bootstrap_servers: Option<Value>,
    #[serde(alias = "properties_file")]
    properties_file: Option<PathBuf>,
    /// Any value, so that no parser's complaint about it quotes a secret.
    properties: Option<Value>,
    include: Option<Pattern>,
    exclude: Option<Pattern>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct GroupRule {
    #[serde(rename = "match")]
    pattern: Pattern,
    cluster: Option<String>,
    window: Option<Seconds>,
    #[serde(alias = "allowed_lag")]
    allowed_lag: Option<u64>,
    #[serde(alias = "max_time_lag")]
    max_time_lag: Option<Seconds>,
}

/// What decides a group's status.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Thresholds {
    pub(super) window: Duration,
    pub(super) allowed_lag: u64,
    pub(super) max_time_lag: Option<Duration>,
}

pub(super) struct Settings {
    pub(super) listen: String,
    pub(super) interval: Duration,
    pub(super) clusters: Vec<ClusterSettings>,
    pub(super) webhook: Option<WebhookSettings>,
}

pub(super) struct ClusterSettings {
    pub(super) name: String,
    pub(super) properties: Properties,
    pub(super) interval: Duration,
    /// The most first unread records to fetch in one cycle.
    pub(super) probes: usize,
    pub(super) probe_bytes_per_second: u64,
    include: Option<Pattern>,
    exclude: Option<Pattern>,
    pub(super) defaults: Thresholds,
    rules: Vec<GroupRule>,
}

impl ClusterSettings {
    pub(super) fn watches(&self, group: &str) -> bool {
        self.include.as_ref().is_none_or(|pattern| pattern.0.is_match(group))
            && !self.exclude.as_ref().is_some_and(|pattern| pattern.0.is_match(group))
    }

    pub(super) fn rule_count(&self) -> usize {
        self.rules.len()
    }

    pub(super) fn thresholds(&self, group: &str) -> Thresholds {
        let Some(rule) = self.rules.iter().find(|rule| rule.pattern.0.is_match(group)) else {
            return self.defaults;
        };
        Thresholds {
            window: rule.window.map_or(self.defaults.window, |it| it.0),
            allowed_lag: rule.allowed_lag.unwrap_or(self.defaults.allowed_lag),
            max_time_lag: rule.max_time_lag.map(|it| it.0).or(self.defaults.max_time_lag),
        }
    }
}

impl File {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        std::fs::File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is over 1 MiB");
        let mut file: Self = syntax::parse(&bytes)?;
        for name in file.clusters.values_mut().filter_map(|it| it.properties_file.as_mut()) {
            *name = path.with_file_name("").join(&name);
        }
        Ok(file)
    }

    /// `local` is the one cluster of a monitor whose file names none.
    pub(super) fn settle(self, local: Option<Properties>) -> Result<Settings> {
        let interval = self.interval.map_or(Duration::from_secs(10), |it| it.0);
        ensure!(interval.as_millis() >= 100, "the shortest interval is 0.1 seconds");
        let defaults = Thresholds {
            window: self.window.map_or((interval * 3).max(Duration::from_secs(120)), |it| it.0),
            allowed_lag: self.allowed_lag.unwrap_or(0),
            max_time_lag: self.max_time_lag.map(|it| it.0),
        };
        let windows = self.groups.iter().filter_map(|rule| Some(rule.window?.0));
        if let Some(short) = windows.chain([defaults.window]).find(|it| *it < interval * 2) {
            bail!("a window of {short:?} is too short: it must span two intervals of {interval:?}");
        }
        let new_cluster = |name: String, properties| ClusterSettings {
            rules: (self.groups.iter())
                .filter(|rule| rule.cluster.as_ref().is_none_or(|cluster| *cluster == name))
                .cloned()
                .collect(),
            name,
            properties,
            interval,
            probes: self.probes.unwrap_or(2000),
            probe_bytes_per_second: self.probe_bytes_per_second.unwrap_or(500_000),
            include: None,
            exclude: None,
            defaults,
        };
        let mut clusters = Vec::from_iter(local.map(|it| new_cluster("local".to_owned(), it)));
        for (name, section) in self.clusters {
            let properties = section.properties().with_context(|| format!("cluster {name:?}"))?;
            for warning in properties.warnings() {
                log(format_args!("cluster {name:?}: warning: {warning}"));
            }
            let ClusterSection { include, exclude, .. } = section;
            clusters.push(ClusterSettings { include, exclude, ..new_cluster(name, properties) });
        }
        for name in self.groups.iter().filter_map(|rule| rule.cluster.as_ref()) {
            let known = clusters.iter().any(|cluster| cluster.name == *name);
            ensure!(known, "a rule in [[groups]] names the cluster {name:?}, which is not defined");
        }
        let listen = self.listen.unwrap_or_else(|| "8000".to_owned());
        let listen = match listen.trim().trim_start_matches(':').parse::<u16>() {
            Ok(port) => format!("127.0.0.1:{port}"),
            Err(_) => listen.trim().to_owned(),
        };
        Ok(Settings { listen, interval, clusters, webhook: self.webhook })
    }

    pub(super) fn has_clusters(&self) -> bool {
        !self.clusters.is_empty()
    }
}

impl ClusterSection {
    fn properties(&self) -> Result<Properties> {
        let file = self.properties_file.as_ref().map(Properties::from_file);
        let mut properties = file.transpose()?.unwrap_or_default();
        if let Some(table) = &self.properties {
            ensure!(table.is_table(), "`properties` must be a table");
            set(&mut properties, "", table)?;
        }
        if let Some(servers) = &self.bootstrap_servers {
            set(&mut properties, "bootstrap.servers", servers)?;
        }
        ensure!(properties.get("bootstrap.servers").is_some(), "it has no bootstrap-servers");
        Ok(properties)
    }
}

/// Unless it is quoted, TOML reads a key such as `security.protocol` as a table in a table.
fn set(properties: &mut Properties, key: &str, value: &Value) -> Result<()> {
    let text = match value {
        Value::Table(table) => {
            let dot = if key.is_empty() { "" } else { "." };
            return table
                .iter()
                .try_for_each(|(k, v)| set(properties, &format!("{key}{dot}{k}"), v));
        }
        Value::Array(all) => {
            all.iter().map(scalar).collect::<Option<Vec<_>>>().map(|it| join(it, ","))
        }
        other => scalar(other),
    };
    Ok(properties.set(key, &text.with_context(|| format!("{key:?} must be text or a number"))?)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = include_str!("../../../monitor.toml");

    fn load(bytes: &[u8]) -> Result<Settings> {
        syntax::parse::<File>(bytes)?.settle(None)
    }

    #[test]
    fn the_sample_means_the_same_however_it_is_saved() {
        let windows = format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n"));
        let utf16 = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
        let snake = SAMPLE.replace("allowed-lag", "allowed_lag");
        let stray = [b"# caf\xe9\n", SAMPLE.as_bytes()].concat();
        for bytes in [SAMPLE.as_bytes(), windows.as_bytes(), &utf16, snake.as_bytes(), &stray] {
            let settings = load(bytes).unwrap();
            let [production, staging] = &settings.clusters[..] else { panic!("not two clusters") };
            assert_eq!(staging.properties.get("client.id"), Some("lag-monitor"));
            assert!(production.watches("billing") && !production.watches("console-consumer-1"));
            let nightly = production.thresholds("nightly-export");
            assert_eq!((nightly.window.as_secs(), nightly.allowed_lag), (26 * 3600, 0));
            assert_eq!(production.thresholds("billing").allowed_lag, 100);
            assert_eq!(production.thresholds("billing-2").allowed_lag, 0);
            assert_eq!(staging.thresholds("billing").allowed_lag, 0);
        }
    }

    #[test]
    fn a_mistake_is_named_and_no_secret_is() {
        for (text, cause) in [
            ("\nintervall = 5", "line 2: unknown field `intervall`"),
            ("window = 'soon'", "line 1: \"soon\" is not a number of seconds"),
            ("window = 15", "must span two intervals"),
            ("interval = 0", "shortest interval"),
            ("probe-bytes-per-second = -1", "line 1: invalid value"),
            ("[clusters.a]", "cluster \"a\": it has no bootstrap-servers"),
            ("[clusters.a]\nproperties = 'sasl.password=hunter2'", "must be a table"),
            ("[clusters.a.properties]\nsasl.password = hunter2", "line 2"),
            ("[clusters.a.properties]\nsasl.pasword = 'hunter2'", "sasl.password"),
            ("[[groups]]\nmatch = '('", "line 2: \"(\" is not a regular expression"),
            ("[[groups]]\nmatch = 'a'\ncluster = 'b'", "\"b\", which is not defined"),
            ("[webhook]\nurl = 'hooks/hunter2'", "line 2: the URL must"),
            ("webhook = 'https://hooks/hunter2'", "line 1: expected a table"),
            ("clusters = 'app:hunter2@kafka'", "line 1: expected a map"),
        ] {
            let error = format!("{:#}", load(text.as_bytes()).err().unwrap());
            assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn a_bare_port_is_on_loopback() {
        assert_eq!(load(b"").unwrap().listen, "127.0.0.1:8000");
        assert_eq!(load(b"listen = 9000").unwrap().listen, "127.0.0.1:9000");
        assert_eq!(load(b"listen = ':9000'").unwrap().listen, "127.0.0.1:9000");
    }
}
