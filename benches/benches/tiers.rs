//! Tiered storage beside no tiering, and beside a plain download. Name sections after `--` to run only those.
//!
//! The accounts are three directories. With `HUBSIM_BENCH_AZURITE` set to Azurite's install directory, the
//! section `azurite` also reads from three accounts of an Azurite that it starts.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use hubsim_benches::load::{Receiver, Sender};
use hubsim_benches::report::{compare, timed, wanted};
use hubsim_benches::server::{Server, megabytes, total_cpu_time};
use hubsim_benches::wire::READ_BYTES;
use hubsim_benches::{BATCH_EVENTS, EVENT_BYTES, Result, floors, link};
use hubsim_emulator::{RemoteChunkInfo, TierStatus};

const ROUNDS: usize = 5;
const ACCOUNTS: [&str; 3] = ["first", "second", "third"];
const KEY: &str = "YmVuY2htYXJr";
const PARTITIONS: u32 = 4;
/// 384 MB.
const BATCHES: u64 = 5120;
const BATCH_BYTES: u64 = BATCH_EVENTS * EVENT_BYTES as u64;
const GIGABYTES: f64 = (BATCHES * BATCH_BYTES) as f64 / 1e9;

fn main() -> Result<()> {
    let sections = [("ingest", ingest as fn() -> _), ("read", read), ("azurite", azurite), ("disk", disk)];
    sections.into_iter().filter(|(name, _)| wanted(name)).try_for_each(|(_, run)| run())
}

/// Runs `measure` on a server with an account at each `location`. Its store and its objects go with it.
fn on_server<T>(
    location: Option<&dyn Fn(&str) -> String>,
    local_size: &str,
    measure: impl FnOnce(&Server) -> Result<T>,
) -> Result<T> {
    let mut flags = vec![format!("--hub=bench:{PARTITIONS}")];
    if let Some(location) = location {
        flags.extend(ACCOUNTS.map(|account| format!("--tier={account}={}", location(account))));
        flags.push(format!("--tier-local-size={local_size}"));
    }
    let server = Server::start(&flags.iter().map(String::as_str).collect::<Vec<_>>())?;
    let measured = measure(&server)?;
    server.stop().map(|()| measured)
}

fn directories(root: &Path) -> impl Fn(&str) -> String {
    move |account| format!("dir:{}", root.join(account).display())
}

/// Sends as fast as it can, or at most `pace` megabytes a second. Returns the megabytes a second.
fn send(server: &Server, batches: u64, pace: Option<f64>) -> Result<f64> {
    let (mut sender, started) =
        (Sender::open(&server.amqp(), "bench", EVENT_BYTES, BATCH_EVENTS)?, Instant::now());
    sender.throttled = Some(0);
    for batch in 0..batches {
        if let Some(pace) = pace {
            let due = Duration::from_secs_f64((batch * BATCH_BYTES) as f64 / 1e6 / pace);
            std::thread::sleep(due.saturating_sub(started.elapsed()));
        }
        sender.start_one()?;
        send_again(&mut sender)?;
    }
    sender.settle(0)?;
    send_again(&mut sender)?;
    Ok((batches * BATCH_BYTES) as f64 / 1e6 / started.elapsed().as_secs_f64())
}

/// Sends what was refused as busy, until all is taken.
fn send_again(sender: &mut Sender) -> Result<()> {
    while let Some(refused @ 1..) = sender.throttled.replace(0) {
        std::thread::sleep(Duration::from_millis(5));
        sender.send(refused)?;
    }
    Ok(())
}

fn settle(server: &Server) -> Result<()> {
    let began = Instant::now();
    loop {
        let status: TierStatus = serde_json::from_str(&server.command(&["tier", "list", "--json"])?)?;
        if status.settled {
            return Ok(());
        } else if began.elapsed() > Duration::from_secs(60) {
            return Err(format!("tiering does not settle: {status:?}").into());
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

fn ingest() -> Result<()> {
    let root = tempfile::tempdir()?;
    let tiered = directories(root.path());
    let flat_out = |server: &Server| send(server, BATCHES, None);
    compare("ingest with tiering / without", "MB/s", ROUNDS, || {
        Ok((on_server(Some(&tiered), "128MiB", flat_out)?, on_server(None, "", flat_out)?))
    })?;
    let sustained = |server: &Server| {
        let took = timed(|| send(server, BATCHES, None).and_then(|_| settle(server)))?;
        Ok((BATCHES * BATCH_BYTES) as f64 / 1e6 / took.as_secs_f64())
    };
    compare("the same until every closed chunk is copied / without", "MB/s", ROUNDS, || {
        Ok((on_server(Some(&tiered), "128MiB", sustained)?, on_server(None, "", flat_out)?))
    })?;
    let cpu = |server: &Server| {
        send(server, BATCHES, None).and_then(|_| settle(server))?;
        Ok(total_cpu_time(server.pid())?.as_secs_f64() / GIGABYTES)
    };
    compare("CPU that tiering adds / that a bare verified move takes", "s/GB", ROUNDS, || {
        let added = on_server(Some(&tiered), "128MiB", cpu)? - on_server(None, "", cpu)?;
        Ok((added, floors::verified_move(BATCHES * BATCH_BYTES, 8 << 20)?.as_secs_f64() / GIGABYTES))
    })
}

/// Leaves `batches` in the remote tier, and compares reading them over AMQP with `download`ing each object.
fn read_beside(
    what: &str,
    location: &dyn Fn(&str) -> String,
    batches: u64,
    download: impl Fn(&RemoteChunkInfo) -> Result<u64> + Sync,
) -> Result<()> {
    on_server(Some(location), "0", |server| {
        send(server, batches, None)?;
        settle(server)?;
        let chunks: Vec<RemoteChunkInfo> =
            serde_json::from_str(&server.command(&["tier", "chunks", "bench", "--json"])?)?;
        let remote = chunks.iter().map(|chunk| chunk.bytes).sum::<u64>() as f64 / 1e6;
        compare(what, "MB/s", ROUNDS, || {
            // Any change empties the cache.
            server.command(&["tier", "set", "--local-size", "0"])?;
            let mut receiver = Receiver::of_hub(&server.amqp(), "bench", PARTITIONS)?;
            // The time for the local tail counts against it, and the tail's bytes do not count for it.
            let ours = timed(|| receiver.receive(batches * BATCH_EVENTS))?;
            let of_partition = |partition| {
                chunks.iter().filter(|chunk| chunk.partition == partition).try_for_each(|chunk| {
                    if download(chunk)? < chunk.bytes {
                        Result::Err("a download was cut short".into())
                    } else {
                        Ok(())
                    }
                })
            };
            let plain = timed(|| {
                std::thread::scope(|scope| {
                    let threads: Vec<_> = (0..PARTITIONS)
                        .map(|partition| scope.spawn(move || of_partition(partition)))
                        .collect();
                    threads
                        .into_iter()
                        .try_for_each(|thread| thread.join().map_err(|_| "a download panicked")?)
                })
            })?;
            Ok((remote / ours.as_secs_f64(), remote / plain.as_secs_f64()))
        })
    })
}

fn drain(source: impl Read) -> Result<u64> {
    Ok(std::io::copy(&mut BufReader::with_capacity(READ_BYTES, source), &mut std::io::sink())?)
}

fn read() -> Result<()> {
    let root = tempfile::tempdir()?;
    let tiered = directories(root.path());
    read_beside("reading from directories / reading the same files", &tiered, BATCHES, |chunk| {
        drain(std::fs::File::open(root.path().join(&chunk.account).join(&chunk.object))?)
    })?;
    let deliver = |server: &Server| {
        send(server, BATCHES, None)?;
        settle(server)?;
        let mut receiver = Receiver::of_hub(&server.amqp(), "bench", PARTITIONS)?;
        Ok((BATCHES * BATCH_BYTES) as f64
            / 1e6
            / timed(|| receiver.receive(BATCHES * BATCH_EVENTS))?.as_secs_f64())
    };
    compare("reading from directories / reading local chunks", "MB/s", ROUNDS, || {
        Ok((on_server(Some(&tiered), "0", deliver)?, on_server(None, "", deliver)?))
    })
}

struct Killed(Child);

impl Drop for Killed {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn azurite() -> Result<()> {
    let Some(home) = std::env::var_os("HUBSIM_BENCH_AZURITE") else {
        println!("reading from Azurite: skipped, since HUBSIM_BENCH_AZURITE is not set");
        return Ok(());
    };
    let mut node = Command::new("node");
    node.arg(Path::new(&home).join("node_modules/azurite/dist/src/blob/main.js"));
    node.args(["--inMemoryPersistence", "--disableTelemetry", "--silent", "--blobPort", "0"]);
    node.env("AZURITE_ACCOUNTS", ACCOUNTS.map(|account| format!("{account}:{KEY}")).join(";"));
    let mut azurite = Killed(node.stdout(Stdio::piped()).spawn()?);
    let mut lines = BufReader::new(azurite.0.stdout.take().ok_or("no output")?).lines();
    let address = lines.find_map(|line| Some(line.ok()?.split_once("listens on http://")?.1.to_owned()));
    let address = address.ok_or("Azurite did not start")?;
    read_azurite("reading from Azurite / downloading the same objects", &address)?;
    read_azurite("the same over a link of 2 Gbit/s", &link::limited(&address, 250e6)?)
}

fn read_azurite(what: &str, address: &str) -> Result<()> {
    let location = |account: &str| {
        format!("AccountName={account};AccountKey={KEY};BlobEndpoint=http://{address}/{account}")
    };
    let signatures = ACCOUNTS.map(|account| (account, read_signature(account, KEY)));
    read_beside(what, &location, BATCHES, |chunk| {
        let signature = signatures.iter().find(|(account, _)| *account == chunk.account);
        let query = signature.and_then(|(_, query)| query.as_ref()).ok_or("no signature")?;
        let mut socket = TcpStream::connect(address)?;
        let target = format!("/{}/hubsim-tier/{}?{query}", chunk.account, chunk.object);
        socket.write_all(
            format!("GET {target} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n").as_bytes(),
        )?;
        drain(socket)
    })
}

/// A query string that lets a bare GET read the account's blobs.
fn read_signature(account: &str, key: &str) -> Option<String> {
    let script = r"const [account, key] = process.argv.slice(1), se = '2999-01-01T00:00:00Z', sv = '2019-12-12';
        const text = [account, 'r', 'b', 'o', '', se, '', '', sv, ''].join('\n');
        const sig = require('crypto').createHmac('sha256', Buffer.from(key, 'base64')).update(text).digest('base64');
        console.log(new URLSearchParams({ sv, ss: 'b', srt: 'o', sp: 'r', se, sig }).toString());";
    let output = Command::new("node").args(["-e", script, account, key]).output().ok()?;
    Some(String::from_utf8(output.stdout).ok()?.trim().into())
}

fn size_of_tree(path: &Path) -> u64 {
    let entries = std::fs::read_dir(path).into_iter().flatten().flatten();
    let size = |entry: std::fs::DirEntry| match entry.metadata() {
        Ok(found) if found.is_dir() => size_of_tree(&entry.path()),
        found => found.map_or(0, |found| found.len()),
    };
    entries.map(size).sum()
}

/// Watches the whole data directory from outside, while ten times the limit passes through.
fn disk() -> Result<()> {
    const LIMIT: u64 = 128 << 20;
    for pace in [Some(100.0), Some(300.0), None] {
        let root = tempfile::tempdir()?;
        let (data, location) = (root.path().join("data"), directories(root.path()));
        let mut flags = vec![format!("--hub=bench:{PARTITIONS}"), format!("--data={}", data.display())];
        flags.extend(ACCOUNTS.map(|account| format!("--tier={account}={}", location(account))));
        flags.push(format!("--tier-local-size={LIMIT}"));
        let server = Server::start(&flags.iter().map(String::as_str).collect::<Vec<_>>())?;
        let over = AtomicBool::new(false);
        let (rate, peak) = std::thread::scope(|scope| {
            let watcher = scope.spawn(|| {
                let mut peak = 0;
                while !over.load(Ordering::Relaxed) {
                    peak = peak.max(size_of_tree(&data));
                    std::thread::sleep(Duration::from_millis(5));
                }
                peak
            });
            let rate = send(&server, (10 * LIMIT).div_ceil(BATCH_BYTES), pace)
                .and_then(|rate| settle(&server).map(|()| rate));
            over.store(true, Ordering::Relaxed);
            Result::Ok((rate?, watcher.join().map_err(|_| "the watcher panicked")?))
        })?;
        println!(
            "peak of the data directory / its limit, at {rate:>4.0} MB/s: {:.2}; memory at most {:.0} MB",
            peak as f64 / LIMIT as f64,
            megabytes(server.pid())?.1,
        );
    }
    Ok(())
}
