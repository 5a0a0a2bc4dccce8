//! What each library would do on starting from a checkpoint, worked out from how it is known to behave.

use hubsim_client::unstable::{OnInvalidOffset, Quirks, ReadOffset, Resume};
use serde::Serialize;

use super::diagnosis::{CheckpointStatus, Diagnosis};
use super::inventory::{OffsetKind, StoredCheckpoint};
use super::lookup::HubFacts;

const EXACT: &str = "resumes exactly";
const OLDEST: &str = "starts at the oldest event";

/// Libraries that would all do the same.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Forecast {
    /// What they would do.
    pub outcome: &'static str,
    /// Such as `python-5.15`.
    pub libraries: Vec<&'static str>,
}

pub(super) fn forecast(checkpoint: &StoredCheckpoint, diagnosis: &Diagnosis, hub: HubFacts) -> Vec<Forecast> {
    let mut forecasts: Vec<Forecast> = Vec::new();
    // The real libraries are the ones with a version in their names.
    for library in Quirks::names().filter(|name| name.ends_with(|c: char| c.is_ascii_digit())) {
        let Ok(quirks) = Quirks::named(library) else { continue };
        let outcome = outcome(&quirks, checkpoint.offset_kind(), diagnosis, hub);
        match forecasts.iter_mut().find(|forecast| forecast.outcome == outcome) {
            Some(forecast) => forecast.libraries.push(library),
            None => forecasts.push(Forecast { outcome, libraries: vec![library] }),
        }
    }
    forecasts
}

/// Whether a current library would fail to resume from it. That old ones misread a global offset is no fault
/// of the checkpoint's, and nor is the lack of an offset while sequence numbers are still safe.
pub(super) fn at_risk(checkpoint: &StoredCheckpoint, diagnosis: &Diagnosis, hub: HubFacts) -> bool {
    let sound = matches!(diagnosis.status, CheckpointStatus::Valid | CheckpointStatus::Expired);
    !sound || (hub.promoted && checkpoint.offset_kind() == OffsetKind::Numeric)
}

fn outcome(quirks: &Quirks, kind: OffsetKind, diagnosis: &Diagnosis, hub: HubFacts) -> &'static str {
    let by_number = match (quirks.resume, kind, quirks.read_offset) {
        (_, OffsetKind::Start, _) => return OLDEST,
        (Resume::SequenceThenOffset | Resume::SegmentThenOffset, ..) => true,
        (_, OffsetKind::Global, ReadOffset::LeadingDigits) => {
            return "reads the offset as its first number, and replays nearly everything";
        }
        (_, OffsetKind::Global, ReadOffset::NumberOrFail) => return "fails: it cannot parse the offset",
        (_, OffsetKind::Global, ReadOffset::NumberOrIgnore) => true,
        (Resume::OffsetOnly, OffsetKind::Absent, _) => return "fails: it needs an offset",
        (_, OffsetKind::Absent, ReadOffset::Opaque | ReadOffset::NumberOrFail) => {
            return "fails if the offset is placeholder text, and otherwise goes by the sequence number";
        }
        (_, OffsetKind::Absent, _) => true,
        _ => false,
    };
    if !by_number && kind == OffsetKind::Numeric && hub.promoted {
        match (quirks.capability, quirks.on_invalid_offset) {
            (true, OnInvalidOffset::InitialPosition) => {
                return "is refused, and starts at its default position: it repeats or skips";
            }
            (true, OnInvalidOffset::Earliest) => return "is refused, and replays from the oldest event",
            (true, OnInvalidOffset::LoopSilently) => return "is refused for ever, and reports nothing",
            (true, _) => return "is refused for ever",
            (false, _) if !diagnosis.offset_is_local => {
                return "takes it for an offset of the new primary: it replays, skips or is refused";
            }
            (false, _) => {}
        }
    }
    match diagnosis.status {
        CheckpointStatus::Valid => EXACT,
        CheckpointStatus::Expired => OLDEST,
        CheckpointStatus::PastTheEnd => {
            "is refused until the partition is long enough, and then skips all before"
        }
        CheckpointStatus::Replaced => "skips the events before it",
        CheckpointStatus::LostTail if by_number => {
            "is refused, or skips the events that took the lost numbers"
        }
        CheckpointStatus::LostTail => {
            "unknown: Azure does not document it; hubsim by default goes back to where the log diverged"
        }
        CheckpointStatus::Unknown => "unknown: it resumes exactly, or skips",
    }
}
