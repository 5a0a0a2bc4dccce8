//! Where a cursor puts a reader, and how offsets are spelled to it.

use super::cursor::{Cursor, Place};
use super::policy::{BareSequence, LegacyOffset, LostTail, OldLinks};
use super::position::{Boundary, Offset, Segment, SequenceNumber, Stamp};
use super::refusal::Refusal;
use super::replication::Replication;
use super::segments::{Fate, SegmentHistory};
use super::time::Timestamp;

/// The first event to deliver is the first retained one at or after this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Sequence(SequenceNumber),
    Offset(Offset),
    Time(Timestamp),
}

/// How one link is told offsets. It is fixed when the link attaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffsetForm {
    /// A number, in the terms of the region that is primary.
    Legacy,
    /// `segment:sequence:offset`, which never changes for an event.
    Global,
}

impl OffsetForm {
    pub fn for_link(geo: &Replication, capable: bool) -> Self {
        let global = geo.is_enabled() && (capable || geo.policies.old_links == OldLinks::Global);
        if global { Self::Global } else { Self::Legacy }
    }

    /// What is added to the logical offset of an event that `segment` wrote.
    pub fn base(self, geo: &Replication, segment: Segment) -> u64 {
        match self {
            Self::Legacy => geo.primary_base(),
            Self::Global => geo.base_of(segment),
        }
    }

    /// The offset of an event, or of the last event of a partition that has never had one.
    pub fn spell(self, geo: &Replication, event: Option<Stamp>) -> String {
        let Some(Stamp { segment, sequence, offset, .. }) = event else {
            return match self {
                Self::Legacy => "-1".into(),
                Self::Global => format!("{}:-1:-1", geo.segment()),
            };
        };
        let offset = self.base(geo, segment) + offset.0;
        match self {
            Self::Legacy => offset.to_string(),
            Self::Global => format!("{segment}:{sequence}:{offset}"),
        }
    }
}

/// One partition, as one link sees it.
pub struct Resolver<'a> {
    pub geo: &'a Replication,
    pub history: &'a SegmentHistory,
    pub begin: Boundary,
    pub end: Boundary,
    /// Whether the link asked for the geo-replication capability.
    pub capable: bool,
    /// The policies that the answer rested on, whether it was a start or a refusal.
    pub touched: Vec<&'static str>,
}

impl Resolver<'_> {
    pub fn resolve(&mut self, cursor: &Cursor) -> Result<Start, Refusal> {
        let geo = self.geo;
        if geo.is_enabled() && !self.capable {
            self.touched.push("old-links");
            if geo.policies.old_links == OldLinks::Reject {
                return Err(Refusal::NotAllowed(
                    "This namespace is geo-replicated, and refuses receivers that do not support that."
                        .into(),
                ));
            }
        }
        // Numbers are all that an old link is told, and only a promotion can move them.
        if !self.capable && geo.first_promotion().is_some() {
            self.touched.push("offset-stride");
        }
        let ever_replicated = geo.segment() > Segment(0);
        match cursor.place {
            Place::Earliest => Ok(Start::Sequence(SequenceNumber(0))),
            Place::Latest => Ok(Start::Sequence(self.end.sequence)),
            Place::Time(time) => {
                Ok(Start::Time(Timestamp(time.0.saturating_add(i64::from(!cursor.inclusive)))))
            }
            Place::LegacyOffset(offset) => self.legacy_offset(offset, cursor),
            Place::GlobalOffset { .. } if !ever_replicated => Err(Refusal::Invalid(format!(
                "The supplied offset '{}' is invalid. This namespace is not geo-replicated, so its offsets \
                 are plain numbers.",
                cursor.text
            ))),
            Place::GlobalOffset { segment, sequence } => self.in_segment(segment, sequence, cursor),
            Place::Sequence { segment: Some(segment), sequence } if ever_replicated => {
                self.in_segment(segment, sequence, cursor)
            }
            Place::Sequence { sequence, .. } => self.bare(sequence, cursor),
        }
    }

    fn in_segment(&mut self, segment: Segment, sequence: i64, cursor: &Cursor) -> Result<Start, Refusal> {
        if segment > self.geo.segment() {
            return Err(Refusal::Invalid(format!(
                "The supplied position '{}' is invalid. The last replication segment in the system is '{}'",
                cursor.text,
                self.geo.segment()
            )));
        }
        let Ok(number) = u64::try_from(sequence) else { return self.by_number(sequence, cursor) };
        let Fate::Abandoned { diverged_at } =
            self.history.fate(segment, SequenceNumber(number), &self.begin, &self.end)
        else {
            return self.by_number(sequence, cursor);
        };
        self.touched.push("lost-tail");
        match self.geo.policies.lost_tail {
            LostTail::Rewind => Ok(Start::Sequence(diverged_at)),
            LostTail::Reject => {
                Err(Refusal::LostPosition { cursor: cursor.text.clone(), diverged_at: diverged_at.0 })
            }
            LostTail::Naive => self.bare(sequence, cursor),
        }
    }

    fn bare(&mut self, sequence: i64, cursor: &Cursor) -> Result<Start, Refusal> {
        let Some(number) = u64::try_from(sequence).ok().filter(|_| self.geo.is_enabled()) else {
            return self.by_number(sequence, cursor);
        };
        self.touched.push("bare-sequence");
        let lost = self.history.lost_in(SequenceNumber(number));
        if lost.is_some() {
            self.touched.push("sequence-numbers");
        }
        match (self.geo.policies.bare_sequence, lost.and_then(|at| self.history.lowest_cut_after(at))) {
            (BareSequence::Reject, _) => Err(Refusal::Invalid(format!(
                "The supplied sequence number '{}' is invalid. A geo-replicated namespace needs its \
                 replication segment too.",
                cursor.text
            ))),
            (BareSequence::Safe, Some(cut)) => Ok(Start::Sequence(cut.diverged_at)),
            (BareSequence::Safe | BareSequence::Latest, _) => self.by_number(sequence, cursor),
        }
    }

    fn by_number(&self, sequence: i64, cursor: &Cursor) -> Result<Start, Refusal> {
        let is_in_a_hole = |number| self.history.past_holes(SequenceNumber(number)).0 > number;
        if sequence <= self.end.last_sequence() || u64::try_from(sequence).is_ok_and(is_in_a_hole) {
            return Ok(Start::Sequence(SequenceNumber(first_wanted(sequence, cursor))));
        }
        Err(match cursor.place {
            Place::GlobalOffset { .. } => self.past_the_last_offset(OffsetForm::Global, cursor),
            _ => Refusal::PastTheEnd {
                what: "sequence number",
                value: sequence.to_string(),
                last: self.end.last_sequence().to_string(),
            },
        })
    }

    fn legacy_offset(&mut self, offset: i64, cursor: &Cursor) -> Result<Start, Refusal> {
        let mut base = self.geo.primary_base();
        if self.geo.is_enabled() && self.capable {
            self.touched.push("legacy-offset");
            match (self.geo.policies.legacy_offset, self.geo.first_promotion()) {
                (LegacyOffset::Reject, _) | (LegacyOffset::UntilPromotion, Some(_)) => {
                    return Err(Refusal::LegacyOffset(cursor.text.clone()));
                }
                (LegacyOffset::Translate, Some(promotion)) => {
                    base = 0;
                    let cut = self.history.lowest_cut_after(Segment(promotion.0 - 1));
                    if let Some(cut) = cut.filter(|cut| offset >= cut.diverged_offset.0 as i64) {
                        return Ok(Start::Sequence(cut.diverged_at));
                    }
                }
                (_, None) => {}
            }
        }
        let logical = offset.saturating_sub(base as i64);
        let lost_at_the_end = self.end.offset.0 as i64..self.history.next_offset(&self.end).0 as i64;
        if logical > self.end.last.map_or(-1, |last| last.offset.0 as i64)
            && !lost_at_the_end.contains(&logical)
        {
            return Err(self.past_the_last_offset(OffsetForm::Legacy, cursor));
        }
        Ok(Start::Offset(Offset(first_wanted(logical, cursor))))
    }

    fn past_the_last_offset(&self, form: OffsetForm, cursor: &Cursor) -> Refusal {
        Refusal::PastTheEnd {
            what: "offset",
            value: cursor.text.clone(),
            last: form.spell(self.geo, self.end.last),
        }
    }
}

fn first_wanted(named: i64, cursor: &Cursor) -> u64 {
    u64::try_from(named).map_or(0, |named| named + u64::from(!cursor.inclusive))
}
