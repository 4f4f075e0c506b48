//! Blocking admin calls about access and the cluster itself.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Admin;
use crate::admin::{
    Acl, AclFilter, AclOperation, ClientQuota, DelegationToken, FeatureUpdate, Features,
    NewDelegationToken, NewScramCredential, Quorum, QuotaChange, QuotaEntity, ScramCredential,
    ScramMechanism,
};
use crate::base::error::Result;

impl Admin {
    waiting! { "crate::admin::Admin":
        fn describe_acls(filter: &AclFilter) -> Result<Vec<Acl>>;
        fn create_acls(acls: impl IntoIterator<Item = Acl>) -> Vec<Result<()>>;
        fn delete_acls(acls: impl IntoIterator<Item = Acl>) -> Vec<Result<()>>;
        fn list_client_quotas() -> Result<Vec<ClientQuota>>;
        fn describe_client_quotas(entity: &QuotaEntity) -> Result<Vec<ClientQuota>>;
        fn alter_client_quotas(changes: impl IntoIterator<Item = QuotaChange>) -> Vec<Result<()>>;
        fn validate_client_quotas(
            changes: impl IntoIterator<Item = QuotaChange>,
        ) -> Vec<Result<()>>;
        fn list_scram_credentials() -> Result<Vec<ScramCredential>>;
        fn describe_scram_credentials(user: &str) -> Result<Vec<ScramCredential>>;
        fn set_scram_credentials(
            credentials: impl IntoIterator<Item = NewScramCredential>,
        ) -> Vec<Result<()>>;
        fn delete_scram_credentials(
            credentials: impl IntoIterator<Item = (impl AsRef<str>, ScramMechanism)>,
        ) -> Vec<Result<()>>;
        fn create_delegation_token(new: NewDelegationToken) -> Result<DelegationToken>;
        fn describe_delegation_tokens() -> Result<Vec<DelegationToken>>;
        fn renew_delegation_token(hmac: &str, period: Option<Duration>) -> Result<i64>;
        fn expire_delegation_token(hmac: &str) -> Result<()>;
        fn describe_features() -> Result<Features>;
        fn update_features(updates: impl IntoIterator<Item = FeatureUpdate>) -> Result<()>;
        fn validate_features(updates: impl IntoIterator<Item = FeatureUpdate>) -> Result<()>;
        fn describe_quorum() -> Result<Quorum>;
        fn active_controller() -> Result<i32>;
        fn authorized_cluster_operations() -> Result<BTreeSet<AclOperation>>;
        fn authorized_topic_operations(
            topics: impl IntoIterator<Item = impl AsRef<str>>,
        ) -> Vec<Result<BTreeSet<AclOperation>>>;
        fn authorized_group_operations(
            groups: impl IntoIterator<Item = impl AsRef<str>>,
        ) -> Vec<Result<BTreeSet<AclOperation>>>;
    }
}
