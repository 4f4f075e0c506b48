//! Listing, describing and fencing transactions.

use ottla::{ErrorKind, Record};
use serde_json::json;

use crate::rig::{assert_has, column, shared};

#[tokio::test]
async fn an_open_transaction_is_as_java_sees_it() {
    let rig = shared().await;
    let ottla = &rig.ottla;
    ottla.text("topics create ledger -p 2").await;
    let (_idle, producer) = (rig.transactional("seen-idle").await, rig.transactional("seen").await);
    let open = producer.begin().await.unwrap();
    for _ in 0..2 {
        open.send(Record::to("ledger").partition(1).value("v")).await.unwrap().await.unwrap();
    }

    let ours = ottla.json("transactions describe seen").await.remove(0);
    assert_eq!(
        (&ours["state"], &ours["partitions"]),
        (&json!("Ongoing"), &json!({ "ledger": [1] }))
    );
    let [broker, id, epoch, start] =
        ["coordinator", "producer_id", "producer_epoch", "start_time"].map(|it| &ours[it]);
    assert_eq!(ours["timeout_ms"], 600_000);
    let theirs = rig.java("TransactionsCommand", "describe --transactional-id seen").await;
    assert_has(
        &theirs,
        &[&format!("{broker} seen {id} {epoch} Ongoing 600000 {start}"), "ledger-1"],
    );

    let listed = json!({ "transactional_id": "seen", "state": "Ongoing", "producer_id": id, "coordinator": broker });
    assert_eq!(ottla.json(&format!("transactions list --producer-id {id}")).await, [listed]);
    assert_has(
        &rig.java("TransactionsCommand", "list").await,
        &[&format!("seen {broker} {id} Ongoing")],
    );
    for (options, ids) in [
        ("", json!(["seen", "seen-idle"])),
        (" --state empty", json!(["seen-idle"])),
        (" --state Ongoing --older-than 0", json!(["seen"])),
        (" --state Ongoing --older-than 1h", json!([])),
    ] {
        let listed = ottla.json(&format!("transactions list --pattern seen.*{options}")).await;
        assert_eq!(column(&listed, "transactional_id"), ids, "{options}");
    }
    ottla.fails("transactions list --pattern (", b"", "INVALID_REGULAR_EXPRESSION").await;

    let [writer] = &ottla.json("transactions producers -t ledger").await[..] else { panic!() };
    let row = ["producer_id", "producer_epoch", "last_sequence", "last_timestamp", "start_offset"];
    let [id, epoch, sequence, time, offset] = row.map(|it| &writer[it]);
    let theirs =
        rig.java("TransactionsCommand", "describe-producers --topic ledger --partition 1").await;
    assert_has(&theirs, &[&format!("{id} {epoch} -1 {sequence} {time} {offset}")]);
    open.commit().await.unwrap();
}

#[tokio::test]
async fn either_tool_fences_a_producer_and_the_other_sees_its_transaction_ended() {
    let rig = shared().await;
    let ottla = &rig.ottla;
    ottla.text("topics create fenced -p 1").await;
    for id in ["by-us", "by-java"] {
        let producer = rig.transactional(id).await;
        let open = producer.begin().await.unwrap();
        open.send(Record::to("fenced").value("v")).await.unwrap().await.unwrap();
        ottla.text(&format!("transactions fence {id}")).await;
        let describe = format!("transactions describe {id}");
        assert_eq!(ottla.json(&describe).await[0]["state"], "Ongoing");

        if id == "by-us" {
            ottla.text("transactions fence by-us --execute").await;
            let theirs = rig.java("TransactionsCommand", "describe --transactional-id by-us").await;
            assert_has(&theirs, &["Empty"]);
        } else {
            rig.java("TransactionsCommand", "forceTerminateTransaction --transactionalId by-java")
                .await;
        }
        assert_eq!(ottla.json(&describe).await[0]["state"], "Empty");
        assert_eq!(open.commit().await.unwrap_err().kind(), ErrorKind::Fenced);
    }
    ottla.prints("consume -t fenced -e", "", "").await;

    ottla.fails("transactions fence misspelt --execute", b"", "TRANSACTIONAL_ID_NOT_FOUND").await;
    let unknown = rig.admin.describe_transactions(["misspelt"]).await.remove(0).unwrap_err();
    assert_eq!(unknown.kind(), ErrorKind::UnknownTransaction);
}
