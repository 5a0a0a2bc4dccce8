//! Tiered storage: its accounts and limits, which all namespaces share.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Reads a size as flags and files spell it, such as `512`, `64KiB`, `1.5GiB` or `10MB`.
pub fn parse_size(text: &str) -> Result<u64, String> {
    crate::model::tiering::parse_size(text)
        .ok_or_else(|| "expected a size such as 64KiB, 500MB or 2GiB".into())
}

/// A storage account to add.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct NewAccount {
    /// The name by which its chunks' metadata will know it.
    pub name: String,
    /// `scratch`, `dir:PATH`, an Azure Storage connection string, or `Bucket=…;AccessKeyId=…;SecretAccessKey=…`.
    pub location: String,
}

impl NewAccount {
    /// An account at `location`.
    pub fn new(name: impl Into<String>, location: impl Into<String>) -> Self {
        Self { name: name.into(), location: location.into() }
    }
}

/// Leaves out the location, which holds a key.
impl fmt::Debug for NewAccount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NewAccount").field("name", &self.name).finish_non_exhaustive()
    }
}

/// A change to a storage account. What is absent stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct AccountChange {
    /// A draining account takes no new chunks, and its own move to the others.
    pub draining: Option<bool>,
    /// Makes every request to it fail, until this is lifted or the emulator restarts.
    pub down: Option<bool>,
    /// Holds each of its answers back, until this is set to zero or the emulator restarts.
    #[serde(with = "humantime_serde")]
    #[schema(value_type = Option<String>)]
    pub delay: Option<Duration>,
}

impl AccountChange {
    /// Starts or stops draining it.
    #[must_use]
    pub fn draining(mut self, on: bool) -> Self {
        self.draining = Some(on);
        self
    }

    /// Starts or ends an outage.
    #[must_use]
    pub fn down(mut self, on: bool) -> Self {
        self.down = Some(on);
        self
    }

    /// Makes it slow.
    #[must_use]
    pub fn delay(mut self, by: Duration) -> Self {
        self.delay = Some(by);
        self
    }
}

/// The limits of tiering. In a change, what is absent stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct TierLimits {
    /// The size at which a chunk closes, and can be copied. The default is 8 MiB.
    pub chunk_bytes: Option<u64>,
    /// What the chunk files of all partitions may take together. The default is 1 GiB.
    pub local_bytes: Option<u64>,
    /// How long a chunk that has a copy keeps its local file, room or not. By default there is no such time.
    #[serde(with = "humantime_serde")]
    #[schema(value_type = Option<String>)]
    pub local_retention: Option<Duration>,
    /// The memory for remote reads. The default is 64 MiB.
    pub cache_bytes: Option<u64>,
    /// The most custom metadata that one chunk may have. The default is 128.
    pub metadata_bytes: Option<u64>,
}

impl TierLimits {
    /// Sets the size at which a chunk closes.
    #[must_use]
    pub fn chunk_bytes(mut self, bytes: u64) -> Self {
        self.chunk_bytes = Some(bytes);
        self
    }

    /// Sets what local chunk files may take.
    #[must_use]
    pub fn local_bytes(mut self, bytes: u64) -> Self {
        self.local_bytes = Some(bytes);
        self
    }

    /// These limits, with those of `other` where these have none.
    pub(crate) fn or(&self, other: &Self) -> Self {
        Self {
            chunk_bytes: self.chunk_bytes.or(other.chunk_bytes),
            local_bytes: self.local_bytes.or(other.local_bytes),
            local_retention: self.local_retention.or(other.local_retention),
            cache_bytes: self.cache_bytes.or(other.cache_bytes),
            metadata_bytes: self.metadata_bytes.or(other.metadata_bytes),
        }
    }
}

/// Tiering as it is now. It is on if there is an account.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct TierStatus {
    /// In the order in which they were added.
    pub accounts: Vec<AccountStatus>,
    /// The limits in force.
    pub limits: TierLimits,
    /// What local chunk files take.
    pub local_bytes: u64,
    /// What the cache holds.
    pub cached_bytes: u64,
    /// Closed chunks that have no copy yet.
    pub waiting_chunks: u64,
    /// How many of those some region has yet to replicate.
    pub unreplicated_chunks: u64,
    /// Whether there is nothing to copy, move, evict or delete until something changes.
    pub settled: bool,
    /// How often the storage implementation has been built in this run: at the start, each change and each failover.
    pub generation: u64,
    /// Why a copy failed, while one is still failing.
    pub problem: Option<String>,
}

/// A storage account as it is now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct AccountStatus {
    /// Its name.
    pub name: String,
    /// Where it is, without its credentials.
    pub location: String,
    /// Whether it is being emptied, or has been.
    pub draining: bool,
    /// Whether it has been taken down on purpose.
    pub down: bool,
    /// How long its answers are held back on purpose.
    #[serde(with = "humantime_serde")]
    #[schema(value_type = String)]
    pub delay: Duration,
    /// Its finished copies.
    pub chunks: u64,
    /// Their size, without their indexes.
    pub bytes: u64,
    /// Copies and deletes that have started and not finished.
    pub unsettled: u64,
    /// What it has been asked in this run.
    pub requests: RemoteRequests,
    /// Why its last request failed, if it did.
    pub problem: Option<String>,
}

/// Calls on one storage account. None is a listing or a search, since there are no such calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct RemoteRequests {
    /// Each is a write and a read to verify it.
    pub copies: u64,
    /// For events.
    pub range_fetches: u64,
    /// For the index of sequence numbers, offsets and times.
    pub position_index_fetches: u64,
    /// For the index of aborted transactions.
    pub transaction_index_fetches: u64,
    /// Of expired, moved and abandoned copies.
    pub deletes: u64,
    /// How many of all those failed.
    pub failures: u64,
}

/// What one storage account holds of a partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct RemoteShare {
    /// The account's name.
    pub account: String,
    /// How many chunks.
    pub chunks: u64,
    /// The events in them.
    pub events: u64,
    /// Their size.
    pub bytes: u64,
}

/// Where one chunk's copy is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct RemoteChunkInfo {
    /// Its partition.
    pub partition: u32,
    /// Every event in it has this sequence number or a higher one.
    pub first_sequence: u64,
    /// Its last sequence number.
    pub last_sequence: u64,
    /// Its size.
    pub bytes: u64,
    /// Whether it still has a local file too.
    pub local: bool,
    /// The name of its storage account.
    pub account: String,
    /// Its object's name there.
    pub object: String,
}
