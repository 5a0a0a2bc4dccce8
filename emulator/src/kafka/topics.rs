//! Making, growing and deleting topics.

use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreatePartitionsResponse, CreateTopicsRequest, CreateTopicsResponse,
    DeleteRecordsRequest, DeleteRecordsResponse, DeleteTopicsRequest, DeleteTopicsResponse,
};

use super::configs::of_topic;
use super::connection::Connection;
use super::error::Role::{Controller, Leader};
use super::error::message_of;
use super::partition;
use crate::broker::kafka::Position;
use crate::broker::off_the_workers;

impl Connection {
    /// Any replication factor is taken, and means nothing.
    pub(super) fn create_topics(&mut self, request: CreateTopicsRequest) -> CreateTopicsResponse {
        let results = request.topics.iter().map(|topic| {
            let count = if topic.assignments.is_empty() {
                topic.num_partitions
            } else {
                topic.assignments.len() as i32
            };
            let configs: Vec<_> =
                topic.configs.iter().map(|it| (it.name.as_str(), it.value.as_deref())).collect();
            let created = off_the_workers(|| {
                self.broker.create_topic(&topic.name, count, &configs, request.validate_only)
            });
            let result = CreatableTopicResult::default()
                .with_name(topic.name.clone())
                .with_error_code(Controller.code_of(&created))
                .with_error_message(message_of(&created));
            let Ok(topic) = created else { return result };
            let configs = of_topic(&topic).into_iter().map(|config| {
                CreatableTopicConfigs::default()
                    .with_name(config.name)
                    .with_value(config.value)
                    .with_config_source(config.config_source)
            });
            result
                .with_num_partitions(topic.partitions as i32)
                .with_replication_factor(1)
                .with_configs(Some(configs.collect()))
        });
        CreateTopicsResponse::default().with_topics(results.collect())
    }

    pub(super) fn create_partitions(&mut self, request: CreatePartitionsRequest) -> CreatePartitionsResponse {
        let results = request.topics.into_iter().map(|topic| {
            let grown = off_the_workers(|| {
                self.broker.add_partitions(&topic.name, topic.count, request.validate_only)
            });
            CreatePartitionsTopicResult::default()
                .with_name(topic.name)
                .with_error_code(Controller.code_of(&grown))
                .with_error_message(message_of(&grown))
        });
        CreatePartitionsResponse::default().with_results(results.collect())
    }

    pub(super) fn delete_topics(&mut self, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
        let results = request.topic_names.into_iter().map(|name| {
            let deleted = off_the_workers(|| self.broker.delete_topic(&name));
            DeletableTopicResult::default()
                .with_name(Some(name))
                .with_error_code(Controller.code_of(&deleted))
                .with_error_message(message_of(&deleted))
        });
        DeleteTopicsResponse::default().with_responses(results.collect())
    }

    /// Azure is reported to succeed and delete nothing. Kafka Streams calls it to trim its own topics.
    pub(super) fn delete_records(&mut self, request: DeleteRecordsRequest) -> DeleteRecordsResponse {
        let topics = request.topics.into_iter().map(|topic| {
            let results = topic.partitions.iter().map(|asked| {
                let first = self.broker.offset_at(
                    partition(&topic.name, asked.partition_index),
                    -1,
                    false,
                    Position::Earliest,
                );
                DeleteRecordsPartitionResult::default()
                    .with_partition_index(asked.partition_index)
                    .with_error_code(Leader.code_of(&first))
                    .with_low_watermark(first.map_or(-1, |(offset, ..)| offset.0 as i64))
            });
            DeleteRecordsTopicResult::default().with_partitions(results.collect()).with_name(topic.name)
        });
        DeleteRecordsResponse::default().with_topics(topics.collect())
    }
}
