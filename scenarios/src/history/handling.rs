//! What a group has had, by one kind of evidence: once, again, or out of order.

use std::collections::BTreeMap;

use super::{Events, Opening, Position, Span, Track};

/// The counts are always whole.
const REPLAYS_KEPT: usize = 100;

#[derive(Clone, Default)]
pub struct Handling {
    pub given: Events,
    pub repeated: Events,
    pub reordered: Events,
    /// What the group had moved past when it was removed, or left behind by an alias.
    pub passed: Events,
    /// The first repeats, each with the place among its track's openings of the link that began it.
    pub replays: Vec<(Span, Option<usize>)>,
    /// By instance, track and key.
    streams: BTreeMap<(u64, Track, u32), Stream>,
}

/// The events among which order is promised: those of one key, in one instance.
pub struct Order {
    pub instance: u64,
    pub key: u32,
    /// How many links had opened when the instance started.
    pub attaches_before: u64,
}

#[derive(Clone)]
struct Stream {
    furthest: Position,
    /// Openings before this one cannot explain a step back.
    next_opening: usize,
}

impl Handling {
    /// `openings` are those of the span's track.
    pub fn give(&mut self, span: Span, order: Option<Order>, openings: &[Opening]) {
        let had: Vec<Span> = self.given.within(span).collect();
        if let Some(order) = order {
            self.follow_order(span, &order, had.first().is_some_and(|had| had.first == span.first), openings);
        }
        for again in had.iter().flat_map(|again| self.repeated.outside(*again)) {
            let mut recent = self.replays.iter_mut().rev();
            if !recent.any(|(replay, _)| replay.absorb(again)) && self.replays.len() < REPLAYS_KEPT {
                let link = openings.iter().rposition(|opening| opening.attach.first <= again.first);
                self.replays.push((again, link));
            }
        }
        self.repeated.extend(had);
        self.given.insert(span);
    }

    fn follow_order(&mut self, span: Span, order: &Order, is_a_replay: bool, openings: &[Opening]) {
        let stream = self.streams.entry((order.instance, span.track, order.key)).or_insert_with(|| Stream {
            furthest: span.start(),
            next_opening: openings.partition_point(|opening| opening.number < order.attaches_before) + 1,
        });
        let fresh = if span.start() < stream.furthest { self.given.outside(span) } else { Vec::new() };
        if !fresh.is_empty() {
            // A link explains a step back only from an event that had been delivered when it opened.
            let explains = |opening: &Opening| {
                Some(stream.furthest) <= opening.delivered_until && opening.attach.first <= span.first
            };
            match openings.get(stream.next_opening..).unwrap_or_default().iter().position(explains) {
                Some(restart) => {
                    stream.next_opening += restart + 1;
                    stream.furthest = span.end();
                }
                None => {
                    self.reordered.extend(fresh.into_iter().filter(|late| late.start() < stream.furthest))
                }
            }
        }
        // Going back over events that it has had is a restart, with or without a new link.
        stream.furthest = if is_a_replay { span.end() } else { stream.furthest.max(span.end()) };
    }
}
