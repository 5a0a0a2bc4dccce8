//! Making a secondary the primary: where each log is cut, and what that loses.

use std::time::Duration;

use super::policy::{EarlyPromotion, SequenceNumbers};
use super::position::{Boundary, Segment, SequenceNumber};
use super::refusal::Refusal;
use super::replication::{Cause, LogView, Mode, Replication};
use super::segments::SegmentStart;
use super::time::Timestamp;

/// Acknowledgements are timed by another clock than events are, and none that was given may be lost.
const CLOCK_SLACK: Duration = Duration::from_millis(20);

/// Retained events of one segment that a cut takes away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loss {
    pub segment: Segment,
    pub first: SequenceNumber,
    pub last: SequenceNumber,
    pub events: u64,
}

/// What one log must do when a segment opens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cut {
    /// The log's new end. It is the old one if nothing is lost.
    pub at: Boundary,
    pub start: SegmentStart,
    pub losses: Vec<Loss>,
}

impl Cut {
    pub fn lossless(segment: Segment, log: &impl LogView) -> Self {
        let end = log.end();
        let start = SegmentStart::continuing(segment, &end, log.history().next_sequence(&end));
        Self { at: end, start, losses: Vec::new() }
    }

    fn back_to(at: Boundary, geo: &Replication, log: &impl LogView) -> Result<Self, Refusal> {
        let (end, history) = (log.end(), log.history());
        if at.sequence >= end.sequence {
            return Ok(Self::lossless(geo.segment(), log));
        }
        let next = match geo.policies.sequence_numbers {
            SequenceNumbers::Reuse => at.sequence,
            SequenceNumbers::Gap => history.never_issued(&end),
        };
        let start = SegmentStart {
            abandoned_until: end.sequence,
            ..SegmentStart::continuing(geo.segment(), &at, next)
        };
        let lost_from = at.later(log.begin()).sequence;
        let mut losses = Vec::new();
        for (segment, held) in history.stretches(&end) {
            let first = held.start.max(lost_from);
            if first < held.end {
                let events = log.events_before(held.end)? - log.events_before(first)?;
                losses.push(Loss { segment, first, last: SequenceNumber(held.end.0 - 1), events });
            }
        }
        Ok(Self { at, start, losses })
    }
}

impl Replication {
    /// Refuses a promotion that could never go ahead as things stand.
    pub fn check_promotion(&self, to: &str, now: Timestamp) -> Result<usize, Refusal> {
        let index = self.find_secondary(to, "so there is nothing to fail over; name a secondary")?;
        if self.policies.early_promotion == EarlyPromotion::RequireCaughtUp
            && !self.secondaries[index].is_seeded(now)
        {
            return Err(Refusal::Conflict(format!(
                "'{to}' has not finished its first copy, and the policy early-promotion is require-caught-up"
            )));
        }
        Ok(index)
    }

    /// Promotes `to`, and returns a cut for each of `logs`. A planned promotion is this once the lag is zero.
    /// `widen` may move a forced promotion's cuts towards the logs' ends.
    pub fn promote(
        &mut self,
        to: &str,
        cause: Cause,
        logs: &[impl LogView],
        now: Timestamp,
        widen: impl FnOnce(&mut [Boundary]),
    ) -> Result<Vec<Cut>, Refusal> {
        let index = self.check_promotion(to, now)?;
        let before = self.secondaries[index].clone();
        self.freeze(logs, now)?;
        let mut promoted = self.secondaries[index].clone();
        // A synchronous send is acknowledged once it has arrived. One that is still on its way is lost, unanswered.
        if self.mode() == Mode::Synchronous && !before.paused && !before.delay.is_zero() {
            for log in logs {
                let arrived = log.boundary_after(now.minus(before.delay).plus(CLOCK_SLACK))?;
                let kept = arrived.later(before.floor(log.key())).later(log.tiered_until());
                promoted.set_floor(log.key(), kept.earlier(promoted.floor(log.key())));
            }
        }
        self.open_segment(promoted.region.clone(), cause, now);

        // The old primary takes the promoted region's place. It is as far away, and has all that survives.
        let rejoining = &mut self.secondaries[index];
        if let Some(old_primary) = self.primary.replace(promoted.region.clone()) {
            rejoining.region = old_primary;
        }
        (rejoining.paused, rejoining.seeded) = (false, true);

        // A planned promotion can find a mark short of the end only where the rest has expired.
        let end =
            |log| if cause == Cause::Forced { promoted.floor(LogView::key(log)) } else { LogView::end(log) };
        let (mut ends, mut cuts) = (Vec::from_iter(logs.iter().map(end)), Vec::with_capacity(logs.len()));
        widen(&mut ends);
        for (log, at) in logs.iter().zip(ends) {
            let cut = Cut::back_to(at, self, log)?;
            for (other, secondary) in self.secondaries.iter_mut().enumerate() {
                let mark = if other == index { cut.at } else { secondary.floor(log.key()).earlier(cut.at) };
                secondary.set_floor(log.key(), mark);
            }
            cuts.push(cut);
        }
        Ok(cuts)
    }
}
