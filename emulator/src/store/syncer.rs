//! Knows which files are written and not yet synced, and syncs them on a thread of its own. All who wait together
//! share one round.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::{Condvar, Mutex};

use super::disk::Disk;
use super::{StoreError, Ticket};

#[derive(Default)]
struct Round {
    written: BTreeSet<PathBuf>,
    /// `None` until someone waits for it.
    ticket: Option<Ticket>,
    stopping: bool,
}

pub struct Syncer {
    /// `None` in a temporary directory, which is never synced.
    disk: Option<Arc<dyn Disk>>,
    next: Mutex<Round>,
    /// The number of `next`, from 1.
    number: AtomicU64,
    wanted: Condvar,
    /// The system may have dropped what it could not write, and would call the next sync a success.
    failure: OnceLock<StoreError>,
}

impl Syncer {
    pub fn start(disk: Option<Arc<dyn Disk>>) -> io::Result<Arc<Self>> {
        let (next, wanted, failure) = Default::default();
        let syncer = Arc::new(Self { disk, next, number: AtomicU64::new(1), wanted, failure });
        if let Some(disk) = syncer.disk.clone() {
            let syncer = syncer.clone();
            std::thread::Builder::new().name("hubsim-sync".into()).spawn(move || syncer.run(&*disk))?;
        }
        Ok(syncer)
    }

    fn run(&self, disk: &dyn Disk) {
        loop {
            let mut next = self.next.lock();
            self.wanted.wait_while(&mut next, |next| next.ticket.is_none() && !next.stopping);
            let Some(ticket) = next.ticket.take() else { return };
            let written = Vec::from_iter(std::mem::take(&mut next.written));
            self.number.fetch_add(1, Ordering::SeqCst);
            drop(next);
            ticket.resolve(self.sync_by(|| disk.sync(&written)));
        }
    }

    /// Call it after the write, for a file, and after a name comes or goes, for its directory.
    pub fn note_written(&self, path: &Path) {
        self.note_written_again(path, &mut 0);
    }

    /// For a file that is written all the time. `noted_in` starts at 0, and spares it the lock within a round.
    pub fn note_written_again(&self, path: &Path, noted_in: &mut u64) {
        if self.disk.is_some() && *noted_in != self.number.load(Ordering::SeqCst) {
            let mut next = self.next.lock();
            next.written.insert(path.into());
            *noted_in = self.number.load(Ordering::SeqCst);
        }
    }

    /// Resolves once all that has been noted is on the disk.
    pub fn sync(&self) -> Ticket {
        let mut next = self.next.lock();
        if self.disk.is_none() || next.stopping {
            return Ticket::resolved(if next.stopping { Err(StoreError::Stopping) } else { Ok(()) });
        }
        self.wanted.notify_one();
        next.ticket.get_or_insert_default().clone()
    }

    /// Runs a sync on this thread, and remembers if it fails.
    pub fn sync_by(&self, sync: impl FnOnce() -> io::Result<()>) -> Result<(), StoreError> {
        self.require_sound()?;
        if let Some(Err(error)) = self.disk.as_ref().map(|_| sync()) {
            let failure = self.failure.get_or_init(|| StoreError::SyncFailed(error.to_string()));
            tracing::error!("{failure}");
        }
        self.require_sound()
    }

    pub fn require_sound(&self) -> Result<(), StoreError> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    pub fn stop(&self) {
        self.next.lock().stopping = true;
        self.wanted.notify_one();
    }
}
