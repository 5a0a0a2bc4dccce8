//! Room that is set aside on the disk. Without it, a full disk would also refuse the purge or delete that makes room.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use crate::store::StoreError;
use crate::store::disk::Disk;

const BYTES: usize = 2 << 20;

pub struct Reserve {
    disk: Arc<dyn Disk>,
    /// Locked while it is made or spent, so that it is not made again under the commit that needs its room.
    path: Mutex<PathBuf>,
    spent: AtomicBool,
}

impl Reserve {
    pub fn at(disk: Arc<dyn Disk>, path: PathBuf) -> Self {
        Self { disk, path: Mutex::new(path), spent: AtomicBool::new(false) }
    }

    /// Fails from when the room is spent until it has been set aside again.
    pub fn require(&self) -> io::Result<()> {
        if self.spent.load(Ordering::Relaxed) { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    /// Sets the room aside, if there is any and that has not been done.
    pub fn keep(&self) {
        let path = self.path.lock();
        if self.disk.exists(&path) || self.disk.write(&path, &vec![0; BYTES]).is_ok() {
            self.spent.store(false, Ordering::Relaxed);
        } else {
            let _ = self.disk.remove(&path);
        }
    }

    /// Gives the room to `work`, if there is any and its lack may be what `error` came from.
    pub fn spend_after(
        &self,
        error: StoreError,
        work: impl FnOnce() -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let path = self.path.lock();
        if !matches!(error, StoreError::Io { .. }) || !self.disk.exists(&path) {
            return Err(error);
        }
        self.spent.store(true, Ordering::Relaxed);
        self.disk.remove(&path).map_or(Err(error), |()| work())
    }
}
