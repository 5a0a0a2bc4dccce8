//! The results of one run. These types are the JSON format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::checker::Verdict;
use crate::profile::worker::protocol::Activity;

pub(in crate::profile) const EMULATOR: &str = "emulator";
pub(in crate::profile) const NETWORK: &str = "network";
pub(in crate::profile) const PROFILER: &str = "profiler";

pub(in crate::profile) fn processor_part(name: &str) -> String {
    format!("processor {name}")
}

pub(in crate::profile) fn producer_part(name: &str) -> String {
    format!("producer {name}")
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Run {
    pub verdict: Verdict,
    /// Why it is not a pass.
    pub reasons: Vec<String>,
    /// What to do about each failure.
    #[serde(default)]
    pub advice: Vec<String>,
    pub bottleneck: Option<Bottleneck>,
    pub notes: Vec<String>,
    pub seconds: f64,
    /// The headline figures, by the keys in `METRICS`.
    pub metrics: BTreeMap<String, f64>,
    pub producers: Vec<ProducerResult>,
    pub processors: Vec<ProcessorResult>,
    pub hubs: Vec<HubResult>,
    pub parts: Vec<PartUsage>,
    pub timeline: Vec<Moment>,
}

impl Run {
    pub fn cpu_of(&self, part: &str) -> f64 {
        self.parts.iter().find(|usage| usage.name == part).map_or(0.0, |usage| usage.cpu_seconds)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Bottleneck {
    pub part: String,
    /// One stable word, such as `cpu` or `prefetch`.
    pub limit: String,
    pub evidence: String,
}

pub(super) const PERCENTILES: [(&str, f64); 5] =
    [("p50", 50.0), ("p90", 90.0), ("p99", 99.0), ("p99.9", 99.9), ("max", 100.0)];

/// Milliseconds, by the names in `PERCENTILES`. It is empty where nothing was timed.
pub(super) type Latency = BTreeMap<String, f64>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct ProducerResult {
    pub name: String,
    /// Events a second that were due; 0 for one that has no rate.
    pub offered: f64,
    /// Without its backlog.
    pub acknowledged: u64,
    pub unsent: u64,
    pub bytes: u64,
    /// From the start to its last acknowledgement.
    pub seconds: f64,
    /// Sends refused as busy.
    pub throttled: u64,
    /// From due to acknowledged.
    pub latency_ms: Latency,
    /// From due to sent.
    pub send_delay_p99_ms: f64,
    /// How late it was for sends that had nothing else to wait for.
    pub own_delay_p99_ms: f64,
    /// The share of the time for which its busiest process had work to do.
    pub busy: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct ProcessorResult {
    pub name: String,
    pub hub: String,
    pub instances: usize,
    /// `processed`, or `delivered` for a command that prints no markers.
    pub evidence: String,
    pub finished: bool,
    pub events: u64,
    /// From the start to its last event, or to the end if it did not finish.
    pub seconds: f64,
    pub events_per_second: f64,
    pub events_per_cpu_second: Option<f64>,
    pub mean_batch: Option<f64>,
    /// Its forwarding sends that were refused as busy.
    pub throttled: u64,
    /// From due to handled.
    pub latency_ms: Latency,
    pub backlog: u64,
    pub peak_backlog: u64,
    pub drain_seconds: Option<f64>,
    /// Events a second while there was a backlog; for a command, once its start-up was over.
    pub drain_rate: Option<f64>,
    /// The most partitions that a command drained at once, if that was never all of them.
    pub partitions_at_once: Option<usize>,
    /// How long a command took to claim its partitions, where that is left out of its drain.
    #[serde(default)]
    pub ramp_seconds: f64,
    /// Why a command's record cannot be trusted, and the checker's word on the worst that it did.
    #[serde(skip)]
    pub doubt: Option<String>,
    #[serde(skip)]
    pub advice: Vec<String>,
    pub instances_needed: Option<u64>,
    /// Where the profile has a deadline, and this processor drained a backlog to judge it by.
    pub deadline: Option<DeadlineResult>,
    /// The threads that had work to do on average, in its busiest instance, and how many it had.
    pub busy_threads: f64,
    pub threads: usize,
    /// Shares of its partitions' time.
    pub time: BTreeMap<Activity, f64>,
    #[serde(flatten)]
    pub check: Check,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct DeadlineResult {
    pub backlog: u64,
    pub within_seconds: f64,
    /// At the rate that was measured. `None` if it would never catch up with the live load.
    pub drain_seconds: Option<f64>,
    pub met: bool,
    /// Where it is missed, and each partition's waiting is or may be the limit.
    pub partitions_needed: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Check {
    /// Acknowledged, and not there when everything had been read.
    pub missing: u64,
    /// Not reached before the run's patience ran out.
    pub unread: u64,
    pub repeated: u64,
    pub reordered: u64,
    /// Handled only after a checkpoint had passed them.
    #[serde(default)]
    pub ahead: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct HubResult {
    pub name: String,
    /// Events in each.
    pub partitions: Vec<u64>,
    /// Acknowledged, and then cut by a forced failover.
    pub lost: u64,
    /// Of reading the hub back, where no processor's check covers it.
    pub check: Option<Check>,
}

impl HubResult {
    /// The fullest partition over the mean.
    pub fn skew(&self) -> Option<f64> {
        let total: f64 = self.partitions.iter().map(|events| *events as f64).sum();
        let fullest = *self.partitions.iter().max()? as f64;
        (total > 0.0).then(|| fullest * self.partitions.len() as f64 / total)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(in crate::profile) struct PartUsage {
    pub name: String,
    pub processes: usize,
    pub cpu_seconds: f64,
    pub peak_megabytes: f64,
}

/// Counts since the start.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(in crate::profile) struct Moment {
    pub seconds: f64,
    pub due: u64,
    pub acknowledged: u64,
    /// In the order of the run's processors.
    pub processors: Vec<ReaderMoment>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(in crate::profile) struct ReaderMoment {
    pub handled: u64,
    pub backlog: u64,
    /// The worst latency since the moment before.
    pub slowest_ms: f64,
}

/// Keeps a bounded number of moments, however long the run. The newest is always among them.
pub(in crate::profile) struct Timeline {
    moments: Vec<Moment>,
    step: f64,
}

impl Timeline {
    const MOST: usize = 240;

    pub fn new(first: Moment) -> Self {
        Self { moments: vec![first], step: 0.2 }
    }

    pub fn add(&mut self, mut moment: Moment) {
        if let [.., before, last] = &self.moments[..]
            && last.seconds - before.seconds < self.step
        {
            for (new, old) in moment.processors.iter_mut().zip(&last.processors) {
                new.slowest_ms = new.slowest_ms.max(old.slowest_ms);
            }
            self.moments.pop();
        }
        self.moments.push(moment);
        if self.moments.len() > Self::MOST {
            self.step *= 2.0;
            self.moments.split_off(1).into_iter().for_each(|moment| self.add(moment));
        }
    }

    pub fn moments(&self) -> &[Moment] {
        &self.moments
    }

    pub fn finish(self) -> Vec<Moment> {
        self.moments
    }
}

/// How fast a count rose before each moment but the first.
pub(super) fn rates(moments: &[Moment], count: impl Fn(&Moment) -> u64) -> Vec<(f64, f64)> {
    let rate = |pair: &[Moment]| {
        let rise = count(&pair[1]).saturating_sub(count(&pair[0])) as f64;
        (pair[1].seconds, rise / (pair[1].seconds - pair[0].seconds).max(1e-3))
    };
    moments.windows(2).map(rate).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_timeline_stays_small_and_keeps_its_ends_and_its_worst_latency() {
        let mut timeline = Timeline::new(Moment::default());
        for tick in 1..=50_000_u32 {
            let reader =
                ReaderMoment { slowest_ms: if tick == 777 { 9.0 } else { 1.0 }, ..Default::default() };
            timeline.add(Moment {
                seconds: f64::from(tick) / 10.0,
                processors: vec![reader],
                ..Moment::default()
            });
        }
        let moments = timeline.finish();
        assert!((100..=Timeline::MOST).contains(&moments.len()));
        assert_eq!((moments[0].seconds, moments[moments.len() - 1].seconds), (0.0, 5000.0));
        assert_eq!(moments[1..].iter().filter(|moment| moment.processors[0].slowest_ms == 9.0).count(), 1);
    }
}
