//! Committed offsets, and leader epochs. An offset is a sequence number, and a leader epoch is a segment.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use super::Denial;
use crate::model::position::{Boundary, Incarnation, Segment, SequenceNumber};
use crate::model::segments::SegmentHistory;

pub const MAX_METADATA_BYTES: usize = 1024;

/// A partition of one life of a hub.
pub type Place = (Incarnation, u32);

/// Where a group says that it will read next.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Committed {
    pub offset: i64,
    /// As the client gave it; -1 for none.
    pub leader_epoch: i32,
    pub metadata: String,
    /// The segment that was current.
    pub segment: Segment,
}

/// The lowest point from which a forced failover after `segment` lost anything.
pub fn lost_since(history: &SegmentHistory, segment: Segment) -> Option<SequenceNumber> {
    let cuts = history.starts().filter(|start| start.segment > segment && !start.lost().is_empty());
    cuts.map(|start| start.diverged_at).min()
}

impl Committed {
    /// An offset beyond a later cut goes back to it. This is derived, so that a cut has nothing more to store.
    pub fn after_cuts(&self, history: &SegmentHistory) -> Self {
        let cut = lost_since(history, self.read_in(history)).map_or(i64::MAX, |cut| cut.0 as i64);
        Self { offset: self.offset.min(cut), ..self.clone() }
    }

    /// A consumer can commit after a failover what it read before, and only its leader epoch tells. An epoch
    /// that never reached the offset is some client's default, and is not believed.
    fn read_in(&self, history: &SegmentHistory) -> Segment {
        let claimed = u64::try_from(self.leader_epoch).map_or(self.segment, Segment).min(self.segment);
        let successor = history.starts().find(|start| start.segment > claimed);
        let is_possible = successor.is_some_and(|start| self.offset <= start.abandoned_until.0 as i64);
        if is_possible { claimed } else { self.segment }
    }
}

/// Checks the epoch that a client takes to be current. A negative one claims nothing.
pub fn check_leader_epoch(history: &SegmentHistory, claimed: i32) -> Result<(), Denial> {
    match u64::try_from(claimed).map(|claimed| claimed.cmp(&history.current().segment.0)) {
        Err(_) | Ok(Ordering::Equal) => Ok(()),
        Ok(Ordering::Less) => Err(Denial::OldLeaderEpoch),
        Ok(Ordering::Greater) => Err(Denial::UnknownLeaderEpoch),
    }
}

/// One more than the last offset that still holds what it held in `segment`. A client that is beyond it has
/// read events that are lost.
pub fn end_of_epoch(history: &SegmentHistory, segment: Segment, end: &Boundary) -> Option<SequenceNumber> {
    let until = history.lowest_cut_after(segment).map_or(end.sequence, |cut| cut.diverged_at);
    (segment <= history.current().segment).then_some(until)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::segments::SegmentStart;

    fn history(cuts: &[(u64, u64)]) -> SegmentHistory {
        let mut history = SegmentHistory::new(Segment(1));
        for (segment, (at, end)) in (2..).zip(cuts) {
            history.open(SegmentStart {
                segment: Segment(segment),
                diverged_at: SequenceNumber(*at),
                abandoned_until: SequenceNumber(*end),
                ..SegmentStart::default()
            });
        }
        history
    }

    #[test]
    fn an_offset_goes_back_only_to_cuts_that_came_after_it() {
        let read = |offset, segment, cuts| {
            let committed =
                Committed { offset, leader_epoch: -1, metadata: String::new(), segment: Segment(segment) };
            committed.after_cuts(&history(cuts)).offset
        };
        assert_eq!(read(100, 1, &[(60, 100)]), 60);
        assert_eq!(read(50, 1, &[(60, 100)]), 50);
        assert_eq!(read(100, 2, &[(60, 100)]), 100);
        assert_eq!(read(100, 1, &[(60, 100), (40, 90)]), 40);
        assert_eq!(read(100, 1, &[(60, 60)]), 100);
    }

    #[test]
    fn an_offset_committed_after_a_cut_goes_back_if_its_epoch_is_from_before() {
        let read = |offset, leader_epoch| {
            let committed = Committed { offset, leader_epoch, metadata: String::new(), segment: Segment(3) };
            committed.after_cuts(&history(&[(50, 50), (60, 100)])).offset
        };
        assert_eq!([read(100, 2), read(61, 2), read(55, 2), read(50, 1)], [60, 60, 55, 50]);
        assert_eq!([read(100, 3), read(100, 9), read(100, -1), read(100, 0), read(100, 1)], [100; 5]);
    }

    #[test]
    fn an_epoch_ends_at_the_lowest_later_cut() {
        let end = Boundary { sequence: SequenceNumber(70), ..Boundary::default() };
        let history = history(&[(60, 100), (40, 90)]);
        let ends = [1, 2, 3, 4].map(|epoch| end_of_epoch(&history, Segment(epoch), &end).map(|end| end.0));
        assert_eq!(ends, [Some(40), Some(40), Some(70), None]);
    }
}
