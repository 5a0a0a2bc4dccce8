//! Keys that must outlast a run. They lie in one private file, so that the catalogue can be passed around.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::directory::make_private;
use super::disk::{Disk, unless_missing};
use super::error::{At, StoreError};
use super::syncer::Syncer;

const VERSION: u32 = 1;
const MAX_BYTES: u64 = 16 << 20;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Stored {
    version: u32,
    #[serde(default)]
    secrets: BTreeMap<String, String>,
}

pub struct Secrets {
    disk: Arc<dyn Disk>,
    syncer: Arc<Syncer>,
    directory: PathBuf,
    held: Mutex<BTreeMap<String, String>>,
}

impl Secrets {
    pub(super) fn open(disk: Arc<dyn Disk>, syncer: Arc<Syncer>, data: &Path) -> Result<Self, StoreError> {
        let directory = data.join("secrets");
        let path = directory.join("keys.json");
        let bytes =
            unless_missing(disk.open(&path).and_then(|file| file.read(0, MAX_BYTES)).map(Some)).at(&path)?;
        // A kill may have come between the last change and its sync.
        syncer.note_written(&directory);
        // The parser's own message could quote a key.
        let what = "it is not a list of keys; remove it, and give the keys again";
        let stored = bytes.map_or(Ok(Stored::default()), |bytes| serde_json::from_slice(&bytes));
        match stored
            .map_err(|_| StoreError::Io { path: path.clone(), error: std::io::Error::other(what).into() })?
        {
            Stored { version, .. } if version > VERSION => {
                Err(StoreError::NewerFormat { path, found: version, known: VERSION })
            }
            Stored { secrets, .. } => Ok(Self { disk, syncer, directory, held: Mutex::new(secrets) }),
        }
    }

    pub fn get(&self, name: &str) -> Option<String> {
        self.held.lock().get(name).cloned()
    }

    /// `None` forgets it. This waits for the disk.
    pub fn set(&self, name: &str, secret: Option<&str>) -> Result<(), StoreError> {
        let mut held = self.held.lock();
        if held.get(name).map(String::as_str) == secret {
            return Ok(());
        }
        let mut stored = Stored { version: VERSION, secrets: held.clone() };
        stored.secrets.remove(name);
        stored.secrets.extend(secret.map(|secret| (name.into(), secret.into())));

        make_private(&self.directory)?;
        self.disk.create_directories(&self.directory).at(&self.directory)?;
        let (unfinished, path) = (self.directory.join("keys.new"), self.directory.join("keys.json"));
        let json = serde_json::to_vec_pretty(&stored).expect("secrets are plain text");
        let file = self.disk.write(&unfinished, &json).at(&unfinished)?;
        self.syncer.sync_by(|| file.sync())?;
        self.disk.rename(&unfinished, &path).at(&path)?;
        self.directory.ancestors().take(2).for_each(|directory| self.syncer.note_written(directory));
        *held = stored.secrets;
        Ok(())
    }
}
