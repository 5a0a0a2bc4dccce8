//! Changing checkpoints: a plan first, then a backup, then conditional writes.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use hubsim_client::ErrorKind;
use hubsim_client::unstable::BlobCondition;
use serde::{Deserialize, Serialize};

use super::diagnosis::{CLOCK_SLACK, SafePlace};
use super::inventory::{CheckpointInventory, OffsetKind, OtherBlob};
use super::lookup::{Hub, Seen};
use super::{CheckpointStatus, Doctor, DoctorError};

const BACKUP_FORMAT: u32 = 1;
const MAX_BACKUP_BYTES: u64 = 256 << 20;
const OLD_LIBRARIES: &str = "Old libraries misread global offsets: JavaScript 5 replays nearly everything, and Java before 5.21 \
                             and Go 1 fail. Upgrade every consumer first.";

type Metadata = BTreeMap<String, String>;

/// Where a reset puts a consumer group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ResetTo {
    /// Before the oldest retained event.
    Earliest,
    /// After the newest event.
    Latest,
    /// So that the next event is the first with this sequence number or a higher one.
    SequenceNumber(i64),
    /// So that the next event is the first enqueued at or after this time.
    Time(SystemTime),
}

/// One blob to write or delete.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CheckpointChange {
    /// Its name.
    pub blob: String,
    /// Its metadata now; `None` if it does not exist.
    pub before: Option<BTreeMap<String, String>>,
    /// Its metadata afterwards; `None` to delete it.
    pub after: Option<BTreeMap<String, String>>,
    /// Why.
    pub why: String,
    #[serde(skip)]
    etag: Option<String>,
}

/// What a repair would do. Nothing happens until it is given to [`Doctor::apply`].
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct RepairPlan {
    /// The changes.
    pub changes: Vec<CheckpointChange>,
    /// Blobs that it cannot mend, or that are not its to touch.
    pub left_alone: Vec<OtherBlob>,
    /// What to know before applying it.
    pub warnings: Vec<String>,
}

/// Read first, since the rest of a newer backup may have another shape.
#[derive(Deserialize)]
struct Versioned {
    hubsim_checkpoint_backup: u32,
}

#[derive(Serialize, Deserialize)]
struct Backup {
    hubsim_checkpoint_backup: u32,
    changes: Vec<CheckpointChange>,
}

/// `before`, pointing just after `event`, or at the start. Keys that are not about the position stay.
fn pointing_after(before: Option<&Metadata>, event: Option<&Seen>) -> Metadata {
    let mut metadata = before.cloned().unwrap_or_default();
    metadata.insert("offset".into(), event.map_or("-1".into(), |event| event.offset.clone()));
    metadata.insert("sequencenumber".into(), event.map_or(-1, |event| event.sequence).to_string());
    let millis = event
        .and_then(|event| event.enqueued.duration_since(UNIX_EPOCH).ok())
        .map(|since| since.as_millis() as u64);
    for (key, value) in
        [("replicationsegment", event.and_then(|event| event.segment)), ("enqueuedtime", millis)]
    {
        if metadata.remove(key).is_some() {
            metadata.extend(value.map(|value| (key.into(), value.to_string())));
        }
    }
    metadata
}

impl RepairPlan {
    fn add(
        &mut self,
        inventory: &CheckpointInventory,
        blob: String,
        after: impl FnOnce(Option<&Metadata>) -> Option<Metadata>,
        why: String,
    ) {
        let stored = inventory.blobs.get(&blob);
        let (before, etag) = (stored.map(|blob| blob.metadata.clone()), stored.map(|blob| blob.etag.clone()));
        let after = after(before.as_ref());
        if after == before {
            return;
        }
        if after.as_ref().and_then(|after| after.get("offset")).is_some_and(|offset| offset.contains(':'))
            && !self.warnings.iter().any(|said| said == OLD_LIBRARIES)
        {
            self.warnings.push(OLD_LIBRARIES.into());
        }
        self.warnings.extend(owned(inventory, &blob));
        self.changes.push(CheckpointChange { blob, before, after, why, etag });
    }
}

fn owned(inventory: &CheckpointInventory, blob: &str) -> Option<String> {
    let owner = inventory.owners.get(blob)?;
    Some(format!(
        "The processor {owner:?} owns the partition of {blob:?}. Stop it, or wait for its ownership to expire."
    ))
}

impl Doctor {
    /// Plans to give each checkpoint a global offset. Where its event may have been lost, the plan goes back to
    /// before the promotion: events may then be repeated, and none is skipped.
    pub async fn plan_migration(&self) -> Result<RepairPlan, DoctorError> {
        // Listed before it is examined, so that a checkpoint which moves meanwhile fails its conditional write.
        let inventory = self.inventory().await?;
        let examination = self.examine(None).await?;
        let mut plan = RepairPlan { left_alone: examination.others, ..RepairPlan::default() };
        let mut hubs: BTreeMap<String, Hub> = BTreeMap::new();
        for finding in examination.checkpoints {
            let checkpoint = &finding.checkpoint;
            if finding.diagnosis.is_some() && !finding.hub.replicated {
                let hub = &checkpoint.hub;
                return Err(DoctorError::Refused(format!(
                    "'{hub}' is not geo-replicated, so it has no global offsets to migrate to"
                )));
            }
            let is_done = matches!(checkpoint.offset_kind(), OffsetKind::Global | OffsetKind::Start)
                && !finding.at_risk;
            let unchanged = inventory.blobs.get(&checkpoint.blob) == Some(&checkpoint.stored);
            let (event, why) = match finding.diagnosis.map(|diagnosis| diagnosis.safe).filter(|_| unchanged) {
                _ if is_done => continue,
                Some(SafePlace::Start) => (None, finding.reason),
                Some(SafePlace::After(event)) => (Some(event), "the same event, by its global offset".into()),
                Some(SafePlace::AfterSegment(segment)) => {
                    if !hubs.contains_key(&checkpoint.hub) {
                        hubs.insert(checkpoint.hub.clone(), self.open(&checkpoint.hub).await?);
                    }
                    // Never forward, in number or in time: in a recreated hub, low numbers are new events too.
                    let handled_by =
                        checkpoint.parsed.enqueued_time.unwrap_or(checkpoint.written_at + CLOCK_SLACK);
                    let early = |event: &Seen| {
                        event.segment.is_some_and(|at| at <= segment)
                            && Some(event.sequence) <= checkpoint.sequence_number
                            && event.enqueued <= handled_by
                    };
                    let event = hubs[&checkpoint.hub].last_where(&checkpoint.partition, early).await?;
                    let repeats = if finding.status == CheckpointStatus::Unknown {
                        "; events may be repeated"
                    } else {
                        ""
                    };
                    (
                        event,
                        format!(
                            "{}. It goes back to the start of what was written after the promotion{repeats}",
                            finding.reason
                        ),
                    )
                }
                Some(SafePlace::Nowhere) | None => {
                    let why = if unchanged { finding.reason } else { "a processor is writing it".into() };
                    plan.left_alone.push(OtherBlob { blob: checkpoint.blob.clone(), why });
                    continue;
                }
            };
            plan.add(
                &inventory,
                checkpoint.blob.clone(),
                |before| Some(pointing_after(before, event.as_ref())),
                why,
            );
        }
        Ok(plan)
    }

    /// Plans to move the selected group of the selected hub, on every partition or on the selected one.
    pub async fn plan_reset(&self, to: ResetTo) -> Result<RepairPlan, DoctorError> {
        let (Some(name), Some(group)) = (&self.selection.hub, &self.selection.group) else {
            return Err(DoctorError::Invalid("a reset needs a hub and a consumer group".into()));
        };
        let (inventory, hub) = (self.inventory().await?, self.open(name).await?);
        if inventory.prefixes.is_empty() {
            // Libraries spell the name differently, so it cannot be made up.
            return Err(DoctorError::Refused(format!(
                "no processor of '{name}' in the group '{group}' has used this container"
            )));
        }
        let partitions: Vec<&String> =
            hub.partitions.iter().filter(|id| self.selection.has_partition(id)).collect();
        if partitions.is_empty() {
            return Err(DoctorError::Invalid(format!(
                "'{name}' has the partitions 0 to {}",
                hub.partitions.len().saturating_sub(1)
            )));
        }
        let mut plan = RepairPlan::default();
        for id in partitions {
            let passed = |event: &Seen| match to {
                ResetTo::Earliest => false,
                ResetTo::Latest => true,
                ResetTo::SequenceNumber(next) => event.sequence < next,
                ResetTo::Time(from) => event.enqueued < from,
            };
            let event = if to == ResetTo::Earliest { None } else { hub.last_where(id, passed).await? };
            let why = event.as_ref().map_or("it starts at the oldest event".into(), |event| {
                format!("it resumes after event {}", event.sequence)
            });
            for prefix in &inventory.prefixes {
                plan.add(
                    &inventory,
                    format!("{prefix}{id}"),
                    |before| Some(pointing_after(before, event.as_ref())),
                    why.clone(),
                );
            }
        }
        plan.left_alone = inventory
            .others
            .into_iter()
            .filter(|other| plan.changes.iter().all(|change| change.blob != other.blob))
            .collect();
        Ok(plan)
    }

    /// Plans to put back what a backup holds.
    pub async fn plan_restore(&self, backup: &Path) -> Result<RepairPlan, DoctorError> {
        let invalid = |why: String| DoctorError::Invalid(format!("{}: {why}", backup.display()));
        let mut bytes = Vec::new();
        std::fs::File::open(backup)
            .and_then(|file| file.take(MAX_BACKUP_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| invalid(error.to_string()))?;
        if bytes.len() as u64 > MAX_BACKUP_BYTES {
            return Err(invalid(format!("a backup is at most {} MiB", MAX_BACKUP_BYTES >> 20)));
        }
        let not_a_backup = |error| invalid(format!("this is not a backup of checkpoints: {error}"));
        let Versioned { hubsim_checkpoint_backup: format } =
            serde_json::from_slice(&bytes).map_err(not_a_backup)?;
        if format > BACKUP_FORMAT {
            return Err(invalid(format!("it is in format {format}, which needs a newer hubsim")));
        }
        let saved: Backup = serde_json::from_slice(&bytes).map_err(not_a_backup)?;
        let (inventory, mut plan) = (self.inventory().await?, RepairPlan::default());
        for change in saved.changes {
            let parts: Vec<&str> = change.blob.split('/').collect();
            let [_, hub @ .., group, "checkpoint", partition] = &parts[..] else {
                return Err(invalid(format!("{:?} is not the name of a checkpoint", change.blob)));
            };
            if !(self.selection.has_group(&hub.join("/"), group) && self.selection.has_partition(partition)) {
                continue;
            }
            let why = match inventory.blobs.get(&change.blob).map(|blob| &blob.metadata) {
                now if now == change.after.as_ref() => "as in the backup",
                Some(_) => "as in the backup, although it has been written again since",
                None => "as in the backup, although it is not there now: is this the same container?",
            };
            plan.add(&inventory, change.blob, |_| change.before, why.into());
        }
        Ok(plan)
    }

    /// Saves a backup in a new file, then makes each change if its blob is still as it was planned from. It
    /// refuses while a processor owns any partition in the plan.
    pub async fn apply(&self, plan: &RepairPlan, backup: &Path) -> Result<(), DoctorError> {
        let inventory = self.inventory().await?;
        if let Some(owned) = plan.changes.iter().find_map(|change| owned(&inventory, &change.blob)) {
            return Err(DoctorError::Refused(format!("nothing was changed. {owned}")));
        }
        let saved = Backup { hubsim_checkpoint_backup: BACKUP_FORMAT, changes: plan.changes.clone() };
        let save = || {
            let mut file = std::fs::File::create_new(backup)?;
            file.write_all(&serde_json::to_vec_pretty(&saved)?)?;
            file.sync_all()
        };
        save().map_err(|error| {
            DoctorError::Invalid(format!(
                "nothing was changed, since the backup {} cannot be made: {error}",
                backup.display()
            ))
        })?;

        for (done, change) in plan.changes.iter().enumerate() {
            let condition = change.etag.as_deref().map_or(BlobCondition::Absent, BlobCondition::Unchanged);
            let written = match &change.after {
                Some(metadata) => {
                    self.store.write_blob(&change.blob, metadata, condition).await.map(|etag| etag.is_some())
                }
                None => self.store.delete_blob(&change.blob, condition).await,
            };
            let why = match written {
                Ok(true) => continue,
                Ok(false) => "was not changed: something else has written it since the plan was made".into(),
                // An answer can be lost after the write has taken effect.
                Err(error) if matches!(error.kind(), ErrorKind::Store | ErrorKind::Timeout) => {
                    format!("may or may not have been changed: {error}")
                }
                Err(error) => format!("was not changed: {error}"),
            };
            let (blob, all, backup) = (&change.blob, plan.changes.len(), backup.display());
            return Err(DoctorError::Refused(format!(
                "{blob:?} {why}. {done} of {all} were, and {backup} can restore them"
            )));
        }
        Ok(())
    }
}
