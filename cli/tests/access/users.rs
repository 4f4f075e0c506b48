//! SCRAM users.

use ottla::ErrorKind;
use ottla::admin::ScramMechanism::{Sha256, Sha512};
use ottla::admin::{AclOperation, AclResource, NewScramCredential};
use ottla::security::Sasl;
use serde_json::json;

use crate::rig::{OPERATOR, all_ok, assert_fails, assert_needs, lose_first_reply, rig};
use crate::support::ended;

const ALTER_USER_SCRAM_CREDENTIALS: i16 = 51;

#[tokio::test]
async fn a_user_logs_in_until_the_password_is_changed_or_deleted() {
    let rig = rig().await;
    let (admin, user) = (rig.admin(OPERATOR).await, "a=b,c");
    let both = [
        NewScramCredential::new(user, Sha256, "first é"),
        NewScramCredential::new(user, Sha512, "other").iterations(4097),
    ];
    assert!(!format!("{both:?}").contains("first"));
    all_ok(admin.set_scram_credentials(both).await);
    let found = admin.describe_scram_credentials(user).await.unwrap();
    let parts = Vec::from_iter(found.iter().map(|it| (it.user(), it.mechanism(), it.iterations())));
    assert_eq!(parts, [(user, Sha256, 4096), (user, Sha512, 4097)]);
    assert!(admin.list_scram_credentials().await.unwrap().windows(2).any(|two| two == found));
    rig.until_login(Sasl::scram_sha_256(user, "first é"), true).await;

    all_ok(admin.set_scram_credentials([NewScramCredential::new(user, Sha256, "second")]).await);
    rig.until_login(Sasl::scram_sha_256(user, "first é"), false).await;
    rig.until_login(Sasl::scram_sha_256(user, "second"), true).await;
    rig.until_login(Sasl::scram_sha_512(user, "other"), true).await;

    all_ok(admin.delete_scram_credentials([(user, Sha256), (user, Sha512)]).await);
    assert_eq!(admin.describe_scram_credentials(user).await.unwrap(), []);
    rig.until_login(Sasl::scram_sha_512(user, "other"), false).await;
    let again = admin.delete_scram_credentials([(user, Sha256)]).await.remove(0);
    assert_fails(again, ErrorKind::Broker, "RESOURCE_NOT_FOUND");
}

#[tokio::test]
async fn a_lost_reply_changes_no_result() {
    let rig = rig().await;
    let (admin, lost, proxy) = rig.behind(lose_first_reply(ALTER_USER_SCRAM_CREDENTIALS)).await;
    all_ok(admin.set_scram_credentials([NewScramCredential::new("lost", Sha256, "pw")]).await);
    assert_eq!(lost.count(), 1);
    rig.until_login(Sasl::scram_sha_256("lost", "pw"), true).await;

    let lost = proxy.inject(lose_first_reply(ALTER_USER_SCRAM_CREDENTIALS)).unwrap();
    all_ok(admin.delete_scram_credentials([("lost", Sha256)]).await);
    assert_eq!(
        (admin.describe_scram_credentials("lost").await.unwrap(), lost.count()),
        (vec![], 1)
    );
}

#[tokio::test]
async fn a_refusal_names_the_acl_that_cures_it() {
    let rig = rig().await;
    let admin = rig.admin("users").await;
    let set = || admin.set_scram_credentials([NewScramCredential::new("cured", Sha256, "pw")]);
    let delete = || admin.delete_scram_credentials([("cured", Sha256)]);
    assert_needs(admin.list_scram_credentials().await, "Describe on the cluster");
    assert_needs(admin.describe_scram_credentials("users").await, "Describe on the cluster");
    rig.allow("users", AclOperation::Describe, AclResource::cluster()).await;
    admin.list_scram_credentials().await.unwrap();

    assert_needs(set().await.remove(0), "Alter on the cluster");
    assert_needs(delete().await.remove(0), "Alter on the cluster");
    rig.allow("users", AclOperation::Alter, AclResource::cluster()).await;
    all_ok(set().await);
    all_ok(delete().await);
}

#[tokio::test]
async fn the_binary_leaves_no_mechanism_with_the_old_password() {
    let rig = rig().await;
    let ottla = rig.ottla();
    let table = |action: &str| {
        format!(
            "USER  MECHANISM      ITERATIONS  ACTION\n\
             bin   SCRAM-SHA-256  4100        {action}\n\
             bin   SCRAM-SHA-512  4100        {action}\n"
        )
    };
    ottla.prints("users set bin --iterations 4100", &table("create"), "Nothing was changed").await;
    ottla.fails("users list bin", b"", "has no SCRAM password").await;
    ottla.feed("users set bin --iterations 4100 --execute", b"piped\n").await.unwrap();
    rig.until_login(Sasl::scram_sha_256("bin", "piped"), true).await;

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "\u{feff}from a file\r\n").unwrap();
    let set = format!("users set bin --password-file {} --execute", file.path().display());
    ottla.prints(&set, &table("replace"), "").await;
    rig.until_login(Sasl::scram_sha_256("bin", "from a file"), true).await;
    rig.until_login(Sasl::scram_sha_512("bin", "from a file"), true).await;
    let (has_worked, log) = ended(ottla.spawn(&format!("{set} -vv"))).await;
    assert!(has_worked && log.contains("connected") && !log.contains("from a file"), "{log}");

    ottla.prints("users delete bin", &table("delete"), "Nothing was changed").await;
    ottla.text("users delete bin --mechanism scram-sha-256 --execute").await;
    let left = json!({ "user": "bin", "mechanism": "SCRAM-SHA-512", "iterations": 4100 });
    assert_eq!(ottla.json("users list bin").await, [left]);
}

#[tokio::test]
async fn the_binary_refuses_input_that_is_no_password() {
    let (ottla, set) = (rig().await.ottla(), "users set unset --execute");
    ottla.fails(set, b"\n", "it is empty").await;
    ottla.fails(set, b"one\ntwo\n", "more than one line").await;
    ottla.fails(set, b"p\xe9", "save it as UTF-8").await;
    ottla.fails(set, &[b'x'; 20_000], "larger than 16 KiB").await;
    let error = ottla.feed(&format!("{set} --password-file hunter2"), b"").await.unwrap_err();
    assert!(error.contains("cannot read the password") && !error.contains("hunter2"), "{error}");
    ottla.fails("users list unset", b"", "has no SCRAM password").await;
}
