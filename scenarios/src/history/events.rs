//! Sets of events, held as ranges, so that their size follows the number of gaps and not of events.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ops::Bound::{Included, Unbounded};

/// One partition in one life of the hub. A life ends when the hub is recreated or an alias moves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Track {
    pub life: u32,
    pub partition: u32,
}

/// A segment and a sequence number. Within a track, the order of positions is the order of writing.
pub type Position = (u64, u64);

/// One or more consecutive events of one segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub track: Track,
    pub segment: u64,
    pub first: u64,
    pub last: u64,
}

impl Span {
    pub fn one(track: Track, (segment, sequence): Position) -> Self {
        Self { track, segment, first: sequence, last: sequence }
    }

    pub fn count(self) -> u64 {
        self.last - self.first + 1
    }

    pub fn start(self) -> Position {
        (self.segment, self.first)
    }

    pub fn end(self) -> Position {
        (self.segment, self.last)
    }

    /// The part that is numbered `from` or more, and less than `until`.
    pub fn clip(self, from: u64, until: u64) -> Option<Self> {
        let (first, last) = (self.first.max(from), self.last.min(until.checked_sub(1)?));
        (first <= last).then_some(Self { first, last, ..self })
    }

    /// The part that comes after `from`, and not after `until`.
    pub fn between(self, from: Option<Position>, until: Position) -> Option<Self> {
        let edge = |(segment, sequence): Position| match segment.cmp(&self.segment) {
            Ordering::Less => 0,
            Ordering::Equal => sequence.saturating_add(1),
            Ordering::Greater => u64::MAX,
        };
        self.clip(from.map_or(0, edge), edge(until))
    }

    /// Takes in `next` if it follows on directly.
    pub fn absorb(&mut self, next: Self) -> bool {
        let follows = (self.track, self.segment, self.last + 1) == (next.track, next.segment, next.first);
        if follows {
            self.last = next.last;
        }
        follows
    }
}

/// The last number of each span of one segment, by its first.
type Stretch = BTreeMap<u64, u64>;

/// Spans that neither overlap nor touch, by their track and segment.
///
/// Events mostly come in order, so whatever concerns a segment's last span is done without a search. That keeps
/// the time for an event the same however many gaps came before it.
#[derive(Clone, Debug, Default)]
pub struct Events(BTreeMap<(Track, u64), Stretch>);

fn spans_of(
    (&(track, segment), stretch): (&(Track, u64), &Stretch),
) -> impl DoubleEndedIterator<Item = Span> {
    stretch.iter().map(move |(&first, &last)| Span { track, segment, first, last })
}

/// Whole spans that overlap `span`, last first.
fn touching(stretch: &Stretch, span: Span) -> impl Iterator<Item = Span> {
    let is_at_the_end = stretch.last_key_value().is_none_or(|(first, _)| *first <= span.last);
    let candidates = stretch.range((Unbounded, if is_at_the_end { Unbounded } else { Included(span.last) }));
    let candidates = candidates.rev().map(move |(&first, &last)| Span { first, last, ..span });
    candidates.take_while(move |old| old.last >= span.first)
}

impl Events {
    pub fn insert(&mut self, mut span: Span) {
        let stretch = self.0.entry((span.track, span.segment)).or_default();
        if let Some(mut end) = stretch.last_entry()
            && (*end.key()..=end.get() + 1).contains(&span.first)
        {
            end.insert(span.last.max(*end.get()));
            return;
        }
        let widened = Span { first: span.first.saturating_sub(1), last: span.last + 1, ..span };
        for old in Vec::from_iter(touching(stretch, widened)) {
            stretch.remove(&old.first);
            (span.first, span.last) = (span.first.min(old.first), span.last.max(old.last));
        }
        stretch.insert(span.first, span.last);
    }

    pub fn remove(&mut self, span: Span) {
        let Some(stretch) = self.0.get_mut(&(span.track, span.segment)) else { return };
        for old in Vec::from_iter(touching(stretch, span)) {
            stretch.remove(&old.first);
            let rests = [old.clip(0, span.first), old.clip(span.last + 1, u64::MAX)].into_iter().flatten();
            stretch.extend(rests.map(|rest| (rest.first, rest.last)));
        }
    }

    /// The parts of `span` that are in the set, in order.
    pub fn within(&self, span: Span) -> impl Iterator<Item = Span> + use<> {
        let stretch = self.0.get(&(span.track, span.segment));
        let whole = stretch.map_or(Vec::new(), |stretch| touching(stretch, span).collect());
        whole.into_iter().rev().filter_map(move |old| old.clip(span.first, span.last + 1))
    }

    pub fn contains(&self, track: Track, position: Position) -> bool {
        self.within(Span::one(track, position)).next().is_some()
    }

    /// The parts of `span` that are not in the set, in order.
    pub fn outside(&self, span: Span) -> Vec<Span> {
        let (mut gaps, mut from) = (Vec::new(), span.first);
        for held in self.within(span) {
            gaps.extend(span.clip(from, held.first));
            from = held.last + 1;
        }
        gaps.extend(span.clip(from, u64::MAX));
        gaps
    }

    pub fn minus(&self, other: &Self) -> Self {
        self.spans().flat_map(|span| other.outside(span)).collect()
    }

    pub fn common(&self, other: &Self) -> Self {
        self.spans().flat_map(|span| other.within(span)).collect()
    }

    pub fn spans(&self) -> impl Iterator<Item = Span> {
        self.0.iter().flat_map(spans_of)
    }

    pub fn on(&self, track: Track) -> impl DoubleEndedIterator<Item = Span> {
        self.0.range((track, 0)..=(track, u64::MAX)).flat_map(spans_of)
    }

    pub fn is_empty(&self) -> bool {
        self.spans().next().is_none()
    }

    pub fn count(&self) -> u64 {
        self.spans().map(Span::count).sum()
    }
}

impl FromIterator<Span> for Events {
    fn from_iter<T: IntoIterator<Item = Span>>(spans: T) -> Self {
        let mut events = Self::default();
        events.extend(spans);
        events
    }
}

impl Extend<Span> for Events {
    fn extend<T: IntoIterator<Item = Span>>(&mut self, spans: T) {
        spans.into_iter().for_each(|span| self.insert(span));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn each(spans: impl IntoIterator<Item = Span>) -> BTreeSet<Position> {
        spans.into_iter().flat_map(|span| (span.first..=span.last).map(move |n| (span.segment, n))).collect()
    }

    #[test]
    fn ranges_agree_with_a_set_of_single_events() {
        let mut rng = StdRng::seed_from_u64(1);
        let (mut events, mut model) = (Events::default(), BTreeSet::new());
        for _ in 0..3000 {
            let (segment, first) = (rng.random_range(0..2), rng.random_range(0..60));
            let span = Span { track: Track::default(), segment, first, last: first + rng.random_range(0..8) };
            assert_eq!(each(events.within(span)), &each([span]) & &model);
            assert_eq!(each(events.outside(span)), &each([span]) - &model);
            if rng.random() {
                events.insert(span);
                model.extend(each([span]));
            } else {
                events.remove(span);
                model = &model - &each([span]);
            }
            assert_eq!((each(events.spans()), events.count()), (model.clone(), model.len() as u64));
            let neighbours = events.spans().zip(events.spans().skip(1));
            neighbours.for_each(|(mut one, next)| assert!(!one.absorb(next), "{one:?} was left in two"));
        }
    }
}
