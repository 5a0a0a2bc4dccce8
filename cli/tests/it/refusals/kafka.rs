use std::io::{Read, Write};
use std::net::TcpStream;

use super::{Case, refuses, serve};
use crate::process::Serving;

/// Every request has this id, so an answer's error code can be told by what comes before it.
const CORRELATION: &[u8] = b"ANSW";

fn int(number: usize) -> Vec<u8> {
    (number as u32).to_be_bytes().into()
}

fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

fn blob(bytes: &[u8]) -> Vec<u8> {
    [&int(bytes.len()), bytes].concat()
}

fn array(count: usize, element: impl Fn(usize) -> Vec<u8>) -> Vec<u8> {
    [int(count), times(count, element)].concat()
}

fn times(count: usize, each: impl Fn(usize) -> Vec<u8>) -> Vec<u8> {
    (0..count).map(each).collect::<Vec<_>>().concat()
}

fn request(key: u8, version: u8, fields: &[&[u8]]) -> Vec<u8> {
    blob(&[&[0, key, 0, version], CORRELATION, &text(""), &fields.concat()].concat())
}

fn crc32c(bytes: &[u8]) -> u32 {
    let shift = |crc: u32, _| (crc >> 1) ^ (0x82F6_3B78 * (crc & 1));
    !bytes.iter().fold(!0, |crc, byte| (0..8).fold(crc ^ u32::from(*byte), shift))
}

/// `count` batches for partition 0 of `h`, each said to hold one record.
fn produce(count: usize, codec: u8, records: &[u8]) -> Vec<u8> {
    let checked = [&[0, codec][..], &[0; 20], &[0xFF; 14], &int(1), records].concat();
    let batch =
        [&[0; 8][..], &blob(&[b"\0\0\0\0\x02", &int(crc32c(&checked) as usize)[..], &checked].concat())];
    let partitions = array(count, |_| [int(0), blob(&batch.concat())].concat());
    request(0, 3, &[b"\xff\xff\0\x01", &int(30_000), &int(1), &text("h"), &partitions])
}

/// A Zstandard frame of this many MiB of zeros, in 32 bytes each.
fn zeros(mebibytes: usize) -> Vec<u8> {
    [&b"\x28\xb5\x2f\xfd\0\x38"[..], &b"\x02\0\x10\0".repeat(mebibytes * 8), b"\x01\0\0"].concat()
}

fn join(group: &str, session_millis: usize, protocols: usize, metadata: &[u8]) -> Vec<u8> {
    let protocols = array(protocols, |n| [text(&n.to_string()), blob(metadata)].concat());
    request(
        11,
        4,
        &[&text(group), &int(session_millis), &int(1000), &text(""), &text("consumer"), &protocols],
    )
}

fn create_topic(settings: usize, value: &str) -> Vec<u8> {
    let settings = array(settings, |n| [text(&format!("s{n}")), text(value)].concat());
    request(19, 2, &[&int(1), &text("t"), &int(1), b"\0\x01", &int(0), &settings, &int(1000), b"\0"])
}

#[test]
fn kafka_over_a_limit_is_refused() {
    // Its length, two empty fields, no key, and a value of 1 MiB.
    let record = [&b"\x92\x80\x80\x01\0\0\0\x01\x80\x80\x80\x01"[..], &[0; (1 << 20) + 1]].concat();
    let offset = [&int(1)[..], &text("h"), &int(1), &[0; 12], &text(&"x".repeat(1025))].concat();
    let cases: [Case; 17] = [
        (int((32 << 20) + 1), b"over the limit of 33554432"),
        (request(3, 1, &[&array(50_001, |_| text("h"))]), b"too many elements"),
        (request(3, 1, &[&int(i32::MAX as usize)]), b"declares more than it holds"),
        (produce(1, 0, &record), b"exceeds the limit (1046528 bytes)"),
        (produce(1, 4, &zeros(10_000)), b"the batch expands to more than 16777216 bytes"),
        (produce(10_000, 4, &zeros(16)), b"one request expand to more than 268435456 bytes"),
        (join("g", 6000, 49_000, &[]), b"at most 32 protocols"),
        (join("g", 6000, 1, &[0; 2 << 20]), b"of 2097152 bytes in all"),
        (join(&"g".repeat(1025), 6000, 1, &[]), b"ANSW\0\0\0\0\0\x18"),
        (join("g", 300_001, 1, &[]), b"ANSW\0\0\0\0\0\x1a"),
        (join("full", 300_000, 1, &[]).repeat(1001), b"ANSW\0\0\0\0\0\x51"),
        (
            request(8, 2, &[&text("g"), &[0xFF; 4], &text(""), &[0; 8], &offset]),
            b"\x01h\0\0\0\x01\0\0\0\0\0\x0c",
        ),
        (request(22, 0, &[&text(&"t".repeat(1025)), &int(1000)]), b"id has 1 to 1024 bytes"),
        (request(22, 0, &[&text("t"), &int(900_001)]), b"ANSW\0\0\0\0\0\x32"),
        (create_topic(101, "v"), b"too many settings"),
        (create_topic(1, &"v".repeat(1024)), b"it is too long"),
        (times(10_001, |n| join(&n.to_string(), 300_000, 1, &[])), b"at most 10000 Kafka groups"),
    ];
    refuses(&serve(&[]), "kafka", cases);
    let login: Case = (int((512 << 10) + 1), b"over the limit of 524288");
    refuses(&serve(&["--auth", "strict"]), "kafka", [login]);
}

const POLICY_VIOLATION: [u8; 2] = [0, 44];

/// Returns each answer, after its correlation id.
fn conversation(server: &Serving) -> impl FnMut(Vec<u8>) -> Vec<u8> + use<> {
    let mut socket = TcpStream::connect(server.ready["kafka"].as_str().unwrap()).unwrap();
    move |request| {
        let mut length = [0; 4];
        socket.write_all(&request).and_then(|()| socket.read_exact(&mut length)).unwrap();
        let mut answer = vec![0; u32::from_be_bytes(length) as usize];
        socket.read_exact(&mut answer).unwrap();
        answer.split_off(CORRELATION.len())
    }
}

#[test]
fn the_idlest_transactional_id_makes_room_and_open_transactions_do_not() {
    const FORGOTTEN: [u8; 2] = [0, 49];
    let server = serve(&[]);
    let mut ask = conversation(&server);
    let init = |id: usize| request(22, 0, &[&text(&id.to_string()), &int(900_000)]);
    let mut producers: Vec<_> = (0..10_000).map(|id| ask(init(id)).split_off(6)).collect();
    producers[0] = ask(init(0)).split_off(6);
    producers.push(ask(init(10_000)).split_off(6));
    for (id, producer) in producers.iter().enumerate() {
        let begin =
            request(24, 0, &[&text(&id.to_string()), producer, &int(1), &text("h"), &int(1), &int(0)]);
        assert!(ask(begin).ends_with(if id == 1 { &FORGOTTEN } else { &[0, 0] }), "{id}");
    }
    assert_eq!(ask(init(10_001))[4..6], POLICY_VIOLATION);
}

#[test]
fn groups_with_offsets_are_limited_and_a_deleted_topic_frees_its_own() {
    let server = serve(&["--hub", "other:1"]);
    let mut ask = conversation(&server);
    let mut commit = |group: usize, topic: &str| {
        let offset = [&int(1)[..], &text(topic), &int(1), &[0; 12], &text("")].concat();
        let answer =
            ask(request(8, 2, &[&text(&group.to_string()), &[0xFF; 4], &text(""), &[0; 8], &offset]));
        *answer.last_chunk::<2>().unwrap()
    };
    assert!((0..10_000).all(|group| commit(group, "h") == [0, 0]));
    assert_eq!(commit(10_000, "other"), POLICY_VIOLATION);
    server.says("hub delete h");
    assert_eq!(commit(10_000, "other"), [0, 0]);
}
