//! Telling a processor's blobs from others, for the journal and for aiming faults.

use super::account::{Account, BlobName};
use crate::api::{JournalEvent, OwnerChange, StoredCheckpoint, Subject};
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

impl Account {
    /// SDKs lower-case these names, so the hub's own spelling is looked up.
    pub(super) fn topic(&self, name: &str) -> Option<Topic> {
        let name = StoreName::parse(name)?;
        let state = self.served.state.read();
        let known = name.readings().find_map(|(hub, group)| {
            let hub = &state.hubs.get(&hub.to_ascii_lowercase())?.record;
            let mut groups =
                hub.groups.iter().map(String::as_str).chain([crate::model::names::DEFAULT_GROUP]);
            Some((hub.name.as_str(), groups.find(|known| known.eq_ignore_ascii_case(group)).unwrap_or(group)))
        });
        let (hub, group) = known.or_else(|| name.readings().next())?;
        Some(Topic { hub: hub.into(), group: group.into(), partition: name.partition, role: name.role })
    }

    pub(super) fn subject(&self, name: &str, metadata: &Metadata) -> Subject {
        let Some(Topic { hub, group, partition, .. }) = self.topic(name) else { return Subject::default() };
        let identifier = layout::owner(metadata).or(metadata.get("clientidentifier").map(String::as_str));
        Subject {
            hub: Some(printable(&hub)),
            group: Some(printable(&group)),
            partition,
            identifier: identifier.map(printable),
            ..Subject::default()
        }
    }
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
