//! Reading: placing a reader, and handing it one partition's events in order, at its own pace.
//!
//! A reader pulls. One that stops pulling keeps one buffer and holds back nobody.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Client;
use super::properties::{PartitionProperties, partition_properties};
use super::tap::{Admitted, Placing, Tap};
use crate::api::{Operation, Subject};
use crate::broker::faults::FaultEffect;
use crate::broker::namespace::Namespace;
use crate::broker::partition::locate;
use crate::model::cursor::Cursor;
use crate::model::keys::Right;
use crate::model::names::printable;
use crate::model::policy::{Capability, RefusalFrames};
use crate::model::position::{Segment, Stamp};
use crate::model::readers::{Claim, OwnerLevel};
use crate::model::refusal::{Refusal, listing};
use crate::model::resume::{OffsetForm, Resolver, Start};
use crate::model::time::Timestamp;
use crate::store::{Protocol, Record, StoreError};

/// How often a reader looks again while events exist that a delayed secondary has yet to copy.
const REPLICATION_POLL: Duration = Duration::from_millis(20);

pub struct ReaderRequest<'a> {
    pub hub: &'a str,
    pub group: &'a str,
    pub partition: &'a str,
    /// With none, the reader starts at the beginning.
    pub filter: Option<&'a str>,
    pub identifier: Option<&'a str>,
    pub owner_level: Option<OwnerLevel>,
    /// Whether the link asked for the geo-replication capability.
    pub capable: bool,
    /// Whether it wants the partition's last event described beside each of its own.
    pub tracks_last: bool,
}

/// One event, and what its reader is told about it.
pub struct Event<'a> {
    pub record: Record<'a>,
    pub index: u32,
    pub stamp: Stamp,
    pub form: OffsetForm,
    /// Added to the stamp's offset to make the one that the reader is told.
    pub offset_base: u64,
    /// Without geo-replication, readers are told -1 for the segment.
    pub tells_segment: bool,
    pub last_enqueued: Option<&'a PartitionProperties>,
}

pub struct Reader {
    tap: Tap,
    form: OffsetForm,
    /// The offset base of each segment, which cannot change under an attached reader.
    offset_bases: Vec<u64>,
    tells_segment: bool,
    tracks_last: bool,
    last_enqueued: Option<PartitionProperties>,
    not_before: Timestamp,
    /// The index and stamp of the next event, once the front record has been started.
    within: Option<(u32, Stamp)>,
    /// Whether the log may have more, without a new wake-up.
    behind: bool,
    resume_at: Option<Instant>,
}

impl Client {
    pub fn open_reader(&mut self, request: &ReaderRequest<'_>) -> Result<Reader, Refusal> {
        let namespace = self.namespace_for_link();
        let subject = Subject {
            hub: Some(printable(request.hub)),
            partition: request.partition.parse().ok(),
            group: Some(printable(request.group)),
            identifier: request.identifier.map(printable),
            filter: request.filter.map(printable),
        };
        let mut assumptions = Vec::new();
        let opened = self.try_open_reader(&namespace, request, &subject, &mut assumptions);
        opened.map_err(|refusal| {
            namespace.journal.refuse_assuming(Operation::Attach, &subject, refusal, assumptions)
        })
    }

    pub fn withholds_attach(
        &mut self,
        (hub, group, partition): (&str, &str, &str),
        identifier: Option<&str>,
    ) -> bool {
        let (hub, group, identifier) =
            (Some(printable(hub)), Some(printable(group)), identifier.map(printable));
        let subject = Subject { hub, group, identifier, partition: partition.parse().ok(), filter: None };
        self.namespace().faults.withholds(Operation::Attach, &subject)
    }

    /// Whether the attach that carries `refusal` should echo the reader's source, as if it had been accepted.
    pub fn echoes_source(&mut self, refusal: &Refusal) -> bool {
        matches!(refusal, Refusal::LegacyOffset(_) | Refusal::LostPosition { .. })
            && self.namespace().regions.geo().policies.refusal_frames == RefusalFrames::EchoSource
    }

    fn try_open_reader(
        &self,
        namespace: &Arc<Namespace>,
        request: &ReaderRequest<'_>,
        subject: &Subject,
        assumptions: &mut Vec<String>,
    ) -> Result<Reader, Refusal> {
        let path =
            format!("{}/consumergroups/{}/partitions/{}", request.hub, request.group, request.partition);
        let permit = self.authorize(namespace, &path, Some(Right::Listen), subject)?;
        namespace.entities.auto_create(request.hub, Some(request.group));
        namespace.entities.require_active()?;
        let hub = &*namespace.entities.entity(request.hub)?;
        let group = hub.record.group(request.group).ok_or_else(|| Refusal::UnknownEntity {
            namespace: namespace.name().into(),
            path: format!("{}/ConsumerGroups/{}", hub.record.name, printable(request.group)),
            hint: listing("Consumer groups of this hub", hub.record.groups.iter().map(String::as_str)),
        })?;
        let partition = hub.partition(request.partition)?.1;
        let cursor = request.filter.map_or_else(|| Ok(Cursor::earliest()), Cursor::from_filter)?;
        namespace.regions.require_steady()?;
        namespace.faults.strike_inline(Operation::Attach, subject, &self.signal)?;

        let mut partition = partition.lock();
        Tap::require_open(namespace, hub, &partition)?;
        if namespace.entities.find(request.hub).is_none_or(|now| now.record.group(group).is_none()) {
            return Err(namespace.entities.deleted(&path));
        }
        namespace.entities.expire(hub, &mut partition)?;
        let (log, geo) = (&partition.log, &*namespace.regions.geo());
        let capable =
            request.capable || (self.greeting.capable && geo.policies.capability == Capability::Lenient);
        let end = namespace.regions.visible_end(log)?;
        let mut resolver =
            Resolver { geo, history: log.history(), begin: log.begin(), end, capable, touched: Vec::new() };
        let start = resolver.resolve(&cursor);
        assumptions.extend(resolver.touched.iter().map(|policy| geo.policies.assumption(policy)));
        let start = start?;
        let from = match locate(log, start) {
            Err(StoreError::Fetching(_)) => Placing::Later(start),
            located => Placing::At(located?),
        };

        let claim = Claim { identifier: subject.identifier.clone(), level: request.owner_level };
        claim.admit(
            &partition
                .readers
                .iter()
                .filter(|other| other.is_in(group))
                .map(|other| &other.claim)
                .collect::<Vec<_>>(),
        )?;
        partition.end_readers(|other| claim.displaces(&other.claim).filter(|_| other.is_in(group)));

        let admitted = Admitted {
            protocol: Protocol::Amqp,
            permit,
            subject: Subject {
                hub: Some(hub.record.name.clone()),
                group: Some(group.into()),
                ..subject.clone()
            },
            owner_level: request.owner_level,
            capable,
            assumptions: std::mem::take(assumptions),
            from,
        };
        let form = OffsetForm::for_link(geo, capable);
        Ok(Reader {
            tap: Tap::open(self, namespace, hub, &mut partition, admitted),
            form,
            offset_bases: (0..=geo.segment().0).map(|n| form.base(geo, Segment(n))).collect(),
            tells_segment: geo.is_enabled(),
            tracks_last: request.tracks_last,
            last_enqueued: None,
            not_before: if let Start::Time(time) = start { time } else { Timestamp(i64::MIN) },
            within: None,
            behind: true,
            resume_at: None,
        })
    }
}

impl Reader {
    /// Why the link must be detached, if it must.
    pub fn ended(&self) -> Option<&Refusal> {
        self.tap.signal.ended()
    }

    /// When to call [`Self::deliver`] again even if nothing wakes the connection.
    pub fn resume_at(&self) -> Option<Instant> {
        self.resume_at
    }

    /// Says at debug level why this reader is getting nothing.
    pub fn explain(&self, why: &str) {
        let Subject { hub, partition, group, .. } = &self.tap.subject;
        tracing::debug!(
            reader = self.tap.id,
            hub = hub.as_deref(),
            partition,
            group = group.as_deref(),
            "waiting at sequence number {}: {why}",
            self.tap.next
        );
    }

    /// Offers `take` the next few events, and stops after the one for which it breaks. Returns `false` if there
    /// was nothing to offer, which stays so until the connection is woken.
    pub fn deliver(&mut self, mut take: impl FnMut(Event<'_>) -> ControlFlow<()>) -> bool {
        if self.ended().is_some() || self.resume_at.is_some_and(|at| Instant::now() < at) {
            return false;
        }
        self.behind |= self.resume_at.take().is_some();
        if self.tap.pass_removed() {
            (self.within, self.behind) = (None, true);
        }
        if self.tap.records.front().is_none() {
            self.behind |= self.tap.signal.take_ready();
            if self.behind
                && let Err(refusal) = self.fetch()
            {
                self.tap.fail(refusal);
            }
            if self.tap.records.front().is_none() || self.resume_at.is_some() || self.ended().is_some() {
                return false;
            }
        }

        self.resume_at = self.tap.namespace.limits.reads_resume_at();
        if self.resume_at.is_some() {
            self.explain("the namespace has read all that its throughput units allow for now");
            return false;
        }

        let mut flow = ControlFlow::Continue(());
        while flow.is_continue()
            && let Some(record) = self.tap.records.front()
        {
            let header = record.header;
            let wanted = !header.control && header.first.enqueued >= self.not_before;
            let skipped = self.tap.next.0.saturating_sub(header.first.sequence.0) as usize;
            let start =
                self.within.take().or_else(|| (0..).zip(record.stamps()).nth(skipped)).filter(|_| wanted);
            self.tap.next = header.end_sequence();
            if let Some((mut index, mut stamp)) = start {
                let (first, segment, offset) = (stamp.sequence, stamp.segment, stamp.offset);
                // A segment that is newer than the reader was opened by enabling, in the same region.
                let offset_base = self
                    .offset_bases
                    .get(segment.0 as usize)
                    .or(self.offset_bases.last())
                    .copied()
                    .unwrap_or(0);
                let (form, tells_segment, last_enqueued) =
                    (self.form, self.tells_segment, self.last_enqueued.as_ref());
                while index < header.count && flow.is_continue() {
                    flow =
                        take(Event { record, index, stamp, form, offset_base, tells_segment, last_enqueued });
                    stamp.sequence.0 += 1;
                    stamp.offset.0 += record.step(index);
                    index += 1;
                }
                self.tap.namespace.limits.count_read(stamp.offset.0 - offset.0, stamp.sequence.0 - first.0);
                self.tap.next = stamp.sequence;
                let events = self.tap.next.0 - first.0;
                let bytes = record.bytes().len() as u64 * events / u64::from(header.count);
                self.within = (index < header.count).then_some((index, stamp));
                self.tap.note_delivered(segment, first, bytes);
            }
            if self.within.is_none() {
                self.tap.records.pop();
            }
        }
        self.tap.show_progress();
        true
    }

    fn fetch(&mut self) -> Result<(), Refusal> {
        self.behind = false;
        let (namespace, partition) = (self.tap.namespace.clone(), self.tap.partition.clone());
        let partition = partition.lock();
        // Both are set before a cut or a delete takes this lock, so nothing beyond one is ever read.
        if self.ended().is_some()
            || self.tap.signal.connection.hangup().is_some()
            || self.tap.remote.is_waiting()
        {
            return Ok(());
        }
        if self.tap.is_withheld() {
            self.resume_at = Some(Instant::now() + REPLICATION_POLL);
            self.explain("a fault withholds its events");
            return Ok(());
        }
        let log = &partition.log;
        let end = namespace.regions.visible_end(log)?;
        if !self.tap.read(log, end.sequence)? {
            self.explain("its next events are being fetched from the remote tier");
            return Ok(());
        }
        self.behind = self.tap.records.front().is_some();
        if self.behind {
            self.last_enqueued =
                self.tracks_last.then(|| partition_properties(&namespace, log, &end, self.form));
        } else if end.sequence < log.end().sequence {
            self.resume_at = Some(Instant::now() + REPLICATION_POLL);
            self.explain("later events are not replicated yet, and the policy visibility is replicated-only");
        } else {
            self.tap.records.shrink();
            self.explain("it has had every event from its start position on");
        }
        drop(partition);

        match self.tap.strike(self.behind) {
            None | Some(FaultEffect::LoseAck) => {}
            Some(FaultEffect::Delay(by)) => self.resume_at = Some(Instant::now() + by),
            Some(FaultEffect::Refuse(why) | FaultEffect::Detach(why)) => return Err(why),
            Some(FaultEffect::HungUp) => self.tap.records.clear(),
        }
        Ok(())
    }
}
