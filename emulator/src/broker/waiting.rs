//! Waiting for the disk or the remote tier, with no lock held and no other connection held up.

use tokio::runtime::{Handle, RuntimeFlavor};

use crate::model::refusal::Refusal;
use crate::store::{Download, StoreError};

/// Runs work that waits for the disk, or grows with the number of partitions. An async worker first hands its
/// other connections to another thread.
pub fn off_the_workers<T>(work: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}

/// Why a question about a log has no answer.
pub enum Stall {
    Refused(Refusal),
    /// Let go of every lock, wait for this, and ask again.
    Fetching(Download),
}

impl From<Refusal> for Stall {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<StoreError> for Stall {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Fetching(download) => Self::Fetching(download),
            other => Self::Refused(other.into()),
        }
    }
}

/// No question needs more than a few pieces, unless failovers keep emptying the cache.
const MAX_DOWNLOADS: usize = 32;

/// Asks until the answer no longer waits for the remote tier.
pub async fn across_tiers<T>(mut ask: impl FnMut() -> Result<T, Stall>) -> Result<T, Refusal> {
    // Held, so that all that the question needs is in the cache at once.
    let mut fetched = Vec::new();
    loop {
        let download = match ask() {
            Ok(answer) => return Ok(answer),
            Err(Stall::Refused(refusal)) => return Err(refusal),
            Err(Stall::Fetching(download)) if fetched.len() < MAX_DOWNLOADS => download,
            Err(Stall::Fetching(download)) => return Err(StoreError::Fetching(download).into()),
        };
        download.over().await;
        fetched.push(download);
    }
}
