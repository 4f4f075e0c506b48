//! Feature levels (KIP-584), such as `metadata.version`.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use ottla_codec::StrBytes;
use ottla_codec::messages::UpdateFeaturesRequest;
use ottla_codec::messages::update_features_request::FeatureUpdateKey;
use ottla_codec::newer::ApiVersionsRequest;

use crate::admin::Admin;
use crate::admin::call::{Change, Link};
use crate::base::error::{Error, ErrorKind, Result, check_code};
use crate::base::settings::{require, require_short};
use crate::net::wire_string;

/// Before it, ApiVersions leaves out or misstates the features that can be turned off.
const FIRST_VERSION_WITH_LEVEL_0: i16 = 4;
/// Of UpdateFeatures (KIP-778). It also brought `validate_only`.
const FIRST_VERSION_WITH_UPGRADE_TYPES: i16 = 1;

/// A cluster's features.
#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(alias = "FeatureMetadata")]
pub struct Features {
    epoch: Option<i64>,
    features: Vec<Feature>,
}

impl Features {
    /// Of two descriptions, the one with the higher epoch is the newer.
    pub fn epoch(&self) -> Option<i64> {
        self.epoch
    }

    /// The features, by name.
    pub fn all(&self) -> &[Feature] {
        &self.features
    }

    /// The cluster's level of a feature. It is 0 for one that is off or unknown.
    pub fn level(&self, name: &str) -> i16 {
        self.features.iter().find(|it| it.name == name).map_or(0, Feature::level)
    }
}

/// One feature, such as `transaction.version`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Feature {
    name: String,
    level: i16,
    supported: Option<RangeInclusive<i16>>,
}

impl Feature {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The level that the cluster has finalized. 0 is off.
    pub fn level(&self) -> i16 {
        self.level
    }

    /// The levels that the broker which answered can run. During an upgrade, others may differ.
    pub fn supported(&self) -> Option<RangeInclusive<i16>> {
        self.supported.clone()
    }
}

/// A new level for a feature.
#[derive(Clone, Debug)]
#[must_use]
pub struct FeatureUpdate {
    name: String,
    level: i16,
    upgrade_type: UpgradeType,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum UpgradeType {
    Upgrade = 1,
    SafeDowngrade = 2,
    UnsafeDowngrade = 3,
}

impl FeatureUpdate {
    /// Raises a feature's level. Not every upgrade can be undone.
    pub fn upgrade(name: impl Into<String>, level: i16) -> Self {
        Self { name: name.into(), level, upgrade_type: UpgradeType::Upgrade }
    }

    /// Lowers it, unless that would lose metadata. Level 0 turns the feature off.
    pub fn downgrade(name: impl Into<String>, level: i16) -> Self {
        Self { name: name.into(), level, upgrade_type: UpgradeType::SafeDowngrade }
    }

    /// Lowers it even if that loses metadata, where the controller can.
    pub fn unsafe_downgrade(name: impl Into<String>, level: i16) -> Self {
        Self { name: name.into(), level, upgrade_type: UpgradeType::UnsafeDowngrade }
    }

    fn to_wire(&self, version: i16) -> FeatureUpdateKey {
        let key = FeatureUpdateKey::default().with_feature(wire_string(&self.name));
        let key = key.with_max_version_level(self.level);
        match version >= FIRST_VERSION_WITH_UPGRADE_TYPES {
            true => key.with_upgrade_type(self.upgrade_type as i8),
            false => key.with_allow_downgrade(self.upgrade_type != UpgradeType::Upgrade),
        }
    }
}

impl Admin {
    /// The cluster's features and their levels. It needs no ACL.
    /// Dropping the future has no effect on the cluster.
    pub async fn describe_features(&self) -> Result<Features> {
        self.at_controller("describe features", |link| async move { find(&link).await }).await
    }

    /// Changes the levels of features. It needs `Alter` on the cluster.
    ///
    /// From Kafka 4.0 on, all are changed or none. Before, the others may be changed although one
    /// fails. If the future is dropped, they may or may not be changed.
    pub async fn update_features(
        &self,
        updates: impl IntoIterator<Item = FeatureUpdate>,
    ) -> Result<()> {
        let updates = Vec::from_iter(updates);
        self.propose_levels(&updates, false).await?;
        self.wait_for_brokers(&Levels(&updates)).await;
        Ok(())
    }

    /// Asks whether [`update_features`](Self::update_features) would succeed, and changes nothing.
    /// It needs Kafka 3.3. Dropping the future has no effect on the cluster.
    pub async fn validate_features(
        &self,
        updates: impl IntoIterator<Item = FeatureUpdate>,
    ) -> Result<()> {
        self.propose_levels(&Vec::from_iter(updates), true).await
    }

    async fn propose_levels(&self, updates: &[FeatureUpdate], validate_only: bool) -> Result<()> {
        require(!updates.is_empty(), || "there is no feature to update".to_owned())?;
        let mut names = BTreeSet::new();
        for FeatureUpdate { name, level, .. } in updates {
            require_short("a feature's name", name)?;
            require(*level >= 0, || format!("the level of {name:?} is negative"))?;
            require(names.insert(name), || format!("the feature {name:?} is named twice"))?;
        }
        let attempt = |link: Link| async move {
            let version = link.connection.version::<UpdateFeaturesRequest>()?;
            if validate_only && version < FIRST_VERSION_WITH_UPGRADE_TYPES {
                let message = "checking an update of features without making it needs Kafka 3.3";
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
            let request = UpdateFeaturesRequest::default()
                .with_timeout_ms(link.broker_timeout_ms())
                .with_feature_updates(updates.iter().map(|it| it.to_wire(version)).collect())
                .with_validate_only(validate_only);
            let reply = link.call(request).await?;
            check_code(reply.error_code, reply.error_message.as_deref())?;
            reply.results.iter().try_for_each(|it| {
                let result = check_code(it.error_code, it.error_message.as_deref());
                result.map_err(|error| error.context(format!("feature {:?}", it.feature.as_str())))
            })
        };
        self.at_controller("update features", attempt).await
    }
}

/// What the connection heard when it opened may be out of date, so this asks again.
async fn find(link: &Link) -> Result<Features> {
    let version = link.connection.version::<ApiVersionsRequest>()?.min(FIRST_VERSION_WITH_LEVEL_0);
    let request = ApiVersionsRequest {
        client_software_name: StrBytes::from_static_str("ottla"),
        client_software_version: StrBytes::from_static_str(env!("CARGO_PKG_VERSION")),
        ..ApiVersionsRequest::default()
    };
    let reply = link.connection.send(&request, version, link.timeout()).await?.0;
    check_code(reply.error_code, None)?;
    let mut features = BTreeMap::<&str, (i16, Option<RangeInclusive<i16>>)>::new();
    for it in &reply.supported_features {
        features.entry(&it.name).or_default().1 = Some(it.min_version..=it.max_version);
    }
    for it in &reply.finalized_features {
        features.entry(&it.name).or_default().0 = it.max_version_level;
    }
    if features.is_empty() && link.connection.version::<UpdateFeaturesRequest>().is_err() {
        return Err(Error::new(ErrorKind::Unsupported, "features need Kafka 2.7"));
    }
    let features = (features.into_iter()).map(|(name, (level, supported))| Feature {
        name: name.to_owned(),
        level,
        supported,
    });
    let epoch = Some(reply.finalized_features_epoch).filter(|&epoch| epoch >= 0);
    Ok(Features { epoch, features: features.collect() })
}

struct Levels<'a>(&'a [FeatureUpdate]);

impl Change for Levels<'_> {
    async fn is_known_to(&self, link: &Link) -> Result<bool> {
        let features = find(link).await?;
        Ok(self.0.iter().all(|update| features.level(&update.name) == update.level))
    }
}
