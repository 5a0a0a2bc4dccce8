//! A drill's result, and the forms that it is shown in.

mod html;
mod junit;
mod text;

use std::collections::BTreeMap;

use hubsim_emulator::unstable::{Severity, Timeline};
use serde::Serialize;

use crate::checker::{Anomaly, AnomalyKind, Counts, Events, Evidence, Fact, LagSample, Track, Verdict};

pub const VERSION: u32 = 1;
/// More would not be told apart on a timeline.
const CHECKPOINTS_DRAWN: usize = 40;

/// What happened in a drill. It is displayed as a short summary.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DrillReport {
    /// The version of this layout.
    pub version: u32,
    /// The drill's name.
    pub drill: String,
    /// What it rehearses.
    pub about: String,
    /// The run's seed.
    pub seed: u64,
    /// How it came out.
    pub verdict: Verdict,
    /// Whether the verdict is a pass.
    pub passed: bool,
    /// Why it is not.
    pub reasons: Vec<String>,
    /// What the counts rest on.
    pub evidence: Evidence,
    /// How many events met each fate.
    #[serde(flatten)]
    pub counts: Counts,
    /// With `processed` evidence, the counts that the journal alone gives.
    pub delivered: Option<Counts>,
    /// The undocumented choices that the run touched, as `policy=value`, and any liberty that the drill took.
    pub assumptions: Vec<String>,
    /// The first hundred of each kind, the worst kind first.
    pub anomalies: Vec<Anomaly>,
    /// An autoscaler's view after each send that the consumer was away for.
    pub lag: Vec<LagSample>,
    /// What each consumer's name stood for.
    pub consumers: BTreeMap<String, String>,
    /// The steps that were begun.
    pub steps: Vec<StepRecord>,
    /// What the consumers printed.
    pub output: Vec<ConsumerOutput>,
    /// The runs under other seeds or policies.
    pub reruns: Vec<Rerun>,
    /// How long the run took.
    pub seconds: f64,
    #[serde(skip)]
    pub(super) timelines: Vec<(String, Timeline)>,
}

/// One step of a run.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StepRecord {
    /// What it was, in words.
    pub step: String,
    /// False for the one at which the run ended.
    pub done: bool,
    /// How long it took.
    pub seconds: f64,
}

/// The last lines of one start of a consumer.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ConsumerOutput {
    /// Its name in the drill.
    pub consumer: String,
    /// From both streams, with the keys that it was given taken out.
    pub lines: Vec<String>,
}

/// A run with one thing changed.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Rerun {
    /// Such as `seed=7` or `lost-tail=naive`.
    pub change: String,
    /// How it came out.
    pub verdict: Verdict,
    /// Its counts.
    #[serde(flatten)]
    pub counts: Counts,
    /// Why it did not pass.
    pub reasons: Vec<String>,
}

impl DrillReport {
    fn cast(&self) -> String {
        let cast = self.consumers.iter().rev().map(|(name, label)| format!("{name} = {label}"));
        cast.collect::<Vec<_>>().join(", ")
    }

    /// The reasons for the verdict. A pass has none, but one beside a count of lost events looks like a mistake.
    fn grounds(&self) -> impl Iterator<Item = &str> {
        let allowed = "the drill allows for these losses, which no consumer could prevent";
        self.reasons
            .iter()
            .map(String::as_str)
            .chain((self.passed && self.counts.lost > 0).then_some(allowed))
    }

    fn evidence_note(&self) -> &'static str {
        match self.evidence {
            Evidence::Processed => "processed, by the consumer's own record",
            Evidence::Delivered => {
                "delivered, by the journal. The library may not have passed on all that it was sent, so the counts \
                 are bounds. Print `HUBSIM processed PARTITION OFFSET` for exact ones."
            }
        }
    }
}

impl Anomaly {
    fn place(&self) -> String {
        let life = if self.life == 0 { "" } else { " of the new hub" };
        let until = if self.last == self.first { String::new() } else { format!(" to {}", self.last) };
        format!("partition {}{life}, segment {}, {}{until}", self.partition, self.segment, self.first)
    }
}

/// A title and a drawing for each partition in each life of the hub.
pub fn timelines(
    history: &[Fact],
    regions: &BTreeMap<(u32, u64), String>,
    anomalies: &[Anomaly],
) -> Vec<(String, Timeline)> {
    let (mut stored, mut cut) = (Events::default(), Events::default());
    let mut checkpoints = BTreeMap::<Track, BTreeMap<(u64, u64), String>>::new();
    for fact in history {
        match fact {
            Fact::Stored(span) => stored.insert(*span),
            Fact::Cut(span, _) => cut.insert(*span),
            Fact::Checkpoint(checkpoint) => {
                let Some(sequence) = checkpoint.sequence else { continue };
                let text = format!(
                    "checkpoint at {sequence}, offset {}",
                    checkpoint.offset.as_deref().unwrap_or("none")
                );
                checkpoints.entry(checkpoint.track).or_default().insert((checkpoint.segment, sequence), text);
            }
            _ => {}
        }
    }
    let kept = stored.minus(&cut);
    let mut tracks: Vec<Track> = stored.spans().map(|span| span.track).collect();
    tracks.dedup();
    let draw = |track: Track| {
        let title =
            format!("Partition {}{}", track.partition, if track.life == 0 { "" } else { " of the new hub" });
        let mut timeline = Timeline::new(&title);
        for span in kept.on(track) {
            timeline.events(span.segment, span.first..=span.last);
        }
        for span in cut.on(track) {
            timeline.cut(span.segment, span.first..=span.last);
        }
        for (segment, region) in stored
            .on(track)
            .filter_map(|span| Some((span.segment, regions.get(&(track.life, span.segment))?)))
        {
            timeline.region(segment, region);
        }
        if let Some(written) = checkpoints.get(&track) {
            for ((segment, sequence), text) in
                written.iter().rev().step_by(written.len().div_ceil(CHECKPOINTS_DRAWN))
            {
                timeline.checkpoint(*segment, *sequence, text);
            }
        }
        for anomaly in anomalies
            .iter()
            .filter(|anomaly| (anomaly.life, anomaly.partition) == (track.life, track.partition))
        {
            let severity = match anomaly.kind {
                AnomalyKind::Skipped | AnomalyKind::Stalled | AnomalyKind::Reordered => Severity::Error,
                AnomalyKind::Lost | AnomalyKind::Repeated => Severity::Warning,
                AnomalyKind::Phantom => Severity::Note,
            };
            timeline.mark(
                anomaly.segment,
                anomaly.first..=anomaly.last,
                severity,
                format!("{} {}", anomaly.events, anomaly.kind),
            );
        }
        (title, timeline)
    };
    tracks.into_iter().map(draw).collect()
}
