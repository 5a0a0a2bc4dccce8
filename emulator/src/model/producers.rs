//! Idempotent producers: what one partition remembers of each, so that a resend is stored once.
//!
//! Azure does not document these rules; they follow what its SDKs' live tests expect of it
//! (`idempotentPublishing.spec.ts` in the JavaScript one), and are our choice where those say nothing.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::kafka::producers::KafkaProducers;
use super::position::SequenceNumber;
use super::refusal::Refusal;

/// Past this many, a partition forgets the producer that wrote longest ago.
const MAX_PRODUCERS: usize = 1000;
/// A producer's numbers wrap to 0 here.
const NUMBERS: i64 = 1 << 31;

/// A producer's claim on one batch. `number` is that of the batch's first event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerStamp {
    pub id: i64,
    pub epoch: i16,
    pub number: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Producer {
    epoch: i16,
    last_number: i32,
    last_wrote_at: SequenceNumber,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Novelty {
    New,
    AlreadyStored,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Producers {
    by_id: BTreeMap<i64, Producer>,
    /// Kafka has ids and rules of its own.
    #[serde(default)]
    pub kafka: KafkaProducers,
}

fn wrapped(number: i64) -> i32 {
    number.rem_euclid(NUMBERS) as i32
}

impl Producers {
    /// The state in force for a producer that attaches; its `number` is the last one published.
    pub fn resume(&self, id: i64, epoch: Option<i16>, last: Option<i32>) -> Result<ProducerStamp, Refusal> {
        if id < 0 || epoch.is_some_and(i16::is_negative) || last.is_some_and(i32::is_negative) {
            let why = "Invalid range for idempotent producer state. Producer Id, Epoch, and Sequence Number \
                       must be zero or positive.";
            return Err(Refusal::OutOfRange(why.into()));
        }
        let Some(known) = self.by_id.get(&id) else {
            return Ok(ProducerStamp { id, epoch: epoch.unwrap_or(0), number: last.unwrap_or(0) });
        };
        let epoch = epoch.unwrap_or(known.epoch);
        if epoch < known.epoch {
            return Err(Refusal::ProducerOutranked { producer: id, current: known.epoch, offered: epoch });
        }
        // A client that is behind missed an acknowledgement, and its resend must keep its numbers. One that
        // is ahead lost events in a cut, and must be told where the log really is.
        let behind =
            |last: &i32| i64::from(wrapped(i64::from(known.last_number) - i64::from(*last))) < NUMBERS / 2;
        Ok(ProducerStamp { id, epoch, number: last.filter(behind).unwrap_or(known.last_number) })
    }

    pub fn check(&self, stamp: ProducerStamp, count: u32) -> Result<Novelty, Refusal> {
        let Some(known) = self.by_id.get(&stamp.id) else { return Ok(Novelty::New) };
        if stamp.epoch < known.epoch {
            let (producer, current, offered) = (stamp.id, known.epoch, stamp.epoch);
            return Err(Refusal::ProducerOutranked { producer, current, offered });
        }
        let expected = wrapped(i64::from(known.last_number) + 1);
        let behind = i64::from(wrapped(i64::from(expected) - i64::from(stamp.number)));
        match behind {
            0 => Ok(Novelty::New),
            _ if behind >= i64::from(count) && behind < NUMBERS / 2 => Ok(Novelty::AlreadyStored),
            _ => Err(Refusal::OutOfOrder { producer: stamp.id, expected, offered: stamp.number }),
        }
    }

    /// As [`Self::check`], for a producer that has one batch in flight at a time, and so can only be resending
    /// its last. An older number is a mistake, and accepting it would drop a new event.
    pub fn check_serial(&self, stamp: ProducerStamp, count: u32) -> Result<Novelty, Refusal> {
        let novelty = self.check(stamp, count)?;
        let expected = self.by_id.get(&stamp.id).map_or(0, |known| wrapped(i64::from(known.last_number) + 1));
        if novelty == Novelty::AlreadyStored
            && wrapped(i64::from(stamp.number) + i64::from(count)) != expected
        {
            return Err(Refusal::OutOfOrder { producer: stamp.id, expected, offered: stamp.number });
        }
        Ok(novelty)
    }

    /// Takes note of a stored batch. Replaying a log through this rebuilds the state.
    pub fn record(&mut self, stamp: ProducerStamp, count: u32, at: SequenceNumber) {
        let last_number = wrapped(i64::from(stamp.number) + i64::from(count) - 1);
        self.by_id.insert(stamp.id, Producer { epoch: stamp.epoch, last_number, last_wrote_at: at });
        if self.by_id.len() > MAX_PRODUCERS
            && let Some((&idlest, _)) = self.by_id.iter().min_by_key(|(_, producer)| producer.last_wrote_at)
        {
            self.by_id.remove(&idlest);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stamp(epoch: i16, number: i32) -> ProducerStamp {
        ProducerStamp { id: 7, epoch, number }
    }

    fn having_stored(stamp: ProducerStamp, count: u32) -> Producers {
        let mut producers = Producers::default();
        producers.record(stamp, count, SequenceNumber(0));
        producers
    }

    #[test]
    fn a_resend_is_recognised_and_a_gap_or_overlap_is_refused() {
        let producers = having_stored(stamp(1, 0), 3);
        assert_eq!(producers.check(stamp(1, 3), 2), Ok(Novelty::New));
        assert_eq!(producers.check(stamp(1, 0), 3), Ok(Novelty::AlreadyStored));
        assert_eq!(producers.check(stamp(1, 4), 1).unwrap_err().code(), "out-of-order");
        assert_eq!(producers.check(stamp(1, 2), 2).unwrap_err().code(), "out-of-order");
        assert_eq!(producers.check(stamp(0, 3), 1).unwrap_err().code(), "producer-outranked");
    }

    #[test]
    fn a_serial_producer_can_resend_only_its_last_batch() {
        let producers = having_stored(stamp(1, 0), 5);
        assert_eq!(producers.check_serial(stamp(1, 5), 1), Ok(Novelty::New));
        assert_eq!(producers.check_serial(stamp(1, 3), 2), Ok(Novelty::AlreadyStored));
        assert_eq!(producers.check_serial(stamp(1, 1), 1).unwrap_err().code(), "out-of-order");
    }

    #[test]
    fn numbers_wrap_to_zero() {
        let producers = having_stored(stamp(0, i32::MAX - 1), 2);
        assert_eq!(producers.check(stamp(0, 0), 1), Ok(Novelty::New));
        assert_eq!(producers.check(stamp(0, i32::MAX), 1), Ok(Novelty::AlreadyStored));
    }

    #[test]
    fn a_returning_producer_keeps_its_number_unless_it_is_ahead_of_the_log() {
        let producers = having_stored(stamp(1, 0), 10);
        assert_eq!(producers.resume(7, None, None), Ok(stamp(1, 9)));
        assert_eq!(producers.resume(7, Some(1), Some(4)), Ok(stamp(1, 4)));
        assert_eq!(producers.resume(7, Some(2), Some(20)), Ok(stamp(2, 9)));
        assert!(producers.resume(7, Some(0), None).is_err());
        assert_eq!(Producers::default().resume(7, None, None), Ok(stamp(0, 0)));
        assert_eq!(producers.resume(7, Some(-1), None).unwrap_err().code(), "invalid");
    }
}
