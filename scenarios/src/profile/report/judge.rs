//! From a run's figures to its verdict.

use std::time::Duration;

use super::bottleneck;
use super::metrics::{METRICS, number};
use super::results::{Check, Run, Verdict, processor_part};
use crate::profile::spec::Spec;

/// What a run ran on.
#[derive(Clone, Copy, Default)]
pub(super) struct Machine {
    /// The namespace was the run's own emulator.
    pub ours: bool,
    pub read_only: bool,
    pub cores: usize,
    pub journal_overflowed: bool,
}

pub(super) fn judged(spec: &Spec, mut run: Run, machine: Machine) -> Run {
    run.metrics = METRICS.iter().filter_map(|metric| Some((metric.key.into(), (metric.of)(&run)?))).collect();
    run.bottleneck = bottleneck::find(spec, &run, machine);
    plan_instances(spec, &mut run, machine);
    run.notes.extend(notes(&run, machine));

    let (wrong, slow) = (anomalies(&run, machine), shortfalls(spec, &run, machine));
    let overflow = "the emulator's journal overflowed, so not every delivery to the command was seen";
    let doubt = bottleneck::generator_behind(&run).map(|behind| behind.evidence);
    let doubt = doubt.or(machine.journal_overflowed.then(|| overflow.into()));
    // A late generator can excuse being slow, but never losing an event.
    run.verdict = match (wrong.is_empty(), &doubt, slow.is_empty()) {
        (true, Some(_), _) => Verdict::Inconclusive,
        (true, None, true) => Verdict::Pass,
        _ => Verdict::Fail,
    };
    run.reasons = wrong.into_iter().chain(doubt).chain(slow).collect();
    run
}

fn checks(run: &Run, machine: Machine) -> impl Iterator<Item = (String, Check)> {
    let seen = run
        .processors
        .iter()
        .filter(move |each| !(machine.journal_overflowed && each.evidence == "delivered"));
    let processors = seen.map(|processor| (processor_part(&processor.name), processor.check));
    processors.chain(run.hubs.iter().filter_map(|hub| Some((format!("hub {}", hub.name), hub.check?))))
}

fn anomalies(run: &Run, machine: Machine) -> Vec<String> {
    let each = checks(run, machine).flat_map(|(who, check)| {
        let counts = [(check.missing, "missing"), (check.reordered, "out of their device's order")];
        let found = counts.into_iter().filter(|(count, _)| *count > 0);
        found.map(move |(count, what)| format!("{who}: {} {what}", number(count as f64)))
    });
    each.collect()
}

fn shortfalls(spec: &Spec, run: &Run, machine: Machine) -> Vec<String> {
    let ran_out = |who: String, count: u64, what: &str| {
        format!("{who}: {} {what} when the run's `patience` ran out", number(count as f64))
    };
    let unsent = run.producers.iter().filter(|producer| producer.unsent > 0);
    let mut reasons: Vec<_> =
        unsent.map(|each| ran_out(super::producer_part(&each.name), each.unsent, "unsent")).collect();
    // Someone else's backlog may be far more than anyone means to wait for.
    let unread = checks(run, machine).filter(|(_, check)| check.unread > 0 && !machine.read_only);
    reasons.extend(unread.map(|(who, check)| ran_out(who, check.unread, "unread")));
    for metric in METRICS {
        let Some((key, limit)) =
            metric.threshold.and_then(|(key, limit)| Some((key, limit(&spec.thresholds)?)))
        else {
            continue;
        };
        match run.metrics.get(metric.key) {
            Some(value) if if metric.more_is_better { *value >= limit } else { *value <= limit } => {}
            Some(value) => reasons.push(format!(
                "{key}: {} is {}, and the threshold is {}",
                metric.key,
                number(*value),
                number(limit)
            )),
            None => reasons.push(format!("{key}: the run has no {} to judge", metric.key)),
        }
    }
    reasons
}

/// Instances must drain the backlog in time and take the live load meanwhile.
fn plan_instances(spec: &Spec, run: &mut Run, machine: Machine) {
    let Some(deadline) = spec.deadline else { return };
    for index in 0..run.processors.len() {
        let processor = &run.processors[index];
        let part = processor_part(&processor.name);
        let Some(rate) = processor.drain_rate.filter(|rate| *rate > 0.0) else {
            run.notes.push(format!(
                "{part} drained no backlog, so its top speed and the instances it needs are unknown"
            ));
            continue;
        };
        let paths = spec.paths_to(spec.hub_of(&spec.processors[&processor.name].hub));
        let live: f64 =
            paths.iter().filter_map(|path| run.producers.get(path.producer)).map(|each| each.offered).sum();
        let backlog = deadline.backlog.unwrap_or(processor.backlog) as f64;
        let wanted = backlog / deadline.within.as_secs_f64() + live;
        let needed = (wanted * processor.instances as f64 / rate).ceil().max(1.0) as u64;
        let partitions =
            run.hubs.iter().find(|hub| hub.name == processor.hub).map_or(0, |hub| hub.partitions.len());
        let limit = bottleneck::of_processor(spec, run, processor, machine);
        let plural = |count| if count == 1 { "" } else { "s" };
        let remedy = if needed > processor.instances as u64 && !bottleneck::scales_out(&limit, processor) {
            let wider = number((wanted * partitions as f64 / rate).ceil());
            match &*limit.limit {
                "wait" | "endpoint-latency" => {
                    format!("about {wider} partitions; more instances would not help")
                }
                // What a command waits for cannot be seen from outside.
                "waiting" => format!(
                    "about {wider} partitions if each waits by itself, or {needed} instances if one wait holds up \
                     them all"
                ),
                other => format!("a change to its limit, which is {other}; more instances would not help"),
            }
        } else if needed > partitions as u64 {
            format!(
                "{needed} instances, and the hub has only {partitions} partition{}",
                plural(partitions as u64)
            )
        } else {
            let each = number(rate / processor.instances as f64);
            run.processors[index].instances_needed = Some(needed);
            format!("{needed} instance{} at {each} events/s each", plural(needed))
        };
        let takes = match Duration::try_from_secs_f64((backlog / (rate - live)).ceil()) {
            Ok(time) => {
                format!("would drain {} events in {}", number(backlog), humantime::format_duration(time))
            }
            Err(_) => "would never catch up with the live load".into(),
        };
        let within = humantime::format_duration(deadline.within);
        run.notes.push(format!("{part} {takes}; {within} needs {remedy}"));
    }
}

fn notes(run: &Run, machine: Machine) -> Vec<String> {
    let mut notes = Vec::new();
    for hub in run.hubs.iter().filter(|hub| hub.lost > 0) {
        notes.push(format!(
            "the forced failover cost {} {} acknowledged events",
            hub.name,
            number(hub.lost as f64)
        ));
    }
    for processor in &run.processors {
        let part = processor_part(&processor.name);
        if processor.evidence == "delivered" {
            notes.push(format!(
                "{part} is measured at delivery, to the nearest 0.1 s: its handler can be up to its prefetch behind"
            ));
        }
        if machine.read_only && !processor.finished && processor.events_per_second > 0.0 {
            let whole = processor.backlog as f64 / processor.events_per_second;
            let (read, all) = (number(processor.events as f64), number(processor.backlog as f64));
            notes.push(format!(
                "{part} read {read} of {all} events; at that rate all would take {} s",
                number(whole)
            ));
        }
    }
    if !machine.ours {
        notes.push("the namespace is not the profile's own: its partitions and round trip applied, and no checkpoints were written".into());
    }
    notes
}

#[cfg(test)]
mod tests {
    use super::super::results::{HubResult, PartUsage, ProcessorResult, ProducerResult};
    use super::*;
    use crate::profile::worker::protocol::Activity;

    /// Ten seconds in which a processor ends five behind.
    fn lagging(activity: Activity) -> Run {
        let producer = ProducerResult {
            offered: 100.0,
            acknowledged: 500,
            seconds: 5.0,
            busy: 0.1,
            ..Default::default()
        };
        let processor = ProcessorResult {
            name: "a".into(),
            hub: "in".into(),
            instances: 2,
            finished: true,
            events: 500,
            seconds: 10.0,
            latency_ms: [("p99".into(), 5000.0)].into(),
            drain_rate: Some(1000.0),
            threads: 2,
            time: [(activity, 0.9)].into(),
            ..Default::default()
        };
        let hub = HubResult { name: "in".into(), partitions: vec![1; 8], ..Default::default() };
        Run {
            seconds: 10.0,
            producers: vec![producer],
            processors: vec![processor],
            hubs: vec![hub],
            ..Run::default()
        }
    }

    fn judge(extra: &str, run: Run) -> Run {
        let text = format!("hubs.in.partitions = 8\nproducers.p.rate = 1\nprocessors.a = {{}}\n{extra}");
        judged(&toml::from_str(&text).unwrap(), run, Machine { ours: true, cores: 2, ..Machine::default() })
    }

    fn blame(run: &Run) -> (Verdict, &str, &str) {
        run.bottleneck
            .as_ref()
            .map_or((run.verdict, "", ""), |found| (run.verdict, &found.part, &found.limit))
    }

    const LIMIT: &str = "thresholds.max_latency_p99 = '1s'";

    #[test]
    fn a_lagging_processor_is_blamed_for_what_took_its_time() {
        for (activity, limit) in [
            (Activity::Waiting, "wait"),
            (Activity::Working, "cpu"),
            (Activity::Receiving, "prefetch"),
            (Activity::Forwarding, "batch"),
            (Activity::Checkpointing, "checkpoints"),
        ] {
            assert_eq!(blame(&judge(LIMIT, lagging(activity))), (Verdict::Fail, "processor a", limit));
        }
    }

    #[test]
    fn nothing_is_blamed_when_all_kept_up() {
        let mut run = lagging(Activity::Receiving);
        (run.processors[0].seconds, run.processors[0].latency_ms) = (5.01, [("p99".into(), 9.0)].into());
        assert_eq!(blame(&judge(LIMIT, run)), (Verdict::Pass, "", ""));
    }

    #[test]
    fn a_late_generator_takes_the_blame_and_leaves_the_threshold_undecided() {
        for (own_delay, send_delay, busy) in [(900.0, 900.0, 0.1), (0.0, 4000.0, 0.99)] {
            let mut run = lagging(Activity::Receiving);
            let producer = &mut run.producers[0];
            (producer.own_delay_p99_ms, producer.send_delay_p99_ms, producer.busy) =
                (own_delay, send_delay, busy);
            assert_eq!(blame(&judge(LIMIT, run.clone())), (Verdict::Inconclusive, "load generator", "cpu"));
            run.processors[0].check.missing = 1;
            assert_eq!(judge(LIMIT, run).verdict, Verdict::Fail);
        }
    }

    #[test]
    fn sends_that_were_throttled_are_not_the_generator_s_fault() {
        let mut run = lagging(Activity::Receiving);
        (run.producers[0].send_delay_p99_ms, run.producers[0].throttled) = (4000.0, 12);
        assert_eq!(
            blame(&judge("throughput_units = 1", run)),
            (Verdict::Pass, "throughput units", "ingress")
        );
    }

    #[test]
    fn the_emulator_owns_up_when_it_took_the_cpu() {
        let mut run = lagging(Activity::Receiving);
        run.parts = vec![PartUsage { name: "emulator".into(), cpu_seconds: 19.0, ..Default::default() }];
        assert_eq!(blame(&judge("", run)), (Verdict::Pass, "emulator", "cpu"));
    }

    #[test]
    fn a_threshold_on_a_figure_that_the_run_lacks_fails() {
        let run = judge("thresholds.max_drain = '1h'", lagging(Activity::Working));
        assert_eq!(
            (run.verdict, &*run.reasons[0]),
            (Verdict::Fail, "max_drain: the run has no drain_seconds to judge")
        );
    }

    #[test]
    fn instances_are_planned_only_where_more_would_help() {
        let needed = |backlog: u64, activity| {
            let deadline = format!("deadline = {{ within = '10s', backlog = {backlog} }}");
            judge(&deadline, lagging(activity)).processors[0].instances_needed
        };
        // 500 a second each, against 2,000 of backlog and 100 of live load.
        assert_eq!(needed(20_000, Activity::Working), Some(5));
        assert_eq!(needed(20_000, Activity::Waiting), None);
        assert_eq!(needed(90_000, Activity::Working), None);
    }

    #[test]
    fn a_deadline_is_answered_with_the_time_it_would_take_and_what_would_meet_it() {
        let answer = |run| judge("deadline = { within = '10s', backlog = 20_000 }", run).notes.concat();
        // 1,000 a second on 8 partitions, of which the live load takes 100.
        for (activity, remedy) in [
            (Activity::Working, "5 instances at 500 events/s each"),
            (Activity::Waiting, "about 17 partitions"),
        ] {
            let answer = answer(lagging(activity));
            assert!(answer.contains(&format!("20,000 events in 23s; 10s needs {remedy}")), "{answer}");
        }
        let mut slow = lagging(Activity::Working);
        slow.processors[0].drain_rate = Some(90.0);
        assert!(answer(slow).contains("would never catch up"));
    }
}
