//! What a processor calls, and what it tells the error handler.

use std::fmt;

use crate::{Error, PartitionContext, ReceivedEvent};

/// Any error that a handler returns.
pub type HandlerError = Box<dyn std::error::Error + Send + Sync>;

/// The user's side of a [`Processor`](crate::Processor). Implement the methods with `async fn`.
///
/// Partitions run concurrently. For any one partition the calls come in order, one at a time.
pub trait EventHandler: Send + Sync + 'static {
    /// Handles one event, or up to a [batch](crate::ProcessorBuilder::batch) of them; never none.
    ///
    /// After an error or a panic the partition is closed, and opened again from its checkpoint.
    fn events(
        &self,
        partition: &PartitionContext,
        events: Vec<ReceivedEvent>,
    ) -> impl Future<Output = Result<(), HandlerError>> + Send;

    /// The partition's link is open, and events will follow.
    fn opened(&self, partition: &PartitionContext) -> impl Future<Output = ()> + Send {
        let _ = partition;
        async {}
    }

    /// No more events follow until the partition is opened again. It is still possible to checkpoint.
    fn closed(&self, partition: &PartitionContext, reason: CloseReason) -> impl Future<Output = ()> + Send {
        let _ = (partition, reason);
        async {}
    }

    /// Something failed, or reading moved to a safe position. The processor carries on by itself.
    /// This must not block. By default it logs a warning.
    fn error(&self, error: &ProcessorError) {
        tracing::warn!("{error}");
    }
}

/// Why a partition was closed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum CloseReason {
    /// The processor is stopping.
    Shutdown,
    /// Another instance has the partition now.
    OwnershipLost,
    /// Receiving or the handler failed. The partition will be opened again.
    Failed,
}

/// What a processor was doing when it met an error.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Operation {
    /// Reading the hub's partition ids.
    ReadHubProperties,
    /// Listing who owns what.
    ListOwnership,
    /// Claiming, renewing or releasing a partition.
    ClaimOwnership,
    /// Listing checkpoints, or parsing one partition's.
    ListCheckpoints,
    /// Receiving from a partition.
    Receive,
    /// Running the handler.
    Handle,
    /// Writing a checkpoint.
    WriteCheckpoint,
}

/// A report to [`EventHandler::error`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProcessorError {
    /// What the processor was doing.
    pub operation: Operation,
    /// `None` when the error concerns the processor as a whole.
    pub partition_id: Option<String>,
    /// What went wrong.
    pub error: Error,
}

impl fmt::Display for ProcessorError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(id) = &self.partition_id {
            write!(f, "partition {id}: ")?;
        }
        let doing = match self.operation {
            Operation::ReadHubProperties => "reading the hub's properties",
            Operation::ListOwnership => "listing ownership",
            Operation::ClaimOwnership => "claiming ownership",
            Operation::ListCheckpoints => "reading checkpoints",
            Operation::Receive => "receiving",
            Operation::Handle => "handling events",
            Operation::WriteCheckpoint => "writing a checkpoint",
        };
        write!(f, "while {doing}: {}", self.error)
    }
}

impl std::error::Error for ProcessorError {}
