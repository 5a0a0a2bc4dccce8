//! What survives `kill -9` and a full disk.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use hubsim_client::{ClientOptions, Consumer, EventPosition, Producer, RetryOptions, Route};
use hubsim_emulator::{Admin, Promotion};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tempfile::TempDir;

use crate::process::*;

/// A failed send must not be repeated behind the test's back.
async fn producer(serving: &Serving) -> Producer {
    let options = ClientOptions::new(serving.connection_string(), "h").unwrap();
    Producer::open(options.retry(RetryOptions::default().max_retries(0))).await.unwrap()
}

fn stored(serving: &Serving) -> u64 {
    serving.json("hub show h")["partitions"][0]["events"].as_u64().unwrap()
}

/// Event `n` has sequence number `n`, and a body that says so.
fn body(number: u64) -> String {
    format!("{number:0>2000}")
}

async fn assert_whole(serving: &Serving) {
    let consumer = Consumer::connect(serving.connection_string(), "h", "$Default").await.unwrap();
    let mut events = consumer.read("0", EventPosition::earliest()).await.unwrap();
    for number in 0..stored(serving) {
        let event = events.next().await.unwrap().unwrap();
        assert_eq!((event.sequence_number(), &event.body()[..]), (number as i64, body(number).as_bytes()));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_acknowledged_event_survives_kill_9_under_load() {
    let (data, mut rng) = (TempDir::new().unwrap(), StdRng::seed_from_u64(9));
    let start = || Serving::start(&["--hub", "h:1", "--data", data.path().to_str().unwrap()]);
    let acknowledged = Arc::new(AtomicU64::new(0));
    for _ in 0..12 {
        let serving = start();
        let (producer, from, progress) = (producer(&serving).await, stored(&serving), acknowledged.clone());
        assert!(
            from >= acknowledged.load(Ordering::SeqCst) && from.is_multiple_of(10),
            "{from} are left of {acknowledged:?}"
        );
        let sending = tokio::spawn(async move {
            for first in (from..from + 100_000).step_by(10) {
                producer.send_all(Route::partition(0), (first..first + 10).map(body)).await?;
                progress.store(first + 10, Ordering::SeqCst);
            }
            Ok::<_, hubsim_client::Error>(())
        });
        let enough = from + rng.random_range(10..300);
        while acknowledged.load(Ordering::SeqCst) < enough && !sending.is_finished() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        drop(serving);
        assert!(sending.await.unwrap().is_err());
    }
    let serving = start();
    assert!(stored(&serving) >= acknowledged.load(Ordering::SeqCst).max(120));
    assert_whole(&serving).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn kill_9_leaves_a_failover_wholly_undone_or_wholly_done() {
    const PARTITIONS: usize = 48;
    let mut rng = StdRng::seed_from_u64(3);
    for _ in 0..6 {
        let data = TempDir::new().unwrap();
        let hub = format!("h:{PARTITIONS}");
        let start = || {
            Serving::start(&[
                "--hub",
                &hub,
                "--regions",
                "east,west",
                "--data",
                data.path().to_str().unwrap(),
            ])
        };
        let serving = start();
        let (producer, admin) = (producer(&serving).await, Admin::new(serving.admin_url()).unwrap());
        for _ in ["copied", "not copied"] {
            for _ in 0..PARTITIONS {
                producer.send("x").await.unwrap();
            }
            admin.pause_replication().await.unwrap();
        }
        // Partitions are cut in order, so one that has shrunk shows the failover to be in full swing.
        let watched =
            data.path().join(format!("chunks/1/{}/0000000000.chunk", rng.random_range(0..PARTITIONS / 2)));
        let length = || std::fs::metadata(&watched).unwrap().len();
        let (uncut, wait_for_the_cut) = (length(), rng.random_bool(0.7));
        let failover = tokio::spawn(async move { admin.failover("west", Promotion::Forced).await });
        while wait_for_the_cut && !failover.is_finished() && length() == uncut {
            std::thread::yield_now();
        }
        drop(serving);

        let admin_of = |serving: &Serving| Admin::new(serving.admin_url()).unwrap();
        let serving = start();
        let (status, hub) =
            (admin_of(&serving).geo_status().await.unwrap(), admin_of(&serving).hub("h").await.unwrap());
        let (segments, events) = if status.regions[0].name == "west" { (2, 1) } else { (1, 2) };
        assert!(segments == 2 || !wait_for_the_cut, "a cut was made before it was recorded");
        assert!(status.partitions.iter().all(|partition| partition.segments.len() == segments), "{status:?}");
        assert!(hub.partitions.iter().all(|partition| partition.events == events), "{hub:?}");
    }
}

#[test]
fn a_lost_catalogue_stops_the_start_and_is_not_made_anew() {
    let data = TempDir::new().unwrap();
    let flags = ["--hub", "h:1", "--data", data.path().to_str().unwrap()];
    Serving::start(&flags).says("send h kept");
    let records = data.path().join("catalogue/records.redb");
    std::fs::remove_file(&records).unwrap();
    let ran = run(hubsim().args(flags).args(["--ports", "auto"]));
    assert!(ran.status != 0 && ran.err.contains("it is missing") && !records.exists(), "{ran:?}");
}

/// A limit on file size stands in for the disk: a write gets partway and then fails, just as there.
#[tokio::test]
async fn a_full_disk_refuses_sends_and_loses_nothing() {
    let data = TempDir::new().unwrap();
    let flags = ["--hub", "h:1", "--data", data.path().to_str().unwrap()];
    let limited = ["-c", "trap '' XFSZ; ulimit -f 4000; exec \"$0\" \"$@\"", env!("CARGO_BIN_EXE_hubsim")];
    let serving = Serving::by(std::process::Command::new("sh").args(limited).args(flags));
    let (sender, mut sent) = (producer(&serving).await, 0);
    let refusal = loop {
        match sender.send_all(Route::partition(0), (sent..sent + 100).map(body)).await {
            Ok(()) => sent += 100,
            Err(refusal) => break refusal.to_string(),
        }
        assert!(sent < 10_000, "the limit never struck");
    };
    assert!(refusal.contains("disk is full") && sent > 0, "{refusal}");
    assert_eq!(stored(&serving), sent);
    assert_whole(&serving).await;
    drop(serving);

    let serving = Serving::start(&flags);
    producer(&serving).await.send(body(sent)).await.unwrap();
    assert_eq!(stored(&serving), sent + 1);
    assert_whole(&serving).await;
}
