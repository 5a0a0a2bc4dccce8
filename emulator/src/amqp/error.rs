//! Refusals and protocol violations, as AMQP errors.

use crate::codec::encode::Out;
use crate::codec::value::Malformed;
use crate::model::refusal::Refusal;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AmqpError {
    pub condition: &'static str,
    pub description: String,
}

impl AmqpError {
    pub fn new(condition: &'static str, description: impl Into<String>) -> Self {
        Self { condition, description: description.into() }
    }

    pub fn decode(description: &str) -> Self {
        Self::new("amqp:decode-error", format!("A frame could not be decoded: {description}."))
    }

    pub fn not_allowed(description: impl Into<String>) -> Self {
        Self::new("amqp:not-allowed", description)
    }

    pub fn over_limit(what: &str, limit: usize) -> Self {
        Self::new("amqp:resource-limit-exceeded", format!("A connection may have at most {limit} {what}."))
    }

    /// Lends `write` the error with all three of its fields, or a null.
    pub fn encoded<T>(error: Option<&Self>, write: impl FnOnce(Out<'_>) -> T) -> T {
        let Some(Self { condition, description }) = error else { return write(Out::Null) };
        write(Out::Described(
            0x1D,
            &Out::List(&[Out::Symbol(condition), Out::String(description), Out::Null]),
        ))
    }
}

impl From<Malformed> for AmqpError {
    fn from(malformed: Malformed) -> Self {
        Self::decode(malformed.0)
    }
}

impl From<&Refusal> for AmqpError {
    fn from(refusal: &Refusal) -> Self {
        Self::new(status_and_condition(refusal).1, refusal.to_string())
    }
}

/// The status is for `$cbs` and `$management` replies.
pub fn status_and_condition(refusal: &Refusal) -> (i32, &'static str) {
    match refusal {
        Refusal::UnknownEntity { .. } | Refusal::Unknown { .. } => (404, "amqp:not-found"),
        Refusal::UnknownPartition { .. } | Refusal::OutOfRange(_) => {
            (400, "com.microsoft:argument-out-of-range")
        }
        Refusal::Exists { .. } => (409, "com.microsoft:entity-already-exists"),
        Refusal::Invalid(_) | Refusal::PastTheEnd { .. } => (400, "com.microsoft:argument-error"),
        Refusal::Conflict(_) | Refusal::NotAllowed(_) => (400, "amqp:not-allowed"),
        Refusal::Unauthorized(_) => (401, "amqp:unauthorized-access"),
        Refusal::Malformed(_) => (400, "amqp:decode-error"),
        Refusal::TooLarge { .. } => (403, "amqp:link:message-size-exceeded"),
        Refusal::LegacyOffset(_) | Refusal::LostPosition { .. } => {
            (400, "com.microsoft:georeplication:invalid-offset")
        }
        Refusal::Outranked(_) => (410, "amqp:link:stolen"),
        Refusal::TooManyReaders { .. } | Refusal::OverQuota(_) | Refusal::DiskFull(_) => {
            (403, "amqp:resource-limit-exceeded")
        }
        Refusal::ProducerOutranked { .. } => (410, "com.microsoft:producer-epoch-stolen"),
        Refusal::OutOfOrder { .. } => (400, "com.microsoft:out-of-order-sequence"),
        Refusal::Busy { .. } => (503, "com.microsoft:server-busy"),
        Refusal::Detached(_) => (503, "amqp:link:detach-forced"),
        Refusal::Disconnected(_) => (503, "amqp:connection:forced"),
        Refusal::Disabled(_) => (403, "com.microsoft:entity-disabled"),
        Refusal::TimedOut(_) => (408, "com.microsoft:timeout"),
        Refusal::Damaged(_) => (500, "amqp:not-allowed"),
        Refusal::Internal(_) => (500, "amqp:internal-error"),
    }
}
