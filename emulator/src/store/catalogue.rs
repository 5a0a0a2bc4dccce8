//! Everything that is not event bytes: records under text keys, changed atomically.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::error::StoreError;

/// sled's default is a gigabyte; the catalogue is read once at start-up, and mostly written after that.
const CACHE_BYTES: u64 = 2 << 20;
/// How long sled's own threads may take to let go of a database that this process has just closed.
const RELEASE_PATIENCE: Duration = Duration::from_secs(10);

/// Set aside beside the catalogue, and given up when it cannot write. Without it, a full disk would also refuse
/// the purge or delete that makes room.
const RESERVE_BYTES: usize = 2 << 20;

/// Writes that happen together or not at all.
#[derive(Default)]
pub struct Change(sled::Batch);

impl Change {
    pub fn put(&mut self, key: impl AsRef<str>, value: &impl Serialize) {
        let json = serde_json::to_vec(value).expect("catalogue records are plain data");
        self.0.insert(key.as_ref(), json);
    }

    pub fn put_bytes(&mut self, key: impl AsRef<str>, bytes: &[u8]) {
        self.0.insert(key.as_ref(), bytes);
    }

    pub fn remove(&mut self, key: impl AsRef<str>) {
        self.0.remove(key.as_ref());
    }
}

pub struct Catalogue {
    path: PathBuf,
    /// `None` after a failed write: sled stays failed for good, so it is opened afresh once there is room.
    db: Mutex<Option<sled::Db>>,
    /// A temporary catalogue never has to survive its process.
    durable: bool,
}

/// sled writes a snapshot as it opens. If it was killed in the middle, it would take that for a whole one, and
/// call the database corrupt. The one before is still there.
fn remove_torn_snapshots(directory: &Path) -> std::io::Result<()> {
    let paths = std::fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    paths
        .filter(|path| path.extension().is_some_and(|ending| ending == "generating"))
        .try_for_each(std::fs::remove_file)
}

impl Catalogue {
    pub(super) fn open(path: PathBuf, durable: bool) -> Result<Self, StoreError> {
        // It holds the keys of the remote tier's accounts.
        super::directory::make_private(&path)?;
        let catalogue = Self { path, db: Mutex::new(None), durable };
        catalogue.write(|_| Ok(()))?;
        Ok(catalogue)
    }

    fn open_db(&self) -> sled::Result<sled::Db> {
        remove_torn_snapshots(&self.path)?;
        let started = Instant::now();
        loop {
            let config =
                sled::Config::new().path(&self.path).cache_capacity(CACHE_BYTES).flush_every_ms(None);
            match config.open() {
                Err(sled::Error::Io(error))
                    if error.to_string().contains("could not acquire lock")
                        && started.elapsed() < RELEASE_PATIENCE =>
                {
                    std::thread::sleep(Duration::from_millis(2));
                }
                result => return result,
            }
        }
    }

    fn with<T>(&self, work: impl FnOnce(&sled::Db) -> sled::Result<T>) -> Result<T, StoreError> {
        let mut slot = self.db.lock();
        let result = slot.take().map_or_else(|| self.open_db(), Ok).and_then(|db| {
            let value = work(&db)?;
            *slot = Some(db);
            Ok(value)
        });
        result.map_err(|error| match error {
            sled::Error::Io(error) => StoreError::Io { path: self.path.clone(), error },
            other => StoreError::Catalogue { path: self.path.clone(), what: other.to_string() },
        })
    }

    /// Sets room aside, unless that has been done or there is none. It is not urgent, so start-up leaves it.
    pub fn keep_reserve(&self) {
        let reserve = self.path.with_extension("reserve");
        if self.durable && !reserve.exists() && std::fs::write(&reserve, vec![0; RESERVE_BYTES]).is_err() {
            let _ = std::fs::remove_file(&reserve);
        }
    }

    fn write(&self, work: impl Fn(&sled::Db) -> sled::Result<()>) -> Result<(), StoreError> {
        self.with(&work).or_else(|error| {
            std::fs::remove_file(self.path.with_extension("reserve")).map_err(|_| error)?;
            self.with(&work)
        })
    }

    fn decode<T: DeserializeOwned>(&self, key: &str, value: &[u8]) -> Result<T, StoreError> {
        serde_json::from_slice(value).map_err(|error| StoreError::Catalogue {
            path: self.path.clone(),
            what: format!("record {key}: {error}"),
        })
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, StoreError> {
        self.with(|db| db.get(key))?.map(|value| self.decode(key, &value)).transpose()
    }

    /// Copies a part of what [`Change::put_bytes`] stored.
    pub fn append_bytes(&self, key: &str, part: Range<usize>, to: &mut Vec<u8>) -> Result<(), StoreError> {
        let value = self.with(|db| db.get(key))?;
        let missing = || StoreError::Catalogue {
            path: self.path.clone(),
            what: format!("record {key} is missing or short"),
        };
        to.extend_from_slice(value.as_ref().and_then(|value| value.get(part)).ok_or_else(missing)?);
        Ok(())
    }

    /// Every record under `prefix`, in the order of its key.
    pub fn scan<T: DeserializeOwned>(&self, prefix: &str) -> Result<Vec<(String, T)>, StoreError> {
        let pairs = self.with(|db| db.scan_prefix(prefix).collect::<Result<Vec<_>, _>>())?;
        let decoded = pairs.into_iter().map(|(key, value)| {
            let key = String::from_utf8_lossy(&key).into_owned();
            self.decode(&key, &value).map(|value| (key, value))
        });
        decoded.collect()
    }

    pub fn keys(&self, prefix: &str) -> Result<Vec<String>, StoreError> {
        self.with(|db| {
            db.scan_prefix(prefix).keys().map(|key| Ok(String::from_utf8_lossy(&key?).into_owned())).collect()
        })
    }

    /// Returns once the change would survive a crash.
    pub fn commit(&self, change: Change) -> Result<(), StoreError> {
        self.write(|db| {
            db.apply_batch(change.0.clone())?;
            if self.durable { db.flush().map(drop) } else { Ok(()) }
        })
    }

    /// For what recovery could work out again: it reaches the disk with the next flush.
    pub(super) fn note(&self, change: Change) -> Result<(), StoreError> {
        self.with(|db| db.apply_batch(change.0))
    }

    /// Waits for the disk without the lock, which a send that closes a chunk needs.
    pub fn flush(&self) -> Result<(), StoreError> {
        if !self.durable || self.with(|db| Ok(db.clone())).is_ok_and(|db| db.flush().is_ok()) {
            return Ok(());
        }
        self.commit(Change::default())
    }
}
