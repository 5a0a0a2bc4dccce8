//! The one thread that writes the catalogue. Changes that wait together share a transaction, and so its syncs.

use parking_lot::{Condvar, Mutex};

use super::file::RecordFile;
use super::reserve::Reserve;
use super::{Change, Place};
use crate::store::{StoreError, Ticket};

/// Notes are held in memory, so this many keys are written without anyone asking.
pub(super) const MAX_NOTES: usize = 10_000;

pub struct Commit {
    pub frees: bool,
    pub publish: Box<dyn FnOnce() -> Result<(), StoreError> + Send>,
    pub ticket: Ticket,
}

/// A note has no [`Commit`].
type Entry = (Change, Option<Commit>);

#[derive(Default)]
struct Queue {
    entries: Vec<Entry>,
    is_due: bool,
    stopping: bool,
}

type Opener = fn(&Place) -> Result<RecordFile, redb::Error>;

pub struct Committer {
    pub place: Place,
    pub reserve: Reserve,
    open: Opener,
    /// `None` after a failure: redb stays failed for good, so it is opened afresh once there is room.
    file: Mutex<Option<RecordFile>>,
    /// Taken after `file`, and never held over a write.
    queue: Mutex<Queue>,
    due: Condvar,
}

impl Committer {
    pub fn new(place: Place, open: Opener) -> Self {
        let reserve = Reserve::at(place.disk.clone(), place.path.with_extension("reserve"));
        Self { place, reserve, open, file: Mutex::default(), queue: Mutex::default(), due: Condvar::new() }
    }

    pub fn unusable(&self, what: String) -> StoreError {
        StoreError::Catalogue { path: self.place.path.clone(), what }
    }

    fn explain(&self, error: redb::Error) -> StoreError {
        self.place.syncer.require_sound().err().unwrap_or_else(|| match error {
            redb::Error::Io(error) => StoreError::Io { path: self.place.path.clone(), error: error.into() },
            other => self.unusable(other.to_string()),
        })
    }

    pub fn with_file<T>(
        &self,
        work: impl FnOnce(&RecordFile) -> Result<T, redb::Error>,
    ) -> Result<T, StoreError> {
        self.within(&mut self.file.lock(), work)
    }

    fn within<T>(
        &self,
        slot: &mut Option<RecordFile>,
        work: impl FnOnce(&RecordFile) -> Result<T, redb::Error>,
    ) -> Result<T, StoreError> {
        let file =
            slot.take().map_or_else(|| (self.open)(&self.place), Ok).map_err(|error| self.explain(error))?;
        let value = work(&file).map_err(|error| self.explain(error))?;
        *slot = Some(file);
        Ok(value)
    }

    pub fn open_even_if_full(&self) -> Result<(), StoreError> {
        let open = || self.with_file(|_| Ok(()));
        open().or_else(|error| self.reserve.spend_after(error, open))
    }

    pub fn replace_file(&self, records: &Change) -> Result<(), StoreError> {
        let mut slot = self.file.lock();
        *slot = None;
        self.place.syncer.sync().wait_blocking()?;
        *slot = Some(RecordFile::create(&self.place, records).map_err(|error| self.explain(error))?);
        Ok(())
    }

    pub fn close_file(&self) {
        *self.file.lock() = None;
        self.place.syncer.stop();
    }

    /// Oldest first.
    pub fn each_note(&self, visit: impl FnMut(&Change)) {
        let queue = self.queue.lock();
        queue.entries.iter().filter(|(_, commit)| commit.is_none()).map(|(note, _)| note).for_each(visit);
    }

    pub fn submit(&self, change: Change, commit: Option<Commit>) {
        let queue = &mut *self.queue.lock();
        match (queue.entries.last_mut(), commit) {
            (Some((notes, None)), None) => {
                let was_short = notes.0.len() < MAX_NOTES;
                notes.0.extend(change.0);
                queue.is_due |= was_short && notes.0.len() >= MAX_NOTES;
            }
            (_, commit) => {
                queue.is_due |= commit.is_some();
                queue.entries.push((change, commit));
            }
        }
        if queue.is_due {
            self.due.notify_one();
        }
    }

    pub fn stop(&self) {
        self.queue.lock().stopping = true;
        self.due.notify_one();
    }

    pub fn run(&self) {
        loop {
            let mut queue = self.queue.lock();
            self.due.wait_while(&mut queue, |queue| !queue.is_due && !queue.stopping);
            if !queue.is_due {
                return;
            }
            drop(queue);
            for (Commit { publish, ticket, .. }, outcome) in self.write_group() {
                // Dropped before anyone hears, even if it is not called: it may hold a lock.
                ticket.resolve(outcome.and_then(move |()| publish()));
            }
        }
    }

    fn write_group(&self) -> Vec<(Commit, Result<(), StoreError>)> {
        // Held throughout, since a read would find these notes neither in the queue nor in the file.
        let mut slot = self.file.lock();
        let group = {
            let mut queue = self.queue.lock();
            queue.is_due = false;
            std::mem::take(&mut queue.entries)
        };
        let frees = |(_, commit): &Entry| commit.as_ref().is_some_and(|commit| commit.frees);
        let for_all = self.write(&mut slot, group.iter());
        let for_freeing = match for_all.clone() {
            Err(error) if group.iter().any(frees) => self.reserve.spend_after(error, || {
                self.write(&mut slot, group.iter().filter(|entry| entry.1.is_none() || frees(entry)))
            }),
            outcome => outcome,
        };

        let (mut notes, mut outcomes) = (Change::default(), Vec::new());
        for (change, commit) in group {
            match commit {
                Some(commit) if commit.frees => outcomes.push((commit, for_freeing.clone())),
                Some(commit) => outcomes.push((commit, for_all.clone())),
                None if for_freeing.is_err() => notes.0.extend(change.0),
                None => {}
            }
        }
        // Memory already rests on the notes, so they must outlive a failure.
        if !notes.0.is_empty() {
            self.queue.lock().entries.insert(0, (notes, None));
        }
        outcomes
    }

    fn write<'a>(
        &self,
        slot: &mut Option<RecordFile>,
        entries: impl Iterator<Item = &'a Entry>,
    ) -> Result<(), StoreError> {
        let changes: Vec<_> =
            entries.map(|(change, _)| change).filter(|change| !change.0.is_empty()).collect();
        if changes.is_empty() {
            return Ok(());
        }
        // A checkpoint must never outlive its event, nor a chunk's record its chunk.
        self.place.syncer.sync().wait_blocking()?;
        self.within(slot, |file| file.write(&changes))
            .inspect_err(|_| drop(self.within(slot, RecordFile::trim)))
    }
}
