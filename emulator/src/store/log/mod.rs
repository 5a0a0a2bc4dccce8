//! One partition's events: appending, expiring and cutting. Its owner serialises all calls.

mod aborted;
mod read;
#[cfg(test)]
mod tests;
mod tiered;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::IoSlice;
use std::path::PathBuf;
use std::sync::Arc;

pub use read::{ReadPlace, Records};

use super::chunk::{Chunk, ChunkMeta, chunk_path, index_path};
use super::error::{At, StoreError};
use super::files::write_at;
use super::recovery::Recovery;
use super::{Batch, Change, Header, RemoteChunk, Store, Synced, unless_missing};
use crate::model::position::{Boundary, Incarnation, PartitionKey, Segment, Stamp};
use crate::model::producers::Producers;
use crate::model::promotion::Cut;
use crate::model::segments::SegmentHistory;
use crate::model::time::Timestamp;

/// What the catalogue holds for a partition, under two keys: retention moves `begin` all the time, and the
/// history grows with every failover.
struct PartitionRecord {
    begin: Boundary,
    history: SegmentHistory,
}

impl PartitionRecord {
    fn load(store: &Store, key: PartitionKey) -> Result<Self, StoreError> {
        let (begin, history) = (begin_key(key), history_key(key));
        Ok(Self { begin: store.catalogue.require(&begin)?, history: store.catalogue.require(&history)? })
    }

    fn save(&self, key: PartitionKey, change: &mut Change) {
        change.put(begin_key(key), &self.begin);
        change.put(history_key(key), &self.history);
    }

    fn after(&self, cut: &Cut) -> Self {
        let mut history = self.history.clone();
        history.open(cut.start);
        Self { begin: self.begin.earlier(cut.at), history }
    }
}

pub(super) fn catalogue_prefixes(hub: Incarnation) -> [String; 2] {
    [format!("partition/{hub}/"), format!("chunk/{hub}/")]
}

fn begin_key(key: PartitionKey) -> String {
    format!("partition/{}/{}/begin", key.hub, key.index)
}

fn history_key(key: PartitionKey) -> String {
    format!("partition/{}/{}/history", key.hub, key.index)
}

fn chunks_prefix(key: PartitionKey) -> String {
    format!("chunk/{}/{}/", key.hub, key.index)
}

struct OpenChunk {
    chunk: Chunk,
    path: PathBuf,
}

pub struct Log {
    store: Arc<Store>,
    key: PartitionKey,
    directory: PathBuf,
    record: PartitionRecord,
    /// The chunks in the remote tier, oldest first. The newest of them may be in `closed` too.
    copies: Vec<Arc<RemoteChunk>>,
    closed: BTreeMap<u64, ChunkMeta>,
    open: Option<OpenChunk>,
    /// Chunk ids are not reused while this process runs, so a reader's place never points into a stranger.
    next_chunk: u64,
    /// Nothing retained is older than this, which spares retention a lookup.
    oldest: Timestamp,
    /// Set while a cut that is in the catalogue has not reached the files. Nothing is read or written till then.
    uncut: bool,
    prefix: Vec<u8>,
}

impl Log {
    /// Adds a new partition to `change`. Once that is committed, open it.
    pub fn plan_new(key: PartitionKey, segment: Segment, change: &mut Change) {
        PartitionRecord { begin: Boundary::default(), history: SegmentHistory::new(segment) }
            .save(key, change);
    }

    pub fn open(store: &Arc<Store>, key: PartitionKey) -> Result<Self, StoreError> {
        let chunks = store.catalogue.scan::<ChunkMeta>(&chunks_prefix(key))?;
        let mut log = Self {
            store: store.clone(),
            key,
            directory: store.partition_path(key),
            record: PartitionRecord::load(store, key)?,
            closed: chunks.into_iter().map(|(_, meta)| (meta.id, meta)).collect(),
            copies: Vec::new(),
            open: None,
            next_chunk: 0,
            oldest: Timestamp(i64::MIN),
            uncut: true,
            prefix: Vec::new(),
        };
        log.finish_cut()?;
        log.recover_copies()?;
        log.try_to_free();
        Ok(log)
    }

    fn recovery(&self) -> Recovery<'_> {
        Recovery { store: &self.store, directory: &self.directory, history: &self.record.history }
    }

    fn chunk_key(&self, id: u64) -> String {
        format!("{}{id:010}", chunks_prefix(self.key))
    }

    fn chunks(&self) -> impl DoubleEndedIterator<Item = &ChunkMeta> {
        self.closed.values().chain(self.open.as_ref().map(|open| &open.chunk.meta))
    }

    pub fn key(&self) -> PartitionKey {
        self.key
    }

    pub fn history(&self) -> &SegmentHistory {
        &self.record.history
    }

    pub fn begin(&self) -> Boundary {
        self.record.begin
    }

    pub fn end(&self) -> Boundary {
        self.chunks()
            .next_back()
            .map_or_else(|| self.tiered_until(), |last| last.end)
            .later(self.record.begin)
    }

    pub fn stored_bytes(&self) -> u64 {
        self.chunks().map(|chunk| chunk.bytes).sum()
    }

    pub fn producers(&self) -> &Producers {
        static NONE: std::sync::LazyLock<Producers> = std::sync::LazyLock::new(Producers::default);
        self.open.as_ref().map_or(&NONE, |open| &open.chunk.producers)
    }

    /// Stores a batch whole or not at all. Once this returns it survives a killed process; it survives a power
    /// loss once the ticket, which comes only under `fsync`, has resolved.
    pub fn append(
        &mut self,
        batch: &Batch<'_>,
        now: Timestamp,
    ) -> Result<(Header, Option<Synced>), StoreError> {
        self.finish_cut()?;
        self.store.catalogue.require_reserve()?;
        let end = self.end();
        let first = Stamp {
            segment: self.history().current().segment,
            sequence: self.history().next_sequence(&end),
            offset: end.offset,
            enqueued: end.last.map_or(now, |last| now.max(last.enqueued)),
        };
        // The head is not counted, since with many producers it can be longer than a small chunk.
        let has_room = |OpenChunk { chunk: Chunk { meta, .. }, .. }: &OpenChunk| {
            meta.bytes - meta.records_from < self.store.remote.chunk_bytes() && meta.end == end
        };
        if !self.open.as_ref().is_some_and(has_room) {
            self.start_chunk()?;
        }
        let header = batch.frame(first, end.events_before, &mut self.prefix);
        let OpenChunk { chunk, path } = self.open.as_mut().expect("a chunk was just started");
        let file = self.store.files.get(path).at(path)?;
        if let Err(error) =
            write_at(&file, chunk.meta.bytes, &mut [IoSlice::new(&self.prefix), IoSlice::new(batch.bytes)])
        {
            let _ = file.set_len(chunk.meta.bytes);
            return Err(error).at(path);
        }
        chunk.push(&header);
        self.oldest = self.oldest.min(first.enqueued);
        if self.prefix.capacity() > 16 << 10 {
            self.prefix = Vec::new();
        }
        Ok((header, self.store.syncer.as_ref().map(|syncer| syncer.request(file))))
    }

    /// Under `fsync`, a ticket for everything that has been appended. A chunk is synced as it closes.
    pub fn sync(&self) -> Result<Option<Synced>, StoreError> {
        let Some((syncer, open)) = self.store.syncer.as_ref().zip(self.open.as_ref()) else {
            return Ok(None);
        };
        Ok(Some(syncer.request(self.store.files.get(&open.path).at(&open.path)?)))
    }

    fn start_chunk(&mut self) -> Result<(), StoreError> {
        self.write_index()?;
        std::fs::create_dir_all(&self.directory).at(&self.directory)?;
        // An index outlives a chunk that the user has moved away, and must not describe the next of that id.
        let stale = index_path(&self.directory, self.next_chunk);
        unless_missing(std::fs::remove_file(&stale)).at(&stale)?;
        let path = chunk_path(&self.directory, self.next_chunk);
        let segment = self.history().current().segment;
        let chunk = Chunk::create(&path, self.next_chunk, self.end(), segment, self.producers().clone())?;
        self.next_chunk += 1;
        if let Some(full) = self.open.replace(OpenChunk { chunk, path: path.clone() }) {
            let meta = full.chunk.meta;
            self.closed.insert(meta.id, meta);
            let mut change = Change::default();
            change.put(self.chunk_key(meta.id), &meta);
            self.store.catalogue.note(change)?;
            self.store.remote.work.notify_one();
        }
        // The new file, and each directory between it and the data directory.
        let durable = path.ancestors().take(if self.store.syncer.is_some() && cfg!(unix) { 5 } else { 0 });
        durable.into_iter().try_for_each(|path| File::open(path).and_then(|file| file.sync_all()).at(path))
    }

    /// Saves what is known of the open chunk, so that the next start need not walk it.
    pub fn write_index(&self) -> Result<(), StoreError> {
        let Some(OpenChunk { chunk, path }) = self.open.as_ref().filter(|_| !self.uncut) else {
            return Ok(());
        };
        if self.store.syncer.is_some() {
            self.store.files.get(path).and_then(|file| file.sync_data()).at(path)?;
        }
        chunk.write_index(&index_path(&self.directory, chunk.meta.id))
    }

    /// Expires everything enqueued at or before `time`. Returns how far the log's beginning has moved.
    pub fn expire(&mut self, time: Timestamp) -> Result<Option<(Boundary, Boundary)>, StoreError> {
        if time < self.oldest {
            return Ok(None);
        }
        // A remote chunk expires whole, so that retention fetches nothing.
        if let Some((start, last)) = self.remote_after(time).map(|meta| (meta.start, meta.end.last)) {
            let moved = self.move_begin(start)?;
            self.oldest = last.map_or(time, |last| last.enqueued);
            return Ok(moved);
        }
        let kept = self.first_after(time)?;
        let moved = self.move_begin(kept.map_or(self.end(), |found| found.before))?;
        self.oldest = kept.map_or(Timestamp(i64::MAX), |found| found.header.first.enqueued);
        Ok(moved)
    }

    /// Expires everything. It is durable once the catalogue has been flushed.
    pub fn purge(&mut self) -> Result<Option<(Boundary, Boundary)>, StoreError> {
        self.finish_cut()?;
        self.move_begin(self.end())
    }

    fn move_begin(&mut self, begin: Boundary) -> Result<Option<(Boundary, Boundary)>, StoreError> {
        let before = self.record.begin;
        if begin.sequence <= before.sequence {
            return Ok(None);
        }
        let mut change = Change::default();
        change.put(begin_key(self.key), &begin);
        self.store.catalogue.note(change)?;
        self.record.begin = begin;
        self.try_to_free();
        Ok(Some((before, begin)))
    }

    /// A failure undoes nothing, and is reported by the upkeep's next call of [`Self::free_expired`].
    fn try_to_free(&mut self) {
        let _ = self.free_expired();
    }

    /// Removes the chunks that hold only expired events.
    pub fn free_expired(&mut self) -> Result<(), StoreError> {
        self.drop_expired_copies()?;
        let begin = self.record.begin.sequence;
        let spent = |meta: &ChunkMeta| meta.end.sequence <= begin && meta.bytes > meta.records_from;
        // An empty chunk takes over from a spent open one, to keep the producers' state.
        // If the disk has no room even for that, freeing it matters more.
        if self.open.as_ref().is_some_and(|open| spent(&open.chunk.meta)) && self.start_chunk().is_err() {
            let emptied = self.open.take_if(|open| spent(&open.chunk.meta));
            self.closed.extend(emptied.map(|open| (open.chunk.meta.id, open.chunk.meta)));
        }
        let doomed: Vec<u64> =
            self.closed.values().take_while(|meta| meta.end.sequence <= begin).map(|meta| meta.id).collect();
        if doomed.is_empty() {
            return Ok(());
        }
        let mut change = Change::default();
        doomed.iter().for_each(|id| change.remove(self.chunk_key(*id)));
        self.store.catalogue.commit_to_free(change)?;
        for id in doomed {
            self.closed.remove(&id);
            self.recovery().remove(id)?;
        }
        Ok(())
    }

    /// Adds a new segment, and the cut that comes with it, to `change`. Once that is committed, call [`Self::cut`].
    pub fn plan_cut(&self, cut: &Cut, change: &mut Change) {
        self.record.after(cut).save(self.key, change);
        if !cut.start.lost().is_empty() {
            let reopened = self.closed.values().filter(|meta| meta.end.sequence >= cut.at.sequence);
            reopened.for_each(|meta| change.remove(self.chunk_key(meta.id)));
        }
    }

    pub fn cut(&mut self, cut: &Cut) -> Result<(), StoreError> {
        self.record = self.record.after(cut);
        if !cut.start.lost().is_empty() {
            self.closed.retain(|_, meta| meta.end.sequence < cut.at.sequence);
            (self.open, self.uncut) = (None, true);
        }
        self.finish_cut()
    }

    /// Makes the files agree with the segment history. This is all that start-up has to do, too. Until it has
    /// succeeded, [`Self::end`] is too low, and nothing may be worked out from it.
    pub fn finish_cut(&mut self) -> Result<(), StoreError> {
        if !self.uncut {
            return Ok(());
        }
        let mut closed = self.closed.clone();
        let open = self.recovery().run(&mut closed)?;
        let mut change = Change::default();
        for meta in closed.values().filter(|meta| !self.closed.contains_key(&meta.id)) {
            change.put(self.chunk_key(meta.id), meta);
        }
        self.store.catalogue.note(change)?;
        self.closed = closed;
        self.open = open.map(|chunk| OpenChunk { path: chunk_path(&self.directory, chunk.meta.id), chunk });
        let unused = self.chunks().next_back().map_or(0, |last| last.id + 1);
        self.next_chunk = self.next_chunk.max(unused);
        self.uncut = false;
        Ok(())
    }
}
