//! No tool shows authorized operations, so a small program asks Java's `Admin`.

use ottla::OffsetAndMetadata;
use ottla::admin::{FeatureUpdate, NewTopic};

use super::{assert_shows, tool};
use crate::cluster::assert_controller;
use crate::rig::{OPERATOR, PASSWORD, all_ok, properties, rig};
use crate::support::until;

/// Only one test changes it.
const FEATURE: &str = "eligible.leader.replicas.version";

#[tokio::test]
async fn features_pass_both_ways() {
    let admin = rig().await.admin(OPERATOR).await;
    admin.update_features([FeatureUpdate::downgrade(FEATURE, 0)]).await.unwrap();
    let ours = admin.describe_features().await.unwrap();
    let theirs = tool("FeatureCommand", "describe").await;
    let rows = Vec::from_iter(theirs.lines().map(|it| Vec::from_iter(it.split_whitespace())));
    assert_eq!((rows.len(), ours.level(FEATURE)), (ours.all().len(), 0));
    for (row, feature) in rows.iter().zip(ours.all()) {
        assert_eq!(row[1], feature.name());
        // Java gives the first by release names, and another test changes the second.
        if !["metadata.version", crate::cluster::FEATURE].contains(&feature.name()) {
            let (min, max) = feature.supported().unwrap().into_inner();
            assert_eq!(
                [row[3], row[5], row[7]],
                [min, max, feature.level()].map(|it| it.to_string())
            );
        }
    }

    tool("FeatureCommand", &format!("upgrade --feature {FEATURE}=1")).await;
    until("it shows", async || admin.describe_features().await.unwrap().level(FEATURE) == 1).await;
}

#[tokio::test]
async fn java_sees_the_same_quorum() {
    let admin = rig().await.admin(OPERATOR).await;
    assert_controller(async || {
        let before = admin.describe_quorum().await.unwrap();
        let status = tool("MetadataQuorumCommand", "describe --status").await;
        let after = admin.describe_quorum().await.unwrap();
        let number = |key: &str| -> i64 {
            status.lines().find_map(|it| it.strip_prefix(key)).unwrap().trim().parse().unwrap()
        };
        let epochs = i64::from(before.leader_epoch())..=after.leader_epoch().into();
        assert!(epochs.contains(&number("LeaderEpoch:")), "{status}");
        let ends = before.high_watermark()..=after.high_watermark();
        assert!(ends.contains(&number("HighWatermark:")) || epochs.count() > 1, "{status}");
        for voter in after.voters() {
            assert_shows(&status, &[&format!("\"id\": {}", voter.id()), &voter.endpoints()[0]]);
        }
        number("LeaderId:")
    })
    .await;
}

#[tokio::test]
async fn java_sees_the_same_authorized_operations() {
    let rig = rig().await;
    let admin = rig.admin(OPERATOR).await;
    admin.create_topic(NewTopic::new("j9").partitions(1)).await.unwrap();
    all_ok(admin.alter_group_offsets("j9", [(("j9", 0), OffsetAndMetadata::new(0))]).await);
    let ours = [
        admin.authorized_cluster_operations().await,
        admin.authorized_topic_operations(["j9"]).await.remove(0),
        admin.authorized_group_operations(["j9"]).await.remove(0),
    ];
    let ours = String::from_iter(ours.map(|it| format!("{:?}\n", Vec::from_iter(it.unwrap()))));

    let program = (rig.0.java_source("Operations.java", include_str!("Operations.java")))
        .file("settings", properties("PLAIN", OPERATOR, PASSWORD, ""));
    let theirs = program.args([&rig.login_servers(), "j9"]).output().await.unwrap();
    assert_eq!(String::from_utf8(theirs).unwrap().replace('_', ""), ours.to_uppercase());
}
