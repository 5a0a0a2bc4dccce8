//! One part of a run, in a process of its own. It ends when its standard input closes, so it cannot outlive
//! the run. Orders are answered on a thread that does no other work, so a part that is flat out still answers.

mod consume;
mod meter;
mod network;
mod outputs;
mod produce;
pub(super) mod protocol;
mod sender;

use std::io::{self, Write};
use std::sync::Arc;

pub(super) use consume::CONTAINER;
use hubsim_emulator::{Emulator, GeoSetup, PartitionHash};
pub(super) use meter::Histogram;
use meter::Meter;
use protocol::{EmulatorJob, Job, Order};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc;

use super::spec::Hash;

pub(super) const REGIONS: [&str; 2] = ["east", "west"];

type Failure = Box<dyn std::error::Error + Send + Sync>;
/// The run sends at most three that reach here.
type Orders = mpsc::UnboundedReceiver<Order>;

/// Acts as one part of a profile's run, on standard input and output, until the input closes.
///
/// The command given to [`ProfilePlan::run`](super::ProfilePlan::run) must call this, outside any runtime.
pub fn serve_profile_part() -> io::Result<()> {
    let Some(job) = read()? else { return Ok(()) };
    serve(job).or_else(|failure| write(Err::<(), _>(failure.to_string())))
}

fn serve(job: Job) -> Result<(), Failure> {
    let meter = Arc::new(Meter::default());
    let (orders, received) = mpsc::unbounded_channel();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    // One thread for a producer, so that it is plain when it has no time to spare.
    let threads = if matches!(job, Job::Consume(_)) { cores } else { 1 };
    let runtime = Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    let mut emulator = None;
    match job {
        Job::Emulator(job) => write(Ok(emulator.insert(runtime.block_on(start(job, cores))?).endpoints()))?,
        Job::Network { targets, round_trip } => {
            let ports = targets.into_iter().map(|target| network::delay(target, round_trip / 2));
            write(Ok(ports.collect::<io::Result<Vec<_>>>()?))?;
        }
        Job::Produce(job) => {
            let load = runtime.block_on(produce::Load::connect(*job, meter.clone()))?;
            runtime.spawn(meter.clone().watch(load.run(received)));
            write(Ok(()))?;
        }
        Job::Consume(job) => {
            let instance = runtime.block_on(consume::Instance::connect(*job, meter.clone()))?;
            runtime.spawn(meter.clone().watch(instance.run(received)));
            write(Ok(()))?;
        }
    }
    let answered = answer(&runtime, &meter, &orders);
    runtime.shutdown_background();
    Ok(answered?)
}

fn answer(runtime: &Runtime, meter: &Meter, orders: &mpsc::UnboundedSender<Order>) -> io::Result<()> {
    let metrics = runtime.metrics();
    let threads = metrics.num_workers();
    let busy =
        || (0..threads).map(|thread| metrics.worker_total_busy_duration(thread).as_secs_f64()).sum::<f64>();
    let mut busy_before = 0.0;
    while let Some(order) = read()? {
        if let Order::Go(_) = order {
            busy_before = busy();
        }
        match order {
            Order::Tally => {
                write(Ok(protocol::Tally { busy: busy() - busy_before, threads, ..meter.tally() }))?
            }
            Order::Status => write(meter.status())?,
            Order::Fill | Order::Go(_) | Order::Finish => {
                // A part that has failed takes no orders, and its status says why.
                let _ = orders.send(order);
                write(meter.status())?;
            }
        }
    }
    Ok(())
}

async fn start(job: EmulatorJob, cores: usize) -> Result<Emulator, Failure> {
    let hash = if job.hash == Hash::Classic { PartitionHash::Classic } else { PartitionHash::Current };
    let mut builder = Emulator::builder().threads(cores.min(8)).partition_hash(hash);
    if let Some(replication) = job.replication {
        let mut geo = GeoSetup::new(REGIONS);
        (geo.sync, geo.delay) = (replication.sync, Some(replication.delay));
        builder = builder.geo(geo);
    }
    Ok(job.hubs.into_iter().fold(builder, |builder, hub| builder.hub_with(hub)).start().await?)
}

fn read<T: DeserializeOwned>() -> io::Result<Option<T>> {
    let mut line = String::new();
    if io::stdin().read_line(&mut line)? == 0 {
        return Ok(None);
    }
    serde_json::from_str(&line)
        .map_err(|_| io::Error::other("this command is only for `hubsim profile run` to start"))
}

fn write(answer: Result<impl Serialize, String>) -> io::Result<()> {
    let mut out = io::stdout().lock();
    writeln!(out, "{}", serde_json::to_string(&answer)?)?;
    out.flush()
}
