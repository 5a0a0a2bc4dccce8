//! Whether checkpoints run ahead of the work.
//!
//! A sound application prints an event's marker before it writes a checkpoint beyond that event. So once the
//! checkpoint has been seen, and the output has then been read to its end, the marker must be there. A pipe or a
//! logger's thread in between can delay a marker a little, now and then, so one late marker proves nothing.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use super::{Checkpoint, Events, History, Position, Span, Track};

/// No relay of output takes this long.
const RELAY_TIME: Duration = Duration::from_millis(250);
/// Shorter leads count once this many checkpoints have had one, and one in this many of them all.
const HABIT: (u64, u64) = (3, 5);

#[derive(Default)]
pub struct Lead {
    /// Checkpoints that have yet to be compared, each with its number among all.
    unseen: VecDeque<(u64, Track, Position)>,
    compared_until: BTreeMap<Track, Position>,
    compared: u64,
    early: u64,
    /// Events that a checkpoint had passed with no marker, at first sight.
    late: Events,
    waiting: VecDeque<(Instant, Vec<Span>)>,
    /// Those that still had none after [`RELAY_TIME`].
    overdue: Events,
}

impl Lead {
    pub(super) fn expect(&mut self, checkpoint: &Checkpoint, number: u64) {
        let position = checkpoint.sequence.map(|sequence| (checkpoint.segment, sequence));
        self.unseen.extend(position.map(|position| (number, checkpoint.track, position)));
    }
}

impl History {
    /// The events that were checkpointed first and processed afterwards. One that never was is skipped instead.
    pub(crate) fn ahead(&self) -> Events {
        let Lead { early, compared, late, overdue, .. } = &self.lead;
        let is_a_habit = *early >= HABIT.0 && early * HABIT.1 >= *compared;
        let ahead = if is_a_habit { late } else { overdue }.common(&self.processed.given);
        self.silent().fold(ahead, |ahead, application| ahead.minus(&application.delivered))
    }

    /// Whether a marker that a checkpoint has passed may still be on its way.
    pub(crate) fn awaits_markers(&self) -> bool {
        let mut waiting = self.lead.waiting.iter().flat_map(|(_, spans)| spans);
        waiting.any(|span| !self.unhandled(*span).is_empty())
    }

    pub(super) fn compare_checkpoints_with_markers(&mut self, checkpoints: u64, now: Instant) {
        // One look judges all that a track's checkpoints have passed since the last.
        let due = self.lead.unseen.partition_point(|(number, ..)| *number <= checkpoints);
        let newest =
            BTreeMap::from_iter(self.lead.unseen.drain(..due).map(|(_, track, position)| (track, position)));
        for (track, position) in newest {
            let from = self.lead.compared_until.insert(track, position);
            if from < Some(position) {
                let unmarked = self.unmarked(track, from, position);
                (self.lead.compared, self.lead.early) =
                    (self.lead.compared + 1, self.lead.early + u64::from(!unmarked.is_empty()));
                self.lead.late.extend(unmarked.iter().copied());
                self.lead.waiting.extend((!unmarked.is_empty()).then_some((now, unmarked)));
            }
        }
        let due = self.lead.waiting.partition_point(|(since, _)| now - *since >= RELAY_TIME);
        for (_, spans) in self.lead.waiting.drain(..due) {
            self.lead.overdue.extend(spans.into_iter().flat_map(|span| self.processed.given.outside(span)));
        }
    }

    /// What was delivered after `from` and up to `until`, and has no marker.
    fn unmarked(&self, track: Track, from: Option<Position>, until: Position) -> Vec<Span> {
        // A checkpoint with no segment may be a late one for the cut event that had this number.
        let is_for_a_cut_event = self.cuts.iter().any(|(cut, _)| {
            cut.track == track
                && cut.segment < until.0
                && self.processed.given.contains(track, (cut.segment, until.1))
        });
        if is_for_a_cut_event && !self.processed.given.contains(track, until) {
            return Vec::new();
        }
        let passed = self.log.on(track).filter_map(|span| span.between(from, until));
        let delivered = passed.flat_map(|span| self.delivered.given.within(span));
        delivered
            .flat_map(|span| self.processed.given.outside(span))
            .flat_map(|span| self.foreign.outside(span))
            .collect()
    }
}
