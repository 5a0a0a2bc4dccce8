//! A clean record, and one planted fault at a time.

use super::*;
use crate::record::{Audit, body};

const RETENTION: Duration = Duration::from_secs(100);

fn during(from: u64, to: u64) -> std::ops::RangeInclusive<Duration> {
    Duration::from_secs(from)..=Duration::from_secs(to)
}

fn place(segment: u64, sequence: u64) -> Place {
    Place { partition: 0, segment, sequence }
}

/// Each source sends one event, ids 0 to 4, and both groups get them. Then a forced failover cuts 5, which was
/// seen, and 6, which was not. An audit finds the rest, and a second one comes after they have expired.
fn clean() -> Record {
    let mut record = Record { next_id: 100, ..Record::default() };
    for (id, source) in (0..).zip(Source::ALL.into_iter().chain([Source::Amqp; 2])) {
        let during = if id < 5 { during(1, 2) } else { during(11, 12) };
        record.sent.push(Sent {
            source,
            partition: 0,
            ids: id..id + 1,
            during,
            outcome: Outcome::Acknowledged,
        });
    }
    for (group, id) in Group::ALL.into_iter().flat_map(|group| (0..6).map(move |id| (group, id))) {
        record.give(group, place(1, id), body(id).as_bytes());
    }
    let cuts = BTreeMap::from([(0, 5..=6)]);
    record.forced.push(ForcedFailover { to: "west".into(), segment: 2, during: during(10, 13), cuts });
    record.audits.push(Audit { during: during(20, 21), ids: (0..5).collect() });
    record.audits.push(Audit { during: during(99, 120), ids: HashSet::new() });
    record
}

#[track_caller]
fn assert_caught(expected: &str, plant: impl FnOnce(&mut Record)) {
    let mut record = clean();
    plant(&mut record);
    let failures = events(&record, RETENTION);
    assert!(matches!(&failures[..], [only] if only.starts_with(expected)), "{failures:?}");
}

#[test]
fn a_cut_and_retention_are_not_loss() {
    assert_eq!(events(&clean(), RETENTION), [""; 0]);
}

#[test]
fn an_event_that_any_audit_misses_in_its_lifetime_is_lost() {
    assert_caught("1 lost", |record| assert!(record.audits[0].ids.remove(&3)));
    assert_caught("5 lost", |record| record.audits[1].during = during(80, 90));
    assert_caught("5 events expired", |record| drop(record.audits.remove(0)));
}

#[test]
fn a_cut_excuses_no_more_than_it_took_and_nothing_from_before_the_lag() {
    assert_caught("1 lost", |record| record.sent[6].ids.end += 1);
    assert_caught("1 lost", |record| record.sent[5].during = during(8, 9));
    assert_caught("1 lost", |record| record.sent[6].during = during(14, 15));
    assert_caught("2 lost", |record| record.forced[0].cuts.clear());
}

#[test]
fn each_group_must_get_everything_in_order() {
    assert_caught("1 skipped by Amqp", |record| record.given[0].retain(|(_, id)| *id != 1));
    assert_caught("1 reordered by Kafka", |record| record.given[1].swap(1, 2));
    assert_caught("2 stalled by Kafka", |record| record.given[1].truncate(3));
}

#[test]
fn aborted_doubled_and_changed_events_are_caught() {
    assert_caught("1 aborted", |record| {
        record.sent.push(Sent { ids: 7..8, outcome: Outcome::Aborted, ..record.sent[4].clone() });
        record.give(Group::Kafka, place(2, 5), body(7).as_bytes());
    });
    assert_caught("1 ids", |record| {
        Group::ALL.into_iter().for_each(|group| record.give(group, place(2, 5), body(1).as_bytes()));
    });
    assert_caught("1 readings", |record| assert_eq!(record.saw(place(1, 0), body(1).as_bytes()), Some(1)));
    assert_caught("1 readings", |record| assert_eq!(record.saw(place(1, 0), b"0 changed"), None));
}
