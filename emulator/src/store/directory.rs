//! The data directory: its lock, its format version, and the removal of temporary ones.

use std::fs::{self, File, TryLockError};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use super::FORMAT;
use super::error::{At, StoreError};

/// Holds the format version, and is what a running emulator locks.
const MARKER: &str = "format";
const MARKER_TEXT: &str = "hubsim data format ";
/// Written only into temporary directories, so that no sweep can take a directory that the user named.
const DISPOSABLE: &str = "disposable";
const TEMPORARY_PREFIX: &str = "hubsim-tmp-";

pub struct Directory {
    path: PathBuf,
    marker: File,
    temporary: bool,
}

impl Directory {
    pub fn open(path: Option<&Path>) -> Result<Self, StoreError> {
        let Some(path) = path else { return Self::temporary() };
        // One that exists may be a volume, from which other users read the CA's certificate.
        if !path.is_dir() {
            make_private(path)?;
        }
        Self::lock(path.into(), false)
    }

    fn temporary() -> Result<Self, StoreError> {
        let parent = std::env::temp_dir();
        remove_abandoned(&parent);
        let path = tempfile::Builder::new().prefix(TEMPORARY_PREFIX).tempdir_in(&parent).at(&parent)?.keep();
        make_private(&path)?;
        let directory = Self::lock(path, true)?;
        fs::write(directory.path.join(DISPOSABLE), "").at(&directory.path)?;
        Ok(directory)
    }

    fn lock(path: PathBuf, temporary: bool) -> Result<Self, StoreError> {
        let at = path.join(MARKER);
        let marker = File::options().read(true).write(true).create(true).truncate(false).open(&at);
        let mut marker = marker.map_err(|error| StoreError::Unwritable { path: path.clone(), error })?;
        match marker.try_lock() {
            Err(TryLockError::WouldBlock) => return Err(StoreError::InUse(path)),
            Err(TryLockError::Error(error)) => return Err(error).at(&at),
            Ok(()) => {}
        }
        let mut text = Vec::new();
        (&marker).take(100).read_to_end(&mut text).at(&at)?;
        if text.is_empty() {
            marker.write_all(format!("{MARKER_TEXT}{FORMAT}\n").as_bytes()).at(&at)?;
        } else {
            match String::from_utf8_lossy(&text).trim().strip_prefix(MARKER_TEXT).and_then(|v| v.parse().ok())
            {
                Some(found) if found > FORMAT => return Err(StoreError::NewerFormat { path, found }),
                Some(_) => {}
                None => {
                    return Err(StoreError::Damaged {
                        path: at,
                        position: 0,
                        what: "it names no hubsim format",
                    });
                }
            }
        }
        Ok(Self { path, marker, temporary })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        if self.temporary {
            let _ = fs::remove_dir_all(&self.path);
        }
        // Closing alone would leave the lock with any child process that has been forked and not yet started.
        let _ = self.marker.unlock();
    }
}

/// Makes a directory if need be, and closes it to all but its owner.
pub(super) fn make_private(path: &Path) -> Result<(), StoreError> {
    fs::create_dir_all(path).map_err(|error| StoreError::Unwritable { path: path.into(), error })?;
    // Some mounts, such as a Windows folder in a container, have no permissions to set.
    #[cfg(unix)]
    if let Err(error) = fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o700)) {
        tracing::warn!("other users may be able to read {}: {error}", path.display());
    }
    Ok(())
}

/// Removes what killed emulators left behind. A live one still holds its lock.
fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let path = entry.path();
        let ours = entry.file_name().to_string_lossy().starts_with(TEMPORARY_PREFIX)
            && path.join(DISPOSABLE).exists();
        if ours && File::open(path.join(MARKER)).is_ok_and(|marker| marker.try_lock().is_ok()) {
            let _ = fs::remove_dir_all(&path);
        }
    }
}
