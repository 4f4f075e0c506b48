//! Keycloak, which unlike the mock checks secrets and signatures, and a broker that validates.

use std::fs;

use ottla::security::{Assertion, Oidc, Sasl};
use serde_json::{Value, json};

use crate::oidc::settings;
use crate::rig::broker::{self, LISTENER};
use crate::rig::files::Files;
use crate::rig::maven;
use crate::rig::programs::run;
use crate::rig::server::{Port, Server};
use crate::rig::user::{assert_writes, client};
use crate::support::get;

/// Whose JWTs the realm trades for tokens. It must be a URL, and nobody fetches it.
const PARTNER: &str = "https://partner.invalid";

/// The client `billing` has a secret, and the clients `RS256` and `ES256` have such keys.
async fn realm(rsa: &str, ec: &str) -> Value {
    let client = |id: &str, proof: &str, attributes: Value| {
        let audience = json!({
            "name": "audience", "protocol": "openid-connect",
            "protocolMapper": "oidc-audience-mapper",
            "config": { "included.custom.audience": "kafka", "access.token.claim": "true" },
        });
        json!({
            "clientId": id, "clientAuthenticatorType": proof, "secret": "s3cr3t",
            "serviceAccountsEnabled": true, "protocolMappers": [audience], "attributes": attributes,
        })
    };
    let grant = json!({
        "oauth2.jwt.authorization.grant.enabled": "true",
        "oauth2.jwt.authorization.grant.idp": "partner",
    });
    let mut clients = vec![client("billing", "client-secret", grant)];
    for (algorithm, key) in [("RS256", rsa), ("ES256", ec)] {
        let pem = run(&["openssl", "req", "-x509", "-key", key, "-subj", "/CN=billing"], &[]).await;
        let bare: String = pem.lines().filter(|line| !line.starts_with('-')).collect();
        let attributes = json!({
            "jwt.credential.certificate": bare, "token.endpoint.auth.signing.alg": algorithm,
        });
        clients.push(client(algorithm, "client-jwt", attributes));
    }
    let public_key = run(&["openssl", "pkey", "-in", rsa, "-pubout"], &[]).await;
    json!({
        "realm": "ottla", "enabled": true, "clients": clients,
        "identityProviders": [{
            "alias": "partner", "providerId": "jwt-authorization-grant", "enabled": true,
            "config": {
                "issuer": PARTNER, "useJwksUrl": "false", "publicKeySignatureVerifier": public_key,
                "jwtAuthorizationGrantEnabled": "true",
            },
        }],
        "users": [{
            "username": "ada", "enabled": true,
            "email": "ada@partner.invalid", "firstName": "Ada", "lastName": "Test",
            "federatedIdentities": [
                { "identityProvider": "partner", "userId": "ada", "userName": "ada" },
            ],
        }],
    })
}

async fn start_keycloak(port: &Port, files: &Files, realm: Value, keys_url: &str) -> Server {
    let archive = maven::file("org.keycloak:keycloak-quarkus-dist:26.7.3:tar.gz").await;
    files.write("keycloak/data/import/ottla-realm.json", &realm.to_string());
    let home = files.path("keycloak");
    run(&["tar", "-xzf", &archive, "-C", &home, "--strip-components=1"], &[]).await;
    let line = format!(
        "start-dev --import-realm --http-host=127.0.0.1 --http-port={} --cache=local \
         --tracing-enabled=false",
        port.address().port()
    );
    let script = format!("{home}/bin/kc.sh");
    let argv = Vec::from_iter([&*script].into_iter().chain(line.split(' ')));
    // It looks for SSSD on the machine's D-Bus, unless it is given another.
    let no_bus = format!("unix:path={}", files.path("no-bus"));
    let variables =
        [("DBUS_SYSTEM_BUS_ADDRESS", &*no_bus), ("JAVA_OPTS_APPEND", "-XX:TieredStopAtLevel=1")];
    let is_ready = async || get(keys_url.to_owned()).await.is_ok_and(|(status, _)| status == 200);
    Server::start(&argv, &variables, is_ready).await
}

#[tokio::test]
async fn each_proof_logs_in_and_a_wrong_one_is_refused() {
    let (port, files) = (Port::claim(), Files::new());
    let (rsa, ec) = (files.key("RS256").await, files.key("ES256").await);
    let issuer = format!("http://{}/realms/ottla", port.address());
    let [url, keys_url] =
        ["token", "certs"].map(|it| format!("{issuer}/protocol/openid-connect/{it}"));
    let _keycloak = start_keycloak(&port, &files, realm(&rsa, &ec).await, &keys_url).await;
    let users =
        ["service-account-billing", "service-account-rs256", "service-account-es256", "ada"];
    let validating = broker::validating(&issuer, &keys_url, "preferred_username");
    let kafka = broker::start(validating, &users).await;
    let servers = kafka.listener_servers(LISTENER);
    let settings = |keys: &str| settings(&servers, &url, keys);

    let secret = "client.id=billing\nclient.secret=s3cr3t";
    settings(secret).assert_both_work().await;
    settings(&format!("{secret}-not")).assert_both_refused("401 Unauthorized: ").await;

    let signed = |key: &str, iss: &str, sub: &str| {
        format!(
            "assertion.private.key.file={key}
             assertion.claim.iss={iss}
             assertion.claim.sub={sub}
             assertion.claim.aud={issuer}"
        )
    };
    let grant = |key: &str| {
        let grant = "grant.type=urn:ietf:params:oauth:grant-type:jwt-bearer";
        settings(&format!("{secret}\n{grant}\n{}", signed(key, PARTNER, "ada")))
    };
    settings(&signed(&rsa, "RS256", "RS256")).assert_both_work().await;
    settings(&signed(&ec, "ES256", "ES256")).assert_both_work().await;
    grant(&rsa).assert_both_work().await;

    let pem = fs::read(&ec).unwrap();
    let typed = Assertion::signed_with_pem(pem).issuer("ES256").subject("ES256").audience(&issuer);
    let oidc = Oidc::new(&url).client_assertion("ES256", typed);
    assert_writes(client(&servers).sasl(Sasl::oidc(oidc))).await;

    let elsewhere = Files::new();
    let stranger = elsewhere.key("RS256").await;
    settings(&signed(&stranger, "RS256", "RS256")).assert_both_refused("invalid_client").await;
    grant(&stranger).assert_both_refused("invalid_grant").await;
}
