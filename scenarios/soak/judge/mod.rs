//! Turns the record into a history for the drills' checker, once for each consumer group.
//!
//! Retention empties the log long before the run ends, so no one reading can show everything. An acknowledged
//! event counts as kept if every audit found it that began after its acknowledgement and ended before it expired.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use hubsim_scenarios::internals::{Attach, Cutter, Fact, History, Span, Track, check};
use hubsim_scenarios::{AnomalyKind, Evidence};

use crate::PARTITIONS;
use crate::record::{ForcedFailover, Group, Outcome, Place, Record, Sent, Source};

/// The emulator's clock and ours may disagree by this much about when an event expires.
const CLOCK_SLACK: Duration = Duration::from_secs(1);
const LISTED: usize = 5;

fn track(partition: u32) -> Track {
    Track { life: 0, partition }
}

/// Joins neighbours, since the checker's cost follows the number of spans.
fn spans(places: impl IntoIterator<Item = Place>) -> Vec<Span> {
    let mut spans = Vec::<Span>::new();
    for Place { partition, segment, sequence } in places {
        let here = Span::one(track(partition), (segment, sequence));
        if !spans.last_mut().is_some_and(|span| span.absorb(here)) {
            spans.push(here);
        }
    }
    spans
}

impl ForcedFailover {
    fn overlaps(&self, sent: &Sent) -> bool {
        sent.during.start() <= self.during.end() && self.during.start() <= sent.during.end()
    }

    fn cut(&self, place: Place) -> bool {
        place.segment < self.segment
            && self.cuts.get(&place.partition).is_some_and(|cut| cut.contains(&place.sequence))
    }
}

/// What became of every event that was sent.
#[derive(Default)]
struct Fates {
    acknowledged: BTreeSet<Place>,
    log: BTreeSet<Place>,
    /// Lost, each with the failover that accounts for it.
    excused: Vec<(Place, String)>,
    /// In the log, and not known to be committed.
    uncommitted: BTreeSet<Place>,
    aborted: HashSet<u64>,
    stored_twice: Vec<u64>,
    unaudited: u64,
}

impl Fates {
    fn of(record: &Record, retention: Duration) -> Self {
        let (mut fates, mut copies) = (Self::default(), BTreeMap::<u64, Vec<Place>>::new());
        // How many numbers of each cut no reader ever saw, by failover and partition.
        let mut unseen = BTreeMap::new();
        for (index, forced) in record.forced.iter().enumerate() {
            unseen.extend(
                forced.cuts.iter().map(|(&partition, cut)| ((index, partition), cut.clone().count())),
            );
        }
        let cutter = |place: Place| record.forced.iter().position(|forced| forced.cut(place));
        for (&place, &id) in &record.places {
            copies.entry(id).or_default().push(place);
            if let Some(left) = cutter(place).and_then(|index| unseen.get_mut(&(index, place.partition))) {
                *left = left.saturating_sub(1);
            }
        }

        for sent in &record.sent {
            let audits = record.audits.iter().filter(|audit| {
                audit.during.start() > sent.during.end()
                    && *audit.during.end() + CLOCK_SLACK < *sent.during.start() + retention
            });
            let audits: Vec<_> = audits.collect();
            let upsets = || record.forced.iter().enumerate().filter(|(_, forced)| forced.overlaps(sent));
            let (is_acknowledged, is_upset) = (sent.outcome == Outcome::Acknowledged, upsets().count() > 0);
            let is_before_last_audit =
                record.audits.last().is_none_or(|last| sent.during.end() < last.during.start());
            for id in sent.ids.clone() {
                let copies = copies.get(&id).map_or(&[][..], Vec::as_slice);
                let uncut: Vec<Place> =
                    copies.iter().copied().filter(|place| cutter(*place).is_none()).collect();
                let is_kept = !uncut.is_empty() && audits.iter().all(|audit| audit.ids.contains(&id));
                if is_kept {
                    fates.log.extend(&uncut);
                }
                // A cut can take a commit marker, and leave the events before it.
                if sent.source == Source::KafkaTransactional && (is_upset || !is_acknowledged) {
                    fates.uncommitted.extend(&uncut);
                }
                // A cut makes librdkafka start a new epoch, in which it may send again what was stored.
                if uncut.len() > 1 && !sent.source.may_store_twice() && !is_upset {
                    fates.stored_twice.push(id);
                }
                fates.aborted.extend((sent.outcome == Outcome::Aborted).then_some(id));
                if !is_acknowledged {
                    continue;
                }

                // An AMQP acknowledgement names no place. One that nobody saw is filed under segment 0, which
                // this hub never writes, and a cut accounts for it only if that has a number to spare.
                let seen = uncut.first().or(copies.first()).copied();
                let place = seen.unwrap_or(Place { partition: sent.partition, segment: 0, sequence: id });
                fates.acknowledged.insert(place);
                fates.unaudited += u64::from(is_kept && audits.is_empty() && is_before_last_audit);
                let excuse = upsets().find(|(index, forced)| match seen {
                    Some(place) => forced.cut(place),
                    None => unseen
                        .get_mut(&(*index, sent.partition))
                        .is_some_and(|left| left.checked_sub(1).map(|fewer| *left = fewer).is_some()),
                });
                fates.excused.extend(excuse.map(|(_, forced)| (place, forced.to.clone())));
            }
        }
        fates
    }

    fn history(&self, record: &Record, group: Group) -> History {
        let attach = |partition| Attach { track: track(partition), segment: 1, ..Attach::default() };
        let mut history: Vec<_> = (0..PARTITIONS).map(|index| Fact::Attached(attach(index).into())).collect();
        history.extend(spans(record.places.keys().copied()).into_iter().map(Fact::Stored));
        history.extend(spans(self.acknowledged.iter().copied()).into_iter().map(Fact::Acknowledged));
        for (place, to) in &self.excused {
            history.push(Fact::Cut(spans([*place])[0], Cutter::Forced { to: to.clone() }.into()));
        }
        // A reader of committed events is not owed these, so for it they were never there.
        let (hidden, owed): (Vec<Place>, Vec<Place>) = self
            .log
            .iter()
            .copied()
            .partition(|place| group == Group::Kafka && self.uncommitted.contains(place));
        history.extend(spans(hidden).into_iter().map(Fact::Removed));
        let given = record.given[group as usize].iter().map(|(place, _)| *place);
        history.extend(spans(given).into_iter().map(|span| Fact::Processed {
            instance: 0,
            span,
            key: Some(0),
        }));
        history.push(Fact::Audited(spans(owed)));
        history.into_iter().collect()
    }
}

/// Prints the counts, and returns what went wrong.
pub fn events(record: &Record, retention: Duration) -> Vec<String> {
    let (fates, mut failures) = (Fates::of(record, retention), Vec::new());
    println!(
        "{:>9}  audits\n\n{:22}{:>14}{:>14}{:>14}",
        record.audits.len(),
        "",
        "acknowledged",
        "aborted",
        "unknown"
    );
    for source in Source::ALL {
        let [acknowledged, aborted, unknown] = [Outcome::Acknowledged, Outcome::Aborted, Outcome::Unknown]
            .map(|outcome| {
                let ours = record.sent.iter().filter(|sent| (sent.source, sent.outcome) == (source, outcome));
                ours.map(|sent| sent.ids.end - sent.ids.start).sum::<u64>()
            });
        println!("{:22}{acknowledged:14}{aborted:14}{unknown:14}", format!("{source:?}"));
        if acknowledged <= unknown {
            failures.push(format!("{source:?} had {acknowledged} events acknowledged, and {unknown} not"));
        }
    }

    println!();
    for group in Group::ALL {
        let found = check(&fates.history(record, group), Evidence::Processed);
        let (counts, beyond_cut) = (found.counts, found.lost_beyond_cut);
        println!(
            "{group:?} group: {} acknowledged; {counts}; {beyond_cut} lost beyond a cut",
            counts.acknowledged
        );
        let unsafe_counts = [
            (AnomalyKind::Lost, if group == Group::Amqp { beyond_cut } else { 0 }),
            (AnomalyKind::Skipped, counts.skipped),
            (AnomalyKind::Reordered, counts.reordered),
            (AnomalyKind::Stalled, counts.stalled),
        ];
        for (kind, count) in unsafe_counts.into_iter().filter(|(_, count)| *count > 0) {
            let is_excused = |cause: &str| kind == AnomalyKind::Lost && cause.contains("forced to be");
            let listed =
                found.anomalies.iter().filter(|it| it.kind == kind && !is_excused(&it.cause)).take(LISTED);
            let listed = listed.map(|it| format!("{}/{}:{}-{}", it.partition, it.segment, it.first, it.last));
            let whose =
                if kind == AnomalyKind::Lost { "beyond a cut".into() } else { format!("by {group:?}") };
            let listed = listed.collect::<Vec<_>>().join(", ");
            failures.push(format!("{count} {kind} {whose}, at partition/segment:numbers {listed}"));
        }
    }

    let committed = &record.given[Group::Kafka as usize];
    let leaked: Vec<_> = committed.iter().filter(|(_, id)| fates.aborted.contains(id)).collect();
    failures.extend(some(&leaked, "aborted events were read as committed"));
    failures.extend(some(&fates.stored_twice, "ids from idempotent producers were stored twice"));
    failures.extend(some(&record.garbled, "readings found a changed body, or another event than before"));
    if fates.unaudited > 0 {
        failures.push(format!("{} events expired before an audit could look for them", fates.unaudited));
    }
    failures
}

fn some(found: &[impl std::fmt::Debug], what: &str) -> Option<String> {
    found.first().map(|first| format!("{} {what}, first {first:?}", found.len()))
}
