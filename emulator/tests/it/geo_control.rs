//! Promotions, regions and modes: what is allowed when, and the cases that are easy to miss.

use std::time::Duration;

use hubsim_emulator::{
    Admin, Emulator, GeoSetup, GeoState, JournalEvent, NewHub, NewRegion, Promotion, ReplicationChange,
    ReplicationMode,
};

use crate::geo_examples::*;
use crate::links::{idempotent, numbered};
use crate::wire::*;

async fn pause(admin: &Admin, region: &str) {
    let mut change = ReplicationChange::default();
    (change.region, change.paused) = (Some(region.into()), Some(true));
    admin.change_replication(change).await.unwrap();
}

async fn draining(
    emulator: &Emulator,
    to: &'static str,
) -> tokio::task::JoinHandle<hubsim_emulator::Failover> {
    let admin = emulator.admin().clone();
    let failover = tokio::spawn(async move { admin.failover(to, Promotion::Planned).await.unwrap() });
    until(async || emulator.admin().geo_status().await.unwrap().state == GeoState::Draining).await;
    failover
}

#[tokio::test]
async fn a_planned_failover_refuses_clients_until_the_copy_has_caught_up() {
    let emulator = replicated().await;
    emulator.admin().pause_replication().await.unwrap();
    let (mut producer, mut consumer) = (Peer::connect(&emulator).await, Peer::connect(&emulator).await);
    let handle = producer.sender("orders").await;
    producer.send(handle, 3).await.unwrap();
    consumer.reader("orders", &Ask::default()).await.unwrap();

    let failover = draining(&emulator, "west").await;
    assert_eq!(consumer.ending().await.condition, "amqp:link:detach-forced");
    assert_eq!(consumer.reader("orders", &Ask::default()).await.unwrap_err().condition, BUSY);
    assert_eq!(producer.send(handle, 1).await.unwrap_err().condition, BUSY);

    emulator.admin().resume_replication().await.unwrap();
    assert_eq!(failover.await.unwrap().lost_events(), 0);
    assert_eq!(producer.ending().await.condition, "amqp:connection:forced");
    assert_eq!(positions(&emulator, &Ask::default()).await.unwrap(), run(1, 0..=2));
}

#[tokio::test]
async fn a_second_failover_is_refused_unless_it_forces_the_first() {
    let emulator =
        Emulator::builder().hub("orders", 1).regions(["east", "west", "north"]).start().await.unwrap();
    let admin = emulator.admin();
    admin.pause_replication().await.unwrap();
    send(&emulator, 3).await.unwrap();
    let planned = draining(&emulator, "west").await;
    for (to, promotion) in [("west", Promotion::Planned), ("north", Promotion::Forced)] {
        let refusal = admin.failover(to, promotion).await.unwrap_err();
        assert!(refusal.to_string().contains("a failover to 'west' is under way"), "{refusal}");
    }
    let forced = admin.failover("west", Promotion::Forced).await.unwrap();
    assert_eq!((forced.lost_events(), forced.segment), (3, 2));
    assert_eq!(planned.await.unwrap(), forced);
}

#[tokio::test]
async fn a_mistaken_request_names_its_cause_and_changes_nothing() {
    let emulator = replicated().await;
    let admin = emulator.admin();
    let before = (admin.geo_status().await.unwrap(), admin.policies().await.unwrap());
    let refusals = [
        (
            admin.failover("mars", Promotion::Forced).await.unwrap_err(),
            "there is no region 'mars'; known: east, west",
        ),
        (admin.failover("east", Promotion::Forced).await.unwrap_err(), "'east' is the primary region"),
        (admin.remove_region("east").await.unwrap_err(), "'east' is the primary region"),
        (admin.add_region(NewRegion::new("WEST")).await.unwrap_err(), "already exists"),
        (admin.enable_geo(GeoSetup::new(["a", "b"])).await.unwrap_err(), "already on"),
        (
            admin.set_policies([("lost-tail", "naive"), ("zebra", "x")]).await.unwrap_err(),
            "there is no policy 'zebra'",
        ),
        (admin.backlog("orders", 0, "1:99999999999999999999").await.unwrap_err(), "is not a position"),
    ];
    for (refusal, cause) in refusals {
        assert!(refusal.to_string().contains(cause), "{refusal}");
    }
    assert_eq!((admin.geo_status().await.unwrap(), admin.policies().await.unwrap()), before);
}

#[tokio::test]
async fn a_second_cut_can_go_below_the_first_and_takes_other_secondaries_with_it() {
    let builder = Emulator::builder().hub("orders", 1).regions(["east", "west", "north"]).chunk_bytes(1024);
    let emulator = builder.start().await.unwrap();
    let admin = emulator.admin();
    for region in ["north", "west"] {
        send(&emulator, 50).await.unwrap();
        pause(admin, region).await;
    }
    send(&emulator, 50).await.unwrap();
    admin.failover("west", Promotion::Forced).await.unwrap();
    send(&emulator, 5).await.unwrap();
    pause(admin, "east").await;
    let second = admin.failover("north", Promotion::Forced).await.unwrap();
    let lost: Vec<_> = second.lost.iter().map(|range| (range.segment, range.first, range.last)).collect();
    assert_eq!(lost, [(1, 50, 99), (2, 100, 104)]);

    send(&emulator, 60).await.unwrap();
    for filter in ["sequence-number > '1:70'", "sequence-number > '2:102'"] {
        assert_eq!(positions(&emulator, &capable(filter)).await.unwrap(), run(3, 50..=109));
    }
    // East was ahead of north, and is paused: it must have been cut back too.
    assert_eq!(admin.preview_failover("east", Promotion::Forced).await.unwrap().lost_events(), 60);
}

#[tokio::test]
async fn a_forced_failover_loses_a_synchronous_send_that_is_stored_and_not_yet_acknowledged() {
    let emulator = replicated().await;
    let admin = emulator.admin();
    let mut change = ReplicationChange::default();
    change.sync = true;
    admin.change_replication(change.clone()).await.unwrap();
    send(&emulator, 3).await.unwrap();
    change.delay = Some(Duration::from_secs(60));
    admin.change_replication(change).await.unwrap();

    let failover = async {
        until(async || admin.hub("orders").await.unwrap().partitions[0].events == 5).await;
        admin.failover("west", Promotion::Forced).await.unwrap()
    };
    let failover = tokio::select! {
        biased;
        failover = failover => failover,
        Ok(_) = send(&emulator, 2) => panic!("it was acknowledged before the secondary had it"),
    };
    assert_eq!(Vec::from_iter(failover.lost.iter().map(|range| (range.first, range.last))), [(3, 4)]);
    let journal = admin.journal(None).await.unwrap();
    let acknowledged = journal.entries.iter().filter_map(|entry| match &entry.event {
        JournalEvent::Acknowledged(range) => Some(range.last),
        _ => None,
    });
    assert_eq!(acknowledged.max(), Some(2));
}

#[tokio::test]
async fn a_resend_of_a_lost_batch_is_not_taken_for_a_duplicate() {
    let emulator = replicated().await;
    let attach = async || {
        let mut peer = Peer::connect(&emulator).await;
        let handle = peer.attach(false, "orders/Partitions/0", &idempotent(Long(7), Null)).await.unwrap();
        (peer, handle)
    };
    let (mut peer, handle) = attach().await;
    peer.transfer(handle, BATCH, &numbered(0, 0..2)).await.unwrap();
    emulator.admin().pause_replication().await.unwrap();
    peer.transfer(handle, BATCH, &numbered(0, 2..4)).await.unwrap();
    emulator.admin().failover("west", Promotion::Forced).await.unwrap();

    let (mut peer, handle) = attach().await;
    assert_eq!(lookup(&peer.attached[13], "com.microsoft:producer-sequence-number"), Int(1));
    peer.transfer(handle, BATCH, &numbered(0, 2..4)).await.unwrap();
    assert_eq!(positions(&emulator, &Ask::default()).await.unwrap(), [run(1, 0..=1), run(2, 2..=3)].concat());
}

#[tokio::test]
async fn when_retention_has_passed_the_mark_numbers_go_on_from_it() {
    let hub = NewHub::new("orders", 1).retention(Duration::from_secs(100));
    let emulator = Emulator::builder().hub_with(hub).regions(["east", "west"]).start().await.unwrap();
    let admin = emulator.admin();
    send(&emulator, 3).await.unwrap();
    admin.pause_replication().await.unwrap();
    admin.create_hub(NewHub::new("later", 1)).await.unwrap();
    send(&emulator, 4).await.unwrap();
    admin.advance_clock(Duration::from_secs(101)).await.unwrap();
    send(&emulator, 2).await.unwrap();

    assert_eq!(
        admin.failover("west", Promotion::Forced).await.unwrap().lost_events(),
        2,
        "expired events are not lost"
    );
    assert_eq!(admin.hubs().await.unwrap().iter().map(|hub| hub.events()).collect::<Vec<_>>(), [0, 0]);
    send(&emulator, 1).await.unwrap();
    assert_eq!(positions(&emulator, &Ask::default()).await.unwrap(), [(2, 3)]);
}

#[tokio::test]
async fn the_factor_follows_the_regions_and_global_offsets_outlive_them() {
    let emulator = replicated().await;
    let factor = async || {
        lookup(&Peer::connect(&emulator).await.hub_properties("orders").await, "georeplication_factor")
    };
    send(&emulator, 3).await.unwrap();
    emulator.admin().add_region(NewRegion::new("north")).await.unwrap();
    assert_eq!(factor().await, Int(3));
    emulator.admin().failover("north", Promotion::Planned).await.unwrap();
    for region in ["east", "west"] {
        emulator.admin().remove_region(region).await.unwrap();
    }
    assert_eq!(factor().await, Int(1));
    let rest = read(&emulator, &capable("offset > '1:1:64'")).await.unwrap();
    assert_eq!((rest.len(), rest[0].offset(), rest[0].segment()), (1, "128".into(), -1));
}

#[tokio::test]
async fn synchronous_replication_begins_only_once_the_lag_is_zero() {
    let emulator = replicated().await;
    let admin = emulator.admin();
    admin.delay_replication(Duration::from_secs(200)).await.unwrap();
    send(&emulator, 1).await.unwrap();
    let mut change = ReplicationChange::default();
    change.sync = true;
    assert_eq!(admin.change_replication(change).await.unwrap_err().code(), Some("conflict"));
    assert_eq!(admin.geo_status().await.unwrap().mode, ReplicationMode::BecomingSynchronous);
    admin.advance_clock(Duration::from_secs(200)).await.unwrap();
    assert_eq!(admin.geo_status().await.unwrap().mode, ReplicationMode::Synchronous);
}

#[tokio::test]
async fn segments_roles_marks_and_policies_survive_a_restart() {
    let data = tempfile::tempdir().unwrap();
    let builder = Emulator::builder().hub("orders", 1).regions(["east", "west"]).data(data.path());
    let emulator = builder.clone().start().await.unwrap();
    let admin = emulator.admin();
    admin.set_policies([("sequence-numbers", "gap")]).await.unwrap();
    for (kept, lost) in [(2, 3), (1, 4)] {
        send(&emulator, kept).await.unwrap();
        admin.pause_replication().await.unwrap();
        send(&emulator, lost).await.unwrap();
        if kept == 2 {
            admin.failover("west", Promotion::Forced).await.unwrap();
        }
    }
    let before = admin.geo_status().await.unwrap();
    drop(emulator);

    let emulator = builder.start().await.unwrap();
    assert_eq!(emulator.warnings(), [""; 0]);
    let after = emulator.admin().geo_status().await.unwrap();
    assert_eq!(
        (&after.partitions, &after.regions[0], after.regions[1].lag_events),
        (&before.partitions, &before.regions[0], 4)
    );
    assert_eq!(emulator.admin().failover("east", Promotion::Forced).await.unwrap().lost_events(), 4);
    send(&emulator, 1).await.unwrap();
    assert_eq!(positions(&emulator, &Ask::default()).await.unwrap(), [(1, 0), (1, 1), (2, 5), (3, 10)]);
}

#[tokio::test]
async fn the_journal_tells_the_story_of_a_failover() {
    let emulator = after_a_forced_failover(&[]).await;
    send(&emulator, 8).await.unwrap();
    read(&emulator, &capable("offset > '1:105:6720'")).await.unwrap();
    read(&emulator, &capable("offset > '64'")).await.unwrap_err();

    let entries = emulator.admin().journal(None).await.unwrap().entries;
    let story = entries.iter().filter_map(|entry| match &entry.event {
        JournalEvent::Acknowledged(range) => {
            Some(format!("ack {}:{}..{}", range.segment, range.first, range.last))
        }
        JournalEvent::Failover(failover) => Some(format!("cut {}", failover.lost_events())),
        JournalEvent::Attached(reader) => {
            Some(format!("attach at {} {:?}", reader.first_sequence, reader.assumptions))
        }
        JournalEvent::Delivered { range, .. } => {
            Some(format!("give {}:{}..{}", range.segment, range.first, range.last))
        }
        JournalEvent::Refused(refused) => Some(format!("refuse {} {:?}", refused.code, refused.assumptions)),
        _ => None,
    });
    let expected = [
        "ack 1:0..109",
        "cut 10",
        "ack 2:100..107",
        r#"attach at 100 ["lost-tail=rewind"]"#,
        "give 2:100..107",
        r#"refuse legacy-offset ["legacy-offset=until-promotion"]"#,
    ];
    assert_eq!(story.collect::<Vec<_>>(), expected);
}

#[tokio::test]
async fn nothing_is_worked_out_from_a_partition_whose_cut_is_unfinished() {
    let emulator = Emulator::builder().hub("orders", 1).regions(["east", "west"]).start().await.unwrap();
    let admin = emulator.admin();
    send(&emulator, 10).await.unwrap();
    admin.pause_replication().await.unwrap();
    send(&emulator, 2).await.unwrap();
    // A chunk that cannot be read stands in for a lack of descriptors.
    let obstacle = emulator.data_directory().join("chunks/1/0/0000000009.chunk");
    std::fs::create_dir(&obstacle).unwrap();
    assert_eq!(admin.failover("west", Promotion::Forced).await.unwrap().lost_events(), 2);
    for refusal in
        [admin.failover("east", Promotion::Planned).await.err(), admin.pause_replication().await.err()]
    {
        assert!(refusal.unwrap().to_string().contains("0000000009.chunk"));
    }

    std::fs::remove_dir(obstacle).unwrap();
    assert_eq!(admin.failover("east", Promotion::Planned).await.unwrap().lost_events(), 0);
    assert_eq!(positions(&emulator, &Ask::default()).await.unwrap(), run(1, 0..=9));
}
