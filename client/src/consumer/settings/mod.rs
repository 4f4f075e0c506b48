//! A consumer's settings, their defaults and their checks.

mod properties;
mod retry_topics;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub(crate) use self::retry_topics::RetryTopics;
use crate::base::backoff::Backoff;
use crate::base::error::Result;
use crate::base::offsets::GroupMetadata;
use crate::base::settings::{
    ClientSettings, DEFAULT_MAX_RESPONSE_BYTES, require, require_positive, require_short,
};
use crate::consumer::assignor::{Assignor, CooperativeSticky, Range};
use crate::fetch::interceptor::Interceptors;

const LEAST_PREFETCH: usize = 1 << 10;
/// Below this, a default budget would shrink fetches further than `fetch.max.bytes` asks.
const LEAST_DEFAULT_PREFETCH: usize = 8 << 20;

/// Where a partition starts if its group has no offset for it, or that offset is not in the log.
///
/// [Unless one is chosen](crate::consumer::ConsumerBuilder::auto_offset_reset), a new group starts at the end
/// and skips nothing from then on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OffsetReset {
    /// At the oldest record.
    Earliest,
    /// After the newest record, even if that skips records that are in the log. A partition that is
    /// added after the subscription began starts at its oldest record instead, so that nothing
    /// written to it is missed.
    #[default]
    Latest,
    /// At the first record that is no older than this.
    #[doc(alias = "by_duration")]
    ByDuration(Duration),
    /// Nowhere: the partition gives an error until you seek.
    None,
}

/// Which records of transactions a consumer sees. It never sees their markers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum IsolationLevel {
    /// All, also those of open and aborted transactions.
    ReadUncommitted = 0,
    /// Only those of committed transactions.
    #[default]
    ReadCommitted = 1,
}

/// How a group shares out its partitions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum GroupProtocol {
    /// One member runs an [assignor](crate::consumer::assignor) for all. Every broker offers this.
    #[default]
    Classic,
    /// The broker assigns, and moves partitions one by one (KIP-848). It needs Kafka 4.0.
    Consumer,
}

/// The settings whose defaults depend on others.
#[derive(Clone, Debug, Default)]
pub(crate) struct Optional {
    /// Those from the builder, which replace any from properties.
    pub(crate) assignors: Vec<Arc<dyn Assignor>>,
    pub(crate) heartbeat_interval: Option<Duration>,
    pub(crate) auto_commit: Option<bool>,
    pub(crate) fetch_max_bytes: Option<usize>,
    pub(crate) prefetch_bytes: Option<usize>,
}

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) group_id: Option<Arc<str>>,
    pub(crate) instance_id: Option<Arc<str>>,
    pub(crate) protocol: GroupProtocol,
    pub(crate) assignors: Vec<Arc<dyn Assignor>>,
    pub(crate) remote_assignor: Option<String>,
    pub(crate) session_timeout: Duration,
    pub(crate) heartbeat_interval: Duration,
    pub(crate) max_poll_interval: Duration,
    pub(crate) max_poll_records: usize,
    pub(crate) max_unacknowledged_records: usize,
    pub(crate) drain_timeout: Duration,
    pub(crate) auto_commit: bool,
    pub(crate) auto_commit_interval: Duration,
    pub(crate) auto_offset_store: bool,
    pub(crate) auto_offset_reset: Option<OffsetReset>,
    pub(crate) isolation_level: IsolationLevel,
    pub(crate) fetch_min_bytes: usize,
    pub(crate) fetch_max_wait: Duration,
    pub(crate) fetch_max_bytes: usize,
    pub(crate) max_partition_fetch_bytes: usize,
    pub(crate) prefetch_bytes: usize,
    pub(crate) max_batch_bytes: usize,
    pub(crate) check_crcs: bool,
    pub(crate) client_rack: Option<String>,
    pub(crate) stop_at_end: bool,
    pub(crate) partition_eof: bool,
    /// A hook gives the partitions' starting offsets.
    pub(crate) has_external_offsets: bool,
    pub(crate) interceptors: Interceptors,
    /// Set when a handler with a retry policy starts.
    pub(crate) retry_topics: OnceLock<RetryTopics>,
    pub(crate) allow_missing_topics: bool,
    // These are the client's.
    pub(crate) request_timeout: Duration,
    pub(crate) api_timeout: Duration,
    pub(crate) metadata_max_age: Duration,
    pub(crate) retry_backoff: Backoff,
    max_response_bytes: usize,
}

impl Settings {
    pub(crate) fn new(client: &ClientSettings) -> Self {
        let second = Duration::from_secs(1);
        Self {
            group_id: None,
            instance_id: None,
            protocol: GroupProtocol::default(),
            assignors: Vec::new(),
            remote_assignor: None,
            session_timeout: 45 * second,
            heartbeat_interval: 3 * second,
            max_poll_interval: 300 * second,
            max_poll_records: 500,
            max_unacknowledged_records: 10_000,
            drain_timeout: 20 * second,
            auto_commit: false,
            auto_commit_interval: 5 * second,
            auto_offset_store: true,
            auto_offset_reset: None,
            isolation_level: IsolationLevel::default(),
            fetch_min_bytes: 1,
            fetch_max_wait: second / 2,
            fetch_max_bytes: (client.max_response_bytes / 2).clamp(1, 50 << 20),
            max_partition_fetch_bytes: 1 << 20,
            prefetch_bytes: 0,
            max_batch_bytes: 128 << 20,
            check_crcs: true,
            client_rack: None,
            stop_at_end: false,
            partition_eof: false,
            has_external_offsets: false,
            interceptors: Interceptors::default(),
            retry_topics: OnceLock::new(),
            allow_missing_topics: false,
            request_timeout: client.request_timeout,
            api_timeout: client.api_timeout,
            metadata_max_age: client.metadata_max_age,
            retry_backoff: client.retry_backoff,
            max_response_bytes: client.max_response_bytes,
        }
    }

    /// Fills in the defaults that depend on other settings, and checks the whole.
    pub(crate) fn complete(mut self, given: &Optional) -> Result<Self> {
        if !given.assignors.is_empty() {
            self.assignors.clone_from(&given.assignors);
        }
        self.check_protocol(given)?;
        if self.assignors.is_empty() {
            self.assignors = vec![Arc::new(Range), Arc::new(CooperativeSticky)];
        }
        // The poll interval is the rebalance timeout too. A member that hears of each rebalance only
        // after that is evicted from each, for ever.
        let heartbeat =
            self.heartbeat_interval.min(self.session_timeout.min(self.max_poll_interval) / 3);
        let is_classic = self.protocol == GroupProtocol::Classic;
        self.heartbeat_interval =
            given.heartbeat_interval.filter(|_| is_classic).unwrap_or(heartbeat);
        self.auto_commit = given.auto_commit.unwrap_or(self.group_id.is_some());
        self.fetch_max_bytes = given.fetch_max_bytes.unwrap_or(self.fetch_max_bytes);
        if self.max_response_bytes == DEFAULT_MAX_RESPONSE_BYTES
            && self.fetch_max_bytes >= self.max_response_bytes
        {
            // It is a limit, so smaller fetches keep to it.
            self.fetch_max_bytes = self.max_response_bytes / 2;
        }
        let prefetch = self.fetch_max_bytes.max(LEAST_DEFAULT_PREFETCH);
        self.prefetch_bytes = given.prefetch_bytes.unwrap_or(prefetch);
        self.check_names()?;
        self.check_times()?;
        self.check_sizes()?;
        Ok(self)
    }

    /// That of a member before it joins. The group's id is empty if there is no group.
    pub(crate) fn first_identity(&self) -> GroupMetadata {
        GroupMetadata {
            group_id: self.group_id.clone().unwrap_or_default(),
            generation: -1,
            member_id: "".into(),
            instance_id: self.instance_id.clone(),
            auto_commit: self.auto_commit,
        }
    }

    /// The defaults with one change, for unit tests.
    #[cfg(test)]
    pub(crate) fn with(change: impl FnOnce(&mut Self)) -> Arc<Self> {
        let mut settings = Self::new(&ClientSettings::default());
        settings.group_id = Some("g".into());
        settings = settings.complete(&Optional::default()).unwrap();
        change(&mut settings);
        Arc::new(settings)
    }

    /// Whether a member keeps its partitions while a classic group rebalances.
    pub(crate) fn is_cooperative(&self) -> bool {
        self.assignors.iter().all(|assignor| assignor.is_cooperative())
    }

    /// How long a record of this topic waits, if that is a retry topic.
    pub(crate) fn retry_delay(&self, topic: &str) -> Option<Duration> {
        self.retry_topics.get()?.delays.get(topic).copied()
    }

    /// How long a revocation waits for a stream's records.
    pub(crate) fn revocation_drain(&self) -> Duration {
        self.drain_timeout.min(self.max_poll_interval / 2)
    }

    /// A silent coordinator is given up while there is time left to find the next.
    pub(crate) fn heartbeat_timeout(&self) -> Duration {
        self.request_timeout.min(self.session_timeout / 3)
    }

    fn check_protocol(&mut self, given: &Optional) -> Result<()> {
        if self.protocol == GroupProtocol::Classic {
            if self.remote_assignor.take().is_some() {
                tracing::warn!(
                    "group.remote.assignor has no effect without group.protocol=consumer"
                );
            }
            return Ok(());
        }
        if given.heartbeat_interval.is_some() {
            tracing::warn!(
                "heartbeat.interval.ms has no effect with group.protocol=consumer: the broker's \
                 group.consumer.heartbeat.interval.ms decides"
            );
        }
        require(self.assignors.is_empty(), || {
            "partition.assignment.strategy cannot be set with group.protocol=consumer: name one \
             of the broker's group.consumer.assignors in group.remote.assignor"
                .to_owned()
        })
    }

    fn check_names(&self) -> Result<()> {
        let names = [
            ("group.id", self.group_id.as_deref()),
            ("group.instance.id", self.instance_id.as_deref()),
            ("group.remote.assignor", self.remote_assignor.as_deref()),
            ("client.rack", self.client_rack.as_deref()),
        ];
        let assignors = self.assignors.iter().map(|it| ("an assignor's name", Some(it.name())));
        for (name, value) in names.into_iter().chain(assignors) {
            let Some(value) = value else { continue };
            require(!value.trim().is_empty(), || format!("{name} is empty"))?;
            require_short(name, value)?;
        }
        for (at, assignor) in self.assignors.iter().enumerate() {
            require(self.assignors[..at].iter().all(|it| it.name() != assignor.name()), || {
                format!("partition.assignment.strategy names {:?} twice", assignor.name())
            })?;
        }
        [
            ("enable.auto.commit", self.auto_commit),
            ("group.instance.id", self.instance_id.is_some()),
        ]
        .into_iter()
        .try_for_each(|(name, is_set)| {
            require(!is_set || self.group_id.is_some(), || format!("{name} needs a group.id"))
        })
    }

    fn check_times(&self) -> Result<()> {
        let (heartbeat, session) = (self.heartbeat_interval, self.session_timeout);
        require_positive("session.timeout.ms", session)?;
        require_positive("heartbeat.interval.ms", heartbeat)?;
        require_positive("max.poll.interval.ms", self.max_poll_interval)?;
        require_positive("auto.commit.interval.ms", self.auto_commit_interval)?;
        require_positive("fetch.max.wait.ms", self.fetch_max_wait)?;
        require(heartbeat < session, || {
            format!(
                "heartbeat.interval.ms ({heartbeat:?}) must be below session.timeout.ms \
                 ({session:?})"
            )
        })?;
        if heartbeat > session / 3 {
            tracing::warn!(
                "heartbeat.interval.ms ({heartbeat:?}) is above a third of session.timeout.ms \
                 ({session:?}), so one late heartbeat can cost this member its partitions"
            );
        }
        Ok(())
    }

    fn check_sizes(&self) -> Result<()> {
        const MOST: usize = i32::MAX as usize;
        for (name, value) in [
            ("max.poll.records", self.max_poll_records),
            ("max_unacknowledged_records", self.max_unacknowledged_records),
            ("fetch.min.bytes", self.fetch_min_bytes),
            ("fetch.max.bytes", self.fetch_max_bytes),
            ("max.partition.fetch.bytes", self.max_partition_fetch_bytes),
            ("max_batch_bytes", self.max_batch_bytes),
        ] {
            require((1..=MOST).contains(&value), || format!("{name} must be from 1 to {MOST}"))?;
        }
        require(self.prefetch_bytes >= LEAST_PREFETCH, || {
            format!("prefetch.max.bytes must be at least {LEAST_PREFETCH}")
        })?;
        let (least, most, reply) =
            (self.fetch_min_bytes, self.fetch_max_bytes, self.max_response_bytes);
        require(least <= most, || {
            format!("fetch.min.bytes ({least}) is above fetch.max.bytes ({most})")
        })?;
        require(most < reply, || {
            format!("fetch.max.bytes ({most}) must be below receive.message.max.bytes ({reply})")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn complete(change: impl FnOnce(&mut Settings, &mut Optional)) -> Result<Settings> {
        let (mut settings, mut given) = (Settings::new(&Default::default()), Optional::default());
        change(&mut settings, &mut given);
        settings.complete(&given)
    }

    #[track_caller]
    fn assert_names(name: &str, change: impl FnOnce(&mut Settings, &mut Optional)) {
        let text = complete(change).unwrap_err().to_string();
        assert!(text.contains(name), "{text}");
    }

    #[test]
    fn dependent_defaults_follow_what_is_set() {
        let plain = complete(|_, _| {}).unwrap();
        assert_eq!((plain.prefetch_bytes, plain.auto_commit), (50 << 20, false));
        assert!(!plain.is_cooperative());
        let tuned = complete(|settings, given| {
            settings.group_id = Some("g".into());
            settings.session_timeout = Duration::from_secs(6);
            given.fetch_max_bytes = Some(100 << 20);
        });
        let tuned = tuned.unwrap();
        assert_eq!((tuned.prefetch_bytes, tuned.auto_commit), (100 << 20, true));
        assert_eq!(tuned.heartbeat_interval, Duration::from_secs(2));
        let hasty = complete(|settings, _| settings.max_poll_interval = Duration::from_secs(3));
        assert_eq!(hasty.unwrap().heartbeat_interval, Duration::from_secs(1));
    }

    #[test]
    fn conflicts_name_their_settings() {
        let minute = Some(Duration::from_secs(60));
        assert_names("session.timeout.ms", |_, given| given.heartbeat_interval = minute);
        assert_names("group.id", |_, given| given.auto_commit = Some(true));
        assert_names("group.id", |it, _| it.instance_id = Some("a".into()));
        assert_names("group.id is empty", |it, _| it.group_id = Some("".into()));
        assert_names("max.poll.records", |it, _| it.max_poll_records = 0);
        assert_names("fetch.max.bytes", |it, _| it.fetch_min_bytes = 1 << 30);
        assert_names("receive.message.max.bytes", |it, _| it.max_response_bytes = 1 << 20);
        assert_names("twice", |it, _| it.assignors = vec![Arc::new(Range), Arc::new(Range)]);
        assert_names("group.consumer.assignors", |it, _| {
            it.protocol = GroupProtocol::Consumer;
            it.assignors.push(Arc::new(Range));
        });
    }
}
