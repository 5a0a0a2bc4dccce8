//! Every reason for which Blob Storage says no. Each text starts with Azure's, which users search for.

use super::{MAX_BLOB_BYTES, MAX_BLOCKS};
use crate::model::refusal::Refusal;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BlobRefusal {
    #[error(
        "The specified resource does not exist. There is no storage account {0}: use devstoreaccount1, or the \
         name of a namespace."
    )]
    NoAccount(String),
    #[error("The specified container does not exist.")]
    NoContainer,
    #[error("The specified container already exists.")]
    ContainerExists,
    #[error("The specified blob does not exist.")]
    NoBlob,
    #[error("The specified blob already exists.")]
    BlobExists,
    #[error("The condition specified using HTTP conditional header(s) is not met.")]
    ConditionNotMet,
    #[error("The condition specified using HTTP conditional header(s) is not met.")]
    NotModified,
    #[error("The specified resource name contains invalid characters. {0}")]
    BadName(String),
    #[error("One of the request inputs is out of range. {0}")]
    OutOfRange(String),
    #[error("The metadata specified is invalid. The key {0} is not a C# identifier.")]
    BadMetadata(String),
    #[error("The size of the specified metadata exceeds the maximum size permitted, which is 8 KiB.")]
    MetadataTooLarge,
    #[error("The range specified is invalid for the current size of the resource, which is {0} bytes.")]
    BadRange(u64),
    #[error(
        "The specified blob or block content is invalid. A blob's block ids must all have the same length."
    )]
    UnevenBlockIds,
    #[error("The specified block list is invalid. There is no block {0}.")]
    UnknownBlock(String),
    #[error("The block count exceeds the maximum permitted, which in hubsim is {MAX_BLOCKS}.")]
    TooManyBlocks,
    #[error("The request body is too large. In hubsim a blob has at most {} MiB.", MAX_BLOB_BYTES >> 20)]
    TooLarge,
    #[error("The storage account is full. In hubsim it holds at most {0}.")]
    Full(String),
    #[error("There is currently a lease on the blob and no lease ID was specified in the request.")]
    LeaseIdMissing,
    #[error("The lease ID specified did not match the lease ID for the blob.")]
    LeaseIdMismatch,
    #[error("There is currently no lease on the blob.")]
    LeaseAbsent,
    #[error("A lease ID was specified, but the lease for the blob has expired.")]
    LeaseLost,
    #[error("There is already a lease present.")]
    LeaseTaken,
    #[error("The lease ID specified did not match the lease ID for the blob.")]
    NotTheLeaseHolder,
    #[error("There is currently no lease on the blob.")]
    NoLeaseToActOn,
    #[error("The lease ID matched, but the lease is breaking, and cannot be acquired until it is broken.")]
    BreakingAcquired,
    #[error("The lease ID matched, but the lease is breaking, and cannot be changed.")]
    BreakingChanged,
    #[error("The lease ID matched, but the lease has been broken explicitly and cannot be renewed.")]
    BrokenRenewed,
    #[error("This request is not authorized to perform this operation using this {part}.")]
    NotPermitted { code: &'static str, part: &'static str },
    /// A fault, or the store.
    #[error("{0}")]
    Other(#[from] Refusal),
}
