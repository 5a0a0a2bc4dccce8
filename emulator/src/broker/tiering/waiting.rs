//! Waiting for the remote tier, with no lock held.

use std::sync::Arc;

use crate::api::{Attachment, JournalEvent};
use crate::broker::Namespace;
use crate::broker::reader::locate;
use crate::broker::signal::LinkSignal;
use crate::model::position::SequenceNumber;
use crate::model::refusal::Refusal;
use crate::model::resume::Start;
use crate::store::{Download, Log, StoreError};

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

/// What a reader is waiting for.
#[derive(Default)]
pub struct RemoteWait {
    download: Option<Download>,
    /// A start that lies in a remote chunk is found after the attach. Its journal entry waits with it.
    pub unplaced: Option<(Start, Box<Attachment>)>,
}

impl RemoteWait {
    pub fn is_waiting(&self) -> bool {
        self.download.as_ref().is_some_and(Download::is_pending)
    }

    /// Finds the reader's start, if the attach could not.
    pub fn place(
        &mut self,
        namespace: &Namespace,
        log: &Log,
        next: &mut SequenceNumber,
    ) -> Result<(), StoreError> {
        let Some((start, _)) = &self.unplaced else { return Ok(()) };
        *next = locate(log, *start)?;
        if let Some((_, mut attachment)) = self.unplaced.take() {
            attachment.first_sequence = next.0;
            namespace.record(JournalEvent::Attached(attachment));
        }
        Ok(())
    }

    /// Returns whether `read` has to be made again, once `signal` has been woken.
    pub fn defers(
        &mut self,
        read: Result<(), StoreError>,
        signal: &Arc<LinkSignal>,
    ) -> Result<bool, StoreError> {
        self.download = match read {
            Err(StoreError::Fetching(download)) => {
                let signal = signal.clone();
                download.when_over(move || signal.wake());
                Some(download)
            }
            read => read.map(|()| None)?,
        };
        Ok(self.download.is_some())
    }
}
