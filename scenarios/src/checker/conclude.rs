//! The set arithmetic that turns a history into counts and anomalies.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::causes::{self, Explanation};
use super::{Anomaly, AnomalyKind, Counts, Evidence, Findings};
use crate::history::{Cutter, Destination, Events, Handling, History, Opening, Span, Track};

/// Of each kind. The counts are always whole.
const LISTED: usize = 100;

/// Counts each fate, and explains the first anomalies of each kind.
///
/// With [`Evidence::Delivered`] only the journal counts. Otherwise markers do, for each application that is held
/// to them.
pub fn check(history: &History, evidence: Evidence) -> Findings {
    let by_markers = evidence > Evidence::Delivered;
    let handling = if by_markers { history.handling() } else { history.delivered.clone() };
    let ours = |events: &Events| events.minus(&history.foreign);
    let gone = |events: &Events| events.minus(&history.log).minus(&history.removed);

    let lost = gone(&history.acknowledged);
    let excusable = history.cuts.iter().filter(|(_, cutter)| !matches!(cutter, Cutter::Planned { .. }));
    let excused: Events = excusable.map(|(span, _)| *span).collect();
    let beyond_cut = lost.minus(&excused);
    let phantom = ours(&gone(&handling.given.common(&history.stored)));
    let (skipped, stalled, unobserved) = unread(history, &handling);
    let ahead = if by_markers { history.ahead() } else { Events::default() };
    let (repeated, reordered) = (ours(&handling.repeated), ours(&handling.reordered));

    let owed = ours(&history.log).minus(&history.surplus).minus(&history.unclaimed);
    let each = |part: &dyn Fn(&Destination) -> Events| {
        Events::from_iter(history.destinations.values().flat_map(|it| Vec::from_iter(part(it).spans())))
    };
    let missing = each(&|destination| owed.minus(&destination.found));
    // An event that a failover cut may be there or not, but once.
    let duplicated = each(&|destination| destination.again.clone());
    let in_sink =
        history.destinations.get(&false).map(|sink| sink.again.minus(&history.resent)).unwrap_or_default();

    let mut anomalies = Vec::new();
    let mut list = |kind, events: &Events, explain: &dyn Fn(Span) -> Explanation| {
        anomalies.extend(events.spans().take(LISTED).map(|span| anomaly(history, kind, span, explain(span))));
    };
    list(AnomalyKind::Skipped, &skipped, &|span| causes::skipped(history, span, jump_over(history, span)));
    list(AnomalyKind::Stalled, &stalled, &|span| causes::stalled(history, span));
    list(AnomalyKind::Missing, &missing, &|span| causes::missing(history, span, jump_over(history, span)));
    for (part, fails) in [(&in_sink, true), (&duplicated.minus(&in_sink), false)] {
        list(AnomalyKind::Duplicated, part, &|span| causes::duplicated(history, span, fails));
    }
    list(AnomalyKind::Ahead, &ahead, &|_| causes::ahead());
    list(AnomalyKind::Reordered, &reordered, &|_| causes::reordered());
    for part in [&beyond_cut, &lost.common(&excused)] {
        list(AnomalyKind::Lost, part, &|span| causes::lost(cutter_of(history, span)));
    }
    list(AnomalyKind::Phantom, &phantom, &|span| causes::phantom(cutter_of(history, span)));
    for (replay, link) in &handling.replays {
        let opening = link.filter(|link| *link > 0).and_then(|link| history.openings(replay.track).nth(link));
        for span in history.foreign.outside(*replay) {
            anomalies.push(anomaly(
                history,
                AnomalyKind::Repeated,
                span,
                causes::repeated(history, span, opening),
            ));
        }
    }
    let mut dropped = BTreeMap::<_, Vec<_>>::new();
    history.dropped.iter().for_each(|(step, id)| dropped.entry(*step).or_default().push(id.clone()));
    for (step, ids) in dropped.into_iter().take(LISTED) {
        let nowhere = anomaly(
            history,
            AnomalyKind::Dropped,
            Span::one(Track::default(), (0, 0)),
            causes::dropped(&ids),
        );
        anomalies.push(Anomaly { events: ids.len() as u64, step, ..nowhere });
    }
    let is_mild =
        |kind: AnomalyKind| !kind.is_unsafe() || kind == AnomalyKind::Duplicated && in_sink.is_empty();
    anomalies.sort_by_key(|it| (is_mild(it.kind), it.kind, it.life, it.partition, it.segment, it.first));

    let counts = Counts {
        acknowledged: history.acknowledged.count(),
        lost: lost.count(),
        skipped: skipped.count(),
        repeated: repeated.count(),
        phantom: phantom.count(),
        reordered: reordered.count(),
        stalled: stalled.count(),
        ahead: ahead.count(),
        foreign: history.foreign.count(),
        missing: missing.count(),
        duplicated: duplicated.count(),
        dropped: history.dropped.len() as u64,
    };
    let (lag, unobserved) = (history.lag.clone(), unobserved.into_iter().collect());
    Findings {
        counts,
        lost_beyond_cut: beyond_cut.count(),
        duplicated_in_sink: in_sink.count(),
        anomalies,
        lag,
        unobserved,
    }
}

/// Splits what the group never got into what it has passed, and what it has not reached. The third part is the
/// partitions that it never opened.
fn unread(history: &History, handling: &Handling) -> (Events, Events, BTreeSet<u32>) {
    let owed =
        |events: &Events| events.minus(&handling.given).minus(&history.foreign).minus(&history.surplus);
    let (mut skipped, mut stalled) = (owed(&handling.passed), Events::default());
    let (mut unobserved, mut covered) = (BTreeSet::new(), BTreeMap::new());
    let read: BTreeSet<u32> = handling.given.spans().map(|span| span.track.partition).collect();
    for span in owed(&history.log).spans() {
        if !history.partition(span.track.partition).ever_read {
            unobserved.insert(span.track.partition);
            continue;
        }
        let Range { start, end } =
            *covered.entry(span.track).or_insert_with(|| history.covered(span.track, &handling.given));
        // A group may choose to start at the end, but one that reads nothing has shown nothing.
        let start = if read.contains(&span.track.partition) { start } else { 0 };
        skipped.extend(span.clip(start, end));
        stalled.extend(span.clip(end, u64::MAX));
    }
    (skipped, stalled, unobserved)
}

fn cutter_of(history: &History, span: Span) -> Option<&Cutter> {
    let covers = |cut: &Span| cut.track == span.track && (cut.start()..=cut.end()).contains(&span.start());
    history.cuts.iter().find(|(cut, _)| covers(cut)).map(|(_, cutter)| cutter)
}

/// The first link that started just after `span`, or else the first that started anywhere beyond it.
fn jump_over(history: &History, span: Span) -> Option<&Opening> {
    let since = || history.openings(span.track).filter(|opening| opening.attach.segment >= span.segment);
    let exact = since().find(|opening| opening.attach.first == span.last + 1);
    // If a link started before the span and never beyond it by so little, the library was given it.
    let was_offered = since().any(|opening| opening.attach.first <= span.first);
    let next = Span::one(span.track, (span.segment, span.last + 1));
    let runs_to_segment_end =
        [&history.log, &history.removed].iter().all(|held| held.within(next).count() == 0)
            && !matches!(cutter_of(history, next), Some(Cutter::Alias));
    exact.or_else(|| {
        since()
            .find(|opening| opening.attach.first > span.last)
            .filter(|_| runs_to_segment_end || !was_offered)
    })
}

fn anomaly(history: &History, kind: AnomalyKind, span: Span, explained: Explanation) -> Anomaly {
    let Span { track: track @ Track { life, partition }, segment, first, last } = span;
    let steps = history.tracks.get(&track).into_iter().flat_map(|history| &history.steps);
    let stored_in = steps.take_while(|(first, _)| *first <= span.start()).last().map(|(_, step)| *step);
    Anomaly {
        kind,
        life,
        partition,
        segment,
        first,
        last,
        events: span.count(),
        step: explained.step.or(stored_in).filter(|step| *step > 0),
        trap: None,
        cause: explained.cause,
        advice: explained.advice.into(),
    }
}
