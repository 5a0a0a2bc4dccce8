//! Everything that is not event bytes: records under text keys, changed atomically.

mod file;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::{Bound, Range};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::error::StoreError;
use file::RecordFile;

/// Set aside beside the catalogue, and given up when it cannot write. Without it, a full disk would also refuse
/// the purge or delete that makes room.
const RESERVE_BYTES: usize = 2 << 20;
/// Notes are held in memory, so past this many keys a note waits for the disk after all.
const MAX_NOTES: usize = 10_000;

/// Writes that happen together or not at all. `None` removes a key.
#[derive(Default)]
pub struct Change(BTreeMap<String, Option<Vec<u8>>>);

impl Change {
    pub fn put(&mut self, key: impl Into<String>, value: &impl Serialize) {
        let json = serde_json::to_vec(value).expect("catalogue records are plain data");
        self.0.insert(key.into(), Some(json));
    }

    pub fn put_bytes(&mut self, key: impl Into<String>, bytes: &[u8]) {
        self.0.insert(key.into(), Some(bytes.into()));
    }

    pub fn remove(&mut self, key: impl Into<String>) {
        self.0.insert(key.into(), None);
    }
}

pub struct Catalogue {
    path: PathBuf,
    /// `None` after a failure: redb stays failed for good, so it is opened afresh once there is room.
    file: Mutex<Option<RecordFile>>,
    /// Newer than the file. It has a lock of its own, taken second, so that a note never waits for the disk.
    notes: Mutex<Change>,
    /// A temporary catalogue never has to survive its process.
    durable: bool,
}

impl Catalogue {
    pub(super) fn exists_in(path: &Path) -> bool {
        RecordFile::exists_in(path)
    }

    pub(super) fn open(path: PathBuf, durable: bool) -> Result<Self, StoreError> {
        // It holds the keys of the remote tier's accounts.
        super::directory::make_private(&path)?;
        let catalogue = Self { path, file: Mutex::new(None), notes: Mutex::default(), durable };
        catalogue.with_room(|_| Ok(()))?;
        Ok(catalogue)
    }

    fn with<T>(&self, work: impl FnOnce(&RecordFile) -> Result<T, redb::Error>) -> Result<T, StoreError> {
        let mut slot = self.file.lock();
        let opened = slot.take().map_or_else(|| RecordFile::open(&self.path, self.durable), Ok);
        let result = opened.and_then(|file| {
            let value = work(&file)?;
            *slot = Some(file);
            Ok(value)
        });
        result.map_err(|error| match error {
            redb::Error::Io(error) => StoreError::Io { path: self.path.clone(), error },
            other => self.unusable(other.to_string()),
        })
    }

    fn unusable(&self, what: String) -> StoreError {
        StoreError::Catalogue { path: self.path.clone(), what }
    }

    /// Sets room aside, unless that has been done or there is none. It is not urgent, so start-up leaves it.
    pub fn keep_reserve(&self) {
        let reserve = self.path.with_extension("reserve");
        if self.durable && !reserve.exists() && std::fs::write(&reserve, vec![0; RESERVE_BYTES]).is_err() {
            let _ = std::fs::remove_file(&reserve);
        }
    }

    fn with_room(&self, work: impl Fn(&RecordFile) -> Result<(), redb::Error>) -> Result<(), StoreError> {
        self.with(&work).or_else(|error| {
            std::fs::remove_file(self.path.with_extension("reserve")).map_err(|_| error)?;
            self.with(&work)
        })
    }

    fn decode<T: DeserializeOwned>(&self, key: &str, value: &[u8]) -> Result<T, StoreError> {
        serde_json::from_slice(value).map_err(|error| self.unusable(format!("record {key}: {error}")))
    }

    fn read<T>(&self, key: &str, mut take: impl FnMut(&[u8]) -> T) -> Result<Option<T>, StoreError> {
        self.with(|file| {
            let noted = self.notes.lock().0.get(key).map(|value| value.as_deref().map(&mut take));
            noted.map_or_else(|| file.get(key, take), Ok)
        })
    }

    fn read_under<T>(
        &self,
        prefix: &str,
        take: impl Fn(&str, &[u8]) -> T,
    ) -> Result<BTreeMap<String, T>, StoreError> {
        self.with(|file| {
            let mut found = BTreeMap::new();
            file.each_under(prefix, |key, value| drop(found.insert(key.to_owned(), take(key, value))))?;
            let notes = self.notes.lock();
            let later = notes.0.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
            for (key, value) in later.take_while(|(key, _)| key.starts_with(prefix)) {
                match value {
                    Some(value) => found.insert(key.clone(), take(key, value)),
                    None => found.remove(key),
                };
            }
            Ok(found)
        })
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, StoreError> {
        self.read(key, |value| self.decode(key, value))?.transpose()
    }

    pub fn require<T: DeserializeOwned>(&self, key: &str) -> Result<T, StoreError> {
        self.get(key)?.ok_or_else(|| self.unusable(format!("record {key} is missing")))
    }

    /// Copies a part of what [`Change::put_bytes`] stored.
    pub fn append_bytes(&self, key: &str, part: Range<usize>, to: &mut Vec<u8>) -> Result<(), StoreError> {
        let copied =
            self.read(key, |value| value.get(part.clone()).map(|part| to.extend_from_slice(part)))?;
        copied.flatten().ok_or_else(|| self.unusable(format!("record {key} is missing or short")))
    }

    /// Every record under `prefix`, in the order of its key.
    pub fn scan<T: DeserializeOwned>(&self, prefix: &str) -> Result<Vec<(String, T)>, StoreError> {
        let found = self.read_under(prefix, |key, value| self.decode(key, value))?;
        found.into_iter().map(|(key, value)| Ok((key, value?))).collect()
    }

    pub fn keys(&self, prefix: &str) -> Result<Vec<String>, StoreError> {
        Ok(self.read_under(prefix, |_, _| ())?.into_keys().collect())
    }

    /// Returns once the change, and every note before it, would survive a crash.
    pub fn commit(&self, change: Change) -> Result<(), StoreError> {
        self.commit_by(&change, RecordFile::write)
    }

    fn commit_by(
        &self,
        change: &Change,
        write: impl Fn(&RecordFile, &[&Change]) -> Result<(), redb::Error>,
    ) -> Result<(), StoreError> {
        self.with_room(|file| {
            let mut noted = std::mem::take(&mut *self.notes.lock());
            if noted.0.is_empty() && change.0.is_empty() {
                return Ok(());
            }
            // Memory already rests on the notes, so they must outlive a failure.
            write(file, &[&noted, change]).inspect_err(|_| {
                let mut newer = self.notes.lock();
                noted.0.append(&mut newer.0);
                *newer = noted;
            })
        })
    }

    /// For what recovery could work out again: it reaches the disk with the next commit or flush.
    pub(super) fn note(&self, change: Change) -> Result<(), StoreError> {
        if self.notes.lock().0.len() >= MAX_NOTES {
            return self.commit(change);
        }
        self.notes.lock().0.extend(change.0);
        Ok(())
    }

    pub fn flush(&self) -> Result<(), StoreError> {
        self.commit(Change::default())
    }
}
