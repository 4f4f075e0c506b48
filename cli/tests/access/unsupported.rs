//! A broker that lacks a request, or a version of it. `older` has real old releases.

use ottla::ErrorKind::Unsupported;
use ottla::admin::{
    Acl, AclFilter, AclOperation, AclResource, AclResourceType, FeatureUpdate, NewDelegationToken,
    NewScramCredential, NewTopic, QuotaChange, QuotaEntity, ScramMechanism,
};
use ottla_testkit::{Api, Fault};

use crate::rig::{assert_fails, rig};
use crate::tokens::token_of;

/// Has the broker offer no more than `newest` gives for each API key, or nothing for `None`.
fn capped(newest: fn(u8) -> Option<u8>) -> Fault {
    // After the size, the correlation id and the error code: a count, and entries of seven bytes.
    const COUNT: usize = 10;
    let rewrite = move |frame: &mut Vec<u8>| {
        // Before version 3 the count starts with a zero. Such a reply is to no greeting.
        let count = usize::from(frame[COUNT]).saturating_sub(1);
        assert!(count < 127, "the count has a second byte");
        for entry in frame[COUNT + 1..].chunks_mut(7).take(count) {
            match newest(entry[1]) {
                Some(newest) => entry[5] = entry[5].min(newest),
                None => entry[0] = 0x7f,
            }
        }
    };
    Fault::rewrite_reply(rewrite).on(Api::ApiVersions)
}

#[tokio::test]
async fn each_call_is_unsupported_without_its_request() {
    // Metadata and DescribeGroups as of Kafka 2.1, and none of the requests about access.
    let fault = capped(|key| match key {
        3 => Some(7),
        15 => Some(2),
        29..=31 | 38..=41 | 48.. => None,
        _ => Some(u8::MAX),
    });
    let (admin, _, _proxy) = rig().await.behind(fault).await;
    let acl = || [Acl::allow("User:old", AclOperation::Read, AclResource::topic("old"))];
    let quota = || [QuotaChange::new(QuotaEntity::user("old")).remove("producer_byte_rate")];
    let user = NewScramCredential::new("old", ScramMechanism::Sha256, "pw");
    let level = || [FeatureUpdate::upgrade("group.version", 1)];
    for (result, lack) in [
        (admin.describe_acls(&AclFilter::all()).await.map(drop), "DescribeAcls"),
        (admin.create_acls(acl()).await.remove(0), "Acls"),
        (admin.delete_acls(acl()).await.remove(0), "Acls"),
        (admin.list_client_quotas().await.map(drop), "DescribeClientQuotas"),
        (admin.alter_client_quotas(quota()).await.remove(0), "AlterClientQuotas"),
        (admin.validate_client_quotas(quota()).await.remove(0), "AlterClientQuotas"),
        (admin.list_scram_credentials().await.map(drop), "DescribeUserScram"),
        (admin.set_scram_credentials([user]).await.remove(0), "AlterUserScram"),
        (
            admin.delete_scram_credentials([("old", ScramMechanism::Sha256)]).await.remove(0),
            "AlterUserScram",
        ),
        (
            admin.create_delegation_token(NewDelegationToken::new()).await.map(drop),
            "CreateDelegation",
        ),
        (admin.describe_delegation_tokens().await.map(drop), "DescribeDelegation"),
        (admin.renew_delegation_token("AAAA", None).await.map(drop), "RenewDelegation"),
        (admin.expire_delegation_token("AAAA").await, "ExpireDelegation"),
        (admin.update_features(level()).await, "UpdateFeatures"),
        (admin.validate_features(level()).await, "UpdateFeatures"),
        (admin.describe_quorum().await.map(drop), "DescribeQuorum"),
        (admin.active_controller().await.map(drop), "DescribeQuorum"),
        (admin.authorized_cluster_operations().await.map(drop), "Kafka 2.3"),
        (admin.authorized_topic_operations(["old"]).await.remove(0).map(drop), "Kafka 2.3"),
        (admin.authorized_group_operations(["old"]).await.remove(0).map(drop), "Kafka 2.3"),
    ] {
        assert_fails(result, Unsupported, lack);
    }
}

#[tokio::test]
async fn what_an_older_version_cannot_carry_is_not_sent_without_it() {
    // The oldest versions of the requests for ACLs, tokens and features, and none from Kafka 4.1.
    let fault = capped(|key| match key {
        29..=31 | 38..=41 => Some(1),
        57 => Some(0),
        76.. => None,
        _ => Some(u8::MAX),
    });
    let (admin, _, proxy) = rig().await.behind(fault).await;
    assert_fails(
        admin.create_delegation_token(token_of("User:old")).await,
        Unsupported,
        "Kafka 3.3",
    );
    let level = || [FeatureUpdate::upgrade("group.version", 1)];
    assert_fails(admin.validate_features(level()).await, Unsupported, "Kafka 3.3");
    assert_eq!([38, 57].map(|key| proxy.request_count(Api::from_key(key))), [0, 0]);
    admin.update_features(level()).await.unwrap();

    let acls = [
        (AclOperation::CreateTokens, AclResource::new(AclResourceType::User, "User:x")),
        (AclOperation::Read, AclResource::topic("old")),
        (AclOperation::TwoPhaseCommit, AclResource::transactional_id("old")),
    ];
    let acls = acls.map(|(operation, resource)| Acl::allow("User:old", operation, resource));
    let mut results = admin.create_acls(acls.clone()).await;
    assert_fails(results.remove(2), Unsupported, "Kafka 4.1");
    assert_fails(results.remove(0), Unsupported, "Kafka 3.3");
    let found = admin.describe_acls(&AclFilter::all().principal("User:old")).await;
    assert_eq!(found.unwrap(), acls[1..2]);
}

#[tokio::test]
async fn features_are_unsupported_where_api_versions_has_none() {
    let fault = capped(|key| match key {
        18 => Some(2),
        57 => None,
        _ => Some(u8::MAX),
    });
    let (admin, _, _proxy) = rig().await.behind(fault).await;
    assert_fails(admin.describe_features().await, Unsupported, "Kafka 2.7");
}

#[tokio::test]
async fn a_preview_of_kraft_is_not_asked_to_validate_since_it_would_act() {
    let fault = capped(|key| Some(if key == 55 { 0 } else { u8::MAX }));
    let (admin, _, proxy) = rig().await.behind(fault).await;
    let created = admin.validate_topics([NewTopic::new("preview")]).await.remove(0);
    assert_fails(created, Unsupported, "Kafka 3.3");
    let grown = admin.validate_partitions([("preview", 2)]).await.remove(0);
    assert_fails(grown, Unsupported, "Kafka 3.3");
    assert_eq!(
        [Api::CreateTopics, Api::CreatePartitions].map(|it| proxy.request_count(it)),
        [0, 0]
    );
}

#[tokio::test]
async fn a_port_without_metadata_is_taken_for_a_controllers() {
    let cluster = ottla_testkit::MockCluster::builder().listen().await.unwrap();
    cluster.inject(capped(|key| (key != 3).then_some(u8::MAX)));
    assert_fails(cluster.client().build().await, Unsupported, "a controller's port");
}
