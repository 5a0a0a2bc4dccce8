//! Turns a run's counts into its figures, and finds what went missing.

use std::collections::{BTreeMap, BTreeSet};

use super::results::{
    Check, HubResult, Latency, PERCENTILES, ProcessorResult, ProducerResult, Run, processor_part,
};
use crate::checker::{AnomalyKind, Counts, Evidence};
use crate::profile::ledger::Numbers;
use crate::profile::run::{CommandMeasured, Measured, ReaderMeasured};
use crate::profile::spec::{Processor, Producer, Spec};
use crate::profile::worker::Histogram;
use crate::profile::worker::protocol::Tally;

/// By the producer's index.
type Events = BTreeMap<usize, Numbers>;

pub(super) fn of(spec: &Spec, measured: Measured) -> Run {
    let figures = Figures { spec, measured: &measured };
    let producers = spec.producers.iter().zip(&measured.producers);
    let processors = spec.processors.iter().zip(&measured.processors).enumerate();
    Run {
        seconds: figures.seconds_until(measured.end),
        producers: producers
            .map(|((name, settings), tallies)| figures.producer(name, settings, tallies))
            .collect(),
        processors: processors
            .map(|(index, ((name, settings), reader))| figures.processor(index, name, settings, reader))
            .collect(),
        hubs: spec.hubs.keys().map(|hub| figures.hub(hub)).collect(),
        notes: BTreeSet::from_iter(measured.processors.iter().flat_map(|reader| reader.notes.clone()))
            .into_iter()
            .collect(),
        parts: measured.parts,
        timeline: measured.timeline,
        ..Run::default()
    }
}

struct Figures<'a> {
    spec: &'a Spec,
    measured: &'a Measured,
}

fn sum(tallies: &[Tally], count: impl Fn(&Tally) -> u64) -> u64 {
    tallies.iter().map(count).sum()
}

fn latency(tallies: &[Tally]) -> Latency {
    let all = Histogram::of(tallies.iter().map(|tally| &tally.latency));
    PERCENTILES
        .iter()
        .filter_map(|(name, percentile)| Some((name.to_string(), all.millis_at(*percentile)?)))
        .collect()
}

fn union<'a>(tallies: impl IntoIterator<Item = &'a Tally>) -> Events {
    let mut all = Events::new();
    for (producer, numbers) in tallies.into_iter().flat_map(|tally| &tally.numbers) {
        all.entry(*producer).or_default().add_all(numbers);
    }
    all
}

fn without(ours: &Events, theirs: &Events) -> Events {
    let none = Numbers::default();
    ours.iter()
        .map(|(producer, numbers)| (*producer, numbers.without(theirs.get(producer).unwrap_or(&none))))
        .collect()
}

fn count(events: &Events) -> u64 {
    events.values().map(Numbers::count).sum()
}

impl Figures<'_> {
    fn seconds_until(&self, time: u64) -> f64 {
        time.saturating_sub(self.measured.start) as f64 / 1e6
    }

    fn last_event(&self, tallies: &[Tally]) -> f64 {
        self.seconds_until(tallies.iter().map(|tally| tally.last_event_at).max().unwrap_or(0))
    }

    fn producer(&self, name: &str, settings: &Producer, tallies: &[Tally]) -> ProducerResult {
        let acknowledged = sum(tallies, |tally| tally.events);
        let unsent = settings.live_events(self.spec.duration).saturating_sub(acknowledged);
        let seconds =
            if unsent > 0 { self.seconds_until(self.measured.end) } else { self.last_event(tallies) };
        let busiest = tallies.iter().map(|tally| tally.busy).fold(0.0, f64::max);
        ProducerResult {
            name: name.into(),
            offered: settings.total_rate(),
            acknowledged,
            unsent,
            bytes: sum(tallies, |tally| tally.bytes),
            seconds,
            throttled: sum(tallies, |tally| tally.throttled),
            latency_ms: latency(tallies),
            send_delay_p99_ms: Histogram::of(tallies.iter().map(|tally| &tally.send_delay))
                .millis_at(99.0)
                .unwrap_or(0.0),
            own_delay_p99_ms: Histogram::of(tallies.iter().map(|tally| &tally.own_delay))
                .millis_at(99.0)
                .unwrap_or(0.0),
            busy: if seconds > 0.0 { (busiest / seconds).min(1.0) } else { 0.0 },
        }
    }

    fn acknowledged_for(&self, hub: &str) -> Events {
        union(self.spec.paths_to(hub).iter().flat_map(|path| &self.measured.producers[path.producer]))
    }

    /// What was acknowledged for a hub and is not in it, if it was read back.
    fn gone_from(&self, hub: &str) -> Events {
        let audit = self.measured.audits.get(hub).filter(|audit| audit.done);
        audit.map_or_else(Events::new, |audit| without(&self.acknowledged_for(hub), &union(&audit.tallies)))
    }

    fn check(&self, reader: &ReaderMeasured, absent: u64, distinct: u64) -> Check {
        Check {
            missing: if reader.done { absent } else { 0 },
            unread: if reader.done { 0 } else { absent },
            repeated: sum(&reader.tallies, |tally| tally.events).saturating_sub(distinct),
            reordered: sum(&reader.tallies, |tally| tally.reordered),
            ahead: 0,
        }
    }

    fn hub(&self, hub: &str) -> HubResult {
        let name = self.spec.hub_name(hub);
        // A cut upstream also takes events that were never forwarded here.
        let forwarded_to = self.spec.processors.values().any(|processor| processor.forward.contains_key(hub));
        let cuts = self.measured.failover.iter().flat_map(|failover| &failover.lost);
        let cut: u64 =
            cuts.filter(|cut| forwarded_to || cut.hub.eq_ignore_ascii_case(name)).map(|cut| cut.events).sum();
        let lost = count(&self.gone_from(hub)).min(cut);
        let check = self.measured.audits.get(hub).map(|audit| {
            let found = union(&audit.tallies);
            self.check(audit, count(&without(&self.acknowledged_for(hub), &found)) - lost, count(&found))
        });
        let partitions = self.measured.spread.get(hub).cloned().unwrap_or_default();
        HubResult { name: name.into(), partitions, lost, check }
    }

    fn processor(
        &self,
        index: usize,
        name: &str,
        settings: &Processor,
        reader: &ReaderMeasured,
    ) -> ProcessorResult {
        let (hub, tallies) = (self.spec.hub_of(&settings.hub), &reader.tallies);
        let moments = || self.measured.timeline.iter().filter_map(|moment| moment.processors.get(index));
        let events = sum(tallies, |tally| tally.events);
        let (backlog, check) = if self.measured.read_only {
            let stored: u64 = self.measured.spread.get(hub).into_iter().flatten().sum();
            (stored, self.check(reader, stored.saturating_sub(events), events))
        } else {
            let origins = self
                .spec
                .paths_to(hub)
                .into_iter()
                .filter_map(|path| self.spec.producers.values().nth(path.producer));
            let (seen, kept) = (union(tallies), without(&self.acknowledged_for(hub), &self.gone_from(hub)));
            let check = match &reader.command {
                Some(CommandMeasured { missing, unread, findings, .. }) => {
                    let Counts { reordered, ahead, .. } = findings.counts;
                    Check {
                        missing: *missing,
                        unread: *unread,
                        reordered,
                        ahead,
                        ..self.check(reader, 0, reader.distinct)
                    }
                }
                None => self.check(reader, count(&without(&kept, &seen)), count(&seen)),
            };
            (origins.map(|producer| producer.backlog).sum(), check)
        };
        let seconds = if reader.done {
            self.last_event(tallies)
        } else {
            self.seconds_until(self.measured.end + reader.head_start.micros)
        };
        let per_second = |events: u64, seconds: f64| (seconds > 0.0).then(|| events as f64 / seconds);
        let ends = || tallies.iter().filter_map(|tally| tally.backlog_end);
        let drained = ends()
            .map(|(at, _)| self.seconds_until(at))
            .reduce(f64::max)
            .filter(|_| reader.done && backlog > 0);
        let drain_rate = match drained {
            Some(seconds) => per_second(ends().map(|(_, events)| events).sum(), seconds),
            None => per_second(reader.distinct.min(events), seconds).filter(|_| backlog > 0),
        };
        let command = reader.command.as_ref();
        let steady = command.and_then(|command| command.steady);
        let anomalies = command
            .into_iter()
            .flat_map(|command| command.findings.anomalies.chunk_by(|a, b| a.kind == b.kind));
        let worst = anomalies
            .map(|alike| &alike[0])
            .filter(|it| it.kind.is_unsafe() && it.kind != AnomalyKind::Stalled);
        // CPU time is counted only from the run's start.
        let metered =
            Some(events.saturating_sub(reader.head_start.events)).filter(|rest| *rest > 0 || events == 0);
        let cpu = self.measured.parts.iter().find(|part| part.name == processor_part(name));
        let mut time = BTreeMap::new();
        let total: f64 = tallies.iter().flat_map(|tally| tally.spent.values()).sum();
        for (activity, spent) in tallies.iter().flat_map(|tally| &tally.spent).filter(|_| total > 0.0) {
            *time.entry(activity.clone()).or_default() += spent / total;
        }
        ProcessorResult {
            name: name.into(),
            hub: self.spec.hub_name(hub).into(),
            instances: settings.instances,
            evidence: command.map_or(Evidence::Processed, |command| command.evidence).to_string(),
            finished: reader.done,
            events,
            seconds,
            events_per_second: per_second(events, seconds).unwrap_or(0.0),
            events_per_cpu_second: cpu.and_then(|part| per_second(metered?, part.cpu_seconds)),
            mean_batch: per_second(events, sum(tallies, |tally| tally.batches) as f64),
            throttled: sum(tallies, |tally| tally.throttled),
            latency_ms: latency(tallies),
            backlog,
            peak_backlog: moments().map(|moment| moment.backlog).max().unwrap_or(0),
            drain_seconds: drained,
            drain_rate: steady.map(|steady| steady.rate).or(drain_rate),
            partitions_at_once: steady.map(|it| it.partitions).filter(|(most, all)| most < all).map(|(most, _)| most),
            ramp_seconds: command.map_or(0.0, |command| command.ramp_seconds),
            doubt: command.and_then(|command| command.unreadable_marker.as_ref()).map(|line| {
                format!("`{line}` names no event that the group was sent; print the partition and the offset, in one write")
            }),
            advice: worst.map(|anomaly| format!("{} {}", anomaly.cause, anomaly.advice)).collect(),
            instances_needed: None,
            deadline: None,
            busy_threads: tallies.iter().map(|tally| tally.busy / seconds.max(1e-3)).fold(0.0, f64::max),
            threads: tallies.iter().map(|tally| tally.threads).max().unwrap_or(0),
            time,
            check,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::judge::{self, Machine};
    use super::super::results::PartUsage;
    use super::*;
    use crate::checker::Verdict;

    const FORWARDING: &str = "hubs = { in.partitions = 2, out.partitions = 2 }\n\
        producers.devices = { hub = 'in', backlog = 100 }\n\
        processors.a = { hub = 'in', forward.out.route = 'key' }";

    fn tally(numbers: impl IntoIterator<Item = u64>) -> Tally {
        let mut tally = Tally::default();
        for number in numbers {
            tally.numbers.entry(0).or_default().insert(number);
            tally.events += 1;
        }
        tally
    }

    fn judged(instances: Vec<Tally>, done: bool, forwarded: Tally) -> Run {
        let spec = toml::from_str(FORWARDING).unwrap();
        let audit = ReaderMeasured { tallies: vec![forwarded], done: true, ..Default::default() };
        let measured = Measured {
            producers: vec![vec![tally(0..100)]],
            processors: vec![ReaderMeasured { tallies: instances, done, ..Default::default() }],
            audits: [("out".into(), audit)].into(),
            ..Measured::default()
        };
        let machine = Machine { ours: true, cores: 2, ..Machine::default() };
        judge::judged(&spec, of(&spec, measured), machine)
    }

    #[test]
    fn events_shared_among_instances_are_all_there() {
        let run = judged(vec![tally(0..60), tally(50..100)], true, tally(0..100));
        assert_eq!(
            (run.verdict, run.processors[0].check),
            (Verdict::Pass, Check { repeated: 10, ..Check::default() })
        );
    }

    #[test]
    fn one_skipped_event_fails_the_run_though_the_count_is_right() {
        let run =
            judged(vec![tally(0..50), tally((49..100).filter(|number| *number != 70))], true, tally(0..100));
        assert_eq!(
            (run.verdict, run.processors[0].events, run.processors[0].check.missing),
            (Verdict::Fail, 100, 1)
        );
    }

    #[test]
    fn an_event_that_was_handled_and_never_forwarded_fails_the_run() {
        let run = judged(vec![tally(0..100)], true, tally(1..100));
        assert_eq!((run.verdict, run.reasons), (Verdict::Fail, vec!["hub out: 1 missing".to_owned()]));
    }

    #[test]
    fn events_out_of_a_device_s_order_fail_the_run() {
        let run = judged(vec![Tally { reordered: 2, ..tally(0..100) }], true, tally(0..100));
        assert_eq!(run.reasons, ["processor a: 2 out of their device's order"]);
    }

    #[test]
    fn a_head_start_raises_no_rate() {
        let mut reader = ReaderMeasured { tallies: vec![tally(0..60)], distinct: 60, ..Default::default() };
        (reader.head_start.micros, reader.head_start.events) = (4_000_000, 40);
        let part =
            PartUsage { name: processor_part("a"), processes: 1, cpu_seconds: 0.5, peak_megabytes: 1.0 };
        let measured = Measured {
            end: 2_000_000,
            producers: vec![vec![tally(0..100)]],
            processors: vec![reader],
            parts: vec![part],
            ..Measured::default()
        };
        let found = &of(&toml::from_str(FORWARDING).unwrap(), measured).processors[0];
        assert_eq!((found.drain_rate, found.events_per_cpu_second), (Some(10.0), Some(40.0)));
    }

    #[test]
    fn what_a_slow_reader_has_not_reached_is_unread_and_not_missing() {
        let run = judged(vec![tally(0..30)], false, tally(0..100));
        assert_eq!(
            (run.verdict, run.processors[0].check),
            (Verdict::Fail, Check { unread: 70, ..Check::default() })
        );
    }
}
