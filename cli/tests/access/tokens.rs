//! Delegation tokens. Each test has its own owner.

use std::time::Duration;

use ottla::admin::{
    AclOperation, AclResource, AclResourceType, Admin, DelegationToken, NewDelegationToken,
};
use ottla::security::Sasl;
use ottla::{Client, ErrorKind};
use ottla_testkit::Api;

use crate::rig::{NOBODY, OPERATOR, assert_fails, assert_needs, lose_first_reply, rig};
use crate::support::until;

const CREATE_TOKEN: i16 = 38;
const RENEW_TOKEN: i16 = 39;
const EXPIRE_TOKEN: i16 = 40;
pub(crate) const HOUR: Duration = Duration::from_secs(3600);
pub(crate) const HOUR_MS: i64 = 3_600_000;

/// A token of this owner, which the operator may renew.
pub(crate) fn token_of(owner: &str) -> NewDelegationToken {
    NewDelegationToken::new().owner(owner).renewer("User:operator")
}

pub(crate) async fn tokens_of(owner: &str, admin: &Admin) -> Vec<DelegationToken> {
    let tokens = admin.describe_delegation_tokens().await.unwrap();
    tokens.into_iter().filter(|token| token.owner() == owner).collect()
}

#[tokio::test]
async fn a_token_logs_in_until_it_is_expired() {
    let rig = rig().await;
    let admin = rig.admin(OPERATOR).await;
    let token =
        admin.create_delegation_token(token_of("User:t").max_lifetime(HOUR * 5)).await.unwrap();
    assert_eq!(
        (token.requester(), token.renewers()),
        ("User:operator", &["User:operator".into()][..])
    );
    assert_eq!(token.max_timestamp() - token.issue_timestamp(), 5 * HOUR_MS);
    assert_eq!(tokens_of("User:t", &admin).await, std::slice::from_ref(&token));
    assert!(!format!("{token:?}").contains(token.hmac()));
    let sasl = Sasl::delegation_token(token.id(), token.hmac());
    rig.until_login(sasl.clone(), true).await;

    let sooner = admin.renew_delegation_token(token.hmac(), Some(HOUR)).await.unwrap();
    assert_eq!((sooner - token.issue_timestamp()) / HOUR_MS, 1);
    assert_eq!(tokens_of("User:t", &admin).await[0].expiry_timestamp(), sooner);
    for period in [None, Some(Duration::MAX)] {
        let expiry = admin.renew_delegation_token(token.hmac(), period).await.unwrap();
        assert_eq!(expiry, token.max_timestamp());
    }

    admin.expire_delegation_token(token.hmac()).await.unwrap();
    assert_eq!(tokens_of("User:t", &admin).await, []);
    rig.until_login(sasl, false).await;
    let again = admin.expire_delegation_token(token.hmac()).await;
    assert_fails(again, ErrorKind::Broker, "DELEGATION_TOKEN_NOT_FOUND");
}

#[tokio::test]
async fn a_lost_reply_makes_no_second_token() {
    let (admin, _, proxy) = rig().await.behind(lose_first_reply(CREATE_TOKEN)).await;
    let error = admin.create_delegation_token(token_of("User:lost")).await.unwrap_err();
    assert!(error.may_be_written() && error.to_string().contains("may or may not"), "{error:?}");
    assert_eq!(proxy.request_count(Api::from_key(CREATE_TOKEN)), 1);
    let mut tokens = Vec::new();
    until("the token shows", async || {
        tokens = tokens_of("User:lost", &admin).await;
        !tokens.is_empty()
    })
    .await;
    assert_eq!(tokens.len(), 1);

    let lost = [RENEW_TOKEN, EXPIRE_TOKEN].map(|key| proxy.inject(lose_first_reply(key)).unwrap());
    let expiry = admin.renew_delegation_token(tokens[0].hmac(), Some(HOUR)).await.unwrap();
    assert_eq!(tokens_of("User:lost", &admin).await[0].expiry_timestamp(), expiry);
    admin.expire_delegation_token(tokens[0].hmac()).await.unwrap();
    assert_eq!(tokens_of("User:lost", &admin).await, []);
    assert_eq!(lost.map(|fault| fault.count()), [1, 1]);
}

#[tokio::test]
async fn a_refusal_names_its_cure() {
    let rig = rig().await;
    let (admin, stranger) = (rig.admin("tokens").await, rig.admin(NOBODY).await);
    let own = admin.create_delegation_token(NewDelegationToken::new()).await.unwrap();
    assert_eq!(own.owner(), "User:tokens");
    let refused = admin.create_delegation_token(token_of("User:cured")).await;
    assert!(!refused.as_ref().unwrap_err().may_be_written());
    assert_needs(refused, "CreateTokens on the user");
    rig.allow(
        "tokens",
        AclOperation::CreateTokens,
        AclResource::new(AclResourceType::User, "User:cured"),
    )
    .await;
    admin.create_delegation_token(token_of("User:cured")).await.unwrap();

    assert_eq!(stranger.describe_delegation_tokens().await.unwrap(), []);
    let cure = "log in as the token's owner";
    assert_fails(
        stranger.renew_delegation_token(own.hmac(), None).await,
        ErrorKind::Authorization,
        cure,
    );
    assert_fails(
        stranger.expire_delegation_token(own.hmac()).await,
        ErrorKind::Authorization,
        cure,
    );

    let anonymous = Client::connect(rig.0.bootstrap_servers()).await.unwrap().admin();
    let refused = anonymous.create_delegation_token(NewDelegationToken::new()).await;
    assert_fails(refused, ErrorKind::Broker, "log in with SASL");
}

#[tokio::test]
async fn the_binary_names_a_token_by_its_id_and_hides_its_secret() {
    let rig = rig().await;
    let (ottla, file) = rig.ottla_as(OPERATOR);
    let line = |rest: &str| format!("-F {} users tokens {rest}", file.path().display());
    let create = line("create --owner User:bin --renewer User:operator --max-lifetime 2h");
    let token = ottla.json(&create).await.remove(0);
    let [id, hmac] = ["id", "hmac"].map(|key| token[key].as_str().unwrap());
    rig.until_login(Sasl::delegation_token(id, hmac), true).await;

    for rest in ["list", "list --json", &format!("expire {id}"), &format!("expire {id} --json")] {
        let text = ottla.text(&line(rest)).await;
        assert!(text.contains(id) && !text.contains(hmac), "{text}");
    }
    assert_eq!(
        ottla.json(&line("list --owner User:bin --show-hmac")).await,
        std::slice::from_ref(&token)
    );
    ottla.fails(&line(&format!("renew {id} --period 1h")), b"", "add --execute").await;
    let renewed = ottla.json(&line(&format!("renew {id} --period 1h --execute"))).await.remove(0);
    let life =
        renewed["expiry_timestamp"].as_i64().unwrap() - token["issue_timestamp"].as_i64().unwrap();
    assert_eq!(life / HOUR_MS, 1);

    assert_eq!(ottla.json(&line(&format!("expire {id} --execute"))).await[0]["executed"], true);
    ottla.fails(&line(&format!("renew {id}")), b"", "no token with that id").await;
    ottla.fails(&line("expire -hJv_0 --execute"), b"", "no token with that id").await;
}
