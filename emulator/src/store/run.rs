//! What the catalogue remembers from one run to the next: how the last one ended, and where the directory was.

use serde::{Deserialize, Serialize};

use super::{Catalogue, Change, Store, StoreError};

const RUN_KEY: &str = "run";
const IDENTITY_KEY: &str = "identity";

#[derive(Serialize, Deserialize)]
struct Run {
    boot: Option<String>,
    stopped: bool,
}

/// How much of what was written can be missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The catalogue knows where each log ends.
    Stopped,
    /// The process died. The machine went on, and so has all that was written.
    Killed,
    /// The machine has started again too, so any log may have lost its end without a trace.
    PowerLost,
}

impl Ending {
    pub(super) fn of_last_run(catalogue: &Catalogue, boot: Option<String>) -> Result<Self, StoreError> {
        Ok(match catalogue.get(RUN_KEY)? {
            Some(Run { stopped: true, .. }) => Self::Stopped,
            Some(Run { boot: before @ Some(_), .. }) if before != boot => Self::PowerLost,
            _ => Self::Killed,
        })
    }
}

/// Tells a data directory from its copies, which name the same remote objects.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Identity {
    fingerprint: String,
    /// Goes into the record of each remote object that this directory makes.
    pub owner: u64,
    /// Whether the user has said that the objects from before it was copied or moved are its own too.
    pub claimed: bool,
}

impl Identity {
    pub fn load(catalogue: &Catalogue, fingerprint: String) -> Result<Self, StoreError> {
        let stored = catalogue.get::<Self>(IDENTITY_KEY)?.filter(|stored| stored.fingerprint == fingerprint);
        Ok(stored.unwrap_or_else(|| {
            let (identity, mut change) =
                (Self { fingerprint, owner: rand::random(), claimed: false }, Change::default());
            change.put(IDENTITY_KEY, &identity);
            catalogue.note(change);
            identity
        }))
    }
}

impl Store {
    /// Call it once every log has been opened, and before the first append.
    pub fn begin_run(&self) -> Result<(), StoreError> {
        // A full disk must not keep the emulator from starting, since only it can make room. The note stays.
        self.record_run(false)
            .or_else(|error| if matches!(error, StoreError::Io { .. }) { Ok(()) } else { Err(error) })
    }

    /// Call it once every log has been closed.
    pub fn end_run(&self) -> Result<(), StoreError> {
        self.record_run(true)
    }

    fn record_run(&self, stopped: bool) -> Result<(), StoreError> {
        let mut change = Change::default();
        change.put(RUN_KEY, &Run { boot: self.disk.boot(), stopped });
        self.catalogue.note(change);
        self.catalogue.flush_to_free().wait_blocking()
    }

    /// Lets later runs delete the remote objects from before the directory was copied or moved.
    pub fn claim_remote_objects(&self) -> Result<(), StoreError> {
        let mut change = Change::default();
        change.put(IDENTITY_KEY, &Identity { claimed: true, ..self.identity.clone() });
        self.catalogue.commit(change).wait_blocking()
    }
}
