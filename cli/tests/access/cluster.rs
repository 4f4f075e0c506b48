//! Features, the quorum, the controller and authorized operations.

use std::collections::BTreeSet;

use ottla::ErrorKind;
use ottla::admin::AclOperation::{
    Alter, AlterConfigs, Delete, Describe, DescribeConfigs, Read, Write,
};
use ottla::admin::{AclResource, FeatureUpdate, GroupType, NewTopic};
use ottla::security::Sasl;
use serde_json::json;

use crate::rig::{
    NOBODY, OPERATOR, PASSWORD, all_ok, assert_fails, assert_needs, lose_first_reply, rig,
};

const UPDATE_FEATURES: i16 = 57;
/// Only one test changes it.
pub(crate) const FEATURE: &str = "streams.version";

#[tokio::test]
async fn a_feature_changes_only_when_told_and_only_in_the_direction_named() {
    let rig = rig().await;
    let (admin, lost, _proxy) = rig.behind(lose_first_reply(UPDATE_FEATURES)).await;
    let before = admin.describe_features().await.unwrap();
    let feature = before.all().iter().find(|it| it.name() == FEATURE).unwrap();
    assert_eq!((feature.level(), feature.supported()), (1, Some(0..=1)));

    admin.update_features([FeatureUpdate::downgrade(FEATURE, 0)]).await.unwrap();
    let after = admin.describe_features().await.unwrap();
    assert_eq!((after.level(FEATURE), lost.count()), (0, 1));
    assert!(after.epoch() > before.epoch());
    let with_a_wrong_one = [FeatureUpdate::upgrade(FEATURE, 1), FeatureUpdate::upgrade("nope", 1)];
    assert_fails(admin.update_features(with_a_wrong_one).await, ErrorKind::Broker, "nope");

    let (ottla, set) = (rig.ottla(), |rest: &str| format!("cluster set-features {FEATURE}={rest}"));
    let plan = "FEATURE          FROM  TO\nstreams.version  0     1\n";
    ottla.prints(&set("1"), plan, "Nothing was changed").await;
    ottla.fails(&set("9"), b"", "INVALID_UPDATE_VERSION").await;
    ottla.prints(&set("1 --execute"), plan, "").await;
    ottla.fails(&set("0 --execute"), b"", "add --downgrade").await;
    let lowered = admin.update_features([FeatureUpdate::upgrade(FEATURE, 0)]).await;
    assert_fails(lowered, ErrorKind::Broker, "Can't downgrade");
    let step = json!({ "feature": FEATURE, "from": 1, "to": 0, "executed": true });
    assert_eq!(ottla.json(&set("0 --downgrade --unsafe --execute")).await, [step]);
    let shown = json!({ "feature": FEATURE, "level": 0, "min_supported": 0, "max_supported": 1 });
    assert!(ottla.json("cluster features").await.contains(&shown));
}

#[tokio::test]
async fn every_node_votes_and_the_leader_is_the_controller() {
    let rig = rig().await;
    let admin = rig.admin(OPERATOR).await;
    let quorum = admin.describe_quorum().await.unwrap();
    assert_eq!(Vec::from_iter(quorum.voters().iter().map(|it| it.id())), rig.0.broker_ids());
    let leader = &quorum.voters()[quorum.leader() as usize - 1];
    assert_eq!(leader.lag(), Some(0));
    assert!(leader.log_end_offset() >= Some(quorum.high_watermark()), "{quorum:?}");
    assert!(leader.endpoints()[0].starts_with("CONTROLLER://127.0.0.1:"), "{quorum:?}");
    assert_controller(async || admin.active_controller().await.unwrap().into()).await;
}

/// A busy machine can cause an election, so `named` must agree only while the epoch stands.
pub(crate) async fn assert_controller(named: impl AsyncFn() -> i64) {
    let admin = rig().await.admin(OPERATOR).await;
    loop {
        let (before, named) = (admin.describe_quorum().await.unwrap(), named().await);
        if admin.describe_quorum().await.unwrap().leader_epoch() == before.leader_epoch() {
            return assert_eq!(named, i64::from(before.leader()));
        }
    }
}

#[tokio::test]
async fn the_binary_shows_as_much_of_the_cluster_as_its_user_may_see() {
    let rig = rig().await;
    let ottla = rig.ottla();
    assert_controller(async || ottla.json("cluster").await[0]["controller"].as_i64().unwrap())
        .await;
    let cluster = ottla.json("cluster").await.remove(0);
    assert_eq!(cluster["brokers"][0]["port"], rig.0.address(1).port());
    assert_eq!(cluster["quorum"]["voters"][0]["id"], 1);
    let text = ottla.text("cluster").await;
    assert!(["BROKER", "leader", "metadata.version"].iter().all(|it| text.contains(it)), "{text}");
    assert!(ottla.text("cluster quorum").await.starts_with("quorum: leader "));

    let (ottla, file) = rig.ottla_as(NOBODY);
    let line = format!("cluster -F {}", file.path().display());
    let output = ottla.spawn(&line).wait_with_output().await.unwrap();
    let [text, error] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(text.contains("controller -") && text.contains("metadata.version"), "{text}");
    assert!(!output.status.success() && error.contains("Describe on the cluster"), "{error}");
}

#[tokio::test]
async fn a_refusal_names_the_acl_that_cures_it() {
    let rig = rig().await;
    let admin = rig.admin("cluster").await;
    let level = admin.describe_features().await.unwrap().level("group.version");
    let update = || admin.update_features([FeatureUpdate::upgrade("group.version", level)]);
    assert_needs(admin.describe_quorum().await, "Describe on the cluster");
    assert_needs(admin.active_controller().await, "Describe on the cluster");
    assert_needs(admin.authorized_cluster_operations().await, "Describe on the cluster");
    rig.allow("cluster", Describe, AclResource::cluster()).await;
    admin.describe_quorum().await.unwrap();

    assert_needs(update().await, "Alter on the cluster");
    rig.allow("cluster", Alter, AclResource::cluster()).await;
    update().await.unwrap();
    assert_eq!(admin.authorized_cluster_operations().await.unwrap(), [Alter, Describe].into());
}

#[tokio::test]
async fn authorized_operations_follow_the_acls_whatever_exists() {
    let rig = rig().await;
    let (operator, admin) = (rig.admin(OPERATOR).await, rig.admin("operations").await);
    operator.create_topic(NewTopic::new("ops.there").partitions(1)).await.unwrap();
    let offset = (("ops.there", 0), ottla::OffsetAndMetadata::new(0));
    all_ok(operator.alter_group_offsets("ops.classic", [offset]).await);
    all_ok(operator.alter_share_group_offsets("ops.share", [(("ops.there", 0), 0)]).await);
    assert_eq!(operator.describe_group("ops.share").await.unwrap().group_type(), GroupType::Share);
    rig.allow("operations", Write, AclResource::topic("ops.").prefixed()).await;
    rig.allow("operations", AlterConfigs, AclResource::topic("ops.there")).await;
    rig.allow("operations", Read, AclResource::group("ops.").prefixed()).await;
    rig.allow("operations", Delete, AclResource::group("ops.share")).await;

    let mut topics = admin.authorized_topic_operations(["other", "ops.there", "ops.absent"]).await;
    assert_needs(topics.remove(0), "Describe on the topic");
    let expected: [BTreeSet<_>; 2] =
        [[Write, Describe, DescribeConfigs, AlterConfigs].into(), [Write, Describe].into()];
    assert_eq!(Vec::from_iter(topics.into_iter().map(Result::unwrap)), expected);
    assert_fails(operator.describe_topic("ops.absent").await, ErrorKind::UnknownTopic, "");

    let ids = ["ops.classic", "ops.share", "ops.absent", "other"];
    let mut groups = admin.authorized_group_operations(ids).await;
    assert_needs(groups.remove(3), "Describe on the group");
    let expected: [BTreeSet<_>; 3] =
        [[Read, Describe].into(), [Read, Delete, Describe].into(), [Read, Describe].into()];
    assert_eq!(Vec::from_iter(groups.into_iter().map(Result::unwrap)), expected);

    let (ottla, file) = rig.ottla_as("operations");
    let line =
        format!("cluster operations -t ops.absent -G ops.share -F {}", file.path().display());
    let table = "\
RESOURCE  NAME        OPERATIONS
Topic     ops.absent  Write,Describe
Group     ops.share   Read,Delete,Describe
";
    ottla.prints(&line, table, "").await;
}

#[tokio::test]
async fn the_blocking_admin_has_these_calls_too() {
    let rig = rig().await;
    let client = rig.client(Sasl::plain(OPERATOR, PASSWORD));
    let ask = || client.build_blocking().unwrap().admin().describe_quorum().unwrap();
    let quorum = tokio::task::spawn_blocking(ask).await.unwrap();
    assert_eq!(quorum.voters().len(), rig.0.broker_ids().len());
}
