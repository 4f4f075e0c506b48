//! Changes that go to the controller many to a request, with a result for each.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::admin::Admin;
use crate::admin::call::{Answers, Item, Link, Subject, Target};
use crate::base::error::{Error, Result};
use crate::cluster::Recovery;
use crate::cluster::wire::{each, write_left_out};

/// The controller scans all its ACLs for each one to delete, and does nothing else meanwhile.
const PER_REQUEST: usize = 250;

/// A change that does no harm if it is made twice.
pub(super) trait Alteration: Sync + Sized {
    /// Completes "could not".
    const WHAT: &'static str;

    /// What is changed, as an error names it. No request has the same one twice.
    fn subject(&self) -> String;

    /// Refuses what no broker would take.
    fn check(&self) -> Result<()>;

    /// Refuses what this broker is too old for, which keeps it out of the others' request.
    fn check_broker(&self, _link: &Link) -> Result<()> {
        Ok(())
    }

    /// `is_repeat` says that an earlier attempt may have made the changes.
    fn ask(
        link: &Link,
        changes: &[&Self],
        is_repeat: bool,
    ) -> impl Future<Output = Answers<()>> + Send;
}

impl Admin {
    pub(super) async fn apply<A: Alteration>(&self, changes: &[A]) -> Vec<Result<()>> {
        let checks = Vec::from_iter(changes.iter().map(A::check));
        let sound = changes.iter().zip(&checks).filter(|it| it.1.is_ok()).map(|it| it.0);
        let requests = requests(sound);
        // In turn, or a retry could come after a later change of its subject.
        let mut replies = Vec::new();
        for request in requests.chunks(1) {
            replies.extend(self.run(request).await);
        }
        let replies = replies.into_iter().zip(&requests);
        let mut answers = replies.flat_map(|(reply, request)| each(reply, request.changes.len()));
        let results = changes.iter().zip(checks).map(|(change, check)| {
            let result =
                check.and_then(|()| answers.next().unwrap_or_else(|| Err(write_left_out())));
            result.map_err(|error| error.asked_to(A::WHAT).context(change.subject()))
        });
        results.collect()
    }
}

/// The changes that were made.
pub(super) fn made<'a, A>(changes: &'a [A], results: &[Result<()>]) -> Vec<&'a A> {
    changes.iter().zip(results).filter(|it| it.1.is_ok()).map(|it| it.0).collect()
}

/// Whether a request that failed so may have taken effect. A controller that times out, or loses
/// its leadership, may have written the change all the same.
pub(super) fn leaves_doubt(error: &Error) -> bool {
    error.may_be_written() || (error.code().is_some() && Recovery::of(error) != Recovery::Fail)
}

struct Request<'a, A> {
    changes: Vec<&'a A>,
    is_in_doubt: AtomicBool,
}

/// Keeps the order of the changes.
fn requests<'a, A: Alteration>(changes: impl Iterator<Item = &'a A>) -> Vec<Request<'a, A>> {
    let mut requests: Vec<Request<'a, A>> = Vec::new();
    let mut subjects = BTreeSet::new();
    for change in changes {
        let is_new = subjects.insert(change.subject());
        match requests.last_mut() {
            Some(last) if is_new && last.changes.len() < PER_REQUEST => last.changes.push(change),
            _ => {
                subjects = BTreeSet::from([change.subject()]);
                requests.push(Request { changes: vec![change], is_in_doubt: false.into() });
            }
        }
    }
    requests
}

impl<A: Alteration> Request<'_, A> {
    async fn attempt(&self, link: &Link) -> Answers<()> {
        let checks = Vec::from_iter(self.changes.iter().map(|it| it.check_broker(link)));
        let fit = self.changes.iter().zip(&checks).filter(|it| it.1.is_ok()).map(|it| *it.0);
        let fit = Vec::from_iter(fit);
        if fit.is_empty() {
            return Ok(checks);
        }
        let answers = A::ask(link, &fit, self.is_in_doubt.load(Ordering::Relaxed)).await?;
        // Some replies have no code of their own, and give the request's fault to each change.
        let mut faults = answers.iter().filter_map(|answer| answer.as_ref().err());
        if let Some(passing) = faults.find(|fault| Recovery::of(fault) != Recovery::Fail) {
            return Err(passing.clone());
        }
        let mut answers = answers.into_iter();
        let mut next = || answers.next().unwrap_or_else(|| Err(write_left_out()));
        Ok(checks.into_iter().map(|check| check.and_then(|()| next())).collect())
    }
}

impl<A: Alteration> Item for Request<'_, A> {
    type Output = Vec<Result<()>>;
    const WHAT: &'static str = A::WHAT;

    fn subject(&self) -> Subject<'_> {
        Subject::AllBrokers
    }

    fn target(&self) -> Target<'_> {
        Target::Controller
    }

    async fn ask(link: &Link, requests: &[&Self]) -> Answers<Self::Output> {
        let mut replies = Vec::new();
        for request in requests {
            let reply = request.attempt(link).await;
            if reply.as_ref().is_err_and(leaves_doubt) {
                request.is_in_doubt.store(true, Ordering::Relaxed);
            }
            replies.push(reply);
        }
        Ok(replies)
    }
}
