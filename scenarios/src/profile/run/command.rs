//! What a user's command has had, by the same history and checker as in a drill.

use std::time::{Duration, Instant};

use hubsim_emulator::{Admin, AdminError, Effect, Fault, HubInfo, Operation};

use super::gauge::{Gauge, Reading};
use super::session::{CommandMeasured, HeadStart};
use crate::application::{Marker, Markers};
use crate::checker::{Evidence, check};
use crate::history::{Fact, Names, Recorder, Span};
use crate::profile::ledger::now;
use crate::profile::worker::protocol::{Status, Tally};

/// How long a command has for its first marker, once it has been sent everything.
const FIRST_MARKER: Duration = Duration::from_secs(1);
/// A handler that has been quiet for this long will not go back for what it has left out.
const PASSED_OVER: Duration = Duration::from_secs(3);
/// Longer than any SDK's default pause between two claims.
const LAST_CLAIM: Duration = Duration::from_secs(45);

/// The events that a command is given, and how they come.
pub(super) struct Traffic {
    pub backlog: u64,
    /// Events a second that are due; 0 if any producer has no rate.
    pub rate: f64,
    /// Whether to keep the backlog from it until it has claimed every partition.
    pub holds_backlog: bool,
}

/// The backlog is kept from the command.
struct Hold {
    fault: String,
    /// The count of links, and when it last changed.
    attaches: (u64, Instant),
    first_attach_at: Option<u64>,
}

pub(super) struct CommandWatch {
    pub recorder: Recorder,
    admin: Admin,
    hub: String,
    /// For each partition, the last event of its backlog.
    backlog_ends: Vec<Option<u64>>,
    instances: Vec<Markers>,
    heard: Vec<(usize, Marker)>,
    last_marker_at: Instant,
    /// The first that named no event.
    unreadable: Option<Marker>,
    /// By the journal, and by the markers.
    gauges: [Gauge; 2],
    marked: u64,
    hold: Option<Hold>,
    ramp_micros: u64,
    /// The hub once nothing more is sent to it, and since when the command has been sent all of that.
    end: Option<HubInfo>,
    has_all_since: Option<Instant>,
    /// When it was last seen to have had nothing.
    idle_at: u64,
    head_start: HeadStart,
}

impl CommandWatch {
    /// Nothing may be sent to the hub between the opening of the journal and this.
    pub async fn open(admin: &Admin, names: Names, traffic: Traffic) -> Result<Self, AdminError> {
        let (info, status) = (admin.hub(&names.hub).await?, admin.geo_status().await?);
        let (hub, group) = (names.hub.clone(), names.group.clone());
        let mut recorder = Recorder::new(names, info.incarnation);
        recorder.index.offset_bases.extend(status.regions.iter().map(|region| region.offset_base));
        for partition in status.partitions.iter().filter(|partition| partition.hub == info.name) {
            let track = recorder.history.track(partition.partition);
            let stored = partition.segments.iter().filter_map(|it| {
                Some(Span { track, segment: it.segment, first: it.first_sequence, last: it.last_sequence? })
            });
            stored.for_each(|span| recorder.record(Fact::Stored(span)));
        }
        // Now, so that it takes nothing from what is measured.
        recorder.index.catch_up((admin, &hub), &recorder.history, Some(""), |_, _| ()).await?;

        let mut hold = None;
        if traffic.holds_backlog {
            let mut fault = Fault::new(Effect::Withhold).on(Operation::Receive);
            (fault.hub, fault.group) = (Some(hub.clone()), Some(group));
            let fault = admin.add_fault(fault).await?.name;
            hold = Some(Hold { fault, attaches: (0, Instant::now()), first_attach_at: None });
        }
        let backlog_ends = Vec::from_iter(info.partitions.iter().map(|partition| partition.last_sequence));
        let gauge = || Gauge::new(traffic.backlog, backlog_ends.iter().flatten().count(), traffic.rate);
        Ok(Self {
            recorder,
            admin: admin.clone(),
            hub,
            gauges: [gauge(), gauge()],
            backlog_ends,
            instances: Vec::new(),
            heard: Vec::new(),
            last_marker_at: Instant::now(),
            unreadable: None,
            marked: 0,
            hold,
            ramp_micros: 0,
            end: None,
            has_all_since: None,
            idle_at: now(),
            head_start: HeadStart::default(),
        })
    }

    /// Where a new instance's markers go.
    pub fn add_instance(&mut self) -> Markers {
        let instance = self.instances.len() as u64;
        self.recorder.record(Fact::Started { instance, application: 0, owes_markers: false });
        self.instances.push(Markers::default());
        self.instances[instance as usize].clone()
    }

    /// Before the journal is read, so that it has told of every event in the markers. Returns what to pass to
    /// [`Self::hear`].
    pub fn listen(&mut self) -> Fact {
        for (instance, markers) in self.instances.iter().enumerate() {
            self.heard.extend(markers.take().into_iter().map(|marker| (instance, marker)));
        }
        Fact::OutputRead { checkpoints: self.recorder.history.checkpoints, at: Instant::now() }
    }

    pub async fn hear(&mut self, output_read: Fact) -> Result<(), AdminError> {
        let recorder = &mut self.recorder;
        if !self.heard.is_empty() {
            recorder.index.catch_up((&self.admin, &self.hub), &recorder.history, Some(""), |_, _| ()).await?;
            self.last_marker_at = Instant::now();
        }
        for (instance, marker) in self.heard.drain(..) {
            match marker
                .place()
                .and_then(|(partition, offset)| recorder.index.event_at(partition, offset, &recorder.history))
            {
                Some(event) => {
                    recorder.processed(instance as u64, event);
                    self.marked += 1;
                }
                // A failover may have cut it before it was looked up.
                None if !marker.is_whole || !recorder.history.cuts.is_empty() => {}
                None => drop(self.unreadable.get_or_insert(marker)),
            }
        }
        recorder.record(output_read);
        self.end_hold().await
    }

    /// A load balancer may claim one partition in ten seconds, and the sample would be gone before it had them all.
    async fn end_hold(&mut self) -> Result<(), AdminError> {
        let (history, partitions, opened) =
            (&self.recorder.history, self.backlog_ends.len(), self.attached());
        let Some(hold) = self.hold.as_mut().filter(|_| history.attaches > 0) else { return Ok(()) };
        if hold.attaches.0 != history.attaches {
            hold.attaches = (history.attaches, Instant::now());
        }
        let is_settled = |index| {
            history.partition(index).open_reader().is_some() && history.partition(index).attached_since_claim
        };
        let is_shared_out = opened == partitions
            && history.is_balanced(partitions as u32, self.instances.len())
            && (0..partitions as u32).all(is_settled);
        let first_attach_at = *hold.first_attach_at.get_or_insert_with(now);
        if is_shared_out || !history.has_ownership() || hold.attaches.1.elapsed() > LAST_CLAIM {
            self.admin.remove_fault(&hold.fault).await?;
            (self.hold, self.ramp_micros, self.idle_at) = (None, now() - first_attach_at, now());
        }
        Ok(())
    }

    pub fn finish_at(&mut self, end: HubInfo) {
        self.end = Some(end);
    }

    pub fn is_held(&self) -> bool {
        self.hold.is_some()
    }

    pub fn attached(&self) -> usize {
        (0..self.backlog_ends.len() as u32)
            .filter(|index| self.recorder.history.partition(*index).ever_read)
            .count()
    }

    fn has_markers(&self) -> bool {
        self.recorder.history.any_has_markers()
    }

    /// The group has passed everything before this sequence number.
    fn reached(&self, index: u32, by_markers: bool) -> u64 {
        let history = &self.recorder.history;
        let given = if by_markers { &history.processed.given } else { &history.delivered.given };
        let covered = history.covered(history.track(index), given).end;
        // The checkpoint counts too, and may be ahead of markers that are still to come.
        let furthest = given.on(history.track(index)).next_back().map_or(0, |span| span.last + 1);
        let first = history.partition(index).reader.as_ref().map_or(0, |reader| reader.first);
        if !by_markers || self.last_marker_at.elapsed() > PASSED_OVER {
            covered
        } else {
            covered.min(furthest.max(first))
        }
    }

    pub fn status(&mut self, start: u64) -> Status {
        let at = now();
        if self.attached() == 0 || self.is_held() {
            self.idle_at = at;
        }
        let mut slowest = [0; 2];
        for (by_markers, slowest) in [false, true].into_iter().zip(&mut slowest) {
            let history = &self.recorder.history;
            let opened = (0..).zip(&self.backlog_ends).filter_map(|(index, end)| Some((index, (*end)?)));
            let opened = Vec::from_iter(opened.filter(|(index, _)| history.partition(*index).ever_read));
            let finished =
                opened.iter().filter(|(index, end)| self.reached(*index, by_markers) > *end).count();
            let events = if by_markers { &history.processed } else { &history.delivered }.given.count();
            *slowest = self.gauges[usize::from(by_markers)]
                .take(Reading { at, events, opened: opened.len(), finished }, start);
        }
        let chosen = usize::from(self.has_markers());
        if start == 0 {
            self.head_start.events = self.gauges[chosen].events();
        } else if self.backlog_ends.iter().any(Option::is_some) {
            self.head_start.micros = start.saturating_sub(self.idle_at);
        }
        let ready = self.attached() == self.backlog_ends.len();
        Status { events: self.gauges[chosen].events(), ready, done: self.is_done(), slowest: slowest[chosen] }
    }

    fn is_done(&mut self) -> bool {
        let by_markers = self.has_markers();
        let has_all = self.end.as_ref().is_some_and(|hub| {
            hub.partitions
                .iter()
                .all(|end| end.last_sequence.is_none_or(|last| self.reached(end.id, by_markers) > last))
        });
        self.has_all_since = has_all.then(|| self.has_all_since.unwrap_or_else(Instant::now));
        let history = &self.recorder.history;
        self.has_all_since.is_some_and(|since| match by_markers {
            true => {
                history.log.minus(&history.processed.given).is_empty()
                    || self.last_marker_at.elapsed() > PASSED_OVER
            }
            false => since.elapsed() > FIRST_MARKER,
        })
    }

    pub fn measured(&self) -> (Tally, CommandMeasured, HeadStart) {
        let (history, by_markers) = (&self.recorder.history, self.has_markers());
        let gauge = &self.gauges[usize::from(by_markers)];
        let tally = Tally {
            events: if by_markers { self.marked } else { self.recorder.deliveries },
            ..gauge.tally(self.head_start.micros)
        };
        let findings = check(history, Evidence::Processed);
        let unopened = findings.unobserved.iter().map(|index| history.count_after(*index, None)).sum::<u64>();
        // A profile owes the command every event, wherever it chose to start.
        let unhandled = history.log.minus(&history.handling().given).count();
        let measured = CommandMeasured {
            evidence: history.evidence(),
            missing: unhandled - findings.counts.stalled - unopened,
            unread: findings.counts.stalled + unopened,
            findings,
            steady: gauge.steady(),
            ramp_seconds: self.ramp_micros as f64 / 1e6,
            unreadable_marker: self.unreadable.as_ref().map(Marker::to_string),
        };
        (tally, measured, self.head_start)
    }
}
