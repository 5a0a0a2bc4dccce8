//! The data directory: its lock and its format version.

use std::fs::{self, File, TryLockError};
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};

use super::FORMAT;
use super::disk::{Disk, SystemDisk};
use super::error::{At, StoreError};
use super::scratch::Scratch;

/// Holds the format version, and is what a running emulator locks.
const MARKER: &str = "format";
const MARKER_TEXT: &str = "hubsim data format ";

pub struct Directory {
    path: PathBuf,
    marker: File,
    /// 0 for a directory that has never been used.
    format: u32,
    /// Last, so that it goes once its file is closed.
    scratch: Option<Scratch>,
}

impl Directory {
    pub fn open(path: Option<&Path>) -> Result<Self, StoreError> {
        let Some(path) = path else {
            let scratch = Scratch::new().at(&std::env::temp_dir())?;
            let mut directory = Self::open(Some(scratch.path()))?;
            directory.scratch = Some(scratch);
            return Ok(directory);
        };
        if !Scratch::is_one(path) {
            Scratch::remove_abandoned();
        }
        // One that exists may be a volume, from which other users read the CA's certificate.
        if !path.is_dir() {
            make_private(path)?;
        }
        let mut directory = Self::lock(path.into(), true)?;
        if directory.format < FORMAT {
            directory.write_format()?;
            let place = std::path::absolute(path).at(path)?.join(MARKER);
            let to_sync = place.ancestors().take(3).filter(|_| directory.is_durable());
            SystemDisk.sync(&Vec::from_iter(to_sync.map(Into::into))).at(path)?;
        }
        Ok(directory)
    }

    pub fn is_durable(&self) -> bool {
        !Scratch::is_one(&self.path)
    }

    /// Locks a directory that exists, and changes nothing in it.
    pub fn inspect(path: &Path) -> Result<Self, StoreError> {
        if path.join(MARKER).is_file() {
            Self::lock(path.into(), false)
        } else {
            Err(StoreError::NotData(path.into()))
        }
    }

    fn lock(path: PathBuf, writable: bool) -> Result<Self, StoreError> {
        let at = path.join(MARKER);
        let marker = File::options().read(true).write(writable).create(writable).truncate(false).open(&at);
        let marker =
            marker.map_err(|error| StoreError::Unwritable { path: path.clone(), error: error.into() })?;
        match marker.try_lock() {
            Err(TryLockError::WouldBlock) => return Err(StoreError::InUse(path)),
            Err(TryLockError::Error(error)) => return Err(error).at(&at),
            Ok(()) => {}
        }
        let mut text = Vec::new();
        (&marker).take(100).read_to_end(&mut text).at(&at)?;
        // A power loss leaves zeros of a file that was never synced.
        let format = match String::from_utf8_lossy(&text).trim_matches('\0').trim() {
            "" => Some(0),
            text => text.strip_prefix(MARKER_TEXT).and_then(|version| version.parse().ok()),
        };
        match format {
            Some(found) if found > FORMAT => Err(StoreError::NewerFormat { path, found, known: FORMAT }),
            Some(format) => Ok(Self { path, marker, format, scratch: None }),
            None => Err(StoreError::Damaged { path: at, position: 0, what: "it names no hubsim format" }),
        }
    }

    fn write_format(&mut self) -> Result<(), StoreError> {
        let text = format!("{MARKER_TEXT}{FORMAT}\n");
        self.marker.rewind().and_then(|()| self.marker.write_all(text.as_bytes())).at(&self.path.join(MARKER))
    }

    /// Differs between a directory and its copy or snapshot. It changes too when the directory is moved.
    pub fn fingerprint(&self) -> Result<String, StoreError> {
        let marker = self.marker.metadata().at(&self.path)?;
        let made = marker.created().ok().and_then(|made| made.duration_since(std::time::UNIX_EPOCH).ok());
        #[cfg(unix)]
        let number = std::os::unix::fs::MetadataExt::ino(&marker);
        #[cfg(not(unix))]
        let number = 0;
        let path = self.path.canonicalize().at(&self.path)?;
        Ok(format!("{} {number} {}", path.display(), made.unwrap_or_default().as_nanos()))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        // Closing alone would leave the lock with any child process that has been forked and not yet started.
        let _ = self.marker.unlock();
    }
}

/// Makes a directory if need be, and closes it to all but its owner.
pub(super) fn make_private(path: &Path) -> Result<(), StoreError> {
    fs::create_dir_all(path)
        .map_err(|error| StoreError::Unwritable { path: path.into(), error: error.into() })?;
    // Some mounts, such as a Windows folder in a container, have no permissions to set.
    #[cfg(unix)]
    if let Err(error) = fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o700)) {
        tracing::warn!("other users may be able to read {}: {error}", path.display());
    }
    Ok(())
}
