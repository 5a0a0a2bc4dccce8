//! The rules that only Kafka has. Where Azure documents none, they are Apache Kafka's.

pub mod address;
pub mod features;
pub mod group;
pub mod offsets;
pub mod producers;
mod subscription;
pub mod topic;
pub mod transaction;
pub mod uncopied;

use super::refusal::Refusal;

/// A refusal, or one of the answers by which Kafka steers its own clients and no other protocol has a word for.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("{0}")]
    InvalidTopic(String),
    #[error("{0}")]
    InvalidPartitions(String),
    #[error("{0}")]
    InvalidConfig(String),
    #[error("{0}")]
    NotInTier(&'static str),
    #[error("The offset {offset} is before the first that is kept, {first}.")]
    OffsetOutOfRange { offset: i64, first: u64 },
    #[error("The leader epoch is from before the last promotion.")]
    OldLeaderEpoch,
    #[error("The leader epoch is newer than any that there has been.")]
    UnknownLeaderEpoch,
    #[error("A group id has 1 to {} bytes.", group::MAX_ID_BYTES)]
    InvalidGroupId,
    #[error("session.timeout.ms must be from 6000 to 300000.")]
    InvalidSessionTimeout,
    #[error("The member has no protocol in common with the group.")]
    InconsistentProtocol,
    #[error("The member must join again with the id {0}.")]
    MemberIdRequired(String),
    #[error("The group has no such member.")]
    UnknownMember,
    #[error("Another member has joined with the same group.instance.id.")]
    FencedInstance,
    #[error("The group has moved on to another generation.")]
    IllegalGeneration,
    #[error("The group is rebalancing.")]
    Rebalancing,
    #[error("A group has at most {} members.", group::MAX_MEMBERS)]
    GroupFull,
    #[error("The group has members.")]
    GroupInUse,
    #[error("There is no such group.")]
    UnknownGroup,
    #[error("An offset's metadata has at most {} bytes.", offsets::MAX_METADATA_BYTES)]
    MetadataTooLarge,
    #[error("An open transaction has an offset for this partition.")]
    UnstableOffset,
    #[error("transaction.timeout.ms must be from 1 to 900000.")]
    InvalidTransactionTimeout,
    #[error("The producer id does not belong to the transactional id.")]
    WrongProducer,
    #[error("A newer producer has the transactional id.")]
    ProducerFenced,
    #[error("The transaction was aborted, by its time limit or by a forced failover.")]
    TransactionLapsed,
    #[error("The producer has no open transaction that allows this.")]
    NoTransaction,
}
