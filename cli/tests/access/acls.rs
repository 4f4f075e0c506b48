//! ACLs.

use ottla::ErrorKind;
use ottla::admin::AclOperation::{Alter, Describe, Read, Write};
use ottla::admin::{
    Acl, AclFilter, AclPatternType, AclPermission, AclResource, AclResourceType, NewTopic,
};
use serde_json::json;

use crate::rig::{OPERATOR, all_ok, assert_fails, assert_needs, lose_first_reply, rig};
use crate::support::ended;

const CREATE_ACLS: i16 = 30;
const DELETE_ACLS: i16 = 31;

#[tokio::test]
async fn an_acl_binds_from_its_creation_to_its_deletion() {
    let rig = rig().await;
    let (operator, reader) = (rig.admin(OPERATOR).await, rig.admin("reader").await);
    operator.create_topic(NewTopic::new("binding.eu").partitions(1)).await.unwrap();
    let allow = Acl::allow("User:reader", Read, AclResource::topic("binding.").prefixed());
    let deny = Acl::deny("User:reader", Describe, AclResource::topic("binding.eu"));

    all_ok(operator.create_acls([allow.clone(), deny.clone().for_host("10.0.0.1")]).await);
    reader.describe_topic("binding.eu").await.unwrap();
    all_ok(operator.create_acls([deny.clone()]).await);
    assert_needs(reader.describe_topic("binding.eu").await, "");
    all_ok(operator.delete_acls([deny]).await);
    reader.describe_topic("binding.eu").await.unwrap();
    all_ok(operator.delete_acls([allow]).await);
    assert_needs(reader.describe_topic("binding.eu").await, "");
}

#[tokio::test]
async fn each_condition_narrows_a_filter() {
    let admin = rig().await.admin(OPERATOR).await;
    let acls = [
        Acl::allow("User:f", Read, AclResource::topic("*")),
        Acl::allow("User:f", Write, AclResource::topic("f").prefixed()),
        Acl::deny("User:f", Read, AclResource::topic("fig")).for_host("10.0.0.1"),
        Acl::allow("User:f", Read, AclResource::topic("plum")),
        Acl::allow("User:f", Read, AclResource::group("fig")),
    ];
    all_ok(admin.create_acls(acls.clone()).await);

    let own = || AclFilter::all().principal("User:f");
    for (filter, expected) in [
        (own(), &[0, 1, 2, 3, 4][..]),
        (own().covering(AclResourceType::Topic, "fig"), &[0, 1, 2]),
        (own().resource(&AclResource::topic("fig")), &[2]),
        (own().resource_type(AclResourceType::Group), &[4]),
        (own().pattern_type(AclPatternType::Prefixed), &[1]),
        (own().host("10.0.0.1"), &[2]),
        (own().operation(Write), &[1]),
        (own().permission(AclPermission::Deny), &[2]),
    ] {
        let expected = Vec::from_iter(expected.iter().map(|&at| acls[at].clone()));
        assert_eq!(admin.describe_acls(&filter).await.unwrap(), expected, "{filter:?}");
    }

    // A wildcard deletes only itself.
    all_ok(admin.delete_acls([acls[0].clone()]).await);
    assert_eq!(admin.describe_acls(&own()).await.unwrap(), acls[1..]);
}

#[tokio::test]
async fn each_of_many_acls_has_its_own_result() {
    let admin = rig().await.admin(OPERATOR).await;
    let acl = |n: usize| Acl::allow("User:many", Read, AclResource::topic(format!("many-{n}")));
    let mut acls = Vec::from_iter((0..600).map(acl));
    acls[7] = Acl::allow("many", Read, AclResource::cluster());
    acls[300] = acl(300).for_host("10.0.0.0/99");
    acls[599] = acl(598);
    let failed = |results: Vec<ottla::Result<()>>| {
        Vec::from_iter((0..).zip(results).filter_map(|(at, it)| Some((at, it.err()?.kind()))))
    };

    let created = admin.create_acls(acls.clone()).await;
    assert_eq!(failed(created), [(7, ErrorKind::Config), (300, ErrorKind::Broker)]);
    let own = AclFilter::all().principal("User:many");
    assert_eq!(admin.describe_acls(&own).await.unwrap().len(), 597);

    let deleted = admin.delete_acls(acls).await;
    assert_fails(deleted[300].clone(), ErrorKind::Broker, "there is no such ACL");
    assert_eq!(failed(deleted), [7, 300, 599].map(|at| (at, ErrorKind::Broker)));
    assert_eq!(admin.describe_acls(&own).await.unwrap(), []);
}

#[tokio::test]
async fn a_lost_reply_changes_no_result() {
    let (admin, lost, proxy) = rig().await.behind(lose_first_reply(CREATE_ACLS)).await;
    let acl = Acl::allow("User:lost", Read, AclResource::group("lost"));
    let own = AclFilter::all().principal("User:lost");
    all_ok(admin.create_acls([acl.clone()]).await);
    assert_eq!((admin.describe_acls(&own).await.unwrap(), lost.count()), (vec![acl.clone()], 1));

    let lost = proxy.inject(lose_first_reply(DELETE_ACLS)).unwrap();
    all_ok(admin.delete_acls([acl]).await);
    assert_eq!((admin.describe_acls(&own).await.unwrap(), lost.count()), (vec![], 1));
}

#[tokio::test]
async fn a_refusal_names_the_acl_that_cures_it() {
    let rig = rig().await;
    let admin = rig.admin("acls").await;
    let acl = || [Acl::allow("User:cured", Read, AclResource::topic("cured"))];
    assert_needs(admin.describe_acls(&AclFilter::all()).await, "Describe on the cluster");
    rig.allow("acls", Describe, AclResource::cluster()).await;
    admin.describe_acls(&AclFilter::all()).await.unwrap();

    assert_needs(admin.create_acls(acl()).await.remove(0), "Alter on the cluster");
    assert_needs(admin.delete_acls(acl()).await.remove(0), "Alter on the cluster");
    rig.allow("acls", Alter, AclResource::cluster()).await;
    all_ok(admin.create_acls(acl()).await);
    all_ok(admin.delete_acls(acl()).await);
}

#[tokio::test]
async fn the_binary_deletes_what_its_plan_shows_and_only_when_told() {
    let ottla = rig().await.ottla();
    ottla.text("acls add --principal User:bin --consumer -t bin. -G bin- --prefixed").await;
    ottla.text("acls add --principal User:bin --deny --operation write -t bin.eu --host ::1").await;
    let all = "\
RESOURCE  NAME    PATTERN   PRINCIPAL  HOST  OPERATION  PERMISSION
Topic     bin.    Prefixed  User:bin   *     Read       Allow
Topic     bin.    Prefixed  User:bin   *     Describe   Allow
Topic     bin.eu  Literal   User:bin   ::1   Write      Deny
Group     bin-    Prefixed  User:bin   *     Read       Allow
";
    ottla.prints("acls list --principal User:bin", all, "").await;
    ottla.prints("acls delete --principal User:bin", all, "Nothing was changed").await;
    assert_eq!(ottla.json("acls list --principal User:bin -t bin.eu --covering").await.len(), 3);

    let deleted = json!({
        "resource_type": "Topic", "name": "bin.eu", "pattern_type": "Literal", "principal": "User:bin",
        "host": "::1", "operation": "Write", "permission": "Deny", "executed": true,
    });
    assert_eq!(ottla.json("acls delete -t bin.eu --execute").await, [deleted]);
    ottla.fails("acls delete -t bin.eu --execute", b"", "no ACL matches").await;
    ottla.text("acls delete --principal User:bin --operation Read --execute").await;
    let left = ottla.json("acls list --principal User:bin").await;
    assert_eq!((left.len(), &left[0]["operation"]), (1, &json!("Describe")));
}

#[tokio::test]
async fn the_binary_warns_of_a_name_that_looks_like_several() {
    let ottla = rig().await.ottla();
    for (options, warning) in [
        ("User:wide* -G wide", "a wildcard only in"),
        ("User:CN=wide,O=shop -G wide,wider", "is one name"),
    ] {
        let line = format!("acls add --deny --operation Read --principal {options}");
        let (is_success, stderr) = ended(ottla.spawn(&line)).await;
        assert!(is_success && stderr.contains(warning) && stderr.lines().count() == 1, "{stderr}");
    }
}
