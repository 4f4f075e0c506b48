//! What a principal is told when it lacks an ACL, and that the ACL it is told of is enough.

use std::time::Duration;

use ottla::admin::{ConfigChange, ConfigResource, ElectionType, NewTopic, TransactionFilter};
use ottla::{ErrorKind, Properties, Record};
use tempfile::NamedTempFile;

use crate::hanging::{START, hang};
use crate::rig::{alone, assert_has, client};
use crate::support::{Ottla, until};

const LOGIN: &str = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\n\
                     sasl.username=guest\nsasl.password=secret\n";

#[track_caller]
fn assert_needs<T: std::fmt::Debug>(result: ottla::Result<T>, acl: &str) {
    let error = result.unwrap_err();
    assert_has(&error.to_string(), &[&format!("allow this principal {acl}")]);
    assert_eq!(error.kind(), ErrorKind::Authorization);
}

#[tokio::test]
async fn each_call_names_the_acl_that_it_lacks_and_works_with_that() {
    let rig = alone().await;
    let (servers, file) = (rig.kafka.listener_servers("login"), NamedTempFile::new().unwrap());
    std::fs::write(&file, LOGIN).unwrap();
    let login = Properties::from_file(file.path()).unwrap();
    let guest = client(&servers).properties(&login).build().await.unwrap().admin();
    let allow = async |acl: &str| {
        rig.java("AclCommand", &format!("--add --allow-principal User:guest {acl}")).await;
    };
    let (id, at) = ("guarded", ("guarded", 0));
    hang(&rig, id).await;
    let producer = rig.transactional("hidden").await;
    let live = producer.begin().await.unwrap();
    let live_start =
        live.send(Record::to(id).value("v")).await.unwrap().await.unwrap().offset().unwrap();
    let change = |resource, name| [ConfigChange::new(resource).set(name, "7000")];
    let of_topic = || change(ConfigResource::topic(id), "segment.ms");
    let of_group = || change(ConfigResource::group(id), "consumer.session.timeout.ms");

    allow("--operation Describe --topic guarded").await;
    until("the topic shows", async || guest.describe_topic(id).await.is_ok()).await;
    let on_cluster = "Alter on the cluster";
    assert_needs(
        guest.alter_partition_reassignments([(at, [1, 2, 3])]).await.remove(0),
        on_cluster,
    );
    assert_needs(guest.cancel_partition_reassignments([at]).await.remove(0), on_cluster);
    assert_needs(guest.elect_leaders(ElectionType::Preferred, [at]).await.remove(0), on_cluster);
    assert_needs(guest.list_partition_reassignments().await, "Describe on the cluster");
    assert_needs(guest.describe_log_dirs([1]).await.remove(0), "Describe on the cluster");
    assert_needs(
        guest.describe_transactions([id]).await.remove(0),
        "Describe on the transactional id",
    );
    assert_needs(guest.fence_producers([id]).await.remove(0), "Write on the transactional id");
    assert_needs(guest.describe_producers([at]).await.remove(0), "Read on the topic");
    assert_needs(guest.remove_static_members(id, ["a"]).await.remove(0), "Read on the group");
    assert_needs(
        guest.validate_topics([NewTopic::new("new")]).await.remove(0),
        "Create on the topic",
    );
    assert_needs(guest.validate_partitions([(id, 2)]).await.remove(0), "Alter on the topic");
    assert_needs(guest.validate_configs(of_topic()).await.remove(0), "AlterConfigs on the topic");
    assert_needs(guest.alter_configs(of_group()).await.remove(0), "AlterConfigs on the group");
    let described = guest.describe_configs([ConfigResource::group(id)]).await.remove(0);
    assert_needs(described, "DescribeConfigs on the group");
    assert_eq!(guest.list_transactions(TransactionFilter::all()).await.unwrap(), []);

    // A transaction whose id is hidden must not pass for one that hangs.
    allow("--operation Read --topic guarded --group guarded").await;
    until("producers show", async || guest.describe_producers([at]).await[0].is_ok()).await;
    let everywhere = "Describe on all transactional ids";
    assert_needs(guest.find_hanging_transactions([at], Duration::ZERO).await.remove(0), everywhere);
    assert_needs(guest.abort_transaction(at, live_start).await, everywhere);
    let find =
        format!("transactions find-hanging -t guarded --idle-for 0 -F {}", file.path().display());
    let ottla = Ottla(servers);
    ottla.fails(&find, b"", everywhere).await;
    let elect = format!("partitions elect -F {}", file.path().display());
    ottla.prints(&elect, "", "of the 1 partition that this principal may describe").await;

    allow("--operation Write --transactional-id *").await;
    until("it is found", async || guest.hanging_transaction(at, START).await.is_ok()).await;
    let found = guest.find_hanging_transactions([at], Duration::ZERO).await.remove(0).unwrap();
    assert_eq!(Vec::from_iter(found.iter().map(|it| it.start_offset())), [START]);
    assert_needs(guest.abort_transaction(at, START).await, on_cluster);

    allow("--operation Alter --cluster").await;
    until("it is aborted", async || guest.abort_transaction(at, START).await.is_ok()).await;
    guest.fence_producers(["hidden"]).await.remove(0).unwrap();
    guest.alter_partition_reassignments([(at, [1, 2, 3])]).await.remove(0).unwrap();
    guest.elect_leaders(ElectionType::Preferred, [at]).await.remove(0).unwrap();
    guest.list_partition_reassignments().await.unwrap();
    guest.describe_log_dirs([1]).await.remove(0).unwrap();
    let unknown = guest.remove_static_members(id, ["a"]).await.remove(0).unwrap_err();
    assert_has(&unknown.to_string(), &["no such member"]);
}
