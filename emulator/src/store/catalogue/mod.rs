//! Everything that is not content: records under text keys, changed atomically by one committer.

mod committer;
mod file;
mod reserve;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Ticket;
use super::disk::Disk;
use super::error::{At, StoreError};
use super::syncer::Syncer;
use committer::{Commit, Committer};
use file::RecordFile;

/// Writes that happen together or not at all. `None` removes a key.
#[derive(Default)]
pub struct Change(BTreeMap<String, Option<Vec<u8>>>);

impl Change {
    pub fn put(&mut self, key: impl Into<String>, value: &impl Serialize) {
        self.put_bytes(key, serde_json::to_vec(value).expect("catalogue records are plain data"));
    }

    pub(super) fn put_bytes(&mut self, key: impl Into<String>, bytes: Vec<u8>) {
        self.0.insert(key.into(), Some(bytes));
    }

    pub fn remove(&mut self, key: impl Into<String>) {
        self.0.insert(key.into(), None);
    }
}

/// Where a catalogue's directory is.
pub(super) struct Place {
    pub disk: Arc<dyn Disk>,
    pub syncer: Arc<Syncer>,
    pub path: PathBuf,
}

/// Reads wait for a commit in progress, so none belongs on an async worker or under a lock that a send needs.
pub struct Catalogue {
    committer: Arc<Committer>,
    thread: Option<JoinHandle<()>>,
}

impl Catalogue {
    pub(super) fn open(place: Place) -> Result<Self, StoreError> {
        super::directory::make_private(&place.path)?;
        Self::start(Committer::new(place, RecordFile::open))
    }

    pub(super) fn open_copy(place: Place) -> Result<Self, StoreError> {
        Self::start(Committer::new(place, RecordFile::open_copy))
    }

    fn start(committer: Committer) -> Result<Self, StoreError> {
        committer.open_even_if_full()?;
        let committer = Arc::new(committer);
        let (thread, own) = (std::thread::Builder::new().name("hubsim-commit".into()), committer.clone());
        let thread = thread.spawn(move || own.run()).at(&committer.place.path)?;
        Ok(Self { committer, thread: Some(thread) })
    }

    /// Sets room aside for [`Self::commit_to_free`], if there is any. It is not urgent, so start-up leaves it.
    pub fn keep_reserve(&self) {
        self.committer.reserve.keep();
    }

    /// Once the reserve has been spent, it has the first claim on any room that is freed.
    pub(super) fn require_reserve(&self) -> Result<(), StoreError> {
        self.committer.reserve.require().at(&self.committer.place.path)
    }

    fn decode<T: DeserializeOwned>(&self, key: &str, value: &[u8]) -> Result<T, StoreError> {
        serde_json::from_slice(value)
            .map_err(|error| self.committer.unusable(format!("record {key}: {error}")))
    }

    fn read(&self, key: &str) -> Result<Option<Vec<u8>>, StoreError> {
        self.committer.with_file(|file| {
            let mut found = file.get(key)?;
            self.committer
                .each_note(|note| note.0.get(key).into_iter().for_each(|value| found.clone_from(value)));
            Ok(found)
        })
    }

    fn read_under<T>(
        &self,
        prefix: &str,
        take: impl Fn(&str, &[u8]) -> T,
    ) -> Result<BTreeMap<String, T>, StoreError> {
        self.committer.with_file(|file| {
            let mut found = BTreeMap::new();
            file.each_under(prefix, |key, value| drop(found.insert(key.to_owned(), take(key, value))))?;
            self.committer.each_note(|note| {
                let later = note.0.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
                for (key, value) in later.take_while(|(key, _)| key.starts_with(prefix)) {
                    match value {
                        Some(value) => found.insert(key.clone(), take(key, value)),
                        None => found.remove(key),
                    };
                }
            });
            Ok(found)
        })
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, StoreError> {
        self.read(key)?.map(|value| self.decode(key, &value)).transpose()
    }

    pub fn require<T: DeserializeOwned>(&self, key: &str) -> Result<T, StoreError> {
        self.decode(key, &self.bytes(key)?)
    }

    pub(super) fn bytes(&self, key: &str) -> Result<Vec<u8>, StoreError> {
        self.read(key)?.ok_or_else(|| self.committer.unusable(format!("record {key} is missing")))
    }

    /// Every record under `prefix`, in the order of its key.
    pub fn scan<T: DeserializeOwned>(&self, prefix: &str) -> Result<Vec<(String, T)>, StoreError> {
        let found = self.read_under(prefix, |key, value| self.decode(key, value))?;
        found.into_iter().map(|(key, value)| Ok((key, value?))).collect()
    }

    pub fn keys(&self, prefix: &str) -> Result<Vec<String>, StoreError> {
        Ok(self.read_under(prefix, |_, _| ())?.into_keys().collect())
    }

    /// Resolves once the change would survive a power loss, with every change and every write to a file before it.
    pub fn commit(&self, change: Change) -> Ticket {
        self.commit_then(change, false, || Ok(()))
    }

    /// As [`Self::commit`], for a step that frees room on the disk, and so must work on a full one.
    pub fn commit_to_free(&self, change: Change) -> Ticket {
        self.commit_then(change, true, || Ok(()))
    }

    /// Once the change is committed, the committer calls `publish`, in the order of the changes and even if the
    /// caller has gone. It must not wait for a commit.
    pub fn commit_then(
        &self,
        change: Change,
        frees: bool,
        publish: impl FnOnce() -> Result<(), StoreError> + Send + 'static,
    ) -> Ticket {
        let ticket = Ticket::default();
        self.committer
            .submit(change, Some(Commit { frees, publish: Box::new(publish), ticket: ticket.clone() }));
        ticket
    }

    /// For what recovery could work out again: reads see it at once, and it reaches the disk with the next commit.
    pub fn note(&self, change: Change) {
        self.committer.submit(change, None);
    }

    /// Resolves once all that is noted or waiting has been committed and published.
    pub fn flush(&self) -> Ticket {
        self.commit(Change::default())
    }

    pub(super) fn flush_to_free(&self) -> Ticket {
        self.commit_to_free(Change::default())
    }

    /// Puts a new file, with these records and no others, in place of the old.
    pub(super) fn replace_all(&self, records: &Change) -> Result<(), StoreError> {
        self.committer.replace_file(records)
    }
}

impl Drop for Catalogue {
    fn drop(&mut self) {
        self.committer.stop();
        // What is published may hold the last reference to the store.
        if let Some(thread) = self.thread.take().filter(|it| it.thread().id() != std::thread::current().id())
        {
            let _ = thread.join();
        }
        self.committer.close_file();
    }
}
