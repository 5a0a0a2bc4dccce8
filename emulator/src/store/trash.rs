//! Chunk files that their logs have let go of. They are removed later, with no log held.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::error::At;
use super::{Store, StoreError};

#[derive(Default)]
pub(super) struct Trash(Mutex<BTreeSet<PathBuf>>);

impl Trash {
    pub fn add(&self, chunk: PathBuf) {
        self.0.lock().insert(chunk);
    }

    /// Ask before listing the directory, since a file leaves the disk before it leaves the trash.
    pub fn under(&self, directory: &Path) -> Vec<PathBuf> {
        let trash = self.0.lock();
        trash
            .range(directory.to_path_buf()..)
            .take_while(|path| path.starts_with(directory))
            .cloned()
            .collect()
    }
}

impl Store {
    pub fn has_trash(&self) -> bool {
        !self.trash.0.lock().is_empty()
    }

    /// Commits what has been noted, and then removes the files that this has made needless.
    pub fn empty_trash(&self) -> Result<(), StoreError> {
        let doomed = self.trash.0.lock().clone();
        if doomed.is_empty() {
            return Ok(());
        }
        self.catalogue.flush_to_free().wait_blocking()?;
        for chunk in doomed {
            self.remove_chunk(&chunk)?;
            self.trash.0.lock().remove(&chunk);
        }
        self.catalogue.keep_reserve();
        Ok(())
    }

    pub(super) fn remove_chunk(&self, chunk: &Path) -> Result<(), StoreError> {
        self.files.close(chunk);
        [chunk.with_extension("index"), chunk.into()]
            .iter()
            .try_for_each(|path| self.disk.remove(path).at(path))
    }
}
