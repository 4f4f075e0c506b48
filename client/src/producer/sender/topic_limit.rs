//! Asking a broker for a topic's `max.message.bytes`, after it has refused a batch.

use ottla_codec::StrBytes;
use ottla_codec::messages::DescribeConfigsRequest;
use ottla_codec::messages::describe_configs_request::DescribeConfigsResource;
use tracing::info;

use super::{Done, Sender};
use crate::base::error::{Error, ErrorKind, Result, check_code};
use crate::net::{Connection, wire_string};
use crate::producer::state::{QueueId, TopicLimit};

const KEY: &str = "max.message.bytes";
const TOPIC_RESOURCE: i8 = 2;

impl Sender {
    pub(super) fn ask_limit(&mut self, broker: i32, queue_id: QueueId) {
        let Some(connection) = self.connections.get(&broker).cloned() else {
            return self.dispatch.handle_limit(queue_id, TopicLimit::Unanswered);
        };
        let topic = self.queue(queue_id).partition.topic.clone();
        self.start(async move {
            let limit = describe(&connection, &topic).await;
            match &limit {
                Ok(limit) => info!(?topic, limit, "a batch was too large, so they keep to {KEY}"),
                Err(error) => info!(?topic, %error, "a batch was too large, and {KEY} is unknown"),
            }
            let answer = match limit {
                Ok(limit) => TopicLimit::Is(limit),
                Err(error)
                    if matches!(error.kind(), ErrorKind::Connection | ErrorKind::Timeout) =>
                {
                    TopicLimit::Unanswered
                }
                Err(_) => TopicLimit::Withheld,
            };
            Done::TopicLimit(queue_id, answer)
        });
    }
}

async fn describe(connection: &Connection, topic: &str) -> Result<usize> {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(TOPIC_RESOURCE)
        .with_resource_name(wire_string(topic))
        .with_configuration_keys(Some(vec![StrBytes::from_static_str(KEY)]));
    let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
    let reply = connection.call(connection.context().settings.request_timeout, |_| request).await?;
    for result in &reply.results {
        check_code(result.error_code, result.error_message.as_deref())?;
    }
    let mut configs = reply.results.iter().flat_map(|result| &result.configs);
    let value = configs.find(|config| &*config.name == KEY).and_then(|it| it.value.as_ref());
    let limit = value.and_then(|value| value.parse().ok());
    limit.ok_or_else(|| Error::new(ErrorKind::Protocol, "the reply has no such number"))
}
