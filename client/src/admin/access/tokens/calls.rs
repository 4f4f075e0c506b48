//! Creating, describing, renewing and expiring delegation tokens.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use ottla_codec::ResponseError;
use ottla_codec::messages::{
    CreateDelegationTokenRequest, DescribeDelegationTokenRequest, ExpireDelegationTokenRequest,
    RenewDelegationTokenRequest,
};

use super::token::period_ms;
use super::{DelegationToken, NewDelegationToken};
use crate::admin::Admin;
use crate::admin::access::alteration::leaves_doubt;
use crate::admin::call::{Change, Link};
use crate::base::error::{Error, ErrorKind, Result, check_code};

/// KIP-373.
const FIRST_VERSION_WITH_OWNERS: i16 = 3;
/// As a period, it deletes the token.
const AT_ONCE: i64 = -1;

impl Admin {
    /// Creates a delegation token. Like all calls about tokens, it needs a client that has logged in
    /// with SASL or a certificate, and not with a token.
    ///
    /// A request that may have arrived is never sent again, since that would leave a second token
    /// that nobody knows of. The error's [`may_be_written`](Error::may_be_written) is then true, and
    /// [`describe_delegation_tokens`](Self::describe_delegation_tokens) shows whether there is one.
    /// If the future is dropped, the token may or may not be created.
    pub async fn create_delegation_token(
        &self,
        new: NewDelegationToken,
    ) -> Result<DelegationToken> {
        const WHAT: &str = "create the delegation token";
        let (new, request, is_in_doubt) = (&new, &new.to_wire()?, &AtomicBool::new(false));
        // The inner result is final, and the outer one may be retried.
        let attempt = |link: Link| async move {
            let version = link.connection.version::<CreateDelegationTokenRequest>()?;
            if new.owner.is_some() && version < FIRST_VERSION_WITH_OWNERS {
                let message = "a delegation token for another owner needs Kafka 3.3";
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
            is_in_doubt.store(true, Relaxed);
            let reply = link.call(request.clone()).await;
            match reply.and_then(|reply| check(reply.error_code).map(|()| reply)) {
                Err(error) if !leaves_doubt(&error) => {
                    is_in_doubt.store(false, Relaxed);
                    Err(error)
                }
                reply => Ok(reply.map(|reply| DelegationToken::created(new, &reply))),
            }
        };
        let token = self.at_controller(WHAT, attempt).await.flatten().map_err(|error| {
            let doubt = "the delegation token may or may not have been created";
            if is_in_doubt.load(Relaxed) { error.with_doubt(true).context(doubt) } else { error }
        })?;
        let expiry = Some(token.expiry_timestamp());
        self.wait_for_brokers(&Expiry { hmac: token.hmac(), expiry }).await;
        Ok(token)
    }

    /// The tokens that this client's principal owns, has created, may renew or may describe, with
    /// their secrets, oldest first. Dropping the future has no effect on the cluster.
    #[doc(alias = "list_delegation_tokens")]
    pub async fn describe_delegation_tokens(&self) -> Result<Vec<DelegationToken>> {
        let attempt = |link| async move { find(&link).await };
        self.at_controller("describe delegation tokens", attempt).await
    }

    /// Makes the token with this [HMAC](DelegationToken::hmac) expire `period` from now, be that
    /// later or sooner than before, and returns that time in milliseconds since the Unix epoch.
    ///
    /// The brokers' `delegation.token.expiry.time.ms` is the default and the longest period. Only
    /// the owner and the renewers may do it. If the future is dropped, it may or may not be renewed.
    pub async fn renew_delegation_token(
        &self,
        hmac: &str,
        period: Option<Duration>,
    ) -> Result<i64> {
        let request = &RenewDelegationTokenRequest::default()
            .with_hmac(decode(hmac)?)
            .with_renew_period_ms(period_ms("the period", period)?);
        let attempt = |link: Link| async move {
            let reply = link.call(request.clone()).await?;
            check(reply.error_code).map(|()| reply.expiry_timestamp_ms)
        };
        let expiry = self.at_controller("renew the delegation token", attempt).await?;
        self.wait_for_brokers(&Expiry { hmac, expiry: Some(expiry) }).await;
        Ok(expiry)
    }

    /// Ends the token with this [HMAC](DelegationToken::hmac) now. Open connections go on until
    /// they must log in again. Only the owner and the renewers may do it.
    ///
    /// An unknown token fails with `DELEGATION_TOKEN_NOT_FOUND`, unless an attempt whose reply was
    /// lost may have ended it. If the future is dropped, it may or may not be ended.
    pub async fn expire_delegation_token(&self, hmac: &str) -> Result<()> {
        let request = &ExpireDelegationTokenRequest::default()
            .with_hmac(decode(hmac)?)
            .with_expiry_time_period_ms(AT_ONCE);
        let is_in_doubt = &AtomicBool::new(false);
        let attempt = |link: Link| async move {
            let result = link.call(request.clone()).await.and_then(|it| check(it.error_code));
            let Err(error) = result else { return Ok(()) };
            let is_repeat = is_in_doubt.fetch_or(leaves_doubt(&error), Relaxed);
            let is_gone = error.code() == Some(ResponseError::DelegationTokenNotFound);
            if is_repeat && is_gone { Ok(()) } else { Err(error) }
        };
        self.at_controller("expire the delegation token", attempt).await?;
        self.wait_for_brokers(&Expiry { hmac, expiry: None }).await;
        Ok(())
    }
}

/// The cause is left out, as it quotes a part of the secret.
fn decode(hmac: &str) -> Result<Bytes> {
    let bytes = BASE64.decode(hmac.trim()).ok().filter(|it| (1..=1024).contains(&it.len()));
    bytes.map(Bytes::from).ok_or_else(|| Error::config("that is not a token's HMAC in Base64"))
}

fn check(code: i16) -> Result<()> {
    use ResponseError::{DelegationTokenAuthorizationFailed, DelegationTokenOwnerMismatch};
    check_code(code, None).map_err(|error| match error.code() {
        Some(DelegationTokenAuthorizationFailed | DelegationTokenOwnerMismatch) => {
            error.with_kind(ErrorKind::Authorization)
        }
        _ => error,
    })
}

async fn find(link: &Link) -> Result<Vec<DelegationToken>> {
    let reply = link.call(DescribeDelegationTokenRequest::default().with_owners(None)).await?;
    check(reply.error_code)?;
    let mut tokens = Vec::from_iter(reply.tokens.iter().map(DelegationToken::described));
    tokens.sort_by(|a, b| (a.issue_timestamp(), a.id()).cmp(&(b.issue_timestamp(), b.id())));
    Ok(tokens)
}

/// When a token now expires, or `None` if it is gone.
struct Expiry<'a> {
    hmac: &'a str,
    expiry: Option<i64>,
}

impl Change for Expiry<'_> {
    async fn is_known_to(&self, link: &Link) -> Result<bool> {
        let token = find(link).await?.into_iter().find(|it| it.hmac() == self.hmac.trim());
        Ok(token.map(|it| it.expiry_timestamp()) == self.expiry)
    }
}
