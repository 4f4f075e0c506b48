//! The places where AWS's tools keep credentials, in the order of its SDK for Java.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::AwsCredentials;
use super::profile::{self, Profile};
use crate::base::error::BoxError;
use crate::base::runtime::Runtime;
use crate::base::text::read_token;
use crate::net::http::{self, Endpoint};
use crate::net::sasl::LoginRefused;
use crate::net::tls::Tls;

type Result<T> = std::result::Result<T, BoxError>;

const USE_THE_SDK: &str = "give MskIam::credentials the AWS SDK's chain";
/// Where ECS and EKS serve a container's credentials. The first is for a relative URI.
const CONTAINER_HOSTS: [&str; 3] = ["169.254.170.2", "169.254.170.23", "fd00:ec2::23"];

pub(super) struct Chain<'a> {
    pub(super) runtime: &'a Runtime,
    pub(super) variable: &'a (dyn Fn(&str) -> Option<String> + Sync),
    /// With one, no other place counts.
    pub(super) profile: Option<&'a str>,
}

impl Chain<'_> {
    pub(super) async fn region(&self) -> Result<Option<String>> {
        match self.get("AWS_REGION").or_else(|| self.get("AWS_DEFAULT_REGION")) {
            Some(region) => Ok(Some(region)),
            None => Ok(self.read_profile().await?.remove("region")),
        }
    }

    pub(super) async fn credentials(&self, region: &str) -> Result<AwsCredentials> {
        let of_variables = |key: &str| self.get(&key.to_ascii_uppercase());
        if self.profile.is_none() {
            if let Some(found) = stated(of_variables)? {
                return Ok(found);
            }
            let of_identity = |key: &str| of_variables(&format!("aws_{key}"));
            if let Some(found) = self.web_identity(of_identity, region).await? {
                return Ok(found);
            }
        }
        let profile = self.read_profile().await?;
        let of_profile = |key: &str| profile.get(key).cloned();
        if let Some(found) = self.web_identity(of_profile, region).await? {
            return Ok(found);
        }
        // Going on would log in as someone else than the profile means.
        let beyond_us = ["role_arn", "credential_process", "sso_session", "sso_start_url"];
        if let Some(key) = beyond_us.into_iter().find(|key| profile.contains_key(*key)) {
            return refuse(format!("the AWS profile has {key}: {USE_THE_SDK}"));
        }
        match (stated(of_profile)?, self.profile_name()) {
            (Some(found), _) => Ok(found),
            // The environment's profile may be there only for its region.
            (None, Some(name)) if self.profile.is_some() || profile.is_empty() => {
                refuse(format!("the AWS profile {name:?} has no credentials"))
            }
            (None, _) => self.container().await,
        }
    }

    fn get(&self, name: &str) -> Option<String> {
        (self.variable)(name).map(|it| it.trim().to_owned()).filter(|it| !it.is_empty())
    }

    fn profile_name(&self) -> Option<String> {
        self.profile.map(str::to_owned).or_else(|| self.get("AWS_PROFILE"))
    }

    async fn read_profile(&self) -> Result<Profile> {
        let home = self.get("HOME").or_else(|| self.get("USERPROFILE"));
        let files = [("AWS_CONFIG_FILE", "config"), ("AWS_SHARED_CREDENTIALS_FILE", "credentials")];
        let paths = files.map(|(variable, name)| {
            let usual = || Some(Path::new(home.as_ref()?).join(".aws").join(name));
            self.get(variable).map(PathBuf::from).or_else(usual)
        });
        let name = self.profile_name().unwrap_or_else(|| "default".to_owned());
        let read = move || {
            let parts = paths.iter().flatten().map(|path| profile::read(path, &name));
            parts.collect::<crate::Result<Vec<_>>>()
        };
        let parts = self.runtime.run_job(read).await?.map_err(LoginRefused::new)?;
        Ok(parts.into_iter().flatten().collect())
    }

    async fn read_token(&self, path: String) -> Result<String> {
        let empty = format!("{path} is empty");
        let token = self.runtime.run_job(move || read_token(Path::new(&path))).await??;
        // It may be in the middle of a renewal, and the endpoint's refusal would be final.
        if token.is_empty() { Err(empty.into()) } else { Ok(token) }
    }

    async fn web_identity(
        &self,
        get: impl Fn(&str) -> Option<String>,
        region: &str,
    ) -> Result<Option<AwsCredentials>> {
        let Some(file) = get("web_identity_token_file") else { return Ok(None) };
        let Some(role) = get("role_arn") else { return refuse("web identity needs AWS_ROLE_ARN") };
        let session = get("role_session_name").unwrap_or_else(|| "ottla".to_owned());
        let url = self.get("AWS_ENDPOINT_URL_STS").or_else(|| self.get("AWS_ENDPOINT_URL"));
        let china = if region.starts_with("cn-") { ".cn" } else { "" };
        let url = url.unwrap_or_else(|| format!("https://sts.{region}.amazonaws.com{china}/"));
        let (endpoint, token) =
            (self.endpoint("the URL of STS", &url)?, self.read_token(file).await?);
        let form = [
            ("Action", "AssumeRoleWithWebIdentity"),
            ("Version", "2011-06-15"),
            ("RoleArn", &role),
            ("RoleSessionName", &session),
            ("WebIdentityToken", &token),
        ];
        let (status, body) = endpoint.call(self.runtime, "*/*", None, &form).await?;
        let [code, message] = ["Code", "Message"].map(|name| element(&body, name).unwrap_or(""));
        let why = format!("{code} {message}").replace(&token, "<hidden>");
        match read_sts_reply(&body) {
            Some(found) => Ok(Some(found)),
            // STS gives these with the status of a refusal. The token's file is soon renewed.
            None if ["Throttling", "IDPCommunicationError", "ExpiredTokenException"]
                .contains(&code) =>
            {
                Err(format!("{endpoint} answered {why:.300}").into())
            }
            None => Err(http::failure(&endpoint, status, why.trim())),
        }
    }

    fn container_endpoint(&self) -> Result<Endpoint> {
        const FULL: &str = "AWS_CONTAINER_CREDENTIALS_FULL_URI";
        let path = self.get("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
        let url =
            path.map(|it| format!("http://{}/{}", CONTAINER_HOSTS[0], it.trim_start_matches('/')));
        let Some(url) = url.or_else(|| self.get(FULL)) else {
            return refuse(format!(
                "there are no AWS credentials in the environment, a profile, web identity or a \
                 container's endpoint; for an EC2 instance's role, {USE_THE_SDK}"
            ));
        };
        let endpoint = self.endpoint(FULL, &url)?;
        if endpoint.is_in_the_clear() && !CONTAINER_HOSTS.contains(&endpoint.host()) {
            return refuse(format!("{FULL} must be https, on loopback, or that of ECS or EKS"));
        }
        Ok(endpoint)
    }

    async fn container(&self) -> Result<AwsCredentials> {
        let endpoint = self.container_endpoint()?;
        let token = match self.get("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE") {
            Some(file) => Some(self.read_token(file).await?),
            None => self.get("AWS_CONTAINER_AUTHORIZATION_TOKEN"),
        };
        let (status, body) = endpoint.call(self.runtime, "*/*", token.as_deref(), &[]).await?;
        read_container_reply(&body)
            .ok_or_else(|| http::failure(&endpoint, status, "no credentials"))
    }

    fn endpoint(&self, name: &str, url: &str) -> Result<Endpoint> {
        let tls = self.get("AWS_CA_BUNDLE").into_iter().fold(Tls::new(), Tls::ca_file);
        Ok(Endpoint::new(name, url, tls, "AWS_CA_BUNDLE").map_err(LoginRefused::new)?)
    }
}

fn refuse<T>(why: impl Into<BoxError>) -> Result<T> {
    Err(LoginRefused::new(why).into())
}

/// A key that is written out, in variables or in a profile.
fn stated(get: impl Fn(&str) -> Option<String>) -> Result<Option<AwsCredentials>> {
    match (get("aws_access_key_id"), get("aws_secret_access_key")) {
        (Some(id), Some(secret)) => {
            let token = get("aws_session_token");
            Ok(Some(AwsCredentials::new(id, secret).session_token(token.as_deref())))
        }
        (None, None) => Ok(None),
        _ => refuse("only one of AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY is set"),
    }
}

pub(super) fn read_sts_reply(body: &str) -> Option<AwsCredentials> {
    temporary("SessionToken", |name| element(body, name))
}

pub(super) fn read_container_reply(body: &str) -> Option<AwsCredentials> {
    let reply: Value = serde_json::from_str(body).ok()?;
    temporary("Token", |name| reply[name].as_str())
}

fn temporary<'a>(token: &str, get: impl Fn(&str) -> Option<&'a str>) -> Option<AwsCredentials> {
    let expiry = get("Expiration").and_then(|time| humantime::parse_rfc3339_weak(time).ok());
    let key = AwsCredentials::new(get("AccessKeyId")?, get("SecretAccessKey")?);
    Some(key.session_token(get(token)).expires_at(expiry))
}

/// STS's XML is flat, and what we take from it has no escapes.
fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    Some(xml.split_once(&format!("<{name}>"))?.1.split_once('<')?.0.trim())
}

#[test]
fn a_containers_token_goes_nowhere_else_in_the_clear() {
    let runtime = Runtime::new(None, 0).unwrap();
    for (name, value, expected) in [
        ("RELATIVE_URI", "/v2/a", Some("http://169.254.170.2/v2/a")),
        ("RELATIVE_URI", ".example/", Some("http://169.254.170.2/.example/")),
        ("FULL_URI", "http://[::1]:1/a", Some("http://[::1]:1/a")),
        ("FULL_URI", "http://credentials.example/a", None),
    ] {
        let variable = |asked: &str| asked.ends_with(name).then(|| value.to_owned());
        let chain = Chain { runtime: &runtime, variable: &variable, profile: None };
        assert_eq!(chain.container_endpoint().ok().map(|it| it.to_string()).as_deref(), expected);
    }
}
