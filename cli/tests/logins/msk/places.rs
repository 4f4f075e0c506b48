//! Credentials from the places where AWS's tools keep them.

use std::env;
use std::time::{Duration, SystemTime};

use ottla::security::{MskIam, Sasl};
use serde_json::json;

use super::judge::judge;
use super::{REGION, secret};
use crate::rig::files::Files;
use crate::rig::front::Front;
use crate::rig::http::{Request, Web};
use crate::rig::programs::rerun;
use crate::rig::user::{Settings, assert_writes, client};

/// Set only in the processes that a test starts for itself.
const SERVERS: &str = "OTTLA_TEST_SERVERS";
const ROLE: &str = "arn:aws:iam::123456789012:role/billing";
const AWS: &str = "software.amazon.msk.auth.iam";

type Variables<'a> = &'a [(&'a str, &'a str)];

/// A machine with an empty home, whose way to STS leads to `web`.
struct Machine {
    front: Front,
    files: Files,
    web: Web,
}

impl Machine {
    async fn new(web: Web) -> Self {
        Self { front: Front::start(judge).await, files: Files::new(), web }
    }

    /// Java's settings, with these options of the login module.
    fn settings(&self, is_oauth: bool, options: &str, variables: Variables<'_>) -> Settings {
        let text = match is_oauth {
            false => format!(
                "sasl.mechanism=AWS_MSK_IAM
                 sasl.jaas.config={AWS}.IAMLoginModule required {options};
                 sasl.client.callback.handler.class={AWS}.IAMClientCallbackHandler"
            ),
            true => format!(
                "sasl.mechanism=OAUTHBEARER
                 sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.\
                 OAuthBearerLoginModule required {options};
                 sasl.login.callback.handler.class={AWS}.IAMOAuthBearerLoginCallbackHandler
                 sasl.client.callback.handler.class={AWS}.IAMOAuthBearerLoginCallbackHandler"
            ),
        };
        let own = [("HOME", &*self.files.path("")), ("AWS_ENDPOINT_URL_STS", &self.web.url)];
        Settings::new(&self.front.servers(), &text).variables(&own).variables(variables)
    }

    /// Both forms, through the binary, and through the library in a rerun of the calling test.
    async fn assert_logs_in(&self, variables: Variables<'_>, user: &str) {
        for is_oauth in [false, true] {
            self.settings(is_oauth, "", variables).assert_binary_works().await;
            self.front.assert_admitted(user);
        }
        let (home, servers) = (self.files.path(""), self.front.servers());
        let own = [("HOME", &*home), ("AWS_ENDPOINT_URL_STS", &self.web.url), (SERVERS, &servers)];
        rerun(&[&own, variables].concat()).await;
        self.front.assert_admitted(user);
    }

    async fn assert_refused(&self, variables: Variables<'_>, why: &str) {
        let settings = self.settings(false, "", variables).variables(&[("AWS_REGION", REGION)]);
        settings.assert_binary_refused(why).await;
    }
}

/// The whole of a test in its rerun, and `test` otherwise.
async fn with_library(test: impl AsyncFnOnce()) {
    let Ok(servers) = env::var(SERVERS) else { return test().await };
    for form in [Sasl::msk_iam, Sasl::msk_iam_oauth_bearer] {
        assert_writes(client(&servers).sasl(form(MskIam::new()))).await;
    }
}

fn profile(name: &str, id: &str) -> String {
    format!("[{name}]\naws_access_key_id = {id}\naws_secret_access_key = {}\n", secret(id))
}

fn in_an_hour() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now() + Duration::from_secs(3600)).to_string()
}

fn sts_reply() -> (u16, String) {
    let reply = format!(
        "<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>
           <SessionToken>from/sts+=</SessionToken><SecretAccessKey>{}</SecretAccessKey>
           <Expiration>{}</Expiration><AccessKeyId>ROLE</AccessKeyId>
         </Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>",
        secret("ROLE"),
        in_an_hour()
    );
    (200, reply)
}

fn sts_error(code: &str, message: &str) -> (u16, String) {
    let error = format!("<Error><Code>{code}</Code><Message>{message}</Message></Error>");
    (400, format!("<ErrorResponse>{error}</ErrorResponse>"))
}

fn unused() -> Web {
    Web::start(|_, _: &Request| (404, String::new()))
}

#[tokio::test]
async fn variables_come_before_a_profile() {
    with_library(async || {
        let machine = Machine::new(unused()).await;
        machine.files.write(".aws/credentials", &profile("default", "FILE"));
        let variables = [
            ("AWS_ACCESS_KEY_ID", "VARIABLE"),
            ("AWS_SECRET_ACCESS_KEY", &secret("VARIABLE")),
            ("AWS_SESSION_TOKEN", "session"),
            ("AWS_REGION", REGION),
        ];
        machine.assert_logs_in(&variables, "VARIABLE session").await;
        machine.assert_refused(&variables[..1], "only one of AWS_ACCESS_KEY_ID").await;
        machine.assert_refused(&[variables[0], (variables[1].0, "wrong")], "Access denied").await;
        machine.settings(false, "", &variables[..3]).assert_binary_refused("has no region").await;
    })
    .await;
}

#[tokio::test]
async fn a_profile_gives_a_key_and_a_region() {
    with_library(async || {
        let machine = Machine::new(unused()).await;
        let keys = profile("default", "USUAL") + &profile("billing", "NAMED");
        machine.files.write(".aws/credentials", &keys);
        let config = format!(
            "[default]\nregion = {REGION}\n[profile billing]\nregion = {REGION}\n\
             [profile assumed]\nrole_arn = {ROLE}\nsource_profile = default\n"
        );
        machine.files.write(".aws/config", &config);
        machine.assert_logs_in(&[], "USUAL").await;
        machine.assert_logs_in(&[("AWS_PROFILE", "billing")], "NAMED").await;
        let elsewhere = machine.files.write("elsewhere", &profile("default", "MOVED"));
        machine.assert_logs_in(&[("AWS_SHARED_CREDENTIALS_FILE", &elsewhere)], "MOVED").await;

        let passed_over = [("AWS_ACCESS_KEY_ID", "VARIABLE"), ("AWS_SECRET_ACCESS_KEY", "wrong")];
        for is_oauth in [false, true] {
            let named = machine.settings(is_oauth, "awsProfileName=\"billing\"", &passed_over);
            named.assert_binary_works().await;
            machine.front.assert_admitted("NAMED");
        }
        machine.assert_refused(&[("AWS_PROFILE", "assumed")], "has role_arn").await;
        machine.assert_refused(&[("AWS_PROFILE", "other")], "\"other\" has no credentials").await;
    })
    .await;
}

#[tokio::test]
async fn a_web_identity_is_traded_at_sts() {
    with_library(async || {
        let sts = |earlier, request: &Request| match &*request.form["WebIdentityToken"] {
            _ if earlier == 0 => sts_error("Throttling", "Rate exceeded"),
            "pod.token" => sts_reply(),
            other => sts_error("InvalidIdentityToken", &format!("Not {other}")),
        };
        let machine = Machine::new(Web::start(sts)).await;
        let file = machine.files.write("token", "pod.token\n");
        let variables = [
            ("AWS_WEB_IDENTITY_TOKEN_FILE", &*file),
            ("AWS_ROLE_ARN", ROLE),
            ("AWS_REGION", REGION),
        ];
        machine.assert_logs_in(&variables, "ROLE from/sts+=").await;
        // One that was throttled, and one for each of four runs of the binary and two clients.
        let requests = machine.web.requests();
        assert_eq!(requests.len(), 7);
        let form = json!({
            "Action": "AssumeRoleWithWebIdentity", "Version": "2011-06-15", "RoleArn": ROLE,
            "RoleSessionName": "ottla", "WebIdentityToken": "pod.token",
        });
        assert_eq!((&*requests[1].target, json!(requests[1].form)), ("POST /", form));

        let config = format!("[default]\nrole_arn = {ROLE}\nweb_identity_token_file = {file}\n");
        machine.files.write(".aws/config", &config);
        machine.assert_logs_in(&variables[2..], "ROLE from/sts+=").await;

        machine.files.write("token", "");
        let said = machine.settings(false, "", &variables).run("check", "").await.unwrap_err();
        assert!(said.contains("token is empty"), "{said}");
        machine.files.write("token", "another.token");
        machine.assert_refused(&variables, "InvalidIdentityToken Not <hidden>").await;
        machine.assert_refused(&variables[..1], "needs AWS_ROLE_ARN").await;
    })
    .await;
}

#[tokio::test]
async fn a_containers_endpoint_comes_last() {
    with_library(async || {
        let agent = |earlier, request: &Request| {
            let key = json!({
                "AccessKeyId": "POD", "SecretAccessKey": secret("POD"), "Token": "session",
                "Expiration": in_an_hour(),
            });
            match (&*request.target, request.headers.get("authorization").map(String::as_str)) {
                _ if earlier == 0 => (503, String::new()),
                ("GET /v1/credentials", Some("pod.token")) => (200, key.to_string()),
                _ => (403, String::new()),
            }
        };
        let machine = Machine::new(Web::start(agent)).await;
        machine.assert_refused(&[], "there are no AWS credentials").await;

        machine.files.write(".aws/config", &format!("[default]\nregion = {REGION}\n"));
        let url = format!("{}/v1/credentials", machine.web.url);
        let url = ("AWS_CONTAINER_CREDENTIALS_FULL_URI", &*url);
        let file = machine.files.write("token", "pod.token\n");
        for token in [
            ("AWS_CONTAINER_AUTHORIZATION_TOKEN", "pod.token"),
            ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", &file),
        ] {
            machine.assert_logs_in(&[url, token], "POD session").await;
        }
        // A profile that has only a region does not end the search.
        machine.assert_refused(&[url, ("AWS_PROFILE", "default")], "answered 403").await;
    })
    .await;
}
