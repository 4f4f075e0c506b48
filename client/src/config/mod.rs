//! Settings that producers, consumers and the admin client share.

mod bootstrap;
mod builder;
mod properties;
mod security;

use std::time::Duration;

pub use builder::ClientBuilder;
pub use properties::Properties;
pub(crate) use properties::{Part, Refusals};

use crate::base::settings::{ClientSettings, put};

impl ClientSettings {
    /// `all` is `from` over the properties that were given before.
    fn apply(&mut self, from: &Properties, all: &Properties) {
        put(&mut self.client_id, from.parsed("client.id"));
        put(&mut self.bootstrap_timeout, from.duration("bootstrap.timeout.ms"));
        put(
            &mut self.connection_setup_timeout,
            from.duration("socket.connection.setup.timeout.ms"),
        );
        put(&mut self.connects_in_background, from.parsed("bootstrap.in.background"));
        // In each pair, Java has only the first. librdkafka gives its meaning to the second.
        let pair = |keys: [&str; 2]| {
            let is_new = keys.iter().any(|key| from.get(key).is_some());
            keys.map(|key| all.duration(key).filter(|_| is_new))
        };
        let [request, socket] = pair(["request.timeout.ms", "socket.timeout.ms"]);
        put(&mut self.request_timeout, socket.or(request));
        put(&mut self.ack_timeout, socket.map(|_| request));
        let [age, interval] = pair(["metadata.max.age.ms", "topic.metadata.refresh.interval.ms"]);
        put(&mut self.metadata_max_age, interval.or(age));
        put(&mut self.api_timeout, from.duration("default.api.timeout.ms"));
        put(&mut self.unknown_topic_timeout, from.duration("topic.metadata.propagation.max.ms"));
        put(&mut self.connections_max_idle, from.duration("connections.max.idle.ms"));
        put(&mut self.max_response_bytes, from.parsed("receive.message.max.bytes"));
        put(&mut self.allow_auto_create_topics, from.parsed("allow.auto.create.topics"));
        put(&mut self.pushes_metrics, from.parsed("enable.metrics.push"));
        for (name, backoff) in
            [("reconnect", &mut self.reconnect_backoff), ("retry", &mut self.retry_backoff)]
        {
            let initial = from.positive_duration(&format!("{name}.backoff.ms"));
            let max = from.positive_duration(&format!("{name}.backoff.max.ms"));
            // One end that is given alone takes the other with it.
            backoff.initial = initial.unwrap_or(backoff.initial.min(max.unwrap_or(Duration::MAX)));
            backoff.max = max.unwrap_or(backoff.max.max(backoff.initial));
        }
    }
}
