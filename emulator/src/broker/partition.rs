//! One partition: its log, and who is reading it.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Mutex, MutexGuard};

use super::journal::OpenRange;
use super::signal::LinkSignal;
use crate::api::{EventRange, ReaderInfo};
use crate::model::position::{Boundary, PartitionKey, Segment, SequenceNumber};
use crate::model::readers::Claim;
use crate::model::refusal::Refusal;
use crate::model::replication::LogView;
use crate::model::segments::SegmentHistory;
use crate::model::time::Timestamp;
use crate::store::{Log, Protocol};

pub struct Partition {
    key: PartitionKey,
    state: Mutex<PartitionState>,
    /// Where the log begins, for readers to see without the lock.
    pub removed_until: Arc<AtomicU64>,
}

pub struct PartitionState {
    pub log: Log,
    pub readers: Vec<ReaderSlot>,
    pub acknowledged: OpenRange,
}

pub struct ReaderSlot {
    pub id: u64,
    pub protocol: Protocol,
    pub group: String,
    pub claim: Claim,
    pub library: Option<String>,
    pub signal: Arc<LinkSignal>,
    pub next: Arc<AtomicU64>,
}

impl ReaderSlot {
    /// Kafka's groups have nothing to do with AMQP's, even where they share a name.
    pub fn is_in(&self, group: &str) -> bool {
        self.protocol == Protocol::Amqp && self.group == group
    }

    pub fn info(&self) -> ReaderInfo {
        ReaderInfo {
            reader: self.id,
            group: self.group.clone(),
            identifier: self.claim.identifier.clone(),
            library: self.library.clone(),
            owner_level: self.claim.level,
            next_sequence: self.next.load(Ordering::Relaxed),
        }
    }
}

impl Partition {
    pub fn new(log: Log) -> Self {
        let key = log.key();
        Self {
            key,
            removed_until: Arc::default(),
            state: Mutex::new(PartitionState {
                log,
                readers: Vec::new(),
                acknowledged: OpenRange::default(),
            }),
        }
    }

    pub fn lock(&self) -> MutexGuard<'_, PartitionState> {
        self.state.lock()
    }
}

impl PartitionState {
    pub fn wake_readers(&self) {
        self.readers.iter().for_each(|reader| reader.signal.wake());
    }

    /// Detaches each reader for which `why` has a reason.
    pub fn end_readers(&mut self, why: impl Fn(&ReaderSlot) -> Option<Refusal>) {
        self.readers.retain(|reader| why(reader).map(|why| reader.signal.end(why)).is_none());
    }
}

/// A range with no holes in it.
pub fn event_range(
    hub: &str,
    key: PartitionKey,
    segment: Segment,
    numbers: Range<SequenceNumber>,
) -> EventRange {
    EventRange {
        hub: hub.into(),
        incarnation: key.hub.0,
        partition: key.index,
        segment: segment.0,
        first: numbers.start.0,
        last: numbers.end.0 - 1,
        events: numbers.end.0 - numbers.start.0,
    }
}

impl LogView for Log {
    fn key(&self) -> PartitionKey {
        self.key()
    }

    fn history(&self) -> SegmentHistory {
        self.history().clone()
    }

    fn begin(&self) -> Boundary {
        self.begin()
    }

    fn end(&self) -> Boundary {
        self.end()
    }

    fn tiered_until(&self) -> Boundary {
        self.tiered_until()
    }

    fn boundary_after(&self, time: Timestamp) -> Result<Boundary, Refusal> {
        // No mark is below the end of the remote tier, so there is no need to look into it.
        if self.remote_after(time).is_some() {
            return Ok(self.tiered_until());
        }
        Ok(self.first_after(time)?.map_or(self.end(), |found| found.before))
    }

    fn enqueued_from(&self, sequence: SequenceNumber) -> Result<Option<Timestamp>, Refusal> {
        Ok(self.first_from(sequence)?.map(|found| found.header.first.enqueued))
    }

    fn events_before(&self, sequence: SequenceNumber) -> Result<u64, Refusal> {
        Ok(self.events_before(sequence)?)
    }
}

/// Locks for one question at a time, so that a rule can look at many partitions and hold back no sender for long.
impl LogView for &Partition {
    fn key(&self) -> PartitionKey {
        self.key
    }

    fn history(&self) -> SegmentHistory {
        LogView::history(&self.lock().log)
    }

    fn begin(&self) -> Boundary {
        self.lock().log.begin()
    }

    fn end(&self) -> Boundary {
        self.lock().log.end()
    }

    fn tiered_until(&self) -> Boundary {
        self.lock().log.tiered_until()
    }

    fn boundary_after(&self, time: Timestamp) -> Result<Boundary, Refusal> {
        self.lock().log.boundary_after(time)
    }

    fn enqueued_from(&self, sequence: SequenceNumber) -> Result<Option<Timestamp>, Refusal> {
        self.lock().log.enqueued_from(sequence)
    }

    fn events_before(&self, sequence: SequenceNumber) -> Result<u64, Refusal> {
        LogView::events_before(&self.lock().log, sequence)
    }
}
