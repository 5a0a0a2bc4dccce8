//! Where the group has got to on each partition, kept as the facts come, for steps to wait on.

use std::collections::{BTreeMap, BTreeSet};

use crate::checker::{Checkpoint, Events, Fact, Position, Span, Track, Trouble};

pub struct Progress {
    pub life: u32,
    pub log: Events,
    pub delivered: Events,
    /// Where each region's numeric offsets start.
    pub offset_bases: BTreeSet<u64>,
    /// Goes up with every sign of a consumer: a link, a refusal or a claim.
    pub signs_of_life: u64,
    pub partitions: Vec<Partition>,
    processed: Events,
}

#[derive(Default)]
pub struct Partition {
    /// The link that attached last, while it lasts.
    pub reader: Option<Reader>,
    pub ever_read: bool,
    pub checkpoint: Option<Checkpoint>,
    pub owner: Option<String>,
    pub attached_since_claim: bool,
    pub trouble: Option<Trouble>,
    /// How often in a row that has happened, with nothing new in the log that could end it.
    pub troubles: u32,
    /// The last event that was processed, unless a link has gone back since.
    latest_processed: Option<Position>,
    hidden_from: Option<u64>,
}

pub struct Reader {
    pub number: u64,
    pub identifier: Option<String>,
    first: u64,
    next: u64,
}

/// How much a step asks before it takes a partition for read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Proof {
    Delivered,
    /// An application may pass over events that it has had before, without a word.
    ProcessedOnce,
    ProcessedOnThisLink,
}

impl Progress {
    pub fn new(partitions: u32) -> Self {
        Self {
            life: 0,
            log: Events::default(),
            delivered: Events::default(),
            offset_bases: BTreeSet::from([0]),
            signs_of_life: 0,
            partitions: (0..partitions).map(|_| Partition::default()).collect(),
            processed: Events::default(),
        }
    }

    pub fn track(&self, partition: u32) -> Track {
        Track { life: self.life, partition }
    }

    fn change(&mut self, track: Track, change: impl FnOnce(&mut Partition)) {
        if let Some(partition) =
            self.partitions.get_mut(track.partition as usize).filter(|_| track.life == self.life)
        {
            change(partition);
        }
    }

    pub fn take(&mut self, fact: &Fact) {
        match fact {
            Fact::Stored(span) => {
                self.log.insert(*span);
                self.change(span.track, |partition| partition.troubles = 0);
            }
            Fact::Removed(span) | Fact::Cut(span, _) => self.log.remove(*span),
            Fact::Promoted => self.forget_readers(),
            Fact::Reborn { life, .. } => {
                self.life = *life;
                self.forget_readers();
                self.partitions.iter_mut().for_each(|partition| partition.latest_processed = None);
            }
            Fact::Started { .. } => self.partitions.iter_mut().for_each(|partition| partition.troubles = 0),
            Fact::Attached(attach) => {
                self.signs_of_life += 1;
                self.change(attach.track, |partition| {
                    let (number, first) = (attach.reader, attach.first);
                    partition.reader = Some(Reader { number, identifier: None, first, next: first });
                    (partition.ever_read, partition.attached_since_claim) = (true, true);
                    partition.latest_processed.take_if(|(_, sequence)| first < *sequence);
                    if partition.trouble.as_ref().is_some_and(|trouble| trouble.code.is_some()) {
                        partition.troubles = 0;
                    }
                });
            }
            Fact::Trouble(trouble) => {
                self.signs_of_life += 1;
                self.change(trouble.track, |partition| {
                    let is_the_same =
                        partition.trouble.as_ref().is_some_and(|last| last.filter == trouble.filter);
                    partition.troubles = if is_the_same { partition.troubles + 1 } else { 1 };
                    partition.trouble = Some((**trouble).clone());
                });
            }
            Fact::Delivered { reader, span } => {
                self.delivered.insert(*span);
                self.change(span.track, |partition| {
                    let current = partition.reader.iter_mut().filter(|current| current.number == *reader);
                    current.for_each(|current| current.next = span.last + 1);
                });
            }
            Fact::Processed { span, .. } => {
                self.processed.insert(*span);
                self.change(span.track, |partition| {
                    (partition.latest_processed, partition.troubles) = (Some(span.end()), 0)
                });
            }
            Fact::Checkpoint(checkpoint) => {
                self.change(checkpoint.track, |partition| {
                    partition.checkpoint = Some((**checkpoint).clone())
                });
            }
            Fact::Acknowledged(_) | Fact::LagSample { .. } | Fact::Audited(_) => {}
        }
    }

    pub fn own(&mut self, partition: u32, owner: Option<String>) {
        self.signs_of_life += u64::from(owner.is_some());
        self.change(self.track(partition), |partition| {
            if partition.owner != owner {
                (partition.owner, partition.attached_since_claim) = (owner, false);
            }
        });
    }

    pub fn name_reader(&mut self, number: u64, partition: u32, identifier: Option<String>) {
        self.change(self.track(partition), |partition| {
            if let Some(reader) = partition.reader.as_mut().filter(|reader| reader.number == number) {
                reader.identifier = identifier;
            }
        });
    }

    pub fn detach(&mut self, number: u64) {
        for partition in &mut self.partitions {
            partition.reader.take_if(|reader| reader.number == number);
        }
    }

    pub fn forget_readers(&mut self) {
        self.partitions.iter_mut().for_each(|partition| (partition.reader, partition.troubles) = (None, 0));
    }

    pub fn hide_from(&mut self, partition: u32, sequence: Option<u64>) {
        self.change(self.track(partition), |partition| partition.hidden_from = sequence);
    }

    /// The events that a reader could have now.
    pub fn readable(&self, partition: u32) -> impl DoubleEndedIterator<Item = Span> {
        let until = self.partitions[partition as usize].hidden_from.unwrap_or(u64::MAX);
        self.log.on(self.track(partition)).filter_map(move |span| span.clip(0, until))
    }

    pub fn end(&self, partition: u32) -> Option<Position> {
        self.readable(partition).next_back().map(Span::end)
    }

    /// Of the events with this number that the group was sent, the newest.
    pub fn last_delivered_as(&self, partition: u32, sequence: u64) -> Option<Span> {
        let mut spans = (0..=self.life).flat_map(|life| self.delivered.on(Track { life, partition })).rev();
        spans.find_map(|span| span.clip(sequence, sequence.saturating_add(1)))
    }

    /// Whether its reader has nothing more to come, and what came has been dealt with.
    pub fn is_read(&self, index: u32, proof: Proof) -> bool {
        let partition = &self.partitions[index as usize];
        let Some(reader) = &partition.reader else { return false };
        let Some(end) = self.end(index) else { return true };
        reader.first > end.1
            || reader.next > end.1
                && match proof {
                    Proof::Delivered => true,
                    Proof::ProcessedOnce => self.processed.contains(self.track(index), end),
                    Proof::ProcessedOnThisLink => partition.latest_processed == Some(end),
                }
    }

    pub fn checkpoint(&self, index: u32) -> Option<Position> {
        let checkpoint = self.partitions[index as usize].checkpoint.as_ref()?;
        // One with no number cannot be placed, and is taken at its word.
        let position =
            checkpoint.sequence.map_or(self.end(index), |sequence| Some((checkpoint.segment, sequence)));
        position.filter(|_| checkpoint.track.life == self.life)
    }

    pub fn was_processed(&self, index: u32, position: Position) -> bool {
        self.processed.contains(self.track(index), position)
    }

    /// Whether `instances` owners have shares that differ by one at most. Without ownership records, readers' names
    /// stand in for them.
    pub fn is_balanced(&self, instances: usize) -> bool {
        let has_records = self.partitions.iter().any(|partition| partition.owner.is_some());
        let mut shares = BTreeMap::new();
        for partition in &self.partitions {
            let reader = partition.reader.as_ref().and_then(|reader| reader.identifier.as_ref());
            *shares.entry(if has_records { partition.owner.as_ref() } else { reader }).or_insert(0_usize) +=
                1;
        }
        let fair = self.partitions.len() / instances.max(1);
        let is_fair = shares.len() == instances.min(self.partitions.len())
            && shares.iter().all(|(owner, share)| owner.is_some() && (fair..=fair + 1).contains(share));
        is_fair || !has_records && instances == 1
    }
}
