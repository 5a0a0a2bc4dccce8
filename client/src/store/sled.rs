//! A store on local disk. Keys are the Blob store's names, and values are JSON.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::{
    Checkpoint, CheckpointStore, Checkpoints, Ownership, OwnershipStore, StoreScope, bad_checkpoint,
};
use crate::{Error, ErrorKind, Result, time};

/// A file beside sled's own, since sled writes to any database that it opens.
const MARKER: &str = "format";
const MARKER_TEXT: &str = "hubsim checkpoint store format ";
const FORMAT: u32 = 1;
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

/// Marks a directory that has no database yet, and changes no other.
fn require_our_format(directory: &Path) -> io::Result<()> {
    let (marker, mut text) = (directory.join(MARKER), Vec::new());
    match File::open(&marker) {
        Ok(file) => drop(file.take(100).read_to_end(&mut text)?),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        Err(error) => return Err(error),
    }
    if text.is_empty() && !directory.join("db").exists() {
        std::fs::create_dir_all(directory)?;
        let mut file = File::create(marker)?;
        return file.write_all(format!("{MARKER_TEXT}{FORMAT}\n").as_bytes()).and_then(|()| file.sync_all());
    }
    match String::from_utf8_lossy(&text).trim().strip_prefix(MARKER_TEXT).and_then(|found| found.parse().ok())
    {
        Some(FORMAT) => Ok(()),
        Some(found) if found > FORMAT => {
            Err(io::Error::other(format!("it is in format {found}, which needs a newer hubsim-client")))
        }
        _ => Err(io::Error::other("it was written by another program, or by a later version of this one")),
    }
}

/// sled writes a snapshot as it opens. If it was killed in the middle, it would take that for a whole one, and
/// call the database corrupt. The one before is still there.
fn remove_torn_snapshots(directory: &Path) -> io::Result<()> {
    let paths = std::fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    paths
        .filter(|path| path.extension().is_some_and(|ending| ending == "generating"))
        .try_for_each(std::fs::remove_file)
}

impl SledStore {
    /// Opens the directory, and makes it if need be.
    pub fn open(directory: impl AsRef<Path>) -> Result<Self> {
        let directory = directory.as_ref();
        let cannot_open = |why: &dyn Display| failed(format!("cannot open {}: {why}", directory.display()));
        require_our_format(directory)
            .and_then(|()| remove_torn_snapshots(directory))
            .map_err(|why| cannot_open(&why))?;
        let config = sled::Config::new().path(directory).cache_capacity(CACHE_BYTES);
        config.open().map(Self).map_err(|error| cannot_open(&error))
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
