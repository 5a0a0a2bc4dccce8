//! How fast a user's command gets through events, from counts taken about ten times a second.

use std::collections::BTreeMap;

use crate::profile::worker::Histogram;
use crate::profile::worker::protocol::Tally;

/// A drain's first tenth fills the prefetch and warms the runtime up.
const WARM_UP: u64 = 10;

/// A command's speed once its start-up is over.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::profile) struct Steady {
    /// Events a second.
    pub rate: f64,
    /// The most partitions that were being drained at once, and how many had a backlog.
    pub partitions: (usize, usize),
}

/// One look at a command. Times are in microseconds.
#[derive(Clone, Copy, Default)]
pub(super) struct Reading {
    pub at: u64,
    /// Without repeats.
    pub events: u64,
    /// Of the partitions with a backlog, how many have had a reader, and how many of those it has finished.
    pub opened: usize,
    pub finished: usize,
}

#[derive(Default)]
pub(super) struct Gauge {
    backlog: u64,
    partitions: usize,
    /// Events a second that are due in the hub; 0 if any producer of it has no rate.
    due_rate: f64,
    last: Reading,
    /// How many events have been given a latency.
    timed: u64,
    /// Whether every partition was open before any was finished, and the first reading of the steady state.
    ran_together: bool,
    steady_from: Option<Reading>,
    /// By how many partitions were being drained: the time, and the events.
    by_width: BTreeMap<usize, (u64, u64)>,
    latency: Histogram,
    last_event_at: u64,
    backlog_end: Option<(u64, u64)>,
}

impl Gauge {
    /// `partitions` is how many hold some of the `backlog`.
    pub fn new(backlog: u64, partitions: usize, due_rate: f64) -> Self {
        Self { backlog, partitions, due_rate, ..Self::default() }
    }

    /// Nothing says when an event was due, so the nth is taken to be the nth due after `start`. Returns the worst latency.
    pub fn take(&mut self, now: Reading, start: u64) -> u64 {
        let before = std::mem::replace(&mut self.last, now);
        if now.events > before.events {
            self.last_event_at = now.at;
        }
        if before.events < self.backlog {
            self.ran_together |= now.opened == self.partitions && before.finished == 0;
            if now.events > before.events {
                self.backlog_end = Some((now.at, now.events));
            }
            if self.ran_together && now.events * WARM_UP >= self.backlog {
                self.steady_from.get_or_insert(now);
            }
            if before.events > 0 && (before.opened, before.finished) == (now.opened, now.finished) {
                let (time, events) = self.by_width.entry(now.opened - now.finished).or_default();
                (*time, *events) = (*time + now.at - before.at, *events + now.events - before.events);
            }
        }
        let mut slowest = 0;
        for nth in (self.timed.max(self.backlog)..now.events).filter(|_| self.due_rate > 0.0) {
            let latency =
                now.at.saturating_sub(start + ((nth - self.backlog) as f64 * 1e6 / self.due_rate) as u64);
            self.latency.record(latency, 1);
            slowest = slowest.max(latency);
        }
        self.timed = now.events;
        slowest
    }

    pub fn events(&self) -> u64 {
        self.last.events
    }

    /// `None` if the drain was too short to tell from its start.
    pub fn steady(&self) -> Option<Steady> {
        let (width, (time, events)) = match self.ran_together {
            // The last partitions finish alone, as they will in a longer drain, so that time counts.
            true => {
                let (from, (at, events)) =
                    self.steady_from.filter(|from| from.events * 2 <= self.backlog).zip(self.backlog_end)?;
                (self.partitions, (at - from.at, events - from.events))
            }
            false => self
                .by_width
                .iter()
                .rfind(|(width, (_, events))| **width > 0 && *events > 0)
                .map(|(width, sums)| (*width, *sums))?,
        };
        (time > 0)
            .then(|| Steady { rate: events as f64 * 1e6 / time as f64, partitions: (width, self.partitions) })
    }

    /// Its times are later by `shift`.
    pub fn tally(&self, shift: u64) -> Tally {
        Tally {
            latency: self.latency.samples(),
            last_event_at: self.last_event_at + shift,
            backlog_end: self.backlog_end.map(|(at, events)| (at + shift, events)),
            ..Tally::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Four partitions, each drained at 100 a second from when it is opened, ten seconds after the one before.
    fn drained(each: u64) -> Steady {
        let mut gauge = Gauge::new(4 * each, 4, 0.0);
        for second in 0..1000_u64 {
            let done = Vec::from_iter(
                (0..4).filter_map(|index| Some((second.checked_sub(10 * index)? * 100).min(each))),
            );
            let finished = done.iter().filter(|done| **done == each).count();
            gauge.take(
                Reading { at: second * 1_000_000, events: done.iter().sum(), opened: done.len(), finished },
                0,
            );
        }
        gauge.steady().unwrap()
    }

    #[test]
    fn the_ramp_up_is_not_taken_for_the_rate() {
        let steady = drained(50_000);
        assert!((380.0..=400.0).contains(&steady.rate) && steady.partitions == (4, 4), "{steady:?}");
    }

    #[test]
    fn partitions_that_never_ran_together_are_counted() {
        assert_eq!(drained(1500), Steady { rate: 200.0, partitions: (2, 4) });
    }
}
