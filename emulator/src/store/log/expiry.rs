//! Moving a log's beginning, and letting go of the chunks before it.

use super::{Log, record_key};
use crate::model::position::Boundary;
use crate::model::time::Timestamp;
use crate::store::chunk::{ChunkMeta, chunk_path};
use crate::store::{Change, StoreError};

impl Log {
    /// Expires everything enqueued at or before `time`. Returns how far the log's beginning has moved.
    pub fn expire(&mut self, time: Timestamp) -> Result<Option<(Boundary, Boundary)>, StoreError> {
        if time < self.oldest {
            return Ok(None);
        }
        // A chunk that is remote or cannot be read expires whole.
        let whole = |meta: &ChunkMeta| (meta.start, meta.end.last.map_or(time, |last| last.enqueued));
        let (begin, oldest) = match self.remote_after(time) {
            Some(meta) => whole(meta),
            None => match self.first_after(time) {
                Ok(Some(found)) => (found.before, found.header.first.enqueued),
                Ok(None) => (self.end(), Timestamp(i64::MAX)),
                Err(error) => whole(self.damaged_after(time, error)?),
            },
        };
        self.oldest = oldest;
        Ok(self.move_begin(begin))
    }

    /// Expires everything. It is durable once the catalogue has been flushed.
    pub fn purge(&mut self) -> Result<Option<(Boundary, Boundary)>, StoreError> {
        self.finish_cut()?;
        Ok(self.move_begin(self.end()))
    }

    fn move_begin(&mut self, begin: Boundary) -> Option<(Boundary, Boundary)> {
        let before = self.record.begin;
        if begin.sequence <= before.sequence {
            return None;
        }
        let mut change = Change::default();
        change.put(record_key(self.key, "begin"), &begin);
        self.store.catalogue.note(change);
        self.record.begin = begin;
        self.free_expired();
        Some((before, begin))
    }

    /// Puts the chunks that hold only expired events in the store's trash.
    pub(super) fn free_expired(&mut self) {
        self.drop_expired_copies();
        let (begin, mut change) = (self.record.begin.sequence, Change::default());
        let spent = |meta: &ChunkMeta| meta.end.sequence <= begin && meta.bytes > meta.records_from;
        // An empty chunk takes over from a spent open one, to keep the producers' state.
        // If the disk has no room even for that, freeing it matters more.
        if self.open.as_ref().is_some_and(|open| spent(&open.chunk.meta)) && self.start_chunk().is_err() {
            self.closed.extend(self.open.take().map(|open| (open.chunk.meta.id, open.chunk.meta)));
            change.remove(record_key(self.key, "open"));
        }
        let doomed = self.closed.values().take_while(|meta| meta.end.sequence <= begin).map(|meta| meta.id);
        self.discard(&Vec::from_iter(doomed), change);
    }

    /// The files go only once `change`, and all that is noted before it, is committed.
    pub(super) fn discard(&mut self, ids: &[u64], mut change: Change) {
        if ids.is_empty() {
            return;
        }
        ids.iter().for_each(|id| change.remove(self.chunk_key(*id)));
        self.store.catalogue.note(change);
        for id in ids {
            self.closed.remove(id);
            self.store.trash.add(chunk_path(&self.directory, *id));
        }
    }
}
