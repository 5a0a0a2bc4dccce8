//! Looking at events without being a reader: nothing is claimed, counted or journalled.
//!
//! A hub's partitions are merged by enqueued time, then by index. A page does a bounded amount of work however
//! large the hub is, and holds a partition's lock for one read at a time.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::time::{Duration, UNIX_EPOCH};

use super::Namespace;
use crate::api::EventQuery;
use crate::broker::partition::{Partition, locate};
use crate::broker::waiting::{Stall, across_tiers, off_the_workers};
use crate::model::cursor::Cursor;
use crate::model::names::quoted;
use crate::model::policy::Policies;
use crate::model::position::{Offset, SequenceNumber, Stamp};
use crate::model::refusal::Refusal;
use crate::model::replication::Replication;
use crate::model::resume::{OffsetForm, Resolver, Start};
use crate::model::time::Timestamp;
use crate::store::{Log, Record, Records};

const MAX_LIMIT: usize = 500;
/// A search ends its page after passing over this many bytes of the log.
const PAGE_BYTES: u64 = 16 << 20;
/// How much of the log a search reads ahead, shared among the partitions.
const LOOKAHEAD_BYTES: u64 = 1 << 20;

/// One stored event.
pub struct BrowsedEvent<'a> {
    pub partition: u32,
    pub record: Record<'a>,
    pub index: u32,
    pub stamp: Stamp,
}

pub struct Browsed<T> {
    pub events: Vec<T>,
    pub examined: u64,
    pub next: Option<String>,
}

/// An event's place in the merged order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    time: Timestamp,
    partition: u32,
    sequence: SequenceNumber,
}

impl Rank {
    fn parse(text: &str) -> Option<Self> {
        let (time, (partition, sequence)) =
            text.split_once('.').and_then(|(time, rest)| Some((time, rest.split_once('.')?)))?;
        Some(Self {
            time: Timestamp(time.parse().ok()?),
            partition: partition.parse().ok()?,
            sequence: SequenceNumber(sequence.parse().ok()?),
        })
    }

    /// Where a page that ended at this event leaves off in a partition.
    fn edge(self, log: &Log, backwards: bool) -> Result<SequenceNumber, Stall> {
        let index = log.key().index;
        if index == self.partition {
            return Ok(SequenceNumber(self.sequence.0.saturating_add(u64::from(!backwards))));
        }
        let first_later = self.time.plus(Duration::from_millis(u64::from(index < self.partition)));
        Ok(locate(log, Start::Time(first_later))?)
    }
}

/// What is left to look at in one partition.
struct Lane<'a> {
    partition: &'a Partition,
    index: u32,
    unread: Range<SequenceNumber>,
    /// In the log's order, each with its size and whether it is wanted.
    ahead: VecDeque<(Rank, u64, bool)>,
}

impl Lane<'_> {
    fn walk(
        &self,
        mut numbers: Range<SequenceNumber>,
        mut each: impl FnMut(BrowsedEvent),
    ) -> Result<(), Stall> {
        let (mut records, mut place) = (Records::default(), None);
        loop {
            self.partition.lock().log.read(numbers.start, numbers.end, &mut place, &mut records)?;
            if records.front().is_none() {
                return Ok(());
            }
            while let Some(record) = records.front() {
                let events = (0..)
                    .zip(record.stamps())
                    .filter(|(_, stamp)| !record.header.control && numbers.contains(&stamp.sequence));
                events.for_each(|(index, stamp)| {
                    each(BrowsedEvent { partition: self.index, record, index, stamp })
                });
                numbers.start = record.header.end_sequence();
                records.pop();
            }
        }
    }

    /// Takes about `bytes` off one end of what is unread. It goes by offset, since sequence numbers have holes.
    fn take_stretch(&mut self, bytes: u64, backwards: bool) -> Result<Range<SequenceNumber>, Stall> {
        let (log, Range { start, end }) = (&self.partition.lock().log, self.unread.clone());
        if backwards {
            let last = log.first_from(end)?.map_or(log.end(), |found| found.before).last;
            let from =
                last.map(|last| log.sequence_at(Offset(last.offset.0.saturating_sub(bytes)))).transpose()?;
            self.unread.end = from.filter(|from| *from < end).map_or(start, |from| from.max(start));
            return Ok(self.unread.end..end);
        }
        self.unread.start = match log.first_from(start)?.map(|found| found.header) {
            Some(first) => {
                log.sequence_at(Offset(first.first.offset.0 + bytes))?.max(first.end_sequence()).min(end)
            }
            None => end,
        };
        Ok(start..self.unread.start)
    }

    /// The next event's rank, after reading ahead if need be.
    fn peek(
        &mut self,
        bytes: u64,
        backwards: bool,
        wanted: &mut impl FnMut(&BrowsedEvent) -> bool,
    ) -> Result<Option<Rank>, Stall> {
        while self.ahead.is_empty() && !self.unread.is_empty() {
            let (stretch, mut ahead) = (self.take_stretch(bytes, backwards)?, VecDeque::new());
            self.walk(stretch, |event| {
                let rank = Rank {
                    time: event.stamp.enqueued,
                    partition: event.partition,
                    sequence: event.stamp.sequence,
                };
                ahead.push_back((rank, event.record.step(event.index), wanted(&event)));
            })?;
            self.ahead = ahead;
        }
        Ok(if backwards { self.ahead.back() } else { self.ahead.front() }.map(|(rank, ..)| *rank))
    }
}

/// Where a forward listing starts. What the policies would do to a reader plays no part.
fn start(geo: &Replication, log: &Log, from: &str, one_partition: bool) -> Result<SequenceNumber, Stall> {
    if let Ok(time) = humantime::parse_rfc3339_weak(from) {
        return Ok(locate(
            log,
            Start::Time(Timestamp(0).plus(time.duration_since(UNIX_EPOCH).unwrap_or_default())),
        )?);
    }
    let cursor = Cursor { inclusive: true, ..Cursor::after(from)? };
    if from == "earliest" {
        return Ok(log.begin().sequence);
    } else if !one_partition {
        return Err(Refusal::Invalid(format!(
            "the position {} belongs to one partition; choose which",
            quoted(from)
        ))
        .into());
    }
    let mut geo = geo.clone();
    geo.policies = Policies::default();
    let (history, begin, end) = (log.history(), log.begin(), log.end());
    let mut resolver = Resolver { geo: &geo, history, begin, end, capable: false, touched: Vec::new() };
    Ok(locate(log, resolver.resolve(&cursor)?)?)
}

impl Namespace {
    /// `show` is also given the event's offset, as a current SDK is told it.
    pub async fn browse<T>(
        &self,
        hub: &str,
        query: &EventQuery,
        mut wanted: impl FnMut(&BrowsedEvent) -> bool,
        mut show: impl FnMut(BrowsedEvent, String) -> T,
    ) -> Result<Browsed<T>, Refusal> {
        across_tiers(|| off_the_workers(|| self.try_browse(hub, query, &mut wanted, &mut show))).await
    }

    fn try_browse<T>(
        &self,
        hub: &str,
        query: &EventQuery,
        mut wanted: impl FnMut(&BrowsedEvent) -> bool,
        mut show: impl FnMut(BrowsedEvent, String) -> T,
    ) -> Result<Browsed<T>, Stall> {
        let from = query.from.as_deref().filter(|from| *from != "latest");
        let (backwards, limit) = (from.is_none(), query.limit.unwrap_or(50).clamp(1, MAX_LIMIT));
        let bad = |text| Refusal::Invalid(format!("{} is not a cursor; use a page's 'next'", quoted(text)));
        let after =
            query.cursor.as_deref().map(|text| Rank::parse(text).ok_or_else(|| bad(text))).transpose()?;
        let (hub, geo) = (self.entities.hub(hub)?, &*self.regions.geo());
        let chosen = match query.partition {
            Some(index) => vec![hub.partition(&index.to_string())?],
            None => (0..).zip(&hub.partitions).collect(),
        };

        // A lane first queues under the best rank that it could have, so that most are never read.
        let (mut lanes, mut queue) = (Vec::new(), BTreeSet::new());
        for (index, partition) in chosen {
            let log = &partition.lock().log;
            let (begin, end) = (log.begin().sequence, log.end().sequence);
            let edge = after.map(|after| after.edge(log, backwards)).transpose()?;
            let (unread, time) = match (from, edge) {
                (None, edge) => {
                    (begin..edge.unwrap_or(end).min(end), log.end().last.unwrap_or_default().enqueued)
                }
                (Some(_), Some(edge)) => (edge.max(begin)..end, Timestamp(0)),
                (Some(from), None) => (start(geo, log, from, query.partition.is_some())?..end, Timestamp(0)),
            };
            queue.insert((Rank { time, partition: index, sequence: unread.end }, lanes.len()));
            lanes.push(Lane { partition, index, unread, ahead: VecDeque::new() });
        }

        let lookahead =
            if query.search.is_some() { LOOKAHEAD_BYTES } else { LOOKAHEAD_BYTES / 64 } / lanes.len() as u64;
        let (mut hits, mut examined, mut passed, mut last, mut next) = (Vec::new(), 0, 0, None::<Rank>, None);
        while let Some((queued, at)) = if backwards { queue.pop_last() } else { queue.pop_first() } {
            let lane = &mut lanes[at];
            let Some(rank) = lane.peek(lookahead, backwards, &mut wanted)? else { continue };
            if rank == queued {
                if hits.len() == limit || (passed > PAGE_BYTES && query.search.is_some()) {
                    next = last.map(|last| format!("{}.{}.{}", last.time.0, last.partition, last.sequence));
                    break;
                }
                let taken = if backwards { lane.ahead.pop_back() } else { lane.ahead.pop_front() };
                let (_, size, is_wanted) = taken.unwrap_or((rank, 0, false));
                hits.extend(is_wanted.then_some((at, rank)));
                (examined, passed, last) = (examined + 1, passed + size, Some(rank));
            }
            queue.insert((rank, at));
        }

        // Neighbours are read together, since they mostly share a record.
        hits.sort_unstable();
        let (form, mut events) = (OffsetForm::for_link(geo, true), Vec::new());
        for run in hits.chunk_by(|(lane, rank), (other, following)| {
            lane == other && rank.sequence.0 + 1 == following.sequence.0
        }) {
            let (at, first) = run[0];
            lanes[at].walk(first.sequence..SequenceNumber(first.sequence.0 + run.len() as u64), |event| {
                let stamp = event.stamp;
                let rank = Rank { time: stamp.enqueued, sequence: stamp.sequence, ..first };
                events.push((rank, show(event, form.spell(geo, Some(stamp)))));
            })?;
        }
        events.sort_unstable_by(|(a, _), (b, _)| if backwards { b.cmp(a) } else { a.cmp(b) });
        Ok(Browsed { events: events.into_iter().map(|(_, event)| event).collect(), examined, next })
    }

    /// `None` if the partition holds no event of that number.
    pub async fn event<T>(
        &self,
        hub: &str,
        index: u32,
        sequence: u64,
        mut show: impl FnMut(BrowsedEvent, String) -> T,
    ) -> Result<Option<T>, Refusal> {
        across_tiers(|| off_the_workers(|| self.try_event(hub, index, sequence, &mut show))).await
    }

    fn try_event<T>(
        &self,
        hub: &str,
        index: u32,
        sequence: u64,
        mut show: impl FnMut(BrowsedEvent, String) -> T,
    ) -> Result<Option<T>, Stall> {
        let (hub, geo) = (self.entities.hub(hub)?, &*self.regions.geo());
        let partition = hub.partition(&index.to_string())?.1;
        let first = SequenceNumber(sequence).max(partition.lock().log.begin().sequence);
        let numbers = first..SequenceNumber(sequence.saturating_add(1));
        let (form, mut found) = (OffsetForm::for_link(geo, true), None);
        Lane { partition, index, unread: first..first, ahead: VecDeque::new() }.walk(numbers, |event| {
            let offset = form.spell(geo, Some(event.stamp));
            found = Some(show(event, offset));
        })?;
        Ok(found)
    }
}
