//! Client quotas. Those on defaults are high enough to slow no other test.

use ottla::ErrorKind;
use ottla::admin::{AclOperation, AclResource, ClientQuota, QuotaChange, QuotaEntity, QuotaName};
use serde_json::json;

use crate::rig::{OPERATOR, all_ok, assert_fails, assert_needs, lose_first_reply, rig};

pub(crate) fn lines(quotas: ottla::Result<Vec<ClientQuota>>) -> Vec<String> {
    quotas.unwrap().iter().map(|it| format!("{} {:?}", it.entity(), it.values())).collect()
}

#[tokio::test]
async fn a_change_keeps_the_quotas_that_it_does_not_name() {
    let admin = rig().await.admin(OPERATOR).await;
    let (user, ip) = (QuotaEntity::user("q"), QuotaEntity::ip("10.0.0.2"));
    let change = |entity: &QuotaEntity| QuotaChange::new(entity.clone());
    let each_client = QuotaEntity::user_and_client_id("q", QuotaName::Default);
    let changes = [
        change(&user).set("producer_byte_rate", 1000.0).set("consumer_byte_rate", 2000.0),
        change(&each_client).set("request_percentage", 12.5),
        change(&ip).set("connection_creation_rate", 5.0),
        change(&user).remove("consumer_byte_rate").set("controller_mutation_rate", 3.0),
    ];
    all_ok(admin.alter_client_quotas(changes).await);

    let expected = [
        r#"user=q,client-id=<default> {"request_percentage": 12.5}"#,
        r#"user=q {"controller_mutation_rate": 3.0, "producer_byte_rate": 1000.0}"#,
    ];
    assert_eq!(lines(admin.describe_client_quotas(&user).await), expected);
    assert_eq!(lines(admin.describe_client_quotas(&each_client).await), expected[..1]);
    let all = lines(admin.list_client_quotas().await);
    for line in [expected[0], expected[1], r#"ip=10.0.0.2 {"connection_creation_rate": 5.0}"#] {
        assert!(all.iter().any(|it| it == line), "{all:?}");
    }
}

#[tokio::test]
async fn validating_finds_a_wrong_key_and_changes_nothing() {
    let admin = rig().await.admin(OPERATOR).await;
    let change = |id, key| QuotaChange::new(QuotaEntity::client_id(id)).set(key, 1.0);
    let changes = [change("wrong", "byte_rate"), change("valid", "producer_byte_rate")];
    let mut results = admin.validate_client_quotas(changes).await;
    assert_fails(
        results.remove(0),
        ErrorKind::Broker,
        "client-id=wrong: the broker answered INVALID",
    );
    all_ok(results);

    // Brokers learn of changes in order, so the first would show by the time that this one does.
    all_ok(admin.alter_client_quotas([change("valid", "consumer_byte_rate")]).await);
    let found = admin.describe_client_quotas(&QuotaEntity::client_id("valid")).await;
    assert_eq!(lines(found), [r#"client-id=valid {"consumer_byte_rate": 1.0}"#]);
}

#[tokio::test]
async fn a_refusal_names_the_acl_that_cures_it() {
    let rig = rig().await;
    let admin = rig.admin("quotas").await;
    let change = || [QuotaChange::new(QuotaEntity::user("cured")).set("producer_byte_rate", 1.0)];
    assert_needs(admin.list_client_quotas().await, "DescribeConfigs on the cluster");
    rig.allow("quotas", AclOperation::DescribeConfigs, AclResource::cluster()).await;
    admin.list_client_quotas().await.unwrap();

    assert_needs(
        admin.alter_client_quotas(change()).await.remove(0),
        "AlterConfigs on the cluster",
    );
    rig.allow("quotas", AclOperation::AlterConfigs, AclResource::cluster()).await;
    all_ok(admin.alter_client_quotas(change()).await);
}

#[tokio::test]
async fn the_binary_shows_a_plan_and_sets_only_when_told() {
    let ottla = rig().await.ottla();
    let set = "quotas set --default-user --client-id bin";
    ottla.text(&format!("{set} producer_byte_rate=1e6 request_percentage=0.5 --execute")).await;
    let change = format!("{set} producer_byte_rate=2000000 --remove request_percentage");
    let plan = "\
ENTITY                        QUOTA               FROM     TO
user=<default>,client-id=bin  producer_byte_rate  1000000  2000000
user=<default>,client-id=bin  request_percentage  0.5      -
";
    ottla.prints(&change, plan, "Nothing was changed").await;
    ottla.prints(&format!("{change} --execute"), plan, "").await;

    let entity = json!({ "user": null, "client-id": "bin" });
    let quota = json!({ "entity": entity, "quota": "producer_byte_rate", "value": 2e6 });
    assert_eq!(ottla.json("quotas list --client-id bin").await, [quota]);
    ottla.fails(&format!("{set} --remove producer_rate"), b"", "has no quota").await;
    ottla.fails(&format!("{set} producer_rate=1"), b"", "Invalid configuration key").await;
}

#[tokio::test]
async fn a_retried_change_does_not_overtake_a_later_one() {
    let (admin, fault, _proxy) = rig().await.behind(lose_first_reply(49)).await;
    let user = QuotaEntity::user("ordered");
    let changes = [1.0, 2.0].map(|it| QuotaChange::new(user.clone()).set("producer_byte_rate", it));
    all_ok(admin.alter_client_quotas(changes).await);
    assert_eq!(fault.count(), 1);
    let found = lines(admin.describe_client_quotas(&user).await);
    assert_eq!(found, [r#"user=ordered {"producer_byte_rate": 2.0}"#]);
}
