//! What one partition remembers of Kafka's producers: their last few batches, and their open transactions.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use crate::model::position::{SequenceNumber, Stamp};
use crate::model::producers::ProducerStamp;
use crate::model::refusal::Refusal;
use crate::model::time::Timestamp;

/// A producer has at most this many batches in flight, so it never resends an older one.
const REMEMBERED_BATCHES: usize = 5;
/// Past this many, a partition forgets the producer that wrote longest ago. One in a transaction is not counted.
const MAX_PRODUCERS: usize = 1000;

/// The part that a record plays in a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TransactionStep {
    Write = 1,
    Commit = 2,
    Abort = 3,
}

/// The stretch of a partition within which one producer's events are to be ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Aborted {
    pub producer: i64,
    pub first: SequenceNumber,
    pub marker: SequenceNumber,
}

/// Where and when a batch was stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placed {
    pub first: SequenceNumber,
    pub enqueued: Timestamp,
}

impl From<Stamp> for Placed {
    fn from(stamp: Stamp) -> Self {
        Self { first: stamp.sequence, enqueued: stamp.enqueued }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Producer {
    epoch: i16,
    /// The first number, the count and the place of each, oldest first.
    batches: VecDeque<(i32, u32, Placed)>,
    last_wrote_at: SequenceNumber,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KafkaProducers {
    by_id: BTreeMap<i64, Producer>,
    /// Where each open transaction starts, by producer.
    open: BTreeMap<i64, SequenceNumber>,
}

impl KafkaProducers {
    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn knows(&self, producer: i64) -> bool {
        self.by_id.contains_key(&producer)
    }

    /// Where the batch already is, if it is a resend. A producer that is not known may start at any number.
    pub fn check(&self, stamp: ProducerStamp, count: u32) -> Result<Option<Placed>, Refusal> {
        let Some(known) = self.by_id.get(&stamp.id) else { return Ok(None) };
        if stamp.epoch < known.epoch {
            let (producer, current, offered) = (stamp.id, known.epoch, stamp.epoch);
            return Err(Refusal::ProducerOutranked { producer, current, offered });
        }
        let batches = || known.batches.iter().filter(|_| stamp.epoch == known.epoch);
        if let Some((_, _, placed)) = batches().find(|batch| (batch.0, batch.1) == (stamp.number, count)) {
            return Ok(Some(*placed));
        }
        let expected =
            batches().next_back().map_or(0, |(first, count, _)| first.wrapping_add(*count as i32) & i32::MAX);
        if stamp.number == expected {
            return Ok(None);
        }
        Err(Refusal::OutOfOrder { producer: stamp.id, expected, offered: stamp.number })
    }

    /// Takes note of a stored batch or marker. Replaying a log through this rebuilds the state.
    pub fn record(
        &mut self,
        stamp: ProducerStamp,
        count: u32,
        step: Option<TransactionStep>,
        placed: Placed,
    ) -> Option<Aborted> {
        let producer = self.by_id.entry(stamp.id).or_default();
        if stamp.epoch > producer.epoch {
            producer.epoch = stamp.epoch;
            producer.batches.clear();
        }
        producer.last_wrote_at = placed.first;
        let mut ended = None;
        match step {
            Some(TransactionStep::Commit | TransactionStep::Abort) => ended = self.open.remove(&stamp.id),
            None | Some(TransactionStep::Write) => {
                if producer.batches.len() == REMEMBERED_BATCHES {
                    producer.batches.pop_front();
                }
                producer.batches.push_back((stamp.number, count, placed));
                if step.is_some() {
                    self.open.entry(stamp.id).or_insert(placed.first);
                }
            }
        }
        let forgettable = self.by_id.iter().filter(|(id, _)| !self.open.contains_key(id));
        if self.by_id.len() > MAX_PRODUCERS + self.open.len()
            && let Some((&idlest, _)) = forgettable.min_by_key(|(_, producer)| producer.last_wrote_at)
        {
            self.by_id.remove(&idlest);
        }
        let first = ended.filter(|_| step == Some(TransactionStep::Abort))?;
        Some(Aborted { producer: stamp.id, first, marker: placed.first })
    }

    /// The producers that have a transaction open, each with its epoch.
    pub fn in_transaction(&self) -> Vec<(i64, i16)> {
        self.open.keys().map(|id| (*id, self.by_id.get(id).map_or(0, |known| known.epoch))).collect()
    }

    /// Where the oldest open transaction starts. A reader of committed events stops there.
    pub fn first_unstable(&self) -> Option<SequenceNumber> {
        self.open.values().min().copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stamp(epoch: i16, number: i32) -> ProducerStamp {
        ProducerStamp { id: 7, epoch, number }
    }

    fn at(sequence: u64) -> Placed {
        Placed { first: SequenceNumber(sequence), enqueued: Timestamp(0) }
    }

    #[test]
    fn only_the_last_five_batches_are_known_as_resends() {
        let mut producers = KafkaProducers::default();
        for batch in 0..6 {
            producers.record(stamp(1, batch * 2), 2, None, at(100 + batch as u64 * 2));
        }
        assert_eq!(producers.check(stamp(1, 12), 1), Ok(None));
        assert_eq!(producers.check(stamp(1, 2), 2), Ok(Some(at(102))));
        for (number, count) in [(0, 2), (2, 1), (13, 1)] {
            assert_eq!(producers.check(stamp(1, number), count).unwrap_err().code(), "out-of-order");
        }
    }

    #[test]
    fn a_new_epoch_starts_at_zero_and_an_old_one_is_refused() {
        let mut producers = KafkaProducers::default();
        producers.record(stamp(1, 0), 2, None, at(0));
        assert_eq!(producers.check(stamp(2, 0), 2), Ok(None));
        assert_eq!(producers.check(stamp(2, 2), 2).unwrap_err().code(), "out-of-order");
        assert_eq!(producers.check(stamp(0, 2), 2).unwrap_err().code(), "producer-outranked");
    }

    #[test]
    fn a_producer_in_a_transaction_is_never_forgotten() {
        let mut producers = KafkaProducers::default();
        producers.record(stamp(3, 0), 1, Some(TransactionStep::Write), at(0));
        for id in 100..=100 + MAX_PRODUCERS as i64 {
            producers.record(ProducerStamp { id, ..stamp(0, 0) }, 1, None, at(id as u64));
        }
        assert_eq!(producers.in_transaction(), [(7, 3)]);
        assert!(!producers.knows(100) && producers.knows(101));
    }

    #[test]
    fn numbers_wrap_to_zero() {
        let mut producers = KafkaProducers::default();
        producers.record(stamp(0, i32::MAX), 2, None, at(0));
        assert_eq!(producers.check(stamp(0, 1), 1), Ok(None));
    }

    #[test]
    fn an_abort_covers_the_transaction_from_its_first_batch() {
        let mut producers = KafkaProducers::default();
        producers.record(stamp(0, 0), 1, Some(TransactionStep::Write), at(3));
        producers.record(stamp(0, 1), 1, Some(TransactionStep::Write), at(5));
        assert_eq!(producers.first_unstable(), Some(SequenceNumber(3)));
        let aborted = producers.record(stamp(0, -1), 1, Some(TransactionStep::Abort), at(6));
        assert_eq!(
            aborted,
            Some(Aborted { producer: 7, first: SequenceNumber(3), marker: SequenceNumber(6) })
        );
        assert_eq!(producers.first_unstable(), None);
        assert_eq!(producers.check(stamp(0, 2), 1), Ok(None));
    }
}
