//! Chunk files, opened when first needed and kept under a cap.

use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;

/// Leaves most of even macOS's default of 256 descriptors for sockets.
const MAX_OPEN: NonZeroUsize = NonZeroUsize::new(128).unwrap();

pub struct OpenFiles(Mutex<LruCache<std::ffi::OsString, Arc<File>>>);

impl Default for OpenFiles {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(MAX_OPEN)))
    }
}

impl OpenFiles {
    /// The file's position is shared, so use it only while holding its log.
    pub fn get(&self, path: &Path) -> io::Result<Arc<File>> {
        if let Some(file) = self.0.lock().get(path.as_os_str()) {
            return Ok(file.clone());
        }
        let file = Arc::new(File::options().read(true).write(true).open(path)?);
        let _closed_after_unlocking = self.0.lock().push(path.into(), file.clone());
        Ok(file)
    }

    /// Closes the file at `path`, or all those in the directory at `path`.
    pub fn close_under(&self, path: &Path) {
        let mut open = self.0.lock();
        let doomed: Vec<_> =
            open.iter().map(|(at, _)| at).filter(|at| Path::new(at).starts_with(path)).cloned().collect();
        for at in doomed {
            open.pop(&at);
        }
    }
}
