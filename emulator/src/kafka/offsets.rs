//! Committed offsets.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse, OffsetDeleteRequest, OffsetDeleteResponse, OffsetFetchRequest,
    OffsetFetchResponse, TopicName,
};

use super::connection::Connection;
use super::error::Role::GroupCoordinator;
use super::groups::caller;
use super::{partition, text};
use crate::broker::kafka::OffsetToCommit;
use crate::model::kafka::Denial;

/// Version 8 moved the same fields into structs of other names.
fn as_before_version_8(topic: OffsetFetchResponseTopics) -> OffsetFetchResponseTopic {
    let partitions = topic.partitions.into_iter().map(|partition| {
        OffsetFetchResponsePartition::default()
            .with_partition_index(partition.partition_index)
            .with_committed_offset(partition.committed_offset)
            .with_committed_leader_epoch(partition.committed_leader_epoch)
            .with_metadata(partition.metadata)
            .with_error_code(partition.error_code)
    });
    OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
}

impl Connection {
    pub(super) async fn offset_commit(&mut self, request: OffsetCommitRequest) -> OffsetCommitResponse {
        let offsets = request.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|it| OffsetToCommit {
                of: partition(&topic.name, it.partition_index),
                offset: it.committed_offset,
                leader_epoch: it.committed_leader_epoch,
                metadata: it.committed_metadata.as_deref().unwrap_or_default(),
            })
        });
        let offsets: Vec<_> = offsets.collect();
        let caller =
            caller(&request.member_id, &request.group_instance_id, request.generation_id_or_member_epoch);
        let mut outcomes = self.broker.commit_offsets(&request.group_id, caller, &offsets).await.into_iter();
        let topics = request.topics.iter().map(|topic| {
            let answers = topic.partitions.iter().zip(&mut outcomes).map(|(asked, outcome)| {
                OffsetCommitResponsePartition::default()
                    .with_partition_index(asked.partition_index)
                    .with_error_code(GroupCoordinator.code_of(&outcome))
            });
            OffsetCommitResponseTopic::default()
                .with_name(topic.name.clone())
                .with_partitions(answers.collect())
        });
        OffsetCommitResponse::default().with_topics(topics.collect())
    }

    pub(super) fn offset_fetch(&mut self, request: OffsetFetchRequest) -> OffsetFetchResponse {
        if self.version < 8 {
            let asked = request
                .topics
                .map(|topics| topics.into_iter().map(|it| (it.name, it.partition_indexes)).collect());
            let group = self.offsets_of(&request.group_id, asked, request.require_stable);
            return OffsetFetchResponse::default()
                .with_error_code(if self.version >= 2 { group.error_code } else { 0 })
                .with_topics(group.topics.into_iter().map(as_before_version_8).collect());
        }
        let mut seen = std::collections::BTreeSet::new();
        let groups =
            request.groups.into_iter().filter(|group| seen.insert(group.group_id.clone())).map(|group| {
                let asked = group
                    .topics
                    .map(|topics| topics.into_iter().map(|it| (it.name, it.partition_indexes)).collect());
                self.offsets_of(&group.group_id, asked, request.require_stable).with_group_id(group.group_id)
            });
        OffsetFetchResponse::default().with_groups(groups.collect())
    }

    /// With nothing `asked`, all that the group has.
    fn offsets_of(
        &mut self,
        group: &str,
        asked: Option<Vec<(TopicName, Vec<i32>)>>,
        stable: bool,
    ) -> OffsetFetchResponseGroup {
        let asked = asked.map(Ok).unwrap_or_else(|| {
            let held = self.broker.committed_partitions(group)?;
            Ok(held.into_iter().map(|(topic, indexes)| (text(topic).into(), indexes)).collect())
        });
        let mut response =
            OffsetFetchResponseGroup::default().with_error_code(GroupCoordinator.code_of(&asked));
        for (topic, indexes) in asked.unwrap_or_default() {
            let answers = indexes.into_iter().map(|index| {
                let committed = self.broker.committed(group, partition(&topic, index), stable);
                let code = GroupCoordinator.code_of(&committed);
                // Clients expect trouble with the coordinator to be told of the group as a whole.
                if matches!(committed, Err(Denial::Refused(_) | Denial::InvalidGroupId)) {
                    response.error_code = code;
                }
                let answer = OffsetFetchResponsePartitions::default()
                    .with_partition_index(index)
                    .with_error_code(code);
                match committed {
                    Ok(Some(committed)) => answer
                        .with_committed_offset(committed.offset)
                        .with_committed_leader_epoch(committed.leader_epoch)
                        .with_metadata(Some(text(committed.metadata))),
                    Ok(None) | Err(_) => answer.with_committed_offset(-1),
                }
            });
            let answers = answers.collect();
            response
                .topics
                .push(OffsetFetchResponseTopics::default().with_partitions(answers).with_name(topic));
        }
        response
    }

    pub(super) async fn offset_delete(&mut self, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
        let mut topics = Vec::new();
        for topic in request.topics {
            let mut answers = Vec::new();
            for of in topic
                .partitions
                .iter()
                .map(|asked| partition(&topic.name, asked.partition_index))
                .collect::<Vec<_>>()
            {
                let code = match self.broker.delete_offset(&request.group_id, of).await {
                    Err(Denial::GroupInUse) => ResponseError::GroupSubscribedToTopic.code(),
                    deleted => GroupCoordinator.code_of(&deleted),
                };
                answers.push(
                    OffsetDeleteResponsePartition::default()
                        .with_partition_index(of.index)
                        .with_error_code(code),
                );
            }
            topics.push(OffsetDeleteResponseTopic::default().with_partitions(answers).with_name(topic.name));
        }
        OffsetDeleteResponse::default().with_topics(topics)
    }
}
