//! Which segment wrote each stretch of a partition.
//!
//! Segments only increase. A forced failover can reuse sequence numbers, so a sequence number identifies an
//! event only together with its segment.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::position::{Boundary, Offset, Segment, SequenceNumber};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SegmentStart {
    pub segment: Segment,
    /// Whatever earlier segments wrote from here on is gone.
    pub diverged_at: SequenceNumber,
    pub diverged_offset: Offset,
    /// Where the log ended before the cut; the same as `diverged_at` if nothing was lost.
    pub abandoned_until: SequenceNumber,
    /// The number of this segment's first event. It is above `diverged_at` if numbers are not reused.
    pub first_sequence: SequenceNumber,
}

impl SegmentStart {
    /// A segment that carries on from `end`, losing nothing.
    pub fn continuing(segment: Segment, end: &Boundary, next: SequenceNumber) -> Self {
        Self {
            segment,
            diverged_at: end.sequence,
            diverged_offset: end.offset,
            abandoned_until: end.sequence,
            first_sequence: next,
        }
    }

    pub fn lost(&self) -> Range<SequenceNumber> {
        self.diverged_at..self.abandoned_until
    }
}

/// What became of a position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Kept,
    Expired,
    Unwritten,
    Abandoned { diverged_at: SequenceNumber },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SegmentHistory {
    first: SegmentStart,
    later: Vec<SegmentStart>,
}

impl SegmentHistory {
    /// The history of a partition that is made during `segment`.
    pub fn new(segment: Segment) -> Self {
        Self { first: SegmentStart { segment, ..SegmentStart::default() }, later: Vec::new() }
    }

    pub fn starts(&self) -> impl Iterator<Item = &SegmentStart> {
        std::iter::once(&self.first).chain(&self.later)
    }

    pub fn current(&self) -> &SegmentStart {
        self.later.last().unwrap_or(&self.first)
    }

    pub fn open(&mut self, start: SegmentStart) {
        assert!(start.segment > self.current().segment, "{start:?} does not follow {:?}", self.current());
        self.later.push(start);
    }

    /// The number that the next event gets, in a log that ends at `end`.
    pub fn next_sequence(&self, end: &Boundary) -> SequenceNumber {
        end.sequence.max(self.current().first_sequence)
    }

    /// One more than the highest number that was ever given out.
    pub fn never_issued(&self, end: &Boundary) -> SequenceNumber {
        self.starts().map(|start| start.abandoned_until).fold(self.next_sequence(end), Ord::max)
    }

    /// The lowest cut that any later segment made. A second cut can go below the start of the first.
    pub fn lowest_cut_after(&self, segment: Segment) -> Option<&SegmentStart> {
        self.starts().filter(|start| start.segment > segment).min_by_key(|start| start.diverged_at)
    }

    /// What became of the event that `segment` numbered `sequence`, in a log that now runs from `begin` to
    /// `end`. The segment may be newer than the event: clients that know no better send the latest.
    pub fn fate(&self, segment: Segment, sequence: SequenceNumber, begin: &Boundary, end: &Boundary) -> Fate {
        match self.lowest_cut_after(segment) {
            Some(cut) if sequence >= cut.diverged_at => Fate::Abandoned { diverged_at: cut.diverged_at },
            _ if segment > self.current().segment || sequence >= end.sequence => Fate::Unwritten,
            _ if sequence < begin.sequence => Fate::Expired,
            _ => Fate::Kept,
        }
    }

    /// The earliest segment in which `sequence` may have named an event that is now lost.
    pub fn lost_in(&self, sequence: SequenceNumber) -> Option<Segment> {
        let cut = self.starts().find(|start| start.lost().contains(&sequence))?;
        Some(Segment(cut.segment.0.saturating_sub(1)))
    }

    /// The numbers that each segment still holds in a log that ends at `end`; some ranges are empty.
    pub fn stretches(&self, end: &Boundary) -> Vec<(Segment, Range<SequenceNumber>)> {
        let starts: Vec<&SegmentStart> = self.starts().collect();
        let mut until = end.sequence;
        let mut stretches = Vec::with_capacity(starts.len());
        for start in starts.into_iter().rev() {
            stretches.push((start.segment, start.first_sequence..until.max(start.first_sequence)));
            until = until.min(start.diverged_at);
        }
        stretches.reverse();
        stretches
    }

    /// The first number at or after `sequence` that a log ending at `end` holds, with its segment.
    pub fn first_from(&self, sequence: SequenceNumber, end: &Boundary) -> Option<(Segment, SequenceNumber)> {
        let from = |(segment, held): (Segment, Range<SequenceNumber>)| {
            Some((segment, held.start.max(sequence))).filter(|(_, first)| *first < held.end)
        };
        self.stretches(end).into_iter().find_map(from)
    }
}
