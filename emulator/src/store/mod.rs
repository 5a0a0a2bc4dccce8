//! What is kept on disk: a catalogue, and each partition's events in append-only chunk files.
//!
//! A step that touches both is recorded in the catalogue first, and recovery finishes it.

mod catalogue;
mod chunk;
mod directory;
mod error;
mod files;
#[cfg(any(test, feature = "internals"))]
pub mod fuzz;
mod log;
mod record;
mod recovery;
mod remote;
mod syncer;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use catalogue::{Catalogue, Change};
pub use error::StoreError;
pub use log::{Log, ReadPlace, Records};
pub use record::{Batch, Header, Protocol, Record, Span};
pub use remote::{
    AccountRecord, CopyId, CopyJob, Download, RemoteChunk, RemoteError, Source, Tier, TierRecord, blocking,
};
pub use syncer::Synced;

use crate::model::position::{Incarnation, PartitionKey};
use directory::Directory;
use error::At;
use files::OpenFiles;
use remote::Remote;
use syncer::Syncer;

/// The version of everything under the data directory.
pub const FORMAT: u32 = 1;

#[derive(Clone, Debug)]
pub struct Options {
    /// `None` for a temporary directory.
    pub directory: Option<PathBuf>,
    pub fsync: bool,
    /// A chunk closes once it is this long. It bounds what recovery reads, and what retention cannot yet free.
    pub chunk_bytes: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self { directory: None, fsync: false, chunk_bytes: 64 << 20 }
    }
}

pub struct Store {
    pub catalogue: Catalogue,
    files: OpenFiles,
    syncer: Option<Syncer>,
    pub remote: Remote,
    // Last, so that the lock outlives everything that writes under it.
    directory: Directory,
}

const DELETED_HUBS: &str = "deleted-hub/";

impl Store {
    pub fn open(options: &Options) -> Result<Arc<Self>, StoreError> {
        let directory = Directory::open(options.directory.as_deref())?;
        let catalogue_path = directory.path().join("catalogue");
        if !Catalogue::exists_in(&catalogue_path) && directory.path().join("chunks").exists() {
            return Err(StoreError::Damaged { path: catalogue_path, position: 0, what: "it is missing" });
        }
        let store = Self {
            catalogue: Catalogue::open(catalogue_path, options.directory.is_some())?,
            files: OpenFiles::default(),
            syncer: options.fsync.then(Syncer::start).transpose().at(directory.path())?,
            remote: Remote::new(options),
            directory,
        };
        store.recover_remote()?;
        store.finish_deletes()?;
        Ok(Arc::new(store))
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    fn hub_path(&self, hub: Incarnation) -> PathBuf {
        self.path().join("chunks").join(hub.to_string())
    }

    fn partition_path(&self, key: PartitionKey) -> PathBuf {
        self.hub_path(key.hub).join(key.index.to_string())
    }

    /// Adds the deletion of a hub's events to `change`. Once that is committed, call [`Self::finish_deletes`].
    pub fn plan_delete(&self, hub: Incarnation, change: &mut Change) {
        change.put(format!("{DELETED_HUBS}{hub}"), &hub);
    }

    pub fn finish_deletes(&self) -> Result<(), StoreError> {
        for (key, hub) in self.catalogue.scan::<Incarnation>(DELETED_HUBS)? {
            let path = self.hub_path(hub);
            self.files.close_under(&path);
            unless_missing(std::fs::remove_dir_all(&path)).at(&path)?;
            let mut change = Change::default();
            for prefix in log::catalogue_prefixes(hub) {
                self.catalogue.keys(&prefix)?.into_iter().for_each(|key| change.remove(key));
            }
            remote::ledger::doom_hub(&self.catalogue, hub, &mut change)?;
            change.remove(key);
            self.catalogue.commit_to_free(change)?;
        }
        Ok(())
    }
}

fn unless_missing(result: std::io::Result<()>) -> std::io::Result<()> {
    result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
