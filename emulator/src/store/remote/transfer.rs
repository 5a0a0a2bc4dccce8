//! Making and deleting remote copies. No lock of a log is held here.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, future, stream};

use super::cache::{damaged, fetch_index};
use super::index::{self, PositionIndex};
use super::storage::{ChunkData, CopyId, IndexKind, RemoteChunk, RemoteError};
use super::{Tier, blocking, ledger};
use crate::model::position::PartitionKey;
use crate::model::tiering::CopyState;
use crate::store::chunk::{Chunk, ChunkMeta};
use crate::store::disk::SystemDisk;
use crate::store::error::At;
use crate::store::{Change, Store, StoreError};

/// In each account.
const DELETES_AT_ONCE: usize = 8;

/// A chunk that needs a new copy.
#[derive(Clone)]
pub struct CopyJob {
    pub key: PartitionKey,
    pub meta: ChunkMeta,
    pub source: Source,
}

#[derive(Clone)]
pub enum Source {
    File(PathBuf),
    /// In an account that is being drained.
    Copy(Arc<RemoteChunk>),
}

/// The transactions that a verified chunk's markers abort, if there are any.
fn transaction_index(path: &Path, meta: &ChunkMeta, file: &[u8]) -> Result<Option<Bytes>, StoreError> {
    if meta.aborted_from.is_none() {
        return Ok(None);
    }
    let damaged =
        || StoreError::Damaged { path: path.into(), position: 0, what: "it changed while it was read" };
    let mut chunk = Chunk::read_head(&SystemDisk, path, meta.id)?.ok_or_else(damaged)?;
    index::verify(&file[meta.records_from as usize..], |_, header| chunk.push(header))
        .map_err(|_| damaged())?;
    Ok(Some(serde_json::to_vec(&chunk.aborted).expect("indexes are plain data").into()))
}

impl CopyJob {
    pub fn moving(copy: &Arc<RemoteChunk>) -> Self {
        Self { key: copy.key(), meta: copy.meta, source: Source::Copy(copy.clone()) }
    }

    async fn load(self, tier: &Tier) -> Result<ChunkData, StoreError> {
        let (meta, storage, buffers) = (self.meta, &*tier.storage, tier.buffers.clone());
        let data = |chunk, index: PositionIndex, transaction_index| ChunkData {
            chunk,
            position_index: index.encode().into(),
            transaction_index,
        };
        match self.source {
            Source::File(path) => {
                blocking(move || {
                    let file = File::open(&path).and_then(|file| buffers.read(file, meta.bytes)).at(&path)?;
                    let what = "the record there fails its checksum";
                    let index = PositionIndex::build(&meta, &file)
                        .map_err(|position| StoreError::Damaged { path: path.clone(), position, what })?;
                    let transaction_index = transaction_index(&path, &meta, &file)?;
                    Ok(data(file, index, transaction_index))
                })
                .await
            }
            Source::Copy(old) => {
                let file = storage.fetch(&old, &old.custom, 0..meta.bytes).await?;
                let index = PositionIndex::build(&meta, &file)
                    .map_err(|_| damaged(storage, &old, "a record fails its checksum"))?;
                let transaction_index = match old.transaction_index_checksum {
                    Some(_) => Some(fetch_index(storage, &old, IndexKind::Transaction).await?),
                    None => None,
                };
                Ok(data(file, index, transaction_index))
            }
        }
    }
}

impl Tier {
    fn check_size(&self, custom: &[u8]) -> Result<(), RemoteError> {
        let (size, limit) = (custom.len(), self.limits.metadata_bytes);
        if size as u64 > limit { Err(RemoteError::MetadataTooLarge { size, limit }) } else { Ok(()) }
    }

    async fn upload(&self, job: CopyJob, started: &RemoteChunk) -> Result<RemoteChunk, StoreError> {
        let data = job.load(self).await?;
        let checked = RemoteChunk {
            position_index_checksum: crc32fast::hash(&data.position_index),
            transaction_index_checksum: data.transaction_index.as_deref().map(crc32fast::hash),
            ..started.clone()
        };
        let custom = self.storage.copy(&checked, &checked.custom, data).await?;
        if let Err(error) = self.check_size(&custom) {
            // The sweep tries too, but with only what was known before the copy.
            let _ = self.storage.delete(&checked, &custom).await;
            return Err(error.into());
        }
        Ok(RemoteChunk { custom, ..checked })
    }
}

impl Store {
    /// Returns a verified copy that is still on record as started. Have its log adopt it, or abandon it.
    pub async fn copy(self: &Arc<Self>, job: CopyJob) -> Result<RemoteChunk, StoreError> {
        let (store, key, meta) = (self.clone(), job.key, job.meta);
        let (tier, started) = blocking(move || store.start_copy(key, meta)).await?;
        let copied = tier.upload(job, &started).await;
        if copied.is_err() {
            self.abandon(&started);
        }
        copied
    }

    fn start_copy(&self, key: PartitionKey, meta: ChunkMeta) -> Result<(Arc<Tier>, RemoteChunk), StoreError> {
        // Held so that the account cannot be removed between being chosen and being on record.
        let accounts = self.remote.setup.lock();
        let tier = self.remote.tier()?;
        let custom = tier.storage.place()?;
        tier.check_size(&custom)?;
        let chunk = RemoteChunk {
            id: CopyId(rand::random()),
            hub: key.hub,
            partition: key.index,
            meta,
            state: CopyState::CopyStarted,
            position_index_checksum: 0,
            transaction_index_checksum: None,
            custom,
            owner: self.identity.owner,
        };
        let mut change = Change::default();
        chunk.advance(CopyState::CopyStarted, &mut change);
        self.catalogue.note(change);
        drop(accounts);
        // Copying is how a full disk is emptied.
        self.catalogue.flush_to_free().wait_blocking().inspect_err(|_| self.forget(&chunk))?;
        Ok((tier, chunk))
    }

    /// Leaves a copy that will not be used to the sweep.
    pub fn abandon(&self, copy: &RemoteChunk) {
        let mut change = Change::default();
        ledger::doom([copy], &mut change);
        self.catalogue.note(change);
    }

    /// Drops the record of a copy that has no object of this directory's.
    fn forget(&self, copy: &RemoteChunk) {
        let mut change = Change::default();
        copy.advance(CopyState::DeleteStarted, &mut change).advance(CopyState::DeleteFinished, &mut change);
        self.catalogue.note(change);
    }

    /// Finishes every delete that has been started. An account that fails keeps its own for the next sweep.
    pub async fn sweep(self: &Arc<Self>) -> Result<(), StoreError> {
        let store = self.clone();
        let doomed = blocking(move || {
            let mut doomed = ledger::unsettled(&store.catalogue)?;
            doomed.retain(|chunk| chunk.state == CopyState::DeleteStarted);
            if doomed.is_empty() {
                Ok(doomed)
            } else {
                store.catalogue.flush_to_free().wait_blocking().map(|()| doomed)
            }
        });
        let (doomed, tier) = (doomed.await?, self.remote.tier()?);
        let mut by_account = BTreeMap::<_, Vec<_>>::new();
        for chunk in doomed {
            by_account.entry(tier.address(&chunk).account).or_default().push(chunk);
        }
        let sweeps = by_account.into_values().map(|chunks| self.delete_all(&tier, chunks));
        future::join_all(sweeps).await.into_iter().collect()
    }

    async fn delete_all(
        self: &Arc<Self>,
        tier: &Tier,
        mut chunks: Vec<RemoteChunk>,
    ) -> Result<(), StoreError> {
        // One goes first, so that an account that is down is asked once and not for each.
        let Some(first) = chunks.pop() else { return Ok(()) };
        self.delete(tier, first).await?;
        let deletes =
            stream::iter(chunks).map(|chunk| self.delete(tier, chunk)).buffer_unordered(DELETES_AT_ONCE);
        deletes.collect::<Vec<_>>().await.into_iter().collect()
    }

    async fn delete(self: &Arc<Self>, tier: &Tier, chunk: RemoteChunk) -> Result<(), StoreError> {
        if self.owns(tier, &chunk) {
            tier.storage.delete(&chunk, &chunk.custom).await?;
        }
        self.forget(&chunk);
        Ok(())
    }

    /// A scratch account lies inside the data directory, and so is copied with it.
    pub fn owns(&self, tier: &Tier, chunk: &RemoteChunk) -> bool {
        chunk.owner == self.identity.owner
            || self.identity.claimed
            || tier.scratch.contains(&tier.address(chunk).account)
    }
}
