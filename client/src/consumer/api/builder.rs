use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;

use super::consumer::Consumer;
use super::handle::{ConsumerHandle, SeekTo};
use crate::base::error::{BoxError, Error, ErrorKind, Result};
use crate::base::ids::TopicPartition;
use crate::base::settings::{capped, require};
use crate::cluster::Cluster;
use crate::config::{Part, Properties, Refusals};
use crate::consumer::assignor::Assignor;
use crate::consumer::settings::{GroupProtocol, IsolationLevel, OffsetReset, Optional, Settings};
use crate::consumer::tasks;
use crate::consumer::tasks::external_offsets::{self, Hook, Starts};
use crate::fetch::interceptor::ConsumerInterceptor;
use crate::group::subscription::SubscriptionRequest;

/// The settings of a consumer. Get one from [`Client::consumer`](crate::Client::consumer).
///
/// Each setter's doc alias is its Kafka name. Settings that conflict are an error from
/// [`build`](Self::build).
#[derive(Clone)]
#[must_use]
pub struct ConsumerBuilder {
    cluster: Cluster,
    settings: Settings,
    optional: Optional,
    refusals: Refusals,
    subscriptions: Vec<SubscriptionRequest>,
    starts: Result<Starts>,
    hook: Option<Hook>,
}

impl ConsumerBuilder {
    pub(crate) fn new(cluster: Cluster, properties: &Properties) -> Self {
        let mut settings = Settings::new(&cluster.context().settings);
        let mut optional = Optional::default();
        settings.apply(&mut optional, properties);
        let refusals = properties.refusals().clone();
        let (subscriptions, starts) = (Vec::new(), Ok(Starts::new()));
        Self { cluster, settings, optional, refusals, subscriptions, starts, hook: None }
    }

    /// Sets the consumer keys that `properties` holds, over those that the client was given. Its
    /// other keys have no effect here.
    pub fn properties(mut self, properties: &Properties) -> Self {
        properties.log_warnings();
        self.settings.apply(&mut self.optional, properties);
        self.refusals.merge(properties.refusals());
        self
    }

    /// The group that this consumer commits to, and joins if it [subscribes](Self::subscribe).
    #[doc(alias = "group.id")]
    pub fn group(mut self, id: impl Into<String>) -> Self {
        self.settings.group_id = Some(id.into().into());
        self
    }

    /// Shares these topics' partitions with the other members of the [group](Self::group).
    pub fn subscribe(mut self, topics: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.subscriptions.push(SubscriptionRequest::subscribe(topics));
        self
    }

    /// Like [`subscribe`](Self::subscribe), for every topic whose whole name matches a [regular
    /// expression](https://docs.rs/regex-lite/#syntax), except Kafka's internal ones. New topics
    /// are found within the client's [`metadata_max_age`](crate::ClientBuilder::metadata_max_age).
    /// A pattern that matches nothing logs a warning.
    #[doc(alias = "regex")]
    pub fn subscribe_pattern(mut self, pattern: impl Into<String>) -> Self {
        self.subscriptions.push(SubscriptionRequest::Pattern(pattern.into()));
        self
    }

    /// Reads exactly these partitions, and joins no group. With a [group](Self::group), it still
    /// starts from that group's offsets and commits to it.
    pub fn assign(
        mut self,
        partitions: impl IntoIterator<Item = impl Into<TopicPartition>>,
    ) -> Self {
        self.subscriptions.push(SubscriptionRequest::assign(partitions));
        self
    }

    /// Like [`assign`](Self::assign), with the place at which each partition starts: the offset of
    /// its next record, or a [`SeekTo`].
    pub fn assign_at(
        mut self,
        places: impl IntoIterator<Item = (impl Into<TopicPartition>, impl Into<SeekTo>)>,
    ) -> Self {
        self.starts = SeekTo::starts(places);
        let partitions = self.starts.iter().flat_map(Starts::keys);
        self.subscriptions.push(SubscriptionRequest::assign(partitions));
        self
    }

    /// Asks your code where newly assigned partitions start, before anything is fetched from them.
    /// It gives the offset of each one's next record, or a [`SeekTo`]. One that it leaves out starts
    /// as it would without the hook.
    ///
    /// ```no_run
    /// # use ottla::TopicPartition;
    /// # #[derive(Clone)] struct Database;
    /// # impl Database {
    /// #     async fn offsets(&self, _: &[TopicPartition]) -> std::io::Result<Vec<(TopicPartition, i64)>> { Ok(Vec::new()) }
    /// # }
    /// # fn run(builder: ottla::consumer::ConsumerBuilder, database: Database) {
    /// let builder = builder.starting_offsets(async move |partitions| {
    ///     Ok(database.offsets(&partitions).await?)
    /// });
    /// # }
    /// ```
    ///
    /// Each call is made on a clone of the closure, in a task on the runtime that called
    /// [`build`](Self::build). If it fails, or takes over the client's
    /// [API timeout](crate::ClientBuilder::api_timeout), those partitions give an error and it is asked
    /// again. That error ends a handler's run, unless it has a [retry policy](crate::RetryPolicy).
    #[doc(alias = "rebalance_cb", alias = "ConsumerSeekAware")]
    pub fn starting_offsets<F, I, P, S>(
        mut self,
        hook: impl FnOnce(Vec<TopicPartition>) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<I, BoxError>> + Send + 'static,
        I: IntoIterator<Item = (P, S)>,
        P: Into<TopicPartition>,
        S: Into<SeekTo>,
    {
        let failed = |cause| {
            Error::new(ErrorKind::Application, "starting_offsets failed").with_boxed_source(cause)
        };
        self.hook = Some(Arc::new(move |partitions| {
            let call = hook.clone()(partitions);
            Box::pin(async move { SeekTo::starts(call.await.map_err(failed)?) })
        }));
        self.settings.has_external_offsets = true;
        self
    }

    /// Like [`assign`](Self::assign), for all partitions of these topics, also those added later.
    pub fn assign_topics(mut self, topics: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.subscriptions.push(SubscriptionRequest::assign_topics(topics));
        self
    }

    /// Waits for a named topic or partition that does not exist yet, in place of an error. Default:
    /// false.
    pub fn allow_missing_topics(mut self, allow: bool) -> Self {
        self.settings.allow_missing_topics = allow;
        self
    }

    /// How the group shares out its partitions. Default: classic.
    #[doc(alias = "group.protocol")]
    pub fn group_protocol(mut self, protocol: GroupProtocol) -> Self {
        self.settings.protocol = protocol;
        self
    }

    /// Offers an assignor to a classic group. Call it again to offer more, the preferred one first.
    /// The member rebalances cooperatively only if all of them do. Default: range, then
    /// cooperative-sticky.
    #[doc(alias = "partition.assignment.strategy")]
    pub fn assignor(mut self, assignor: impl Assignor) -> Self {
        self.optional.assignors.push(Arc::new(assignor));
        self.refusals.set("partition.assignment.strategy", None);
        self
    }

    /// The broker's assignor to ask for under [`GroupProtocol::Consumer`], such as `uniform` or
    /// `range`. Default: the broker's first.
    #[doc(alias = "group.remote.assignor")]
    pub fn remote_assignor(mut self, name: impl Into<String>) -> Self {
        self.settings.remote_assignor = Some(name.into());
        self
    }

    /// Makes the member static: when it closes, its partitions wait one session timeout for a
    /// consumer with the same id, so that a restart causes no rebalance.
    #[doc(alias = "group.instance.id")]
    pub fn group_instance_id(mut self, id: impl Into<String>) -> Self {
        self.settings.instance_id = Some(id.into().into());
        self
    }

    /// How long the member keeps its partitions without an answered heartbeat. Under
    /// [`GroupProtocol::Consumer`] the broker has its own limit, and this one only decides when the
    /// consumer reports them as lost. Default: 45 s.
    #[doc(alias = "session.timeout.ms")]
    pub fn session_timeout(mut self, timeout: Duration) -> Self {
        self.settings.session_timeout = capped(timeout);
        self
    }

    /// How often a member of a classic group sends a heartbeat, and so how soon it hears of a
    /// rebalance. Default: 3 s, or a third of the session timeout or of the
    /// [poll interval](Self::max_poll_interval) if that is less.
    #[doc(alias = "heartbeat.interval.ms")]
    pub fn heartbeat_interval(mut self, interval: Duration) -> Self {
        self.optional.heartbeat_interval = Some(capped(interval));
        self
    }

    /// How long the application may take between polls, or over one record of a stream, before the
    /// member leaves its group. It is also the rebalance timeout. Default: 5 min.
    #[doc(alias = "max.poll.interval.ms")]
    pub fn max_poll_interval(mut self, interval: Duration) -> Self {
        self.settings.max_poll_interval = capped(interval);
        self
    }

    /// The most records that one poll returns. Default: 500.
    #[doc(alias = "max.poll.records")]
    pub fn max_poll_records(mut self, records: usize) -> Self {
        self.settings.max_poll_records = records;
        self
    }

    /// How far a stream may run ahead of a partition's oldest unacknowledged record. It bounds what
    /// is processed twice after a crash. Default: 10,000.
    pub fn max_unacknowledged_records(mut self, records: usize) -> Self {
        self.settings.max_unacknowledged_records = records;
        self
    }

    /// How long a revocation or a close waits for a stream's records that are being worked on. A
    /// revocation waits for at most half of [`max_poll_interval`](Self::max_poll_interval).
    /// Default: 20 s.
    pub fn drain_timeout(mut self, timeout: Duration) -> Self {
        self.settings.drain_timeout = capped(timeout);
        self
    }

    /// Whether processed records are committed on a timer, at a revocation and at the close.
    /// Default: true, with a group.
    #[doc(alias = "enable.auto.commit")]
    pub fn enable_auto_commit(mut self, enable: bool) -> Self {
        self.optional.auto_commit = Some(enable);
        self
    }

    /// The time between automatic commits. Default: 5 s.
    #[doc(alias = "auto.commit.interval.ms")]
    pub fn auto_commit_interval(mut self, interval: Duration) -> Self {
        self.settings.auto_commit_interval = capped(interval);
        self
    }

    /// Whether a polled record counts as processed once an iterator has gone past it. If not, only
    /// [`Records::ack`](crate::consumer::Records::ack) and [`Records::commit`](crate::consumer::Records::commit) count,
    /// and a `Records` that is dropped without either comes again. Turn it off if your work goes on
    /// after the loop, as with a bulk write. Default: true.
    #[doc(alias = "enable.auto.offset.store")]
    pub fn enable_auto_offset_store(mut self, enable: bool) -> Self {
        self.settings.auto_offset_store = enable;
        self
    }

    /// Where a partition starts without a valid committed offset.
    ///
    /// By default a new group starts at the end, and skips nothing from then on. It commits that
    /// position before it reads, even with automatic commits off. A position that is not in the log
    /// goes on from the oldest record, and so does a partition without a commit in a topic that the
    /// group has commits in.
    #[doc(alias = "auto.offset.reset")]
    pub fn auto_offset_reset(mut self, reset: OffsetReset) -> Self {
        self.settings.auto_offset_reset = Some(reset);
        self
    }

    /// Which records of transactions are seen. Default: only committed ones.
    #[doc(alias = "isolation.level")]
    pub fn isolation_level(mut self, level: IsolationLevel) -> Self {
        self.settings.isolation_level = level;
        self
    }

    /// Reads each partition only up to the end that its first fetch finds. When all are there,
    /// `poll` returns [`Event::End`](crate::consumer::Event::End) and streams end. A member with no
    /// partition ends once the others hold them all. Default: false.
    ///
    /// To read a whole topic, also set [`auto_offset_reset`](Self::auto_offset_reset) to earliest.
    pub fn stop_at_end(mut self, stop: bool) -> Self {
        self.settings.stop_at_end = stop;
        self
    }

    /// Has `poll` return [`Event::PartitionEof`](crate::consumer::Event::PartitionEof) each time that
    /// it reaches a partition's end, and [`Event::CaughtUp`](crate::consumer::Event::CaughtUp) when it
    /// has reached them all. Records go on after either. Default: false.
    #[doc(alias = "enable.partition.eof")]
    pub fn enable_partition_eof(mut self, enable: bool) -> Self {
        self.settings.partition_eof = enable;
        self
    }

    /// Shows each record to your own code first. Call it again to add more, which run in that order.
    #[doc(alias = "interceptor.classes")]
    pub fn interceptor(mut self, interceptor: impl ConsumerInterceptor) -> Self {
        self.settings.interceptors.0.push(Arc::new(interceptor));
        self
    }

    /// How much a broker gathers before it answers a fetch. Default: 1.
    #[doc(alias = "fetch.min.bytes")]
    pub fn fetch_min_bytes(mut self, bytes: usize) -> Self {
        self.settings.fetch_min_bytes = bytes;
        self
    }

    /// The longest that a broker waits for [`fetch_min_bytes`](Self::fetch_min_bytes). Default: 500
    /// ms.
    #[doc(alias = "fetch.max.wait.ms")]
    pub fn fetch_max_wait(mut self, wait: Duration) -> Self {
        self.settings.fetch_max_wait = capped(wait);
        self
    }

    /// The most that one fetch asks for. A larger batch still arrives, alone. Default: 50 MiB.
    #[doc(alias = "fetch.max.bytes")]
    pub fn fetch_max_bytes(mut self, bytes: usize) -> Self {
        self.optional.fetch_max_bytes = Some(bytes);
        self
    }

    /// The most that one fetch asks of one partition. Default: 1 MiB.
    #[doc(alias = "max.partition.fetch.bytes")]
    pub fn max_partition_fetch_bytes(mut self, bytes: usize) -> Self {
        self.settings.max_partition_fetch_bytes = bytes;
        self
    }

    /// The memory for records that are on their way, wait to be handed out, or have come from a
    /// stream and are not acknowledged. It counts all partitions, after decompression. One batch
    /// from each broker may pass it, and so may the records that you hold. Default:
    /// [`fetch_max_bytes`](Self::fetch_max_bytes), and at least 8 MiB.
    #[doc(alias = "prefetch.max.bytes", alias = "queued.max.messages.kbytes")]
    pub fn prefetch_max_bytes(mut self, bytes: usize) -> Self {
        self.optional.prefetch_bytes = Some(bytes);
        self
    }

    /// The most that one batch may decompress to. A larger one is an error. Default: 128 MiB.
    pub fn max_batch_bytes(mut self, bytes: usize) -> Self {
        self.settings.max_batch_bytes = bytes;
        self
    }

    /// Whether each batch's checksum is verified. Default: true.
    #[doc(alias = "check.crcs")]
    pub fn check_crcs(mut self, check: bool) -> Self {
        self.settings.check_crcs = check;
        self
    }

    /// The consumer's rack. A broker with a `replica.selector.class` then sends it to the nearest
    /// replica.
    #[doc(alias = "client.rack")]
    pub fn client_rack(mut self, rack: impl Into<String>) -> Self {
        self.settings.client_rack = Some(rack.into());
        self
    }

    /// Checks the settings and that the named topics exist, within the client's
    /// [API timeout](crate::ClientBuilder::api_timeout). The consumer then joins its group and
    /// fetches in the background. Dropping the future abandons the attempt.
    ///
    /// If the client [connects in the background](crate::ClientBuilder::connect_in_background), it
    /// returns at once, and `poll` reports a topic that is missing.
    pub async fn build(self) -> Result<Consumer> {
        self.build_with_hook_on(Handle::try_current().ok()).await
    }

    /// With no `runtime`, the hook for starting offsets gets a thread.
    pub(crate) async fn build_with_hook_on(mut self, runtime: Option<Handle>) -> Result<Consumer> {
        require(self.subscriptions.len() <= 1, || {
            "call only one of subscribe, subscribe_pattern, assign, assign_at and assign_topics, once"
                .to_owned()
        })?;
        self.refusals.check(Part::Consumer)?;
        let settings = self.settings.complete(&self.optional)?;
        let starts = self.starts?;
        let waits = !self.cluster.context().settings.connects_in_background;
        let consumer = Consumer::new(ConsumerHandle::new(tasks::start(self.cluster, settings)));
        if let Some(hook) = self.hook {
            external_offsets::spawn(consumer.shared.clone(), hook, runtime);
        }
        match self.subscriptions.pop() {
            Some(request) if waits => consumer.follow_from(request, starts).await?,
            Some(request) => consumer.follow_in_background(request, starts)?,
            None => {}
        }
        Ok(consumer)
    }
}

impl fmt::Debug for ConsumerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConsumerBuilder")
            .field("settings", &self.settings)
            .field("optional", &self.optional)
            .finish_non_exhaustive()
    }
}
