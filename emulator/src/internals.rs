//! The codec and the store without a socket, for benchmarks. Nothing here is promised, and any failure panics.

use crate::broker::Event;
use crate::codec::message::{Sent, write_event};
use crate::model::position::{Incarnation, PartitionKey, Segment, SequenceNumber};
use crate::model::resume::OffsetForm;
use crate::model::time::Timestamp;
use crate::store::{Batch, Change, Log, Options, Records, Span, Store};

/// The payload of an AMQP transfer.
pub struct Transfer {
    payload: Vec<u8>,
    format: u32,
    spans: Vec<Span>,
}

impl Transfer {
    /// `format` is its `message-format`.
    pub fn new(payload: Vec<u8>, format: u32) -> Self {
        let mut transfer = Self { payload, format, spans: Vec::new() };
        transfer.parse();
        transfer
    }

    /// Checks it and finds its events, as every send does. Returns how many there are.
    pub fn parse(&mut self) -> usize {
        Sent::read(&self.payload, self.format, &mut self.spans).expect("the payload is well formed");
        self.spans.len()
    }
}

/// One partition's log, in a store of its own.
pub struct Partition {
    log: Log,
    records: Records,
}

impl Partition {
    /// An empty one, which is deleted when dropped.
    pub fn temporary() -> Self {
        let store = Store::open(&Options::default()).expect("a temporary store opens");
        let (key, mut change) = (PartitionKey { hub: Incarnation(1), index: 0 }, Change::default());
        Self { log: Log::plan_new(&store, key, Segment(0), &mut change), records: Records::default() }
    }

    /// Stores a transfer as one record.
    pub fn append(&mut self, transfer: &Transfer) {
        let batch = Batch::amqp(&transfer.payload, &transfer.spans);
        self.log.append(&batch, Timestamp(1_700_000_000_000)).expect("the log can be written");
    }

    /// Reads every record, and keeps the last for [`Self::deliver`]. Returns how many events there were.
    pub fn read(&mut self) -> u64 {
        let (mut next, mut place, mut events) = (SequenceNumber(0), None, 0);
        let end = self.log.end().sequence;
        while next < end {
            self.records.pop();
            if self.records.front().is_none() {
                self.log.read(next, end, &mut place, &mut self.records).expect("the log can be read");
            }
            let header = self.records.front().expect("a record is before the end").header;
            (next, events) = (header.end_sequence(), events + header.events());
        }
        events
    }

    /// Replaces `out` with the events of the last record read, as a reader gets them.
    pub fn deliver(&self, out: &mut Vec<u8>) {
        out.clear();
        let record = self.records.front().expect("a record has been read");
        for (index, stamp) in (0..).zip(record.stamps()) {
            let (form, last_enqueued) = (OffsetForm::Legacy, None);
            let event =
                Event { record, index, stamp, form, offset_base: 0, tells_segment: false, last_enqueued };
            write_event(out, record.message(index).expect("each stamp has a message"), &event);
        }
    }
}
