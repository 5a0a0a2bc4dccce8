//! Counting the records that each event is in.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::history::{Events, Span};
use crate::workload::{Claimed, Identity};

/// A line with this many events is likely to be many records.
const MANY: usize = 10;

/// How events are known in a record.
pub enum Ids {
    Ours(Identity),
    Producers(Claimed),
}

pub struct Tally {
    ids: Arc<Ids>,
    pub found: Events,
    pub again: Events,
    pub records: u64,
    /// A short id that may have been found by chance.
    pub ambiguous: Option<String>,
    /// Whether a line that is many records may have one of them twice.
    pub hides_repeats: bool,
}

/// Each of `found` once, and whether there are many, of which some came more often than others.
fn distinct<T: Ord>(found: Vec<T>) -> (BTreeSet<T>, bool) {
    let mut times = BTreeMap::<T, u64>::new();
    found.into_iter().for_each(|it| *times.entry(it).or_default() += 1);
    let is_uneven = times.len() >= MANY && times.values().min() != times.values().max();
    (times.into_keys().collect(), is_uneven)
}

impl Tally {
    pub fn new(ids: &Arc<Ids>) -> Self {
        let (found, again) = Default::default();
        Self { ids: ids.clone(), found, again, records: 0, ambiguous: None, hides_repeats: false }
    }

    pub fn take(&mut self, record: &str) {
        let (events, is_uneven): (Vec<Span>, _) = match &*self.ids {
            Ids::Ours(identity) => {
                let (found, is_uneven) = distinct(identity.find_in(record));
                (found.into_iter().filter_map(|id| identity.event(id)).collect(), is_uneven)
            }
            Ids::Producers(claimed) => {
                let (found, is_uneven) = distinct(claimed.find(record));
                self.ambiguous = self.ambiguous.take().or_else(|| claimed.ambiguous_among(&found));
                (found.into_iter().flat_map(|index| claimed.events[index].clone()).collect(), is_uneven)
            }
        };
        self.hides_repeats |= is_uneven;
        self.records += u64::from(!record.trim().is_empty());
        self.again.extend(Vec::from_iter(events.iter().flat_map(|event| self.found.within(*event))));
        self.found.extend(events);
    }
}

/// A router sends each event to one hub, and a fan-out to several. So a hub that shares most events of a kind with
/// another is owed all of that kind. Returns those that such a hub lacks.
pub fn left_out_of_a_fan_out(hubs: &[&Events], kinds: &BTreeMap<u64, Events>) -> Events {
    let mut left_out = Events::default();
    for kind in kinds.values() {
        for (index, hub) in hubs.iter().enumerate() {
            let others = hubs.iter().enumerate().filter(|(other, _)| *other != index);
            let shared = others.map(|(_, other)| kind.common(hub).common(other).count()).max().unwrap_or(0);
            if shared * 5 >= kind.count() * 3 {
                left_out.extend(kind.minus(hub).spans());
            }
        }
    }
    left_out
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::Track;

    fn events(first: u64, last: u64) -> Events {
        [Span { track: Track::default(), segment: 0, first, last }].into_iter().collect()
    }

    #[test]
    fn each_hub_of_a_fan_out_is_owed_every_event_and_those_of_a_router_are_not() {
        let one_kind = BTreeMap::from([(0, events(0, 99))]);
        let left_out = |a, b, kinds| left_out_of_a_fan_out(&[&a, &b], kinds).count();
        assert_eq!(left_out(events(0, 99), events(0, 89), &one_kind), 10);
        assert_eq!(left_out(events(0, 79), events(80, 99), &one_kind), 0);
        // The second hub takes only the first kind.
        let two_kinds = BTreeMap::from([(0, events(0, 79)), (1, events(80, 99))]);
        assert_eq!(left_out(events(0, 99), events(0, 79), &two_kinds), 0);
    }
}
