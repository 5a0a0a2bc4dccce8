//! What a user's producer stored, and what it says that it sent. Its ids are any text, so they are found by searching.

use std::collections::{BTreeMap, BTreeSet};

use aho_corasick::AhoCorasick;

use crate::history::{Events, History, Span};

/// Of the events' text, which is kept until the ids are known.
const BYTES_LIMIT: usize = 256 << 20;
/// An id that is shorter than this may well be some other number in a record.
const DISTINCTIVE: usize = 5;

/// Whether the text at `start..end` is not part of a longer number or word.
fn stands_alone(text: &[u8], start: usize, end: usize) -> bool {
    let joins = |at: usize| match (at.checked_sub(1).map(|before| text[before]), text.get(at)) {
        (Some(a), Some(b)) => {
            a.is_ascii_digit() && b.is_ascii_digit() || a.is_ascii_alphabetic() && b.is_ascii_alphabetic()
        }
        _ => false,
    };
    !joins(start) && !joins(end)
}

#[derive(Default)]
pub struct Produced {
    /// Each with its text, and the number of the producer's start during which it was stored.
    events: Vec<(Span, String, u32)>,
    bytes: usize,
    claims: Claims,
    pub start: u32,
}

/// By id: the starts that claimed it, each with the step that it did so in, if that is known.
type Claims = BTreeMap<String, BTreeMap<u32, Option<usize>>>;

/// The producer's ids, and the events that hold each.
pub struct Claimed {
    ids: Vec<String>,
    finder: AhoCorasick,
    pub events: Vec<Vec<Span>>,
    /// Taken as sent in a step, and never stored for good.
    pub dropped: Vec<(Option<usize>, String)>,
    /// How many events have an id that several starts claimed.
    pub reused: u64,
    /// A short id that was found beside another, and so may have been found by chance.
    pub ambiguous: Option<String>,
}

impl Claimed {
    /// The indexes of the ids in `text`.
    pub fn find<T: FromIterator<usize>>(&self, text: &str) -> T {
        let found = self
            .finder
            .find_overlapping_iter(text)
            .filter(|it| stands_alone(text.as_bytes(), it.start(), it.end()));
        found.map(|it| it.pattern().as_usize()).collect()
    }

    pub fn ambiguous_among(&self, found: &BTreeSet<usize>) -> Option<String> {
        found
            .iter()
            .map(|index| &self.ids[*index])
            .find(|id| id.len() < DISTINCTIVE && found.len() > 1)
            .cloned()
    }
}

impl Produced {
    pub fn count(&self) -> u64 {
        self.events.len() as u64
    }

    pub fn is_full(&self) -> bool {
        self.bytes > BYTES_LIMIT
    }

    pub fn has_claims(&self) -> bool {
        !self.claims.is_empty()
    }

    pub fn add(&mut self, event: Span, text: String) {
        self.bytes += text.len() + size_of::<(Span, String, u32)>();
        self.events.push((event, text, self.start));
    }

    pub fn claim(&mut self, id: &str, step: Option<usize>) {
        if !id.is_empty() {
            self.bytes += id.len();
            self.claims.entry(id.into()).or_default().insert(self.start, step);
        }
    }

    /// For an id that is listed at the end, whichever start sent it.
    pub fn claim_once(&mut self, id: &str) {
        if !self.claims.contains_key(id) {
            self.claim(id, None);
        }
    }

    /// The event that a consumer's marker means: of those with this id that it was sent, the first that it has not had.
    pub fn event_with(&self, id: &str, history: &History) -> Option<Span> {
        let holds = |text: &str| {
            text.match_indices(id).any(|(at, _)| stands_alone(text.as_bytes(), at, at + id.len()))
        };
        let is_in = |events: &Events, event: &Span| events.contains(event.track, event.start());
        let named = |is_new: bool| {
            let mut sent = self.events.iter().filter(|(event, ..)| is_in(&history.delivered.given, event));
            sent.find(|(event, text, _)| is_new != is_in(&history.processed.given, event) && holds(text))
        };
        named(true).or_else(|| named(false)).filter(|_| !id.is_empty()).map(|(event, ..)| *event)
    }

    /// A logger may go on after an id, so if no whole one is found, each one's first word is tried.
    pub fn match_claims(&self, history: &History) -> Result<Claimed, String> {
        let whole = self.search(&self.claims, history)?;
        if whole.events.iter().any(|events| !events.is_empty())
            || !self.claims.keys().any(|id| id.contains(' '))
        {
            return Ok(whole);
        }
        let mut words = Claims::new();
        for (id, starts) in &self.claims {
            words
                .entry(id.split(' ').next().unwrap_or_default().trim_end_matches([',', ':']).into())
                .or_default()
                .extend(starts);
        }
        self.search(&words, history)
    }

    fn search(&self, claims: &Claims, history: &History) -> Result<Claimed, String> {
        let ids = Vec::from_iter(claims.keys().cloned());
        let finder = AhoCorasick::new(&ids)
            .map_err(|why| format!("the producer's ids cannot be searched for: {why}"))?;
        let (mut stored_in, events) = (vec![BTreeSet::new(); ids.len()], vec![Vec::new(); ids.len()]);
        let mut claimed = Claimed { ids, finder, events, dropped: Vec::new(), reused: 0, ambiguous: None };
        for (event, text, start) in &self.events {
            // What a failover cut before its sender was answered was never stored, as far as anyone could know.
            let is_stored = [&history.log, &history.acknowledged, &history.removed]
                .iter()
                .any(|it| it.contains(event.track, event.start()));
            let found: BTreeSet<usize> = claimed.find(text);
            claimed.ambiguous = claimed.ambiguous.take().or_else(|| claimed.ambiguous_among(&found));
            for index in found {
                claimed.events[index].push(*event);
                stored_in[index].extend(is_stored.then_some(*start));
            }
        }
        for (((id, starts), stored), events) in claims.iter().zip(&stored_in).zip(&claimed.events) {
            // A producer that uses its ids again at each start owes each of them each time.
            let is_reused = starts.len() > 1;
            let unmet = starts
                .iter()
                .find(|(start, _)| if is_reused { !stored.contains(start) } else { stored.is_empty() });
            claimed.dropped.extend(unmet.map(|(_, step)| (*step, id.clone())));
            claimed.reused += if is_reused { events.len() as u64 } else { 0 };
        }
        Ok(claimed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::{Fact, Track};

    /// Each start stores some events and claims some ids.
    fn dropped(starts: &[(&[&str], &[&str])]) -> Vec<String> {
        let (mut produced, mut history) = (Produced::default(), History::default());
        for (stored, claimed) in starts {
            produced.start += 1;
            for text in *stored {
                let event = Span::one(Track::default(), (0, produced.count()));
                history.record(Fact::Stored(event));
                produced.add(event, (*text).into());
            }
            claimed.iter().for_each(|id| produced.claim(id, None));
        }
        produced.match_claims(&history).unwrap().dropped.into_iter().map(|(_, id)| id).collect()
    }

    #[test]
    fn an_id_is_not_found_inside_a_longer_one() {
        assert_eq!(dropped(&[(&[r#"{"id":"order-10"}"#], &["order-1", "order-10"])]), ["order-1"]);
    }

    #[test]
    fn a_later_start_does_not_make_up_for_an_id_that_it_uses_again() {
        assert_eq!(dropped(&[(&[], &["order-1"]), (&["order-1"], &["order-1"])]), ["order-1"]);
        assert!(dropped(&[(&[], &["order-1"]), (&["order-1"], &[])]).is_empty());
    }

    #[test]
    fn a_loggers_words_after_an_id_are_not_part_of_it() {
        assert_eq!(dropped(&[(&["order-1"], &["order-1 in 3 ms", "order-2 in 4 ms"])]), ["order-2"]);
    }
}
