//! A namespace's journal, in bounded memory. When it is full the oldest entry goes, and readers see a gap.

use std::collections::VecDeque;
use std::ops::Range;

use parking_lot::Mutex;

use crate::api::{EventRange, JournalEntry, JournalEvent, JournalPage};
use crate::model::names::quoted;
use crate::model::position::{Segment, SequenceNumber};
use crate::model::refusal::Refusal;
use crate::model::time::Timestamp;

/// About 12 MB when full. Ranges grow in place, so steady traffic adds few entries.
const CAPACITY: usize = 50_000;
pub const MAX_PAGE: usize = 10_000;

/// The entry that a partition's sends, or a reader's deliveries, were last added to.
#[derive(Clone, Copy, Default)]
pub struct OpenRange(Option<u64>);

pub struct Journal {
    run: String,
    inner: Mutex<Entries>,
}

#[derive(Default)]
struct Entries {
    kept: VecDeque<JournalEntry>,
    next: u64,
    /// Entries before this no longer change: they have been read, or their order against another matters.
    sealed_until: u64,
}

impl Entries {
    fn first(&self) -> u64 {
        self.next - self.kept.len() as u64
    }

    fn push(&mut self, at: Timestamp, event: JournalEvent) {
        if self.kept.len() == CAPACITY {
            self.kept.pop_front();
        }
        self.kept.push_back(JournalEntry { number: self.next, at: at.into(), event });
        self.next += 1;
    }

    fn growing(&mut self, open: OpenRange) -> Option<&mut EventRange> {
        let index = open.0.filter(|number| *number >= self.sealed_until)?.checked_sub(self.first())?;
        match &mut self.kept.get_mut(index as usize)?.event {
            JournalEvent::Acknowledged(range) | JournalEvent::Delivered { range, .. } => Some(range),
            _ => None,
        }
    }
}

impl Journal {
    pub fn new() -> Self {
        Self { run: format!("{:016x}", rand::random::<u64>()), inner: Mutex::default() }
    }

    pub fn push(&self, at: Timestamp, event: JournalEvent) {
        let mut entries = self.inner.lock();
        entries.push(at, event);
        entries.sealed_until = entries.next;
    }

    /// Adds `numbers` to the open entry if they follow on from it. Otherwise it opens the entry that `fresh` makes.
    pub fn extend(
        &self,
        open: &mut OpenRange,
        (segment, numbers): (Segment, Range<SequenceNumber>),
        fresh: impl FnOnce() -> (Timestamp, JournalEvent),
    ) {
        let mut entries = self.inner.lock();
        match entries.growing(*open) {
            Some(range) if range.segment == segment.0 && range.last + 1 == numbers.start.0 => {
                range.last = numbers.end.0 - 1;
                range.events += numbers.end.0 - numbers.start.0;
            }
            _ => {
                *open = OpenRange(Some(entries.next));
                let (at, event) = fresh();
                entries.push(at, event);
            }
        }
    }

    /// Reads on from the `next` of an earlier page, from `latest`, or from the start.
    pub fn page(&self, cursor: Option<&str>, limit: usize) -> Result<JournalPage, Refusal> {
        let mut entries = self.inner.lock();
        let (wanted, restarted) = match cursor {
            None => (0, false),
            Some("latest") => (entries.next, false),
            Some(cursor) => {
                let parts =
                    cursor.split_once('-').and_then(|(run, number)| Some((run, number.parse::<u64>().ok()?)));
                let bad = || {
                    Refusal::Invalid(format!(
                        "{} is not a journal cursor; use a page's 'next'",
                        quoted(cursor)
                    ))
                };
                parts
                    .map(|(run, number)| if run == self.run { (number, false) } else { (0, true) })
                    .ok_or_else(bad)?
            }
        };
        let from = wanted.clamp(entries.first(), entries.next);
        let page: Vec<_> = entries
            .kept
            .range((from - entries.first()) as usize..)
            .take(limit.min(MAX_PAGE))
            .cloned()
            .collect();
        let next = from + page.len() as u64;
        entries.sealed_until = entries.sealed_until.max(next);
        Ok(JournalPage {
            run: self.run.clone(),
            entries: page,
            gap: restarted || from > wanted,
            next: format!("{}-{next}", self.run),
            more: next < entries.next,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn acknowledge(journal: &Journal, open: &mut OpenRange, first: u64) {
        let range = EventRange {
            hub: "h".into(),
            incarnation: 1,
            partition: 0,
            segment: 0,
            first,
            last: first,
            events: 1,
        };
        let numbers = (Segment(0), SequenceNumber(first)..SequenceNumber(first + 1));
        journal.extend(open, numbers, || (Timestamp(0), JournalEvent::Acknowledged(range)));
    }

    fn ranges(page: &JournalPage) -> Vec<(u64, u64)> {
        let range = |entry: &JournalEntry| match &entry.event {
            JournalEvent::Acknowledged(range) => Some((range.first, range.last)),
            _ => None,
        };
        page.entries.iter().filter_map(range).collect()
    }

    #[test]
    fn a_range_grows_until_it_is_read_or_something_else_happens() {
        let (journal, mut open) = (Journal::new(), OpenRange::default());
        (0..3).for_each(|n| acknowledge(&journal, &mut open, n));
        let page = journal.page(None, 10).unwrap();
        assert_eq!(ranges(&page), [(0, 2)]);
        acknowledge(&journal, &mut open, 3);
        journal.push(Timestamp(0), JournalEvent::GeoEnabled { segment: 1 });
        acknowledge(&journal, &mut open, 4);
        assert_eq!(ranges(&journal.page(Some(&page.next), 10).unwrap()), [(3, 3), (4, 4)]);
    }

    #[test]
    fn overflow_and_a_restart_both_show_as_a_gap() {
        let journal = Journal::new();
        let start = journal.page(None, 1).unwrap();
        assert!(!start.gap);
        (0..=CAPACITY).for_each(|_| journal.push(Timestamp(0), JournalEvent::Unknown));
        let page = journal.page(Some(&start.next), 1).unwrap();
        assert!(page.gap && page.more && page.entries[0].number == 1);
        assert!(!journal.page(Some(&page.next), 1).unwrap().gap);
        assert!(Journal::new().page(Some(&page.next), 1).unwrap().gap);
    }
}
