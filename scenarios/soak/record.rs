//! What the soak's own clients saw. Nothing here comes from the journal, which every kill empties.
//!
//! Times count from the start of the run.

use std::collections::{BTreeMap, HashSet};
use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use serde::Deserialize;

use crate::usage::Sample;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Amqp,
    AmqpIdempotent,
    AmqpPythonSdk,
    KafkaIdempotent,
    KafkaTransactional,
}

impl Source {
    pub const ALL: [Self; 5] = [
        Self::Amqp,
        Self::AmqpIdempotent,
        Self::AmqpPythonSdk,
        Self::KafkaIdempotent,
        Self::KafkaTransactional,
    ];

    pub fn may_store_twice(self) -> bool {
        matches!(self, Self::Amqp | Self::AmqpPythonSdk)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    Amqp,
    /// It reads only what is committed.
    Kafka,
}

impl Group {
    pub const ALL: [Self; 2] = [Self::Amqp, Self::Kafka];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    /// For a transaction, committed.
    Acknowledged,
    /// A transaction that was never asked to commit.
    Aborted,
    Unknown,
}

/// One batch. No id is ever in two of them.
#[derive(Clone, Debug)]
pub struct Sent {
    pub source: Source,
    pub partition: u32,
    pub ids: Range<u64>,
    pub during: RangeInclusive<Duration>,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub partition: u32,
    pub segment: u64,
    pub sequence: u64,
}

/// One reading of the whole hub by a fresh client.
pub struct Audit {
    pub during: RangeInclusive<Duration>,
    pub ids: HashSet<u64>,
}

pub struct ForcedFailover {
    pub to: String,
    /// The segment that it opened.
    pub segment: u64,
    /// From when replication was made to lag until the promotion was over. It may cut nothing sent outside this.
    pub during: RangeInclusive<Duration>,
    /// The sequence numbers that the emulator says it cut, by partition.
    pub cuts: BTreeMap<u32, RangeInclusive<u64>>,
}

#[derive(Default)]
pub struct Record {
    pub next_id: u64,
    pub sent: Vec<Sent>,
    /// The id that any reader first found in each place.
    pub places: BTreeMap<Place, u64>,
    /// By group, in order.
    pub given: [Vec<(Place, u64)>; 2],
    pub audits: Vec<Audit>,
    pub forced: Vec<ForcedFailover>,
    /// Places that held a body which was never sent, or two different events.
    pub garbled: Vec<Place>,
    pub usage: Vec<Sample>,
}

/// An id, and then 100 to 899 bytes that follow from it.
pub fn body(id: u64) -> String {
    let word = format!("{:016x}", id.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    format!("{id} {}", &word.repeat(57)[..100 + (id * 7919 % 800) as usize])
}

impl Record {
    /// Takes note of an event that a reader got, and returns its id if it is whole.
    pub fn saw(&mut self, place: Place, bytes: &[u8]) -> Option<u64> {
        let id = str::from_utf8(bytes).ok().and_then(|text| text.split_once(' ')?.0.parse().ok());
        let id = id.filter(|id| *id < self.next_id && body(*id).as_bytes() == bytes);
        if id.is_none_or(|id| *self.places.entry(place).or_insert(id) != id) {
            self.garbled.push(place);
        }
        id
    }

    pub fn give(&mut self, group: Group, place: Place, bytes: &[u8]) {
        let id = self.saw(place, bytes);
        self.given[group as usize].extend(id.map(|id| (place, id)));
    }

    pub fn has_given_all(&self, group: Group, ids: &[u64]) -> bool {
        ids.iter().all(|wanted| self.given[group as usize].iter().rev().any(|(_, id)| id == wanted))
    }
}
