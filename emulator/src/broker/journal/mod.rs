//! A namespace's journal, in bounded memory. When it is full the oldest entry goes, and readers see a gap.

mod refusals;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::api::{EventRange, JournalEntry, JournalEvent, JournalPage};
use crate::broker::clock::Clock;
use crate::model::keys::Keys;
use crate::model::names::quoted;
use crate::model::position::{Segment, SequenceNumber};
use crate::model::refusal::Refusal;
use crate::model::time::Timestamp;

/// Ranges grow in place, so steady traffic adds few entries.
const CAPACITY: u64 = 50_000;
/// Entries that no longer change are compressed this many at a time. Left as they are, their many small strings
/// would be scattered through the heap, and keep several times their size from going back to the system.
const PACK: usize = 256;
pub const MAX_PAGE: usize = 10_000;

/// The entry that a partition's sends, or a reader's deliveries, were last added to.
#[derive(Clone, Copy, Default)]
pub struct OpenRange(Option<u64>);

pub struct Journal {
    namespace: String,
    clock: Arc<Clock>,
    /// To keep out of it.
    keys: Keys,
    run: String,
    inner: Mutex<Entries>,
    refusals: Mutex<refusals::Refusals>,
}

#[derive(Clone)]
struct Pack(Arc<[u8]>);

impl Pack {
    fn of(entries: &[JournalEntry]) -> Self {
        let json = serde_json::to_vec(entries).expect("entries are plain data");
        Self(lz4_flex::compress_prepend_size(&json).into())
    }

    fn entries(&self) -> Vec<JournalEntry> {
        let json = lz4_flex::decompress_size_prepended(&self.0).expect("it was compressed here");
        serde_json::from_slice(&json).expect("entries read back, as they must for the admin API")
    }
}

#[derive(Default)]
struct Entries {
    /// The last ends where `recent` begins.
    packs: VecDeque<Pack>,
    recent: VecDeque<JournalEntry>,
    next: u64,
    /// Entries before this no longer change: they have been read, or their order against another matters.
    sealed_until: u64,
}

impl Entries {
    fn first(&self) -> u64 {
        self.next.saturating_sub(CAPACITY)
    }

    fn first_recent(&self) -> u64 {
        self.next - self.recent.len() as u64
    }

    fn first_packed(&self) -> u64 {
        self.first_recent() - (self.packs.len() * PACK) as u64
    }

    fn push(&mut self, at: Timestamp, event: JournalEvent) {
        self.recent.push_back(JournalEntry { number: self.next, at: at.into(), event });
        self.next += 1;
        self.sealed_until = self.sealed_until.max(self.first());
        // A reader that keeps up finds what it wants in the part that is left.
        if self.recent.len() >= 2 * PACK && self.first_recent() + PACK as u64 <= self.sealed_until {
            self.packs.push_back(Pack::of(&Vec::from_iter(self.recent.drain(..PACK))));
        }
        if self.first_packed() + PACK as u64 <= self.first() {
            self.packs.pop_front();
        }
    }

    fn growing(&mut self, open: OpenRange) -> Option<&mut EventRange> {
        let index = open.0.filter(|number| *number >= self.sealed_until)?.checked_sub(self.first_recent())?;
        match &mut self.recent.get_mut(index as usize)?.event {
            JournalEvent::Acknowledged(range)
            | JournalEvent::Unacknowledged(range)
            | JournalEvent::Delivered { range, .. } => Some(range),
            _ => None,
        }
    }

    /// The packs that hold any of `numbers`, and the recent entries among them.
    fn holding(&self, numbers: &Range<u64>) -> (Vec<Pack>, Vec<JournalEntry>) {
        let packs = (self.first_packed()..).step_by(PACK).zip(&self.packs);
        let packs = packs.filter(|(first, _)| *first < numbers.end && numbers.start < first + PACK as u64);
        let index = |number: u64| number.saturating_sub(self.first_recent()) as usize;
        let recent = self.recent.range(index(numbers.start)..index(numbers.end));
        (packs.map(|(_, pack)| pack.clone()).collect(), recent.cloned().collect())
    }
}

impl Journal {
    pub fn new(namespace: &str, clock: Arc<Clock>, keys: Keys) -> Self {
        let (run, (inner, refusals)) = (format!("{:016x}", rand::random::<u64>()), Default::default());
        Self { namespace: namespace.into(), clock, keys, run, inner, refusals }
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    pub fn record(&self, event: JournalEvent) {
        let mut entries = self.inner.lock();
        entries.push(self.clock.now(), event);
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
        let numbers = from..entries.next.min(from + limit.min(MAX_PAGE) as u64);
        entries.sealed_until = entries.sealed_until.max(numbers.end);
        let ((packs, recent), more) = (entries.holding(&numbers), numbers.end < entries.next);
        // Unpacking must hold up no send.
        drop(entries);
        let unpacked = packs.iter().flat_map(Pack::entries).filter(|entry| numbers.contains(&entry.number));
        Ok(JournalPage {
            run: self.run.clone(),
            entries: unpacked.chain(recent).collect(),
            gap: restarted || from > wanted,
            next: format!("{}-{}", self.run, numbers.end),
            more,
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
        let (journal, mut open) = (Journal::new("n", Arc::default(), Keys::default()), OpenRange::default());
        (0..3).for_each(|n| acknowledge(&journal, &mut open, n));
        let page = journal.page(None, 10).unwrap();
        assert_eq!(ranges(&page), [(0, 2)]);
        acknowledge(&journal, &mut open, 3);
        journal.record(JournalEvent::GeoEnabled { segment: 1 });
        acknowledge(&journal, &mut open, 4);
        assert_eq!(ranges(&journal.page(Some(&page.next), 10).unwrap()), [(3, 3), (4, 4)]);
    }

    #[test]
    fn pages_are_the_same_whether_their_entries_are_packed_or_not() {
        for seals in [true, false] {
            let (journal, mut open, all) =
                (Journal::new("n", Arc::default(), Keys::default()), OpenRange::default(), CAPACITY + 1000);
            for number in 0..all {
                acknowledge(&journal, &mut open, 2 * number);
                if seals {
                    journal.page(Some("latest"), 0).unwrap();
                }
            }
            let held = journal.inner.lock().recent.len();
            assert!(held < if seals { 2 * PACK } else { CAPACITY as usize + PACK }, "{held}");
            assert!(journal.inner.lock().packs.len() <= CAPACITY as usize / PACK);

            let mut page = journal.page(None, 1).unwrap();
            let mut read = ranges(&page);
            while page.more {
                page = journal.page(Some(&page.next), 3001).unwrap();
                read.extend(ranges(&page));
            }
            assert!(read.into_iter().eq((1000..all).map(|number| (2 * number, 2 * number))));
        }
    }

    #[test]
    fn overflow_and_a_restart_both_show_as_a_gap() {
        let journal = Journal::new("n", Arc::default(), Keys::default());
        let start = journal.page(None, 1).unwrap();
        assert!(!start.gap);
        (0..=CAPACITY).for_each(|_| journal.record(JournalEvent::Unknown));
        let page = journal.page(Some(&start.next), 1).unwrap();
        assert!(page.gap && page.more && page.entries[0].number == 1);
        assert!(!journal.page(Some(&page.next), 1).unwrap().gap);
        assert!(Journal::new("n", Arc::default(), Keys::default()).page(Some(&page.next), 1).unwrap().gap);
    }
}
