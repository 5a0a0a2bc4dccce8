//! Refusals as Kafka's error codes. What matters most in a code is whether clients try again after it.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::protocol::StrBytes;

use crate::codec::kafka::BadBatch;
use crate::model::kafka::Denial;
use crate::model::refusal::Refusal;

/// Which of its parts the broker was asked to play. Each has its own words for "not now" and "not you".
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Leader,
    GroupCoordinator,
    TransactionCoordinator,
    Controller,
}

impl Role {
    pub fn code(self, denial: &Denial) -> i16 {
        self.error(denial).code()
    }

    /// 0 for a success.
    pub fn code_of<T>(self, outcome: &Result<T, Denial>) -> i16 {
        outcome.as_ref().err().map_or(0, |denial| self.code(denial))
    }

    fn error(self, denial: &Denial) -> Code {
        match denial {
            Denial::Refused(refusal) => self.refusal(refusal),
            Denial::InvalidTopic(_) => Code::InvalidTopicException,
            Denial::InvalidPartitions(_) => Code::InvalidPartitions,
            Denial::InvalidConfig(_) => Code::InvalidConfig,
            Denial::NotInTier(_) if self == Self::Leader => Code::UnsupportedForMessageFormat,
            Denial::NotInTier(_) => Code::TransactionalIdAuthorizationFailed,
            Denial::OffsetOutOfRange { .. } => Code::OffsetOutOfRange,
            Denial::OldLeaderEpoch => Code::FencedLeaderEpoch,
            Denial::UnknownLeaderEpoch => Code::UnknownLeaderEpoch,
            Denial::InvalidGroupId => Code::InvalidGroupId,
            Denial::InvalidSessionTimeout => Code::InvalidSessionTimeout,
            Denial::InconsistentProtocol => Code::InconsistentGroupProtocol,
            Denial::MemberIdRequired(_) => Code::MemberIdRequired,
            Denial::UnknownMember => Code::UnknownMemberId,
            Denial::FencedInstance => Code::FencedInstanceId,
            Denial::IllegalGeneration => Code::IllegalGeneration,
            Denial::Rebalancing => Code::RebalanceInProgress,
            Denial::GroupFull => Code::GroupMaxSizeReached,
            Denial::GroupInUse => Code::NonEmptyGroup,
            Denial::UnknownGroup => Code::GroupIdNotFound,
            Denial::MetadataTooLarge => Code::OffsetMetadataTooLarge,
            Denial::UnstableOffset => Code::UnstableOffsetCommit,
            Denial::InvalidTransactionTimeout => Code::InvalidTransactionTimeout,
            Denial::WrongProducer => Code::InvalidProducerIdMapping,
            Denial::ProducerFenced if self == Self::TransactionCoordinator => Code::ProducerFenced,
            Denial::ProducerFenced | Denial::TransactionLapsed => Code::InvalidProducerEpoch,
            Denial::NoTransaction => Code::InvalidTxnState,
        }
    }

    fn refusal(self, refusal: &Refusal) -> Code {
        let not_now = |as_leader| match self {
            Self::Leader => as_leader,
            Self::GroupCoordinator | Self::TransactionCoordinator => Code::CoordinatorNotAvailable,
            Self::Controller => Code::RequestTimedOut,
        };
        match refusal {
            Refusal::UnknownEntity { .. } | Refusal::Unknown { .. } | Refusal::UnknownPartition { .. } => {
                Code::UnknownTopicOrPartition
            }
            Refusal::Exists { .. } => Code::TopicAlreadyExists,
            Refusal::Invalid(_) | Refusal::OverQuota(_) if self == Self::Controller => Code::InvalidConfig,
            Refusal::Invalid(_) | Refusal::OutOfRange(_) | Refusal::Conflict(_) => Code::InvalidRequest,
            Refusal::NotAllowed(_)
            | Refusal::Disabled(_)
            | Refusal::OverQuota(_)
            | Refusal::TooManyReaders { .. } => Code::PolicyViolation,
            Refusal::Unauthorized(_) => match self {
                Self::Leader | Self::Controller => Code::TopicAuthorizationFailed,
                Self::GroupCoordinator => Code::GroupAuthorizationFailed,
                Self::TransactionCoordinator => Code::TransactionalIdAuthorizationFailed,
            },
            Refusal::Malformed(_) => Code::InvalidRecord,
            Refusal::TooLarge { .. } => Code::MessageTooLarge,
            Refusal::PastTheEnd { .. } | Refusal::LegacyOffset(_) | Refusal::LostPosition { .. } => {
                Code::OffsetOutOfRange
            }
            Refusal::ProducerOutranked { .. } => Code::InvalidProducerEpoch,
            Refusal::OutOfOrder { .. } => Code::OutOfOrderSequenceNumber,
            Refusal::Busy { .. }
            | Refusal::Outranked(_)
            | Refusal::Detached(_)
            | Refusal::Disconnected(_) => not_now(Code::NotLeaderOrFollower),
            Refusal::TimedOut(_) => not_now(Code::RequestTimedOut),
            Refusal::DiskFull(_) | Refusal::Damaged(_) | Refusal::Internal(_) => {
                not_now(Code::KafkaStorageError)
            }
        }
    }
}

pub fn message_of<T>(outcome: &Result<T, Denial>) -> Option<StrBytes> {
    outcome.as_ref().err().map(|denial| super::text(denial.to_string()))
}

pub fn of_batch(bad: BadBatch) -> Code {
    match bad {
        BadBatch::Corrupt => Code::CorruptMessage,
        BadBatch::Invalid(_) => Code::InvalidRecord,
        BadBatch::UnknownCompression => Code::UnsupportedCompressionType,
        BadBatch::ExpandsTooFar => Code::MessageTooLarge,
    }
}
