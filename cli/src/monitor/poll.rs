//! The task that watches one cluster.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use ottla::admin::{Admin, GroupLag, OffsetSpec};
use ottla::{Client, ErrorKind, TopicPartition};
use tokio::time::{Instant, MissedTickBehavior};

use super::clock::Now;
use super::group::Group;
use super::incident::Incidents;
use super::log::log;
use super::probes::Prober;
use super::state::Cluster;
use super::webhook::Webhook;
use crate::lag::groups_with_offsets;
use crate::text::span;

/// Polls for ever, whatever the cluster does.
pub(super) async fn run(cluster: Arc<Cluster>, webhook: Option<Webhook>) -> anyhow::Result<()> {
    let (name, interval) = (&cluster.settings.name, cluster.settings.interval);
    let timeout = interval.clamp(Duration::from_secs(3), Duration::from_secs(10));
    let prober = Prober::new(&cluster.settings);
    let mut poller = Poller { cluster: &cluster, timeout, connected: None, prober };
    let mut incidents = webhook.map(|webhook| (Incidents::new(name, webhook.policy), webhook));
    let mut ticks = tokio::time::interval(interval);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let result = {
            let patience = interval + 2 * timeout;
            let mut cycle = pin!(poller.cycle());
            match tokio::time::timeout(patience, &mut cycle).await {
                Ok(result) => result,
                // It may yet end well, but until then what we show is too old to trust.
                Err(_) => {
                    fail(&cluster, format!("a poll is taking over {}", span(patience)));
                    cycle.await
                }
            }
        };
        if let Err(error) = result {
            fail(&cluster, error.to_string());
        }
        if let Some((incidents, webhook)) = &mut incidents {
            let events = incidents.review(&cluster.state.read(), Now::read());
            events.into_iter().for_each(|event| webhook.send(event));
        }
    }
}

fn fail(cluster: &Cluster, reason: String) {
    let mut state = cluster.state.write();
    state.groups.values_mut().for_each(|group| group.fail(reason.clone()));
    if state.error.replace(reason.clone()).is_none() {
        log(format_args!("cluster {:?} is UNKNOWN: {reason}", cluster.settings.name));
    }
}

struct Poller<'a> {
    cluster: &'a Cluster,
    timeout: Duration,
    connected: Option<(Client, Admin)>,
    prober: Prober,
}

impl Poller<'_> {
    async fn cycle(&mut self) -> ottla::Result<()> {
        let Cluster { settings, state } = self.cluster;
        let (client, admin) = self.connect().await?;
        let started = Instant::now();
        let mut ids = match groups_with_offsets(&admin).await {
            // One coordinator that is offline must not hide the groups of the others.
            Err(error)
                if error.topic() == Some(ottla::consumer_offsets::TOPIC)
                    && !state.read().groups.is_empty() =>
            {
                Vec::new()
            }
            listed => listed?,
        };
        // Only "not found" ends a group.
        ids.extend(state.read().groups.keys().cloned());
        ids.retain(|id| settings.watches(id));
        ids.sort();
        ids.dedup();
        let results = admin.group_lags(&ids).await;
        let (sampled, lags) = (Now::read(), Vec::from_iter(ids.into_iter().zip(results)));
        let ((), topics) = tokio::join!(
            self.prober.probe(self.cluster, &admin, &lags, sampled),
            end_offsets(&admin, &lags)
        );

        let mut state = state.write();
        state.topics = topics?;
        for (id, lag) in lags {
            if lag.as_ref().is_err_and(|error| error.kind() == ErrorKind::UnknownGroup) {
                state.groups.remove(&id);
                continue;
            }
            let new = |id: &String| Group::new(settings.thresholds(id));
            let group = state.groups.entry(id).or_insert_with_key(new);
            match lag {
                Ok(lag) => group.update(&lag, self.prober.logs(), sampled),
                Err(error) => group.fail(error.to_string()),
            }
        }
        state.received_bytes = client.metrics().bytes_received();
        let earlier = state.polled.replace((Now::read(), started.elapsed()));
        if state.error.take().is_some() || earlier.is_none() {
            let groups = crate::text::counted(state.groups.len() as u64, "group");
            log(format_args!("cluster {:?} is up, with {groups}", settings.name));
        }
        Ok(())
    }

    async fn connect(&mut self) -> ottla::Result<(Client, Admin)> {
        if let Some(connected) = &self.connected {
            return Ok(connected.clone());
        }
        let builder = (Client::builder().client_id("ottla-monitor"))
            .bootstrap_timeout(self.timeout)
            .request_timeout(self.timeout * 2 / 3)
            .api_timeout(self.timeout)
            .properties(&self.cluster.settings.properties)
            .connect_in_background(false);
        let (client, name) = (builder.build().await?, self.cluster.settings.name.clone());
        let report = move |warning| log(format_args!("cluster {name:?}: {warning}"));
        crate::unreachable::watch(client.clone(), report);
        Ok(self.connected.insert((client.clone(), client.admin())).clone())
    }
}

/// The end of every partition. Only those that no group reads have still to be asked for.
async fn end_offsets(
    admin: &Admin,
    lags: &[(String, ottla::Result<GroupLag>)],
) -> ottla::Result<BTreeMap<String, Vec<Option<i64>>>> {
    let mut ends = BTreeMap::new();
    for place in lags.iter().flat_map(|(_, lag)| lag).flat_map(GroupLag::partitions) {
        ends.insert(place.topic_partition().clone(), place.end_offset());
    }
    let topics = admin.list_topics().await?;
    let mut unread = Vec::new();
    for topic in &topics {
        let name: Arc<str> = topic.name().into();
        for partition in topic.partitions().iter().filter(|it| it.leader().is_some()) {
            let id = TopicPartition::new(name.clone(), partition.partition());
            if !ends.contains_key(&id) {
                unread.push((id, OffsetSpec::Latest));
            }
        }
    }
    let listed = admin.list_offsets(unread.clone()).await;
    ends.extend(
        unread.into_iter().zip(listed).map(|((id, _), end)| (id, end.ok().map(|it| it.offset()))),
    );
    let ends_by_index = topics.iter().map(|topic| {
        let end = |index| *ends.get(&TopicPartition::new(topic.name(), index))?;
        (topic.name().to_owned(), (0..topic.partitions().len() as i32).map(end).collect())
    });
    Ok(ends_by_index.collect())
}
