//! Writes an event as an AMQP message, straight into one allocation, and wraps events in a batch.
//!
//! The general serialiser would build maps and copy the body several times over for each event.

use fe2o3_amqp::Sendable;
use fe2o3_amqp::types::messaging::{Batch, Data, Message, MessageAnnotations};

use crate::event::{Labels, PARTITION_KEY};
use crate::{Event, PropertyValue};

pub(super) const PRODUCER_ID: &str = "com.microsoft:producer-id";
pub(super) const PRODUCER_LEVEL: &str = "com.microsoft:producer-epoch";
pub(super) const PRODUCER_NUMBER: &str = "com.microsoft:producer-sequence-number";

const BATCH_FORMAT: u32 = 0x8001_3700;

const ANNOTATIONS: u8 = 0x72;
const PROPERTIES: u8 = 0x73;
const APPLICATION_PROPERTIES: u8 = 0x74;
const DATA: u8 = 0x75;

const NULL: u8 = 0x40;
const LIST: u8 = 0xd0;
const MAP: u8 = 0xd1;
// The one-byte-length forms. The four-byte form of each is 0x10 higher.
const BINARY: u8 = 0xa0;
const STRING: u8 = 0xa1;
const SYMBOL: u8 = 0xa3;

/// A descriptor, a constructor, a size and a count.
const COMPOUND_HEADER: usize = 12;
/// A descriptor, a constructor and a size.
const DATA_HEADER: usize = 8;

/// What an idempotent producer puts on an event.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub producer_id: i64,
    pub owner_level: i16,
    pub number: i32,
}

impl Stamp {
    /// Numbers wrap to 0.
    pub fn advanced(self, count: usize) -> Self {
        Self { number: self.number.wrapping_add(count as i32) & i32::MAX, ..self }
    }

    /// Always the same length, so that a stamp can be replaced in place.
    fn write(self, out: &mut Vec<u8>) {
        variable(out, SYMBOL, PRODUCER_ID.as_bytes());
        fixed(out, 0x81, &self.producer_id.to_be_bytes());
        variable(out, SYMBOL, PRODUCER_LEVEL.as_bytes());
        fixed(out, 0x61, &self.owner_level.to_be_bytes());
        variable(out, SYMBOL, PRODUCER_NUMBER.as_bytes());
        fixed(out, 0x71, &self.number.to_be_bytes());
    }
}

/// Encoded events, ready to be sent as one transfer, as often as needed.
pub(crate) struct Envelope {
    pub(super) sendable: Sendable<Batch<Data>>,
    size: usize,
}

impl Envelope {
    pub fn new(key: Option<&str>) -> Self {
        let mut message = Message::builder().data_batch(Vec::<Data>::new()).build();
        message.message_annotations =
            key.map(|key| MessageAnnotations::builder().insert(PARTITION_KEY, key).build());
        let size = key.map_or(0, |key| COMPOUND_HEADER + 2 + PARTITION_KEY.len() + 5 + key.len());
        Self { sendable: Sendable { message, message_format: BATCH_FORMAT, settled: None }, size }
    }

    pub fn len(&self) -> usize {
        self.sendable.message.body.len()
    }

    /// No less than the encoded size, and at most three bytes a section more.
    pub fn size(&self) -> usize {
        self.size
    }

    pub fn size_with(&self, event: &[u8]) -> usize {
        self.size + DATA_HEADER + event.len()
    }

    pub fn push(&mut self, event: Vec<u8>) {
        self.size = self.size_with(&event);
        self.sendable.message.body.push(Data(event.into()));
    }

    /// Numbers the events after `last`. They must have been encoded with room for a stamp.
    pub fn stamp(&mut self, last: Stamp) {
        let mut bytes = Vec::new();
        for (index, event) in self.sendable.message.body.iter_mut().enumerate() {
            bytes.clear();
            last.advanced(index + 1).write(&mut bytes);
            event.0[COMPOUND_HEADER..][..bytes.len()].copy_from_slice(&bytes);
        }
    }
}

pub(crate) fn event(event: &Event, key: Option<&str>, room_for_stamp: bool) -> Vec<u8> {
    let pairs = event.properties.len() + event.annotations.len() + usize::from(key.is_some());
    let pairs = pairs + 3 * usize::from(room_for_stamp || event.labels.is_some());
    let mut out = Vec::with_capacity(DATA_HEADER + event.body.len() + 64 * pairs);
    if room_for_stamp || key.is_some() || !event.annotations.is_empty() {
        compound(&mut out, ANNOTATIONS, MAP, |out| annotations(out, event, key, room_for_stamp));
    }
    if let Some(found) = &event.labels {
        compound(&mut out, PROPERTIES, LIST, |out| labels(out, found));
    }
    if !event.properties.is_empty() {
        compound(&mut out, APPLICATION_PROPERTIES, MAP, |out| {
            event.properties.iter().map(|(name, found)| pair(out, STRING, name, found)).sum()
        });
    }
    out.extend([0, 0x53, DATA]);
    variable(&mut out, BINARY, &event.body);
    out
}

fn annotations(out: &mut Vec<u8>, event: &Event, key: Option<&str>, room_for_stamp: bool) -> u32 {
    let mut count = 0;
    if room_for_stamp {
        Stamp::default().write(out);
        count += 6;
    }
    if let Some(key) = key {
        variable(out, SYMBOL, PARTITION_KEY.as_bytes());
        variable(out, STRING, key.as_bytes());
        count += 2;
    }
    // A forwarded event may still carry an earlier producer's stamp, and a map's keys must be unique.
    let ours = [PARTITION_KEY, PRODUCER_ID, PRODUCER_LEVEL, PRODUCER_NUMBER];
    let others = event.annotations.iter().filter(|(name, _)| !ours.contains(&name.as_str()));
    count + others.map(|(name, found)| pair(out, SYMBOL, name, found)).sum::<u32>()
}

fn labels(out: &mut Vec<u8>, labels: &Labels) -> u32 {
    let unused = (STRING, None);
    let fields = [
        (STRING, labels.message_id.as_ref()),
        unused,
        unused,
        unused,
        unused,
        (STRING, labels.correlation_id.as_ref()),
        (SYMBOL, labels.content_type.as_ref()),
    ];
    for (code, text) in fields {
        match text {
            Some(text) => variable(out, code, text.as_bytes()),
            None => out.push(NULL),
        }
    }
    // Python reads all thirteen fields by position.
    out.extend([NULL; 6]);
    13
}

/// `items` writes the contents and returns how many there are.
fn compound(out: &mut Vec<u8>, section: u8, code: u8, items: impl FnOnce(&mut Vec<u8>) -> u32) {
    out.extend([0, 0x53, section, code]);
    let start = out.len();
    out.extend([0; 8]);
    let count = items(out);
    let size = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&size.to_be_bytes());
    out[start + 4..start + 8].copy_from_slice(&count.to_be_bytes());
}

fn pair(out: &mut Vec<u8>, name_code: u8, name: &str, value: &PropertyValue) -> u32 {
    variable(out, name_code, name.as_bytes());
    match value {
        PropertyValue::Null => out.push(NULL),
        PropertyValue::Bool(value) => out.push(if *value { 0x41 } else { 0x42 }),
        PropertyValue::Int(value) => fixed(out, 0x81, &value.to_be_bytes()),
        PropertyValue::UInt(value) => fixed(out, 0x80, &value.to_be_bytes()),
        PropertyValue::Float(value) => fixed(out, 0x82, &value.to_be_bytes()),
        PropertyValue::Text(value) => variable(out, STRING, value.as_bytes()),
        PropertyValue::Binary(value) => variable(out, BINARY, value),
        PropertyValue::Timestamp(value) => fixed(out, 0x83, &value.to_be_bytes()),
        PropertyValue::Uuid(value) => fixed(out, 0x98, value),
    }
    2
}

fn fixed(out: &mut Vec<u8>, code: u8, bytes: &[u8]) {
    out.push(code);
    out.extend_from_slice(bytes);
}

fn variable(out: &mut Vec<u8>, code: u8, bytes: &[u8]) {
    match u8::try_from(bytes.len()) {
        Ok(length) => out.extend([code, length]),
        // Anything near 4 GiB is refused for its size before it is sent.
        Err(_) => fixed(out, code + 0x10, &(bytes.len() as u32).to_be_bytes()),
    }
    out.extend_from_slice(bytes);
}

#[cfg(test)]
mod tests {
    use fe2o3_amqp::types::messaging::Body;
    use fe2o3_amqp::types::messaging::annotations::OwnedKey;
    use fe2o3_amqp::types::messaging::message::__private::{Deserializable, Serializable};
    use fe2o3_amqp::types::primitives::Value;

    use super::*;

    #[test]
    fn the_counted_size_covers_what_is_sent() {
        for (key, body) in [(None, 0), (Some("k"), 250), (Some(&*"k".repeat(300)), 70_000)] {
            let mut envelope = Envelope::new(key);
            (0..3).for_each(|_| envelope.push(event(&Event::new(vec![7; body]), key, false)));
            let sent = serde_amqp::to_vec(&Serializable(&envelope.sendable.message)).unwrap().len();
            assert!((sent..sent + 20).contains(&envelope.size()), "{sent} against {}", envelope.size());
        }
    }

    #[test]
    fn stamps_are_replaced_in_place_and_wrap_to_zero() {
        let mut envelope = Envelope::new(None);
        (0..2)
            .for_each(|_| envelope.push(event(&Event::new("x").with_annotation(PRODUCER_ID, 1), None, true)));
        envelope.stamp(Stamp { producer_id: 9, owner_level: 3, number: i32::MAX - 1 });
        for (data, number) in envelope.sendable.message.body.iter().zip([i32::MAX, 0]) {
            let message: Deserializable<Message<Body<Value>>> = serde_amqp::from_slice(&data.0).unwrap();
            let found = message.0.message_annotations.unwrap().0;
            let values =
                [PRODUCER_ID, PRODUCER_LEVEL, PRODUCER_NUMBER].map(|key| found.get(&OwnedKey::from(key)));
            assert_eq!(values, [Some(&Value::Long(9)), Some(&Value::Short(3)), Some(&Value::Int(number))]);
        }
    }
}
