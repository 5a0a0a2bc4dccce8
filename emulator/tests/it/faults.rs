//! Each fault does what it says, to whom it is aimed at, as often as it may.

use std::io::ErrorKind;
use std::time::Duration;

use hubsim_emulator::{Effect, Emulator, Fault, FaultError, JournalEvent, Operation};

use crate::geo_examples::BUSY;
use crate::wire::*;

async fn with(fault: Fault) -> Emulator {
    let emulator = Emulator::builder().hub("orders", 2).hub("other", 1).start().await.unwrap();
    emulator.admin().add_fault(fault).await.unwrap();
    emulator
}

async fn stored(emulator: &Emulator) -> u64 {
    emulator.admin().hub("orders").await.unwrap().events()
}

async fn sending(emulator: &Emulator) -> Peer {
    let mut peer = Peer::connect(emulator).await;
    let handle = peer.sender("orders/Partitions/0").await;
    peer.start_transfer(handle, 0, &encode(&[data("x")])).await;
    peer
}

#[tokio::test]
async fn refusals_and_detaches_store_nothing_and_stop_at_their_count() {
    let mut timeout = Fault::new(Effect::Error);
    timeout.error = Some(FaultError::Timeout);
    let cases = [
        (Fault::new(Effect::Busy), BUSY),
        (Fault::new(Effect::Error), "amqp:internal-error"),
        (timeout, "com.microsoft:timeout"),
        (Fault::new(Effect::Detach), "amqp:link:detach-forced"),
    ];
    for (fault, condition) in cases {
        let emulator = with(fault.count(2)).await;
        for _ in 0..2 {
            assert_eq!(send(&emulator, 1).await.unwrap_err().condition, condition);
        }
        send(&emulator, 1).await.unwrap();
        let status = emulator.admin().faults().await.unwrap().remove(0);
        assert_eq!((stored(&emulator).await, status.hits, status.active), (1, 2, false));
    }
}

#[tokio::test]
async fn a_lost_acknowledgement_leaves_the_event_stored() {
    let emulator = with(Fault::new(Effect::LoseAck)).await;
    assert_eq!(sending(&emulator).await.read().await.unwrap_err().kind(), ErrorKind::UnexpectedEof);
    assert_eq!(stored(&emulator).await, 1);
    let journal = emulator.admin().journal(None).await.unwrap();
    assert!(matches!(journal.entries.last().unwrap().event, JournalEvent::Unacknowledged(_)));
}

#[tokio::test]
async fn a_dropped_connection_is_reset_and_a_silenced_one_only_when_the_fault_ends() {
    let emulator = with(Fault::new(Effect::Drop)).await;
    assert_eq!(sending(&emulator).await.read().await.unwrap_err().kind(), ErrorKind::ConnectionReset);

    let emulator = with(Fault::new(Effect::Silence)).await;
    let mut peer = sending(&emulator).await;
    until(async || emulator.admin().faults().await.unwrap()[0].hits == 1).await;
    assert_eq!(peer.socket.try_read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    emulator.admin().clear_faults().await.unwrap();
    assert_eq!(peer.read().await.unwrap_err().kind(), ErrorKind::ConnectionReset);
    assert_eq!(stored(&emulator).await, 0);
}

#[tokio::test]
async fn a_delay_holds_back_the_answer_and_then_lets_it_go() {
    let delayed = |delay| {
        let mut fault = Fault::new(Effect::Delay).on(Operation::Send).on(Operation::Receive);
        fault.delay = Some(delay);
        fault
    };
    let emulator = with(delayed(Duration::from_secs(3600))).await;
    let mut peer = sending(&emulator).await;
    let handle = peer.reader("orders", &Ask::default()).await.unwrap();
    peer.grant(handle, 0, 1, false).await;
    assert_eq!((peer.round_trip().await.len(), stored(&emulator).await), (0, 1));

    let emulator = with(delayed(Duration::from_millis(10)).on(Operation::Attach)).await;
    let mut peer = sending(&emulator).await;
    peer.outcome().await.unwrap();
    let handle = peer.reader("orders", &Ask::default()).await.unwrap();
    peer.grant(handle, 0, 1, false).await;
    assert_eq!(peer.message().await.sequence(), 0);
}

#[tokio::test]
async fn a_fault_strikes_only_what_it_is_aimed_at() {
    let mut fault = Fault::new(Effect::Busy);
    (fault.hub, fault.partition) = (Some("ORDERS".into()), Some(1));
    let emulator = with(fault).await;
    let mut peer = Peer::connect(&emulator).await;
    for (address, passes) in [("orders/Partitions/0", true), ("orders/Partitions/1", false), ("other", true)]
    {
        let handle = peer.sender(address).await;
        assert_eq!(peer.send(handle, 1).await.is_ok(), passes, "{address}");
    }

    let mut readers = Vec::new();
    for name in ["victim", "spared"] {
        let mut peer = Peer::connect(&emulator).await;
        let handle = peer
            .reader("orders", &Ask::from("offset > @latest").with("com.microsoft:receiver-name", name.into()))
            .await;
        peer.grant(handle.unwrap(), 0, 1, false).await;
        readers.push(peer);
    }
    let mut fault = Fault::new(Effect::Detach);
    (fault.group, fault.identifier) = (Some("$Default".into()), Some("victim".into()));
    emulator.admin().add_fault(fault).await.unwrap();
    assert_eq!(
        readers[0].ending().await.condition,
        "amqp:link:detach-forced",
        "an idle reader is struck at once"
    );
    send(&emulator, 1).await.unwrap();
    assert_eq!(readers[1].message().await.sequence(), 1);
}

#[tokio::test]
async fn a_seed_repeats_its_pattern_and_a_duration_runs_out() {
    let pattern = async |seed| {
        let mut fault = Fault::new(Effect::Busy);
        (fault.chance, fault.seed) = (Some(0.5), seed);
        let emulator = with(fault).await;
        let mut peer = Peer::connect(&emulator).await;
        let (handle, mut outcomes) = (peer.sender("orders").await, Vec::new());
        for _ in 0..40 {
            outcomes.push(peer.send(handle, 1).await.is_ok());
        }
        outcomes
    };
    assert_eq!(pattern(1).await, pattern(1).await);
    assert_ne!(pattern(1).await, pattern(2).await);

    let mut brief = Fault::new(Effect::Busy);
    brief.duration = Some(Duration::from_millis(20));
    let emulator = with(brief).await;
    until(async || send(&emulator, 1).await.is_ok()).await;
}

#[tokio::test]
async fn a_fault_that_could_never_strike_is_refused() {
    let emulator = with(Fault::new(Effect::Busy)).await;
    let mut elsewhere = Fault::new(Effect::Busy);
    elsewhere.hub = Some("ordres".into());
    let cases = [
        (Fault::new(Effect::Delay), "needs 'delay'"),
        (Fault::new(Effect::LoseAck).on(Operation::Receive), "only sends"),
        (Fault::new(Effect::Busy).count(0), "never strike"),
        (elsewhere, "there is no hub 'ordres'"),
    ];
    for (fault, cause) in cases {
        let refusal = emulator.admin().add_fault(fault).await.unwrap_err();
        assert!(refusal.to_string().contains(cause), "{refusal}");
    }
    assert_eq!(emulator.admin().remove_fault("nope").await.unwrap_err().code(), Some("not-found"));
}

#[tokio::test]
async fn a_reader_whose_events_are_withheld_gets_them_once_the_fault_ends() {
    let emulator = with(Fault::new(Effect::Withhold).on(Operation::Receive)).await;
    let admin = emulator.admin();
    send(&emulator, 3).await.unwrap();
    let earliest = Ask::from("offset > '-1'");
    assert_eq!(read(&emulator, &earliest).await.unwrap().len(), 0);
    admin.clear_faults().await.unwrap();
    assert_eq!(read(&emulator, &earliest).await.unwrap().len(), 3);
}

#[tokio::test]
async fn a_withheld_attach_is_answered_as_things_stand_when_the_fault_ends() {
    let mut fault = Fault::new(Effect::Withhold).on(Operation::Attach);
    fault.group = Some("$Default".into());
    let emulator = with(fault).await;
    let (admin, not_yet_there) = (emulator.admin(), Ask::from("sequence-number > '1'"));
    let send_and_release = async {
        until(async || admin.faults().await.unwrap()[0].hits > 0).await;
        send(&emulator, 3).await.unwrap();
        admin.clear_faults().await.unwrap();
    };
    let (read, ()) = tokio::join!(positions(&emulator, &not_yet_there), send_and_release);
    assert_eq!(read, Ok(run(-1, 2..=2)));
}
