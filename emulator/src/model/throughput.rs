//! Throughput units: how much may go in and come out each second.
//!
//! Azure documents the rates and not how it meters them. Here up to a second's worth can be saved, and a batch
//! passes whenever nothing is owed, so that one larger than a second's worth is not refused for ever.

use std::time::Duration;

use super::refusal::Refusal;
use super::time::Timestamp;

/// Bytes and events a second, for each unit.
const INGRESS: [i64; 2] = [1 << 20, 1000];
const EGRESS: [i64; 2] = [2 << 20, 4096];

/// One direction of one namespace.
pub struct Allowance {
    rates: [i64; 2],
    /// In thousandths, so that a millisecond adds a whole number. Negative while something is owed.
    saved: [i64; 2],
    at: Timestamp,
}

impl Allowance {
    fn new(per_unit: [i64; 2], units: u32, now: Timestamp) -> Self {
        let rates = per_unit.map(|rate| rate * i64::from(units));
        Self { rates, saved: rates.map(|rate| rate * 1000), at: now }
    }

    /// How long until something may pass, unless it may now.
    pub fn wait(&mut self, now: Timestamp) -> Option<Duration> {
        let millis = std::mem::replace(&mut self.at, now).0;
        let millis = now.0.saturating_sub(millis).max(0);
        let mut wait = None;
        for (saved, rate) in self.saved.iter_mut().zip(self.rates) {
            *saved = saved.saturating_add(rate.saturating_mul(millis)).min(rate * 1000);
            wait = wait.max((*saved <= 0).then(|| Duration::from_millis((1 - *saved / rate) as u64)));
        }
        wait
    }

    pub fn spend(&mut self, bytes: u64, events: u64) {
        for (saved, amount) in self.saved.iter_mut().zip([bytes, events]) {
            *saved = saved.saturating_sub_unsigned(amount.saturating_mul(1000));
        }
    }
}

pub struct Throughput {
    units: u32,
    ingress: Allowance,
    pub egress: Allowance,
}

impl Throughput {
    pub fn new(units: u32, now: Timestamp) -> Self {
        Self {
            units,
            ingress: Allowance::new(INGRESS, units, now),
            egress: Allowance::new(EGRESS, units, now),
        }
    }

    /// A refused send costs nothing.
    pub fn admit_send(&mut self, bytes: u64, events: u64, now: Timestamp) -> Result<(), Refusal> {
        let Some(wait) = self.ingress.wait(now) else {
            self.ingress.spend(bytes, events);
            return Ok(());
        };
        let (units, seconds) = (self.units, u32::try_from(wait.as_secs() + 1).unwrap_or(u32::MAX));
        Err(Refusal::Busy {
            // Azure asks for 4 seconds however little is owed.
            wait_seconds: seconds.max(4),
            why: format!("The namespace's throughput units allow {units} MB or {units}000 events a second."),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of the sends get in when one is tried every millisecond for ten seconds.
    fn admitted(units: u32, bytes: u64, events: u64) -> usize {
        let mut throughput = Throughput::new(units, Timestamp(0));
        (0..10_000).filter(|now| throughput.admit_send(bytes, events, Timestamp(*now)).is_ok()).count()
    }

    #[test]
    fn whichever_rate_is_reached_first_holds_sends_back() {
        // Ten seconds, and the one that was saved.
        assert_eq!(admitted(1, 100, 100), 110);
        assert_eq!(admitted(1, 1 << 17, 1), 88);
        assert_eq!(admitted(3, 100, 100), 330);
        assert_eq!(admitted(1, 1000, 1), 10_000);
    }

    #[test]
    fn a_batch_of_more_than_a_second_passes_and_is_paid_off() {
        let mut throughput = Throughput::new(1, Timestamp(0));
        assert_eq!(throughput.admit_send(1, 10_000, Timestamp(0)), Ok(()));
        assert!(matches!(
            throughput.admit_send(1, 1, Timestamp(0)),
            Err(Refusal::Busy { wait_seconds: 10, .. })
        ));
        assert!(throughput.admit_send(1, 1, Timestamp(9000)).is_err());
        assert_eq!(throughput.admit_send(1, 1, Timestamp(9001)), Ok(()));
    }

    #[test]
    fn a_reader_waits_exactly_as_long_as_it_is_told() {
        let mut egress = Throughput::new(1, Timestamp(0)).egress;
        egress.spend(0, 3 * 4096);
        assert_eq!(egress.wait(Timestamp(0)), Some(Duration::from_millis(2001)));
        assert_eq!(egress.wait(Timestamp(2001)), None);
    }
}
