//! Holding a namespace to a tier's quotas and to its throughput units.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::api::Limits;
use crate::broker::clock::Clock;
use crate::model::refusal::Refusal;
use crate::model::sku::{MAX_MESSAGE_BYTES, Quotas};
use crate::model::throughput::Throughput;
use crate::store::Batch;

/// A slowed reader looks again this often, in case the units have been raised or the clock moved.
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

pub struct Limiter {
    clock: Arc<Clock>,
    limits: Mutex<Limits>,
    /// Spares a namespace without units the lock.
    throttles: AtomicBool,
    throughput: Mutex<Option<Throughput>>,
}

impl Limiter {
    pub fn new(clock: Arc<Clock>) -> Self {
        Self {
            clock,
            limits: Mutex::default(),
            throttles: AtomicBool::new(false),
            throughput: Mutex::default(),
        }
    }

    fn with<T>(&self, work: impl FnOnce(&mut Throughput) -> T) -> Option<T> {
        self.throttles().then(|| self.throughput.lock().as_mut().map(work)).flatten()
    }

    pub fn get(&self) -> Limits {
        *self.limits.lock()
    }

    pub fn set(&self, limits: Limits) {
        *self.limits.lock() = limits;
        let throughput = limits.throughput_units().map(|units| Throughput::new(units, self.clock.now()));
        self.throttles.store(throughput.is_some(), Ordering::Relaxed);
        *self.throughput.lock() = throughput;
    }

    pub fn quotas(&self) -> Option<Quotas> {
        self.get().quotas()
    }

    pub fn max_message_bytes(&self) -> usize {
        self.quotas().map_or(MAX_MESSAGE_BYTES, |quotas| quotas.message_bytes)
    }

    pub fn throttles(&self) -> bool {
        self.throttles.load(Ordering::Relaxed)
    }

    pub fn admit_send(&self, batch: &Batch<'_>) -> Result<(), Refusal> {
        let (bytes, events) = (batch.bytes.len() as u64, batch.count.into());
        self.with(|throughput| throughput.admit_send(bytes, events, self.clock.now())).unwrap_or(Ok(()))
    }

    /// When a reader should look again, if the namespace has read more than its units allow.
    pub fn reads_resume_at(&self) -> Option<Instant> {
        let wait = self.with(|throughput| throughput.egress.wait(self.clock.now()))??;
        Some(Instant::now() + wait.min(LONGEST_PAUSE))
    }

    pub fn count_read(&self, bytes: u64, events: u64) {
        self.with(|throughput| throughput.egress.spend(bytes, events));
    }
}
