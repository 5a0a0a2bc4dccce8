//! The broker on a disk whose syncs hang or fail.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tempfile::TempDir;

use super::simulation::{open, read, send};
use super::*;
use crate::api::{JournalEvent, NewHub};
use crate::fuzz::RUNTIME;
use crate::model::kafka::offsets::Committed;
use crate::store::simulation::{Image, SimulatedDisk};

fn start(fsync: bool) -> (Arc<Broker>, SimulatedDisk, TempDir) {
    let root = TempDir::new().unwrap();
    let disk = SimulatedDisk::new(root.path(), Image::default(), usize::MAX);
    (open(root.path(), &disk, fsync).unwrap(), disk, root)
}

#[test]
fn sends_and_reads_go_on_while_every_kind_of_change_waits_for_a_sync() {
    static IS_WAITING: AtomicBool = AtomicBool::new(false);
    static MAY_GO_ON: AtomicBool = AtomicBool::new(false);
    let (broker, disk, _root) = start(false);
    let (own, other) = (broker.namespace(None).unwrap(), broker.create_namespace("other", None).unwrap());
    own.entities.create_hub(&NewHub::new("purged", 4)).unwrap();
    other
        .enable_geo(&crate::GeoSetup { regions: vec!["a".into(), "b".into()], ..Default::default() })
        .unwrap();
    *disk.on_sync.write() = |_| {
        IS_WAITING.store(true, Ordering::SeqCst);
        wait_until(&MAY_GO_ON);
        Ok(true)
    };
    let changes: [&(dyn Fn() + Sync); 7] = [
        &|| own.entities.create_hub(&NewHub::new("new", 2)).unwrap(),
        &|| own.entities.create_group("ab", "group").unwrap(),
        &|| own.entities.purge_hub("purged").unwrap(),
        &|| own.entities.delete_hub("purged").unwrap(),
        &|| assert!(RUNTIME.block_on(own.blobs().create_container("box", Default::default())).is_ok()),
        &|| assert!(RUNTIME.block_on(other.clone().failover("b".into(), true)).is_ok()),
        &|| broker.delete_namespace("other").unwrap(),
    ];
    for (round, change) in changes.into_iter().enumerate() {
        [&IS_WAITING, &MAY_GO_ON].iter().for_each(|flag| flag.store(false, Ordering::SeqCst));
        // Enough to start a chunk, which leaves the next commit something to write.
        let send_some = || (0..3).for_each(|_| assert!(send(&broker, 0, &[1; 1500]).is_ok()));
        send_some();
        std::thread::scope(|scope| {
            let change = scope.spawn(change);
            wait_until(&IS_WAITING);
            send_some();
            assert_eq!(read(&broker, 0, None).unwrap().len(), 6 * (round + 1));
            assert!(own.hubs().is_ok() && !change.is_finished());
            MAY_GO_ON.store(true, Ordering::SeqCst);
        });
    }
}

#[test]
fn an_offset_is_not_taken_for_committed_while_another_is_on_its_way() {
    let (broker, disk, _root) = start(false);
    let namespace = broker.namespace(None).unwrap();
    let (kafka, place) = (&namespace.kafka, (namespace.entities.hub("ab").unwrap().record.incarnation, 0));
    let at = |offset| {
        let committed =
            Committed { offset, leader_epoch: 0, metadata: String::new(), segment: Default::default() };
        ("g".to_owned(), place, committed)
    };
    kafka.commit_offsets("g", vec![at(5)]).unwrap().wait_blocking().unwrap();
    assert!(kafka.is_committed(&at(5)));
    let stuck = disk.on_sync.write();
    let later = kafka.commit_offsets("g", vec![at(10)]).unwrap();
    assert!(!kafka.is_committed(&at(5)));
    drop(stuck);
    later.wait_blocking().unwrap();
    assert!(kafka.is_committed(&at(10)));
}

fn wait_until(flag: &AtomicBool) {
    let began = std::time::Instant::now();
    while !flag.load(Ordering::SeqCst) {
        assert!(
            began.elapsed().as_secs() < 60,
            "something waits for a sync that it should not, or makes none"
        );
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
}

#[test]
fn after_a_failed_sync_nothing_is_acknowledged_even_if_the_next_would_succeed() {
    let (broker, disk, _root) = start(true);
    let namespace = broker.namespace(None).unwrap();
    send(&broker, 0, b"told").unwrap();
    *disk.on_sync.write() = |_| Err(std::io::Error::other("bad sector"));
    let refusal = send(&broker, 0, b"not told").unwrap_err().to_string();
    assert!(refusal.contains("bad sector"), "{refusal}");
    *disk.on_sync.write() = |_| Ok(true);
    assert!(send(&broker, 1, b"not told").is_err());
    assert!(namespace.entities.create_hub(&NewHub::new("new", 1)).is_err());

    let acknowledged = namespace.journal.page(None, 100).unwrap().entries.into_iter().filter_map(|entry| {
        match entry.event {
            JournalEvent::Acknowledged(range) => Some(range.events),
            _ => None,
        }
    });
    assert_eq!(acknowledged.sum::<u64>(), 1);
}
