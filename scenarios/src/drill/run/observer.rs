//! Turns the journal into the facts about one hub and one consumer group.

use std::collections::{BTreeMap, BTreeSet};

use hubsim_emulator::{AdminError, Attachment, EventRange, Failover, JournalEvent, Refused};

use super::Halt;
use super::progress::Progress;
use super::stage::Stage;
use crate::application::{Misnamed, Name};
use crate::checker::{Attach, Checkpoint, Cutter, Fact, Span, Track, Trouble};
use crate::drill::plan::Plan;

/// Refusals that the same request would get again.
const LASTING: &[&str] = &["past-the-end", "legacy-offset", "lost-position", "invalid", "not-allowed"];

pub struct Observer {
    pub history: Vec<Fact>,
    pub progress: Progress,
    pub assumptions: BTreeSet<String>,
    /// The region that wrote each segment of each life.
    pub regions: BTreeMap<(u32, u64), String>,
    /// What was stored since the sender last looked.
    pub newly_stored: Vec<Span>,
    /// The last refusal that was not of the group's position, in case it keeps an application out.
    pub refusal: Option<String>,
    pub misnamed: Misnamed,
    hub: String,
    group: String,
    container: String,
    /// Of the credential that applications are given.
    key_name: String,
    /// For each of the stage's namespaces.
    cursors: Vec<Option<String>>,
    /// By the namespace's index and the hub's incarnation.
    lives: BTreeMap<(usize, u64), u32>,
    /// The emulator's numbers for readers start again when it restarts, and ours go on.
    readers: BTreeMap<(usize, u64), u64>,
    attaches: u64,
}

impl Observer {
    pub async fn start(stage: &Stage, plan: &Plan, incarnation: u64) -> Result<Self, AdminError> {
        let mut cursors = Vec::new();
        for namespace in &stage.namespaces {
            cursors.push(Some(namespace.journal(Some("latest")).await?.next));
        }
        let mut observer = Self {
            history: Vec::new(),
            progress: Progress::new(stage.hub.partitions.unwrap_or_default()),
            assumptions: BTreeSet::new(),
            regions: BTreeMap::new(),
            newly_stored: Vec::new(),
            refusal: None,
            misnamed: Misnamed::default(),
            hub: stage.hub.name.clone(),
            group: plan.group().into(),
            container: plan.container().into(),
            key_name: super::variables::part(&stage.connection_string, "SharedAccessKeyName=").into(),
            cursors,
            lives: BTreeMap::from([((0, incarnation), 0)]),
            readers: BTreeMap::new(),
            attaches: 0,
        };
        observer.learn_regions(stage).await?;
        Ok(observer)
    }

    pub fn record(&mut self, fact: Fact) {
        self.progress.take(&fact);
        let absorbed = match (self.history.last_mut(), &fact) {
            (Some(Fact::Processed { instance: before, span: grown }), Fact::Processed { instance, span }) => {
                before == instance && grown.absorb(*span)
            }
            _ => false,
        };
        if !absorbed {
            self.history.push(fact);
        }
    }

    pub async fn learn_regions(&mut self, stage: &Stage) -> Result<(), AdminError> {
        let status = stage.admin.geo_status().await?;
        let ours = || status.partitions.iter().filter(|partition| partition.hub == self.hub);
        for info in ours().take(1).flat_map(|partition| &partition.segments) {
            self.regions
                .extend(info.region.clone().map(|region| ((self.progress.life, info.segment), region)));
        }
        self.progress.offset_bases.extend(status.regions.iter().map(|region| region.offset_base));
        for partition in ours() {
            let hidden = stage.hides_unreplicated && status.enabled;
            self.progress.hide_from(partition.partition, hidden.then_some(partition.replicated_until));
        }
        Ok(())
    }

    /// The hub's name now leads to another hub: in the stage's last namespace if an alias moved there.
    pub fn reborn(&mut self, incarnation: u64, by_alias: bool) {
        if by_alias {
            for span in self.progress.log.spans().collect::<Vec<_>>() {
                self.record(Fact::Cut(span, Box::new(Cutter::Alias)));
            }
        }
        let namespace =
            self.lives.keys().map(|(namespace, _)| *namespace).max().unwrap_or(0) + usize::from(by_alias);
        let life = self.progress.life + 1;
        self.lives.insert((namespace, incarnation), life);
        self.record(Fact::Reborn { life, by_alias });
    }

    pub fn emulator_restarted(&mut self) {
        self.cursors.fill(None);
        self.readers.clear();
        self.progress.forget_readers();
    }

    pub async fn drain(&mut self, stage: &Stage) -> Result<(), Halt> {
        let blind = |error: AdminError| Halt::Blind(format!("the journal could not be read: {error}"));
        for (index, namespace) in stage.namespaces.iter().enumerate() {
            loop {
                let page = namespace.journal(self.cursors[index].as_deref()).await.map_err(blind)?;
                if page.gap {
                    return Err(Halt::Blind("the journal overflowed, or the emulator was restarted".into()));
                }
                self.cursors[index] = Some(page.next);
                page.entries.into_iter().for_each(|entry| self.take(index, entry.event));
                if !page.more {
                    break;
                }
            }
        }
        if stage.hides_unreplicated {
            self.learn_regions(stage).await.map_err(blind)?;
        }
        Ok(())
    }

    fn track(&self, namespace: usize, incarnation: u64, partition: u32) -> Option<Track> {
        self.lives.get(&(namespace, incarnation)).map(|&life| Track { life, partition })
    }

    fn span(&self, namespace: usize, range: &EventRange) -> Option<Span> {
        let track = self.track(namespace, range.incarnation, range.partition)?;
        Some(Span { track, segment: range.segment, first: range.first, last: range.last })
    }

    fn is_ours(&self, hub: Option<&str>, group: Option<&str>) -> bool {
        let is = |name: Option<&str>, ours: &str| name.is_some_and(|name| name.eq_ignore_ascii_case(ours));
        is(hub, &self.hub) && is(group, &self.group)
    }

    fn take(&mut self, namespace: usize, event: JournalEvent) {
        match Name::stray_in(&event, &self.hub, &self.group) {
            Some(Name::Group(group)) if group == super::stage::AUDIT_GROUP => {}
            stray => stray.into_iter().for_each(|name| self.misnamed.note(name)),
        }
        match event {
            JournalEvent::Acknowledged(range) | JournalEvent::Unacknowledged(range) => {
                // An answer that was held back is journalled a second time.
                for span in
                    self.span(namespace, &range).map_or(Vec::new(), |span| self.progress.log.outside(span))
                {
                    self.newly_stored.push(span);
                    self.record(Fact::Stored(span));
                }
            }
            JournalEvent::Removed { range, .. } => {
                self.span(namespace, &range).into_iter().for_each(|span| self.record(Fact::Removed(span)));
            }
            JournalEvent::Delivered { reader, range, .. } => {
                if let Some((&reader, span)) =
                    self.readers.get(&(namespace, reader)).zip(self.span(namespace, &range))
                {
                    self.record(Fact::Delivered { reader, span });
                }
            }
            JournalEvent::Attached(attachment) => self.attached(namespace, *attachment),
            JournalEvent::Detached { reader, .. } => {
                self.readers
                    .remove(&(namespace, reader))
                    .into_iter()
                    .for_each(|reader| self.progress.detach(reader));
            }
            JournalEvent::Refused(refused) => self.refused(*refused),
            JournalEvent::Failover(failover) => self.failed_over(namespace, *failover),
            JournalEvent::Checkpoint(written) if self.is_ours(Some(&written.hub), Some(&written.group)) => {
                self.checkpoint(written.partition, written.offset, written.sequence);
            }
            JournalEvent::OwnerChanged(change) if self.is_ours(Some(&change.hub), Some(&change.group)) => {
                if change.container != self.container {
                    self.misnamed.note(Name::Container(format!("it uses '{}'", change.container)));
                }
                self.progress.own(change.partition, change.owner);
            }
            _ => {}
        }
    }

    fn attached(&mut self, namespace: usize, attachment: Attachment) {
        // A Kafka fetch names no group, so one that the emulator could not place is known by its credential.
        let is_given = attachment.key_name.as_ref() == Some(&self.key_name);
        let unplaced = is_given.then_some(self.group.as_str());
        let Attachment { reader, subject, incarnation, segment, first_sequence, assumptions, .. } =
            attachment;
        if !self.is_ours(subject.hub.as_deref(), subject.group.as_deref().or(unplaced)) {
            return;
        }
        let Some(track) = subject.partition.and_then(|index| self.track(namespace, incarnation, index))
        else {
            return;
        };
        self.attaches += 1;
        self.readers.insert((namespace, reader), self.attaches);
        self.assumptions.extend(assumptions);
        let attach =
            Attach { reader: self.attaches, track, filter: subject.filter, segment, first: first_sequence };
        self.record(Fact::Attached(Box::new(attach)));
        self.progress.name_reader(self.attaches, track.partition, subject.identifier);
    }

    fn refused(&mut self, refused: Refused) {
        let Refused { subject, code, reason, assumptions, .. } = refused;
        let ours = self.is_ours(subject.hub.as_deref(), subject.group.as_deref());
        if subject.group.as_deref() != Some(super::stage::AUDIT_GROUP) {
            self.assumptions.extend(assumptions);
        }
        match subject.partition.filter(|_| ours && LASTING.contains(&code.as_str())) {
            Some(partition) => {
                let track = Track { life: self.progress.life, partition };
                self.record(Fact::Trouble(Box::new(Trouble {
                    track,
                    filter: subject.filter,
                    code: Some(code),
                    reason,
                })));
            }
            None => self.refusal = Some(reason),
        }
    }

    fn failed_over(&mut self, namespace: usize, failover: Failover) {
        let to = failover.to;
        let cutter = if failover.forced { Cutter::Forced { to } } else { Cutter::Planned { to } };
        for range in &failover.lost {
            // The range may have holes, so only what was in the log is cut.
            let cut: Vec<Span> = self
                .span(namespace, range)
                .into_iter()
                .flat_map(|span| self.progress.log.within(span))
                .collect();
            cut.into_iter().for_each(|span| self.record(Fact::Cut(span, Box::new(cutter.clone()))));
        }
        self.assumptions.extend(failover.assumptions);
        self.record(Fact::Promoted);
    }

    pub fn checkpoint(&mut self, partition: u32, offset: Option<String>, sequence: Option<i64>) {
        let sequence = sequence.and_then(|sequence| u64::try_from(sequence).ok());
        let current = Track { life: self.progress.life, partition };
        let named = offset.as_deref().and_then(|offset| offset.split_once(':')?.0.parse().ok());
        let event = sequence.and_then(|sequence| self.progress.last_delivered_as(partition, sequence));
        let (track, segment) = event.map_or((current, 0), |span| (span.track, span.segment));
        self.record(Fact::Checkpoint(Box::new(Checkpoint {
            track,
            offset,
            sequence,
            segment: named.unwrap_or(segment),
        })));
    }
}
