//! Client quotas.

use std::collections::BTreeMap;
use std::fmt;

use ottla_codec::StrBytes;
use ottla_codec::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use ottla_codec::messages::describe_client_quotas_request::ComponentData;
use ottla_codec::messages::{AlterClientQuotasRequest, DescribeClientQuotasRequest};

use super::alteration::{Alteration, made};
use super::require_tidy;
use crate::admin::Admin;
use crate::admin::call::{Answers, Change, Link};
use crate::base::error::{Result, check_code};
use crate::base::settings::{require, require_short};
use crate::cluster::wire::in_order;
use crate::net::wire_string;

const USER: &str = "user";
const CLIENT_ID: &str = "client-id";
const IP: &str = "ip";

const MATCH_EXACTLY: i8 = 0;
const MATCH_DEFAULT: i8 = 1;

/// One user, client id or address, or the default for those with no quota of their own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum QuotaName {
    /// Each of those with no quota of its own. It displays as `<default>`.
    Default,
    /// Just this one.
    Named(String),
}

impl QuotaName {
    fn to_wire(&self) -> Option<StrBytes> {
        match self {
            Self::Default => None,
            Self::Named(name) => Some(wire_string(name)),
        }
    }
}

impl From<&str> for QuotaName {
    fn from(name: &str) -> Self {
        Self::Named(name.to_owned())
    }
}

impl From<String> for QuotaName {
    fn from(name: String) -> Self {
        Self::Named(name)
    }
}

impl fmt::Display for QuotaName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("<default>"),
            Self::Named(name) => f.write_str(name),
        }
    }
}

/// Whom a quota binds. It displays as `user=alice,client-id=<default>`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[doc(alias = "ClientQuotaEntity")]
pub struct QuotaEntity(BTreeMap<String, QuotaName>);

impl QuotaEntity {
    /// All the clients of a user together. The name has no `User:` before it.
    pub fn user(name: impl Into<QuotaName>) -> Self {
        Self([(USER.to_owned(), name.into())].into())
    }

    /// All clients with a `client.id` together.
    pub fn client_id(id: impl Into<QuotaName>) -> Self {
        Self([(CLIENT_ID.to_owned(), id.into())].into())
    }

    /// The clients of a user that have a `client.id`.
    pub fn user_and_client_id(name: impl Into<QuotaName>, id: impl Into<QuotaName>) -> Self {
        Self([(USER.to_owned(), name.into()), (CLIENT_ID.to_owned(), id.into())].into())
    }

    /// The connections from an IP address, from Kafka 2.8 on.
    pub fn ip(address: impl Into<QuotaName>) -> Self {
        Self([(IP.to_owned(), address.into())].into())
    }

    /// Each of its entity types, which are `user`, `client-id` and `ip`, with the name for it.
    pub fn parts(&self) -> impl Iterator<Item = (&str, &QuotaName)> {
        // Kafka's tools put the user first.
        self.0.iter().rev().map(|(kind, name)| (kind.as_str(), name))
    }

    fn from_wire<'a>(parts: impl Iterator<Item = (&'a StrBytes, &'a Option<StrBytes>)>) -> Self {
        let name = |name: &Option<StrBytes>| name.as_deref().map_or(QuotaName::Default, Into::into);
        Self(parts.map(|(kind, it)| (kind.to_string(), name(it))).collect())
    }

    fn check(&self) -> Result<()> {
        self.parts().try_for_each(|(kind, name)| match name {
            QuotaName::Default => Ok(()),
            QuotaName::Named(name) => require_short(kind, name),
        })
    }
}

impl fmt::Display for QuotaEntity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.parts().map(|(kind, name)| format!("{kind}={name}"));
        f.write_str(&Vec::from_iter(parts).join(","))
    }
}

/// The quotas that are set on one entity.
#[derive(Clone, Debug, PartialEq)]
pub struct ClientQuota {
    entity: QuotaEntity,
    values: BTreeMap<String, f64>,
}

impl ClientQuota {
    /// Whom they bind.
    pub fn entity(&self) -> &QuotaEntity {
        &self.entity
    }

    /// The limits on each broker, by keys such as `producer_byte_rate`.
    pub fn values(&self) -> &BTreeMap<String, f64> {
        &self.values
    }
}

/// A change to the quotas of one entity. Those that it does not name are kept.
///
/// ```
/// use ottla::admin::{QuotaChange, QuotaEntity, QuotaName};
///
/// let each_user = QuotaEntity::user(QuotaName::Default);
/// let change = QuotaChange::new(each_user).set("producer_byte_rate", 1e6);
/// ```
#[derive(Clone, Debug)]
#[doc(alias = "ClientQuotaAlteration")]
#[must_use]
pub struct QuotaChange {
    entity: QuotaEntity,
    values: BTreeMap<String, Option<f64>>,
}

impl QuotaChange {
    /// A change that does nothing yet.
    pub fn new(entity: QuotaEntity) -> Self {
        Self { entity, values: BTreeMap::new() }
    }

    /// Sets `producer_byte_rate`, `consumer_byte_rate`, `request_percentage` or
    /// `controller_mutation_rate`, or for an address `connection_creation_rate`.
    pub fn set(mut self, key: impl Into<String>, value: f64) -> Self {
        self.values.insert(key.into(), Some(value));
        self
    }

    /// Removes a quota, if it is set.
    pub fn remove(mut self, key: impl Into<String>) -> Self {
        self.values.insert(key.into(), None);
        self
    }

    fn to_wire(&self) -> EntryData {
        let entity = self.entity.parts().map(|(kind, name)| {
            EntityData::default()
                .with_entity_type(wire_string(kind))
                .with_entity_name(name.to_wire())
        });
        let ops = self.values.iter().map(|(key, value)| {
            let op = OpData::default().with_key(wire_string(key));
            op.with_value(value.unwrap_or_default()).with_remove(value.is_none())
        });
        EntryData::default().with_entity(entity.collect()).with_ops(ops.collect())
    }
}

impl Admin {
    /// Every quota that is set, by entity. It needs `DescribeConfigs` on the cluster.
    /// Dropping the future has no effect on the cluster.
    pub async fn list_client_quotas(&self) -> Result<Vec<ClientQuota>> {
        self.at_controller("describe quotas", |link| async move { find(&link, None).await }).await
    }

    /// The quotas of an entity and of those within it: for a user, also of that user with each
    /// client id. Defaults that it falls back on are left out. Dropping the future has no effect on
    /// the cluster.
    pub async fn describe_client_quotas(&self, entity: &QuotaEntity) -> Result<Vec<ClientQuota>> {
        entity.check()?;
        let attempt = |link| async move { find(&link, Some(entity)).await };
        self.at_controller("describe quotas", attempt).await
    }

    /// Sets and removes quotas. It needs `AlterConfigs` on the cluster.
    ///
    /// If the future is dropped, each change may or may not be made.
    #[must_use = "each change has its own result"]
    pub async fn alter_client_quotas(
        &self,
        changes: impl IntoIterator<Item = QuotaChange>,
    ) -> Vec<Result<()>> {
        let changes = Vec::from_iter(changes.into_iter().map(Proposal::<false>));
        let results = self.apply(&changes).await;
        let mut outcome = Outcome::default();
        for Proposal(change) in made(&changes, &results) {
            let values = change.values.iter().map(|(key, value)| (key.as_str(), *value));
            outcome.0.entry(&change.entity).or_default().extend(values);
        }
        if !outcome.0.is_empty() {
            self.wait_for_brokers(&outcome).await;
        }
        results
    }

    /// Asks whether [`alter_client_quotas`](Self::alter_client_quotas) would succeed, and changes
    /// nothing. Dropping the future has no effect on the cluster.
    #[must_use = "each change has its own result"]
    pub async fn validate_client_quotas(
        &self,
        changes: impl IntoIterator<Item = QuotaChange>,
    ) -> Vec<Result<()>> {
        let changes = Vec::from_iter(changes.into_iter().map(Proposal::<true>));
        self.apply(&changes).await
    }
}

/// The result is sorted by entity.
async fn find(link: &Link, within: Option<&QuotaEntity>) -> Result<Vec<ClientQuota>> {
    let components = within.into_iter().flat_map(QuotaEntity::parts).map(|(kind, name)| {
        let how = if *name == QuotaName::Default { MATCH_DEFAULT } else { MATCH_EXACTLY };
        let component = ComponentData::default().with_entity_type(wire_string(kind));
        component.with_match_type(how).with_match(name.to_wire())
    });
    let request = DescribeClientQuotasRequest::default().with_components(components.collect());
    let reply = link.call(request).await?;
    check_code(reply.error_code, reply.error_message.as_deref())?;
    let quotas = reply.entries.iter().flatten().map(|entry| {
        let parts = entry.entity.iter().map(|it| (&it.entity_type, &it.entity_name));
        let values = entry.values.iter().map(|it| (it.key.to_string(), it.value));
        ClientQuota { entity: QuotaEntity::from_wire(parts), values: values.collect() }
    });
    let mut quotas = Vec::from_iter(quotas.filter(|quota| !quota.values.is_empty()));
    quotas.sort_by(|a, b| a.entity.cmp(&b.entity));
    Ok(quotas)
}

/// The value that each changed quota now has.
#[derive(Default)]
struct Outcome<'a>(BTreeMap<&'a QuotaEntity, BTreeMap<&'a str, Option<f64>>>);

impl Change for Outcome<'_> {
    async fn is_known_to(&self, link: &Link) -> Result<bool> {
        let only = self.0.keys().next().copied().filter(|_| self.0.len() == 1);
        let found = find(link, only).await?;
        Ok(self.0.iter().all(|(entity, values)| {
            let at = found.binary_search_by(|quota| quota.entity.cmp(entity)).ok();
            values
                .iter()
                .all(|(key, value)| at.and_then(|at| found[at].values.get(*key)) == value.as_ref())
        }))
    }
}

struct Proposal<const VALIDATE_ONLY: bool>(QuotaChange);

impl<const VALIDATE_ONLY: bool> Alteration for Proposal<VALIDATE_ONLY> {
    const WHAT: &'static str = "alter quotas";

    fn subject(&self) -> String {
        self.0.entity.to_string()
    }

    fn check(&self) -> Result<()> {
        self.0.entity.check()?;
        // What another tool has set under such a name can still be removed.
        let sets = self.0.values.values().any(Option::is_some);
        for (_, name) in self.0.entity.parts().filter(|_| sets) {
            let QuotaName::Named(name) = name else { continue };
            require_tidy(name)?;
            require(name != "*", || "* is no wildcard in a quota; set the default one".to_owned())?;
        }
        self.0.values.iter().try_for_each(|(key, value)| {
            require_short("a quota's key", key)?;
            // Not every release refuses these.
            require(value.is_none_or(|it| it.is_finite() && it > 0.0), || {
                format!("{key} must be a number above 0")
            })
        })
    }

    async fn ask(link: &Link, changes: &[&Self], _: bool) -> Answers<()> {
        let request = AlterClientQuotasRequest::default()
            .with_entries(changes.iter().map(|it| it.0.to_wire()).collect())
            .with_validate_only(VALIDATE_ONLY);
        let reply = link.call(request).await?;
        let answers = reply.entries.iter().map(|entry| {
            let parts = entry.entity.iter().map(|it| (&it.entity_type, &it.entity_name));
            let result = check_code(entry.error_code, entry.error_message.as_deref());
            (QuotaEntity::from_wire(parts), result)
        });
        Ok(in_order(changes.iter().map(|it| it.0.entity.clone()), answers))
    }
}
