//! Holding a namespace to a tier's quotas and to its throughput units. Like faults, limits last for one run.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::hubs::HubRecord;
use super::namespace::{Namespace, State};
use crate::api::Limits;
use crate::model::refusal::Refusal;
use crate::model::sku::{HubSize, MAX_MESSAGE_BYTES, Quotas};
use crate::model::throughput::Throughput;
use crate::store::Batch;

/// A slowed reader looks again this often, in case the units have been raised or the clock moved.
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Meter {
    limits: Mutex<Limits>,
    /// Spares a namespace without units the lock.
    throttles: AtomicBool,
    throughput: Mutex<Option<Throughput>>,
}

impl Meter {
    fn with<T>(&self, work: impl FnOnce(&mut Throughput) -> T) -> Option<T> {
        self.throttles.load(Ordering::Relaxed).then(|| self.throughput.lock().as_mut().map(work)).flatten()
    }
}

fn size(hub: &HubRecord) -> HubSize {
    HubSize { partitions: hub.partitions, groups: hub.groups.len(), retention: hub.retention }
}

impl Namespace {
    pub fn limits(&self) -> Limits {
        *self.meter.limits.lock()
    }

    /// Hubs that are already over a quota stay as they are.
    pub fn set_limits(&self, limits: Limits) -> Result<(), Refusal> {
        limits.check()?;
        let state = self.state.write();
        state.require_existing()?;
        let told = self.max_message_bytes();
        *self.meter.limits.lock() = limits;
        let throughput = limits.throughput_units().map(|units| Throughput::new(units, self.now()));
        self.meter.throttles.store(throughput.is_some(), Ordering::Relaxed);
        *self.meter.throughput.lock() = throughput;
        if told != self.max_message_bytes() {
            let why = Refusal::Detached("The namespace was changed: it has another message size.".into());
            self.end_senders(&why, |_| true);
        }
        Ok(())
    }

    pub(super) fn quotas(&self) -> Option<Quotas> {
        self.limits().quotas()
    }

    pub(super) fn max_message_bytes(&self) -> usize {
        self.quotas().map_or(MAX_MESSAGE_BYTES, |quotas| quotas.message_bytes)
    }

    /// `hub` is a new hub, or what an existing one is about to become.
    pub(super) fn admit_hub(&self, state: &State, hub: &HubRecord) -> Result<(), Refusal> {
        let Some(quotas) = self.quotas() else { return Ok(()) };
        let all = || state.hubs.values().map(|other| &other.record);
        let before = all().find(|other| other.incarnation == hub.incarnation).map(size);
        let others = all().filter(|other| other.incarnation != hub.incarnation).map(|other| other.partitions);
        quotas.admit_hub(before, size(hub), &others.collect::<Vec<_>>())
    }

    /// Connections are numbered as they come, so the oldest are the ones that fit.
    pub(super) fn admit_connection(&self, id: u64) -> Result<(), Refusal> {
        self.quotas()
            .map_or(Ok(()), |quotas| quotas.admit_connection(self.callers.lock().range(..id).count()))
    }

    pub(super) fn throttles(&self) -> bool {
        self.meter.throttles.load(Ordering::Relaxed)
    }

    pub(super) fn meter_send(&self, batch: &Batch<'_>) -> Result<(), Refusal> {
        let (bytes, events) = (batch.bytes.len() as u64, batch.count.into());
        self.meter.with(|throughput| throughput.admit_send(bytes, events, self.now())).unwrap_or(Ok(()))
    }

    /// When a reader should look again, if the namespace has read more than its units allow.
    pub(super) fn reads_resume_at(&self) -> Option<Instant> {
        let wait = self.meter.with(|throughput| throughput.egress.wait(self.now()))??;
        Some(Instant::now() + wait.min(LONGEST_PAUSE))
    }

    pub(super) fn meter_read(&self, bytes: u64, events: u64) {
        self.meter.with(|throughput| throughput.egress.spend(bytes, events));
    }
}
