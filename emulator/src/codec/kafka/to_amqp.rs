//! A Kafka record as an AMQP reader gets it.

use std::borrow::Cow;
use std::collections::BTreeMap;

use bytes::BufMut;

use super::batch::{KafkaRecord, records_of};
use crate::broker::{Header, Record};
use crate::codec::encode::{MAP, Out, STRING, compound, variable, write_entries};
use crate::codec::message::{APPLICATION_PROPERTIES, DATA, MESSAGE_ANNOTATIONS, PARTITION_KEY};

pub const KAFKA_KEY: &str = "x-opt-kafka-key";
const BINARY: u8 = 0xA0;

/// Gives the events of one partition as AMQP messages, whichever protocol wrote them. It keeps its place in a
/// Kafka batch, so that reading in order decompresses and walks each batch once.
#[derive(Default)]
pub struct Translator {
    batch: Option<Header>,
    records: Vec<u8>,
    /// The index of a record, and where it starts.
    next: (u32, usize),
    message: Vec<u8>,
}

impl Translator {
    /// The encoded message of the event at `index`, without the annotations that the service adds.
    #[inline]
    pub fn message<'a>(&'a mut self, record: Record<'a>, index: u32) -> &'a [u8] {
        record.message(index).unwrap_or_else(|| self.translate(record, index))
    }

    fn translate(&mut self, record: Record<'_>, index: u32) -> &[u8] {
        if self.batch.as_ref() != Some(record.header) {
            // The batch was checked when it was stored.
            self.records = records_of(record.bytes()).map(Cow::into_owned).unwrap_or_default();
            (self.batch, self.next) = (Some(*record.header), (0, 0));
        } else if index < self.next.0 {
            self.next = (0, 0);
        }
        let mut rest = &self.records[self.next.1..];
        let found = std::iter::from_fn(|| KafkaRecord::read(&mut rest)).nth((index - self.next.0) as usize);
        self.next = (index + 1, self.records.len() - rest.len());
        self.message.clear();
        write_message(&mut self.message, found.unwrap_or_default());
        if index + 1 == record.header.count {
            (self.batch, self.records) = (None, Vec::new());
        }
        &self.message
    }
}

fn write_message(out: &mut Vec<u8>, record: KafkaRecord<'_>) {
    if let Some(key) = record.key {
        out.put_slice(&[0x00, 0x53, MESSAGE_ANNOTATIONS]);
        compound(out, MAP, |out| {
            Out::Symbol(KAFKA_KEY).write(out);
            variable(out, BINARY, key);
            let text =
                std::str::from_utf8(key).ok().map(|key| (Out::Symbol(PARTITION_KEY), Out::String(key)));
            2 + write_entries(out, text.as_slice())
        });
    }
    // A map has each name once, so the last of a repeated header wins.
    let headers: BTreeMap<_, _> =
        record.headers().map(|(name, value)| (String::from_utf8_lossy(name), value)).collect();
    if !headers.is_empty() {
        out.put_slice(&[0x00, 0x53, APPLICATION_PROPERTIES]);
        compound(out, MAP, |out| {
            for (name, value) in &headers {
                variable(out, STRING, name.as_bytes());
                match value {
                    Some(value) => variable(out, BINARY, value),
                    None => Out::Null.write(out),
                }
            }
            headers.len() * 2
        });
    }
    if let Some(value) = record.value {
        out.put_slice(&[0x00, 0x53, DATA]);
        variable(out, BINARY, value);
    }
}
