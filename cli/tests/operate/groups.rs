//! Groups' configs and static members.

use std::time::Duration;

use ottla::consumer::GroupProtocol;
use serde_json::json;

use crate::rig::{assert_has, column, shared};
use crate::support::{member, read, until};

#[tokio::test]
async fn a_groups_configs_are_what_either_tool_set() {
    let rig = shared().await;
    let configs = async || rig.ottla.json("groups configs tuned").await[0]["configs"].take();
    let alter = "groups alter tuned -c share.auto.offset.reset=earliest";
    let plan = json!({
        "group": "tuned", "config": "share.auto.offset.reset", "from": "latest", "to": "earliest",
        "executed": false,
    });
    assert_eq!(rig.ottla.json(alter).await, [plan]);
    assert_eq!(configs().await, json!({}));
    rig.ottla.text(&format!("{alter} --execute")).await;
    let theirs = rig.java("ConfigCommand", "--describe --group tuned").await;
    assert_has(&theirs, &["share.auto.offset.reset=earliest"]);

    rig.java(
        "ConfigCommand",
        "--alter --group tuned --add-config consumer.session.timeout.ms=7000",
    )
    .await;
    rig.ottla.text("groups alter tuned --delete-config share.auto.offset.reset --execute").await;
    let theirs = json!({ "consumer.session.timeout.ms": "7000" });
    until("only theirs is left", async || configs().await == theirs).await;
    rig.ottla
        .prints("groups configs mistyped", "CONFIG  VALUE\n", "no group \"mistyped\" yet")
        .await;
    rig.ottla.fails("groups alter tuned -c colour=red --execute", b"", "colour").await;
}

#[tokio::test]
async fn a_static_member_that_has_gone_is_removed_under_either_protocol() {
    let rig = shared().await;
    let ottla = &rig.ottla;
    ottla.text("topics create seats -p 1").await;
    rig.fill("seats", 1).await;
    let long = "consumer.session.timeout.ms=60000";
    ottla.text(&format!("groups alter newer -c {long} --execute")).await;
    for (group, protocol) in [("older", GroupProtocol::Classic), ("newer", GroupProtocol::Consumer)]
    {
        let mut seat = member(&rig.client, group, "seats").group_protocol(protocol);
        if protocol == GroupProtocol::Classic {
            seat = seat.session_timeout(Duration::from_secs(600));
        }
        let mut seat = seat.group_instance_id("a").build().await.unwrap();
        drop(read(&mut seat).await);
        seat.close().await.unwrap();

        let remove = format!("groups remove-member {group} a");
        assert_eq!(column(&ottla.json(&remove).await, "executed"), json!([false]));
        ottla.fails(&format!("{remove} b --execute"), b"", r#"no static member "b""#).await;
        assert_eq!(rig.admin.describe_group(group).await.unwrap().members().len(), 1);
        let unknown = rig.admin.remove_static_members(group, ["b"]).await.remove(0).unwrap_err();
        assert_has(&unknown.to_string(), &[r#"static member "b""#, "no such member"]);

        assert_eq!(
            column(&ottla.json(&format!("{remove} --execute")).await, "instance_id"),
            json!(["a"])
        );
        assert_eq!(rig.admin.describe_group(group).await.unwrap().members(), []);
    }
    let line = "--describe --state --group older --group newer";
    let theirs = rig.java("consumer.group.ConsumerGroupCommand", line).await;
    assert_eq!(theirs.matches("Empty 0").count(), 2, "{theirs}");
}

#[tokio::test]
async fn a_static_member_of_javas_is_removed() {
    let rig = shared().await;
    rig.ottla.text("topics create benches -p 1").await;
    let line = "--topic benches --group-id theirs --group-instance-id j --group-protocol classic";
    let java = rig.tool("VerifiableConsumer", line).spawn().await.unwrap();
    until("Java has joined", async || {
        let group = rig.admin.describe_group("theirs").await;
        group.is_ok_and(|it| it.members().iter().any(|it| !it.assignment().is_empty()))
    })
    .await;
    java.stop().await.unwrap();
    let removed = rig.ottla.json("groups remove-member theirs j --execute").await;
    assert_eq!(column(&removed, "assignment"), json!([{ "benches": [0] }]));
    assert_eq!(rig.admin.describe_group("theirs").await.unwrap().members(), []);
}
