//! The requests that read and change configs.

use std::collections::BTreeMap;

use ottla_codec::StrBytes;
use ottla_codec::messages::describe_configs_request::DescribeConfigsResource;
use ottla_codec::messages::describe_configs_response::DescribeConfigsResourceResult;
use ottla_codec::messages::{
    AlterConfigsRequest, DescribeConfigsRequest, DescribeGroupsRequest,
    IncrementalAlterConfigsRequest, alter_configs_request as whole,
    incremental_alter_configs_request as incremental,
};

use crate::admin::call::{Answers, Change, Item, Link, Subject, Target, only};
use crate::admin::{ConfigChange, ConfigEntry, ConfigResource, ConfigSource};
use crate::base::error::{Error, ErrorKind, Result, check_code};
use crate::base::settings::require_short;
use crate::cluster::wire::in_order;
use crate::net::wire_string;

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const GROUP: i8 = 32;
const SET: i8 = 0;
const DELETE: i8 = 1;

impl ConfigResource {
    fn to_wire(&self) -> (i8, StrBytes) {
        match self {
            Self::Topic(name) => (TOPIC, wire_string(name)),
            Self::Broker(id) => (BROKER, id.to_string().into()),
            Self::BrokerDefaults => (BROKER, StrBytes::default()),
            Self::Group(id) => (GROUP, wire_string(id)),
        }
    }

    /// The source of a value that was set on this very resource.
    fn own_source(&self) -> ConfigSource {
        match self {
            Self::Topic(_) => ConfigSource::Topic,
            Self::Broker(_) => ConfigSource::DynamicBroker,
            Self::BrokerDefaults => ConfigSource::DynamicBrokerDefault,
            Self::Group(_) => ConfigSource::Group,
        }
    }

    /// Older brokers fail a whole request that names a group, each release in its own way.
    fn check_support(&self, link: &Link) -> Result<()> {
        // Version 6 of DescribeGroups came in the same release, and the configs have no version.
        let is_new = link.connection.version::<DescribeGroupsRequest>().is_ok_and(|it| it >= 6);
        match self {
            Self::Group(_) if !is_new => {
                Err(Error::new(ErrorKind::Unsupported, "groups have configs from Kafka 4.0 on"))
            }
            _ => Ok(()),
        }
    }
}

impl Item for ConfigResource {
    type Output = Vec<ConfigEntry>;
    const WHAT: &'static str = "describe the configs";

    fn subject(&self) -> Subject<'_> {
        match self {
            Self::Topic(name) => Subject::Topic(name),
            Self::Broker(id) => Subject::Broker(*id),
            Self::BrokerDefaults => Subject::AllBrokers,
            Self::Group(id) => Subject::Group(id),
        }
    }

    fn target(&self) -> Target<'_> {
        match self {
            Self::Broker(id) => Target::Broker(*id),
            _ => Target::Controller,
        }
    }

    fn check_broker(&self, link: &Link) -> Result<()> {
        self.check_support(link)
    }

    async fn ask(link: &Link, resources: &[&Self]) -> Answers<Vec<ConfigEntry>> {
        let asked = Vec::from_iter(resources.iter().map(|resource| {
            let (kind, name) = resource.to_wire();
            DescribeConfigsResource::default()
                .with_resource_type(kind)
                .with_resource_name(name)
                .with_configuration_keys(None)
        }));
        let reply = link.call(DescribeConfigsRequest::default().with_resources(asked)).await?;
        let answers = reply.results.into_iter().map(|it| {
            let mut entries: Vec<_> = it.configs.iter().map(entry).collect();
            entries.sort_by(|a, b| a.name.cmp(&b.name));
            let result = check_code(it.error_code, it.error_message.as_deref());
            ((it.resource_type, it.resource_name), result.map(|()| entries))
        });
        Ok(in_order(resources.iter().map(|resource| resource.to_wire()), answers))
    }
}

fn entry(config: &DescribeConfigsResourceResult) -> ConfigEntry {
    ConfigEntry {
        name: config.name.to_string(),
        value: config.value.as_deref().map(str::to_owned),
        source: match config.config_source {
            1 => ConfigSource::Topic,
            2 => ConfigSource::DynamicBroker,
            3 => ConfigSource::DynamicBrokerDefault,
            4 => ConfigSource::StaticBroker,
            5 => ConfigSource::Default,
            8 => ConfigSource::Group,
            _ => ConfigSource::Unknown,
        },
        read_only: config.read_only,
        sensitive: config.is_sensitive,
    }
}

pub(super) struct Alteration<const VALIDATE_ONLY: bool>(pub(super) ConfigChange);

impl<const VALIDATE_ONLY: bool> Item for Alteration<VALIDATE_ONLY> {
    type Output = ();
    const WHAT: &'static str = "alter the configs";

    fn subject(&self) -> Subject<'_> {
        self.0.resource.subject()
    }

    fn target(&self) -> Target<'_> {
        self.0.resource.target()
    }

    fn check(&self) -> Result<()> {
        self.0.values.iter().try_for_each(|(name, value)| {
            require_short("a config's name", name)?;
            require_short(name, value.as_deref().unwrap_or_default())
        })
    }

    fn check_broker(&self, link: &Link) -> Result<()> {
        self.0.resource.check_support(link)
    }

    /// The controller writes a record for each config, and only so many for one request.
    fn weight(&self) -> usize {
        self.0.values.len()
    }

    async fn ask(link: &Link, alterations: &[&Self]) -> Answers<()> {
        if link.connection.version::<IncrementalAlterConfigsRequest>().is_err() {
            let mut results = Vec::new();
            for alteration in alterations {
                results.push(replace(link, &alteration.0, VALIDATE_ONLY).await);
            }
            return Ok(results);
        }
        let resources = Vec::from_iter(alterations.iter().map(|Self(change)| {
            let configs = change.values.iter().map(|(name, value)| {
                incremental::AlterableConfig::default()
                    .with_name(wire_string(name))
                    .with_config_operation(if value.is_some() { SET } else { DELETE })
                    .with_value(value.as_deref().map(wire_string))
            });
            let (kind, name) = change.resource.to_wire();
            incremental::AlterConfigsResource::default()
                .with_resource_type(kind)
                .with_resource_name(name)
                .with_configs(configs.collect())
        }));
        let request = IncrementalAlterConfigsRequest::default()
            .with_resources(resources)
            .with_validate_only(VALIDATE_ONLY);
        let answers = link.call(request).await?.responses.into_iter().map(|it| {
            let result = check_code(it.error_code, it.error_message.as_deref());
            ((it.resource_type, it.resource_name), result)
        });
        Ok(in_order(alterations.iter().map(|it| it.0.resource.to_wire()), answers))
    }
}

/// The way of brokers before Kafka 2.3, which drop whatever the request leaves out.
async fn replace(link: &Link, change: &ConfigChange, validate_only: bool) -> Result<()> {
    let mut values = BTreeMap::new();
    for entry in only(ConfigResource::ask(link, &[&change.resource]).await?)? {
        if entry.source != change.resource.own_source() || change.values.contains_key(&entry.name) {
            continue;
        }
        if entry.sensitive {
            let name = entry.name;
            let message = format!("before Kafka 2.3 this would erase {name}; set that one too");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        values.insert(entry.name, entry.value);
    }
    values.extend(change.values.clone());
    let configs = Vec::from_iter(values.into_iter().filter_map(|(name, value)| {
        Some(
            whole::AlterableConfig::default()
                .with_name(name.into())
                .with_value(Some(value?.into())),
        )
    }));
    let (kind, name) = change.resource.to_wire();
    let resource = whole::AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(name)
        .with_configs(configs);
    let request = AlterConfigsRequest::default().with_validate_only(validate_only);
    let reply = link.call(request.with_resources(vec![resource])).await?;
    let answers = reply.responses.iter();
    only(answers.map(|it| check_code(it.error_code, it.error_message.as_deref())).collect())
}

/// Changes that the controller has taken.
pub(super) struct Altered<'a>(pub(super) Vec<&'a ConfigChange>);

impl Change for Altered<'_> {
    async fn is_known_to(&self, link: &Link) -> Result<bool> {
        let changes = Vec::from_iter(self.0.iter().copied().filter(
            |change| !matches!(change.resource, ConfigResource::Broker(id) if id != link.broker.id),
        ));
        let resources = Vec::from_iter(changes.iter().map(|change| &change.resource));
        let described = ConfigResource::ask(link, &resources).await?;
        Ok(changes
            .iter()
            .zip(described)
            .all(|(change, entries)| entries.map_or(true, |entries| shows(change, &entries))))
    }
}

fn shows(change: &ConfigChange, entries: &[ConfigEntry]) -> bool {
    change.values.iter().all(|(name, wanted)| {
        let source = change.resource.own_source();
        match entries.iter().find(|entry| entry.name == *name && entry.source == source) {
            // A broker withholds a password, and any value of a config that it does not know.
            Some(entry) => wanted.as_deref().is_some_and(|wanted| {
                entry.value.as_deref().is_none_or(|shown| is_same_value(shown, wanted))
            }),
            None => wanted.is_none(),
        }
    })
}

/// A broker shows a value as it has parsed it: `0.50` as `0.5`, and `a, b` as `a,b`.
fn is_same_value(shown: &str, given: &str) -> bool {
    let items = |list: &str| Vec::from_iter(list.split(',').map(|item| item.trim().to_owned()));
    let (shown, given) = (shown.trim(), given.trim());
    match (shown.parse::<i64>(), shown.parse::<f64>()) {
        (Ok(number), _) => given.parse() == Ok(number),
        (_, Ok(number)) if number.is_finite() => given.parse() == Ok(number),
        _ if matches!(shown, "true" | "false") => shown.eq_ignore_ascii_case(given),
        _ => items(shown) == items(given),
    }
}

#[test]
fn a_value_is_known_in_the_brokers_spelling() {
    for (shown, given) in [("0.5", "0.50"), ("7", "+07"), ("true", "TRUE"), ("a,b", " a, b")] {
        assert!(is_same_value(shown, given), "{shown}");
    }
    assert!(!is_same_value("9223372036854775807", "9223372036854775806"));
    assert!(!is_same_value("a,b", "a"));
}
