//! Java's tools do not wait for the brokers to learn of a change, so Ottla looks until it shows.

use ottla::admin::AclOperation::{CreateTokens, IdempotentWrite, Read, TwoPhaseCommit};
use ottla::admin::ScramMechanism::{Sha256, Sha512};
use ottla::admin::{
    Acl, AclFilter, AclResource, AclResourceType, NewScramCredential, QuotaChange, QuotaEntity,
    QuotaName,
};
use ottla::security::Sasl;

use super::{assert_shows, tool, tool_with};
use crate::quotas::lines;
use crate::rig::{OPERATOR, all_ok, properties, rig};
use crate::support::until;
use crate::tokens::{HOUR, HOUR_MS, token_of, tokens_of};

#[tokio::test]
async fn java_lists_and_removes_our_acls() {
    let admin = rig().await.admin(OPERATOR).await;
    let acls = [
        Acl::deny("User:j1", Read, AclResource::topic("j1").prefixed()).for_host("10.0.0.1"),
        Acl::allow("User:j1", IdempotentWrite, AclResource::cluster()),
        Acl::allow("User:j1", TwoPhaseCommit, AclResource::transactional_id("j1")),
        Acl::allow("User:j1", CreateTokens, AclResource::new(AclResourceType::User, "User:j1")),
    ];
    all_ok(admin.create_acls(acls.clone()).await);
    let listed = tool("AclCommand", "--list --principal User:j1").await;
    let expected = [
        "resourceType=TOPIC, name=j1, patternType=PREFIXED",
        "(principal=User:j1, host=10.0.0.1, operation=READ, permissionType=DENY)",
        "resourceType=CLUSTER, name=kafka-cluster, patternType=LITERAL",
        "host=*, operation=IDEMPOTENT_WRITE, permissionType=ALLOW",
        "resourceType=TRANSACTIONAL_ID, name=j1",
        "operation=TWO_PHASE_COMMIT",
        "resourceType=USER, name=User:j1",
        "operation=CREATE_TOKENS",
    ];
    assert_shows(&listed, &expected);

    tool("AclCommand", "--remove --force --topic j1 --resource-pattern-type prefixed").await;
    let own = AclFilter::all().principal("User:j1");
    until("it is gone", async || admin.describe_acls(&own).await.unwrap() == acls[1..]).await;
}

#[tokio::test]
async fn our_roles_are_javas_and_we_delete_its_acls() {
    let ottla = rig().await.ottla();
    let role = "--producer --consumer --topic j2 --group j2 --transactional-id j2";
    tool("AclCommand", &format!("--add --allow-principal User:j2 {role}")).await;
    let ours = ottla.text(&format!("acls add --principal User:j3 {role}")).await;
    // Brokers learn of changes in order, and we have waited for ours.
    let theirs = ottla.text("acls list --principal User:j2").await;
    assert_eq!((theirs.replace("User:j2", "User:j3"), theirs.lines().count()), (ours, 8));

    ottla.text("acls delete --principal User:j2 --execute").await;
    let left = tool("AclCommand", "--list --topic j2").await;
    assert!(left.contains("User:j3") && !left.contains("User:j2"), "{left}");
}

#[tokio::test]
async fn quotas_pass_both_ways() {
    let admin = rig().await.admin(OPERATOR).await;
    let entity = QuotaEntity::user_and_client_id("j4", QuotaName::Default);
    let named = "--user j4 --client-defaults";
    let add = "--add-config producer_byte_rate=1024,request_percentage=2.5";
    tool("ConfigCommand", &format!("--alter {named} {add}")).await;
    let theirs = [
        r#"user=j4,client-id=<default> {"producer_byte_rate": 1024.0, "request_percentage": 2.5}"#,
    ];
    until("it shows", async || lines(admin.describe_client_quotas(&entity).await) == theirs).await;

    let change =
        QuotaChange::new(entity).remove("producer_byte_rate").set("consumer_byte_rate", 7.0);
    all_ok(admin.alter_client_quotas([change]).await);
    let shown = tool("ConfigCommand", &format!("--describe {named}")).await;
    assert_shows(
        &shown,
        &["'j4'", "default client-id", "consumer_byte_rate=7.0", "request_percentage=2.5"],
    );
    assert!(!shown.contains("producer_byte_rate"), "{shown}");
}

#[tokio::test]
async fn java_logs_in_with_the_password_that_we_set() {
    let rig = rig().await;
    let (admin, password) = (rig.admin(OPERATOR).await, "pässword 🦀");
    let credentials = [
        NewScramCredential::new("j5", Sha256, password),
        NewScramCredential::new("j5", Sha512, password).iterations(8192),
    ];
    all_ok(admin.set_scram_credentials(credentials).await);
    let shown = tool("ConfigCommand", "--describe --user j5").await;
    assert_shows(&shown, &["SCRAM-SHA-256=iterations=4096", "SCRAM-SHA-512=iterations=8192"]);
    let log_in = async |mechanism| {
        tool_with(&properties(mechanism, "j5", password, ""), "TopicCommand", "--list").await
    };
    log_in("SCRAM-SHA-256").await.unwrap();
    log_in("SCRAM-SHA-512").await.unwrap();

    all_ok(admin.delete_scram_credentials([("j5", Sha256)]).await);
    assert_shows(
        &log_in("SCRAM-SHA-256").await.unwrap_err().to_string(),
        &["Authentication failed"],
    );
}

#[tokio::test]
async fn we_log_in_with_the_password_that_java_sets() {
    let rig = rig().await;
    let admin = rig.admin(OPERATOR).await;
    let found = async || admin.describe_scram_credentials("j6").await.unwrap();
    tool(
        "ConfigCommand",
        "--alter --user j6 --add-config SCRAM-SHA-512=[iterations=5000,password=pw]",
    )
    .await;
    rig.until_login(Sasl::scram_sha_512("j6", "pw"), true).await;
    let is_theirs = async || {
        found().await.iter().map(|it| (it.mechanism(), it.iterations())).eq([(Sha512, 5000)])
    };
    until("it shows", is_theirs).await;
    tool("ConfigCommand", "--alter --user j6 --delete-config SCRAM-SHA-512").await;
    until("it is gone", async || found().await.is_empty()).await;
}

#[tokio::test]
async fn java_uses_renews_and_expires_our_token() {
    let admin = rig().await.admin(OPERATOR).await;
    let token = admin.create_delegation_token(token_of("User:j7")).await.unwrap();
    let (id, hmac) = (token.id(), token.hmac());
    let shown = tool("DelegationTokenCommand", "--describe --owner-principal User:j7").await;
    assert_shows(&shown, &[id, hmac, "[User:operator]"]);
    let settings = properties("SCRAM-SHA-256", id, hmac, "tokenauth=true");
    tool_with(&settings, "TopicCommand", "--list").await.unwrap();

    tool("DelegationTokenCommand", &format!("--renew --hmac {hmac} --renew-time-period {HOUR_MS}"))
        .await;
    let hours = async || {
        (tokens_of("User:j7", &admin).await[0].expiry_timestamp() - token.issue_timestamp())
            / HOUR_MS
    };
    until("it is renewed", async || hours().await == 1).await;
    tool("DelegationTokenCommand", &format!("--expire --hmac {hmac} --expiry-time-period -1"))
        .await;
    until("it is gone", async || tokens_of("User:j7", &admin).await.is_empty()).await;
}

#[tokio::test]
async fn we_renew_and_expire_javas_token() {
    let admin = rig().await.admin(OPERATOR).await;
    let create = "--create --max-life-time-period -1 --owner-principal User:j8";
    let created =
        tool("DelegationTokenCommand", &format!("{create} --renewer-principal User:operator"))
            .await;
    let mut tokens = Vec::new();
    until("it shows", async || {
        tokens = tokens_of("User:j8", &admin).await;
        !tokens.is_empty()
    })
    .await;
    let (id, hmac) = (tokens[0].id(), tokens[0].hmac());
    assert_shows(&created, &[id, hmac]);

    // Its dates are in local time, so compare the row's three: issued, expires, and at the latest.
    let describe =
        async || tool("DelegationTokenCommand", "--describe --owner-principal User:j8").await;
    let dates =
        |text: &str| Vec::from_iter(text.split_whitespace().rev().take(3).map(String::from));
    admin.renew_delegation_token(hmac, Some(HOUR)).await.unwrap();
    let (before, after) = (dates(&created), dates(&describe().await));
    assert!(after[2] < after[1] && after[1] < before[1] && after[0] == before[0], "{after:?}");
    admin.expire_delegation_token(hmac).await.unwrap();
    assert_shows(&describe().await, &["Total number of tokens : 0"]);
}
