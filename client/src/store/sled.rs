//! A store on local disk. Keys are the Blob store's names, and values are JSON.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::{
    Checkpoint, CheckpointStore, Checkpoints, Ownership, OwnershipStore, StoreScope, bad_checkpoint,
};
use crate::{Error, ErrorKind, Result, time};

const FORMAT_KEY: &str = "format";
const FORMAT: &[u8] = b"hubsim-client 1";
const CACHE_BYTES: u64 = 4 << 20;

/// Checkpoints and ownership in a local directory, which one process can have open at a time.
/// Clones share it. A checkpoint is on disk when its write returns.
#[derive(Debug, Clone)]
pub struct SledStore(sled::Db);

#[derive(Serialize, Deserialize)]
struct Claim {
    owner: String,
    modified: i64,
    version: String,
}

fn failed(error: impl Display) -> Error {
    Error::new(ErrorKind::Store, format!("the sled store failed: {error}"))
}

impl SledStore {
    /// Opens the directory, and makes it if need be.
    pub fn open(directory: impl AsRef<Path>) -> Result<Self> {
        let directory = directory.as_ref();
        let cannot_open = |why: &dyn Display| failed(format!("cannot open {}: {why}", directory.display()));
        let config = sled::Config::new().path(directory).cache_capacity(CACHE_BYTES);
        let db = config.open().map_err(|error| cannot_open(&error))?;
        match db.get(FORMAT_KEY).map_err(failed)? {
            Some(format) if format == FORMAT => {}
            None if db.is_empty() => drop(db.insert(FORMAT_KEY, FORMAT).map_err(failed)?),
            _ => {
                return Err(cannot_open(
                    &"it was written by another program, or by a later version of this one",
                ));
            }
        }
        Ok(Self(db))
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&sled::Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let db = self.0.clone();
        tokio::task::spawn_blocking(move || work(&db)).await.map_err(failed)?
    }

    /// Each value under `prefix`, with the rest of its key.
    async fn scan(&self, prefix: String) -> Result<Vec<(String, sled::IVec)>> {
        self.blocking(move |db| {
            let strip =
                |(key, value): (sled::IVec, _)| (String::from_utf8_lossy(&key[prefix.len()..]).into(), value);
            db.scan_prefix(&prefix).map(|entry| entry.map(strip).map_err(failed)).collect()
        })
        .await
    }
}

#[async_trait]
impl CheckpointStore for SledStore {
    async fn list_checkpoints(&self, scope: &StoreScope) -> Result<Checkpoints> {
        let parse = |(id, value): (String, sled::IVec)| {
            let metadata = serde_json::from_slice::<BTreeMap<String, String>>(&value);
            let metadata = metadata.map_err(|error| bad_checkpoint(&id, error));
            let checkpoint = metadata.and_then(|metadata| Checkpoint::from_metadata(&id, &metadata));
            (id, checkpoint)
        };
        Ok(self.scan(scope.checkpoint_prefix()).await?.into_iter().map(parse).collect())
    }

    async fn write_checkpoint(&self, scope: &StoreScope, checkpoint: &Checkpoint) -> Result<()> {
        let key = scope.checkpoint_prefix() + &checkpoint.partition_id;
        let value = serde_json::to_vec(&checkpoint.to_metadata()).map_err(failed)?;
        self.blocking(|db| db.insert(key, value).and_then(|_| db.flush()).map(drop).map_err(failed)).await
    }
}

#[async_trait]
impl OwnershipStore for SledStore {
    async fn list_ownership(&self, scope: &StoreScope) -> Result<Vec<Ownership>> {
        let parse = |(id, value): (String, sled::IVec)| {
            let claim: Claim = serde_json::from_slice(&value).map_err(failed)?;
            let modified = time::from_millis(claim.modified).unwrap_or(UNIX_EPOCH);
            Ok(Ownership::new(&id, &claim.owner, modified, &claim.version))
        };
        self.scan(scope.ownership_prefix()).await?.into_iter().map(parse).collect()
    }

    async fn claim(&self, scope: &StoreScope, id: &str, owner: &str, version: Option<&str>) -> Result<bool> {
        let (key, expected) = (scope.ownership_prefix() + id, version.map(str::to_owned));
        let modified = time::to_millis(SystemTime::now());
        let claim =
            Claim { owner: owner.into(), modified, version: format!("{:032x}", rand::random::<u128>()) };
        let value = serde_json::to_vec(&claim).map_err(failed)?;
        self.blocking(move |db| {
            let current = db.get(&key).map_err(failed)?;
            let found =
                current.as_deref().map(serde_json::from_slice::<Claim>).transpose().map_err(failed)?;
            let unchanged = found.map(|claim| claim.version) == expected;
            Ok(unchanged && db.compare_and_swap(&key, current, Some(value)).map_err(failed)?.is_ok())
        })
        .await
    }
}
