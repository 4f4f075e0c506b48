//! Transactions that hang, and those that only seem to.

use std::time::Duration;

use ottla::admin::{OffsetSpec, TransactionDescription, TransactionState};
use ottla::{ErrorKind, Record};
use ottla_testkit::{Api, Fault};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::rig::{Rig, assert_has, client, column, shared};
use crate::support::until;

const JAVA: &str = "TransactionsCommand";

/// After the record `before` and a marker.
pub(crate) const START: i64 = 2;

/// Makes a topic with a transaction that hangs at [`START`], between the plain records `before` and
/// `after`: the proxy delays its write until it has ended. Its id is the topic's name.
pub(crate) async fn hang(rig: &Rig, topic: &str) {
    let produce = format!("produce -t {topic}");
    rig.ottla.text(&format!("topics create {topic} -p 1")).await;
    rig.ottla.feed(&produce, b"before\n").await.unwrap();
    let client = client(&rig.ottla.0).client_id(topic).build().await.unwrap();
    let producer = client.producer().transactional_id(topic).build_transactional().await.unwrap();
    let write = rig.proxy.inject(Fault::hold_request().on(Api::Produce).client_id(topic)).unwrap();
    let open = producer.begin().await.unwrap();
    let delivery = open.send(Record::to(topic).value("hanging")).await.unwrap();
    write.fired().await;

    let describe = async || rig.admin.describe_transactions([topic]).await.remove(0).unwrap();
    commit_blindly(rig, &describe().await).await;
    until("it has ended", async || describe().await.state() == TransactionState::CompleteCommit)
        .await;
    write.release();
    assert_eq!(delivery.await.unwrap().offset(), Some(START));
    rig.ottla.feed(&produce, b"after\n").await.unwrap();
}

/// Ottla's producer sends no EndTxn while a write is in doubt, so this sends one in its name.
async fn commit_blindly(rig: &Rig, it: &TransactionDescription) {
    let header = [0, 26, 0, 1, 0, 0, 0, 0, 0, 0];
    let id = [&(it.id().len() as u16).to_be_bytes(), it.id().as_bytes()].concat();
    let (producer, epoch) = (it.producer_id().to_be_bytes(), it.producer_epoch().to_be_bytes());
    let request = [&header[..], &id, &producer, &epoch, &[1]].concat();
    let mut socket = TcpStream::connect(rig.kafka.address(it.coordinator())).await.unwrap();
    socket.write_u32(request.len() as u32).await.unwrap();
    socket.write_all(&request).await.unwrap();
    let mut reply = [0; 14];
    socket.read_exact(&mut reply).await.unwrap();
    assert_eq!(reply[12..], [0, 0], "the error code");
}

async fn last_stable(rig: &Rig, topic: &str) -> i64 {
    rig.admin.list_offsets([((topic, 0), OffsetSpec::LastStable)]).await.remove(0).unwrap().offset()
}

#[tokio::test]
async fn both_tools_find_a_hanging_transaction_and_we_abort_it() {
    let rig = shared().await;
    let ottla = &rig.ottla;
    hang(&rig, "stuck").await;
    assert_eq!(last_stable(&rig, "stuck").await, START);
    let none = "no hanging transaction has been idle for 15m or more, in the 1 partition chosen\n";
    ottla.prints("transactions find-hanging -t stuck", none, "").await;

    let found = ottla.json("transactions find-hanging --idle-for 0 --broker 1").await;
    let ours = found.iter().find(|it| it["topic"] == "stuck").unwrap();
    assert_eq!(
        (&ours["start_offset"], &ours["transactional_id"]),
        (&json!(START), &json!("stuck"))
    );
    let row =
        ["producer_id", "producer_epoch", "coordinator_epoch", "start_offset", "last_timestamp"];
    let row = format!("stuck 0 {}", row.map(|it| ours[it].to_string()).join(" "));
    let find = "find-hanging --topic stuck --max-transaction-timeout 0";
    assert_has(&rig.java(JAVA, find).await, &[&row]);

    let abort = format!("transactions abort -t stuck -p 0 --start-offset {START}");
    assert_eq!(column(&ottla.json(&abort).await, "executed"), json!([false]));
    assert_eq!(last_stable(&rig, "stuck").await, START);
    ottla.text(&format!("{abort} --execute")).await;
    ottla.prints("consume -t stuck -e", "before\nafter\n", "").await;
    assert!(!rig.java(JAVA, find).await.contains("stuck"));
    ottla.fails(&format!("{abort} --execute"), b"", "no open transaction starts here").await;

    // The marker has fenced neither the coordinator nor the id's next producer.
    let producer = rig.transactional("stuck").await;
    let next = producer.begin().await.unwrap();
    next.send(Record::to("stuck").value("next")).await.unwrap();
    next.commit().await.unwrap();
    until("it is read", async || {
        ottla.text("consume -t stuck -e").await == "before\nafter\nnext\n"
    })
    .await;
}

#[tokio::test]
async fn a_transaction_that_java_has_aborted_hangs_no_more() {
    let rig = shared().await;
    hang(&rig, "freed").await;
    let find = "transactions find-hanging -t freed --idle-for 0";
    assert_eq!(column(&rig.ottla.json(find).await, "start_offset"), json!([START]));
    rig.java(JAVA, &format!("abort --topic freed --partition 0 --start-offset {START}")).await;
    assert_eq!(rig.ottla.text(&format!("{find} --json")).await, "");
}

#[tokio::test]
async fn an_abort_whose_reply_is_lost_writes_one_marker() {
    let rig = shared().await;
    hang(&rig, "twice").await;
    let admin = client(&rig.ottla.0).client_id("aborter").build().await.unwrap().admin();
    let lost = Fault::drop_reply().on(Api::WriteTxnMarkers).client_id("aborter").times(1);
    let lost = rig.proxy.inject(lost).unwrap();
    admin.abort_transaction(("twice", 0), START).await.unwrap();
    assert_eq!((lost.count(), last_stable(&rig, "twice").await), (1, START + 3));
}

#[tokio::test]
async fn a_live_transaction_is_neither_found_nor_aborted_however_old_its_records() {
    let rig = shared().await;
    rig.ottla.text("topics create live -p 1 -c retention.ms=-1").await;
    let producer = rig.transactional("live").await;
    let open = producer.begin().await.unwrap();
    open.send(Record::to("live").value("v").timestamp(1000)).await.unwrap().await.unwrap();
    assert_eq!(rig.ottla.text("transactions find-hanging -t live --json").await, "");
    let refused = rig.admin.abort_transaction(("live", 0), 0).await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::InvalidState);
    assert_has(&refused.to_string(), &["does not hang", "Ongoing", r#""live""#, "fence"]);

    // Nor does it hang because it ends between the look at the partition and that at the coordinator.
    let admin = client(&rig.ottla.0).client_id("finder").build().await.unwrap().admin();
    let held = Fault::hold_request().on(Api::ListTransactions).client_id("finder");
    let held = rig.proxy.inject(held).unwrap();
    let commit = async {
        held.fired().await;
        open.commit().await.unwrap();
        until("it has ended", async || {
            rig.admin
                .describe_transactions(["live"])
                .await
                .remove(0)
                .unwrap()
                .partitions()
                .is_empty()
        })
        .await;
        held.release();
    };
    let (mut found, ()) =
        tokio::join!(admin.find_hanging_transactions([("live", 0)], Duration::ZERO), commit);
    assert_eq!(found.remove(0).unwrap(), []);
}
