//! Sends that arrive together share a write, and each still fares as it would have alone.

use hubsim_emulator::{Effect, Emulator, Fault};
use tokio::io::AsyncWriteExt;

use crate::rest::get;
use crate::wire::*;

fn event(key: &str, body: &str) -> Vec<u8> {
    let annotations = described(0x72, map([(symbol("x-opt-partition-key"), key.into())]));
    encode(&[annotations, data(body)][usize::from(key.is_empty())..])
}

/// Writes every send at once, and returns whether each was accepted.
async fn burst(emulator: &Emulator, address: &str, sends: &[(u32, Vec<u8>)]) -> Vec<bool> {
    let mut peer = Peer::connect(emulator).await;
    let (handle, mut frames) = (peer.sender(address).await, Vec::new());
    for (id, (format, payload)) in (0..).zip(sends) {
        let fields = vec![Uint(handle), Uint(id), Value::Binary(vec![1].into()), Uint(*format)];
        let body = [encode(&[described(TRANSFER, List(fields))]), payload.clone()].concat();
        frames.extend([&(body.len() as u32 + 8).to_be_bytes()[..], &[2, 0, 0, 0], &body].concat());
    }
    peer.socket.write_all(&frames).await.unwrap();
    let mut accepted = vec![None; sends.len()];
    for _ in sends {
        let fields = peer.expect(&[DISPOSITION]).await.fields;
        let Uint(id) = fields[1] else { panic!("{fields:?}") };
        accepted[id as usize] = Some(open_up(&fields[4]).0 == 0x24);
    }
    accepted.into_iter().map(Option::unwrap).collect()
}

#[tokio::test]
async fn each_keeps_its_order_key_and_outcome() {
    for fsync in [false, true] {
        let emulator = Emulator::builder().hub("orders", 1).fsync(fsync).start().await.unwrap();
        let sends = [
            (0, event("", "a")),
            (BATCH, batch([event("", "b"), event("", "c")])),
            (0, event("", "d")),
            (0, vec![0xFF]),
            (0, event("one", "e")),
            (0, event("one", "f")),
            (0, event("two", "g")),
            (0, event("", "h")),
        ];
        assert_eq!(
            burst(&emulator, "orders", &sends).await,
            [true, true, true, false, true, true, true, true]
        );
        let show = |message: &Message| {
            let key = Some(message.annotation("x-opt-partition-key")).filter(|key| *key != Null);
            let body = String::from_utf8(message.body()).unwrap();
            format!("{}{body}{}", message.sequence(), key.as_ref().map(text).unwrap_or_default())
        };
        let shown: Vec<_> = read(&emulator, &Ask::default()).await.unwrap().iter().map(show).collect();
        assert_eq!(shown, ["0a", "1b", "2c", "3d", "4eone", "5fone", "6gtwo", "7h"]);
        let traffic = &get(&emulator, "traffic").await[0];
        let bytes = sends.iter().map(|(_, payload)| payload.len()).sum::<usize>() - 1;
        assert_eq!((&traffic["incoming_requests"], &traffic["incoming_bytes"]), (&7.into(), &bytes.into()));
    }
}

#[tokio::test]
async fn they_share_a_record_unless_they_go_round_robin_or_a_fault_counts_them() {
    let sends = vec![(0, event("", "x")); 40];
    let stored = async |address: &str, fault: Option<Fault>| {
        let emulator = Emulator::builder().hub("orders", 2).start().await.unwrap();
        if let Some(fault) = fault {
            emulator.admin().add_fault(fault).await.unwrap();
        }
        let refused = burst(&emulator, address, &sends).await.iter().filter(|accepted| !**accepted).count();
        let in_first = read(&emulator, &Ask::default()).await.unwrap().len();
        (refused, in_first, get(&emulator, "traffic").await[0]["bytes"].as_u64().unwrap())
    };
    let (together, in_turn) = (stored("orders/Partitions/0", None).await, stored("orders", None).await);
    let struck = stored("orders/Partitions/0", Some(Fault::new(Effect::Busy).count(3))).await;
    assert_eq!(
        [together, in_turn, struck].map(|(refused, kept, _)| (refused, kept)),
        [(0, 40), (0, 20), (3, 37)]
    );
    assert!(together.2 < struck.2 / 2, "{together:?} has no fewer record headers than {struck:?}");
}
