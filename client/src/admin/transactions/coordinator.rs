//! Listing, describing and fencing transactional ids.

use std::time::Duration;

use ottla_codec::messages::{
    DescribeTransactionsRequest, InitProducerIdRequest, ListTransactionsRequest, TransactionalId,
};

use super::{TransactionDescription, TransactionListing, TransactionState};
use crate::admin::Admin;
use crate::admin::call::{Answers, Item, Link, Subject, Target, named};
use crate::base::error::{Error, ErrorKind, Result, check_code};
use crate::base::settings::require_short;
use crate::cluster::wire::in_order;
use crate::net::wire_string;

/// Which transactional ids to list. One must meet every condition that is set.
///
/// ```
/// use ottla::admin::{TransactionFilter, TransactionState};
///
/// let open = TransactionFilter::all().states([TransactionState::Ongoing]);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
#[doc(alias = "ListTransactionsOptions")]
pub struct TransactionFilter {
    states: Vec<TransactionState>,
    producer_ids: Vec<i64>,
    older_than: Option<Duration>,
    pattern: Option<String>,
}

impl TransactionFilter {
    /// No condition.
    pub fn all() -> Self {
        Self::default()
    }

    /// Only those in one of these states, if any are given.
    pub fn states(mut self, states: impl IntoIterator<Item = TransactionState>) -> Self {
        self.states.extend(states);
        self
    }

    /// Only those with one of these producer ids, if any are given.
    pub fn producer_ids(mut self, ids: impl IntoIterator<Item = i64>) -> Self {
        self.producer_ids.extend(ids);
        self
    }

    /// Only those whose latest transaction began longer ago than this, whether or not it has ended.
    /// It needs Kafka 3.8.
    #[doc(alias = "duration_filter")]
    pub fn older_than(mut self, age: Duration) -> Self {
        self.older_than = Some(age);
        self
    }

    /// Only ids that match this RE2 expression as a whole. It needs Kafka 4.1.
    pub fn pattern(mut self, pattern: impl Into<String>) -> Self {
        self.pattern = Some(pattern.into());
        self
    }

    async fn list(&self, link: Link) -> Result<Vec<TransactionListing>> {
        let unsupported = |message| Err(Error::new(ErrorKind::Unsupported, message));
        match link.connection.version::<ListTransactionsRequest>()? {
            ..1 if self.older_than.is_some() => {
                return unsupported("listing transactions by age needs Kafka 3.8");
            }
            ..2 if self.pattern.is_some() => {
                return unsupported("listing transactions by a pattern needs Kafka 4.1");
            }
            _ => {}
        }
        let millis = |age: Duration| age.as_millis().try_into().unwrap_or(i64::MAX);
        let request = ListTransactionsRequest::default()
            .with_state_filters(self.states.iter().map(|it| it.to_string().into()).collect())
            .with_producer_id_filters(self.producer_ids.iter().map(|&id| id.into()).collect())
            .with_duration_filter(self.older_than.map_or(-1, millis))
            .with_transactional_id_pattern(self.pattern.as_deref().map(wire_string));
        let reply = link.call(request).await?;
        check_code(reply.error_code, None)?;
        if let Some(state) = reply.unknown_state_filters.first() {
            return unsupported(&format!("the broker knows no transaction state {state:?}"));
        }
        let listed = reply.transaction_states.iter();
        Ok(listed.map(|it| TransactionListing::from_wire(it, link.broker.id)).collect())
    }
}

impl Admin {
    /// Lists the transactional ids that we may see, in order. Every coordinator must answer, so the
    /// list is never partial. It needs Kafka 3.0. Dropping the future has no effect on the cluster.
    pub async fn list_transactions(
        &self,
        filter: TransactionFilter,
    ) -> Result<Vec<TransactionListing>> {
        require_short("the pattern", filter.pattern.as_deref().unwrap_or_default())?;
        let list = |link| filter.list(link);
        let mut all =
            self.ask_coordinators("list the transactions", "__transaction_state", list).await?;
        all.sort_by(|a, b| a.id().cmp(b.id()));
        // Two brokers may list an id that is moving between them.
        all.dedup_by(|a, b| a.id() == b.id());
        Ok(all)
    }

    /// Describes each transactional id. For one that is not known, the error's kind is
    /// [`ErrorKind::UnknownTransaction`]. It needs Kafka 3.0. Dropping the future has no effect on
    /// the cluster.
    #[must_use = "each id has its own result"]
    pub async fn describe_transactions(
        &self,
        ids: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Vec<Result<TransactionDescription>> {
        self.run(&named(ids, Inquiry)).await
    }

    /// Fences the producer of each transactional id and aborts its open transaction, as a new
    /// producer with that id would. An id that is not known is created. If the future is dropped,
    /// each may or may not be fenced.
    #[must_use = "each id has its own result"]
    #[doc(alias = "force_terminate_transaction")]
    pub async fn fence_producers(
        &self,
        ids: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Vec<Result<()>> {
        self.run(&named(ids, Fence)).await
    }
}

fn transactional_id(id: &str) -> TransactionalId {
    wire_string(id).into()
}

struct Inquiry(String);

impl Item for Inquiry {
    type Output = TransactionDescription;
    const WHAT: &'static str = "describe the transaction";

    fn subject(&self) -> Subject<'_> {
        Subject::TransactionalId(&self.0)
    }

    fn target(&self) -> Target<'_> {
        Target::TransactionCoordinator(&self.0)
    }

    async fn ask(link: &Link, inquiries: &[&Self]) -> Answers<TransactionDescription> {
        let ids = inquiries.iter().map(|it| transactional_id(&it.0)).collect();
        let reply =
            link.call(DescribeTransactionsRequest::default().with_transactional_ids(ids)).await?;
        let answers = reply.transaction_states.iter().map(|it| {
            let described = |()| TransactionDescription::from_wire(it, link.broker.id);
            (it.transactional_id.as_str(), check_code(it.error_code, None).map(described))
        });
        Ok(in_order(inquiries.iter().map(|it| it.0.as_str()), answers))
    }
}

struct Fence(String);

impl Item for Fence {
    type Output = ();
    const WHAT: &'static str = "fence the producer";

    fn subject(&self) -> Subject<'_> {
        Subject::TransactionalId(&self.0)
    }

    fn target(&self) -> Target<'_> {
        Target::TransactionCoordinator(&self.0)
    }

    fn limit(_: &Link) -> usize {
        1
    }

    async fn ask(link: &Link, fences: &[&Self]) -> Answers<()> {
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(transactional_id(&fences[0].0)))
            // No transaction runs under it, but the coordinator gives its own write this long.
            .with_transaction_timeout_ms(link.broker_timeout_ms());
        Ok(vec![check_code(link.call(request).await?.error_code, None)])
    }
}
