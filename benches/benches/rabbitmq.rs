//! hubsim beside RabbitMQ 4 streams over AMQP 1.0. Name sections after `--` to run only those.
//!
//! Both acknowledge once the operating system has the bytes, without `fsync`. A stream is one log, so it is set
//! against a hub of one partition. The servers take turns, and each round has a log of its own.

use std::time::{Duration, Instant};

use hubsim_benches::load::{Receiver, Sender};
use hubsim_benches::rabbitmq::{RabbitMq, stream};
use hubsim_benches::report::{row, wanted};
use hubsim_benches::server::{Server, cpu_time, megabytes};
use hubsim_benches::{BATCH_EVENTS, EVENT_BYTES, Result};

const ROUNDS: usize = 5;
const EVENTS: u64 = 100_000;
const STEADY_RATE: u32 = 3000;
const STEADY_SECONDS: u32 = 3;

fn main() -> Result<()> {
    let sections = [("cpu", cpu as fn() -> _), ("latency", latency), ("start", start)];
    sections.into_iter().filter(|(name, _)| wanted(name)).try_for_each(|(_, run)| run())
}

/// One empty log of one server.
struct Log {
    server: String,
    pid: u32,
    target: String,
    /// A partition's address. A stream is read at its own.
    partition: Option<String>,
}

impl Log {
    /// RabbitMQ has no batch format, so it gets a batch's events as separate messages in one write.
    fn sender(&self, events: u64) -> Result<Sender> {
        match self.partition {
            Some(_) => Sender::open(&self.server, &self.target, EVENT_BYTES, events),
            None => Sender::in_bursts(&self.server, &self.target, EVENT_BYTES, events),
        }
    }

    fn receiver(&self) -> Result<Receiver> {
        match &self.partition {
            Some(partition) => Receiver::open(&self.server, [partition.clone()]),
            None => Receiver::of_stream(&self.server, &self.target),
        }
    }

    /// Thousands of events for each second of the server's CPU time during `work`.
    fn efficiency(&self, events: u64, work: impl FnOnce() -> Result<()>) -> Result<f64> {
        let before = cpu_time(self.pid)?;
        work()?;
        Ok(events as f64 / 1e3 / (cpu_time(self.pid)? - before).as_secs_f64())
    }
}

/// Measures each server in turn, and prints a row for each figure. One round before the rest warms them up.
fn side_by_side<const N: usize>(
    rows: [(&str, &str); N],
    measure: impl Fn(&Log) -> Result<[f64; N]>,
) -> Result<()> {
    let hubs: Vec<_> = (0..=ROUNDS).map(|round| format!("bench{round}:1")).collect();
    let (hubsim, rabbitmq) = (Server::start(&["--hub", &hubs.join(";")])?, RabbitMq::start(ROUNDS + 2)?);
    let round = |round: usize| {
        let partition = Some(format!("bench{round}/ConsumerGroups/$Default/Partitions/0"));
        let ours =
            Log { server: hubsim.amqp(), pid: hubsim.pid(), target: format!("bench{round}"), partition };
        let theirs =
            Log { server: rabbitmq.amqp(), pid: rabbitmq.pid(), target: stream(round + 1), partition: None };
        Ok((measure(&ours)?, measure(&theirs)?))
    };
    let rounds = (0..=ROUNDS).map(round).collect::<Result<Vec<_>>>()?;
    for (index, (what, unit)) in rows.into_iter().enumerate() {
        row(
            what,
            unit,
            &rounds[1..].iter().map(|(ours, theirs)| (ours[index], theirs[index])).collect::<Vec<_>>(),
        );
    }
    hubsim.stop()
}

fn cpu() -> Result<()> {
    for (how, batch) in [("batches of 100", BATCH_EVENTS), ("single events", 1)] {
        let rows =
            [format!("in, {how}: hubsim / RabbitMQ"), format!("out, stored as {how}: hubsim / RabbitMQ")];
        side_by_side(rows.each_ref().map(|what| (what.as_str(), "k/CPU-s")), |log| {
            let mut sender = log.sender(batch)?;
            let stored = log.efficiency(EVENTS, || sender.send(EVENTS / batch))?;
            Ok([stored, log.efficiency(EVENTS, || log.receiver()?.receive(EVENTS).map(drop))?])
        })?;
    }
    side_by_side([("in, single events, 10 to a write: hubsim / RabbitMQ", "k/CPU-s")], |log| {
        let mut sender = Sender::in_bursts(&log.server, &log.target, EVENT_BYTES, 10)?;
        Ok([log.efficiency(EVENTS, || sender.send(EVENTS / 10))?])
    })
}

/// Open loop: an event's time counts from when it was due. One log keeps order, so the nth to arrive is the nth.
fn latency() -> Result<()> {
    let rows = [
        ("send to receive at 3,000 a second, p50: hubsim / RabbitMQ", "ms"),
        ("the same, p99", "ms"),
        ("the same, events through for each CPU-second", "k/CPU-s"),
    ];
    side_by_side(rows, |log| {
        let (mut sender, mut receiver) = (log.sender(1)?, log.receiver()?);
        sender.send(1)?;
        receiver.receive(1)?;
        let (events, start) = (STEADY_RATE * STEADY_SECONDS, Instant::now());
        let due = |nth: u32| start + Duration::from_secs(1) * (nth + 1) / STEADY_RATE;
        let mut millis = Vec::new();
        let efficiency = log.efficiency(events.into(), || {
            std::thread::scope(|scope| {
                let sending = scope.spawn(|| {
                    (0..events).try_for_each(|nth| {
                        std::thread::sleep(due(nth).saturating_duration_since(Instant::now()));
                        sender.start_one()
                    })?;
                    sender.settle(0)
                });
                for nth in 0..events {
                    receiver.receive(1)?;
                    millis.push(due(nth).elapsed().as_secs_f64() * 1e3);
                }
                sending.join().map_err(|_| "the sender panicked")?
            })
        })?;
        millis.sort_by(f64::total_cmp);
        Ok([millis[millis.len() / 2], millis[millis.len() * 99 / 100], efficiency])
    })
}

fn start() -> Result<()> {
    let idle = |pid| {
        std::thread::sleep(Duration::from_secs(2));
        megabytes(pid).map(|(now, _)| now)
    };
    let (mut times, mut sizes) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let started = Instant::now();
        let hubsim = Server::start(&["--hub", "bench:1"])?;
        Sender::open(&hubsim.amqp(), "bench", 1, 1)?.send(1)?;
        let ours = (started.elapsed(), idle(hubsim.pid())?);
        hubsim.stop()?;

        let started = Instant::now();
        let rabbitmq = RabbitMq::start(1)?;
        times.push((started.elapsed().as_secs_f64() * 1e3, ours.0.as_secs_f64() * 1e3));
        sizes.push((idle(rabbitmq.pid())?, ours.1));
    }
    row("start to first accepted send: RabbitMQ / hubsim", "ms", &times);
    row("memory when idle: RabbitMQ / hubsim", "MB", &sizes);
    Ok(())
}
