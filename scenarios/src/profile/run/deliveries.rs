//! What a user's application has been given, which only the emulator's journal can tell.

use hubsim_emulator::{HubInfo, JournalEvent};

use super::session::HeadStart;
use crate::application::{Misnamed, Name};
use crate::profile::ledger::{self, Numbers};
use crate::profile::worker::Histogram;
use crate::profile::worker::protocol::{Status, Tally};

pub(super) struct Deliveries {
    hub: String,
    group: String,
    partitions: Vec<Partition>,
    backlog: u64,
    /// Events a second that are due in the hub; 0 if any producer of it has no rate.
    rate: f64,
    /// The hub once nothing more is sent to it.
    end: Option<HubInfo>,
    distinct: u64,
    /// How many of those have been given a latency.
    timed: u64,
    /// When it was last seen to have opened nothing.
    idle_at: u64,
    pub head_start: HeadStart,
    latency: Histogram,
    tally: Tally,
    pub misnamed: Misnamed,
}

#[derive(Clone, Default)]
struct Partition {
    given: Numbers,
    attached: bool,
    /// The group has passed everything before this sequence number.
    reached: u64,
}

impl Deliveries {
    pub fn new(hub: &str, group: &str, partitions: usize, backlog: u64, rate: f64) -> Self {
        Self {
            hub: hub.into(),
            group: group.into(),
            partitions: vec![Partition::default(); partitions],
            backlog,
            rate,
            end: None,
            distinct: 0,
            timed: 0,
            idle_at: ledger::now(),
            head_start: HeadStart::default(),
            latency: Histogram::default(),
            tally: Tally::default(),
            misnamed: Misnamed::default(),
        }
    }

    fn partition(&mut self, hub: &str, group: Option<&str>, index: u32) -> Option<&mut Partition> {
        let ours = self.hub.eq_ignore_ascii_case(hub)
            && group.is_none_or(|group| self.group.eq_ignore_ascii_case(group));
        self.partitions.get_mut(index as usize).filter(|_| ours)
    }

    pub fn note(&mut self, event: &JournalEvent) -> Option<()> {
        match event {
            JournalEvent::Attached(reader) => {
                let subject = &reader.subject;
                let partition =
                    self.partition(subject.hub.as_ref()?, Some(subject.group.as_ref()?), subject.partition?)?;
                partition.attached = true;
                partition.reached = reader.first_sequence;
            }
            JournalEvent::Delivered { group, range, .. } => {
                let partition = self.partition(&range.hub, Some(group), range.partition)?;
                partition.attached = true;
                partition.reached = range.last + 1;
                let new = (range.first..=range.last).filter(|number| partition.given.insert(*number)).count();
                self.distinct += new as u64;
                self.tally.events += range.events;
            }
            // The numbers that were cut will be given to other events.
            JournalEvent::Failover(failover) => {
                for range in &failover.lost {
                    if let Some(partition) = self.partition(&range.hub, None, range.partition) {
                        (range.first..=range.last).for_each(|number| _ = partition.given.remove(number));
                        partition.reached = partition.reached.min(range.first);
                    }
                }
            }
            _ => {}
        }
        Some(())
    }

    /// `event` must not be another processor's doing.
    pub fn note_names(&mut self, event: &JournalEvent) {
        Name::stray_in(event, &self.hub, &self.group).into_iter().for_each(|name| self.misnamed.note(name));
    }

    pub fn finish_at(&mut self, end: HubInfo) {
        self.end = Some(end);
    }

    pub fn attached(&self) -> usize {
        self.partitions.iter().filter(|partition| partition.attached).count()
    }

    /// The journal does not say when an event was due, so the nth delivered is taken to be the nth due.
    pub fn status(&mut self, start: u64, now: u64) -> Status {
        if self.attached() == 0 {
            self.idle_at = now;
        }
        if start == 0 {
            self.head_start.events = self.tally.events;
        } else if self.backlog > 0 {
            self.head_start.micros = start.saturating_sub(self.idle_at);
        }
        let mut slowest = 0;
        if self.distinct > self.timed {
            self.tally.last_event_at = now;
            if self.timed < self.backlog {
                self.tally.backlog_end = Some((now, self.distinct));
            }
        }
        for nth in (self.timed.max(self.backlog)..self.distinct).filter(|_| self.rate > 0.0) {
            let latency = now.saturating_sub(start + ((nth - self.backlog) as f64 * 1e6 / self.rate) as u64);
            self.latency.record(latency, 1);
            slowest = slowest.max(latency);
        }
        self.timed = self.distinct;
        let done = self.end.as_ref().is_some_and(|hub| {
            let mut pairs = self.partitions.iter().zip(&hub.partitions);
            pairs.all(|(ours, end)| end.last_sequence.is_none_or(|last| ours.reached > last))
        });
        Status { events: self.distinct, ready: self.attached() == self.partitions.len(), done, slowest }
    }

    /// With how many of the events in `hub` the group was never given.
    pub fn tally(&self, hub: &HubInfo) -> (Tally, u64) {
        let pairs = self.partitions.iter().zip(&hub.partitions);
        let absent = pairs.map(|(ours, stored)| stored.events.saturating_sub(ours.given.count())).sum();
        let tally = Tally {
            latency: self.latency.samples(),
            last_event_at: self.tally.last_event_at + self.head_start.micros,
            backlog_end: self.tally.backlog_end.map(|(at, events)| (at + self.head_start.micros, events)),
            ..self.tally.clone()
        };
        (tally, absent)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_drain_is_timed_from_the_command_s_own_start_and_counts_no_repeat() {
        let delivered = json!({ "kind": "delivered", "reader": 1, "group": "g", "hub": "h", "incarnation": 1,
            "partition": 0, "segment": 0, "first": 0, "last": 9, "events": 10 });
        let hub = json!({ "name": "h", "incarnation": 1, "created_at": "2026-01-01T00:00:00Z", "retention": "1h",
            "groups": [], "partitions": [] });
        let mut deliveries = Deliveries::new("h", "g", 1, 10, 0.0);
        deliveries.status(0, 100);
        for _ in ["read", "read again"] {
            deliveries.note(&serde_json::from_value(delivered.clone()).unwrap());
        }
        deliveries.status(0, 300);
        // Only now has the slowest command attached.
        deliveries.status(1000, 1100);
        let (tally, _) = deliveries.tally(&serde_json::from_value(hub).unwrap());
        assert_eq!((tally.backlog_end, tally.events), (Some((1000 + 200, 10)), 20));
        assert_eq!((deliveries.head_start.micros, deliveries.head_start.events), (900, 20));
    }
}
