//! One instance of a processor. It has a fixed share of the partitions, so a run measures the steady state and
//! not load balancing. It claims no owner level, so it can never displace a real application's readers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cpu_time::ThreadTime;
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use hubsim_client::{
    BlobStore, Checkpoint, CheckpointStore, ConnectionString, Consumer, Event, EventPosition, Events,
    ReadOptions, ReceivedEvent, StoreScope,
};
use tokio::sync::watch;
use tokio::task::{JoinSet, unconstrained};

use super::meter::Meter;
use super::outputs::Outputs;
use super::protocol::{Activity, ConsumeJob};
use super::{Failure, Orders};
use crate::profile::ledger::{Arrival, Seen, Stamp, now};

pub(in crate::profile) const CONTAINER: &str = "checkpoints";
/// Work is done in slices of this much, so that the connection is served in between.
const SLICE: Duration = Duration::from_millis(1);

/// A segment and a sequence number, which together only ever rise.
type Position = (u64, i64);
const NOWHERE: Position = (0, -1);

pub(super) struct Instance {
    job: ConsumeJob,
    consumer: Consumer,
    outputs: Outputs,
    checkpoints: Option<(BlobStore, StoreScope)>,
    meter: Arc<Meter>,
}

impl Instance {
    pub async fn connect(job: ConsumeJob, meter: Arc<Meter>) -> Result<Arc<Self>, Failure> {
        let consumer = Consumer::connect(&job.connection_string, &job.hub, &job.group).await?;
        let outputs = Outputs::connect(&job, &meter).await?;
        let scope =
            StoreScope::new(job.connection_string.parse::<ConnectionString>()?.host(), &job.hub, &job.group);
        let store =
            job.blob_connection_string.as_ref().map(|text| BlobStore::new(text, CONTAINER)).transpose()?;
        let seen =
            job.origins.iter().map(|(index, origin)| (*index, Seen::new(origin.devices, origin.ordered)));
        meter.lock().seen = seen.collect();
        Ok(Arc::new(Self { job, consumer, outputs, checkpoints: store.map(|store| (store, scope)), meter }))
    }

    /// The first order is to go, and the second to finish: to read as far as the partitions then reach.
    pub async fn run(self: Arc<Self>, mut orders: Orders) -> Result<(), Failure> {
        orders.recv().await;
        let options = ReadOptions::default().prefetch(self.job.settings.prefetch);
        let opening = self.job.partitions.iter().map(|(id, after)| {
            let start = after.as_ref().map_or_else(EventPosition::earliest, EventPosition::offset);
            self.consumer.read_with(id, start, options.clone())
        });
        let (mut running, mut ends) = (JoinSet::new(), Vec::new());
        for (index, events) in try_join_all(opening.collect::<Vec<_>>()).await?.into_iter().enumerate() {
            let (end, receiver) = watch::channel(None);
            running.spawn(self.clone().partition(index, events, receiver));
            ends.push(end);
        }
        self.meter.lock().status.ready = true;
        let finish = async {
            orders.recv().await;
            for ((id, after), end) in self.job.partitions.iter().zip(&ends) {
                let last = self.consumer.partition_properties(id).await?;
                let nothing_new = last.is_empty || after.as_ref() == Some(&last.last_offset);
                let position = (last.last_segment.unwrap_or(0), last.last_sequence_number);
                end.send_replace(Some(if nothing_new { NOWHERE } else { position }));
            }
            Ok::<_, Failure>(())
        };
        let read = async {
            while let Some(outcome) = running.join_next().await {
                outcome??;
            }
            Ok(())
        };
        tokio::try_join!(finish, read).map(drop)
    }

    async fn partition(
        self: Arc<Self>,
        index: usize,
        mut source: Events<ReceivedEvent>,
        mut end: watch::Receiver<Option<Position>>,
    ) -> Result<(), Failure> {
        let (id, settings) = (&self.job.partitions[index].0, &self.job.settings);
        let (mut reached, mut checkpointed) = (NOWHERE, Instant::now());
        let mut laps = Laps::new();
        loop {
            let first = tokio::select! {
                biased;
                _ = end.wait_for(|end| end.is_some_and(|end| reached >= end)) => return Ok(()),
                first = source.next() => first,
            };
            let batch = self.gather(first, &mut source).await?;
            let Some(last) = batch.last() else { continue };
            reached = (last.segment().unwrap_or(0), last.sequence_number());
            let stamped = batch.iter().map(|event| (&**event, Stamp::of(event)));
            let ours: Vec<_> = match self.job.run {
                Some(run) => {
                    stamped.filter(|(_, stamp)| stamp.is_some_and(|stamp| stamp.run == run)).collect()
                }
                None => stamped.map(|(event, _)| (event, None)).collect(),
            };
            laps.end(Activity::Receiving);
            if ours.is_empty() {
                continue;
            }
            self.handle(id, &ours, &mut laps).await?;
            self.note(&ours, &mut laps);
            if let Some((store, scope)) = &self.checkpoints
                && checkpointed.elapsed() >= settings.checkpoint_interval
            {
                store.write_checkpoint(scope, &Checkpoint::at(id, last)).await?;
                checkpointed = Instant::now();
                laps.end(Activity::Checkpointing);
            }
        }
    }

    /// Takes events until the batch is full or its wait is over.
    async fn gather(
        &self,
        first: Option<hubsim_client::Result<ReceivedEvent>>,
        source: &mut Events<ReceivedEvent>,
    ) -> Result<Vec<ReceivedEvent>, Failure> {
        let settings = &self.job.settings;
        let (mut batch, mut next) = (Vec::new(), first);
        let deadline = tokio::time::Instant::now() + settings.batch_wait;
        loop {
            match next.ok_or("a partition closed")? {
                Ok(event) => batch.push(event),
                Err(error) if error.is_retryable() => return Ok(batch),
                Err(error) => return Err(error.into()),
            }
            if batch.len() == settings.batch {
                return Ok(batch);
            }
            // Unconstrained, or the runtime's turn-taking would cut batches short with events waiting.
            next = match unconstrained(source.next()).now_or_never() {
                Some(next) => next,
                None if settings.batch_wait.is_zero() => return Ok(batch),
                None => match tokio::time::timeout_at(deadline, source.next()).await {
                    Ok(next) => next,
                    Err(_) => return Ok(batch),
                },
            };
        }
    }

    async fn handle(
        &self,
        id: &str,
        events: &[(&Event, Option<Stamp>)],
        laps: &mut Laps,
    ) -> Result<(), Failure> {
        let (settings, count) = (&self.job.settings, events.len() as u32);
        if !settings.work.is_zero() {
            burn(settings.work * count).await;
            laps.end(Activity::Working);
        }
        if !settings.wait.is_zero() {
            tokio::time::sleep(settings.wait * count).await;
            laps.end(Activity::Waiting);
        }
        if let Some(slowest) = self.outputs.put(id, events).await? {
            laps.end(slowest);
        }
        Ok(())
    }

    fn note(&self, events: &[(&Event, Option<Stamp>)], laps: &mut Laps) {
        let (now, mut readings) = (now(), self.meter.lock());
        for (activity, time) in laps.ended.drain(..) {
            *readings.tally.spent.entry(activity).or_default() += time.as_secs_f64();
        }
        readings.tally.batches += 1;
        readings.tally.last_event_at = now;
        for (event, stamp) in events {
            readings.tally.events += 1;
            readings.tally.bytes += event.body().len() as u64;
            let arrival =
                stamp.and_then(|stamp| Some(readings.seen.get_mut(&stamp.producer)?.note(stamp.number)));
            if arrival == Some(Arrival::Repeated) {
                continue;
            }
            readings.status.events += 1;
            readings.tally.reordered += u64::from(arrival == Some(Arrival::Reordered));
            match stamp.map_or(0, |stamp| stamp.due) {
                0 => readings.tally.backlog_end = Some((now, readings.status.events)),
                due => readings.latency(now.saturating_sub(due)),
            }
        }
    }
}

/// Gives each stretch of a partition's time to what it was doing.
struct Laps {
    since: Instant,
    ended: Vec<(Activity, Duration)>,
}

impl Laps {
    fn new() -> Self {
        Self { since: Instant::now(), ended: Vec::new() }
    }

    fn end(&mut self, activity: Activity) {
        let time = std::mem::replace(&mut self.since, Instant::now()).elapsed();
        match self.ended.last_mut() {
            Some((last, sum)) if *last == activity => *sum += time,
            _ => self.ended.push((activity, time)),
        }
    }
}

/// Uses this much CPU time, however often the thread loses its core.
async fn burn(mut work: Duration) {
    while !work.is_zero() {
        work = work.saturating_sub(spin(work.min(SLICE)));
        tokio::task::yield_now().await;
    }
}

fn spin(time: Duration) -> Duration {
    let start = ThreadTime::now();
    while start.elapsed() < time {}
    start.elapsed()
}
