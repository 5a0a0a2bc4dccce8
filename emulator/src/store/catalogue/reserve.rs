//! Room that is set aside on the disk. Without it, a full disk would also refuse the purge or delete that makes room.

use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

const BYTES: usize = 2 << 20;

pub struct Reserve {
    /// Locked while it is made or spent, so that it is not made again under the commit that needs its room.
    path: Mutex<PathBuf>,
    spent: AtomicBool,
}

impl Reserve {
    pub fn at(path: PathBuf) -> Self {
        Self { path: Mutex::new(path), spent: AtomicBool::new(false) }
    }

    pub fn is_spent(&self) -> bool {
        self.spent.load(Ordering::Relaxed)
    }

    /// Sets the room aside, unless that has been done.
    pub fn keep(&self) -> io::Result<()> {
        let path = self.path.lock();
        if !path.exists() {
            std::fs::write(&*path, vec![0; BYTES]).inspect_err(|_| drop(std::fs::remove_file(&*path)))?;
        }
        self.spent.store(false, Ordering::Relaxed);
        Ok(())
    }

    /// Gives the room to `work`. `None` if there is none to give.
    pub fn spend_on<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        let path = self.path.lock();
        path.exists().then(|| self.spent.store(true, Ordering::Relaxed))?;
        std::fs::remove_file(&*path).ok().map(|()| work())
    }
}
