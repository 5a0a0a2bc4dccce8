//! What the log asks of any remote storage, and what the catalogue keeps about a chunk that is there.

use std::fmt;
use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::model::position::{Incarnation, PartitionKey};
use crate::model::tiering::CopyState;
use crate::store::chunk::ChunkMeta;

/// Names one attempt to copy a chunk. It is random, so that emulators can share an account.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CopyId(pub u64);

impl fmt::Display for CopyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// Bytes that only the storage which returned them can read. Empty if it returned none.
pub type CustomMetadata = Vec<u8>;

/// The catalogue's record of one copy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RemoteChunk {
    pub id: CopyId,
    pub hub: Incarnation,
    pub partition: u32,
    pub meta: ChunkMeta,
    pub state: CopyState,
    pub position_index_checksum: u32,
    /// `None` if the chunk has no such index, so that none is asked for.
    pub transaction_index_checksum: Option<u32>,
    pub custom: CustomMetadata,
    /// The data directory that made it. No other deletes the object, since a copy of a directory has its records.
    #[serde(default)]
    pub owner: u64,
}

impl RemoteChunk {
    pub fn key(&self) -> PartitionKey {
        PartitionKey { hub: self.hub, index: self.partition }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum IndexKind {
    /// From sequence numbers, offsets and times to positions.
    Position,
    Transaction,
}

/// Everything that is copied.
#[derive(Clone)]
pub struct ChunkData {
    pub chunk: Bytes,
    pub position_index: Bytes,
    pub transaction_index: Option<Bytes>,
}

/// Where a copy is, for people.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub account: String,
    pub object: String,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "object '{}' in the storage account '{}'", self.object, self.account)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RemoteError {
    /// Worth trying again.
    #[error("The storage account '{account}' is not available: {why}")]
    Unavailable { account: String, why: String },
    #[error("No storage account can take a chunk now: each is draining or has just failed.")]
    NoAccount,
    #[error("The {0} is missing.")]
    Missing(Box<Address>),
    #[error("The {0} is damaged: {1}.")]
    Damaged(Box<Address>, &'static str),
    #[error("A copy was undone, since its custom metadata takes {size} bytes and the limit is {limit}.")]
    MetadataTooLarge { size: usize, limit: u64 },
}

/// Each call gets the custom metadata that the storage last returned for the chunk, as `custom`.
#[async_trait]
pub trait RemoteStorage: Send + Sync {
    /// Decides where a chunk will go, without any request. The answer is stored before the copy starts, so that
    /// one which a crash interrupts can be deleted without a search.
    fn place(&self) -> Result<CustomMetadata, RemoteError> {
        Ok(CustomMetadata::new())
    }

    /// Returns once the copy has been verified.
    async fn copy(
        &self,
        chunk: &RemoteChunk,
        custom: &[u8],
        data: ChunkData,
    ) -> Result<CustomMetadata, RemoteError>;

    /// Exactly `range` of the chunk's file.
    async fn fetch(
        &self,
        chunk: &RemoteChunk,
        custom: &[u8],
        range: Range<u64>,
    ) -> Result<Bytes, RemoteError>;

    async fn fetch_index(
        &self,
        chunk: &RemoteChunk,
        custom: &[u8],
        kind: IndexKind,
    ) -> Result<Bytes, RemoteError>;

    /// Removes a whole or a partial copy, and succeeds if there is none.
    async fn delete(&self, chunk: &RemoteChunk, custom: &[u8]) -> Result<(), RemoteError>;

    fn address(&self, chunk: &RemoteChunk, custom: &[u8]) -> Address;
}
