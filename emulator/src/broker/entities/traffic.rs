//! Counting what goes through a hub, for the console and for Prometheus. Nothing here is stored.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::Hub;
use crate::api::HubTraffic;

#[derive(Default)]
pub struct Traffic {
    /// Counts sends that named neither a key nor a partition.
    turn: AtomicU32,
    sends: AtomicU64,
    incoming: [AtomicU64; 2],
    outgoing: [AtomicU64; 2],
}

impl Traffic {
    pub fn next_turn(&self) -> u32 {
        self.turn.fetch_add(1, Relaxed)
    }

    pub fn count_in(&self, sends: u64, events: u64, bytes: u64) {
        self.sends.fetch_add(sends, Relaxed);
        self.incoming[0].fetch_add(events, Relaxed);
        self.incoming[1].fetch_add(bytes, Relaxed);
    }

    pub fn count_out(&self, events: u64, bytes: u64) {
        self.outgoing[0].fetch_add(events, Relaxed);
        self.outgoing[1].fetch_add(bytes, Relaxed);
    }
}

impl Hub {
    pub fn describe_traffic(&self) -> HubTraffic {
        let Traffic { sends, incoming, outgoing, .. } = &*self.traffic;
        let mut traffic = HubTraffic {
            hub: self.record.name.clone(),
            partitions: self.record.partitions,
            readers: 0,
            events: 0,
            bytes: 0,
            incoming_requests: sends.load(Relaxed),
            incoming_events: incoming[0].load(Relaxed),
            incoming_bytes: incoming[1].load(Relaxed),
            outgoing_events: outgoing[0].load(Relaxed),
            outgoing_bytes: outgoing[1].load(Relaxed),
        };
        for partition in self.partitions.iter().map(|partition| partition.lock()) {
            traffic.readers += partition.readers.len();
            traffic.events += partition.log.events_after(&partition.log.begin());
            traffic.bytes += partition.log.stored_bytes();
        }
        traffic
    }
}
