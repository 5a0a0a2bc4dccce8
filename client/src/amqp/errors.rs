//! Finds the service's own error inside each of `fe2o3-amqp`'s. Without one, the connection was lost.

use fe2o3_amqp::connection::{ConnectionStopReason, OpenError};
use fe2o3_amqp::link::{
    DetachError, LinkStateError, ReceiverAttachError, RecvError, SendError, SenderAttachError,
    SessionStopReason,
};
use fe2o3_amqp::session::BeginError;
use fe2o3_amqp::types::definitions::{self, ErrorCondition};
use fe2o3_amqp::types::messaging::Outcome;
use fe2o3_amqp::types::primitives::Symbol;

use crate::{Error, ErrorKind, Result};

// Functions and not `From` impls, which would make the AMQP library part of our public surface.

pub(super) fn lost(detail: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Connection, format!("the connection or link was lost: {detail}"))
}

fn remote(error: definitions::Error) -> Error {
    let condition = match &error.condition {
        ErrorCondition::AmqpError(condition) => Symbol::from(condition),
        ErrorCondition::ConnectionError(condition) => Symbol::from(condition),
        ErrorCondition::SessionError(condition) => Symbol::from(condition),
        ErrorCondition::LinkError(condition) => Symbol::from(condition),
        ErrorCondition::Custom(condition) => condition.clone(),
    };
    Error::from_condition(condition.as_str(), error.description.as_deref().unwrap_or("the service refused"))
}

fn connection_stopped(reason: ConnectionStopReason) -> Error {
    match reason {
        ConnectionStopReason::RemoteClosedWithError(error) => remote(error),
        _ => Error::new(ErrorKind::Connection, "the connection was lost"),
    }
}

fn session_stopped(reason: SessionStopReason) -> Error {
    match reason {
        SessionStopReason::RemoteEndedWithError(error) => remote(error),
        SessionStopReason::ConnectionStopped(reason) => connection_stopped(reason),
        _ => lost("its session ended"),
    }
}

fn link_state(error: LinkStateError) -> Error {
    match error {
        LinkStateError::RemoteDetachedWithError(error) | LinkStateError::RemoteClosedWithError(error) => {
            remote(error)
        }
        LinkStateError::SessionStopped(reason) => session_stopped(reason),
        other => lost(other),
    }
}

fn detach(error: DetachError) -> Error {
    match error {
        DetachError::RemoteDetachedWithError(error) | DetachError::RemoteClosedWithError(error) => {
            remote(error)
        }
        DetachError::SessionStopped(reason) => session_stopped(reason),
        other => lost(other),
    }
}

pub(super) fn open(error: OpenError) -> Error {
    match error {
        OpenError::RemoteClosedWithError(error) => remote(error),
        OpenError::ProtocolHeaderMismatch(_) => Error::protocol(
            "the server does not speak AMQP 1.0 here; check the port, and whether it wants TLS",
        ),
        other => lost(other),
    }
}

pub(super) fn begin(error: BeginError) -> Error {
    match error {
        BeginError::RemoteEndedWithError(error) => remote(error),
        BeginError::ConnectionStopped(reason) => connection_stopped(reason),
        other => lost(other),
    }
}

pub(super) fn attach_sender(error: SenderAttachError) -> Error {
    match error {
        SenderAttachError::RemoteClosedWithError(error) => remote(error),
        SenderAttachError::SessionStopped(reason) => session_stopped(reason),
        other => lost(other),
    }
}

pub(super) fn attach_receiver(error: ReceiverAttachError) -> Error {
    match error {
        ReceiverAttachError::RemoteClosedWithError(error) => remote(error),
        ReceiverAttachError::SessionStopped(reason) => session_stopped(reason),
        other => lost(other),
    }
}

pub(super) fn send(error: SendError) -> Error {
    match error {
        SendError::LinkStateError(error) => link_state(error),
        SendError::Detached(error) => detach(error),
        SendError::MessageSizeExceeded(over) => Error::new(
            ErrorKind::TooLarge,
            format!("a send of {} bytes is over the hub's limit of {}", over.size, over.max_size),
        ),
        other => lost(other),
    }
}

pub(super) fn receive(error: RecvError) -> Error {
    match error {
        RecvError::LinkStateError(error) => link_state(error),
        RecvError::MessageDecode(error) => {
            Error::protocol(format!("cannot decode a message: {}", error.source))
        }
        other => lost(other),
    }
}

pub(super) fn outcome(outcome: Result<Outcome, SendError>) -> Result<()> {
    match outcome.map_err(send)? {
        Outcome::Accepted(_) => Ok(()),
        Outcome::Rejected(rejected) => Err(rejected.error.map_or_else(not_taken, remote)),
        _ => Err(not_taken()),
    }
}

fn not_taken() -> Error {
    Error::new(ErrorKind::Service, "the service did not take the message, and gave no reason")
}
