//! Temporary directories that do not outlast their process for long, even if it is killed.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

const PREFIX: &str = "hubsim-tmp-";
/// Its maker holds this file's lock.
const LOCK: &str = "format";
/// Written only here, so that no sweep can take a directory that the user named.
const DISPOSABLE: &str = "disposable";

/// A directory that goes when this is dropped, or else when any hubsim next starts.
#[derive(Debug)]
pub struct Scratch {
    path: PathBuf,
    /// systemd's cleaner spares a directory that is locked, with all that is in it.
    _locks: (File, Option<File>),
    _outer: tempfile::TempDir,
}

impl Scratch {
    /// An empty one, which only this user can reach.
    pub fn new() -> io::Result<Self> {
        Self::remove_abandoned();
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let outer = builder.prefix(PREFIX).tempdir()?;
        let (lock, path) = (File::create(outer.path().join(LOCK))?, outer.path().join("files"));
        lock.lock()?;
        fs::write(outer.path().join(DISPOSABLE), "")?;
        fs::create_dir(&path)?;
        let against_cleaners = File::open(outer.path()).ok().filter(|it| it.try_lock_shared().is_ok());
        Ok(Self { path, _locks: (lock, against_cleaners), _outer: outer })
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn remove_abandoned() {
        for path in
            fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten().map(|entry| entry.path())
        {
            if is_disposable(&path) && File::open(path.join(LOCK)).is_ok_and(|lock| lock.try_lock().is_ok()) {
                let _ = fs::remove_dir_all(&path);
            }
        }
    }

    /// Whether `path` is one of these, and so is not worth a sync.
    pub(crate) fn is_one(path: &Path) -> bool {
        path.parent().is_some_and(is_disposable)
    }
}

fn is_disposable(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(PREFIX))
        && path.join(DISPOSABLE).exists()
}
