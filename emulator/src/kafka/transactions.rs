//! Producer ids and transactions.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, AddPartitionsToTxnRequest, AddPartitionsToTxnResponse,
    EndTxnRequest, EndTxnResponse, InitProducerIdRequest, InitProducerIdResponse, TxnOffsetCommitRequest,
    TxnOffsetCommitResponse,
};

use super::connection::Connection;
use super::error::Role::{GroupCoordinator, TransactionCoordinator};
use super::groups::caller;
use super::partition;
use crate::broker::kafka::OffsetToCommit;
use crate::model::kafka::Denial;
use crate::model::refusal::Refusal;

impl Connection {
    /// Each of these APIs learnt the code for a fenced producer in some version.
    fn transaction_code<T>(&self, outcome: &Result<T, Denial>, fenced_since: i16) -> i16 {
        match outcome {
            Err(Denial::ProducerFenced) if self.version < fenced_since => {
                ResponseError::InvalidProducerEpoch.code()
            }
            outcome => TransactionCoordinator.code_of(outcome),
        }
    }

    pub(super) async fn init_producer_id(
        &mut self,
        request: InitProducerIdRequest,
    ) -> InitProducerIdResponse {
        let was = (request.producer_id.0 >= 0).then_some((request.producer_id.0, request.producer_epoch));
        let holder = match &request.transactional_id {
            Some(id) => self.broker.take_transactional_id(id, was, request.transaction_timeout_ms).await,
            None => self.broker.new_producer().await,
        };
        let code = match (&holder, &request.transactional_id) {
            (Err(Denial::Refused(Refusal::Unauthorized(_))), None) => {
                ResponseError::ClusterAuthorizationFailed.code()
            }
            _ => self.transaction_code(&holder, 4),
        };
        let (producer, epoch) = holder.unwrap_or((-1, -1));
        InitProducerIdResponse::default()
            .with_error_code(code)
            .with_producer_id(producer.into())
            .with_producer_epoch(epoch)
    }

    pub(super) async fn add_partitions_to_txn(
        &mut self,
        request: AddPartitionsToTxnRequest,
    ) -> AddPartitionsToTxnResponse {
        let holder = (request.v3_and_below_producer_id.0, request.v3_and_below_producer_epoch);
        let (id, topics) = (&request.v3_and_below_transactional_id, &request.v3_and_below_topics);
        let named = topics
            .iter()
            .flat_map(|topic| topic.partitions.iter().map(|index| partition(&topic.name, *index)));
        let named = Vec::from_iter(named);
        let added = self.broker.add_to_transaction(id, holder, &named).await;
        let result = AddPartitionsToTxnPartitionResult::default()
            .with_partition_error_code(self.transaction_code(&added, 2));
        let results = topics.iter().map(|topic| {
            let results = topic.partitions.iter().map(|index| result.clone().with_partition_index(*index));
            AddPartitionsToTxnTopicResult::default()
                .with_name(topic.name.clone())
                .with_results_by_partition(results.collect())
        });
        AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(results.collect())
    }

    pub(super) async fn add_offsets_to_txn(
        &mut self,
        request: AddOffsetsToTxnRequest,
    ) -> AddOffsetsToTxnResponse {
        let holder = (request.producer_id.0, request.producer_epoch);
        let begun = self.broker.add_to_transaction(&request.transactional_id, holder, &[]).await;
        AddOffsetsToTxnResponse::default().with_error_code(self.transaction_code(&begun, 2))
    }

    pub(super) async fn txn_offset_commit(
        &mut self,
        request: TxnOffsetCommitRequest,
    ) -> TxnOffsetCommitResponse {
        let offsets = request.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|it| OffsetToCommit {
                of: partition(&topic.name, it.partition_index),
                offset: it.committed_offset,
                leader_epoch: it.committed_leader_epoch,
                metadata: it.committed_metadata.as_deref().unwrap_or_default(),
            })
        });
        let offsets: Vec<_> = offsets.collect();
        let producer = (request.transactional_id.as_str(), (request.producer_id.0, request.producer_epoch));
        let caller = caller(&request.member_id, &request.group_instance_id, request.generation_id);
        let outcomes =
            self.broker.commit_offsets_in_transaction(producer, &request.group_id, caller, &offsets).await;
        let mut outcomes = outcomes.into_iter();
        let topics = request.topics.iter().map(|topic| {
            let answers = topic.partitions.iter().zip(&mut outcomes).map(|(asked, outcome)| {
                TxnOffsetCommitResponsePartition::default()
                    .with_partition_index(asked.partition_index)
                    .with_error_code(GroupCoordinator.code_of(&outcome))
            });
            TxnOffsetCommitResponseTopic::default()
                .with_name(topic.name.clone())
                .with_partitions(answers.collect())
        });
        TxnOffsetCommitResponse::default().with_topics(topics.collect())
    }

    pub(super) async fn end_txn(&mut self, request: EndTxnRequest) -> EndTxnResponse {
        let holder = (request.producer_id.0, request.producer_epoch);
        let ended = self.broker.end_transaction(&request.transactional_id, holder, request.committed).await;
        EndTxnResponse::default().with_error_code(self.transaction_code(&ended, 2))
    }
}
