//! Tiered storage in directories, through the bundled client. `scenarios/sdks/tiers` has Azurite and S3.

mod accounts;
mod copies;
mod crashes;
mod faults;
mod reading;
mod regions;

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use hubsim_client::{
    ClientOptions, Consumer, DEFAULT_CONSUMER_GROUP, EventPosition, Producer, ReceivedEvent, RetryOptions,
    Route,
};
use hubsim_emulator::{AccountChange, Admin, Builder, Emulator, RemoteRequests, TierLimits, TierStatus};
use tempfile::TempDir;

const PATIENCE: Duration = Duration::from_secs(60);
const HUB: &str = "eh1";
const ACCOUNTS: [&str; 3] = ["a", "b", "c"];

/// Three accounts, and a data directory.
struct Site(TempDir);

impl Site {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn location(&self, account: &str) -> String {
        format!("dir:{}", self.path(account).display())
    }

    /// Each batch of ten fills a chunk, and every copied chunk loses its local file.
    fn builder(&self) -> Builder {
        let limits = TierLimits::default().chunk_bytes(2048).local_bytes(0);
        let builder = Emulator::builder().hub(HUB, 1).tier_limits(limits);
        ACCOUNTS.iter().fold(builder, |builder, name| builder.storage_account(*name, self.location(name)))
    }

    /// Every file in every account.
    fn objects(&self) -> BTreeSet<PathBuf> {
        ["a", "b", "c", "d"].iter().flat_map(|account| files_in(&self.path(account))).collect()
    }

    /// The accounts hold the hub's chunks, and nothing else.
    async fn assert_no_orphan(&self, admin: &Admin) {
        let chunks = admin.remote_chunks(HUB).await.unwrap();
        assert_eq!(
            self.objects(),
            chunks.iter().map(|chunk| self.path(&chunk.account).join(&chunk.object)).collect()
        );
    }
}

fn files_in(directory: &Path) -> Vec<PathBuf> {
    std::fs::read_dir(directory).into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
}

fn body(number: u64) -> String {
    format!("{number:0300}")
}

/// In batches of ten.
async fn send(connection_string: &str, numbers: Range<u64>) {
    let producer = Producer::connect(connection_string, HUB).await.unwrap();
    for batch in numbers.collect::<Vec<_>>().chunks(10) {
        producer.send_all(Route::partition("0"), batch.iter().copied().map(body)).await.unwrap();
    }
}

/// With no retries, so that any refusal is seen.
async fn try_read(
    connection_string: &str,
    from: EventPosition,
    count: usize,
) -> hubsim_client::Result<Vec<ReceivedEvent>> {
    let options = ClientOptions::new(connection_string, HUB)?.retry(RetryOptions::default().max_retries(0));
    let consumer = Consumer::open(options, DEFAULT_CONSUMER_GROUP).await?;
    let (mut stream, mut events) = (consumer.read("0", from).await?, Vec::new());
    while events.len() < count {
        events.push(tokio::time::timeout(PATIENCE, stream.next()).await.unwrap().unwrap()?);
    }
    consumer.close().await;
    Ok(events)
}

fn numbers(events: &[ReceivedEvent]) -> Vec<u64> {
    events.iter().map(|event| str::from_utf8(event.body()).unwrap().parse().unwrap()).collect()
}

async fn assert_holds(connection_string: &str, expected: impl IntoIterator<Item = u64>) {
    let expected: Vec<u64> = expected.into_iter().collect();
    let events = try_read(connection_string, EventPosition::earliest(), expected.len()).await.unwrap();
    assert_eq!(numbers(&events), expected);
}

async fn until(admin: &Admin, holds: impl Fn(&TierStatus) -> bool) -> TierStatus {
    let began = Instant::now();
    loop {
        let status = admin.tier_status().await.unwrap();
        if holds(&status) {
            return status;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting: {status:#?}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

async fn settled(admin: &Admin) -> TierStatus {
    until(admin, |status| status.settled).await
}

/// Starts it, and leaves events 0 to 89 in nine remote chunks and 90 to 99 in the open one.
async fn tiered(builder: Builder) -> Emulator {
    let emulator = builder.start().await.unwrap();
    send(emulator.connection_string(), 0..100).await;
    assert_eq!(chunks(&settled(emulator.admin()).await).iter().sum::<u64>(), 9);
    emulator
}

fn chunks(status: &TierStatus) -> Vec<u64> {
    status.accounts.iter().map(|account| account.chunks).collect()
}

fn total(status: &TierStatus, count: impl Fn(&RemoteRequests) -> u64) -> u64 {
    status.accounts.iter().map(|account| count(&account.requests)).sum()
}

async fn change_all(admin: &Admin, change: AccountChange) {
    for account in ACCOUNTS {
        admin.change_account(account, change.clone()).await.unwrap();
    }
}
