//! Telling a processor's blobs from others, for the journal and for aiming faults.

use std::sync::Arc;

use super::account::{Account, BlobName};
use crate::api::{JournalEvent, Operation, OwnerChange, StoredCheckpoint, Subject};
use crate::broker::namespace::Namespace;
use crate::model::blob::Metadata;
use crate::model::blob::layout::{self, Mark, Role, StoreName};
use crate::model::names::{Kind, printable};
use crate::model::refusal::Refusal;

/// The journal's memory is bounded by its number of entries, so an entry's size must be too.
const MAX_KEYS: usize = 16;

/// The partition that a blob speaks of.
pub(in crate::broker) struct Topic {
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
            let mut groups = hub.groups.iter().map(String::as_str);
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

    /// Journals the use of a blob in no layout that we know, since an application may keep its place there.
    pub fn note_use(&self, name: BlobName, written: bool) {
        if StoreName::parse(name.blob).is_none() {
            let (container, blob) = (printable(name.container), printable(name.blob));
            self.served.record(JournalEvent::BlobUsed { container, blob, written });
        }
    }

    /// Logs and journals a processor's request for a container that nobody has made, which is the usual slip on
    /// moving from another store. Other requests for one are how applications check whether it exists.
    pub fn note_missing_container(&self, name: BlobName) {
        let subject = self.subject(name.blob, &Metadata::default());
        if subject.hub.is_none() {
            return;
        }
        let refusal = self.open(|open| {
            let known = open.stored.containers().keys().map(String::as_str);
            Ok(Refusal::unknown(Kind::Container, name.container, known))
        });
        if let Ok(refusal) = refusal {
            self.served.refuse(Operation::Blob, &subject, refusal, Vec::new());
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

/// What one of a processor's blobs says.
pub(in crate::broker) enum Kept {
    Owner(Option<String>),
    Checkpoint(Box<StoredCheckpoint>),
}

impl Namespace {
    /// The ownership and checkpoint blobs of its account, in the order in which they were last written.
    pub(in crate::broker) fn processor_blobs(self: &Arc<Self>) -> Result<Vec<(Topic, Kept)>, Refusal> {
        let (account, mut found) = (self.account(self), Vec::new());
        let listed = account.open(|open| {
            for (container, stored) in open.stored.containers() {
                let blobs = stored
                    .blobs
                    .iter()
                    .filter(|(name, blob)| !blob.metadata.is_empty() && StoreName::parse(name).is_some());
                found.extend(blobs.map(|(name, blob)| {
                    (
                        blob.version.map(|version| version.etag),
                        container.clone(),
                        name.clone(),
                        blob.metadata.clone(),
                    )
                }));
            }
            Ok(())
        });
        listed.map_err(|why| Refusal::Internal(why.to_string()))?;
        found.sort_unstable_by_key(|(etag, ..)| *etag);
        let read = found.iter().filter_map(|(_, container, blob, metadata)| {
            let topic = account.topic(blob)?;
            let kept = match topic.role {
                Role::Ownership => Kept::Owner(layout::owner(metadata).map(printable)),
                Role::Checkpoint => {
                    Kept::Checkpoint(Box::new(topic.checkpoint(BlobName { container, blob }, metadata)?))
                }
            };
            Some((topic, kept))
        });
        Ok(read.collect())
    }

    pub fn checkpoints(self: &Arc<Self>) -> Result<Vec<StoredCheckpoint>, Refusal> {
        let checkpoints = self.processor_blobs()?.into_iter().filter_map(|(_, kept)| match kept {
            Kept::Checkpoint(checkpoint) => Some(*checkpoint),
            Kept::Owner(_) => None,
        });
        Ok(checkpoints.collect())
    }
}
