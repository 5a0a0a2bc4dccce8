//! The settings of topics and of the broker.

use std::collections::BTreeMap;

use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult,
};
use kafka_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, DescribeConfigsRequest, DescribeConfigsResponse,
    IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse, alter_configs_response,
};

use super::connection::Connection;
use super::error::Role::Controller;
use super::error::message_of;
use super::metadata::Spellings;
use super::{BROKER, text};
use crate::broker::kafka::Topic;
use crate::broker::off_the_workers;
use crate::model::kafka::Denial;
use crate::model::kafka::topic::{CLEANUP_POLICY, FOR_EVER, RETENTION, TIMESTAMP_TYPE};
use crate::model::names::DEFAULT_PARTITIONS;
use crate::model::refusal::Refusal;

const TOPIC_RESOURCE: i8 = 2;
const BROKER_RESOURCE: i8 = 4;
const SET_ON_TOPIC: i8 = 1;
const DEFAULT: i8 = 5;
const SET: i8 = 0;
const DELETE: i8 = 1;

fn config(name: &str, value: impl ToString, source: i8) -> DescribeConfigsResourceResult {
    DescribeConfigsResourceResult::default()
        .with_name(text(name))
        .with_value(Some(text(value.to_string())))
        .with_config_source(source)
        .with_documentation(None)
}

pub fn of_topic(topic: &Topic) -> Vec<DescribeConfigsResourceResult> {
    let retention = if topic.retention >= FOR_EVER { -1 } else { topic.retention.as_millis() as i64 };
    let standing = [
        config(CLEANUP_POLICY, "delete", DEFAULT),
        config(RETENTION, retention, SET_ON_TOPIC),
        config(TIMESTAMP_TYPE, "LogAppendTime", DEFAULT),
        config("max.message.bytes", topic.max_batch_bytes, DEFAULT),
        config("min.insync.replicas", 1, DEFAULT),
        config("retention.bytes", -1, DEFAULT),
    ];
    let set = topic.settings.iter().map(|(name, value)| config(name, value, SET_ON_TOPIC));
    let by_name: BTreeMap<_, _> =
        standing.into_iter().chain(set).map(|config| (config.name.clone(), config)).collect();
    by_name.into_values().collect()
}

/// Those that tools look for before they make a topic or offer to delete one.
fn of_broker() -> Vec<DescribeConfigsResourceResult> {
    let configs = [
        config("broker.id", BROKER, DEFAULT),
        config("default.replication.factor", 1, DEFAULT),
        config("delete.topic.enable", true, DEFAULT),
        config("log.cleanup.policy", "delete", DEFAULT),
        config("num.partitions", DEFAULT_PARTITIONS, DEFAULT),
    ];
    configs.map(|config| config.with_read_only(true)).into()
}

fn invalid(why: &str) -> Denial {
    Refusal::Conflict(why.into()).into()
}

impl Connection {
    pub(super) fn describe_configs(&mut self, request: DescribeConfigsRequest) -> DescribeConfigsResponse {
        let mut seen = BTreeMap::<i8, Spellings>::new();
        let resources = request.resources.into_iter();
        let results = resources
            .filter(|it| seen.entry(it.resource_type).or_default().is_new(&it.resource_name))
            .map(|asked| {
                let configs = match asked.resource_type {
                    TOPIC_RESOURCE => {
                        self.broker.topic(&asked.resource_name, false).map(|topic| of_topic(&topic))
                    }
                    BROKER_RESOURCE => Ok(of_broker()),
                    _ => Err(invalid("Only topics and the broker have settings.")),
                };
                let keys = asked.configuration_keys.unwrap_or_default();
                let wanted =
                    configs.iter().flatten().filter(|config| keys.is_empty() || keys.contains(&config.name));
                DescribeConfigsResult::default()
                    .with_error_code(Controller.code_of(&configs))
                    .with_error_message(message_of(&configs))
                    .with_resource_type(asked.resource_type)
                    .with_resource_name(asked.resource_name)
                    .with_configs(wanted.cloned().collect())
            });
        DescribeConfigsResponse::default().with_results(results.collect())
    }

    /// The older way to change settings: those that it leaves out are reset.
    pub(super) fn replace_configs(&mut self, request: AlterConfigsRequest) -> AlterConfigsResponse {
        let results = request.resources.iter().map(|asked| {
            let configs: Vec<_> =
                asked.configs.iter().map(|it| (it.name.as_str(), it.value.as_deref())).collect();
            let replaced = match asked.resource_type {
                TOPIC_RESOURCE => off_the_workers(|| {
                    self.broker.reconfigure_topic(&asked.resource_name, &configs, request.validate_only)
                }),
                _ => Err(invalid("Only a topic's settings can be changed.")),
            };
            alter_configs_response::AlterConfigsResourceResponse::default()
                .with_error_code(Controller.code_of(&replaced))
                .with_error_message(message_of(&replaced))
                .with_resource_type(asked.resource_type)
                .with_resource_name(asked.resource_name.clone())
        });
        AlterConfigsResponse::default().with_responses(results.collect())
    }

    pub(super) fn alter_configs(
        &mut self,
        request: IncrementalAlterConfigsRequest,
    ) -> IncrementalAlterConfigsResponse {
        let results = request.resources.iter().map(|asked| {
            let changes =
                asked.configs.iter().map(|change| match (asked.resource_type, change.config_operation) {
                    (TOPIC_RESOURCE, SET) => Ok((change.name.as_str(), change.value.as_deref())),
                    (TOPIC_RESOURCE, DELETE) => Ok((change.name.as_str(), None)),
                    _ => Err(invalid("Only a topic's settings can be changed, and only by SET and DELETE.")),
                });
            let changed = changes.collect::<Result<Vec<_>, _>>().and_then(|changes| {
                off_the_workers(|| {
                    self.broker.configure_topic(&asked.resource_name, &changes, request.validate_only)
                })
            });
            AlterConfigsResourceResponse::default()
                .with_error_code(Controller.code_of(&changed))
                .with_error_message(message_of(&changed))
                .with_resource_type(asked.resource_type)
                .with_resource_name(asked.resource_name.clone())
        });
        IncrementalAlterConfigsResponse::default().with_responses(results.collect())
    }
}
