//! One record of a run, for one hub and one consumer group.
//!
//! Facts are folded in as they come, and none is kept, so memory follows ranges of events. A step's wait and the
//! verdict ask the same state.

mod events;
mod fact;
mod handling;
mod index;
mod lead;
mod progress;
mod recorder;

use std::collections::{BTreeMap, BTreeSet};

pub use events::{Events, Position, Span, Track};
pub use fact::{Attach, Checkpoint, Contact, Cutter, Destination, Fact, Trouble};
pub use handling::Handling;
pub use index::EventIndex;
use lead::Lead;
use progress::Partition;
pub use recorder::{Names, Recorder};

use crate::checker::{Evidence, LagSample};

/// More would not be told apart on a timeline.
const CHECKPOINTS_KEPT: usize = 40;

#[derive(Default)]
pub struct History {
    pub(crate) step: usize,
    pub(crate) life: u32,
    by_alias: bool,
    promoted: bool,
    pub(crate) acknowledged: Events,
    pub(crate) stored: Events,
    pub(crate) log: Events,
    pub(crate) removed: Events,
    pub(crate) foreign: Events,
    pub(crate) surplus: Events,
    pub(crate) cuts: Vec<(Span, Cutter)>,
    /// As the journal has it.
    pub(crate) delivered: Handling,
    /// As the markers have it.
    pub(crate) processed: Handling,
    lead: Lead,
    pub(crate) tracks: BTreeMap<Track, TrackHistory>,
    partitions: BTreeMap<u32, Partition>,
    applications: BTreeMap<u32, Application>,
    instances: BTreeMap<u64, Instance>,
    /// The open links, each with the applications that were running when it opened.
    links: BTreeMap<u64, BTreeSet<u32>>,
    pub(crate) attaches: u64,
    pub(crate) checkpoints: u64,
    /// Writes to blobs that may be checkpoints, in a layout that we cannot read.
    pub(crate) own_blobs: u64,
    /// Whether the group has used a store of ours at all.
    pub(crate) uses_store: bool,
    /// Goes up with every link, refusal, claim and question.
    pub(crate) signs_of_life: u64,
    pub(crate) lag: Vec<LagSample>,
    /// By whether it is the output hubs.
    pub(crate) destinations: BTreeMap<bool, Destination>,
    pub(crate) dropped: Vec<(Option<usize>, String)>,
    pub(crate) unclaimed: Events,
    pub(crate) resent: Events,
}

/// One command, however often it is started.
#[derive(Default)]
struct Application {
    /// Once it has printed a marker, only markers count for it.
    has_markers: bool,
    /// What went to links that may be its own, and what of that had gone to the group before.
    delivered: Events,
    redelivered: Events,
}

struct Instance {
    application: u32,
    attaches_before: u64,
    is_running: bool,
}

#[derive(Default)]
pub struct TrackHistory {
    pub openings: Vec<Opening>,
    /// The numbers at which the group's first and latest links started, moved back by any cut since.
    pub first_position: Option<u64>,
    pub latest_position: u64,
    /// Since the latest link opened.
    trouble: Option<Trouble>,
    cut: Option<Span>,
    /// An even sample of those that were written.
    pub checkpoints: Vec<Checkpoint>,
    checkpoints_written: u64,
    /// The first event of each step in which any was stored.
    pub steps: Vec<(Position, usize)>,
    /// What each step saw delivered, and the last checkpoint of each.
    pub delivered_in: Vec<(Span, usize)>,
    pub checkpointed_in: Vec<(Position, usize)>,
}

/// How things stood on a track at some moment.
#[derive(Clone)]
pub struct Setting {
    pub step: usize,
    pub checkpoint: Option<Checkpoint>,
    pub trouble: Option<Trouble>,
    pub cut: Option<Span>,
    pub promoted: bool,
    /// Set while the group's position is from an earlier life of the hub.
    pub reborn_by_alias: Option<bool>,
}

/// A link, and how things stood when it opened.
pub struct Opening {
    pub attach: Attach,
    pub setting: Setting,
    /// Whether it is the partition's first link since an instance started, and so shows what was stored.
    pub follows_a_start: bool,
    /// How many links had opened before it, on any track.
    pub number: u64,
    /// The last event that had been delivered.
    delivered_until: Option<Position>,
}

impl FromIterator<Fact> for History {
    fn from_iter<T: IntoIterator<Item = Fact>>(facts: T) -> Self {
        let mut history = Self::default();
        facts.into_iter().for_each(|fact| history.record(fact));
        history
    }
}

impl History {
    pub fn record(&mut self, fact: Fact) {
        self.follow(&fact);
        match fact {
            Fact::Step(step) => self.step = step,
            Fact::Stored(span) => self.store(span),
            Fact::Acknowledged(span) => self.acknowledged.insert(span),
            Fact::Foreign(span) => self.foreign.insert(span),
            Fact::Surplus(span) => self.surplus.insert(span),
            Fact::Removed(span) => {
                self.note_passed(span);
                self.removed.insert(span);
                self.log.remove(span);
            }
            Fact::Cut(span, cutter) => self.cut(span, *cutter),
            Fact::Promoted => {
                self.promoted = true;
                self.links.clear();
            }
            Fact::Reborn { life, by_alias } => (self.life, self.by_alias) = (life, by_alias),
            Fact::Restarted => self.links.clear(),
            Fact::Started { instance, application, owes_markers } => {
                self.applications.entry(application).or_default().has_markers |= owes_markers;
                self.instances.insert(
                    instance,
                    Instance { application, attaches_before: self.attaches, is_running: true },
                );
            }
            Fact::Ended { instance } => {
                self.instances.entry(instance).and_modify(|it| it.is_running = false);
            }
            Fact::Contact(contact) => {
                self.uses_store |= contact != Contact::Hub;
                self.own_blobs += u64::from(contact == Contact::OwnBlob);
            }
            Fact::Owned { .. } => self.uses_store = true,
            Fact::Attached(attach) => self.attach(*attach),
            Fact::Detached { reader } => drop(self.links.remove(&reader)),
            Fact::Trouble(trouble) => {
                let track = self.tracks.entry(trouble.track).or_default();
                track.trouble = Some(*trouble);
            }
            Fact::Delivered { reader, span } => self.deliver(reader, span),
            Fact::Processed { instance, span, key } => self.process(instance, span, key),
            Fact::Checkpoint(checkpoint) => self.checkpoint(*checkpoint),
            Fact::OutputRead { checkpoints, at } => self.compare_checkpoints_with_markers(checkpoints, at),
            Fact::LagSample => self.sample_lag(),
            Fact::Found(destination) => drop(self.destinations.insert(destination.is_hub, *destination)),
            Fact::Claims { dropped, unclaimed, resent } => {
                (self.dropped, self.unclaimed, self.resent) = (dropped, unclaimed, resent)
            }
            Fact::Audited(found) => self.log = found.into_iter().collect(),
        }
    }

    /// `Processed` if every application that ran is held to markers.
    pub fn evidence(&self) -> Evidence {
        let all = !self.applications.is_empty() && self.silent().next().is_none();
        if all { Evidence::Processed } else { Evidence::Delivered }
    }

    pub(crate) fn has_markers(&self, application: u32) -> bool {
        self.applications.get(&application).is_some_and(|application| application.has_markers)
    }

    pub(crate) fn any_has_markers(&self) -> bool {
        self.applications.values().any(|application| application.has_markers)
    }

    fn silent(&self) -> impl Iterator<Item = &Application> {
        self.applications.values().filter(|application| !application.has_markers)
    }

    /// The best that is known: the markers, and for an application that prints none, what it was sent.
    pub(crate) fn handling(&self) -> Handling {
        if !self.applications.is_empty() && !self.any_has_markers() {
            return self.delivered.clone();
        }
        let mut handling = self.processed.clone();
        for application in self.silent() {
            handling.given.extend(application.delivered.spans());
            handling.repeated.extend(application.redelivered.spans());
        }
        handling
    }

    /// The parts of `span` that are owed to the group, and that it is not known to have had.
    pub(crate) fn unhandled(&self, span: Span) -> Vec<Span> {
        let excused = [&self.processed.given, &self.foreign, &self.surplus];
        let had = excused.into_iter().chain(self.silent().map(|application| &application.delivered));
        had.fold(vec![span], |left, had| left.into_iter().flat_map(|span| had.outside(span)).collect())
    }

    pub(crate) fn open_links(&self) -> BTreeSet<u64> {
        self.links.keys().copied().collect()
    }

    /// The numbers from the group's first position to the furthest that it has reached in the log.
    pub(crate) fn covered(&self, track: Track, given: &Events) -> std::ops::Range<u64> {
        let history = self.tracks.get(&track);
        let first = history.and_then(|history| history.first_position).unwrap_or(0);
        let furthest = given.on(track).rev().find_map(|given| self.log.within(given).last());
        let checkpoint = self.checkpoint_at(track.partition).filter(|at| self.log.contains(track, *at));
        let lasts = [furthest.map(|span| span.last), checkpoint.map(|(_, sequence)| sequence)];
        let reached = lasts.into_iter().flatten().map(|last| last + 1).max().unwrap_or(0);
        first..reached.max(history.map_or(0, |history| history.latest_position)).max(first)
    }

    pub(crate) fn setting(&self, track: Track) -> Setting {
        let history = self.tracks.get(&track);
        let checkpoint = self.partition(track.partition).checkpoint.clone();
        let is_from_before = match &checkpoint {
            Some(checkpoint) => checkpoint.track.life < track.life,
            None => track.life > 0 && self.delivered.given.on(track).next().is_none(),
        };
        Setting {
            step: self.step,
            checkpoint,
            trouble: history.and_then(|history| history.trouble.clone()),
            cut: history.and_then(|history| history.cut),
            promoted: self.promoted,
            reborn_by_alias: is_from_before.then_some(self.by_alias),
        }
    }

    fn store(&mut self, span: Span) {
        self.stored.insert(span);
        self.log.insert(span);
        let steps = &mut self.tracks.entry(span.track).or_default().steps;
        if steps.last().is_none_or(|(_, step)| *step < self.step) {
            steps.push((span.start(), self.step));
        }
    }

    /// What the group had moved past still counts once it has left the log.
    fn note_passed(&mut self, leaving: Span) {
        let passed = |given: &Events| {
            let covered = self.covered(leaving.track, given);
            Vec::from_iter(self.log.within(leaving).filter_map(|held| held.clip(covered.start, covered.end)))
        };
        let (by_journal, by_markers) = (passed(&self.delivered.given), passed(&self.processed.given));
        self.delivered.passed.extend(by_journal);
        self.processed.passed.extend(by_markers);
    }

    fn cut(&mut self, span: Span, cutter: Cutter) {
        // A library may rightly drop what it holds of a tail that a promotion cuts.
        if cutter == Cutter::Alias {
            self.note_passed(span);
        }
        self.log.remove(span);
        self.cuts.push((span, cutter));
        let track = self.tracks.entry(span.track).or_default();
        track.first_position = track.first_position.map(|first| first.min(span.first));
        track.latest_position = track.latest_position.min(span.first);
        track.cut = Some(span);
    }

    fn attach(&mut self, attach: Attach) {
        let (track, setting) = (attach.track, self.setting(attach.track));
        let running = self.instances.values().filter(|instance| instance.is_running);
        self.links.insert(attach.reader, running.map(|instance| instance.application).collect());
        // A group that read the partition in an earlier life is owed the whole of this one.
        let was_read = (0..track.life).any(|life| self.openings(Track { life, ..track }).next().is_some());
        let started_at = self.instances.values().next_back().map_or(0, |newest| newest.attaches_before);
        let history = self.tracks.entry(track).or_default();
        history.first_position.get_or_insert(if was_read { 0 } else { attach.first });
        (history.latest_position, history.trouble) = (attach.first, None);
        history.openings.push(Opening {
            follows_a_start: history.openings.last().is_none_or(|last| last.number < started_at),
            number: self.attaches,
            delivered_until: self.delivered.given.on(track).next_back().map(Span::end),
            attach,
            setting,
        });
        self.attaches += 1;
    }

    pub(crate) fn openings(&self, track: Track) -> impl DoubleEndedIterator<Item = &Opening> {
        self.tracks.get(&track).into_iter().flat_map(|history| &history.openings)
    }

    fn deliver(&mut self, reader: u64, span: Span) {
        for number in self.links.get(&reader).into_iter().flatten() {
            let application = self.applications.entry(*number).or_default();
            application.redelivered.extend(self.delivered.given.within(span));
            application.delivered.insert(span);
        }
        let TrackHistory { openings, delivered_in, .. } = self.tracks.entry(span.track).or_default();
        if !delivered_in.last_mut().is_some_and(|(last, step)| *step == self.step && last.absorb(span)) {
            delivered_in.push((span, self.step));
        }
        self.delivered.give(span, None, openings);
    }

    fn process(&mut self, instance: u64, span: Span, key: Option<u32>) {
        let known = self.instances.get(&instance);
        if let Some(known) = known {
            self.applications.entry(known.application).or_default().has_markers = true;
        }
        let attaches_before = known.map_or(0, |known| known.attaches_before);
        let openings = &self.tracks.entry(span.track).or_default().openings;
        let order = key.map(|key| handling::Order { instance, key, attaches_before });
        self.processed.give(span, order, openings);
    }

    fn checkpoint(&mut self, checkpoint: Checkpoint) {
        (self.checkpoints, self.uses_store) = (self.checkpoints + 1, true);
        self.lead.expect(&checkpoint, self.checkpoints);
        let history = self.tracks.entry(checkpoint.track).or_default();
        history.checkpoints_written += 1;
        history.checkpointed_in.pop_if(|(_, step)| *step == self.step);
        history
            .checkpointed_in
            .extend(checkpoint.sequence.map(|sequence| ((checkpoint.segment, sequence), self.step)));
        // The newest is always kept, and takes the place of the one before unless that belongs to the sample.
        let every = (history.checkpoints_written / CHECKPOINTS_KEPT as u64 + 1).next_power_of_two();
        if history.checkpoints_written % every != 1 % every {
            history.checkpoints.pop();
        }
        history.checkpoints.push(checkpoint);
    }

    fn sample_lag(&mut self) {
        for (&partition, state) in &self.partitions {
            let (track, Some(checkpoint)) = (self.track(partition), &state.checkpoint) else { continue };
            let Some((sequence, last)) = checkpoint.sequence.zip(self.log.on(track).next_back()) else {
                continue;
            };
            let waiting = |span: Span| match (span.track.life, span.segment) {
                same if same == (checkpoint.track.life, checkpoint.segment) => {
                    span.clip(sequence + 1, u64::MAX)
                }
                other => (other > (checkpoint.track.life, checkpoint.segment)).then_some(span),
            };
            let backlog = self.log.on(track).filter_map(waiting).map(Span::count).sum();
            let (step, lag) = (self.step, last.last as i64 - sequence as i64);
            self.lag.push(LagSample { step, partition, lag, backlog, misleading: lag <= 0 && backlog > 0 });
        }
    }
}
