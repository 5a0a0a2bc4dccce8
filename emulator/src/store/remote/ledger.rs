//! Each copy's life in the catalogue. A state is on the disk before the step that follows from it.
//!
//! Finished copies are filed under their partitions. All others are filed together, where recovery and the
//! sweep find them even after their hub has gone. Recording that a delete has finished removes the record.

use super::storage::RemoteChunk;
use crate::model::position::{Incarnation, PartitionKey};
use crate::model::tiering::CopyState;
use crate::store::{Catalogue, Change, StoreError};

const FINISHED: &str = "remote/";
const UNSETTLED: &str = "remote-unsettled/";

fn key(chunk: &RemoteChunk) -> String {
    match chunk.state {
        CopyState::CopyFinished => {
            format!("{FINISHED}{}/{}/{:010}", chunk.hub, chunk.partition, chunk.meta.id)
        }
        _ => format!("{UNSETTLED}{}", chunk.id),
    }
}

fn scan(catalogue: &Catalogue, prefix: &str) -> Result<Vec<RemoteChunk>, StoreError> {
    Ok(catalogue.scan(prefix)?.into_iter().map(|(_, chunk)| chunk).collect())
}

impl RemoteChunk {
    /// Adds the step to `change`, and returns the record as it will then be.
    pub(in crate::store) fn advance(&self, state: CopyState, change: &mut Change) -> Self {
        assert!(self.state.may_become(state), "{self:?} cannot become {state:?}");
        tracing::debug!(
            hub = self.hub.0,
            self.partition,
            chunk = self.meta.id,
            "copy {}: {state:?}",
            self.id
        );
        let next = Self { state, ..self.clone() };
        change.remove(key(self));
        if state != CopyState::DeleteFinished {
            change.put(key(&next), &next);
        }
        next
    }
}

/// In the order of the log.
pub fn of_partition(catalogue: &Catalogue, key: PartitionKey) -> Result<Vec<RemoteChunk>, StoreError> {
    scan(catalogue, &format!("{FINISHED}{}/{}/", key.hub, key.index))
}

pub fn finished(catalogue: &Catalogue) -> Result<Vec<RemoteChunk>, StoreError> {
    scan(catalogue, FINISHED)
}

/// Copies and deletes that have started and not finished.
pub fn unsettled(catalogue: &Catalogue) -> Result<Vec<RemoteChunk>, StoreError> {
    scan(catalogue, UNSETTLED)
}

pub fn doom<'a>(chunks: impl IntoIterator<Item = &'a RemoteChunk>, change: &mut Change) {
    for chunk in chunks {
        chunk.advance(CopyState::DeleteStarted, change);
    }
}

pub fn doom_hub(catalogue: &Catalogue, hub: Incarnation, change: &mut Change) -> Result<(), StoreError> {
    doom(&scan(catalogue, &format!("{FINISHED}{hub}/"))?, change);
    Ok(())
}
