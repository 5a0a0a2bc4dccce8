//! Which events were sent and which were seen. Every event carries a stamp, and the rest is sets of numbers.

use std::sync::LazyLock;
use std::time::{Instant, SystemTime};

use hubsim_client::Event;
use serde::{Deserialize, Serialize};

use super::limits::MAX_EVENTS;

const PROPERTY: &str = "hubsim-profile";

/// Microseconds since 1970, so that processes agree. It never steps within one process.
pub(super) fn now() -> u64 {
    static ANCHOR: LazyLock<(Instant, SystemTime)> = LazyLock::new(|| (Instant::now(), SystemTime::now()));
    let since_1970 = ANCHOR.1.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    (since_1970 + ANCHOR.0.elapsed()).as_micros() as u64
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Stamp {
    /// Tells this run's events from others in a shared hub.
    pub run: u32,
    pub producer: usize,
    /// Counts a producer's events. Its devices take them in turn.
    pub number: u64,
    /// When it should have been sent; 0 in a backlog.
    pub due: u64,
}

impl Stamp {
    pub fn put_on(self, event: Event) -> Event {
        event.with_property(
            PROPERTY,
            format!("{:x}.{:x}.{:x}.{:x}", self.run, self.producer, self.number, self.due),
        )
    }

    pub fn of(event: &Event) -> Option<Self> {
        let mut parts = event.property(PROPERTY)?.as_str()?.split('.');
        let mut next = || u64::from_str_radix(parts.next()?, 16).ok();
        Some(Self {
            run: next()?.try_into().ok()?,
            producer: next()?.try_into().ok()?,
            number: next().filter(|number| *number < MAX_EVENTS)?,
            due: next()?,
        })
    }
}

/// A set of small numbers, one bit each.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Numbers(Vec<u64>);

impl Numbers {
    /// Returns whether the number is new.
    pub fn insert(&mut self, number: u64) -> bool {
        let (word, bit) = ((number / 64) as usize, 1 << (number % 64));
        if word >= self.0.len() {
            self.0.resize(word + 1, 0);
        }
        let new = self.0[word] & bit == 0;
        self.0[word] |= bit;
        new
    }

    pub fn add_all(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(ours, theirs)| *ours |= theirs);
    }

    pub fn without(&self, other: &Self) -> Self {
        let theirs = other.0.iter().chain(std::iter::repeat(&0));
        Self(self.0.iter().zip(theirs).map(|(ours, theirs)| ours & !theirs).collect())
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|word| u64::from(word.count_ones())).sum()
    }
}

/// What one reader has had from one producer.
#[derive(Clone, Debug, Default)]
pub(super) struct Seen {
    pub numbers: Numbers,
    /// The newest number from each device. It is empty where order is not promised.
    newest: Vec<u64>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Arrival {
    InOrder,
    Reordered,
    Repeated,
}

impl Seen {
    pub fn new(devices: u64, ordered: bool) -> Self {
        Self { numbers: Numbers::default(), newest: vec![0; if ordered { devices as usize } else { 0 }] }
    }

    pub fn note(&mut self, number: u64) -> Arrival {
        if !self.numbers.insert(number) {
            return Arrival::Repeated;
        }
        let Some(device) = number.checked_rem(self.newest.len() as u64) else { return Arrival::InOrder };
        let newest = &mut self.newest[device as usize];
        *newest = number.max(*newest);
        if *newest == number { Arrival::InOrder } else { Arrival::Reordered }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn order_is_judged_within_a_device() {
        use Arrival::{InOrder, Reordered, Repeated};
        let arrivals = |ordered| {
            let mut seen = Seen::new(2, ordered);
            [3, 0, 2, 2, 1].map(|number| seen.note(number))
        };
        assert_eq!(arrivals(true), [InOrder, InOrder, InOrder, Repeated, Reordered]);
        assert_eq!(arrivals(false), [InOrder, InOrder, InOrder, Repeated, InOrder]);
    }

    #[test]
    fn a_repeat_does_not_make_up_for_a_missing_event() {
        let (mut sent, mut seen) = (Numbers::default(), Numbers::default());
        (0..200).for_each(|number| assert!(sent.insert(number)));
        (0..100).chain(50..130).chain(131..199).for_each(|number| _ = seen.insert(number));
        assert_eq!(sent.without(&seen).count(), 2);
    }

    #[test]
    fn a_stamp_that_would_exhaust_memory_is_not_ours() {
        let stamp = Stamp { run: 7, producer: 1, number: 99, due: now() };
        assert_eq!(Stamp::of(&stamp.put_on(Event::default())), Some(stamp));
        assert_eq!(Stamp::of(&Stamp { number: u64::MAX, ..stamp }.put_on(Event::default())), None);
    }
}
