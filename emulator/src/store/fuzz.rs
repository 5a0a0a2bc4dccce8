//! For the fuzzers: a partition's files. Their checksums are put right first, so that a mutation gets past them.

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use bytes::{Buf, BufMut};

use super::chunk::{chunk_path, index_path};
use super::record::HEADER_BYTES;
use super::{Batch, Change, Log, Options, Protocol, Record, Records, Span, Store, StoreError};
use crate::fuzz::{GAP, pieces};
use crate::model::kafka::producers::TransactionStep;
use crate::model::position::{Incarnation, Offset, PartitionKey, Segment, SequenceNumber, Stamp};
use crate::model::producers::ProducerStamp;
use crate::model::time::Timestamp;

const KEY: PartitionKey = PartitionKey { hub: Incarnation(1), index: 0 };
const EVENT: &[u8] = b"\0\x53\x77\x40";

static STORE: LazyLock<Arc<Store>> =
    LazyLock::new(|| Store::open(&Options { chunk_bytes: 500, ..Options::default() }).unwrap());

/// Shows `each` a batch as a reader would find it.
pub fn as_record(batch: &Batch<'_>, each: impl FnOnce(Record<'_>)) {
    let mut bytes = Vec::new();
    let header = batch.frame(Stamp::default(), 0, &mut bytes);
    bytes.extend(batch.bytes);
    each(Record { header: &header, body: &bytes[HEADER_BYTES..] });
}

/// `work` gets the paths that the pieces of an input stand for.
fn in_new_partition<T>(work: impl FnOnce([PathBuf; 4]) -> T) -> T {
    let (directory, mut change) = (STORE.partition_path(KEY), Change::default());
    Log::plan_new(&STORE, KEY, Segment(0), &mut change);
    STORE.catalogue.note(change);
    fs::create_dir_all(&directory).unwrap();
    let (chunk, index) = (|id| chunk_path(&directory, id), |id| index_path(&directory, id));
    let outcome = work([chunk(0), index(0), chunk(1), index(1)]);
    STORE.empty_trash().and_then(|()| STORE.finish_deletes([KEY.hub])).unwrap();
    outcome
}

/// The pieces are a chunk, its index, the next chunk and its index. A file that starts with `!` is left unsealed.
pub fn recover_and_read(bytes: &[u8], each: fn(Record<'_>)) -> bool {
    in_new_partition(|paths| {
        for (path, piece) in paths.iter().zip(pieces(bytes)).filter(|(_, piece)| !piece.is_empty()) {
            fs::write(path, piece.strip_prefix(b"!").map_or_else(|| sealed(piece), Vec::from)).unwrap();
        }
        let is_sound = Log::examine(&STORE, KEY, false).is_ok_and(|found| found.damage.is_empty());
        Log::open(&STORE, KEY).and_then(|log| exercise(log, each)).is_ok() && is_sound
    })
}

fn exercise(mut log: Log, each: fn(Record<'_>)) -> Result<(), StoreError> {
    let (all, mut place, mut records) = (SequenceNumber(u64::MAX), None, Records::default());
    let (mut from, mut reads) = (SequenceNumber(0), 0);
    while from < log.end().sequence {
        log.read(from, all, &mut place, &mut records)?;
        if records.front().is_none() {
            break;
        }
        while let Some(record) = records.front() {
            each(record);
            from = record.header.end_sequence();
            records.pop();
        }
        reads += 1;
        assert!(reads < 1000, "a reader goes round in circles at {from}");
    }
    log.sequence_at(Offset(100))?;
    log.events_before(SequenceNumber(2))?;
    log.aborted(SequenceNumber(0)..all)?;
    log.stored_bytes();
    log.append(&Batch::amqp(EVENT, &[Span { start: 0, len: 4 }]), Timestamp(9))?;
    log.expire(Timestamp(2)).map(drop)
}

/// The file with the length and checksum of its head, and the checksums of each record, as they should be.
pub fn sealed(file: &[u8]) -> Vec<u8> {
    let mut file = file.to_vec();
    let Some((preamble, rest)) = file.split_at_mut_checked(20) else { return file };
    let mut values = serde_json::Deserializer::from_slice(rest).into_iter::<serde::de::IgnoredAny>();
    let length = values.next().map_or(0, |_| values.byte_offset());
    let (head, mut records) = rest.split_at_mut(length);
    (&mut preamble[12..]).put_u64_le(length as u64 | u64::from(crc32fast::hash(head)) << 32);
    while let Some((header, rest)) = records.split_at_mut_checked(HEADER_BYTES) {
        let length = (&header[4..]).get_u32_le() as usize;
        let (body, rest) = rest.split_at_mut(length.min(rest.len()));
        (&mut header[8..]).put_u32_le(crc32fast::hash(body));
        let (fields, mut checksum) = header.split_at_mut(HEADER_BYTES - 4);
        checksum.put_u32_le(crc32fast::hash(fields));
        records = rest;
    }
    file
}

/// Two chunks with records of both protocols and an aborted transaction: as after a stop, and as after a kill.
pub fn partitions(message: &[u8], kafka_batch: &[u8]) -> Vec<Vec<u8>> {
    let (spans, producer) =
        ([Span { start: 0, len: message.len() as u32 }], Some(ProducerStamp { id: 1, epoch: 0, number: 0 }));
    let amqp = Batch { key: "k", producer, ..Batch::amqp(message, &spans) };
    let kafka = |count, step| Batch {
        protocol: Protocol::Kafka,
        control: step != TransactionStep::Write,
        count,
        producer,
        transaction: Some(step),
        ..Batch::amqp(kafka_batch, &[])
    };
    let files = in_new_partition(|paths| {
        let mut log = Log::open(&STORE, KEY).unwrap();
        for (time, batch) in
            (1..).zip([kafka(2, TransactionStep::Write), kafka(1, TransactionStep::Abort), amqp, amqp])
        {
            log.append(&batch, Timestamp(time)).unwrap();
        }
        log.close().unwrap();
        paths.map(|path| fs::read(path).unwrap())
    });
    files.iter().for_each(|file| assert_eq!(&sealed(file), file, "the format has changed"));
    vec![files.join(GAP), [&files[0][..], &[], &files[2]].join(GAP), files[0].clone()]
}
