//! A delegation token, and one to create.

use std::fmt;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use ottla_codec::messages::create_delegation_token_request::CreatableRenewers;
use ottla_codec::messages::describe_delegation_token_response::DescribedDelegationToken;
use ottla_codec::messages::{CreateDelegationTokenRequest, CreateDelegationTokenResponse};

use crate::admin::access::split_principal;
use crate::base::error::Result;
use crate::base::settings::require_positive;
use crate::net::wire_string;

/// Ten thousand years. Brokers add a period to the time, and not all of them check for overflow.
const LONGEST: Duration = Duration::from_secs(10_000 * 365 * 86_400);

/// A delegation token to create.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct NewDelegationToken {
    pub(super) owner: Option<String>,
    renewers: Vec<String>,
    max_lifetime: Option<Duration>,
}

impl NewDelegationToken {
    /// A token that logs in as this client's own principal, with the brokers' lifetimes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes it log in as another principal, such as `User:alice`. That needs Kafka 3.3, and
    /// `CreateTokens` on that user.
    pub fn owner(self, principal: impl Into<String>) -> Self {
        Self { owner: Some(principal.into()), ..self }
    }

    /// Adds a principal who may see, renew and expire it, as its owner may.
    pub fn renewer(mut self, principal: impl Into<String>) -> Self {
        self.renewers.push(principal.into());
        self
    }

    /// Sets how long renewals can keep it alive, within `delegation.token.max.lifetime.ms`.
    pub fn max_lifetime(self, lifetime: Duration) -> Self {
        Self { max_lifetime: Some(lifetime), ..self }
    }

    pub(super) fn to_wire(&self) -> Result<CreateDelegationTokenRequest> {
        let mut request = CreateDelegationTokenRequest::default()
            .with_max_lifetime_ms(period_ms("the token's lifetime", self.max_lifetime)?);
        if let Some(owner) = &self.owner {
            let (kind, name) = split_principal(owner)?;
            request.owner_principal_type = Some(wire_string(kind));
            request.owner_principal_name = Some(wire_string(name));
        }
        for renewer in &self.renewers {
            let (kind, name) = split_principal(renewer)?;
            let renewer = CreatableRenewers::default().with_principal_type(wire_string(kind));
            request.renewers.push(renewer.with_principal_name(wire_string(name)));
        }
        Ok(request)
    }
}

/// Brokers take 0 for their default too, so a period that short is refused.
pub(super) fn period_ms(what: &str, period: Option<Duration>) -> Result<i64> {
    let Some(period) = period else { return Ok(-1) };
    require_positive(what, period)?;
    Ok(period.min(LONGEST).as_millis() as i64)
}

/// A password of limited life that logs in as its owner. Give its id and HMAC to
/// [`Sasl::delegation_token`](crate::security::Sasl::delegation_token).
///
/// Its times are in milliseconds since the Unix epoch. `Debug` does not show the HMAC.
#[derive(Clone, PartialEq, Eq)]
pub struct DelegationToken {
    id: String,
    hmac: String,
    owner: String,
    requester: Option<String>,
    renewers: Vec<String>,
    issue_timestamp: i64,
    expiry_timestamp: i64,
    max_timestamp: i64,
}

impl DelegationToken {
    /// Its id, which is no secret.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Its secret, in Base64.
    pub fn hmac(&self) -> &str {
        &self.hmac
    }

    /// The principal that it logs in as.
    pub fn owner(&self) -> &str {
        &self.owner
    }

    /// The principal that created it.
    pub fn requester(&self) -> &str {
        self.requester.as_deref().unwrap_or(&self.owner)
    }

    /// The principals who may renew and expire it, besides its owner.
    pub fn renewers(&self) -> &[String] {
        &self.renewers
    }

    /// When it was created.
    pub fn issue_timestamp(&self) -> i64 {
        self.issue_timestamp
    }

    /// When it expires, unless it is renewed.
    pub fn expiry_timestamp(&self) -> i64 {
        self.expiry_timestamp
    }

    /// When it expires at the latest.
    pub fn max_timestamp(&self) -> i64 {
        self.max_timestamp
    }

    pub(super) fn created(new: &NewDelegationToken, it: &CreateDelegationTokenResponse) -> Self {
        Self {
            id: it.token_id.to_string(),
            hmac: BASE64.encode(&it.hmac),
            requester: requester(
                &it.token_requester_principal_type,
                &it.token_requester_principal_name,
            ),
            owner: principal(&it.principal_type, &it.principal_name),
            renewers: new.renewers.clone(),
            issue_timestamp: it.issue_timestamp_ms,
            expiry_timestamp: it.expiry_timestamp_ms,
            max_timestamp: it.max_timestamp_ms,
        }
    }

    pub(super) fn described(it: &DescribedDelegationToken) -> Self {
        let renewers = it.renewers.iter();
        Self {
            id: it.token_id.to_string(),
            hmac: BASE64.encode(&it.hmac),
            owner: principal(&it.principal_type, &it.principal_name),
            requester: requester(
                &it.token_requester_principal_type,
                &it.token_requester_principal_name,
            ),
            renewers: renewers
                .map(|it| principal(&it.principal_type, &it.principal_name))
                .collect(),
            issue_timestamp: it.issue_timestamp,
            expiry_timestamp: it.expiry_timestamp,
            max_timestamp: it.max_timestamp,
        }
    }
}

fn principal(kind: &str, name: &str) -> String {
    format!("{kind}:{name}")
}

/// Before Kafka 3.3 a reply names none, as it is always the owner.
fn requester(kind: &str, name: &str) -> Option<String> {
    (!name.is_empty()).then(|| principal(kind, name))
}

impl fmt::Debug for DelegationToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DelegationToken")
            .field("id", &self.id)
            .field("owner", &self.owner)
            .field("renewers", &self.renewers)
            .field("expiry_timestamp", &self.expiry_timestamp)
            .finish_non_exhaustive()
    }
}
