//! The passwords of SCRAM users.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use bytes::Bytes;
use ottla_codec::ResponseError;
use ottla_codec::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use ottla_codec::messages::describe_user_scram_credentials_request::UserName;
use ottla_codec::messages::{
    AlterUserScramCredentialsRequest, DescribeUserScramCredentialsRequest,
};

use super::alteration::{Alteration, made};
use super::require_tidy;
use crate::admin::Admin;
use crate::admin::call::{Answers, Change, Link};
use crate::base::error::{Error, ErrorKind, Result, check_code};
use crate::base::settings::{require, require_short};
use crate::cluster::wire::in_order;
use crate::net::sasl::scram::{Hash, Salting};
use crate::net::wire_string;

/// What Kafka allows. Its tools default to the least.
const ITERATIONS: RangeInclusive<u32> = 4096..=16_384;
const SALT_BYTES: usize = 32;
const DESCRIBE: &str = "describe SCRAM credentials";

/// A kind of SCRAM. It displays and parses as its SASL name, such as `SCRAM-SHA-512`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum ScramMechanism {
    /// `SCRAM-SHA-256`.
    Sha256,
    /// `SCRAM-SHA-512`.
    Sha512,
    /// One from a newer broker. It cannot be sent back.
    Unknown,
}

impl ScramMechanism {
    fn from_code(code: i8) -> Self {
        [Self::Sha256, Self::Sha512]
            .into_iter()
            .find(|it| it.code() == code)
            .unwrap_or(Self::Unknown)
    }

    fn code(self) -> i8 {
        match self {
            Self::Unknown => 0,
            Self::Sha256 => 1,
            Self::Sha512 => 2,
        }
    }

    fn hash(self) -> Result<Hash> {
        match self {
            Self::Sha256 => Ok(Hash::Sha256),
            Self::Sha512 => Ok(Hash::Sha512),
            Self::Unknown => Err(Error::config("the mechanism is unknown to this client")),
        }
    }
}

impl fmt::Display for ScramMechanism {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Sha256 => "SCRAM-SHA-256",
            Self::Sha512 => "SCRAM-SHA-512",
            Self::Unknown => "unknown",
        })
    }
}

impl FromStr for ScramMechanism {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut known = [Self::Sha256, Self::Sha512].into_iter();
        let found = known.find(|it| it.to_string().eq_ignore_ascii_case(text.trim()));
        found.ok_or_else(|| Error::config("the mechanism must be SCRAM-SHA-256 or SCRAM-SHA-512"))
    }
}

/// That a user has a password for a mechanism. Brokers tell no more of it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[doc(alias = "ScramCredentialInfo")]
pub struct ScramCredential {
    user: String,
    mechanism: ScramMechanism,
    iterations: u32,
}

impl ScramCredential {
    /// The user's name, with no `User:` before it.
    pub fn user(&self) -> &str {
        &self.user
    }

    /// The mechanism that the password is for.
    pub fn mechanism(&self) -> ScramMechanism {
        self.mechanism
    }

    /// How many times the password is hashed.
    pub fn iterations(&self) -> u32 {
        self.iterations
    }
}

/// A password to set. `Debug` does not show it.
#[derive(Clone)]
#[doc(alias = "UserScramCredentialUpsertion")]
#[must_use]
pub struct NewScramCredential {
    credential: ScramCredential,
    password: String,
}

impl NewScramCredential {
    /// A user's password for one mechanism.
    pub fn new(
        user: impl Into<String>,
        mechanism: ScramMechanism,
        password: impl Into<String>,
    ) -> Self {
        let iterations = *ITERATIONS.start();
        let credential = ScramCredential { user: user.into(), mechanism, iterations };
        Self { credential, password: password.into() }
    }

    /// Sets how many times the password is hashed: from 4,096, the default, to 16,384.
    pub fn iterations(mut self, count: u32) -> Self {
        self.credential.iterations = count;
        self
    }

    fn check(&self) -> Result<Hash> {
        require_tidy(&self.credential.user)?;
        require(!self.password.is_empty() && !self.password.contains('\0'), || {
            "the password is empty, or has a NUL byte".to_owned()
        })?;
        require(ITERATIONS.contains(&self.credential.iterations), || {
            format!("iterations must be from {} to {}", ITERATIONS.start(), ITERATIONS.end())
        })?;
        self.credential.mechanism.hash()
    }
}

impl fmt::Debug for NewScramCredential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("NewScramCredential").field(&self.credential).finish_non_exhaustive()
    }
}

impl Admin {
    /// The credentials of every SCRAM user, by name. It needs `Describe` on the cluster.
    /// Dropping the future has no effect on the cluster.
    pub async fn list_scram_credentials(&self) -> Result<Vec<ScramCredential>> {
        self.at_controller(DESCRIBE, |link| async move { find(&link, &[]).await }).await
    }

    /// The credentials of one user, who has none if unknown.
    /// Dropping the future has no effect on the cluster.
    #[doc(alias = "describe_user_scram_credentials")]
    pub async fn describe_scram_credentials(&self, user: &str) -> Result<Vec<ScramCredential>> {
        check_user(user)?;
        self.at_controller(DESCRIBE, |link| async move { find(&link, &[user]).await }).await
    }

    /// Sets passwords, which creates the users that are new. A user's password for the other
    /// mechanism stays as it is. It needs `Alter` on the cluster.
    ///
    /// The password is salted and hashed here, but what is sent is enough to log in with, so use
    /// TLS. If the future is dropped, each may or may not be set.
    #[must_use = "each credential has its own result"]
    #[doc(alias = "alter_user_scram_credentials")]
    pub async fn set_scram_credentials(
        &self,
        credentials: impl IntoIterator<Item = NewScramCredential>,
    ) -> Vec<Result<()>> {
        let mut changes = Vec::new();
        for new in Vec::from_iter(credentials) {
            let ScramCredential { user, mechanism, .. } = new.credential.clone();
            let action = self.salt(new).await.map(Action::Set);
            changes.push(CredentialChange { user, mechanism, action });
        }
        self.change_credentials(changes).await
    }

    /// Deletes each user's password for a mechanism. Open connections go on until they must log in
    /// again. It needs `Alter` on the cluster.
    ///
    /// One that does not exist fails with `RESOURCE_NOT_FOUND`, unless an attempt whose reply was
    /// lost may have deleted it. If the future is dropped, each may or may not be deleted.
    #[must_use = "each credential has its own result"]
    pub async fn delete_scram_credentials(
        &self,
        credentials: impl IntoIterator<Item = (impl AsRef<str>, ScramMechanism)>,
    ) -> Vec<Result<()>> {
        let changes = Vec::from_iter(credentials.into_iter().map(|(user, mechanism)| {
            let action = mechanism.hash().map(|_| Action::Delete);
            CredentialChange { user: user.as_ref().to_owned(), mechanism, action }
        }));
        self.change_credentials(changes).await
    }

    async fn salt(&self, new: NewScramCredential) -> Result<Salted> {
        let hash = new.check()?;
        // Never from the client's seed, which a test may fix.
        let mut salt = vec![0; SALT_BYTES];
        getrandom::fill(&mut salt).map_err(|cause| {
            Error::new(ErrorKind::Internal, format!("no random bytes: {cause}"))
        })?;
        let salting = Salting { salt, iterations: new.credential.iterations };
        let job = move || Salted { password: hash.salted(&new.password, &salting).into(), salting };
        self.cluster.context().runtime.run_job(job).await
    }

    async fn change_credentials(&self, changes: Vec<CredentialChange>) -> Vec<Result<()>> {
        let results = self.apply(&changes).await;
        let mut outcome = Outcome::default();
        for change in made(&changes, &results) {
            let iterations = change.salted().map(|it| it.salting.iterations);
            outcome.0.entry(&change.user).or_default().insert(change.mechanism, iterations);
        }
        if !outcome.0.is_empty() {
            self.wait_for_brokers(&outcome).await;
        }
        results
    }
}

fn check_user(user: &str) -> Result<()> {
    require_short("the user's name", user)?;
    require(!user.is_empty(), || "the user's name is empty".to_owned())
}

/// The result is sorted. `users` must be distinct, and none stands for all.
async fn find(link: &Link, users: &[&str]) -> Result<Vec<ScramCredential>> {
    // A null list means all too, but a broker that would refuse that request never answers it.
    let users =
        Some(users.iter().map(|it| UserName::default().with_name(wire_string(it))).collect());
    let reply = link.call(DescribeUserScramCredentialsRequest::default().with_users(users)).await?;
    check_code(reply.error_code, reply.error_message.as_deref())?;
    let mut credentials = Vec::new();
    for result in reply.results.iter().filter(|it| !is_not_found(it.error_code)) {
        check_code(result.error_code, result.error_message.as_deref())?;
        credentials.extend(result.credential_infos.iter().map(|it| ScramCredential {
            user: result.user.to_string(),
            mechanism: ScramMechanism::from_code(it.mechanism),
            iterations: it.iterations.try_into().unwrap_or(0),
        }));
    }
    credentials.sort();
    Ok(credentials)
}

fn is_not_found(code: i16) -> bool {
    code == ResponseError::ResourceNotFound.code()
}

/// The iterations that each user now has for a mechanism. A new password alone does not show.
#[derive(Default)]
struct Outcome<'a>(BTreeMap<&'a str, BTreeMap<ScramMechanism, Option<u32>>>);

impl Change for Outcome<'_> {
    async fn is_known_to(&self, link: &Link) -> Result<bool> {
        let found = find(link, &Vec::from_iter(self.0.keys().copied())).await?;
        let found = found.iter().map(|it| ((it.user(), it.mechanism), it.iterations));
        let found = BTreeMap::from_iter(found);
        Ok(self.0.iter().all(|(&user, wanted)| {
            wanted.iter().all(|(&mechanism, count)| found.get(&(user, mechanism)) == count.as_ref())
        }))
    }
}

struct CredentialChange {
    user: String,
    mechanism: ScramMechanism,
    action: Result<Action>,
}

enum Action {
    Set(Salted),
    Delete,
}

struct Salted {
    salting: Salting,
    password: Bytes,
}

impl CredentialChange {
    fn salted(&self) -> Option<&Salted> {
        match &self.action {
            Ok(Action::Set(salted)) => Some(salted),
            _ => None,
        }
    }
}

impl Alteration for CredentialChange {
    const WHAT: &'static str = "alter SCRAM credentials";

    /// Not the mechanism: a request may name a user only once.
    fn subject(&self) -> String {
        format!("user {:?}", self.user)
    }

    fn check(&self) -> Result<()> {
        check_user(&self.user).and(self.action.as_ref().map(drop).map_err(Error::clone))
    }

    async fn ask(link: &Link, changes: &[&Self], is_repeat: bool) -> Answers<()> {
        let mut request = AlterUserScramCredentialsRequest::default();
        for change in changes {
            let (name, mechanism) = (wire_string(&change.user), change.mechanism.code());
            match change.salted() {
                Some(Salted { salting, password }) => request.upsertions.push(
                    ScramCredentialUpsertion::default()
                        .with_name(name)
                        .with_mechanism(mechanism)
                        .with_iterations(salting.iterations as i32)
                        .with_salt(salting.salt.clone().into())
                        .with_salted_password(password.clone()),
                ),
                None => request.deletions.push(
                    ScramCredentialDeletion::default().with_name(name).with_mechanism(mechanism),
                ),
            }
        }
        let only_deletes = request.upsertions.is_empty();
        let reply = link.call(request).await?;
        let answers = reply.results.iter().map(|it| {
            let is_done = only_deletes && is_repeat && is_not_found(it.error_code);
            let code = if is_done { 0 } else { it.error_code };
            (it.user.as_str(), check_code(code, it.error_message.as_deref()))
        });
        Ok(in_order(changes.iter().map(|change| change.user.as_str()), answers))
    }
}
