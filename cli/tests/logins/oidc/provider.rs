//! `mock-oauth2-server`, and a real broker that validates its tokens.

use ottla::security::{Assertion, Oidc, Sasl};

use super::{SECRET, by_secret, settings};
use crate::rig::broker::{self, LISTENER};
use crate::rig::files::Files;
use crate::rig::maven;
use crate::rig::server::{Port, Server};
use crate::rig::user::{assert_writes, client};
use crate::support::get;

const JAVA: &str = "org.apache.kafka.common.security.oauthbearer";

async fn start_provider(port: &Port) -> Server {
    let jars = maven::class_path("no.nav.security:mock-oauth2-server:6.0.2").await;
    let main = "no.nav.security.mock.oauth2.StandaloneMockOAuth2ServerKt";
    let number = port.address().port().to_string();
    let variables = [("SERVER_HOSTNAME", "127.0.0.1"), ("SERVER_PORT", &number)];
    let is_ready = async || get(format!("http://{}/default/jwks", port.address())).await.is_ok();
    Server::start(&["java", "-XX:TieredStopAtLevel=1", "-cp", &jars, main], &variables, is_ready)
        .await
}

#[tokio::test]
async fn each_grant_logs_in_under_javas_keys_and_librdkafkas() {
    let (port, files) = (Port::claim(), Files::new());
    let _provider = start_provider(&port).await;
    let issuer = format!("http://{}/default", port.address());
    let validating = broker::validating(&issuer, &format!("{issuer}/jwks"), "sub");
    let kafka = broker::start(validating, &["billing"]).await;
    let (servers, url) = (kafka.listener_servers(LISTENER), format!("{issuer}/token"));
    let (rsa, ec) = (files.key("RS256").await, files.key("ES256").await);

    let signed = Assertion::signed_with(&rsa).issuer("billing").subject("billing").audience(&url);
    let oidc = || Oidc::new(&url).scope("kafka");
    for oidc in [
        oidc().client_secret("billing", SECRET),
        oidc().client_assertion("billing", signed.clone()),
        oidc().jwt_bearer(signed),
    ] {
        assert_writes(client(&servers).sasl(Sasl::oidc(oidc))).await;
    }

    let claims = format!(
        "scope=kafka
         assertion.claim.iss=billing
         assertion.claim.sub=billing
         assertion.claim.aud={url}"
    );
    let of_java = format!(
        "sasl.login.callback.handler.class={JAVA}.OAuthBearerLoginCallbackHandler
         sasl.jaas.config={JAVA}.OAuthBearerLoginModule required"
    );
    for keys in [
        format!("{of_java} clientId=\"billing\" clientSecret=\"{SECRET}\" scope=\"kafka\";"),
        format!(
            "{of_java};
             client.credentials.client.id=billing
             client.credentials.client.secret={SECRET}
             scope=kafka"
        ),
        format!(
            "{of_java};
             client.credentials.client.id=billing
             assertion.private.key.file={ec}
             assertion.algorithm=ES256
             {claims}"
        ),
        format!(
            "{of_java};
             jwt.retriever.class={JAVA}.JwtBearerJwtRetriever
             assertion.private.key.file={rsa}
             {claims}"
        ),
        format!(
            "method=oidc
             grant.type=urn:ietf:params:oauth:grant-type:jwt-bearer
             assertion.private.key.file={rsa}
             {claims}"
        ),
    ] {
        settings(&servers, &url, &keys).assert_both_work().await;
    }
    by_secret(&servers, &url, "scope=kafka").assert_both_work().await;

    // The scope becomes the audience.
    by_secret(&servers, &url, "scope=mail").assert_both_refused("invalid_token").await;
    let stranger = url.replace("default", "other");
    by_secret(&servers, &stranger, "scope=kafka").assert_both_refused("invalid_token").await;
}
