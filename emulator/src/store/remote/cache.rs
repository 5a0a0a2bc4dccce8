//! Pieces of remote chunks in memory. Asking for one never waits: it is here, or it is on its way.
//!
//! A piece that someone holds is never evicted, so a reader gets on however small the cache is. The cache
//! therefore takes its limit or one block for each reader, whichever is more. Read-ahead stays within the limit.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::index::{self, PositionIndex};
use super::storage::{CopyId, IndexKind, RemoteChunk, RemoteError, RemoteStorage};
use crate::model::kafka::producers::Aborted;
use crate::store::StoreError;

/// Long enough for all who waited to hear of a failure. Whoever asks later starts a new request.
const FAILURE_KEPT: Duration = Duration::from_secs(1);
/// What an entry takes besides its piece.
const ENTRY_BYTES: u64 = 512;
/// For indexes, on top of the limit for blocks.
const INDEX_BYTES: u64 = 8 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    Index(IndexKind),
    Block(Range<u64>),
}

enum Piece {
    Positions(PositionIndex),
    Aborted(Vec<Aborted>),
    /// Whole records that have passed their checksums.
    Block(Bytes),
}

type Waiter = Box<dyn FnOnce() + Send>;

struct Slot {
    outcome: OnceLock<Result<Piece, (Instant, RemoteError)>>,
    waiters: Mutex<Vec<Waiter>>,
    weight: u64,
}

/// A piece that has arrived, or will. Holding this keeps it in the cache.
#[derive(Clone)]
pub struct Download(Arc<Slot>);

impl fmt::Debug for Download {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Download").field("pending", &self.is_pending()).finish()
    }
}

impl Download {
    pub fn is_pending(&self) -> bool {
        self.0.outcome.get().is_none()
    }

    /// Calls `wake` once it has arrived or failed, which may be now. Asking the log again tells which.
    pub fn when_over(&self, wake: impl FnOnce() + Send + 'static) {
        let mut waiters = self.0.waiters.lock();
        if self.is_pending() {
            return waiters.push(Box::new(wake));
        }
        drop(waiters);
        wake();
    }

    pub async fn over(&self) {
        let (tell, told) = tokio::sync::oneshot::channel();
        self.when_over(move || tell.send(()).unwrap_or_default());
        let _ = told.await;
    }

    fn finish(self, outcome: Result<Piece, RemoteError>) {
        let _ = self.0.outcome.set(outcome.map_err(|error| (Instant::now(), error)));
        let waiters = std::mem::take(&mut *self.0.waiters.lock());
        waiters.into_iter().for_each(|wake| wake());
    }

    fn piece(&self) -> Result<&Piece, StoreError> {
        let outcome = self.0.outcome.get().ok_or_else(|| StoreError::Fetching(self.clone()))?;
        outcome.as_ref().map_err(|(_, error)| error.clone().into())
    }

    pub(in crate::store) fn positions(&self) -> Result<&PositionIndex, StoreError> {
        let Piece::Positions(index) = self.piece()? else { unreachable!("a position index was asked for") };
        Ok(index)
    }

    pub(in crate::store) fn aborted(&self) -> Result<&[Aborted], StoreError> {
        let Piece::Aborted(list) = self.piece()? else { unreachable!("a transaction index was asked for") };
        Ok(list)
    }

    pub(in crate::store) fn bytes(&self) -> Result<&[u8], StoreError> {
        let Piece::Block(bytes) = self.piece()? else { unreachable!("a block was asked for") };
        Ok(bytes)
    }

    fn failed_long_ago(&self) -> bool {
        matches!(self.0.outcome.get(), Some(Err((at, _))) if at.elapsed() > FAILURE_KEPT)
    }
}

struct Entries {
    slots: LruCache<(CopyId, Part), Download>,
    bytes: u64,
    limit: u64,
}

impl Entries {
    /// Evicts what nobody holds until `wanted` more bytes fit. Returns whether they do.
    fn make_room(&mut self, wanted: u64) -> bool {
        let (mut left, mut doomed) = (self.bytes, Vec::new());
        for (key, download) in self.slots.iter().rev().filter(|(_, slot)| Arc::strong_count(&slot.0) == 1) {
            if left + wanted <= self.limit {
                break;
            }
            left -= download.0.weight;
            doomed.push(key.clone());
        }
        doomed.iter().for_each(|key| self.remove(key));
        self.bytes + wanted <= self.limit
    }

    fn remove(&mut self, key: &(CopyId, Part)) {
        self.bytes -= self.slots.pop(key).map_or(0, |download| download.0.weight);
    }
}

pub struct Cache {
    storage: Arc<dyn RemoteStorage>,
    runtime: Handle,
    blocks: Mutex<Entries>,
    /// Apart, since a read needs its indexes and its block at once, and neither may push the other out.
    indexes: Mutex<Entries>,
}

impl Cache {
    pub fn new(storage: Arc<dyn RemoteStorage>, runtime: Handle, limit: u64) -> Self {
        let entries = |limit| Mutex::new(Entries { slots: LruCache::unbounded(), bytes: 0, limit });
        Self { storage, runtime, blocks: entries(limit), indexes: entries(INDEX_BYTES) }
    }

    /// What the blocks take.
    pub fn bytes(&self) -> u64 {
        self.blocks.lock().bytes
    }

    /// Gives back what readers held beyond the limit.
    pub fn trim(&self) {
        self.blocks.lock().make_room(0);
    }

    pub fn demand(&self, chunk: &Arc<RemoteChunk>, part: Part) -> Download {
        self.get(chunk, part, true).expect("a demand is always met")
    }

    /// A block that has been asked for already, and has not failed.
    pub fn known(&self, chunk: &RemoteChunk, block: Range<u64>) -> Option<Download> {
        let known = self.blocks.lock().slots.get(&(chunk.id, Part::Block(block))).cloned();
        known.filter(|download| !download.failed_long_ago())
    }

    /// As [`Self::demand`], if there is room.
    pub fn read_ahead(&self, chunk: &Arc<RemoteChunk>, part: Part) -> Option<Download> {
        self.get(chunk, part, false)
    }

    fn get(&self, chunk: &Arc<RemoteChunk>, part: Part, demanded: bool) -> Option<Download> {
        let (mut entries, weight) = match &part {
            Part::Index(_) => (self.indexes.lock(), ENTRY_BYTES + PositionIndex::weight(&chunk.meta)),
            Part::Block(range) => (self.blocks.lock(), ENTRY_BYTES + range.end - range.start),
        };
        let key = (chunk.id, part.clone());
        match entries.slots.get(&key) {
            Some(download) if download.failed_long_ago() => entries.remove(&key),
            Some(download) => return Some(download.clone()),
            None => {}
        }
        if !entries.make_room(weight) && !demanded {
            return None;
        }
        let slot = Slot { outcome: OnceLock::new(), waiters: Mutex::default(), weight };
        let download = Download(Arc::new(slot));
        entries.slots.put(key, download.clone());
        entries.bytes += weight;
        drop(entries);
        let (storage, chunk, slot) = (self.storage.clone(), chunk.clone(), download.clone());
        self.runtime.spawn(async move { slot.finish(fetch(&*storage, &chunk, part).await) });
        Some(download)
    }
}

pub(super) fn damaged(storage: &dyn RemoteStorage, chunk: &RemoteChunk, what: &'static str) -> RemoteError {
    RemoteError::Damaged(storage.address(chunk, &chunk.custom).into(), what)
}

pub(super) async fn fetch_index(
    storage: &dyn RemoteStorage,
    chunk: &RemoteChunk,
    kind: IndexKind,
) -> Result<Bytes, RemoteError> {
    let bytes = storage.fetch_index(chunk, &chunk.custom, kind).await?;
    let expected = match kind {
        IndexKind::Position => Some(chunk.position_index_checksum),
        IndexKind::Transaction => chunk.transaction_index_checksum,
    };
    if expected != Some(crc32fast::hash(&bytes)) {
        return Err(damaged(storage, chunk, "its index fails its checksum"));
    }
    Ok(bytes)
}

async fn fetch(storage: &dyn RemoteStorage, chunk: &RemoteChunk, part: Part) -> Result<Piece, RemoteError> {
    match part {
        Part::Index(kind @ IndexKind::Position) => {
            PositionIndex::decode(&fetch_index(storage, chunk, kind).await?)
                .map(Piece::Positions)
                .ok_or_else(|| damaged(storage, chunk, "its index cannot be read"))
        }
        Part::Index(kind @ IndexKind::Transaction) => {
            serde_json::from_slice(&fetch_index(storage, chunk, kind).await?)
                .map(Piece::Aborted)
                .map_err(|_| damaged(storage, chunk, "its index cannot be read"))
        }
        Part::Block(range) => {
            let block = storage.fetch(chunk, &chunk.custom, range).await?;
            index::verify(&block, |_, _| {})
                .map_err(|_| damaged(storage, chunk, "a record fails its checksum"))?;
            Ok(Piece::Block(block))
        }
    }
}
