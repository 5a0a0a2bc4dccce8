//! What the coordinator knows of one transactional id.
//!
//! An outcome is stored here first, and its markers are written afterwards. Whatever a partition has open can
//! therefore be settled from this record alone, after a crash or a cut.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Denial;
use super::offsets::{Committed, Place};
use super::producers::TransactionStep;
use crate::model::position::{Boundary, Segment};
use crate::model::time::Timestamp;

const LONGEST_TIMEOUT_MILLIS: i32 = 900_000;

/// A producer id and its epoch.
pub type Holder = (i64, i16);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Open {
    pub deadline: Timestamp,
    /// The segment in which it began.
    pub segment: Segment,
    pub partitions: BTreeSet<Place>,
    /// By group. They take effect with the commit.
    pub offsets: Vec<(String, Place, Committed)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Progress {
    Fresh,
    Open(Open),
    Ended { outcome: TransactionStep, segment: Segment },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transactor {
    pub holder: Holder,
    /// Who had it before an epoch was raised without a rival. That producer may take it up again.
    previous: Option<Holder>,
    timeout: Duration,
    pub progress: Progress,
    /// When it was last stored. The id that has been idle for longest is the first to be forgotten.
    pub used_at: Timestamp,
    /// Of the transaction that ended last.
    #[serde(default)]
    label: Option<CommitLabel>,
}

/// What a commit marker holds, so that a cut can tell whether it takes all of a transaction's markers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CommitLabel {
    pub id: u64,
    pub markers: u32,
}

impl CommitLabel {
    pub fn to_bytes(self) -> Vec<u8> {
        [&self.id.to_le_bytes()[..], &self.markers.to_le_bytes()].concat()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (id, markers) = bytes.split_first_chunk()?;
        Some(Self { id: u64::from_le_bytes(*id), markers: u32::from_le_bytes(markers.try_into().ok()?) })
    }
}

/// `markers` are those that a cut takes from each log, with the boundary that follows each. The missing ones of a
/// transaction are before the cut, or have been purged.
pub fn may_split_a_transaction(markers: &[Vec<(CommitLabel, Boundary)>]) -> bool {
    let mut found = BTreeMap::<CommitLabel, u32>::new();
    markers.iter().flatten().for_each(|(label, _)| *found.entry(*label).or_default() += 1);
    found.iter().any(|(label, found)| *found < label.markers)
}

/// Moves each log's `ends` on until every transaction with one of `markers` before them has all of those before them.
pub fn keep_transactions_whole(markers: &[Vec<(CommitLabel, Boundary)>], ends: &mut [Boundary]) {
    let all = || {
        (0..)
            .zip(markers)
            .flat_map(|(log, markers)| markers.iter().map(move |(label, after)| (log, label, after)))
    };
    loop {
        let (kept, cut): (Vec<_>, Vec<(usize, _, _)>) =
            all().partition(|(log, _, after)| after.sequence <= ends[*log].sequence);
        let kept = BTreeSet::from_iter(kept.into_iter().map(|(_, label, _)| label));
        let split = Vec::from_iter(cut.into_iter().filter(|(_, label, _)| kept.contains(label)));
        if split.is_empty() {
            return;
        }
        split.into_iter().for_each(|(log, _, after)| ends[log] = ends[log].later(*after));
    }
}

pub fn timeout(millis: i32) -> Result<Duration, Denial> {
    let allowed = (1..=LONGEST_TIMEOUT_MILLIS).contains(&millis);
    allowed.then(|| Duration::from_millis(millis as u64)).ok_or(Denial::InvalidTransactionTimeout)
}

impl Transactor {
    pub fn new(producer: i64, timeout: Duration) -> Self {
        Self {
            holder: (producer, 0),
            previous: None,
            timeout,
            progress: Progress::Fresh,
            used_at: Timestamp(0),
            label: None,
        }
    }

    pub fn open(&self) -> Option<&Open> {
        if let Progress::Open(open) = &self.progress { Some(open) } else { None }
    }

    /// How its producer has ended the last transaction, unless another has begun or the id has changed hands.
    pub fn outcome(&self) -> Option<TransactionStep> {
        if let Progress::Ended { outcome, .. } = self.progress { Some(outcome) } else { None }
    }

    pub fn label(&self) -> Option<CommitLabel> {
        self.label
    }

    /// Gives the id to a producer that is starting, or to one that is recovering and says who it `was`. Any
    /// open transaction is thereby aborted.
    pub fn take_over(&mut self, was: Option<Holder>, timeout: Duration, spare_id: i64) -> Result<(), Denial> {
        if was.is_some_and(|was| was != self.holder && Some(was) != self.previous) {
            return Err(Denial::ProducerFenced);
        }
        self.raise_epoch(spare_id);
        (self.previous, self.timeout) = (was, timeout);
        Ok(())
    }

    /// Aborts the open transaction without its producer's say, and makes sure that the producer finds out.
    pub fn lapse(&mut self, spare_id: i64) {
        self.previous = Some(self.holder);
        self.raise_epoch(spare_id);
    }

    fn raise_epoch(&mut self, spare_id: i64) {
        let (producer, epoch) = self.holder;
        self.holder = epoch.checked_add(1).map_or((spare_id, 0), |epoch| (producer, epoch));
        self.progress = Progress::Fresh;
    }

    pub fn check(&self, holder: Holder) -> Result<(), Denial> {
        match holder {
            _ if holder == self.holder => Ok(()),
            _ if Some(holder) == self.previous => Err(Denial::TransactionLapsed),
            (producer, _) if producer == self.holder.0 => Err(Denial::ProducerFenced),
            _ => Err(Denial::WrongProducer),
        }
    }

    /// The open transaction, which begins now if there is none.
    pub fn begin(&mut self, now: Timestamp, segment: Segment) -> &mut Open {
        if self.open().is_none() {
            let deadline = now.plus(self.timeout);
            self.progress =
                Progress::Open(Open { deadline, segment, partitions: BTreeSet::new(), offsets: Vec::new() });
        }
        match &mut self.progress {
            Progress::Open(open) => open,
            Progress::Fresh | Progress::Ended { .. } => unreachable!("it was just opened"),
        }
    }

    /// Returns the transaction that this ends, or `None` if the same outcome was asked for before. `id` must
    /// differ from every other transaction's.
    pub fn end(
        &mut self,
        outcome: TransactionStep,
        segment: Segment,
        id: u64,
    ) -> Result<Option<Open>, Denial> {
        match &self.progress {
            Progress::Open(open) => {
                let open = open.clone();
                self.label = Some(CommitLabel { id, markers: open.partitions.len() as u32 });
                self.progress = Progress::Ended { outcome, segment };
                Ok(Some(open))
            }
            Progress::Ended { outcome: before, .. } if *before == outcome => Ok(None),
            Progress::Fresh | Progress::Ended { .. } => Err(Denial::NoTransaction),
        }
    }

    /// The marker that is owed to a partition which has a transaction of this producer open under `epoch`.
    /// `cut_since` says whether the partition has lost anything after a segment.
    pub fn marker_owed(&self, epoch: i16, cut_since: impl Fn(Segment) -> bool) -> Option<TransactionStep> {
        match &self.progress {
            _ if epoch != self.holder.1 => Some(TransactionStep::Abort),
            Progress::Open(_) => None,
            // A marker that a cut took away may have had events go with it.
            Progress::Ended { outcome, segment } if !cut_since(*segment) => Some(*outcome),
            Progress::Fresh | Progress::Ended { .. } => Some(TransactionStep::Abort),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use TransactionStep::{Abort, Commit};

    const TIMEOUT: Duration = Duration::from_secs(60);

    #[test]
    fn a_cut_takes_all_of_a_commits_markers_or_none() {
        let at = |number| Boundary {
            sequence: crate::model::position::SequenceNumber(number),
            ..Boundary::default()
        };
        let marker = |id, after| (CommitLabel { id, markers: 2 }, at(after));
        // Half of 1 is copied. Keeping it brings in half of 2. None of 3 is copied, and the other half of 4 is purged.
        let markers = [
            vec![marker(2, 4), marker(1, 6), marker(3, 9)],
            vec![marker(2, 7), marker(3, 8)],
            vec![marker(1, 1), marker(4, 5)],
        ];
        let mut ends = [at(1); 3];
        keep_transactions_whole(&markers, &mut ends);
        assert_eq!(ends, [at(6), at(7), at(1)]);
    }

    fn in_transaction() -> Transactor {
        let mut transactor = Transactor::new(7, TIMEOUT);
        transactor.begin(Timestamp(0), Segment(1));
        transactor
    }

    #[test]
    fn a_rival_fences_for_good_and_a_lapse_does_not() {
        let mut transactor = in_transaction();
        transactor.take_over(None, TIMEOUT, 8).unwrap();
        assert_eq!(transactor.check((7, 0)), Err(Denial::ProducerFenced));
        assert_eq!(transactor.take_over(Some((7, 0)), TIMEOUT, 8), Err(Denial::ProducerFenced));
        assert_eq!(transactor.marker_owed(0, |_| false), Some(Abort));

        let mut transactor = in_transaction();
        transactor.lapse(8);
        assert_eq!(transactor.check((7, 0)), Err(Denial::TransactionLapsed));
        assert_eq!(transactor.take_over(Some((7, 0)), TIMEOUT, 8), Ok(()));
    }

    #[test]
    fn a_commit_is_finished_after_a_crash_and_aborted_after_a_cut() {
        let mut transactor = in_transaction();
        assert_eq!(transactor.marker_owed(0, |_| false), None);
        assert!(transactor.end(Commit, Segment(1), 0).unwrap().is_some());
        assert_eq!(transactor.marker_owed(0, |_| false), Some(Commit));
        assert_eq!(transactor.marker_owed(0, |_| true), Some(Abort));
        assert_eq!(transactor.end(Commit, Segment(1), 0), Ok(None));
        assert_eq!(transactor.end(Abort, Segment(1), 0), Err(Denial::NoTransaction));
    }

    #[test]
    fn the_last_epoch_gives_way_to_a_new_producer_id() {
        let mut transactor = Transactor { holder: (7, i16::MAX), ..in_transaction() };
        transactor.take_over(None, TIMEOUT, 8).unwrap();
        assert_eq!(transactor.holder, (8, 0));
    }
}
