//! The headline figures of a run, which tables, thresholds and comparisons share.

use super::results::{EMULATOR, NETWORK, PROFILER, ProcessorResult, Run};
use crate::profile::spec::Thresholds;

pub(super) struct Metric {
    pub key: &'static str,
    pub label: &'static str,
    pub more_is_better: bool,
    pub of: fn(&Run) -> Option<f64>,
    /// The key that bounds it, and how to read that.
    pub threshold: Option<(&'static str, Bound)>,
}

type Bound = fn(&Thresholds) -> Option<f64>;

fn worst(run: &Run, figure: impl Fn(&ProcessorResult) -> Option<f64>) -> Option<f64> {
    run.processors.iter().filter_map(figure).reduce(f64::max)
}

fn ratio(above: f64, below: f64) -> Option<f64> {
    (above > 0.0 && below > 0.0).then(|| above / below)
}

fn handled(run: &Run) -> f64 {
    run.processors.iter().map(|processor| processor.events as f64).sum()
}

/// Of the slowest processor or, where there is none, of the acknowledgements.
fn latency(run: &Run, percentile: &str) -> Option<f64> {
    let sends =
        run.producers.iter().filter(|_| run.processors.is_empty()).map(|producer| &producer.latency_ms);
    let all = run.processors.iter().map(|processor| &processor.latency_ms).chain(sends);
    all.filter_map(|latency| latency.get(percentile).copied()).reduce(f64::max)
}

pub(super) const METRICS: &[Metric] = &[
    Metric {
        key: "ingress",
        label: "in/s",
        more_is_better: true,
        of: |run| {
            let events = run.producers.iter().map(|producer| producer.acknowledged as f64).sum();
            ratio(events, run.producers.iter().map(|producer| producer.seconds).fold(0.0, f64::max))
        },
        threshold: Some(("min_ingress", |limits| limits.min_ingress)),
    },
    Metric {
        key: "egress",
        label: "out/s",
        more_is_better: true,
        of: |run| ratio(handled(run), worst(run, |processor| Some(processor.seconds))?),
        threshold: Some(("min_egress", |limits| limits.min_egress)),
    },
    Metric {
        key: "latency_p50_ms",
        label: "p50 ms",
        more_is_better: false,
        of: |run| latency(run, "p50"),
        threshold: Some(("max_latency_p50", |limits| Some(limits.max_latency_p50?.as_secs_f64() * 1e3))),
    },
    Metric {
        key: "latency_p99_ms",
        label: "p99 ms",
        more_is_better: false,
        of: |run| latency(run, "p99"),
        threshold: Some(("max_latency_p99", |limits| Some(limits.max_latency_p99?.as_secs_f64() * 1e3))),
    },
    Metric {
        key: "peak_backlog",
        label: "backlog",
        more_is_better: false,
        of: |run| worst(run, |processor| Some(processor.peak_backlog as f64)),
        threshold: Some(("max_backlog", |limits| limits.max_backlog)),
    },
    Metric {
        key: "drain_seconds",
        label: "drain s",
        more_is_better: false,
        of: |run| {
            let finished = run.processors.iter().all(|processor| processor.finished);
            worst(run, |processor| processor.drain_seconds).filter(|_| finished)
        },
        threshold: Some(("max_drain", |limits| Some(limits.max_drain?.as_secs_f64()))),
    },
    Metric {
        key: "events_per_cpu_second",
        label: "events/CPU-s",
        more_is_better: true,
        of: |run| {
            let parts = run.processors.iter().map(|processor| super::processor_part(&processor.name));
            ratio(handled(run), parts.map(|part| run.cpu_of(&part)).sum())
        },
        threshold: Some(("min_events_per_cpu_second", |limits| limits.min_events_per_cpu_second)),
    },
    Metric {
        key: "skew",
        label: "skew",
        more_is_better: false,
        of: |run| run.hubs.iter().filter_map(|hub| hub.skew()).reduce(f64::max),
        threshold: Some(("max_skew", |limits| limits.max_skew)),
    },
    Metric {
        key: "repeated",
        label: "repeated",
        more_is_better: false,
        of: |run| {
            let checks = run.processors.iter().map(|processor| processor.check);
            checks
                .chain(run.hubs.iter().filter_map(|hub| hub.check))
                .map(|check| check.repeated as f64)
                .reduce(f64::max)
        },
        threshold: Some(("max_repeated", |limits| limits.max_repeated)),
    },
    Metric {
        key: "emulator_cpu_percent",
        label: "emulator CPU %",
        more_is_better: false,
        // The harness's own parts would only flatter the emulator.
        of: |run| {
            let real = run.parts.iter().filter(|part| ![NETWORK, PROFILER].contains(&&*part.name));
            ratio(100.0 * run.cpu_of(EMULATOR), real.map(|part| part.cpu_seconds).sum())
        },
        threshold: None,
    },
];

/// One figure over the repeats of a cell.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub(super) struct Spread {
    pub median: f64,
    pub least: f64,
    pub most: f64,
    pub runs: usize,
}

impl Spread {
    pub fn of(runs: &[Run], key: &str) -> Option<Self> {
        let mut values: Vec<f64> = runs.iter().filter_map(|run| run.metrics.get(key).copied()).collect();
        values.sort_by(f64::total_cmp);
        let (least, most, runs) = (*values.first()?, *values.last()?, values.len());
        Some(Self { median: (values[(runs - 1) / 2] + values[runs / 2]) / 2.0, least, most, runs })
    }
}

/// Such as `3,000 ±2%`: the median, and half the range.
impl std::fmt::Display for Spread {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&number(self.median))?;
        if self.runs > 1 && self.median > 0.0 {
            write!(f, " ±{:.0}%", 50.0 * (self.most - self.least) / self.median)?;
        }
        Ok(())
    }
}

/// To three figures or a whole number, with thousands marked.
pub(in crate::profile) fn number(value: f64) -> String {
    if value.fract() != 0.0 && value.abs() < 99.95 {
        return format!("{value:.*}", if value.abs() < 9.995 { 2 } else { 1 });
    }
    let digits = format!("{:.0}", value.abs());
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    format!("{}{}", if value < 0.0 { "-" } else { "" }, groups.join(","))
}
