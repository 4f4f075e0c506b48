//! Input that is refused before any broker is asked, and shell completions.

use std::time::Duration;

use ottla::ErrorKind::Config;
use ottla::admin::AclOperation::{Read, Unknown};
use ottla::admin::{
    Acl, AclResource, FeatureUpdate, NewDelegationToken, NewScramCredential, QuotaChange,
    QuotaEntity, ScramMechanism,
};
use ottla_testkit::MockCluster;

use crate::rig::assert_fails;
use crate::support::Ottla;

#[tokio::test]
async fn the_library_names_what_is_wrong_with_an_argument() {
    let cluster = MockCluster::builder().in_memory().unwrap();
    let admin = cluster.client().build().await.unwrap().admin();
    let topic = |name: &str| AclResource::topic(name);
    for (acl, cause) in [
        (Acl::allow("alice", Read, topic("t")), "needs a type and a name"),
        (Acl::allow("User:", Read, topic("t")), "needs a type and a name"),
        (Acl::allow("User:a", Read, topic("")), "must not be empty"),
        (Acl::deny("User:a", Read, topic("eu.*")), "give a prefix"),
        (Acl::deny("User:a", Read, AclResource::group("*").prefixed()), "give a prefix"),
        (Acl::deny("User: a", Read, topic("t")), "a blank at one end"),
        (Acl::deny("User:a\r", Read, topic("t")), "does not show"),
        (Acl::deny("User:a", Read, AclResource::group("\u{feff}g")), "does not show"),
        (Acl::deny("User:a", Read, topic(" t")), "a blank at one end"),
        (Acl::deny("User:a", Read, topic("t")).for_host("::1 "), "a blank at one end"),
        (Acl::deny("User:a,User:b", Read, topic("t")), "several principals"),
        (Acl::allow("User:a", Unknown, topic("t")), "unknown to this client"),
        (Acl::allow("User:a", Read, topic(&"t".repeat(40_000))), "the limit is 32767"),
    ] {
        assert_fails(admin.create_acls([acl]).await.remove(0), Config, cause);
    }
    let illegal = admin.create_acls([Acl::deny("User:a", Read, topic("a;b"))]).await.remove(0);
    assert_fails(illegal, ottla::ErrorKind::InvalidTopic, "';'");
    for (user, cause) in [("*", "no wildcard"), ("a\r", "does not show")] {
        let change = QuotaChange::new(QuotaEntity::user(user)).set("producer_byte_rate", 1.0);
        assert_fails(admin.alter_client_quotas([change]).await.remove(0), Config, cause);
    }
    for value in [0.0, -1.0, f64::NAN, f64::INFINITY] {
        let change = QuotaChange::new(QuotaEntity::user("a")).set("producer_byte_rate", value);
        assert_fails(admin.alter_client_quotas([change]).await.remove(0), Config, "above 0");
    }
    let new = |user, password| NewScramCredential::new(user, ScramMechanism::Sha256, password);
    for (credential, cause) in [
        (new("", "pw"), "name is empty"),
        (new("a\r", "pw"), "does not show"),
        (new("a", ""), "password is empty"),
        (new("a", "pw").iterations(u32::MAX), "from 4096 to 16384"),
    ] {
        assert_fails(admin.set_scram_credentials([credential]).await.remove(0), Config, cause);
    }
    let token = NewDelegationToken::new;
    assert_fails(admin.create_delegation_token(token().renewer("a")).await, Config, "a type and");
    let brief = token().max_lifetime(Duration::ZERO);
    assert_fails(admin.create_delegation_token(brief).await, Config, "at least 1 ms");
    assert_fails(admin.expire_delegation_token("not Base64!").await, Config, "HMAC in Base64");
    let twice = [FeatureUpdate::upgrade("f", 1), FeatureUpdate::downgrade("f", 0)];
    assert_fails(admin.update_features(twice).await, Config, "named twice");
}

#[tokio::test]
async fn the_binary_names_what_is_wrong_with_its_options() {
    let cluster = MockCluster::builder().listen().await.unwrap();
    let ottla = Ottla(cluster.bootstrap_servers());
    for (line, cause) in [
        ("acls add --principal User:a --operation Read", "name a resource"),
        ("acls add --principal User:a --operation Write -G g", "a Group has no operation Write"),
        ("acls add --principal User:a --producer -t t -G g", "no use for Group"),
        ("acls delete --execute", "say which ACLs"),
        ("acls delete --all -t t --execute", "give only --all"),
        ("acls delete --principal User:a --covering", "needs a resource"),
        ("quotas set producer_byte_rate=1", "say whose quota"),
        ("quotas set --user a --ip ::1 producer_byte_rate=1", "goes with no user"),
        ("quotas set --user a producer_byte_rate=1 --remove producer_byte_rate", "named twice"),
    ] {
        ottla.fails(line, b"", cause).await;
    }
    let refusal = ottla.feed("users set a --password pw", b"").await.unwrap_err();
    assert!(refusal.contains("unexpected argument '--password'"), "{refusal}");
}

#[tokio::test]
async fn completions_need_no_broker_and_work_in_bash() {
    let ottla = Ottla(String::new());
    for shell in ["zsh", "fish", "powershell", "elvish"] {
        assert!(ottla.text(&format!("completions {shell}")).await.contains("password-file"));
    }
    let script = ottla.text("completions bash").await;
    assert_eq!(ottla.json("completions bash").await[0]["script"], script);

    let file = tempfile::NamedTempFile::new().unwrap();
    let press_tab =
        "COMP_WORDS=(ottla acls de) COMP_CWORD=2; _ottla ottla de acls; echo $COMPREPLY";
    std::fs::write(&file, format!("{script}\n{press_tab}")).unwrap();
    let output = tokio::process::Command::new("bash").arg(file.path()).output().await.unwrap();
    assert_eq!(String::from_utf8(output.stdout).unwrap(), "delete\n");
}
