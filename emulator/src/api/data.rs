//! What checking a data directory has found.

use serde::{Deserialize, Serialize};

/// The state of a data directory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DataReport {
    /// Whether what it lists has been mended.
    pub repaired: bool,
    /// How many partitions were read.
    pub partitions_read: u64,
    /// Those that are damaged, or have lost events.
    pub partitions: Vec<PartitionDamage>,
    /// Blobs whose content is damaged. A repair deletes them.
    pub blobs: Vec<DamagedBlob>,
}

impl DataReport {
    /// Whether it found nothing that a start or a repair had not dealt with before.
    pub fn is_sound(&self) -> bool {
        let is_sound = |it: &PartitionDamage| it.damage.is_empty() && it.lost.iter().all(|lost| lost.earlier);
        self.blobs.is_empty() && self.partitions.iter().all(is_sound)
    }
}

/// What is wrong with one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PartitionDamage {
    /// Its namespace.
    pub namespace: String,
    /// Its hub.
    pub hub: String,
    /// Its index.
    pub partition: u32,
    /// Each damaged file, with the place and the reason.
    pub damage: Vec<String>,
    /// The events that it has lost.
    pub lost: Vec<LostEvents>,
}

/// Sequence numbers that have no events, and are never given out again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LostEvents {
    /// The first of them.
    pub first_sequence: u64,
    /// The number after the last of them.
    pub next_sequence: u64,
    /// How many events they held, if that is known.
    pub events: Option<u64>,
    /// Whether an earlier start or repair has written them off already.
    pub earlier: bool,
    /// The same, in words.
    pub description: String,
}

/// A blob whose content cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DamagedBlob {
    /// The namespace whose account has it.
    pub namespace: String,
    /// `CONTAINER/NAME`.
    pub blob: String,
    /// The file, the place and the reason.
    pub damage: String,
}
