//! What can go wrong on disk. Every error names its file.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::remote::{Download, RemoteError};
use crate::model::refusal::Refusal;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{}: {error}", path.display())]
    Io { path: PathBuf, error: Arc<std::io::Error> },
    #[error("{} is damaged at byte {position}: {what}", path.display())]
    Damaged { path: PathBuf, position: u64, what: &'static str },
    #[error("the catalogue in {} cannot be used: {what}", path.display())]
    Catalogue { path: PathBuf, what: String },
    #[error("the data directory {} cannot be written: {error}. Let this user write there, or choose another", path.display())]
    Unwritable { path: PathBuf, error: Arc<std::io::Error> },
    #[error("the data directory {} is in use by another hubsim", .0.display())]
    InUse(PathBuf),
    #[error(
        "{} was written in format {found}, and this hubsim reads only up to format {known}; use a newer hubsim",
        path.display()
    )]
    NewerFormat { path: PathBuf, found: u32, known: u32 },
    #[error("{} is not a hubsim data directory", .0.display())]
    NotData(PathBuf),
    #[error(
        "A sync of the disk failed ({0}), so what was written before it may be lost. Nothing more is stored until \
         the emulator is started again."
    )]
    SyncFailed(String),
    #[error("The emulator is stopping.")]
    Stopping,
    #[error(
        "The local size of tiered storage is used up, by events that have yet to be copied to an account."
    )]
    LocalSizeReached,
    /// Not here yet. Let go of the log, wait for this, and ask again.
    #[error("The events are being fetched from the remote tier.")]
    Fetching(Download),
    #[error(transparent)]
    Remote(#[from] RemoteError),
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        use ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        match &error {
            StoreError::Io { error: io, .. }
                if matches!(io.kind(), StorageFull | QuotaExceeded | FileTooLarge) =>
            {
                Self::DiskFull(error.to_string())
            }
            StoreError::Fetching(_) | StoreError::Remote(RemoteError::Unavailable { .. }) => {
                Self::Busy { wait_seconds: 1, why: error.to_string() }
            }
            StoreError::LocalSizeReached => Self::busy(error.to_string()),
            StoreError::Damaged { .. } => {
                Self::Damaged(format!("{error}. 'hubsim data check' says what is lost"))
            }
            _ => Self::Internal(error.to_string()),
        }
    }
}

pub(super) trait At<T> {
    fn at(self, path: &Path) -> Result<T, StoreError>;
}

impl<T> At<T> for std::io::Result<T> {
    fn at(self, path: &Path) -> Result<T, StoreError> {
        self.map_err(|error| StoreError::Io { path: path.into(), error: error.into() })
    }
}
