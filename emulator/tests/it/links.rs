//! What AMQP links do: credit, frames, positions, annotations and idempotence.

use std::time::Duration;

use hubsim_emulator::{Emulator, NewHub, Promotion};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::wire::*;

async fn orders() -> Emulator {
    Emulator::builder().hub("orders", 2).start().await.unwrap()
}

fn transfers(frames: &[Frame]) -> usize {
    frames.iter().filter(|frame| frame.code == TRANSFER).count()
}

#[tokio::test]
async fn dotnets_handshake_and_presettled_request_work() {
    let emulator = orders().await;
    let mut peer = Peer::dial(emulator.endpoints().amqp.as_ref().unwrap()).await;
    peer.socket.write_all(b"AMQP\x03\x01\x00\x00").await.unwrap();
    peer.socket.read_u64().await.unwrap();
    let Value::Array(offered) = &peer.read().await.unwrap().fields[0] else {
        panic!("mechanisms are an array")
    };
    assert!(offered.contains(&symbol("MSSBCBS")) && offered.contains(&symbol("ANONYMOUS")));
    peer.write(0x41, vec![symbol("MSSBCBS")], &[]).await;
    assert_eq!(peer.read().await.unwrap().fields, [Value::Ubyte(0), Null]);

    let mut peer = peer.open(vec!["test".into()], 5000).await;
    let handle = peer.sender("/orders/Partitions/0").await;
    assert_eq!(peer.attached[10], Value::Ulong(1 << 20));
    let fields = vec![Uint(handle), Uint(0), Value::Binary(vec![].into()), Uint(0), Bool(true)];
    peer.write(TRANSFER, fields, &encode(&[data("x")])).await;
    assert!(peer.round_trip().await.iter().all(|frame| frame.code != DISPOSITION));
    assert_eq!(read(&emulator, &Ask::default()).await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_reader_gets_no_more_than_its_credit_and_a_drain_uses_up_the_rest() {
    let emulator = orders().await;
    send(&emulator, 10).await.unwrap();
    let mut peer = Peer::connect(&emulator).await;
    let handle = peer.reader("orders", &Ask::default()).await.unwrap();
    assert_eq!(transfers(&peer.round_trip().await), 0);
    peer.grant(handle, 0, 3, false).await;
    assert_eq!(transfers(&peer.round_trip().await), 3);

    peer.grant(handle, 3, 20, true).await;
    let frames = peer.round_trip().await;
    assert_eq!(transfers(&frames), 7);
    assert_eq!(frames.last().unwrap().fields[5..9], [Uint(23), Uint(0), Null, Bool(true)]);
}

#[tokio::test]
async fn a_reader_that_waits_for_credit_gets_nothing_that_is_removed_meanwhile() {
    for purge in [true, false] {
        let emulator = orders().await;
        send(&emulator, 10).await.unwrap();
        let mut peer = Peer::connect(&emulator).await;
        let handle = peer.reader("orders", &Ask::default()).await.unwrap();
        peer.grant(handle, 0, 1, false).await;
        assert_eq!(peer.message().await.sequence(), 0);

        if purge {
            emulator.admin().purge_hub("orders").await.unwrap();
        } else {
            emulator.admin().advance_clock(Duration::from_secs(8 * 86_400)).await.unwrap();
        }
        send(&emulator, 2).await.unwrap();
        let rest = peer.drain(handle).await.unwrap();
        assert_eq!(Vec::from_iter(rest.iter().map(Message::sequence)), [10, 11]);
    }
}

#[tokio::test]
async fn a_large_event_is_split_to_the_readers_frame_size_and_waits_for_its_window() {
    let emulator = orders().await;
    let body: Vec<u8> = (0..200_000).map(|index| (index % 251) as u8).collect();
    let mut producer = Peer::connect(&emulator).await;
    let handle = producer.sender("orders/Partitions/0").await;
    producer.transfer(handle, 0, &encode(&[data(&body)])).await.unwrap();

    let peer = Peer::dial(emulator.endpoints().amqp.as_ref().unwrap()).await;
    let mut peer = peer.open(vec!["test".into(), Null, Uint(1000)], 2).await;
    let handle = peer.reader("orders", &Ask::default()).await.unwrap();
    let mut bytes = Vec::new();
    for frames_had in (0..).step_by(2) {
        peer.write(
            FLOW,
            vec![Uint(frames_had), Uint(2), Uint(0), Uint(9), Uint(handle), Uint(0), Uint(1)],
            &[],
        )
        .await;
        let (first, second) = (peer.read().await.unwrap(), peer.read().await.unwrap());
        assert!(first.payload.len() < 1000);
        bytes.extend([first.payload, second.payload].concat());
        if frames_had == 4 {
            // An echo is answered after any transfer that the window would have let through.
            peer.write(
                FLOW,
                vec![Uint(6), Uint(0), Uint(0), Uint(9), Null, Null, Null, Null, Null, Bool(true)],
                &[],
            )
            .await;
            assert_eq!(peer.read().await.unwrap().code, FLOW);
            break;
        }
    }
    bytes.extend(peer.round_trip().await.into_iter().flat_map(|frame| frame.payload));
    assert_eq!(Message::decode(&bytes).body(), body);
}

#[tokio::test]
async fn an_aborted_oversized_or_malformed_delivery_stores_nothing_and_the_link_lives() {
    let emulator = orders().await;
    let mut peer = Peer::connect(&emulator).await;
    let handle = peer.sender("orders/Partitions/0").await;
    let tag = Value::Binary(vec![1].into());
    peer.write(TRANSFER, vec![Uint(handle), Uint(99), tag, Uint(0), Null, Bool(true)], b"\x00\x53").await;
    peer.write(TRANSFER, vec![Uint(handle), Null, Null, Null, Null, Null, Null, Null, Null, Bool(true)], &[])
        .await;

    let mut refused =
        async |format, payload: &[u8]| peer.transfer(handle, format, payload).await.unwrap_err().condition;
    assert_eq!(refused(0, &encode(&[data(vec![0; 1 << 20])])).await, "amqp:link:message-size-exceeded");
    assert_eq!(refused(0, b"\x00\x53\x75\xa0\x09short").await, "amqp:decode-error");
    assert_eq!(refused(BATCH, &batch([encode(&[data("good")]), b"bad".to_vec()])).await, "amqp:decode-error");
    assert_eq!(refused(7, &encode(&[data("x")])).await, "amqp:decode-error");
    let long_key = described(0x72, map([(symbol("x-opt-partition-key"), "k".repeat(129).into())]));
    assert_eq!(refused(0, &encode(&[long_key, data("x")])).await, "com.microsoft:argument-error");

    peer.send(handle, 1).await.unwrap();
    assert_eq!(positions(&emulator, &Ask::default()).await.unwrap(), [(-1, 0)]);
}

#[tokio::test]
async fn an_event_comes_back_in_order_with_fresh_annotations_and_all_else_as_sent() {
    let emulator = orders().await;
    let stale =
        map([(symbol("x-opt-offset"), "999".into()), (symbol("iothub-message-source"), "Telemetry".into())]);
    let timespan = Value::Described(Box::new(serde_amqp::described::Described {
        descriptor: serde_amqp::descriptor::Descriptor::Name("com.microsoft:timespan".into()),
        value: Long(5),
    }));
    let properties = map([("wait".into(), timespan)]);
    let mut event = encode(&[described(0x72, stale), described(0x74, properties.clone())]);
    event.extend(b"\x00\xa3\x10amqp:data:binary\xa0\x01x");
    event.extend(encode(&[
        described(0x78, map([(symbol("f"), Int(1))])),
        described(0x71, map([(symbol("d"), Int(2))])),
    ]));
    let envelope =
        encode(&[described(0x72, map([(symbol("x-opt-partition-key"), "key".into())])), data(event)]);
    let mut peer = Peer::connect(&emulator).await;
    let handle = peer.sender("orders/Partitions/0").await;
    peer.transfer(handle, BATCH, &envelope).await.unwrap();

    let ask = Ask::default().desiring("com.microsoft:enable-receiver-runtime-metric");
    let got = read(&emulator, &ask).await.unwrap().remove(0);
    assert_eq!(
        got.sections.iter().map(|(code, _)| *code).collect::<Vec<_>>(),
        [0x71, 0x72, 0x74, 0x75, 0x78]
    );
    assert_eq!((got.offset(), got.body(), got.section(0x74)), ("0".into(), b"x".to_vec(), properties));
    assert_eq!(got.annotation("iothub-message-source"), "Telemetry".into());
    assert_eq!(got.annotation("x-opt-partition-key"), "key".into());
    assert!(matches!(got.annotation("x-opt-enqueued-time"), Value::Timestamp(_)));
    assert_eq!(lookup(&got.section(0x71), "d"), Int(2));
    assert_eq!(lookup(&got.section(0x71), "last_enqueued_sequence_number"), Long(0));
}

#[tokio::test]
async fn positions_are_exact_inside_a_batch_and_refused_past_the_end() {
    let emulator = orders().await;
    let argument_error = Err("com.microsoft:argument-error".to_owned());
    assert_eq!(positions(&emulator, &Ask::from("sequence-number >= 0")).await, argument_error);
    send(&emulator, 5).await.unwrap();
    let cases = [
        ("offset > '128'", Ok(run(-1, 3..=4))),
        ("offset >= '128'", Ok(run(-1, 2..=4))),
        ("offset >= '129'", Ok(run(-1, 3..=4))),
        ("offset > '256'", Ok(vec![])),
        ("offset >= @latest", Ok(vec![])),
        ("sequence-number > '-1'", Ok(run(-1, 0..=4))),
        ("sequence-number > '7:2'", Ok(run(-1, 3..=4))),
        ("enqueued-time > '0'", Ok(run(-1, 0..=4))),
        ("enqueued-time > '9223372036854775807'", Ok(vec![])),
        ("sequence-number >= '5'", argument_error.clone()),
        ("offset > '1:2:128'", argument_error),
        ("colour > 1", Err("amqp:not-allowed".into())),
    ];
    for (filter, expected) in cases {
        assert_eq!(positions(&emulator, &Ask::from(filter)).await, expected, "{filter}");
    }
    let error = read(&emulator, &Ask::from("offset > '257'")).await.unwrap_err();
    assert_eq!(
        error.description,
        "The supplied offset '257' is invalid. The last offset in the system is '256'"
    );
}

#[tokio::test]
async fn expired_events_are_gone_for_good_and_numbers_go_on() {
    let hour = Duration::from_secs(3600);
    let emulator =
        Emulator::builder().hub_with(NewHub::new("orders", 1).retention(2 * hour)).start().await.unwrap();
    for _ in 0..2 {
        send(&emulator, 3).await.unwrap();
        emulator.admin().advance_clock(hour).await.unwrap();
    }
    assert_eq!(positions(&emulator, &Ask::from("sequence-number > 0")).await.unwrap(), run(-1, 3..=5));

    emulator.admin().advance_clock(hour).await.unwrap();
    emulator
        .admin()
        .update_hub("orders", hubsim_emulator::HubChange::default().retention(99 * hour))
        .await
        .unwrap();
    let partition = Peer::connect(&emulator).await.partition_properties("orders", &Ask::default()).await;
    assert_eq!(lookup(&partition, "is_partition_empty"), Bool(true));
    assert_eq!(lookup(&partition, "last_enqueued_sequence_number"), Long(5));
    send(&emulator, 1).await.unwrap();
    assert_eq!(read(&emulator, &Ask::default()).await.unwrap()[0].offset(), "384");
}

pub fn idempotent(id: Value, epoch: Value) -> Ask {
    let ask = Ask::default().desiring("com.microsoft:idempotent-producer");
    ask.with("com.microsoft:producer-id", id).with("com.microsoft:producer-epoch", epoch)
}

pub fn numbered(epoch: i16, numbers: std::ops::Range<i32>) -> Vec<u8> {
    batch(numbers.map(|number| {
        let stamp = [("id", Long(7)), ("epoch", Short(epoch)), ("sequence-number", Int(number))];
        let stamp = stamp.map(|(key, value)| (symbol(&format!("com.microsoft:producer-{key}")), value));
        encode(&[described(0x72, map(stamp)), data("x")])
    }))
}

#[tokio::test]
async fn an_idempotent_resend_is_stored_once_even_across_a_restart() {
    let data = tempfile::tempdir().unwrap();
    let builder = Emulator::builder().hub("orders", 1).data(data.path());
    let emulator = builder.clone().start().await.unwrap();
    let mut peer = Peer::connect(&emulator).await;
    let handle = peer.attach(false, "orders/Partitions/0", &idempotent(Long(7), Null)).await.unwrap();
    peer.transfer(handle, BATCH, &numbered(0, 0..3)).await.unwrap();
    drop(emulator);

    let emulator = builder.start().await.unwrap();
    let mut peer = Peer::connect(&emulator).await;
    let handle = peer.attach(false, "orders/Partitions/0", &idempotent(Long(7), Short(0))).await.unwrap();
    assert_eq!(lookup(&peer.attached[13], "com.microsoft:producer-sequence-number"), Int(2));
    peer.transfer(handle, BATCH, &numbered(0, 0..3)).await.unwrap();
    let gap = peer.transfer(handle, BATCH, &numbered(0, 4..5)).await.unwrap_err();
    assert_eq!(gap.condition, "com.microsoft:out-of-order-sequence");
    assert_eq!(positions(&emulator, &Ask::default()).await.unwrap(), run(-1, 0..=2));

    let mut usurper = Peer::connect(&emulator).await;
    let newer = usurper.attach(false, "orders/Partitions/0", &idempotent(Long(7), Short(1))).await.unwrap();
    usurper.transfer(newer, BATCH, &numbered(1, 3..4)).await.unwrap();
    let outranked = peer.transfer(handle, BATCH, &numbered(0, 3..4)).await.unwrap_err();
    assert_eq!(outranked.condition, "com.microsoft:producer-epoch-stolen");
    let late = peer.attach(false, "orders/Partitions/0", &idempotent(Long(7), Short(0))).await.unwrap_err();
    assert_eq!(late.condition, "com.microsoft:producer-epoch-stolen");
}

#[tokio::test]
async fn a_readers_slot_is_freed_when_its_socket_is_lost() {
    let emulator = orders().await;
    let mut owner = Peer::connect(&emulator).await;
    owner.reader("orders", &Ask::default().with("com.microsoft:epoch", Long(5))).await.unwrap();
    assert_eq!(positions(&emulator, &Ask::default()).await, Err("amqp:link:stolen".into()));
    drop(owner);
    until(async || positions(&emulator, &Ask::default()).await.is_ok()).await;
}

#[tokio::test]
async fn a_client_with_an_idle_timeout_gets_heartbeats() {
    let emulator = orders().await;
    let peer = Peer::dial(emulator.endpoints().amqp.as_ref().unwrap()).await;
    let mut peer = peer.open(vec!["test".into(), Null, Null, Null, Uint(150)], 10).await;
    assert_eq!((peer.read().await.unwrap().code, peer.read().await.unwrap().code), (0, 0));
}

#[tokio::test]
async fn sends_are_answered_under_fsync() {
    let data = tempfile::tempdir().unwrap();
    let emulator = Emulator::builder()
        .hub("orders", 2)
        .data(data.path())
        .fsync(true)
        .chunk_bytes(1024)
        .start()
        .await
        .unwrap();
    let mut peer = Peer::connect(&emulator).await;
    let handle = peer.sender("orders").await;
    for _ in 0..40 {
        peer.start_transfer(handle, 0, &encode(&[crate::wire::data("x")])).await;
    }
    for _ in 0..40 {
        peer.outcome().await.unwrap();
    }
    let hub = emulator.admin().hub("orders").await.unwrap();
    assert_eq!(hub.partitions.iter().map(|partition| partition.events).collect::<Vec<_>>(), [20, 20]);

    let handle = peer.attach(false, "orders/Partitions/0", &idempotent(Long(7), Null)).await.unwrap();
    for _ in ["sent", "resent"] {
        peer.transfer(handle, BATCH, &numbered(0, 0..3)).await.unwrap();
    }
    assert_eq!(emulator.admin().hub("orders").await.unwrap().events(), 43);
}

#[tokio::test]
async fn a_close_with_an_error_first_fails_the_links_that_carry_requests() {
    let emulator = Emulator::builder().hub("orders", 1).regions(["east", "west"]).start().await.unwrap();
    let mut peer = Peer::connect(&emulator).await;
    peer.sender("orders").await;
    let requests = peer.sender("$management").await;
    emulator.admin().failover("west", Promotion::Forced).await.unwrap();
    let detach = peer.expect(&[DETACH, CLOSE]).await;
    assert_eq!((detach.code, &detach.fields[0]), (DETACH, &Uint(requests)));
    assert_eq!(Error::of(&detach.fields[2]).condition, "amqp:connection:forced");
    assert_eq!(peer.expect(&[DETACH, CLOSE]).await.code, CLOSE);
}
