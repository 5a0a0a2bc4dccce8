//! Counting traffic and refusals, for the console and for Prometheus. Nothing here is stored.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use super::namespace::Namespace;
use crate::api::{HubTraffic, RecentRefusal};
use crate::model::refusal::Refusal;

const RECENT_REFUSALS: usize = 100;

/// Counted a batch at a time.
#[derive(Default)]
pub(super) struct Flow {
    batches: AtomicU64,
    events: AtomicU64,
    bytes: AtomicU64,
}

impl Flow {
    pub fn count(&self, events: u64, bytes: u64) {
        self.count_several(1, events, bytes);
    }

    pub fn count_several(&self, batches: u64, events: u64, bytes: u64) {
        self.batches.fetch_add(batches, Relaxed);
        self.events.fetch_add(events, Relaxed);
        self.bytes.fetch_add(bytes, Relaxed);
    }
}

#[derive(Default)]
pub(super) struct Refusals {
    recent: Mutex<VecDeque<RecentRefusal>>,
    by_code: Mutex<BTreeMap<&'static str, u64>>,
}

impl Refusals {
    pub fn note(&self, code: &'static str, refusal: RecentRefusal) {
        *self.by_code.lock().entry(code).or_default() += 1;
        let mut recent = self.recent.lock();
        recent.truncate(RECENT_REFUSALS - 1);
        recent.push_front(refusal);
    }

    pub fn recent(&self) -> Vec<RecentRefusal> {
        self.recent.lock().iter().cloned().collect()
    }
}

/// How far one secondary is behind on one hub.
pub struct HubLag {
    pub hub: String,
    pub region: String,
    pub events: u64,
    pub time: Duration,
}

impl Namespace {
    pub fn connections(&self) -> usize {
        self.callers.lock().len()
    }

    pub fn refusal_counts(&self) -> BTreeMap<&'static str, u64> {
        self.refusals.by_code.lock().clone()
    }

    pub fn traffic(&self) -> Vec<HubTraffic> {
        let state = self.state.read();
        let hubs = state.hubs.values().map(|hub| {
            let mut traffic = HubTraffic {
                hub: hub.record.name.clone(),
                partitions: hub.record.partitions,
                readers: 0,
                events: 0,
                bytes: 0,
                incoming_requests: hub.incoming.batches.load(Relaxed),
                incoming_events: hub.incoming.events.load(Relaxed),
                incoming_bytes: hub.incoming.bytes.load(Relaxed),
                outgoing_events: hub.outgoing.events.load(Relaxed),
                outgoing_bytes: hub.outgoing.bytes.load(Relaxed),
            };
            for partition in hub.partitions.iter().map(|partition| partition.lock()) {
                traffic.readers += partition.readers.len();
                traffic.events += partition.log.begin().events_until(&partition.log.end());
                traffic.bytes += partition.log.stored_bytes();
            }
            traffic
        });
        hubs.collect()
    }

    pub fn hub_lags(&self) -> Result<Vec<HubLag>, Refusal> {
        let (state, now, mut lags) = (self.state.read(), self.now(), Vec::new());
        for hub in state.hubs.values() {
            let logs: Vec<_> = hub.partitions.iter().collect();
            for secondary in state.geo().secondaries() {
                let lag = state.geo().lag(secondary, &logs, now)?;
                lags.push(HubLag {
                    hub: hub.record.name.clone(),
                    region: secondary.region.name.clone(),
                    events: lag.events,
                    time: now.since(lag.since.unwrap_or(now)),
                });
            }
        }
        Ok(lags)
    }
}
