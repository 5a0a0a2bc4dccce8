//! Where the group has got to on each partition, for steps to wait on.

use std::collections::BTreeMap;

use super::{Checkpoint, Fact, History, Position, Span, Track, Trouble};

#[derive(Default)]
pub struct Partition {
    /// The link that attached last.
    pub reader: Option<Reader>,
    pub ever_read: bool,
    /// Where the first link since an instance started began. No running handler has an earlier event in hand.
    pub resumed_at: Option<u64>,
    pub checkpoint: Option<Checkpoint>,
    pub owner: Option<String>,
    pub attached_since_claim: bool,
    /// The owner when the last link attached. One whose claim lapses keeps its link, and claims again.
    attached_under: Option<String>,
    pub trouble: Option<Trouble>,
    /// How often in a row that has happened, with nothing new in the log that could end it.
    pub troubles: u32,
    /// The last event that was processed, unless a link has gone back since.
    pub latest_processed: Option<Position>,
    /// Readers are not shown the events from this number on.
    hidden_from: Option<u64>,
}

pub struct Reader {
    pub number: u64,
    pub identifier: Option<String>,
    pub first: u64,
    pub next: u64,
    /// Some consumers open a link for each batch, so one that has closed still says how far they got.
    pub is_open: bool,
}

impl Partition {
    pub fn open_reader(&self) -> Option<&Reader> {
        self.reader.as_ref().filter(|reader| reader.is_open)
    }
}

static UNTOUCHED: Partition = Partition {
    reader: None,
    ever_read: false,
    resumed_at: None,
    checkpoint: None,
    owner: None,
    attached_since_claim: false,
    attached_under: None,
    trouble: None,
    troubles: 0,
    latest_processed: None,
    hidden_from: None,
};

impl History {
    pub(crate) fn track(&self, partition: u32) -> Track {
        Track { life: self.life, partition }
    }

    pub(crate) fn partition(&self, index: u32) -> &Partition {
        self.partitions.get(&index).unwrap_or(&UNTOUCHED)
    }

    fn change(&mut self, track: Track, change: impl FnOnce(&mut Partition)) {
        if track.life == self.life {
            change(self.partitions.entry(track.partition).or_default());
        }
    }

    fn change_all(&mut self, change: impl FnMut(&mut Partition)) {
        self.partitions.values_mut().for_each(change);
    }

    pub(super) fn follow(&mut self, fact: &Fact) {
        let is_a_sign = matches!(
            fact,
            Fact::Attached(_) | Fact::Trouble(_) | Fact::Contact(_) | Fact::Owned { owner: Some(_), .. }
        );
        self.signs_of_life += u64::from(is_a_sign);
        match fact {
            Fact::Promoted | Fact::Restarted => self.change_all(|it| (it.reader, it.troubles) = (None, 0)),
            Fact::Reborn { .. } => {
                self.change_all(|it| (it.reader, it.troubles, it.latest_processed) = (None, 0, None));
            }
            Fact::Started { .. } => self.change_all(|it| {
                it.reader.take_if(|reader| !reader.is_open);
                (it.troubles, it.resumed_at) = (0, None);
            }),
            Fact::Owned { partition, owner } => self.change(self.track(*partition), |it| {
                if it.owner != *owner {
                    (it.owner, it.attached_since_claim) =
                        (owner.clone(), owner.is_some() && *owner == it.attached_under);
                }
            }),
            Fact::Attached(attach) => self.change(attach.track, |it| {
                let (number, first, identifier) = (attach.reader, attach.first, attach.identifier.clone());
                it.reader = Some(Reader { number, identifier, first, next: first, is_open: true });
                (it.ever_read, it.attached_since_claim, it.attached_under) = (true, true, it.owner.clone());
                it.resumed_at = Some(it.resumed_at.map_or(first, |at| at.min(first)));
                it.latest_processed.take_if(|(_, sequence)| first < *sequence);
                if it.trouble.as_ref().is_some_and(|trouble| trouble.code.is_some()) {
                    it.troubles = 0;
                }
            }),
            Fact::Detached { reader } => self.detach(*reader),
            Fact::Trouble(trouble) => self.change(trouble.track, |it| {
                let is_the_same = it.trouble.as_ref().is_some_and(|last| last.filter == trouble.filter);
                it.troubles = if is_the_same { it.troubles + 1 } else { 1 };
                it.trouble = Some((**trouble).clone());
            }),
            Fact::Delivered { reader, span } => self.change(span.track, |it| {
                let latest = it.reader.iter_mut().filter(|latest| latest.number == *reader);
                latest.for_each(|latest| latest.next = span.last + 1);
            }),
            Fact::Processed { span, .. } => {
                self.change(span.track, |it| (it.latest_processed, it.troubles) = (Some(span.end()), 0));
            }
            Fact::Checkpoint(checkpoint) => {
                let partition = self.partitions.entry(checkpoint.track.partition).or_default();
                partition.checkpoint = Some((**checkpoint).clone());
            }
            _ => {}
        }
    }

    /// A Kafka member that gets a partition back goes on by the link that it had, so that is the reader again.
    fn detach(&mut self, number: u64) {
        let is_its = |it: &Partition| it.reader.as_ref().is_some_and(|reader| reader.number == number);
        let Some(index) = self.partitions.iter().find(|(_, it)| is_its(it)).map(|(index, _)| *index) else {
            return;
        };
        let kafka = self.openings(self.track(index)).filter(|opening| opening.attach.is_kafka());
        let earlier =
            kafka.map(|it| it.attach.reader).filter(|it| *it != number && self.links.contains_key(it)).max();
        self.change(self.track(index), |it| {
            it.reader
                .iter_mut()
                .for_each(|it| (it.number, it.is_open) = (earlier.unwrap_or(number), earlier.is_some()));
        });
    }

    /// Gives a position past the end another chance, since a step has sent more.
    pub(crate) fn forgive_troubles(&mut self) {
        self.change_all(|it| {
            if it.trouble.as_ref().is_some_and(|trouble| trouble.code.as_deref() == Some("past-the-end")) {
                it.troubles = 0;
            }
        });
    }

    pub(crate) fn hide_from(&mut self, partition: u32, sequence: Option<u64>) {
        self.change(self.track(partition), |partition| partition.hidden_from = sequence);
    }

    /// The run's own events that a reader could have now.
    pub(crate) fn readable(&self, partition: u32) -> impl DoubleEndedIterator<Item = Span> {
        let until = self.partition(partition).hidden_from.unwrap_or(u64::MAX);
        let visible = self.log.on(self.track(partition)).filter_map(move |span| span.clip(0, until));
        visible.flat_map(|span| self.foreign.outside(span))
    }

    pub(crate) fn end(&self, partition: u32) -> Option<Position> {
        self.readable(partition).next_back().map(Span::end)
    }

    /// How many readable events come after `position`.
    pub(crate) fn count_after(&self, partition: u32, position: Option<Position>) -> u64 {
        let after = self.readable(partition).filter_map(|span| span.between(position, (u64::MAX, u64::MAX)));
        after.map(Span::count).sum()
    }

    pub(crate) fn furthest_delivered(&self, partition: u32) -> Option<Position> {
        self.delivered.given.on(self.track(partition)).next_back().map(Span::end)
    }

    pub(crate) fn furthest_processed(&self, partition: u32) -> Option<Position> {
        self.processed.given.on(self.track(partition)).next_back().map(Span::end)
    }

    /// Whether every running instance is held to markers.
    pub(crate) fn markers_show_progress(&self) -> bool {
        let mut running = self.instances.values().filter(|instance| instance.is_running).peekable();
        running.peek().is_some() && running.all(|instance| self.has_markers(instance.application))
    }

    /// The furthest event that the running instances are known to have had.
    pub(crate) fn furthest_handled(&self, partition: u32) -> Option<Position> {
        let track = self.track(partition);
        let by_silent = self.silent().filter_map(|application| application.delivered.on(track).next_back());
        by_silent.map(Span::end).max().max(self.furthest_processed(partition))
    }

    /// Of the events with this number that the group was sent, the newest.
    pub(crate) fn last_delivered_as(&self, partition: u32, sequence: u64) -> Option<Span> {
        let delivered = &self.delivered.given;
        let mut spans = (0..=self.life).flat_map(|life| delivered.on(Track { life, partition })).rev();
        spans.find_map(|span| span.clip(sequence, sequence.saturating_add(1)))
    }

    pub(crate) fn checkpoint_at(&self, partition: u32) -> Option<Position> {
        let checkpoint =
            self.partition(partition).checkpoint.as_ref().filter(|it| it.track.life == self.life)?;
        Some((checkpoint.segment, checkpoint.sequence?))
    }

    pub(crate) fn has_ownership(&self) -> bool {
        self.partitions.values().any(|partition| partition.owner.is_some())
    }

    /// Whether `instances` owners have shares of `partitions` that differ by one at most. Without ownership records,
    /// readers' names stand in for them.
    pub(crate) fn is_balanced(&self, partitions: u32, instances: usize) -> bool {
        let (has_records, mut shares) = (self.has_ownership(), BTreeMap::new());
        for partition in (0..partitions).map(|index| self.partition(index)) {
            let reader = partition.open_reader().and_then(|reader| reader.identifier.as_ref());
            *shares.entry(if has_records { partition.owner.as_ref() } else { reader }).or_insert(0_usize) +=
                1;
        }
        let fair = partitions as usize / instances.max(1);
        let is_fair = shares.len() == instances.min(partitions as usize)
            && shares.iter().all(|(owner, share)| owner.is_some() && (fair..=fair + 1).contains(share));
        is_fair || !has_records && instances == 1
    }
}
