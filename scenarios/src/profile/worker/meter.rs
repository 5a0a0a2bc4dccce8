//! What a part has done so far.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use parking_lot::{Mutex, MutexGuard};

use super::Failure;
use super::protocol::{Samples, Status, Tally};
use crate::profile::ledger::Seen;

/// Microseconds, to three figures.
#[derive(Clone, Debug)]
pub(in crate::profile) struct Histogram(hdrhistogram::Histogram<u64>);

impl Default for Histogram {
    fn default() -> Self {
        Self(hdrhistogram::Histogram::new(3).expect("three figures is a valid precision"))
    }
}

impl Histogram {
    pub fn of<'a>(parts: impl IntoIterator<Item = &'a Samples>) -> Self {
        let mut all = Self::default();
        parts.into_iter().flatten().for_each(|(value, count)| all.record(*value, *count));
        all
    }

    pub fn record(&mut self, micros: u64, count: u64) {
        // It grows to fit, and fails only for times of many thousand years.
        let _ = self.0.record_n(micros, count);
    }

    pub fn samples(&self) -> Samples {
        self.0.iter_recorded().map(|step| (step.value_iterated_to(), step.count_at_value())).collect()
    }

    pub fn millis_at(&self, percentile: f64) -> Option<f64> {
        (!self.0.is_empty()).then(|| self.0.value_at_percentile(percentile) as f64 / 1e3)
    }
}

#[derive(Default)]
pub(super) struct Meter(Mutex<Readings>);

#[derive(Default)]
pub(super) struct Readings {
    pub status: Status,
    /// Without its numbers and samples, which are in the fields below.
    pub tally: Tally,
    pub seen: BTreeMap<usize, Seen>,
    pub send_delay: Histogram,
    pub own_delay: Histogram,
    latency: Histogram,
    failure: Option<String>,
}

impl Readings {
    pub fn latency(&mut self, micros: u64) {
        self.latency.record(micros, 1);
        self.status.slowest = self.status.slowest.max(micros);
    }
}

impl Meter {
    pub fn lock(&self) -> MutexGuard<'_, Readings> {
        self.0.lock()
    }

    /// Runs the part's work, and notes how it ended.
    pub async fn watch(self: Arc<Self>, work: impl Future<Output = Result<(), Failure>>) {
        let outcome =
            AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|_| Err("it panicked".into()));
        let mut readings = self.lock();
        readings.status.done = outcome.is_ok();
        readings.failure = outcome.err().map(|failure| failure.to_string());
    }

    pub fn status(&self) -> Result<Status, String> {
        let mut readings = self.lock();
        let status = Status { slowest: std::mem::take(&mut readings.status.slowest), ..readings.status };
        readings.failure.clone().map_or(Ok(status), Err)
    }

    pub fn tally(&self) -> Tally {
        let readings = self.lock();
        Tally {
            numbers: readings.seen.iter().map(|(producer, seen)| (*producer, seen.numbers.clone())).collect(),
            latency: readings.latency.samples(),
            send_delay: readings.send_delay.samples(),
            own_delay: readings.own_delay.samples(),
            ..readings.tally.clone()
        }
    }
}
