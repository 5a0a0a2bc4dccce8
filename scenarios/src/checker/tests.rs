//! For each word of the verdict, a history that must raise it, and a near miss that must not.

use std::time::{Duration, Instant};

use super::*;
use crate::history::{Attach, Checkpoint, Cutter, Fact, History, Span, Track, Trouble};

const TRACK: Track = Track { life: 0, partition: 0 };

fn span(segment: u64, first: u64, last: u64) -> Span {
    Span { track: TRACK, segment, first, last }
}

/// A history in which the journal and the consumer's record agree.
#[derive(Clone, Default)]
struct Story {
    facts: Vec<Fact>,
    reader: u64,
    segment: u64,
    life: u32,
}

impl Story {
    /// Events 0 to 9 of segment 1, with a reader from the start.
    fn begun() -> Self {
        Self { segment: 1, ..Self::default() }.attach("x-opt-offset > '-1'", 0).send(0, 9)
    }

    fn and(mut self, fact: Fact) -> Self {
        self.facts.push(fact);
        self
    }

    fn track(&self) -> Track {
        Track { life: self.life, partition: 0 }
    }

    fn send(self, first: u64, last: u64) -> Self {
        let span = Span { track: self.track(), segment: self.segment, first, last };
        self.and(Fact::Stored(span)).and(Fact::Acknowledged(span))
    }

    fn attach(mut self, filter: &str, first: u64) -> Self {
        self.reader += 1;
        let (reader, track, segment) = (self.reader, self.track(), self.segment);
        self.and(Fact::Attached(Box::new(Attach {
            reader,
            track,
            filter: Some(filter.into()),
            segment,
            first,
            ..Attach::default()
        })))
    }

    fn read(self, first: u64, last: u64) -> Self {
        let (reader, span) = (self.reader, Span { track: self.track(), segment: self.segment, first, last });
        self.and(Fact::Delivered { reader, span }).and(Fact::Processed { instance: 0, span, key: Some(0) })
    }

    fn checkpoint(self, offset: &str, sequence: u64) -> Self {
        let (track, segment, offset) = (self.track(), self.segment, Some(offset.into()));
        self.and(Fact::Checkpoint(Box::new(Checkpoint { track, offset, sequence: Some(sequence), segment })))
    }

    fn cut(mut self, first: u64, last: u64, cutter: Cutter) -> Self {
        self.segment += 1;
        let cut = span(self.segment - 1, first, last);
        self.and(Fact::Cut(cut, Box::new(cutter))).and(Fact::Promoted)
    }

    fn force(self, first: u64, last: u64) -> Self {
        self.cut(first, last, Cutter::Forced { to: "west".into() })
    }

    fn findings(&self) -> Findings {
        let findings = self.by(Evidence::Processed);
        // Only markers can show an order or a lead.
        assert_eq!(self.by(Evidence::Delivered).counts, Counts { reordered: 0, ahead: 0, ..findings.counts });
        findings
    }

    fn by(&self, evidence: Evidence) -> Findings {
        check(&History::from_iter(self.facts.iter().cloned()), evidence)
    }

    fn start(self, instance: u64, application: u32) -> Self {
        let ended = instance
            .checked_sub(1)
            .into_iter()
            .fold(self, |story, instance| story.and(Fact::Ended { instance }));
        ended.and(Fact::Started { instance, application, owes_markers: false })
    }

    fn deliver(self, first: u64, last: u64) -> Self {
        let (reader, span) = (self.reader, span(self.segment, first, last));
        self.and(Fact::Delivered { reader, span })
    }

    /// Events take turns at two keys.
    fn mark(self, instance: u64, numbers: impl IntoIterator<Item = u64>) -> Self {
        numbers.into_iter().fold(self, |story, number| {
            let span = span(story.segment, number, number);
            story.and(Fact::Processed { instance, span, key: Some(number as u32 % 2) })
        })
    }

    fn read_output(self, at: Instant) -> Self {
        self.and(Fact::OutputRead { checkpoints: u64::MAX, at })
    }

    /// The counts, and whether they pass a drill that expects safety.
    fn judged(&self) -> (String, bool) {
        let findings = self.findings();
        (findings.counts.to_string(), Expectations::default().broken_by(&findings, true).is_empty())
    }
}

#[test]
fn a_clean_history_passes() {
    let story = Story::begun().read(0, 4).attach("x-opt-offset > '1:4:256'", 5).read(5, 9);
    assert_eq!(story.judged(), ("exact".into(), true));
    assert_eq!((story.findings().counts.acknowledged, story.findings().anomalies), (10, vec![]));
}

#[test]
fn a_send_that_was_stored_and_never_answered_is_not_acknowledged_and_cannot_be_lost() {
    let story = Story::begun().read(0, 9).and(Fact::Stored(span(1, 10, 14))).force(10, 14);
    assert_eq!((story.findings().counts.acknowledged, story.judged()), (10, ("exact".into(), true)));
}

#[test]
fn only_a_forced_failover_may_lose_events() {
    let read = Story::begun().read(0, 5);
    assert_eq!(read.clone().force(6, 9).judged(), ("4 lost".into(), true));
    assert_eq!(
        read.clone().cut(6, 9, Cutter::Planned { to: "west".into() }).judged(),
        ("4 lost".into(), false)
    );
    assert_eq!(read.and(Fact::Removed(span(1, 0, 9))).judged(), ("exact".into(), true));
}

#[test]
fn the_audit_catches_a_loss_that_the_broker_did_not_own_up_to() {
    let story = Story::begun().read(0, 5).force(8, 9).and(Fact::Audited(vec![span(1, 0, 5)]));
    assert_eq!((story.findings().lost_beyond_cut, story.judged()), (2, ("4 lost".into(), false)));
}

#[test]
fn events_that_were_read_and_then_cut_are_phantoms() {
    assert_eq!(Story::begun().read(0, 7).force(6, 9).judged(), ("4 lost, 2 phantom".into(), true));
}

#[test]
fn a_reused_sequence_number_is_another_event() {
    let failed_over = Story::begun().read(0, 9).checkpoint("1:9:576", 9).force(4, 9).send(4, 11);
    let rewound = failed_over.clone().attach("x-opt-offset > '1:9:576'", 4).read(4, 11);
    assert_eq!(rewound.judged(), ("6 lost, 6 phantom".into(), true));

    let by_number = failed_over.attach("x-opt-sequence-number > '9'", 10).read(10, 11);
    assert_eq!(by_number.judged(), ("6 lost, 6 skipped, 6 phantom".into(), false));
    let skip = &by_number.findings().anomalies[0];
    assert_eq!((skip.kind, skip.segment, skip.first, skip.last), (AnomalyKind::Skipped, 2, 4, 9));
    for part in ["offset 1:9:576", "`x-opt-sequence-number > '9'`", "cut 4 to 9"] {
        assert!(skip.cause.contains(part), "{}", skip.cause);
    }
}

#[test]
fn starting_at_the_end_skips_only_once_the_group_has_a_position() {
    let restarted = Story::begun().read(0, 3).attach("x-opt-offset > '@latest'", 10);
    assert_eq!(restarted.judged(), ("6 skipped".into(), false));
    let newcomer =
        Story::default().send(0, 9).attach("x-opt-offset > '@latest'", 10).send(10, 11).read(10, 11);
    assert_eq!(newcomer.judged(), ("exact".into(), true));
}

#[test]
fn a_recreated_hub_is_owed_from_its_first_event() {
    let mut story = Story::begun().read(0, 9).checkpoint("576", 9).and(Fact::Removed(span(1, 0, 9)));
    story.life = 1;
    let story = story.and(Fact::Reborn { life: 1, by_alias: false }).send(0, 14);
    let story = story.attach("x-opt-offset > '576'", 10).read(10, 14);
    assert_eq!(story.judged(), ("10 skipped".into(), false));
    assert!(story.findings().anomalies[0].cause.contains("recreated"));
}

#[test]
fn a_replay_is_repeated_once_however_often_it_comes_and_is_not_reordered() {
    let again = |story: Story| story.attach("x-opt-offset > '1:6:384'", 7).read(7, 9);
    assert_eq!(again(again(Story::begun().read(0, 9))).judged(), ("3 repeated".into(), true));
}

#[test]
fn going_back_without_a_restart_is_reordered() {
    let ahead = Story::begun().read(0, 3).read(6, 9);
    assert_eq!(ahead.clone().read(4, 5).judged(), ("2 reordered".into(), false));
    assert_eq!(ahead.attach("x-opt-offset > '1:3:192'", 4).read(4, 5).judged(), ("exact".into(), true));
}

#[test]
fn events_that_no_reader_reached_are_stalled() {
    let (filter, code) = (Some("x-opt-offset > '256'".into()), Some("legacy-offset".into()));
    let refused = Fact::Trouble(Box::new(Trouble { track: TRACK, filter, code, reason: String::new() }));
    let story = Story::begun().read(0, 4).checkpoint("256", 4).and(refused);
    assert_eq!(story.judged(), ("5 stalled".into(), false));
    assert!(story.findings().anomalies[0].cause.contains("invalid-offset"));
}

#[test]
fn a_partition_that_never_had_a_reader_is_not_judged() {
    let findings = Story::default().send(0, 9).findings();
    assert_eq!((findings.counts.stalled, findings.unobserved), (0, vec![0]));
}

#[test]
fn only_the_consumers_record_shows_an_event_that_its_handler_dropped() {
    let processed = |first, last| Fact::Processed { instance: 0, span: span(1, first, last), key: None };
    let story = Story::begun().and(Fact::Delivered { reader: 1, span: span(1, 0, 9) });
    let story = story.and(processed(0, 3)).and(processed(5, 9));
    assert_eq!(story.by(Evidence::Delivered).counts.skipped, 0);
    assert_eq!(story.by(Evidence::Processed).counts.skipped, 1);
}

#[test]
fn a_checkpoint_in_a_lost_tail_makes_the_lag_negative_with_events_waiting() {
    let story = Story::begun().read(0, 7).checkpoint("1:7:448", 7).and(Fact::LagSample);
    let lag = story.force(4, 9).send(4, 6).and(Fact::LagSample).findings().lag;
    let seen: Vec<_> = lag.iter().map(|sample| (sample.lag, sample.backlog, sample.misleading)).collect();
    assert_eq!(seen, [(2, 2, false), (-1, 3, true)]);
}

#[test]
fn a_drill_can_bound_repeats_and_demand_a_failure() {
    let findings = Story::begun().read(0, 9).attach("x-opt-offset > '-1'", 0).read(0, 9).findings();
    let expected = Expectations {
        repeated: Some(Bound::Between { min: None, max: Some(9) }),
        skipped: Some(Bound::Exactly(2)),
        ..Expectations::default()
    };
    let broken = ["0 skipped, where the drill expects 2", "10 repeated, where the drill expects at most 9"];
    assert_eq!(expected.broken_by(&findings, true), broken);
    assert_eq!(expected.broken_by(&findings, false), broken[1..]);
}

#[test]
fn a_reconnect_does_not_excuse_a_later_reordering() {
    let resumed = "x-opt-offset > '1:9:576'";
    let live = Story::begun().read(0, 9).attach(resumed, 10).send(10, 19).read(11, 19).read(10, 10);
    let backlog =
        Story::begun().read(0, 9).send(10, 19).attach(resumed, 10).read(10, 13).read(15, 19).read(14, 14);
    let swapped = Story::begun().read(0, 9).send(10, 19).attach(resumed, 10).read(11, 19).read(10, 10);
    for story in [live, backlog, swapped] {
        assert_eq!(story.judged(), ("1 reordered".into(), false));
    }
    let passing_over_repeats =
        Story::begun().read(0, 3).read(5, 9).attach("x-opt-offset > '-1'", 0).read(4, 4);
    assert_eq!(passing_over_repeats.judged(), ("exact".into(), true));
}

#[test]
fn a_skip_still_counts_once_its_event_has_expired() {
    let expiry = |first, last| Fact::Removed(span(1, first, last));
    let dropped = Story::begun().read(0, 3).read(5, 9).and(expiry(0, 4)).and(expiry(5, 9));
    assert_eq!(dropped.judged(), ("1 skipped".into(), false));
    let left_behind =
        Story::begun().read(0, 3).read(5, 9).attach("x-opt-offset > '1:9:576'", 10).cut(0, 9, Cutter::Alias);
    for story in [dropped.attach("x-opt-offset > '-1'", 10), left_behind] {
        let Findings { counts, anomalies, .. } = story.findings();
        assert!(counts.skipped == 1 && !anomalies[0].cause.contains("started at 10"), "{anomalies:?}");
    }
    let overtaken = Story::begun().read(0, 3).and(expiry(0, 4)).read(5, 9).and(expiry(5, 9));
    assert_eq!(overtaken.judged(), ("exact".into(), true));
}

const EARLIEST: &str = "x-opt-offset > '-1'";

/// An application has started, and has been sent events 0 to 9.
fn sent_ten() -> Story {
    Story { segment: 1, ..Story::default() }.start(0, 0).attach(EARLIEST, 0).send(0, 9).deliver(0, 9)
}

fn counts(story: Story) -> String {
    story.by(Evidence::Processed).counts.to_string()
}

#[test]
fn order_is_owed_only_within_a_key() {
    assert_eq!(counts(sent_ten().mark(0, [0, 2, 4, 6, 8, 1, 3, 5, 7, 9])), "exact");
    assert_eq!(counts(sent_ten().mark(0, [0, 1, 4, 3, 2, 5, 6, 7, 8, 9])), "1 reordered");
}

#[test]
fn a_consumer_that_reads_nothing_has_skipped_it_all() {
    let story = Story::default().send(0, 9).attach("x-opt-offset > '@latest'", 10);
    assert_eq!(story.judged(), ("10 skipped".into(), false));
    assert!(story.findings().anomalies[0].advice.starts_with("Start at the earliest"));
}

#[test]
fn a_silent_successor_does_not_erase_what_markers_showed() {
    let dropped_one =
        sent_ten().mark(0, (0..10).filter(|number| *number != 4)).and(Fact::Detached { reader: 1 });
    let go_on = |application| {
        dropped_one
            .clone()
            .start(1, application)
            .attach("x-opt-offset > '1:9:576'", 10)
            .send(10, 19)
            .deliver(10, 19)
    };
    assert_eq!(counts(go_on(1)), "1 skipped");
    // The same application is still held to markers.
    assert_eq!(counts(go_on(0)), "1 skipped, 10 stalled");
}

#[test]
fn a_checkpoint_is_ahead_if_its_markers_are_long_or_often_late() {
    let (now, later) = (Instant::now(), |at| at + Duration::from_secs(1));
    let once = sent_ten().mark(0, 0..5).checkpoint("1:9:576", 9).read_output(now);
    assert_eq!(counts(once.clone().mark(0, 5..10).read_output(later(now))), "exact");
    assert_eq!(counts(once.clone().read_output(later(now)).mark(0, 5..10)), "5 ahead");
    assert_eq!(counts(once.read_output(later(now))), "5 skipped");

    let each = |is_late: bool| {
        (0..10).fold(sent_ten(), |story, number| {
            let (before, after) = if is_late { (None, Some(number)) } else { (Some(number), None) };
            story.mark(0, before).checkpoint("1", number).read_output(now).mark(0, after)
        })
    };
    assert_eq!([counts(each(false)), counts(each(true))], ["exact", "10 ahead"]);
}

#[test]
fn events_of_other_senders_are_counted_and_not_judged() {
    let story =
        sent_ten().mark(0, 0..10).and(Fact::Stored(span(1, 10, 14))).and(Fact::Foreign(span(1, 10, 14)));
    assert_eq!(counts(story.clone()), "5 foreign");
    assert_eq!(counts(story.deliver(10, 12).mark(0, [12, 12]).force(10, 14)), "5 foreign");
}

#[test]
fn stopping_first_is_advised_only_where_a_restart_is_seen_to_be_safe() {
    let advice = |restart: &str| {
        let running =
            sent_ten().mark(0, 0..10).force(4, 9).send(4, 11).attach("x-opt-sequence-number > '9'", 10);
        let story = running.deliver(10, 11).mark(0, 10..12).start(1, 0).attach(restart, 12);
        story.by(Evidence::Processed).anomalies.remove(0).advice
    };
    assert!(advice("x-opt-offset > '2:11:704'").contains("stop it before"));
    assert!(!advice("x-opt-sequence-number > '11'").contains("stop it"));
}

#[test]
fn a_kafka_consumer_with_its_own_offsets_is_not_told_to_change_its_client() {
    let skip = |story: Story| {
        story
            .force(4, 9)
            .send(4, 11)
            .attach("kafka offset >= 10", 10)
            .by(Evidence::Delivered)
            .anomalies
            .remove(0)
    };
    assert!(skip(sent_ten()).advice.contains("move the offsets that it stores"));
    assert!(skip(sent_ten().checkpoint("", 9)).advice.contains("a Kafka client that checks"));
}
