//! Ids that are unique across runs, and that can be found again in any text.

use std::collections::BTreeMap;

use hubsim_client::unstable::partition_for;

use crate::history::Span;

/// Holds the event's id, whatever its body is.
pub const ID_PROPERTY: &str = "hubsim-id";
const KEYS_TO_A_PARTITION: usize = 4;
/// Every form of an id ends with the event's number, in this many digits.
const DIGITS: usize = 10;

/// One of a run's events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EventId {
    pub partition: u32,
    /// Counts the events that were sent to that partition.
    pub ordinal: u64,
}

/// Names the events of one run.
#[derive(Clone)]
pub struct Identity {
    /// How `{{id}}`, `{{uuid}}` and `{{number}}` begin. They are random whatever the seed, so that an application
    /// that remembers what it has seen takes no event for one of an earlier run.
    prefixes: [String; 3],
    /// For each partition, keys that hash to it.
    keys: Vec<Vec<String>>,
    /// Where the events were stored, by the first of each span.
    places: BTreeMap<EventId, Span>,
}

impl Identity {
    pub fn new(partitions: u32) -> Self {
        let hex = format!("{:032x}", rand::random::<u128>());
        let prefixes = [
            format!("hs{}x", &hex[..10]),
            format!("{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[12..15], &hex[15..18], &hex[18..20]),
            // JavaScript's numbers are exact below 9e15.
            rand::random_range(100_000..900_000).to_string(),
        ];
        let mut keys = vec![Vec::new(); partitions as usize];
        let mut lacking = keys.len() * KEYS_TO_A_PARTITION;
        for key in (0_u32..).map(|number| format!("key-{number:05}")) {
            let of_partition = &mut keys[partition_for(&key, partitions as usize)];
            if of_partition.len() < KEYS_TO_A_PARTITION {
                of_partition.push(key);
                lacking -= 1;
            }
            if lacking == 0 {
                break;
            }
        }
        Self { prefixes, keys, places: BTreeMap::new() }
    }

    /// Counts the run's events, taking the partitions in turn.
    pub fn number(&self, id: EventId) -> u64 {
        id.ordinal * self.keys.len() as u64 + u64::from(id.partition)
    }

    /// As `{{id}}`, `{{uuid}}` and `{{number}}` give it.
    pub fn forms(&self, id: EventId) -> [String; 3] {
        let number = self.number(id);
        self.prefixes.each_ref().map(|prefix| format!("{prefix}{number:0DIGITS$}"))
    }

    /// Keys take turns, so that handling by key is not handling in order.
    pub fn key(&self, id: EventId) -> &str {
        &self.keys[id.partition as usize][id.ordinal as usize % KEYS_TO_A_PARTITION]
    }

    /// The event that `text` begins by naming, in any form and either case.
    pub fn parse(&self, text: &str) -> Option<EventId> {
        let digits = self.prefixes.iter().find_map(|prefix| {
            let (start, rest) = text.split_at_checked(prefix.len())?;
            rest.get(..DIGITS).filter(|digits| {
                digits.bytes().all(|byte| byte.is_ascii_digit()) && start.eq_ignore_ascii_case(prefix)
            })
        });
        let (number, partitions) = (digits?.parse::<u64>().ok()?, self.keys.len() as u64);
        Some(EventId { partition: (number % partitions) as u32, ordinal: number / partitions })
    }

    /// Every event that `text` names anywhere, as often as it does.
    pub fn find_in(&self, text: &str) -> Vec<EventId> {
        let text = text.to_ascii_lowercase();
        let starts = self.prefixes.iter().flat_map(|prefix| text.match_indices(prefix.as_str()));
        starts.filter_map(|(at, _)| self.parse(&text[at..])).collect()
    }

    /// Takes note of where an event was stored. Returns false if it is a copy, which someone else has sent.
    pub fn place(&mut self, id: EventId, event: Span) -> bool {
        if id.partition != event.track.partition || self.event(id).is_some() {
            return false;
        }
        let before = self.places.range_mut(..id).next_back();
        let follows = |first: &EventId, span: &Span| {
            first.partition == id.partition && first.ordinal + span.count() == id.ordinal
        };
        if !before.is_some_and(|(first, span)| follows(first, span) && span.absorb(event)) {
            self.places.insert(id, event);
        }
        true
    }

    pub fn id_at(&self, event: Span) -> Option<EventId> {
        let holds =
            |span: &Span| span.track == event.track && (span.start()..=span.end()).contains(&event.start());
        let (first, span) = self.places.iter().find(|(_, span)| holds(span))?;
        Some(EventId { ordinal: first.ordinal + (event.first - span.first), ..*first })
    }

    pub fn event(&self, id: EventId) -> Option<Span> {
        let (first, span) =
            self.places.range(..=id).next_back().filter(|(first, _)| first.partition == id.partition)?;
        let sequence = span.first + (id.ordinal - first.ordinal);
        span.clip(sequence, sequence + 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_names_its_event_in_this_run_and_no_other() {
        let (ours, theirs, id) = (Identity::new(3), Identity::new(3), EventId { partition: 2, ordinal: 41 });
        for form in ours.forms(id) {
            assert_eq!([ours.parse(&form), ours.parse(&form.to_uppercase())], [Some(id); 2]);
        }
        assert_eq!(theirs.parse(&ours.forms(id)[0]), None);
        let [_, uuid, number] = ours.forms(id);
        assert_eq!(Vec::from_iter(uuid.split('-').map(str::len)), [8, 4, 4, 4, 12]);
        assert!(number.parse::<u64>().unwrap() < 1 << 53);
    }

    #[test]
    fn each_key_belongs_to_its_partition() {
        let identity = Identity::new(1024);
        for id in (0..1024).flat_map(|partition| (0..4).map(move |ordinal| EventId { partition, ordinal })) {
            assert_eq!(partition_for(identity.key(id), 1024), id.partition as usize);
        }
    }
}
