//! What waiting for the disk costs those who have no part in it, and what sharing a sync saves. It needs `strace`.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use hubsim_benches::Result;
use hubsim_benches::report::{row, wanted};
use hubsim_benches::server::{Server, binary};
use hubsim_client::unstable::BlobCondition;
use hubsim_client::{BlobStore, Producer, Route};
use hubsim_emulator::{Admin, GeoSetup, NewHub, Promotion};
use tempfile::TempDir;

const ROUNDS: usize = 5;
const PARTITIONS: u32 = 1024;
const WRITERS: usize = 32;
const WHILE: Duration = Duration::from_secs(3);
const BETWEEN_PROBES: Duration = Duration::from_millis(2);

/// The kernel holds each sync back, so this is the real binary and no sync escapes.
fn start(data: &TempDir, sync_takes: Option<&str>) -> Result<Server> {
    let mut command = Command::new(binary()?);
    if let Some(delay) = sync_takes {
        let syncs = "fsync,fdatasync,syncfs";
        command = Command::new("strace");
        command.args(["--daemonize", "--follow-forks", "--seccomp-bpf", "--output=/dev/null"]);
        command
            .args([format!("--trace={syncs}"), format!("--inject={syncs}:delay_enter={delay}")])
            .arg(binary()?);
    }
    Server::by(command.args(["--hub", "quiet:1", "--data"]).arg(data.path()))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    if wanted("stalls") {
        stalls().await?;
    }
    if wanted("checkpoints") {
        checkpoints("this disk", None).await?;
        checkpoints("syncs of 2 ms", Some("2ms")).await?;
    }
    Ok(())
}

/// The milliseconds that each send and each `/health` took while `work` ran, from the quickest.
async fn probe(server: &Server, work: impl Future<Output = Result<()>>) -> Result<[Vec<f64>; 2]> {
    let producer = Producer::connect(&server.endpoints.connection_string, "quiet").await?;
    let (admin, mut times) = (Admin::new(&server.endpoints.http)?, [Vec::new(), Vec::new()]);
    let is_done = std::cell::Cell::new(false);
    let probing = async {
        while !is_done.get() {
            let began = Instant::now();
            producer.send("probe").await?;
            let between = Instant::now();
            admin.health().await?;
            for (times, took) in times.iter_mut().zip([between - began, between.elapsed()]) {
                // Those who would have come during a stall have waited too.
                let waits = std::iter::successors(Some(took), |wait| wait.checked_sub(10 * BETWEEN_PROBES));
                times.extend(waits.map(|wait| wait.as_secs_f64() * 1e3));
            }
            tokio::time::sleep(BETWEEN_PROBES).await;
        }
        Result::Ok(())
    };
    tokio::try_join!(probing, async { work.await.map(|()| is_done.set(true)) })?;
    times.iter_mut().for_each(|times| times.sort_by(f64::total_cmp));
    Ok(times)
}

async fn stalls() -> Result<()> {
    let data = TempDir::new()?;
    let server = start(&data, Some("1s"))?;
    let admin = Admin::new(&server.endpoints.http)?;
    let (busy, admin) = (admin.create_namespace("busy").await?, admin.in_namespace("busy"));
    admin.enable_geo(GeoSetup::new(["east", "west"])).await?;
    admin.create_hub(NewHub::new("big", PARTITIONS)).await?;
    let mut rounds = Vec::new();
    for to in ["west", "east"].into_iter().cycle().take(ROUNDS) {
        let filler = Producer::connect(&busy.connection_string, "big").await?;
        for partition in 0..PARTITIONS {
            filler.send_to(Route::partition(partition), "filling").await?;
        }
        filler.close().await;
        let began = Instant::now();
        let work = async {
            admin.purge_hub("big").await?;
            Ok(admin.failover(to, Promotion::Forced).await.map(drop)?)
        };
        let during = probe(&server, work).await?;
        let as_long = tokio::time::sleep(began.elapsed());
        rounds.push((during, probe(&server, as_long.map(Ok)).await?));
    }
    for (index, what) in ["an unrelated send", "/health"].into_iter().enumerate() {
        for (name, share) in [("p99", 0.99), ("slowest", 1.0)] {
            let at = |times: &[Vec<f64>; 2]| times[index][((times[index].len() - 1) as f64 * share) as usize];
            let pairs = Vec::from_iter(rounds.iter().map(|(during, idle)| (at(during), at(idle))));
            row(&format!("{what}, {name}: during a purge and a failover / idle"), "ms", &pairs);
        }
    }
    Ok(())
}

async fn checkpoints(disk: &str, sync_takes: Option<&str>) -> Result<()> {
    let data = TempDir::new()?;
    let server = start(&data, sync_takes)?;
    let store = BlobStore::new(&server.endpoints.blob_connection_string, "checkpoints")?;
    store.create_container().await?;
    let write = async |partition: usize, until: Instant| {
        let (name, mut written) = (format!("localhost/quiet/$default/checkpoint/{partition}"), 0);
        while Instant::now() < until {
            let metadata =
                BTreeMap::from(["offset", "sequencenumber"].map(|key| (key.into(), written.to_string())));
            store.write_blob(&name, &metadata, BlobCondition::Always).await?;
            written += 1;
        }
        Result::Ok(f64::from(written) / WHILE.as_secs_f64())
    };
    let (mut rates, mut threads) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let measure = async |writers: usize| {
            let until = Instant::now() + WHILE;
            let rates =
                futures_util::future::try_join_all((0..writers).map(|index| write(index, until))).await?;
            let threads = std::fs::read_dir(format!("/proc/{}/task", server.pid()))?.count();
            Result::Ok((rates.iter().sum::<f64>(), threads as f64))
        };
        let (one, many) = (measure(1).await?, measure(WRITERS).await?);
        rates.push((many.0, one.0));
        threads.push((many.1, one.1));
    }
    row(&format!("checkpoints, {disk}: {WRITERS} writers / one"), "a second", &rates);
    row(&format!("checkpoints, {disk}: {WRITERS} writers / one"), "threads", &threads);
    Ok(())
}
