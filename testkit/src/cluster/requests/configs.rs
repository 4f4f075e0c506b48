//! DescribeConfigs, for the one config that a producer asks about.

use ottla_codec::{
    ResponseError, StrBytes,
    messages::{
        DescribeConfigsRequest, DescribeConfigsResponse,
        describe_configs_response::{DescribeConfigsResourceResult, DescribeConfigsResult},
    },
};

use super::{Call, code};
use crate::cluster::state::State;

const KEY: StrBytes = StrBytes::from_static_str("max.message.bytes");
const TOPIC_RESOURCE: i8 = 2;

pub(super) fn describe(
    state: &mut State,
    call: &Call,
    request: DescribeConfigsRequest,
) -> DescribeConfigsResponse {
    let results = request.resources.into_iter().filter_map(|wanted| {
        let limit = call.topic(&wanted.resource_name, || {
            if wanted.resource_type != TOPIC_RESOURCE
                || wanted.configuration_keys != Some(vec![KEY])
            {
                return Err(ResponseError::UnsupportedVersion);
            }
            let topic = state.topics.get(&*wanted.resource_name);
            Ok(topic.ok_or(ResponseError::UnknownTopicOrPartition)?.settings.max_message_bytes)
        })?;
        let config = |limit: &usize| {
            let value = Some(limit.to_string().into());
            DescribeConfigsResourceResult::default().with_name(KEY).with_value(value)
        };
        Some(
            DescribeConfigsResult::default()
                .with_resource_type(wanted.resource_type)
                .with_resource_name(wanted.resource_name)
                .with_error_code(code(&limit))
                .with_configs(limit.iter().map(config).collect()),
        )
    });
    DescribeConfigsResponse::default().with_results(results.collect())
}
