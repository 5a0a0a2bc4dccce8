//! Chunk files: opened when first needed, and kept under a cap.

use std::io;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;

use super::disk::{Disk, DiskFile};

/// Leaves most of even macOS's default of 256 descriptors for sockets.
const MAX_OPEN: NonZeroUsize = NonZeroUsize::new(128).unwrap();

pub struct OpenFiles {
    disk: Arc<dyn Disk>,
    open: Mutex<LruCache<std::ffi::OsString, Arc<dyn DiskFile>>>,
}

impl OpenFiles {
    pub fn new(disk: Arc<dyn Disk>) -> Self {
        Self { disk, open: Mutex::new(LruCache::new(MAX_OPEN)) }
    }

    /// Use it only while holding its log.
    pub fn get(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        if let Some(file) = self.open.lock().get(path.as_os_str()) {
            return Ok(file.clone());
        }
        let file = self.disk.open(path)?;
        let _closed_after_unlocking = self.open.lock().push(path.into(), file.clone());
        Ok(file)
    }

    /// Lets go of the file at `path`, and returns it if it was open.
    pub fn close(&self, path: &Path) -> Option<Arc<dyn DiskFile>> {
        self.open.lock().pop(path.as_os_str())
    }

    pub fn close_under(&self, directory: &Path) {
        let paths: Vec<_> = self.open.lock().iter().map(|(path, _)| path.clone()).collect();
        for path in paths.iter().map(Path::new).filter(|path| path.starts_with(directory)) {
            self.close(path);
        }
    }
}
