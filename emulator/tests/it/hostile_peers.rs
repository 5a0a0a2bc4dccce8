//! A peer's mistakes cost it its own connection, and nobody else anything.

use hubsim_emulator::Emulator;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::wire::*;

async fn orders() -> Emulator {
    Emulator::builder().hub("orders", 1).start().await.unwrap()
}

#[tokio::test]
async fn a_bad_frame_closes_that_connection_alone_with_an_error() {
    let emulator = orders().await;
    let mut bystander = Peer::connect(&emulator).await;
    let handle = bystander.sender("orders").await;
    let framed = |body: &[u8]| [&(body.len() as u32 + 8).to_be_bytes()[..], &[2, 0, 0, 0], body].concat();
    let cases = [
        (b"\xff\xff\xff\xff\x02\0\0\0".to_vec(), "amqp:connection:framing-error"),
        (b"\0\0\0\x04\x02\0\0\0".to_vec(), "amqp:connection:framing-error"),
        (framed(&[0; 60_000]), "amqp:decode-error"),
        (framed(b"\x00\x53\x12\xd0\0\0\0\x04\xff\xff\xff\xff"), "amqp:decode-error"),
        (framed(b"\xa1\x02hi"), "amqp:decode-error"),
        (framed(b"\x00\x53\x12\x45"), "amqp:invalid-field"),
        (framed(b"\x00\x53\x10\x45"), "amqp:not-allowed"),
    ];
    for (bytes, condition) in cases {
        let mut peer = Peer::connect(&emulator).await;
        peer.socket.write_all(&bytes).await.unwrap();
        assert_eq!(peer.ending().await.condition, condition);
        assert!(peer.read().await.is_err(), "the socket is closed after that");
        bystander.send(handle, 1).await.unwrap();
    }
}

#[tokio::test]
async fn another_protocol_version_is_told_ours() {
    let emulator = orders().await;
    let mut peer = Peer::dial(emulator.endpoints().amqp.as_ref().unwrap()).await;
    peer.socket.write_all(b"AMQP\x00\x00\x09\x01").await.unwrap();
    let mut answer = Vec::new();
    peer.socket.read_to_end(&mut answer).await.unwrap();
    assert_eq!(answer, b"AMQP\x03\x01\x00\x00");
}

#[tokio::test]
async fn deliveries_that_never_end_are_cut_off_at_a_limit() {
    let emulator = orders().await;
    let mut peer = Peer::connect(&emulator).await;
    let mut handles = Vec::new();
    for _ in 0..100 {
        handles.push(peer.sender("orders").await);
    }
    for handle in handles.into_iter().flat_map(|handle| [handle; 16]) {
        peer.write(TRANSFER, vec![Uint(handle), Uint(handle), Null, Uint(0), Null, Bool(true)], &[0; 65_000])
            .await;
    }
    assert_eq!(peer.ending().await.condition, "amqp:resource-limit-exceeded");
}

#[tokio::test]
async fn a_reader_that_stops_reading_holds_back_nobody() {
    let emulator = orders().await;
    let mut stuck = Peer::connect(&emulator).await;
    let handle = stuck.reader("orders", &Ask::default()).await.unwrap();
    stuck.grant(handle, 0, 1_000_000, false).await;

    let mut producer = Peer::connect(&emulator).await;
    let handle = producer.sender("orders").await;
    let large = encode(&[data(vec![0; 1_000_000])]);
    for _ in 0..40 {
        producer.transfer(handle, 0, &large).await.unwrap();
    }
    assert_eq!(positions(&emulator, &Ask::from("sequence-number > 37")).await.unwrap(), run(-1, 38..=39));
    let reached = emulator.admin().hub("orders").await.unwrap().partitions[0].readers[0].next_sequence;
    assert!(reached < 40, "all 40 MB were buffered for a reader that took none");
}

/// A panic would end the connection with neither our `close` nor the answer to the client's.
#[tokio::test]
async fn mutated_frames_always_get_a_proper_close() {
    let emulator = orders().await;
    let mut rng = StdRng::seed_from_u64(2);
    let filter = map([(
        symbol("apache.org:selector-filter:string"),
        described(4, "amqp.annotation.x-opt-offset > '0'".into()),
    )]);
    let source = described(
        0x28,
        List(vec![
            "orders/ConsumerGroups/$Default/Partitions/0".into(),
            Null,
            Null,
            Null,
            Null,
            Null,
            Null,
            filter,
        ]),
    );
    let event = encode(&[described(0x72, map([(symbol("x-opt-partition-key"), "k".into())])), data("x")]);
    let bodies = [
        encode(&[described(ATTACH, List(vec!["r".into(), Uint(1), Bool(true), Null, Null, source]))]),
        encode(&[described(
            FLOW,
            List(vec![Uint(0), Uint(99), Uint(0), Uint(9), Uint(1), Uint(0), Uint(9), Null, Bool(true)]),
        )]),
        [encode(&[described(TRANSFER, List(vec![Uint(0), Uint(0), Null, Uint(BATCH)]))]), batch([event])]
            .concat(),
        encode(&[described(DETACH, List(vec![Uint(1), Bool(true)]))]),
    ];
    for round in 0..400 {
        let mut peer = Peer::connect(&emulator).await;
        peer.sender("orders").await;
        let mut bodies = bodies.clone();
        let victim = &mut bodies[round % 4];
        for _ in 0..rng.random_range(1..3) {
            let at = rng.random_range(0..victim.len());
            victim[at] = rng.random();
        }
        for body in &bodies {
            peer.write_body(body, 0).await;
        }
        peer.write(CLOSE, vec![], &[]).await;
        let mut answers = Vec::new();
        peer.socket.shutdown().await.unwrap();
        peer.socket.read_to_end(&mut answers).await.unwrap();
        assert!(answers.windows(4).any(|bytes| bytes == b"\x00\x53\x18\xd0"), "round {round}: {bodies:x?}");
    }
}
