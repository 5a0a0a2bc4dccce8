//! Telling a processor's blobs from others, for the journal and for aiming faults.

use super::Namespace;
use crate::api::{JournalEvent, OwnerChange, StoredCheckpoint};
use crate::broker::blob::BlobName;
use crate::model::blob::Metadata;
use crate::model::blob::layout::{self, Mark, Role, StoreName};
use crate::model::names::printable;

/// The journal's memory is bounded by its number of entries, so an entry's size must be too.
const MAX_KEYS: usize = 16;

/// The partition that a blob speaks of.
pub(super) struct Topic {
    pub hub: String,
    pub group: String,
    pub partition: Option<u32>,
    pub role: Role,
}

impl Topic {
    pub fn checkpoint(&self, name: BlobName, metadata: &Metadata) -> Option<StoredCheckpoint> {
        let mark = Mark::read(metadata);
        Some(StoredCheckpoint {
            container: name.container.into(),
            blob: name.blob.into(),
            hub: self.hub.clone(),
            group: self.group.clone(),
            partition: self.partition?,
            offset: mark.offset.map(printable),
            sequence: mark.sequence,
            segment: mark.segment,
            metadata: metadata
                .iter()
                .take(MAX_KEYS)
                .map(|(key, value)| (printable(key), printable(value)))
                .collect(),
        })
    }

    /// What the journal should say of a write that replaced the metadata. `after` is `None` for a delete.
    pub fn event(&self, name: BlobName, before: &Metadata, after: Option<&Metadata>) -> Option<JournalEvent> {
        if self.role == Role::Checkpoint {
            // Some stores make the blob first, and write the checkpoint in a second request.
            let written = after.filter(|metadata| !metadata.is_empty())?;
            return Some(JournalEvent::Checkpoint(Box::new(self.checkpoint(name, written)?)));
        }
        let (previous, owner) = (layout::owner(before), after.and_then(layout::owner));
        let partition = self.partition.filter(|_| previous != owner)?;
        Some(JournalEvent::OwnerChanged(Box::new(OwnerChange {
            container: name.container.into(),
            blob: name.blob.into(),
            hub: self.hub.clone(),
            group: self.group.clone(),
            partition,
            owner: owner.map(printable),
            previous: previous.map(printable),
        })))
    }
}

/// What one of a processor's blobs says.
pub(super) enum Kept {
    Owner(Option<String>),
    Checkpoint(Box<StoredCheckpoint>),
}

impl Namespace {
    /// SDKs lower-case these names, so the hub's own spelling is looked up.
    pub(super) fn topic(&self, name: &str) -> Option<Topic> {
        let name = StoreName::parse(name)?;
        let known = name.readings().find_map(|(hub, group)| {
            let hub = &self.entities.find(hub)?.record;
            Some((hub.name.clone(), hub.group(group).unwrap_or(group).into()))
        });
        let (hub, group) =
            known.or_else(|| name.readings().next().map(|(hub, group)| (hub.into(), group.into())))?;
        Some(Topic { hub, group, partition: name.partition, role: name.role })
    }

    /// The ownership and checkpoint blobs of its account, in the order in which they were last written.
    pub(super) fn processor_blobs(&self) -> Vec<(Topic, Kept)> {
        let found = self.blobs().metadata_of(|name| StoreName::parse(name).is_some());
        let read = found.iter().filter_map(|(container, blob, metadata)| {
            let topic = self.topic(blob)?;
            let kept = match topic.role {
                Role::Ownership => Kept::Owner(layout::owner(metadata).map(printable)),
                Role::Checkpoint => {
                    Kept::Checkpoint(Box::new(topic.checkpoint(BlobName { container, blob }, metadata)?))
                }
            };
            Some((topic, kept))
        });
        read.collect()
    }

    pub fn checkpoints(&self) -> Vec<StoredCheckpoint> {
        let checkpoints = self.processor_blobs().into_iter().filter_map(|(_, kept)| match kept {
            Kept::Checkpoint(checkpoint) => Some(*checkpoint),
            Kept::Owner(_) => None,
        });
        checkpoints.collect()
    }
}
