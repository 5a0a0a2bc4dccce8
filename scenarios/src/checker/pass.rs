//! One pass over the history, and the set arithmetic that follows it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::causes::{self, Explanation, Opening, Setting};
use super::{
    Anomaly, AnomalyKind, Attach, Checkpoint, Counts, Cutter, Events, Evidence, Fact, Findings, LagSample,
    Position, Span, Track, Trouble,
};

/// Of each kind. The counts are always whole.
const LISTED: usize = 100;

/// Counts each fate, and explains the first anomalies of each kind.
pub fn check(history: &[Fact], evidence: Evidence) -> Findings {
    let mut pass = Pass::default();
    for (index, fact) in history.iter().enumerate() {
        pass.take(index, fact, evidence);
    }
    pass.conclude()
}

#[derive(Default)]
struct Pass<'a> {
    acknowledged: Events,
    stored: Events,
    log: Events,
    removed: Events,
    /// What the group had moved past when it was removed, or left behind by an alias.
    passed: Events,
    cuts: Vec<(Span, &'a Cutter)>,
    /// Whatever the evidence.
    delivered: Events,
    given: Events,
    repeated: Events,
    reordered: Events,
    /// The first repeats, each with the place among its track's openings of the link that began it.
    replays: Vec<(Span, Option<usize>)>,
    tracks: BTreeMap<Track, TrackState<'a>>,
    /// By reader or by instance, as the evidence goes.
    streams: BTreeMap<(u64, Track), Stream>,
    started: BTreeMap<u64, usize>,
    checkpoints: BTreeMap<u32, &'a Checkpoint>,
    read_partitions: BTreeSet<u32>,
    life: u32,
    by_alias: bool,
    promoted: bool,
    lag: Vec<LagSample>,
}

#[derive(Default)]
struct TrackState<'a> {
    openings: Vec<(Opened, Opening<'a>)>,
    /// The numbers at which the group's first and latest links started, moved back by any cut since.
    first_position: Option<u64>,
    latest_position: u64,
    /// Since the latest link opened.
    trouble: Option<&'a Trouble>,
    cut: Option<Span>,
}

/// When a link opened.
struct Opened {
    /// In the history.
    index: usize,
    /// The last event that had been delivered.
    end: Option<Position>,
}

struct Stream {
    furthest: Position,
    /// Openings before this one cannot explain a step back.
    next_opening: usize,
}

impl<'a> Pass<'a> {
    fn take(&mut self, index: usize, fact: &'a Fact, evidence: Evidence) {
        match fact {
            Fact::Stored(span) => {
                self.stored.insert(*span);
                self.log.insert(*span);
            }
            Fact::Acknowledged(span) => self.acknowledged.insert(*span),
            Fact::Removed(span) => self.remove(*span),
            Fact::Cut(span, cutter) => self.cut(*span, cutter),
            Fact::Promoted => self.promoted = true,
            Fact::Reborn { life, by_alias } => (self.life, self.by_alias) = (*life, *by_alias),
            Fact::Started { instance } => self.started.extend([(*instance, index)]),
            Fact::Attached(attach) => self.attach(index, attach),
            Fact::Trouble(trouble) => self.tracks.entry(trouble.track).or_default().trouble = Some(trouble),
            Fact::Delivered { reader, span } => {
                self.delivered.insert(*span);
                if evidence == Evidence::Delivered {
                    self.give(*reader, None, *span);
                }
            }
            Fact::Processed { instance, span } if evidence == Evidence::Processed => {
                self.give(*instance, Some(self.started.get(instance).copied().unwrap_or(0)), *span);
            }
            Fact::Processed { .. } => {}
            Fact::Checkpoint(checkpoint) => {
                self.checkpoints.extend([(checkpoint.track.partition, &**checkpoint)])
            }
            Fact::LagSample { step } => self.sample_lag(*step),
            Fact::Audited(found) => self.log = found.iter().copied().collect(),
        }
    }

    fn remove(&mut self, span: Span) {
        self.note_passed(span);
        self.removed.insert(span);
        self.log.remove(span);
    }

    fn note_passed(&mut self, leaving: Span) {
        let Range { start, end } = self.covered(leaving.track);
        self.log
            .within(leaving)
            .filter_map(|held| held.clip(start, end))
            .for_each(|held| self.passed.insert(held));
    }

    /// The numbers from the group's first position to the furthest that it has reached in the log.
    fn covered(&self, track: Track) -> Range<u64> {
        let state = self.tracks.get(&track);
        let first = state.and_then(|state| state.first_position).unwrap_or(0);
        let furthest = self.given.on(track).rev().find_map(|given| self.log.within(given).last());
        let reached =
            furthest.map_or(0, |last| last.last + 1).max(state.map_or(0, |state| state.latest_position));
        first..reached.max(first)
    }

    fn cut(&mut self, span: Span, cutter: &'a Cutter) {
        // A library may rightly drop what it holds of a tail that a promotion cuts.
        if matches!(cutter, Cutter::Alias) {
            self.note_passed(span);
        }
        self.log.remove(span);
        self.cuts.push((span, cutter));
        let track = self.tracks.entry(span.track).or_default();
        track.first_position = track.first_position.map(|first| first.min(span.first));
        track.latest_position = track.latest_position.min(span.first);
        track.cut = Some(span);
    }

    fn setting(&self, track: Track) -> Setting<'a> {
        let state = self.tracks.get(&track);
        let checkpoint = self.checkpoints.get(&track.partition).copied();
        Setting {
            checkpoint,
            trouble: state.and_then(|state| state.trouble),
            cut: state.and_then(|state| state.cut),
            promoted: self.promoted,
            reborn_by_alias: checkpoint.filter(|old| old.track.life < track.life).map(|_| self.by_alias),
        }
    }

    fn attach(&mut self, index: usize, attach: &'a Attach) {
        let opening = Opening { attach, setting: self.setting(attach.track) };
        // A group that read the partition in an earlier life is owed the whole of this one.
        let is_new = self.read_partitions.insert(attach.track.partition);
        let end = self.delivered.on(attach.track).next_back().map(Span::end);
        let track = self.tracks.entry(attach.track).or_default();
        track.first_position.get_or_insert(if is_new { attach.first } else { 0 });
        track.latest_position = attach.first;
        track.trouble = None;
        track.openings.push((Opened { index, end }, opening));
    }

    /// `started` is where an instance began in the history. A link has none, since it never restarts.
    fn give(&mut self, stream: u64, started: Option<usize>, span: Span) {
        let openings = &self.tracks.entry(span.track).or_default().openings;
        let stream = self.streams.entry((stream, span.track)).or_insert_with(|| Stream {
            furthest: span.start(),
            next_opening: started
                .map_or(usize::MAX, |at| openings.partition_point(|(opened, _)| opened.index < at) + 1),
        });
        let fresh = if span.start() < stream.furthest { self.given.outside(span) } else { Vec::new() };
        if !fresh.is_empty() {
            let later = openings.get(stream.next_opening..).unwrap_or_default();
            // A link explains a step back only from an event that had been delivered when it opened.
            let explains = |(opened, opening): &(Opened, Opening<'_>)| {
                Some(stream.furthest) <= opened.end && opening.attach.first <= span.first
            };
            match later.iter().position(explains) {
                Some(restart) => {
                    stream.next_opening += restart + 1;
                    stream.furthest = span.end();
                }
                None => {
                    let late = fresh.iter().filter(|late| late.start() < stream.furthest);
                    late.for_each(|late| self.reordered.insert(*late));
                }
            }
        }
        // Going back over events that it has had is a restart, with or without a new link.
        let had: Vec<Span> = self.given.within(span).collect();
        let went_back = had.first().is_some_and(|had| had.first == span.first);
        stream.furthest = if went_back { span.end() } else { stream.furthest.max(span.end()) };

        for again in had.iter().flat_map(|again| self.repeated.outside(*again)) {
            let mut recent = self.replays.iter_mut().rev();
            if !recent.any(|(replay, _)| replay.absorb(again)) && self.replays.len() < LISTED {
                let link = openings.iter().rposition(|(_, opening)| opening.attach.first <= again.first);
                self.replays.push((again, link));
            }
        }
        had.into_iter().for_each(|again| self.repeated.insert(again));
        self.given.insert(span);
    }

    fn sample_lag(&mut self, step: usize) {
        for (&partition, checkpoint) in &self.checkpoints {
            let track = Track { life: self.life, partition };
            let Some((sequence, last)) = checkpoint.sequence.zip(self.log.on(track).next_back()) else {
                continue;
            };
            let waiting = |span: Span| match (span.track.life, span.segment) {
                same if same == (checkpoint.track.life, checkpoint.segment) => {
                    span.clip(sequence + 1, u64::MAX)
                }
                other => (other > (checkpoint.track.life, checkpoint.segment)).then_some(span),
            };
            let backlog = self.log.on(track).filter_map(waiting).map(Span::count).sum();
            let lag = last.last as i64 - sequence as i64;
            self.lag.push(LagSample { step, partition, lag, backlog, misleading: lag <= 0 && backlog > 0 });
        }
    }

    /// Splits what the group never got into what it has passed, and what it has not reached.
    fn unread(&self) -> (Events, Events, BTreeSet<u32>) {
        let (mut skipped, mut stalled) = (self.passed.minus(&self.given), Events::default());
        let (mut unobserved, mut covered) = (BTreeSet::new(), BTreeMap::new());
        for span in self.log.minus(&self.given).spans() {
            if !self.read_partitions.contains(&span.track.partition) {
                unobserved.insert(span.track.partition);
                continue;
            }
            let Range { start, end } = *covered.entry(span.track).or_insert_with(|| self.covered(span.track));
            span.clip(start, end).into_iter().for_each(|span| skipped.insert(span));
            span.clip(end, u64::MAX).into_iter().for_each(|span| stalled.insert(span));
        }
        (skipped, stalled, unobserved)
    }

    fn openings(&self, track: Track) -> impl DoubleEndedIterator<Item = &Opening<'a>> {
        self.tracks.get(&track).into_iter().flat_map(|state| &state.openings).map(|(_, opening)| opening)
    }

    fn cutter_of(&self, span: Span) -> Option<&Cutter> {
        let covers =
            |cut: &Span| cut.track == span.track && (cut.start()..=cut.end()).contains(&span.start());
        self.cuts.iter().find(|(cut, _)| covers(cut)).map(|(_, cutter)| *cutter)
    }

    /// The first link that started just after `span`, or else the first that started anywhere beyond it.
    fn jump_over(&self, span: Span) -> Option<&Opening<'a>> {
        let since = || self.openings(span.track).filter(|opening| opening.attach.segment >= span.segment);
        let exact = since().find(|opening| opening.attach.first == span.last + 1);
        // If a link started before the span and never beyond it by so little, the library was given it.
        let was_offered = since().any(|opening| opening.attach.first <= span.first);
        let next = Span::one(span.track, (span.segment, span.last + 1));
        let runs_to_segment_end =
            [&self.log, &self.removed].iter().all(|held| held.within(next).count() == 0)
                && !matches!(self.cutter_of(next), Some(Cutter::Alias));
        exact.or_else(|| {
            since()
                .find(|opening| opening.attach.first > span.last)
                .filter(|_| runs_to_segment_end || !was_offered)
        })
    }

    fn conclude(self) -> Findings {
        let lost = self.acknowledged.minus(&self.log).minus(&self.removed);
        let phantom = self.given.common(&self.stored).minus(&self.log).minus(&self.removed);
        let excusable = self.cuts.iter().filter(|(_, cutter)| !matches!(cutter, Cutter::Planned { .. }));
        let excused: Events = excusable.map(|(span, _)| *span).collect();
        let beyond_cut = lost.minus(&excused);
        let (skipped, stalled, unobserved) = self.unread();

        let mut anomalies = Vec::new();
        let mut list = |kind, events: &Events, explain: &dyn Fn(Span) -> Explanation| {
            anomalies.extend(events.spans().take(LISTED).map(|span| anomaly(kind, span, explain(span))));
        };
        list(AnomalyKind::Skipped, &skipped, &|span| causes::skipped(self.jump_over(span)));
        list(AnomalyKind::Stalled, &stalled, &|span| causes::stalled(&self.setting(span.track)));
        list(AnomalyKind::Reordered, &self.reordered, &|_| causes::reordered());
        for part in [&beyond_cut, &lost.common(&excused)] {
            list(AnomalyKind::Lost, part, &|span| causes::lost(self.cutter_of(span)));
        }
        list(AnomalyKind::Phantom, &phantom, &|span| causes::phantom(self.cutter_of(span)));
        for (span, link) in &self.replays {
            let opening =
                link.filter(|link| *link > 0).map(|link| &self.tracks[&span.track].openings[link].1);
            anomalies.push(anomaly(AnomalyKind::Repeated, *span, causes::repeated(opening)));
        }
        anomalies.sort_by_key(|found| (found.kind, found.life, found.partition, found.segment, found.first));

        let counts = Counts {
            acknowledged: self.acknowledged.count(),
            lost: lost.count(),
            skipped: skipped.count(),
            repeated: self.repeated.count(),
            phantom: phantom.count(),
            reordered: self.reordered.count(),
            stalled: stalled.count(),
        };
        let unobserved = unobserved.into_iter().collect();
        Findings { counts, lost_beyond_cut: beyond_cut.count(), anomalies, lag: self.lag, unobserved }
    }
}

fn anomaly(kind: AnomalyKind, span: Span, (cause, advice): Explanation) -> Anomaly {
    let Span { track: Track { life, partition }, segment, first, last } = span;
    Anomaly {
        kind,
        life,
        partition,
        segment,
        first,
        last,
        events: span.count(),
        cause,
        advice: advice.into(),
    }
}
