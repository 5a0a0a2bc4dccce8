//! What can go wrong on disk. Every error names its file.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::remote::{Download, RemoteError};
use crate::model::refusal::Refusal;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{}: {error}", path.display())]
    Io { path: PathBuf, error: std::io::Error },
    #[error("{} is damaged at byte {position}: {what}", path.display())]
    Damaged { path: PathBuf, position: u64, what: &'static str },
    #[error("the catalogue in {} cannot be used: {what}", path.display())]
    Catalogue { path: PathBuf, what: String },
    #[error("the data directory {} cannot be written: {error}. Let this user write there, or choose another", path.display())]
    Unwritable { path: PathBuf, error: std::io::Error },
    #[error("the data directory {} is in use by another hubsim", .0.display())]
    InUse(PathBuf),
    #[error(
        "{} was written in format {found}, and this hubsim reads only up to format {}; use a newer hubsim",
        path.display(), super::FORMAT
    )]
    NewerFormat { path: PathBuf, found: u32 },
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
            _ => Self::Internal(error.to_string()),
        }
    }
}

pub(super) trait At<T> {
    fn at(self, path: &Path) -> Result<T, StoreError>;
}

impl<T> At<T> for std::io::Result<T> {
    fn at(self, path: &Path) -> Result<T, StoreError> {
        self.map_err(|error| StoreError::Io { path: path.into(), error })
    }
}
