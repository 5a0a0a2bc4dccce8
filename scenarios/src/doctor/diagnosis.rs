//! What has become of a checkpoint's event, from what the hub says. It claims no more than that shows.

use std::time::Duration;

use serde::Serialize;

use super::inventory::{OffsetKind, StoredCheckpoint};
use super::lookup::{Found, Seen};

/// Segments up to this were written by the first primary, and so have replaced nothing.
pub(super) const LAST_UNPROMOTED_SEGMENT: u64 = 1;
/// Blob times are in whole seconds, and come from another clock than enqueued times.
pub(super) const CLOCK_SLACK: Duration = Duration::from_secs(5);

/// What has become of a checkpoint's event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum CheckpointStatus {
    /// It is there.
    Valid,
    /// It is older than everything retained.
    Expired,
    /// The partition has not got that far.
    PastTheEnd,
    /// A forced promotion lost it.
    LostTail,
    /// Another event has its number, without any promotion: the hub was recreated, or an alias moved.
    Replaced,
    /// The public protocol cannot tell.
    Unknown,
}

/// Where a consumer can resume without missing anything.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum SafePlace {
    Start,
    After(Seen),
    /// After the last event of this segment or an earlier one.
    AfterSegment(u64),
    /// Only its owner can say.
    Nowhere,
}

#[derive(Clone, Debug)]
pub(super) struct Diagnosis {
    pub status: CheckpointStatus,
    pub reason: String,
    pub safe: SafePlace,
    pub idle: bool,
    /// Whether its numeric offset names its event in the current primary.
    pub offset_is_local: bool,
}

pub(super) fn diagnose(checkpoint: &StoredCheckpoint, found: &Found) -> Diagnosis {
    let (status, safe, reason) = judge(checkpoint, found);
    let caught_up = checkpoint.sequence_number == Some(found.partition.last_sequence_number);
    let offset_is_local =
        !found.hub.promoted || (found.numeric_offset.is_some() && found.numeric_offset == checkpoint.offset);
    Diagnosis { status, reason, safe, idle: caught_up || found.partition.is_empty, offset_is_local }
}

fn judge(checkpoint: &StoredCheckpoint, found: &Found) -> (CheckpointStatus, SafePlace, String) {
    use CheckpointStatus::{Expired, LostTail, PastTheEnd, Replaced, Unknown, Valid};
    let Found { hub, partition, event, .. } = found;
    if checkpoint.offset_kind() == OffsetKind::Start
        || checkpoint.sequence_number.is_some_and(i64::is_negative)
    {
        return (Valid, SafePlace::Start, "it names the start of the partition".into());
    }
    let Some(number) = checkpoint.sequence_number else {
        return (Unknown, SafePlace::Nowhere, "it has no sequence number to look up".into());
    };
    // With no segment of its own, it may be from before the very first promotion, however many came after.
    let segment = checkpoint.segment();
    let rewind = SafePlace::AfterSegment(segment.unwrap_or(LAST_UNPROMOTED_SEGMENT));
    let last = partition.last_sequence_number;
    let event = match event {
        Some(event) => event,
        None if number <= last => {
            return (
                Expired,
                SafePlace::Start,
                format!("event {number} has expired, so a consumer starts at the oldest one"),
            );
        }
        None if hub.promoted => {
            return (LostTail, rewind, format!("the partition has been promoted, and now ends at {last}"));
        }
        None => {
            return (
                PastTheEnd,
                SafePlace::Nowhere,
                format!("the partition ends at {last}; the hub was recreated, or an alias has moved"),
            );
        }
    };
    if event.sequence != number {
        return (LostTail, rewind, format!("there is no event {number}; the next is {}", event.sequence));
    }

    let offset = checkpoint.offset.as_deref().unwrap_or_default();
    let after_a_promotion =
        hub.promoted && event.segment.is_none_or(|at| at > segment.unwrap_or(LAST_UNPROMOTED_SEGMENT));
    let enqueued_later = event.enqueued > checkpoint.written_at + CLOCK_SLACK;
    let same_time = checkpoint.parsed.enqueued_time.map(|time| time == event.enqueued);
    let now_in = format!(
        "event {number} is now one of segment {}",
        event.segment.map_or("unknown".into(), |at| at.to_string())
    );
    if after_a_promotion && same_time != Some(true) {
        return if segment.is_some() || same_time.is_some() || enqueued_later {
            (LostTail, rewind, format!("{now_in}, stored after the one that was checkpointed"))
        } else {
            (
                Unknown,
                rewind,
                format!(
                    "{now_in}, and the checkpoint has no segment: it may mean an event that a forced promotion lost"
                ),
            )
        };
    }
    let same_offset = match checkpoint.offset_kind() {
        OffsetKind::Start | OffsetKind::Absent => true,
        // Once geo-replication has been turned off, events no longer show their global offsets.
        OffsetKind::Global if !hub.replicated => {
            return (
                Unknown,
                SafePlace::Nowhere,
                "its offset is global, and the hub is not geo-replicated".into(),
            );
        }
        OffsetKind::Global => offset == event.offset,
        OffsetKind::Numeric if !hub.replicated => offset == event.offset,
        // After a promotion it is in the terms of some earlier primary, which can no longer be asked.
        OffsetKind::Numeric => {
            hub.promoted || found.numeric_offset.as_deref().is_none_or(|local| local == offset)
        }
    };
    if !same_offset || same_time == Some(false) {
        (
            Replaced,
            SafePlace::Nowhere,
            format!(
                "event {number} is not the one that was checkpointed; the hub was recreated, or an alias has moved"
            ),
        )
    } else if enqueued_later && same_time.is_none() {
        (
            Unknown,
            SafePlace::Nowhere,
            format!(
                "event {number} was enqueued after the checkpoint was written; the hub may have been recreated"
            ),
        )
    } else {
        (Valid, SafePlace::After(event.clone()), format!("event {number} is there"))
    }
}
