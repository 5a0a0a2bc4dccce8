//! A store in memory.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use parking_lot::Mutex;

use super::{Checkpoint, CheckpointStore, Checkpoints, Ownership, OwnershipStore, StoreScope};
use crate::Result;

/// Checkpoints and ownership in memory, for tests. Clones share their records.
#[derive(Debug, Clone, Default)]
pub struct MemoryStore(Arc<Mutex<Records>>);

type ByScopeAndPartition<T> = BTreeMap<String, BTreeMap<String, T>>;

#[derive(Debug, Default)]
struct Records {
    /// As text, so that they are read back as any other store's are.
    checkpoints: ByScopeAndPartition<BTreeMap<String, String>>,
    ownership: ByScopeAndPartition<Ownership>,
    claims: u64,
}

impl MemoryStore {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }
}

#[async_trait]
impl CheckpointStore for MemoryStore {
    async fn list_checkpoints(&self, scope: &StoreScope) -> Result<Checkpoints> {
        let records = self.0.lock();
        let stored = records.checkpoints.get(&scope.checkpoint_prefix()).into_iter().flatten();
        Ok(stored.map(|(id, metadata)| (id.clone(), Checkpoint::from_metadata(id, metadata))).collect())
    }

    async fn write_checkpoint(&self, scope: &StoreScope, checkpoint: &Checkpoint) -> Result<()> {
        let mut records = self.0.lock();
        let stored = records.checkpoints.entry(scope.checkpoint_prefix()).or_default();
        stored.insert(checkpoint.partition_id.clone(), checkpoint.to_metadata());
        Ok(())
    }
}

#[async_trait]
impl OwnershipStore for MemoryStore {
    async fn list_ownership(&self, scope: &StoreScope) -> Result<Vec<Ownership>> {
        let records = self.0.lock();
        let stored = records.ownership.get(&scope.ownership_prefix());
        Ok(stored.into_iter().flat_map(BTreeMap::values).cloned().collect())
    }

    async fn claim(&self, scope: &StoreScope, id: &str, owner: &str, version: Option<&str>) -> Result<bool> {
        let records = &mut *self.0.lock();
        let stored = records.ownership.entry(scope.ownership_prefix()).or_default();
        if stored.get(id).map(|record| record.version.as_str()) != version {
            return Ok(false);
        }
        records.claims += 1;
        stored.insert(id.into(), Ownership::new(id, owner, SystemTime::now(), &records.claims.to_string()));
        Ok(true)
    }
}
