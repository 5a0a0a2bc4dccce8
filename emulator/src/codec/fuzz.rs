//! For the fuzzers: whatever a sender gets past the checks must reach readers of both protocols well formed.

use std::io::Write;

use bytes::BufMut;

use super::encode::Out::{
    self, Described, Echo, Int, List, Long, Map, Null, Short, Symbol, Symbols, Timestamp,
};
use super::kafka::{Produced, Translator, write_batch};
use super::message::{self, BATCH_FORMAT, Sent, check, write_event};
use super::show;
use super::value::Value;
use crate::broker::{Batch, BrowsedEvent, Event, Record};
use crate::fuzz::Parser;
use crate::model::resume::OffsetForm;

/// One AMQP message, or a batch of them.
pub const AMQP_MESSAGES: Parser = (
    |bytes| {
        let mut spans = Vec::new();
        let accepted = [0, BATCH_FORMAT].map(|format| {
            let key = Sent::read(bytes, format, &mut spans).map(|sent| (sent.producer(), sent.key).1);
            key.map(|key| deliver(&Batch { key, ..Batch::amqp(bytes, &spans) })).is_ok()
        });
        accepted.contains(&true)
    },
    || vec![message(), envelope(), b"\0\xa3\x10amqp:data:binary\x40".into()],
);

/// One Kafka record batch.
pub const KAFKA_BATCHES: Parser = (
    |bytes| {
        let mut bytes = bytes.to_vec();
        if let Some(length) = bytes.len().checked_sub(12) {
            (&mut bytes[8..]).put_u32(length as u32);
        }
        seal_batches(&mut bytes);
        Produced::read(&bytes).map(|produced| deliver(&produced.batch)).is_ok()
    },
    || (0..5).map(batch).collect(),
);

fn deliver(batch: &Batch<'_>) {
    crate::fuzz::as_record(batch, |record| {
        each_form(
            record,
            |message| check(message, |_, _| Ok(())).unwrap(),
            |batch| {
                assert_eq!(
                    Produced::read(batch).map(|produced| produced.batch.count),
                    Ok(record.header.count)
                );
            },
        );
    });
}

/// For a record from a forged file, which may come out as anything but a panic.
pub fn deliver_unchecked(record: Record<'_>) {
    each_form(record, |_| {}, |_| {});
}

fn each_form(record: Record<'_>, as_amqp: fn(&[u8]), as_kafka: impl Fn(&[u8])) {
    let (mut translator, mut out) = (Translator::default(), Vec::new());
    write_batch(&mut out, record, false);
    as_kafka(&out);
    // A few bytes can expand to millions of events, and the rest are like the first.
    for (index, stamp) in (0..100).zip(record.stamps()) {
        let (message, form, last_enqueued) = (translator.message(record, index), OffsetForm::Global, None);
        let event = Event { record, index, stamp, form, offset_base: 0, tells_segment: true, last_enqueued };
        out.clear();
        write_event(&mut out, message, &event);
        as_amqp(&out);
        show::view(&BrowsedEvent { partition: 0, record, index, stamp }, String::new(), message, index == 0);
    }
}

/// Gives a checksum to everything in `bytes` that looks like a Kafka batch whose checksum is zero.
pub fn seal_batches(bytes: &mut [u8]) {
    for at in 0..bytes.len().saturating_sub(21) {
        let length = u32::from_be_bytes(*bytes[at + 8..].first_chunk().unwrap()) as usize;
        if bytes[at + 16..at + 21] == [2, 0, 0, 0, 0]
            && let Some(checksum) = bytes.get(at + 21..at + 12 + length).map(crc32c::crc32c)
        {
            (&mut bytes[at + 17..]).put_u32(checksum);
        }
    }
}

pub fn encoded(values: &[Out<'_>]) -> Vec<u8> {
    let mut out = Vec::new();
    values.iter().for_each(|value| value.write(&mut out));
    out
}

/// It has every section, and the stamp of an idempotent producer.
pub fn message() -> Vec<u8> {
    let raw = |bytes| Echo(Value::read(bytes).unwrap().0);
    let annotations = [
        (Symbol(message::PARTITION_KEY), Out::String("k")),
        (Symbol(message::PRODUCER_ID), Long(1)),
        (Symbol(message::PRODUCER_EPOCH), Short(0)),
        (Symbol(message::PRODUCER_NUMBER), Int(1)),
    ];
    let fields = [raw(b"\x980123456789abcdef"), Null, Null, Null, Null, Null, Null, Null, Null, Timestamp(1)];
    encoded(&[
        Described(message::HEADER, &raw(b"\x45")),
        Described(message::DELIVERY_ANNOTATIONS, &Map(&[(Symbol("last_enqueued_offset"), Null)])),
        Described(message::MESSAGE_ANNOTATIONS, &Map(&annotations)),
        Described(message::PROPERTIES, &List(&fields)),
        Described(message::APPLICATION_PROPERTIES, &Map(&[(Out::String("p"), Symbols(&["a", "b"]))])),
        Described(message::DATA, &raw(b"\xa0\x02hi")),
        Described(message::AMQP_VALUE, &raw(b"\xc1\x09\x02\xa1\x01k\xc0\x03\x02\x41\x40")),
        Described(message::FOOTER, &Map(&[])),
    ])
}

/// The payload of a batch of two.
pub fn envelope() -> Vec<u8> {
    b"\0\x53\x75\xa0\x06\0\x53\x75\xa0\x01x".repeat(2)
}

/// Two records in this compression, with a checksum of zero.
pub fn batch(codec: u8) -> Vec<u8> {
    let records = b"\x18\0\0\0\x02k\x02v\x02\x02h\x02i\x0c\0\0\x02\x01\x01\0";
    let compressed = match codec {
        0 => records.to_vec(),
        1 => {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(records).and_then(|()| encoder.finish()).unwrap()
        }
        2 => {
            let block = snap::raw::Encoder::new().compress_vec(records).unwrap();
            [&b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01\0\0\0"[..], &[block.len() as u8], &block].concat()
        }
        3 => {
            let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
            encoder.write_all(records).map(|()| encoder.finish().unwrap()).unwrap()
        }
        _ => zstd::encode_all(&records[..], 1).unwrap(),
    };
    let mut batch = vec![0; 61];
    (batch[11], batch[16], batch[22], batch[26], batch[60]) = (49 + compressed.len() as u8, 2, codec, 1, 2);
    batch.extend(compressed);
    batch
}
