//! Aborted Kafka transactions. Each is listed in the index of the chunk that holds its marker.

use std::ops::Range;

use super::Log;
use crate::model::kafka::producers::Aborted;
use crate::model::position::SequenceNumber;
use crate::store::chunk::{Chunk, ChunkMeta, Headers, chunk_path, index_path};
use crate::store::error::{At, StoreError};

impl Log {
    /// The aborted transactions that reach into `range`.
    pub fn aborted(&self, range: Range<SequenceNumber>) -> Result<Vec<Aborted>, StoreError> {
        let reaches = |aborted: &&Aborted| aborted.marker >= range.start && aborted.first < range.end;
        let mut found = self.aborted_remotely(&range)?;
        found.retain(|aborted| reaches(&aborted));
        for meta in self.closed.values() {
            if meta.end.sequence > range.start && meta.aborted_from.is_some_and(|first| first < range.end) {
                found.extend(self.aborted_in(meta)?.iter().filter(reaches));
            }
        }
        found.extend(self.open.iter().flat_map(|open| &open.chunk.aborted).filter(reaches));
        Ok(found)
    }

    /// Without its index a chunk is walked, since going on without the list would show aborted events.
    fn aborted_in(&self, meta: &ChunkMeta) -> Result<Vec<Aborted>, StoreError> {
        let indexed = Chunk::read_index(&*self.store.disk, &index_path(&self.directory, meta.id));
        if let Some(chunk) = indexed.filter(|chunk| chunk.meta.bytes == meta.bytes) {
            return Ok(chunk.aborted);
        }
        let path = chunk_path(&self.directory, meta.id);
        let damaged = |position, what| StoreError::Damaged { path: path.clone(), position, what };
        let mut chunk = Chunk::read_head(&*self.store.disk, &path, meta.id)?
            .ok_or_else(|| damaged(0, "its head is cut short"))?;
        let file = self.file(&path)?;
        let mut headers = Headers::new(&*file, meta.bytes);
        while chunk.meta.bytes < meta.bytes {
            let position = chunk.meta.bytes;
            let header = headers.at(position).at(&path)?;
            chunk.push(
                &header.ok_or_else(|| damaged(position, "the record header there fails its checksum"))?,
            );
        }
        Ok(chunk.aborted)
    }
}
