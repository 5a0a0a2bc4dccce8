//! Chunk files: opened when first needed, kept under a cap, and read and written by position.

use std::fs::File;
use std::io::{self, IoSlice};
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
    /// Outside Unix the file's position is shared, so use it only while holding its log.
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

#[cfg(unix)]
pub fn read_at(file: &File, position: u64, into: &mut [u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, into, position)
}

#[cfg(not(unix))]
pub fn read_at(mut file: &File, position: u64, into: &mut [u8]) -> io::Result<()> {
    io::Seek::seek(&mut file, io::SeekFrom::Start(position))?;
    io::Read::read_exact(&mut file, into)
}

pub fn write_at(file: &File, mut position: u64, mut parts: &mut [IoSlice<'_>]) -> io::Result<()> {
    while !parts.is_empty() {
        match write_some(file, position, parts) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(written) => {
                IoSlice::advance_slices(&mut parts, written);
                position += written as u64;
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

#[cfg(target_os = "linux")]
fn write_some(file: &File, position: u64, parts: &[IoSlice<'_>]) -> io::Result<usize> {
    Ok(rustix::io::pwritev(file, parts, position)?)
}

#[cfg(not(target_os = "linux"))]
fn write_some(mut file: &File, position: u64, parts: &[IoSlice<'_>]) -> io::Result<usize> {
    io::Seek::seek(&mut file, io::SeekFrom::Start(position))?;
    io::Write::write_vectored(&mut file, parts)
}
