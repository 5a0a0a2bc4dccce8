//! What the coordinator knows of one transactional id.
//!
//! An outcome is stored here first, and its markers are written afterwards. Whatever a partition has open can
//! therefore be settled from this record alone, after a crash or a cut.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Denial;
use super::offsets::{Committed, Place};
use super::producers::TransactionStep;
use crate::model::position::Segment;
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
        }
    }

    pub fn open(&self) -> Option<&Open> {
        if let Progress::Open(open) = &self.progress { Some(open) } else { None }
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

    /// Returns the transaction that this ends, or `None` if the same outcome was asked for before.
    pub fn end(&mut self, outcome: TransactionStep, segment: Segment) -> Result<Option<Open>, Denial> {
        match &self.progress {
            Progress::Open(open) => {
                let open = open.clone();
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
        assert!(transactor.end(Commit, Segment(1)).unwrap().is_some());
        assert_eq!(transactor.marker_owed(0, |_| false), Some(Commit));
        assert_eq!(transactor.marker_owed(0, |_| true), Some(Abort));
        assert_eq!(transactor.end(Commit, Segment(1)), Ok(None));
        assert_eq!(transactor.end(Abort, Segment(1)), Err(Denial::NoTransaction));
    }

    #[test]
    fn the_last_epoch_gives_way_to_a_new_producer_id() {
        let mut transactor = Transactor { holder: (7, i16::MAX), ..in_transaction() };
        transactor.take_over(None, TIMEOUT, 8).unwrap();
        assert_eq!(transactor.holder, (8, 0));
    }
}
