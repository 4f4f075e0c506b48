//! Real older releases: one on ZooKeeper, and the last before Kafka 4.

use ottla::ErrorKind::{Broker, Unsupported};
use ottla::admin::AclOperation::{CreateTokens, Describe, Read};
use ottla::admin::ScramMechanism::Sha512;
use ottla::admin::{
    Acl, AclFilter, AclResource, AclResourceType, FeatureUpdate, NewDelegationToken,
    NewScramCredential, QuotaChange, QuotaEntity, QuotaName,
};
use ottla::security::Sasl;
use ottla_testkit::Kafka;

use crate::quotas::lines;
use crate::rig::{NOBODY, OPERATOR, PASSWORD, Rig, all_ok, assert_fails, assert_needs};
use crate::tokens::{HOUR, token_of};

#[tokio::test]
async fn kafka_2_8_has_all_but_the_quorum_and_other_owners() {
    let users = format!("user_{OPERATOR}=\"{PASSWORD}\" user_{NOBODY}=\"{PASSWORD}\"");
    let plain =
        format!("org.apache.kafka.common.security.plain.PlainLoginModule required {users};");
    let builder = Kafka::builder()
        .version("2.8.2")
        .config("authorizer.class.name", "kafka.security.authorizer.AclAuthorizer")
        .config("listener.name.login.plain.sasl.jaas.config", plain);
    let rig = Rig::start_with(builder).await;
    manage_access(&rig).await;

    let admin = rig.admin(OPERATOR).await;
    assert_eq!(admin.active_controller().await.unwrap(), 1);
    assert_eq!(admin.describe_features().await.unwrap().all(), []);
    assert_fails(admin.describe_quorum().await, Unsupported, "DescribeQuorum");
    assert_fails(admin.create_delegation_token(token_of("User:a")).await, Unsupported, "Kafka 3.3");
    let acl = Acl::allow("User:a", CreateTokens, AclResource::new(AclResourceType::User, "User:b"));
    assert_fails(admin.create_acls([acl]).await.remove(0), Unsupported, "Kafka 3.3");
    let cluster = rig.ottla().json("cluster").await.remove(0);
    assert!(cluster["controller"] == 1 && cluster["quorum"].is_null(), "{cluster}");
}

#[tokio::test]
async fn kafka_3_9_has_it_all() {
    let rig = Rig::start(Kafka::builder().version("3.9.2")).await;
    manage_access(&rig).await;

    let admin = rig.admin(OPERATOR).await;
    assert_eq!(admin.active_controller().await.unwrap(), 1);
    assert_eq!(admin.describe_features().await.unwrap().level("metadata.version"), 21);
    let level = |level| [FeatureUpdate::upgrade("metadata.version", level)];
    admin.validate_features(level(21)).await.unwrap();
    assert_fails(admin.update_features(level(99)).await, Broker, "INVALID_UPDATE_VERSION");
}

async fn manage_access(rig: &Rig) {
    let (admin, nobody) = (rig.admin(OPERATOR).await, rig.admin(NOBODY).await);
    let acls = [AclResource::topic("t").prefixed(), AclResource::group("t")]
        .map(|resource| Acl::allow("User:nobody", Read, resource));
    all_ok(admin.create_acls(acls.clone()).await);
    assert_eq!(admin.describe_acls(&AclFilter::all()).await.unwrap(), acls);
    assert_eq!(
        nobody.authorized_topic_operations(["t"]).await.remove(0).unwrap(),
        [Read, Describe].into()
    );
    assert_eq!(
        nobody.authorized_group_operations(["t"]).await.remove(0).unwrap(),
        [Read, Describe].into()
    );
    assert_needs(nobody.authorized_cluster_operations().await, "Describe on the cluster");
    assert_needs(nobody.delete_acls(acls.clone()).await.remove(0), "Alter on the cluster");
    all_ok(admin.delete_acls(acls.clone()).await);
    assert_fails(admin.delete_acls(acls).await.remove(0), Broker, "no such ACL");

    let changes = [
        QuotaChange::new(QuotaEntity::ip("10.0.0.1")).set("connection_creation_rate", 5.0),
        QuotaChange::new(QuotaEntity::user(QuotaName::Default)).set("producer_byte_rate", 1e9),
    ];
    all_ok(admin.alter_client_quotas(changes).await);
    let expected = [
        r#"ip=10.0.0.1 {"connection_creation_rate": 5.0}"#,
        r#"user=<default> {"producer_byte_rate": 1000000000.0}"#,
    ];
    assert_eq!(lines(admin.list_client_quotas().await), expected);

    all_ok(admin.set_scram_credentials([NewScramCredential::new("new", Sha512, "pw")]).await);
    rig.until_login(Sasl::scram_sha_512("new", "pw"), true).await;
    assert!(admin.list_scram_credentials().await.unwrap().iter().any(|it| it.user() == "new"));
    assert_needs(nobody.list_scram_credentials().await, "Describe on the cluster");
    assert_needs(nobody.list_client_quotas().await, "DescribeConfigs on the cluster");
    all_ok(admin.delete_scram_credentials([("new", Sha512)]).await);
    assert_eq!(admin.describe_scram_credentials("new").await.unwrap(), []);

    let token = admin.create_delegation_token(NewDelegationToken::new()).await.unwrap();
    assert_eq!(token.requester(), "User:operator");
    assert_eq!(admin.describe_delegation_tokens().await.unwrap(), std::slice::from_ref(&token));
    rig.until_login(Sasl::delegation_token(token.id(), token.hmac()), true).await;
    let expiry = admin.renew_delegation_token(token.hmac(), Some(HOUR)).await.unwrap();
    assert!(expiry < token.expiry_timestamp());
    admin.expire_delegation_token(token.hmac()).await.unwrap();
    assert_eq!(admin.describe_delegation_tokens().await.unwrap(), []);
}
