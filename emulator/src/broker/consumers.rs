//! Where each consumer group is: its readers, beside what its processors keep in the Blob endpoint.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::blob::Kept;
use super::namespace::Namespace;
use super::tiering::{Stall, across_tiers};
use crate::api::{Backlog, Consumers, GroupProgress, HubInfo, PartitionProgress, StoredCheckpoint};
use crate::model::position::SequenceNumber;
use crate::model::refusal::Refusal;

/// A checkpoint as a position, in the most exact form that it allows.
fn position(checkpoint: &StoredCheckpoint) -> Result<String, Refusal> {
    match (checkpoint.offset.as_deref(), checkpoint.segment, checkpoint.sequence) {
        (Some(global), ..) if global.contains(':') => Ok(global.into()),
        (_, Some(segment), Some(sequence)) => Ok(format!("{segment}:{sequence}")),
        (_, None, Some(sequence)) => Ok(sequence.to_string()),
        (Some(offset), _, None) => Ok(format!("offset={offset}")),
        (None, _, None) => {
            Err(Refusal::Invalid("the checkpoint has no offset and no sequence number".into()))
        }
    }
}

#[derive(Default)]
struct Groups(BTreeMap<(String, String), Vec<PartitionProgress>>);

impl Groups {
    fn row(&mut self, hub: &HubInfo, group: &str, partition: u32) -> Option<&mut PartitionProgress> {
        hub.partitions.get(partition as usize)?;
        let blank = |partition| PartitionProgress { partition, ..PartitionProgress::default() };
        let rows = self.0.entry((hub.name.clone(), group.into()));
        rows.or_insert_with(|| hub.partitions.iter().map(|info| blank(info.id)).collect())
            .get_mut(partition as usize)
    }
}

impl Namespace {
    pub async fn consumers(self: &Arc<Self>) -> Result<Consumers, Refusal> {
        let mut groups = tokio::task::block_in_place(|| self.groups_in_use())?;
        for GroupProgress { hub, partitions, .. } in &mut groups {
            for row in partitions {
                let backlog = match row.checkpoint.as_ref().map(position) {
                    Some(Ok(after)) => self.backlog(hub, row.partition, &after).await,
                    Some(Err(unreadable)) => Err(unreadable),
                    None => across_tiers(|| self.unsent(hub, row)).await,
                };
                (row.problem, row.backlog) = (backlog.as_ref().err().map(Refusal::to_string), backlog.ok());
                tokio::task::coop::consume_budget().await;
            }
        }
        Ok(Consumers { groups, refusals: self.refusals.recent() })
    }

    fn groups_in_use(self: &Arc<Self>) -> Result<Vec<GroupProgress>, Refusal> {
        let hubs: BTreeMap<_, _> = self.hubs()?.into_iter().map(|hub| (hub.name.clone(), hub)).collect();
        let mut groups = Groups::default();
        for hub in hubs.values() {
            for (partition, reader) in
                hub.partitions.iter().flat_map(|info| info.readers.iter().map(|reader| (info.id, reader)))
            {
                if let Some(row) = groups.row(hub, &reader.group, partition) {
                    row.readers.push(reader.clone());
                }
            }
        }
        for (topic, kept) in self.processor_blobs()? {
            let hub = hubs.get(&topic.hub).filter(|hub| hub.groups.contains(&topic.group));
            let Some(row) =
                hub.zip(topic.partition).and_then(|(hub, index)| groups.row(hub, &topic.group, index))
            else {
                continue;
            };
            match kept {
                Kept::Owner(owner) => row.owner = owner,
                Kept::Checkpoint(checkpoint) => row.checkpoint = Some(*checkpoint),
            }
        }
        Ok(groups
            .0
            .into_iter()
            .map(|((hub, group), partitions)| GroupProgress { hub, group, partitions })
            .collect())
    }

    fn unsent(&self, hub: &str, row: &PartitionProgress) -> Result<Backlog, Stall> {
        let next = row.readers.iter().map(|reader| reader.next_sequence).min().unwrap_or(0);
        let state = self.state.read();
        let log = &state.hub(hub)?.partition(&row.partition.to_string())?.1.lock().log;
        let next = SequenceNumber(next).max(log.begin().sequence);
        Ok(Backlog {
            backlog: log.end().events_before.saturating_sub(log.events_before(next)?),
            naive: log.end().last_sequence() + 1 - next.0 as i64,
            phantom: 0,
            ambiguous: false,
            backlog_if_lost: None,
        })
    }
}
