//! Which event an offset or an id names. It is learned from the log before a cut can take it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use hubsim_emulator::unstable::EventIdentity;
use hubsim_emulator::{Admin, AdminError};

use super::{Events, History, Span, Track};

/// Consecutive events whose offsets are evenly spaced.
struct Stretch {
    span: Span,
    offset: u64,
    stride: u64,
}

#[derive(Default)]
struct SegmentIndex {
    stretches: Vec<Stretch>,
    /// The sequence number from which each key holds. Keys are numbered as they are met.
    keys: Vec<(u64, Option<u32>)>,
}

#[derive(Default)]
pub struct EventIndex {
    indexed: Events,
    segments: BTreeMap<(Track, u64), SegmentIndex>,
    keys: HashMap<String, u32>,
    /// Where each region's numeric offsets start.
    pub offset_bases: BTreeSet<u64>,
}

impl EventIndex {
    /// Looks up what has been stored since the last call, and shows `each` every event with its `property`, or
    /// with all of its text.
    pub async fn catch_up(
        &mut self,
        (admin, hub): (&Admin, &str),
        history: &History,
        property: Option<&str>,
        mut each: impl FnMut(Span, EventIdentity),
    ) -> Result<(), AdminError> {
        for mut unseen in Vec::from_iter(history.log.minus(&self.indexed).spans()) {
            // A life that is over cannot be listed.
            while unseen.track.life == history.life {
                let page =
                    admin.identities((hub, unseen.track.partition), unseen.first.checked_sub(1), property);
                let mut next = unseen.first;
                for found in page.await? {
                    let event = Span::one(unseen.track, (found.segment, found.sequence));
                    if (unseen.start()..=unseen.end()).contains(&event.start()) {
                        next = found.sequence + 1;
                        self.add(event, &found);
                        each(event, found);
                    }
                }
                // If none came, they have gone since the journal was read.
                let Some(rest) = unseen.clip(next, u64::MAX).filter(|_| next > unseen.first) else { break };
                unseen = rest;
            }
        }
        Ok(())
    }

    fn add(&mut self, event: Span, found: &EventIdentity) {
        self.indexed.insert(event);
        let (offset, known) = (self.within_region(&found.offset).unwrap_or_default(), self.keys.len() as u32);
        let key = found.key.as_ref().map(|key| *self.keys.entry(key.clone()).or_insert(known));
        let SegmentIndex { stretches, keys } = self.segments.entry((event.track, event.segment)).or_default();
        if keys.last().is_none_or(|(_, last)| *last != key) {
            keys.push((event.first, key));
        }
        if let Some(last) = stretches.last_mut().filter(|last| offset > last.offset) {
            let stride = if last.span.count() == 1 { offset - last.offset } else { last.stride };
            if offset == last.offset + stride * last.span.count() && last.span.absorb(event) {
                return last.stride = stride;
            }
        }
        stretches.push(Stretch { span: event, offset, stride: 1 });
    }

    /// Events that were stored, and gone before they could be looked up.
    pub fn unknown(&self, history: &History) -> Events {
        history.stored.minus(&self.indexed)
    }

    /// A global offset ends with a numeric one, and each region's numeric offsets have a start of their own.
    fn within_region(&self, offset: &str) -> Option<u64> {
        let number: u64 = offset.rsplit(':').next()?.parse().ok()?;
        Some(number - self.offset_bases.range(..=number).next_back().unwrap_or(&0))
    }

    pub fn key_of(&self, event: Span) -> Option<u32> {
        let keys = &self.segments.get(&(event.track, event.segment))?.keys;
        keys[..keys.partition_point(|(first, _)| *first <= event.first)].last()?.1
    }

    /// The event that an application means by an offset, among those that the group was sent.
    pub fn event_at(&self, partition: u32, offset: &str, history: &History) -> Option<Span> {
        let tracks = || (0..=history.life).map(|life| Track { life, partition });
        let segments = || tracks().flat_map(|track| self.segments.range((track, 0)..=(track, u64::MAX)));
        let by_offset = || {
            let number = self.within_region(offset);
            let found = segments().filter_map(move |(_, index)| index.event_at(number?));
            let is_named = |event: &Span| offset.starts_with(&format!("{}:{}:", event.segment, event.first));
            meant(found.filter(|event| !offset.contains(':') || is_named(event)), history)
        };
        // Kafka's offsets are sequence numbers.
        let by_sequence = || {
            let number: u64 = offset.parse().ok().filter(|number| *number < u64::MAX)?;
            meant(segments().map(|((track, segment), _)| Span::one(*track, (*segment, number))), history)
        };
        let mut protocols = tracks().flat_map(|track| history.openings(track)).map(|it| it.attach.is_kafka());
        match protocols.next_back()? {
            true => by_sequence().or_else(|| by_offset().filter(|_| protocols.any(|is_kafka| !is_kafka))),
            false => by_offset().or_else(|| by_sequence().filter(|_| protocols.any(|is_kafka| is_kafka))),
        }
    }
}

impl SegmentIndex {
    fn event_at(&self, offset: u64) -> Option<Span> {
        let stretch = self.stretches[..self.stretches.partition_point(|it| it.offset <= offset)].last()?;
        let beyond = offset - stretch.offset;
        let sequence = stretch.span.first.checked_add(beyond / stretch.stride)?;
        stretch
            .span
            .clip(sequence, sequence.saturating_add(1))
            .filter(|_| beyond.is_multiple_of(stretch.stride))
    }
}

/// Cuts and new lives use offsets again. The newest that was delivered is meant, unless a slow handler is still
/// working through the cut events that it had begun on.
fn meant(oldest_first: impl Iterator<Item = Span>, history: &History) -> Option<Span> {
    let is_next_of_a_cut_tail = |event: &Span| {
        let processed = history.processed.given.on(event.track).next_back();
        processed.is_some_and(|last| {
            (last.segment, last.last + 1) == event.start() && !history.log.contains(last.track, last.end())
        })
    };
    let delivered = oldest_first.filter(|event| history.delivered.given.contains(event.track, event.start()));
    delivered.reduce(|older, newer| if is_next_of_a_cut_tail(&older) { older } else { newer })
}
