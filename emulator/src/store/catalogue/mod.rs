//! Everything that is not event bytes: records under text keys, changed atomically.

mod file;
mod reserve;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::{Bound, Range};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::error::{At, StoreError};
use file::RecordFile;
use reserve::Reserve;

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
    reserve: Reserve,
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
        let reserve = Reserve::at(path.with_extension("reserve"));
        let catalogue = Self { path, file: Mutex::new(None), notes: Mutex::default(), reserve, durable };
        catalogue.even_if_full(|| catalogue.with(|_| Ok(())))?;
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

    /// Sets room aside for [`Self::commit_to_free`], if there is any. It is not urgent, so start-up leaves it.
    pub fn keep_reserve(&self) {
        if self.durable {
            let _ = self.reserve.keep();
        }
    }

    /// Once the reserve has been spent, it has the first claim on any room that is freed.
    pub(super) fn require_reserve(&self) -> Result<(), StoreError> {
        if self.reserve.is_spent() { self.reserve.keep().at(&self.path) } else { Ok(()) }
    }

    fn even_if_full(&self, work: impl Fn() -> Result<(), StoreError>) -> Result<(), StoreError> {
        work().or_else(|error| match error {
            StoreError::Io { .. } => self.reserve.spend_on(work).unwrap_or(Err(error)),
            _ => Err(error),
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
        if change.0.is_empty() { Ok(()) } else { self.write(&change, RecordFile::write) }
    }

    /// As [`Self::commit`] or, with no change, [`Self::flush`], for a step that frees room on the disk.
    pub fn commit_to_free(&self, change: Change) -> Result<(), StoreError> {
        self.even_if_full(|| self.write(&change, RecordFile::write))
    }

    fn write(
        &self,
        change: &Change,
        by: impl FnOnce(&RecordFile, &[&Change]) -> Result<(), redb::Error>,
    ) -> Result<(), StoreError> {
        let written = self.with(|file| {
            let mut noted = std::mem::take(&mut *self.notes.lock());
            if noted.0.is_empty() && change.0.is_empty() {
                return Ok(());
            }
            // Memory already rests on the notes, so they must outlive a failure.
            by(file, &[&noted, change]).inspect_err(|_| {
                let mut newer = self.notes.lock();
                noted.0.append(&mut newer.0);
                *newer = noted;
            })
        });
        written.inspect_err(|_| drop(self.with(RecordFile::trim)))
    }

    /// For what recovery could work out again: it reaches the disk with the next commit or flush.
    pub(super) fn note(&self, change: Change) -> Result<(), StoreError> {
        if self.notes.lock().0.len() >= MAX_NOTES {
            return self.write(&change, RecordFile::write);
        }
        self.notes.lock().0.extend(change.0);
        Ok(())
    }

    pub fn flush(&self) -> Result<(), StoreError> {
        self.write(&Change::default(), RecordFile::write)
    }
}
