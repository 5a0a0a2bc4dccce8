//! What the checker finds.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What counts as "given to the consumer group", the weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Evidence {
    /// The emulator sent it to the library, which may never have passed it on.
    Delivered,
    /// The consumer said that its handler had finished it.
    Processed,
    /// It is in the application's sink, or in its output hub.
    Stored,
}

impl fmt::Display for Evidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Delivered => "delivered",
            Self::Processed => "processed",
            Self::Stored => "stored",
        })
    }
}

/// How many events met each fate. One event can count under several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Counts {
    /// The service accepted the send.
    pub acknowledged: u64,
    /// Acknowledged, and no longer in the log, other than by retention, a purge or a delete.
    pub lost: u64,
    /// In the log, after the group's first position, and the group moved past it without getting it.
    pub skipped: u64,
    /// Given to the group more than once.
    pub repeated: u64,
    /// Given to the group, and lost afterwards.
    pub phantom: u64,
    /// Given after a later event of its key, other than by a restart from an earlier position.
    pub reordered: u64,
    /// In the log, and still not read when the drill's patience ran out.
    pub stalled: u64,
    /// Handled only after a checkpoint had passed it, so that a crash in between would have lost it.
    pub ahead: u64,
    /// Sent by someone else, and not judged.
    pub foreign: u64,
    /// Still in the log, and not in the sink or the output hubs.
    pub missing: u64,
    /// In the sink on more than one line, or in an output hub more than once.
    pub duplicated: u64,
    /// The user's producer took it as sent, and the service never stored it.
    pub dropped: u64,
}

impl Counts {
    pub(crate) fn named(&self) -> [(&'static str, u64); 12] {
        [
            ("acknowledged", self.acknowledged),
            ("lost", self.lost),
            ("skipped", self.skipped),
            ("repeated", self.repeated),
            ("phantom", self.phantom),
            ("reordered", self.reordered),
            ("stalled", self.stalled),
            ("ahead", self.ahead),
            ("foreign", self.foreign),
            ("missing", self.missing),
            ("duplicated", self.duplicated),
            ("dropped", self.dropped),
        ]
    }

    /// Such as `skipped, repeated`, or `exact` if nothing went wrong.
    pub(crate) fn kinds(&self) -> String {
        let found = Vec::from_iter(
            self.named().into_iter().skip(1).filter(|(_, count)| *count > 0).map(|(word, _)| word),
        );
        if found.is_empty() { "exact".into() } else { found.join(", ") }
    }

    /// The counts that every report has, and any other that is not zero.
    pub(crate) fn shown(&self) -> Vec<(&'static str, u64)> {
        self.named()
            .into_iter()
            .enumerate()
            .filter(|(at, (_, count))| *at < 7 || *count > 0)
            .map(|(_, it)| it)
            .collect()
    }
}

/// Such as `12 skipped, 3 repeated`, or `exact` if nothing went wrong.
impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let found = self.named().into_iter().skip(1).filter(|(_, count)| *count > 0);
        let found: Vec<String> = found.map(|(word, count)| format!("{count} {word}")).collect();
        f.pad(&if found.is_empty() { "exact".into() } else { found.join(", ") })
    }
}

/// The words of [`Counts`] that name something gone wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum AnomalyKind {
    Skipped,
    Stalled,
    Reordered,
    Lost,
    Phantom,
    Repeated,
    Ahead,
    Missing,
    Duplicated,
    Dropped,
}

impl AnomalyKind {
    /// Whether a drill fails on it, unless it expects otherwise.
    pub(crate) fn is_unsafe(self) -> bool {
        !matches!(self, Self::Lost | Self::Phantom | Self::Repeated)
    }
}

impl fmt::Display for AnomalyKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Skipped => "skipped",
            Self::Stalled => "stalled",
            Self::Reordered => "reordered",
            Self::Lost => "lost",
            Self::Phantom => "phantom",
            Self::Repeated => "repeated",
            Self::Ahead => "ahead",
            Self::Missing => "missing",
            Self::Duplicated => "duplicated",
            Self::Dropped => "dropped",
        })
    }
}

/// Consecutive events to which one thing happened, for one cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Anomaly {
    /// What happened.
    pub kind: AnomalyKind,
    /// Counts from 0, and goes up when the hub is recreated or an alias moves.
    pub life: u32,
    /// The partition's index.
    pub partition: u32,
    /// The replication segment; 0 before geo-replication.
    pub segment: u64,
    /// The first sequence number.
    pub first: u64,
    /// The last sequence number.
    pub last: u64,
    /// How many events that is.
    pub events: u64,
    /// The step of the drill that exposed it, from 1.
    pub step: Option<usize>,
    /// The trap that had sprung last by then.
    pub trap: Option<String>,
    /// Why, with the checkpoint, the filter and the cut that had a part in it.
    pub cause: String,
    /// What to do about it.
    pub advice: String,
}

/// What an autoscaler would have seen on one partition, while the consumer was away.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LagSample {
    /// The step that it followed, from 1.
    pub step: usize,
    /// The partition's index.
    pub partition: u32,
    /// The partition's last sequence number less the checkpoint's.
    pub lag: i64,
    /// The events that really came after the checkpoint.
    pub backlog: u64,
    /// Whether the lag was zero or less with events waiting.
    pub misleading: bool,
}

/// All that one check finds.
#[derive(Clone, Debug, Default)]
pub struct Findings {
    /// How many events met each fate.
    pub counts: Counts,
    /// Of the lost events, those that no forced or alias failover cut.
    pub lost_beyond_cut: u64,
    /// Of the duplicated events, those in the sink that their producer stored only once.
    pub duplicated_in_sink: u64,
    /// The first few of each kind.
    pub anomalies: Vec<Anomaly>,
    /// One for each partition at each moment that was sampled.
    pub lag: Vec<LagSample>,
    /// Partitions with events, to which no reader ever attached.
    pub unobserved: Vec<u32>,
}
