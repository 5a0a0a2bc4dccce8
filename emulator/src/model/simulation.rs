//! Random histories of sends, lag, promotions, retention and restarts. The model, whose regions share one log
//! and derive their marks, must agree with a naive world in which each region really keeps its own copy.

use std::collections::BTreeMap;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::cursor::Cursor;
use super::position::{Boundary, Incarnation, Offset, PartitionKey, Segment, SequenceNumber, Stamp};
use super::promotion::Cut;
use super::refusal::Refusal;
use super::replication::{Cause, Commit, LogView, Mode, Replication};
use super::resume::{OffsetForm, Resolver, Start};
use super::segments::SegmentHistory;
use super::time::Timestamp;

const REGIONS: [&str; 4] = ["east", "west", "north", "south"];
const PARTITIONS: usize = 2;

/// Ids rise in the order of sending, and are never reused.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Event {
    id: u64,
    stamp: Stamp,
}

/// The one log of the model. Expired events stay in it, before `expired`.
struct SharedLog {
    index: u32,
    history: SegmentHistory,
    events: Vec<Event>,
    expired: usize,
}

impl SharedLog {
    fn boundary(&self, count: usize) -> Boundary {
        let last = self.events[..count].last().map(|event| event.stamp);
        let sequence = last.map_or(SequenceNumber(0), |last| last.sequence.plus(1));
        Boundary { sequence, offset: Offset(64 * count as u64), events_before: count as u64, last }
    }

    fn count_before(&self, sequence: SequenceNumber) -> usize {
        self.events.partition_point(|event| event.stamp.sequence < sequence)
    }

    fn cut(&mut self, cut: &Cut) {
        self.events.truncate(cut.at.events_before as usize);
        self.expired = self.expired.min(self.events.len());
        self.history.open(cut.start);
    }
}

impl LogView for SharedLog {
    fn key(&self) -> PartitionKey {
        PartitionKey { hub: Incarnation(1), index: self.index }
    }
    fn history(&self) -> SegmentHistory {
        self.history.clone()
    }
    fn begin(&self) -> Boundary {
        self.boundary(self.expired)
    }
    fn end(&self) -> Boundary {
        self.boundary(self.events.len())
    }
    fn boundary_after(&self, time: Timestamp) -> Result<Boundary, Refusal> {
        Ok(self.boundary(self.events.partition_point(|event| event.stamp.enqueued <= time)))
    }
    fn enqueued_from(&self, sequence: SequenceNumber) -> Result<Option<Timestamp>, Refusal> {
        Ok(self.events.get(self.count_before(sequence)).map(|event| event.stamp.enqueued))
    }
    fn events_before(&self, sequence: SequenceNumber) -> Result<u64, Refusal> {
        Ok(self.count_before(sequence) as u64)
    }
}

/// A region of the naive world: the ids that it holds, each with its time of sending.
#[derive(Clone, Default)]
struct NaiveRegion {
    copies: [Vec<(u64, i64)>; PARTITIONS],
    paused: bool,
    delay: i64,
    /// When it joined, until its first copy has been made.
    waiting_since: Option<i64>,
}

struct World {
    rng: StdRng,
    now: i64,
    expired_through: i64,
    geo: Replication,
    logs: Vec<SharedLog>,
    primary: &'static str,
    regions: BTreeMap<&'static str, NaiveRegion>,
    /// Every event that was ever in the log, so that a reader could have had it.
    sent: Vec<(usize, Event)>,
    lost: u64,
}

macro_rules! ensure {
    ($left:expr, $right:expr, $what:expr) => {
        if $left != $right {
            return Err(format!("{}: {:?} is not {:?}", $what, $left, $right));
        }
    };
}

impl World {
    fn new(seed: u64, policies: &[(&str, &str)]) -> Self {
        let mut geo = Replication::default();
        policies.iter().for_each(|(name, value)| geo.policies.set(name, value).unwrap());
        geo.name_primary(REGIONS[0]).unwrap();
        let log = |index| SharedLog {
            index,
            history: SegmentHistory::new(Segment(0)),
            events: Vec::new(),
            expired: 0,
        };
        let (logs, regions) =
            ((0..PARTITIONS as u32).map(log).collect(), [(REGIONS[0], NaiveRegion::default())].into());
        Self {
            rng: StdRng::seed_from_u64(seed),
            now: 1000,
            expired_through: 0,
            geo,
            logs,
            primary: REGIONS[0],
            regions,
            sent: Vec::new(),
            lost: 0,
        }
    }

    fn retained(&self, region: &str, partition: usize) -> Vec<u64> {
        self.regions[region].copies[partition]
            .iter()
            .filter(|(_, at)| *at > self.expired_through)
            .map(|(id, _)| *id)
            .collect()
    }

    /// The naive world really copies, event by event.
    fn copy(&mut self) {
        let (source, synchronous) =
            (self.regions[self.primary].copies.clone(), self.geo.mode() == Mode::Synchronous);
        for region in self.regions.values_mut().filter(|region| !region.paused) {
            region.waiting_since =
                region.waiting_since.filter(|since| self.now < since + region.delay && !synchronous);
            for (copy, source) in
                region.copies.iter_mut().zip(&source).filter(|_| region.waiting_since.is_none())
            {
                let arrived = source[copy.len()..]
                    .iter()
                    .take_while(|(_, at)| synchronous || *at <= self.now - region.delay);
                copy.extend(arrived);
            }
        }
    }

    fn send(&mut self) {
        if self.geo.commit().is_ok_and(|commit| commit != Commit::WhenResumed) {
            let partition = self.rng.random_range(0..PARTITIONS);
            for _ in 0..self.rng.random_range(1..4) {
                let log = &mut self.logs[partition];
                let (end, enqueued) = (log.end(), Timestamp(self.now));
                let stamp = Stamp {
                    segment: self.geo.segment(),
                    sequence: log.history.next_sequence(&end),
                    offset: end.offset,
                    enqueued,
                };
                let event = Event { id: self.sent.len() as u64, stamp };
                log.events.push(event);
                self.sent.push((partition, event));
                self.regions.get_mut(self.primary).unwrap().copies[partition].push((event.id, self.now));
            }
        }
    }

    fn control(&mut self, name: &'static str) {
        let (now, segment) = (Timestamp(self.now), self.geo.segment());
        self.geo.freeze(&self.logs, now).unwrap();
        let (paused, delay) = (self.rng.random_bool(0.4), *[0, 0, 3, 12].choose(&mut self.rng).unwrap());
        let duration = Duration::from_millis(delay as u64);
        match (self.regions.get_mut(name), self.rng.random_range(0..8)) {
            (None, _) => {
                self.geo.add_secondary(name, paused, duration, now).unwrap();
                self.regions.insert(
                    name,
                    NaiveRegion { paused, delay, waiting_since: Some(self.now), ..NaiveRegion::default() },
                );
            }
            (Some(_), choice) if name == self.primary => {
                self.geo.set_max_lag((choice > 2).then_some(Duration::MAX)).unwrap()
            }
            (Some(_), 0) => drop((self.geo.remove_secondary(name).unwrap(), self.regions.remove(name))),
            (Some(region), _) => {
                let secondary = &mut self.geo.secondaries_mut(Some(name)).unwrap()[0];
                (secondary.paused, secondary.delay, region.paused, region.delay) =
                    (paused, duration, paused, delay);
            }
        }
        if self.geo.segment() > segment {
            self.logs.iter_mut().for_each(|log| log.cut(&Cut::lossless(self.geo.segment(), log)));
        }
    }

    fn promote(&mut self, to: &'static str, cause: Cause) -> Result<(), String> {
        let now = Timestamp(self.now);
        let drained = self.geo.lagging_since(&self.logs, now).unwrap().is_none();
        if self.geo.check_promotion(to, now).is_err() || (cause == Cause::Planned && !drained) {
            return Ok(());
        }
        let lacking = (0..PARTITIONS)
            .map(|at| self.retained(self.primary, at).len() - self.retained(to, at).len())
            .sum::<usize>() as u64;
        if cause == Cause::Planned || self.geo.mode() == Mode::Synchronous {
            ensure!(lacking, 0, "events lost by a planned or synchronous failover");
        }
        let cuts = self.geo.promote(to, cause, &self.logs, now, |_| ()).unwrap();
        ensure!(
            cuts.iter().flat_map(|cut| &cut.losses).map(|loss| loss.events).sum::<u64>(),
            lacking,
            "the reported loss"
        );
        self.logs.iter_mut().zip(&cuts).for_each(|(log, cut)| log.cut(cut));
        self.lost += lacking;

        let mut promoted = self.regions[to].clone();
        if cause == Cause::Planned {
            promoted.copies = self.regions[self.primary].copies.clone();
        }
        for region in self.regions.values_mut() {
            region.copies.iter_mut().zip(&promoted.copies).for_each(|(copy, kept)| copy.truncate(kept.len()));
        }
        let level = NaiveRegion { paused: false, waiting_since: None, ..promoted };
        self.regions.extend([(self.primary, level.clone()), (to, level)]);
        self.primary = to;
        Ok(())
    }

    fn step(&mut self) -> Result<(), String> {
        let region = *REGIONS.choose(&mut self.rng).unwrap();
        match self.rng.random_range(0..20) {
            0..=7 => self.send(),
            8..=10 => self.now += self.rng.random_range(1..6),
            11..=13 => self.control(region),
            14..=16 => self.promote(region, Cause::Forced)?,
            17 => self.promote(region, Cause::Planned)?,
            18 => self.expired_through = self.expired_through.max(self.now - self.rng.random_range(1..30)),
            _ => {
                self.geo = serde_json::from_value(serde_json::json!(self.geo)).unwrap();
                self.logs.iter_mut().for_each(|log| {
                    log.history = serde_json::from_value(serde_json::json!(log.history)).unwrap()
                });
            }
        }
        for log in &mut self.logs {
            log.expired = log.events.partition_point(|event| event.stamp.enqueued.0 <= self.expired_through);
        }
        self.copy();
        let before = self.geo.mode();
        self.geo.settle_mode(&self.logs, Timestamp(self.now)).unwrap();
        if self.geo.mode() != before {
            // All that any region still lacked had expired, and it is in step from here.
            let source = self.regions[self.primary].copies.clone();
            self.regions
                .values_mut()
                .for_each(|region| (region.copies, region.waiting_since) = (source.clone(), None));
        }
        self.check()
    }

    fn check(&mut self) -> Result<(), String> {
        let ids = |log: &SharedLog, from: usize| {
            log.events[from.max(log.expired)..].iter().map(|event| event.id).collect::<Vec<_>>()
        };
        for (partition, log) in self.logs.iter().enumerate() {
            ensure!(ids(log, 0), self.retained(self.primary, partition), "the primary's events");
            for secondary in self.geo.secondaries() {
                let copied =
                    self.geo.mark(secondary, log, Timestamp(self.now)).unwrap().events_before as usize;
                ensure!(
                    copied,
                    self.regions[secondary.region.name.as_str()].copies[partition].len(),
                    "a secondary's mark"
                );
            }
        }
        for (partition, event) in
            self.sent.sample(&mut self.rng, 4).filter(|_| self.geo.segment() > Segment(0))
        {
            let (log, Stamp { segment, sequence, .. }) = (&self.logs[*partition], event.stamp);
            let unread: Vec<u64> =
                self.retained(self.primary, *partition).into_iter().filter(|id| *id > event.id).collect();
            let offset = OffsetForm::Global.spell(&self.geo, Some(event.stamp));
            for filter in
                [format!("offset > '{offset}'"), format!("sequence-number > '{segment}:{sequence}'")]
            {
                let (geo, history, touched) = (&self.geo, &log.history, Vec::new());
                let mut resolver =
                    Resolver { geo, history, begin: log.begin(), end: log.end(), capable: true, touched };
                let start = resolver
                    .resolve(&Cursor::from_filter(&format!("amqp.annotation.x-opt-{filter}")).unwrap());
                let Ok(Start::Sequence(start)) = start else {
                    return Err(format!("{filter} gave {start:?}"));
                };
                ensure!(
                    ids(log, log.count_before(start)),
                    unread,
                    format!("what a reader gets after {filter}")
                );
            }
        }
        Ok(())
    }
}

/// How many events the history lost.
fn simulate(seed: u64, policies: &[(&str, &str)]) -> Result<u64, String> {
    let mut world = World::new(seed, policies);
    (0..80).try_for_each(|step| world.step().map_err(|why| format!("seed {seed}, step {step}: {why}")))?;
    Ok(world.lost)
}

#[test]
fn no_cursor_with_its_segment_ever_skips_or_repeats_a_surviving_event() {
    let lossy = (0..3000).filter(|seed| simulate(*seed, &[]).unwrap() > 0).count();
    assert!(lossy > 1500, "only {lossy} histories lost anything, so they test little");
}

#[test]
fn nor_does_one_when_lost_numbers_are_not_reused() {
    for seed in 0..1000 {
        simulate(seed, &[("sequence-numbers", "gap")]).unwrap();
    }
}

#[test]
fn the_simulation_catches_a_service_that_ignores_segments() {
    let caught = (0..100).filter_map(|seed| simulate(seed, &[("lost-tail", "naive")]).err());
    assert!(caught.into_iter().any(|why| why.contains("what a reader gets")));
}
