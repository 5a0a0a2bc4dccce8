//! One run, from starting its parts to collecting what they counted. It judges nothing.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::time::Duration;

use hubsim_emulator::{Admin, Failover, Limits, Promotion};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::gauge::Steady;
use super::part::Part;
use super::readers::{Cores, Readers, order_all, tally_all};
use super::service::{Marks, Service};
use super::usage::Usage;
use super::{ProfileError, Result, Step};
use crate::application::Application;
use crate::checker::{Evidence, Findings};
use crate::profile::ledger::now;
use crate::profile::plan::Target;
use crate::profile::report::{
    EMULATOR, Moment, PROFILER, PartUsage, ReaderMoment, Timeline, processor_part, producer_part,
};
use crate::profile::spec::{Producer, Spec};
use crate::profile::worker::REGIONS;
use crate::profile::worker::protocol::{Job, Order, ProduceJob, Status, Tally};
use crate::stage::JournalReader;

const POLL: Duration = Duration::from_millis(100);
/// Outside the measured time, where a poll's cost does not matter.
const QUICK_POLL: Duration = Duration::from_millis(20);

/// What a run counted.
#[derive(Default)]
pub(in crate::profile) struct Measured {
    pub start: u64,
    pub end: u64,
    pub ours: bool,
    pub read_only: bool,
    pub cores: usize,
    /// Whether every producer sent everything before the run's patience ran out.
    pub all_sent: bool,
    /// For each producer in the file's order, one for each of its processes.
    pub producers: Vec<Vec<Tally>>,
    pub processors: Vec<ReaderMeasured>,
    /// By hub.
    pub audits: BTreeMap<String, ReaderMeasured>,
    /// By hub: the events that each partition gained or, if read-only, held.
    pub spread: BTreeMap<String, Vec<u64>>,
    pub failover: Option<Failover>,
    pub journal_overflowed: bool,
    pub parts: Vec<PartUsage>,
    pub timeline: Vec<Moment>,
}

#[derive(Default)]
pub(in crate::profile) struct ReaderMeasured {
    /// One for each instance, or one in all for a command.
    pub tallies: Vec<Tally>,
    pub distinct: u64,
    pub done: bool,
    pub command: Option<CommandMeasured>,
    pub head_start: HeadStart,
    pub notes: Vec<String>,
}

pub(in crate::profile) struct CommandMeasured {
    pub evidence: Evidence,
    pub findings: Findings,
    /// Stored events that it passed over, and those that it did not reach.
    pub missing: u64,
    pub unread: u64,
    pub steady: Option<Steady>,
    /// How long it took to claim its partitions, if the backlog was kept from it meanwhile.
    pub ramp_seconds: f64,
    pub unreadable_marker: Option<String>,
}

/// A command cannot be held back while the others start, so it can be reading a backlog before the run's clock starts.
#[derive(Clone, Copy, Default)]
pub(in crate::profile) struct HeadStart {
    pub micros: u64,
    pub events: u64,
}

/// What every part of one run is set up from.
pub(super) struct Stage<'a> {
    pub spec: &'a Spec,
    pub target: &'a Target,
    pub program: &'a [OsString],
    pub run: u32,
    pub service: Service,
    pub before: Marks,
}

impl Stage<'_> {
    /// The producers whose events reach a hub.
    pub fn origins(&self, hub: &str) -> Vec<&Producer> {
        let paths = self.spec.paths_to(hub).into_iter();
        paths.filter_map(|path| self.spec.producers.values().nth(path.producer)).collect()
    }
}

type Tell<'a> = &'a mut dyn FnMut(Step<'_>);

struct Session<'a> {
    stage: Stage<'a>,
    /// Each producer's processes, and the sum of their statuses.
    producers: Vec<(Vec<Part>, Status)>,
    readers: Vec<Readers>,
    /// Followed only for a user's command.
    journal: Option<JournalReader>,
    measured: Measured,
}

pub(super) async fn measure(
    spec: &Spec,
    target: &Target,
    program: &[OsString],
    tell: Tell<'_>,
) -> Result<Measured> {
    tell(Step::Starting);
    let service = Service::start(spec, target, program).await?;
    let measured = Measured {
        ours: service.admin.is_some(),
        read_only: target.is_read_only(),
        cores: super::available_cores().len(),
        ..Measured::default()
    };
    let before = service.marks(spec).await?;
    let stage = Stage { spec, target, program, run: rand::random(), service, before };
    let mut session = Session { stage, producers: Vec::new(), readers: Vec::new(), journal: None, measured };
    let outcome = session.run(tell).await;
    session.stop_clients().await;
    for part in session.stage.service.parts.into_iter().rev() {
        part.stop().await;
    }
    outcome.map(|()| session.measured)
}

impl Session<'_> {
    async fn run(&mut self, tell: Tell<'_>) -> Result<()> {
        self.start_producers().await?;
        self.fill(tell).await?;
        self.start_readers(tell).await?;
        self.watch(tell).await?;
        tell(Step::Checking);
        self.collect().await?;
        self.stop_clients().await;
        self.count_partitions().await?;
        self.audit().await
    }

    async fn stop_clients(&mut self) {
        futures_util::future::join_all(self.producers.drain(..).flat_map(|(parts, _)| parts).map(Part::stop))
            .await;
        futures_util::future::join_all(self.readers.drain(..).map(Readers::stop)).await;
    }

    fn admin(&self) -> Option<&Admin> {
        self.stage.service.admin.as_ref()
    }

    async fn start_producers(&mut self) -> Result<()> {
        let Stage { spec, program, run, ref service, .. } = self.stage;
        for (index, (name, settings)) in spec.producers.iter().enumerate() {
            let mut parts = Vec::new();
            for process in 0..settings.processes {
                let job = Job::Produce(Box::new(ProduceJob {
                    run,
                    connection_string: service.distant.connection_string.clone(),
                    hub: spec.hub_name(spec.hub_of(&settings.hub)).into(),
                    name: name.clone(),
                    index,
                    process,
                    duration: spec.duration,
                    settings: settings.clone(),
                }));
                parts.push(Part::start::<()>(producer_part(name), program, None, job).await?.0);
            }
            self.producers.push((parts, Status::default()));
        }
        Ok(())
    }

    async fn order_producers(&mut self, order: Order) -> Result<()> {
        for (parts, status) in &mut self.producers {
            *status = order_all(parts, order).await?;
        }
        Ok(())
    }

    fn acknowledged(&self) -> u64 {
        self.producers.iter().map(|(_, status)| status.events).sum()
    }

    fn backlog(&self) -> u64 {
        self.stage.spec.producers.values().map(|producer| producer.backlog).sum()
    }

    async fn fill(&mut self, tell: Tell<'_>) -> Result<()> {
        self.order_producers(Order::Fill).await?;
        let mut progress = Progress::new(self.stage.spec.patience);
        while !self.producers.iter().all(|(_, status)| status.ready) {
            let stored = self.acknowledged();
            if !progress.is_alive(stored) {
                return Err(ProfileError(format!(
                    "the namespace stopped taking the backlog after {stored} events"
                )));
            }
            tell(Step::Filling { stored, of: self.backlog() });
            sleep(QUICK_POLL).await;
            self.order_producers(Order::Status).await?;
        }
        Ok(())
    }

    /// With a backlog, the clock starts as reading does. Without one, it waits for every partition to be open.
    async fn start_readers(&mut self, tell: Tell<'_>) -> Result<()> {
        let spec = self.stage.spec;
        self.throttle(spec.throughput_units).await?;
        if let Some(admin) = self.admin().filter(|_| spec.processors.values().any(|p| p.command.is_some())) {
            self.journal = Some(JournalReader::open(admin).await.map_err(ProfileError::of(EMULATOR))?);
        }
        let mut cores = Cores::new(spec.cores);
        for (name, settings) in &spec.processors {
            self.readers.push(Readers::start(&self.stage, name, settings, &mut cores).await?);
        }
        let draining = self.backlog() > 0 || self.measured.read_only;
        self.order_readers(if draining { Order::Status } else { Order::Go(0) }).await?;
        let awaited = |readers: &Readers| match (&readers.watch, draining) {
            (watch, true) => watch.as_ref().is_some_and(|watch| watch.attached() == 0 || watch.is_held()),
            (_, false) => !readers.status.ready,
        };
        let mut progress = Progress::new(spec.patience.max(LONGEST_PAUSE_IN_CLAIMS));
        while let Some(late) = self.readers.iter().position(awaited) {
            let late = &mut self.readers[late];
            let attaches = late.watch.as_ref().map_or(0, |watch| watch.recorder.history.attaches);
            if !progress.is_alive(attaches) || late.is_misnamed() {
                return Err(late.never_opened(spec).await);
            }
            tell(Step::AwaitingReaders);
            sleep(QUICK_POLL).await;
            self.order_readers(Order::Status).await?;
        }
        Ok(())
    }

    /// The limit applies only while the run is measured: not to storing a backlog, nor to the check.
    async fn throttle(&self, units: Option<u32>) -> Result<()> {
        let Some(admin) = self.admin().filter(|_| self.stage.spec.throughput_units.is_some()) else {
            return Ok(());
        };
        let limits = units.map_or(Limits::default(), |units| Limits::default().units(units));
        admin.set_limits(limits).await.map(drop).map_err(ProfileError::of(EMULATOR))
    }

    async fn order_readers(&mut self, order: Order) -> Result<()> {
        if let Some(journal) = &mut self.journal {
            self.readers.iter().flat_map(|readers| &readers.applications).for_each(Application::read_output);
            let watches = self.readers.iter_mut().filter_map(|readers| readers.watch.as_mut());
            let mut watches = Vec::from_iter(watches.map(|watch| (watch.listen(), watch)));
            let read =
                journal.read(|event| watches.iter_mut().for_each(|(_, watch)| watch.recorder.take(0, event)));
            self.measured.journal_overflowed |= !read.await.map_err(ProfileError::of(EMULATOR))?;
            for (output_read, watch) in watches {
                watch.hear(output_read).await.map_err(ProfileError::of(EMULATOR))?;
            }
        }
        for readers in &mut self.readers {
            readers.order(order, self.measured.start).await?;
        }
        Ok(())
    }

    fn usage(&self) -> Usage {
        let mut usage = Usage::default();
        self.stage.service.parts.iter().for_each(|part| usage.watch(&part.name, [part.id()], false));
        self.producers
            .iter()
            .for_each(|(parts, _)| usage.watch(&parts[0].name, parts.iter().map(Part::id), false));
        for readers in &self.readers {
            let ids =
                readers.parts.iter().map(Part::id).chain(readers.applications.iter().map(|app| app.id()));
            usage.watch(&processor_part(&readers.name), ids, readers.watch.is_some());
        }
        usage.watch(PROFILER, [Some(std::process::id())], false);
        usage
    }

    async fn watch(&mut self, tell: Tell<'_>) -> Result<()> {
        let spec = self.stage.spec;
        let mut usage = self.usage();
        if self.measured.read_only {
            self.count_partitions().await?;
        }
        usage.start();
        let (start, began) = (now(), Instant::now());
        self.measured.start = start;
        if self.backlog() > 0 || self.measured.read_only {
            self.order_readers(Order::Go(start)).await?;
        }
        self.order_producers(Order::Go(start)).await?;
        let mut failover = self.admin().cloned().zip(spec.failover).map(|(admin, failover)| {
            let promotion = if failover.forced { Promotion::Forced } else { Promotion::Planned };
            AbortOnDropHandle::new(tokio::spawn(async move {
                tokio::time::sleep_until(began + failover.at).await;
                admin.failover(REGIONS[1], promotion).await
            }))
        });
        let mut timeline = Timeline::new(self.moment(start));
        loop {
            if let Some(finished) = failover.take_if(|failover| failover.is_finished()) {
                let outcome = finished.await.map_err(ProfileError::of("the failover"))?;
                self.measured.failover = Some(outcome.map_err(ProfileError::of("the failover"))?);
            }
            self.measured.all_sent =
                failover.is_none() && self.producers.iter().all(|(_, status)| status.done);
            let done = self.measured.all_sent && self.readers.iter().all(|readers| readers.status.done);
            if done || began.elapsed() > spec.paced_duration() + spec.patience {
                break;
            }
            if self.measured.all_sent {
                self.finish_readers().await?;
            }
            sleep(POLL).await;
            self.order_producers(Order::Status).await?;
            self.order_readers(Order::Status).await?;
            usage.sample();
            timeline.add(self.moment(now()));
            tell(Step::Running(timeline.moments()));
        }
        (self.measured.end, self.measured.parts, self.measured.timeline) =
            (now(), usage.finish(), timeline.finish());
        Ok(())
    }

    /// Tells each processor where to stop, once all that forward to its hub have stopped.
    async fn finish_readers(&mut self) -> Result<()> {
        let spec = self.stage.spec;
        let busy = self.readers.iter().filter(|readers| !readers.status.done);
        let fed: Vec<&String> =
            busy.flat_map(|readers| spec.processors[&readers.name].forward.keys()).collect();
        for readers in
            self.readers.iter_mut().filter(|readers| !readers.finishing && !fed.contains(&&readers.hub))
        {
            readers.finishing = true;
            if let Some((watch, admin)) = readers.watch.as_mut().zip(self.stage.service.admin.as_ref()) {
                watch.finish_at(
                    admin.hub(spec.hub_name(&readers.hub)).await.map_err(ProfileError::of(EMULATOR))?,
                );
            }
            readers.order(Order::Finish, self.measured.start).await?;
        }
        Ok(())
    }

    fn moment(&self, at: u64) -> Moment {
        let (spec, seconds) = (self.stage.spec, (at - self.measured.start) as f64 / 1e6);
        let due = spec.producers.values().zip(&self.producers).map(|(producer, (_, status))| match producer
            .events
        {
            0 => producer.live_events(spec.duration.min(Duration::from_secs_f64(seconds))),
            _ => status.events - producer.backlog,
        });
        let reader = |readers: &Readers| {
            let paths = spec.paths_to(&readers.hub).into_iter();
            let stored = match self.measured.spread.get(&readers.hub).filter(|_| self.measured.read_only) {
                Some(partitions) => partitions.iter().sum(),
                None => paths.map(|path| self.producers[path.producer].1.events).sum::<u64>(),
            };
            let handled = readers.status.events;
            ReaderMoment {
                handled,
                backlog: stored.saturating_sub(handled),
                slowest_ms: readers.status.slowest as f64 / 1e3,
            }
        };
        Moment {
            seconds,
            due: due.sum(),
            acknowledged: if seconds == 0.0 { 0 } else { self.acknowledged() - self.backlog() },
            processors: self.readers.iter().map(reader).collect(),
        }
    }

    async fn collect(&mut self) -> Result<()> {
        for (parts, _) in &mut self.producers {
            self.measured.producers.push(tally_all(parts).await?);
        }
        for readers in &mut self.readers {
            let mut measured = collected(readers).await?;
            if let Some((tally, mut command, head_start)) =
                readers.watch.as_ref().map(|watch| watch.measured())
            {
                command.unreadable_marker = command.unreadable_marker.map(|line| readers.secrets.hide(&line));
                (measured.tallies, measured.command, measured.head_start) =
                    (vec![tally], Some(command), head_start);
            }
            self.measured.processors.push(measured);
        }
        Ok(())
    }

    async fn count_partitions(&mut self) -> Result<()> {
        let (before, read_only) = (&self.stage.before, self.measured.read_only);
        let after =
            if read_only { before.clone() } else { self.stage.service.marks(self.stage.spec).await? };
        for (hub, partitions) in after {
            let counts = partitions.iter().zip(&before[&hub]).map(|(after, before)| {
                let floor =
                    if read_only { before.first_sequence_number - 1 } else { before.last_sequence_number };
                if after.is_empty { 0 } else { (after.last_sequence_number - floor).max(0) as u64 }
            });
            self.measured.spread.insert(hub.clone(), counts.collect());
        }
        Ok(())
    }

    /// Reads each hub whose events no processor has vouched for. After a cut, that is all of them.
    async fn audit(&mut self) -> Result<()> {
        let spec = self.stage.spec;
        if !self.measured.all_sent || self.measured.processors.iter().any(|processor| !processor.done) {
            return Ok(());
        }
        self.throttle(None).await?;
        let cut = self.measured.failover.as_ref().is_some_and(|failover| failover.lost_events() > 0);
        let unvouched =
            |hub: &&String| cut || spec.readers_of(hub).all(|(_, processor)| processor.command.is_some());
        for hub in spec.hubs.keys().filter(unvouched).filter(|hub| !spec.paths_to(hub).is_empty()) {
            let mut readers = Readers::audit(&self.stage, hub).await?;
            readers.order(Order::Go(0), 0).await?;
            readers.order(Order::Finish, 0).await?;
            let mut progress = Progress::new(spec.patience);
            while !readers.status.done && progress.is_alive(readers.status.events) {
                sleep(QUICK_POLL).await;
                readers.order(Order::Status, 0).await?;
            }
            self.measured.audits.insert(hub.clone(), collected(&mut readers).await?);
            readers.stop().await;
        }
        Ok(())
    }
}

async fn collected(readers: &mut Readers) -> Result<ReaderMeasured> {
    let tallies = tally_all(&mut readers.parts).await?;
    Ok(ReaderMeasured {
        tallies,
        distinct: readers.status.events,
        done: readers.status.done,
        notes: readers.notes.clone(),
        ..ReaderMeasured::default()
    })
}

/// A short `patience` is meant for the measured time, not for setting up and checking.
const MIN_SETUP_PATIENCE: Duration = Duration::from_secs(30);

/// With default timers, some SDKs claim one partition in 30 s.
const LONGEST_PAUSE_IN_CLAIMS: Duration = Duration::from_secs(60);

/// Gives up on a count that has stood still for too long.
struct Progress {
    patience: Duration,
    count: u64,
    since: Instant,
}

impl Progress {
    fn new(patience: Duration) -> Self {
        Self { patience: patience.max(MIN_SETUP_PATIENCE), count: 0, since: Instant::now() }
    }

    fn is_alive(&mut self, count: u64) -> bool {
        if count != self.count {
            (self.count, self.since) = (count, Instant::now());
        }
        self.since.elapsed() < self.patience
    }
}
