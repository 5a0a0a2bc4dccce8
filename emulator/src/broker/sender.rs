//! Sending: choosing a partition, storing a batch, and deciding when its sender hears.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::client::Client;
use super::clock::real_now;
use super::faults::Blow;
use super::hubs::{Hub, HubHandle};
use super::namespace::{Namespace, State};
use super::partition::event_range;
use super::signal::{Hangup, Line, LinkSignal};
use crate::api::{JournalEvent, Operation, Subject};
use crate::model::kafka::producers::Placed;
use crate::model::keys::Right;
use crate::model::names::{printable, quoted};
use crate::model::position::Incarnation;
use crate::model::producers::{Novelty, ProducerStamp, Producers};
use crate::model::refusal::Refusal;
use crate::model::replication::Commit;
use crate::store::{Batch, Protocol};

const MAX_KEY_CHARACTERS: usize = 128;

#[derive(Clone, Copy, Debug)]
pub enum Route<'a> {
    /// By the batch's key, or else in turn.
    Any,
    Partition(&'a str),
    /// The publisher's name is the key of everything that it sends.
    Publisher(&'a str),
}

/// What an idempotent producer remembers from its last link.
#[derive(Clone, Copy, Debug, Default)]
pub struct ProducerRequest {
    pub id: Option<i64>,
    pub epoch: Option<i16>,
    pub last_number: Option<i32>,
}

pub struct SenderRequest<'a> {
    pub hub: &'a str,
    pub route: Route<'a>,
    pub identifier: Option<&'a str>,
    pub producer: Option<ProducerRequest>,
}

pub(super) struct SenderSlot {
    pub hub: Incarnation,
    pub partition: Option<u32>,
    producer: Option<ProducerStamp>,
    signal: Arc<LinkSignal>,
}

/// What to tell the sender of a batch that was not refused.
pub enum Receipt {
    Accepted,
    /// Stored; the answer waits for the disk, a secondary or a fault.
    Later(BoxFuture<'static, Result<(), Refusal>>),
    /// Nothing: the link or the connection is ending.
    Unanswered,
}

pub struct Sender {
    id: u64,
    namespace: Arc<Namespace>,
    hub: HubHandle,
    publisher: Option<String>,
    subject: Subject,
    partition: Option<u32>,
    max_bytes: usize,
    placed: Placed,
    producer: Option<ProducerStamp>,
    signal: Arc<LinkSignal>,
}

impl Namespace {
    pub(super) fn end_senders(&self, why: &Refusal, which: impl Fn(&SenderSlot) -> bool) {
        self.senders
            .lock()
            .values()
            .filter(|sender| which(sender))
            .for_each(|sender| sender.signal.end(why.clone()));
    }

    /// Admits an idempotent producer. Its links under a lower epoch stay open and have their sends rejected:
    /// the JavaScript SDK recognises the error only there.
    fn admit_producer(
        &self,
        hub: &Hub,
        index: u32,
        request: ProducerRequest,
    ) -> Result<ProducerStamp, Refusal> {
        // Unique across restarts, and small enough for JavaScript's numbers.
        let id = request.id.unwrap_or_else(|| real_now().0 * 1000 + (self.shared.next_id() % 1000) as i64);
        let stamp = hub.partitions[index as usize].lock().log.producers().resume(
            id,
            request.epoch,
            request.last_number,
        )?;
        let senders = self.senders.lock();
        let here = senders
            .values()
            .filter(|other| (other.hub, other.partition) == (hub.record.incarnation, Some(index)));
        let held =
            here.filter_map(|other| other.producer).filter(|held| held.id == id).map(|held| held.epoch);
        match held.max().filter(|current| *current > stamp.epoch) {
            Some(current) => Err(Refusal::ProducerOutranked { producer: id, current, offered: stamp.epoch }),
            None => Ok(stamp),
        }
    }
}

impl Client {
    pub fn open_sender(&mut self, request: &SenderRequest<'_>) -> Result<Sender, Refusal> {
        let namespace = self.namespace_for_link();
        let mut subject = Subject {
            hub: Some(printable(request.hub)),
            identifier: request.identifier.map(printable),
            ..Subject::default()
        };
        let opened = self.try_open_sender(&namespace, request, &mut subject);
        opened.map_err(|refusal| namespace.refuse(Operation::Attach, &subject, refusal, Vec::new()))
    }

    fn try_open_sender(
        &self,
        namespace: &Arc<Namespace>,
        request: &SenderRequest<'_>,
        subject: &mut Subject,
    ) -> Result<Sender, Refusal> {
        let path = match request.route {
            Route::Any => request.hub.into(),
            Route::Partition(id) => format!("{}/partitions/{id}", request.hub),
            Route::Publisher(name) => format!("{}/publishers/{name}", request.hub),
        };
        let permit = self.authorize(namespace, &path, Some(Right::Send), subject)?;
        namespace.auto_create(request.hub, None);
        let state = namespace.state.read();
        state.require_active()?;
        let hub = state.entity(request.hub)?;
        let (partition, publisher) = match request.route {
            Route::Any => (None, None),
            Route::Partition(id) => (Some(hub.partition(id)?.0), None),
            Route::Publisher(name) => (None, Some(name.to_owned())),
        };
        subject.partition = partition;
        namespace.suffer_on_line(Operation::Attach, subject, &self.line)?;
        let producer = match (request.producer, partition) {
            (None, _) => None,
            (Some(producer), Some(index)) => Some(namespace.admit_producer(hub, index, producer)?),
            (Some(_), None) => {
                return Err(Refusal::NotAllowed("An idempotent producer must name a partition.".into()));
            }
        };
        let (id, signal) = (namespace.shared.next_id(), LinkSignal::new(&self.line));
        self.bind(permit, &signal);
        let max_bytes = namespace.max_message_bytes();
        let slot = SenderSlot { hub: hub.record.incarnation, partition, producer, signal: signal.clone() };
        namespace.senders.lock().insert(id, slot);
        let (namespace, hub, subject) = (namespace.clone(), HubHandle::of(hub), subject.clone());
        Ok(Sender {
            id,
            namespace,
            hub,
            publisher,
            subject,
            partition,
            producer,
            max_bytes,
            placed: Placed::default(),
            signal,
        })
    }
}

impl Sender {
    pub fn max_message_bytes(&self) -> usize {
        self.max_bytes
    }

    /// For an idempotent producer: its id, its epoch, and the last number that it had published on attaching.
    pub fn producer(&self) -> Option<ProducerStamp> {
        self.producer
    }

    /// Where the last Kafka batch that it took is, whether that was stored then or before.
    pub fn placed(&self) -> Placed {
        self.placed
    }

    /// Why the link must be detached, if it must.
    pub fn ended(&self) -> Option<&Refusal> {
        self.signal.ended()
    }

    /// Logs and journals the refusal of a send.
    pub fn refuse(&self, refusal: Refusal) -> Refusal {
        let mut assumptions = Vec::new();
        let state = self.namespace.state.read();
        if state.geo().commit().is_err() {
            assumptions.push(state.geo().policies.assumption("sync-stall"));
        }
        self.namespace.refuse(Operation::Send, &self.subject, refusal, assumptions)
    }

    /// Stores a batch whole, in one partition, or not at all.
    pub fn send(&mut self, batch: Batch<'_>) -> Result<Receipt, Refusal> {
        self.send_as_one(batch, 1, batch.bytes.len() as u64)
    }

    /// Whether sends with this key that arrive together would all go to one partition and fare alike. Faults,
    /// throttling and idempotence judge each send by itself.
    pub fn treats_alike(&self, key: &str) -> bool {
        let namespace = &self.namespace;
        let is_undivided =
            || self.hub.get(&namespace.state.read()).is_ok_and(|hub| hub.partitions.len() == 1);
        self.producer.is_none()
            && namespace.faults.is_empty()
            && !namespace.throttles()
            && (self.partition.is_some() || self.publisher.is_some() || !key.is_empty() || is_undivided())
    }

    /// As [`Self::send`], for a batch made of `sends` sends of `bytes` in all, which it treats alike.
    pub fn send_as_one(&mut self, batch: Batch<'_>, sends: u64, bytes: u64) -> Result<Receipt, Refusal> {
        let stored = self.store(batch, sends, bytes);
        let stored = stored.map_err(|refusal| self.refuse(refusal));
        self.subject.partition = self.partition;
        stored
    }

    fn choose_partition(&self, hub: &Hub, key: &str) -> u32 {
        let count = hub.partitions.len() as u32;
        match self.partition {
            Some(index) => index,
            None if key.is_empty() => hub.turn.fetch_add(1, Ordering::Relaxed) % count,
            None => self.namespace.shared.settings.partition_hash.partition(key, count),
        }
    }

    fn store(&mut self, batch: Batch<'_>, sends: u64, bytes: u64) -> Result<Receipt, Refusal> {
        let key = key_in_force(batch.key, self.publisher.as_deref())?;
        let batch = Batch { key, from_publisher: self.publisher.is_some(), ..batch };
        let namespace = &self.namespace;
        let state = namespace.state.read();
        if self.ended().is_some() || self.signal.line.hangup().is_some() {
            return Ok(Receipt::Unanswered);
        }
        let hub = self.hub.get(&state)?;
        let index = self.choose_partition(hub, batch.key);
        self.subject.partition = Some(index);
        let (mut delay, mut lose_ack) = (Duration::ZERO, false);
        match namespace.strike(Operation::Send, &self.subject, &self.signal.line) {
            None => {}
            Some(Blow::Refuse(refusal)) => return Err(refusal),
            Some(Blow::Delay(by)) => delay = by,
            Some(Blow::LoseAck) => lose_ack = true,
            Some(Blow::Detach(why)) => {
                self.signal.end(why);
                return Ok(Receipt::Unanswered);
            }
            Some(Blow::HungUp) => return Ok(Receipt::Unanswered),
        }
        let commit = namespace.admit_send(&state)?;
        namespace.meter_send(&batch)?;

        let mut partition = hub.partitions[index as usize].lock();
        if let Some(placed) = already_stored(partition.log.producers(), &batch)? {
            self.placed = placed;
            // The first attempt may itself still be waiting for the disk or a secondary.
            let synced = partition.log.sync()?;
            let resumed =
                (commit == Commit::WhenResumed).then(|| namespace.clone().resumed(self.signal.line.clone()));
            if synced.is_none() && resumed.is_none() {
                return Ok(Receipt::Accepted);
            }
            return Ok(later(async move {
                if let Some(synced) = synced {
                    synced.wait().await?;
                }
                if let Some(resumed) = resumed { resumed.await } else { Ok(()) }
            }));
        }
        let (header, synced) = partition.log.append(&batch, namespace.now())?;
        self.placed = header.first.into();
        partition.wake_readers();
        hub.incoming.count_several(sends, header.events(), bytes);
        let (segment, numbers) = (header.first.segment, header.first.sequence..header.end_sequence());
        let key = partition.log.key();
        let range = || event_range(&self.hub.name, key, segment, numbers.clone());
        // A forced failover can still take a send that is on its way to a secondary.
        let awaits_a_secondary = commit != Commit::After(Duration::ZERO);
        if lose_ack || awaits_a_secondary {
            namespace.record(JournalEvent::Unacknowledged(range()));
        } else {
            let fresh = || (header.first.enqueued, JournalEvent::Acknowledged(range()));
            namespace.journal.extend(&mut partition.acknowledged, (segment, numbers.clone()), fresh);
        }
        drop(partition);

        if lose_ack {
            self.signal.line.hang_up(Hangup::Vanish);
            return Ok(Receipt::Unanswered);
        }
        if let Commit::After(replicated) = commit {
            delay += replicated;
        }
        if synced.is_none() && delay.is_zero() && !awaits_a_secondary {
            return Ok(Receipt::Accepted);
        }
        let withheld = awaits_a_secondary.then(|| (namespace.clone(), range(), self.signal.line.clone()));
        let due = tokio::time::Instant::now() + delay;
        Ok(later(async move {
            if let Some(synced) = synced {
                synced.wait().await?;
            }
            if !delay.is_zero() {
                tokio::time::sleep_until(due).await;
            }
            if let Some((namespace, range, line)) = withheld {
                match commit {
                    Commit::WhenResumed => namespace.clone().resumed(line).await?,
                    Commit::After(_) => namespace.require_same_primary(&line)?,
                }
                namespace.record(JournalEvent::Acknowledged(range));
            }
            Ok(())
        }))
    }
}

/// For a resend: where the first attempt is. Only Kafka remembers that, and only Kafka tells it.
fn already_stored(producers: &Producers, batch: &Batch<'_>) -> Result<Option<Placed>, Refusal> {
    match (batch.producer, batch.protocol) {
        (None, _) => Ok(None),
        (Some(stamp), Protocol::Kafka) => producers.kafka.check(stamp, batch.count),
        (Some(stamp), Protocol::Amqp) => {
            Ok((producers.check_serial(stamp, batch.count)? == Novelty::AlreadyStored).then(Placed::default))
        }
    }
}

fn later(answer: impl Future<Output = Result<(), Refusal>> + Send + 'static) -> Receipt {
    Receipt::Later(answer.boxed())
}

fn key_in_force<'a>(key: &'a str, publisher: Option<&'a str>) -> Result<&'a str, Refusal> {
    if let Some(publisher) = publisher.filter(|publisher| !key.is_empty() && key != *publisher) {
        let (key, publisher) = (quoted(key), quoted(publisher));
        return Err(Refusal::Invalid(format!(
            "The partition key {key} differs from the publisher {publisher}."
        )));
    }
    let key = publisher.unwrap_or(key);
    if key.len() > MAX_KEY_CHARACTERS && key.encode_utf16().nth(MAX_KEY_CHARACTERS).is_some() {
        return Err(Refusal::Invalid(format!(
            "A partition key has at most {MAX_KEY_CHARACTERS} characters."
        )));
    }
    Ok(key)
}

impl Namespace {
    /// Refuses a send that geo-replication has no room for, and otherwise says what its answer waits for.
    fn admit_send(&self, state: &State) -> Result<Commit, Refusal> {
        state.phase.require_steady()?;
        let now = self.now();
        if let Some(limit) = state.geo().reachable_lag_limit()
            && now.0 >= self.lag_safe_until.load(Ordering::Relaxed)
        {
            let full_at = state.geo().lagging_since(&state.partitions(), now)?.unwrap_or(now).plus(limit);
            if now >= full_at {
                let limit = humantime::format_duration(limit);
                return Err(Refusal::busy(format!(
                    "The replication lag has reached its maximum of {limit}."
                )));
            }
            self.lag_safe_until.store(full_at.0, Ordering::Relaxed);
        }
        state.geo().commit()
    }

    /// Resolves once synchronous replication is no longer stalled.
    async fn resumed(self: Arc<Self>, line: Arc<Line>) -> Result<(), Refusal> {
        let mut changes = self.changes.subscribe();
        while !matches!(self.state.read().geo().commit(), Ok(Commit::After(_)))
            && changes.changed().await.is_ok()
        {}
        self.require_same_primary(&line)
    }

    /// A forced failover hangs up on every client, and may have cut the batch.
    fn require_same_primary(&self, line: &Line) -> Result<(), Refusal> {
        let _not_during_one = self.state.read();
        match line.hangup() {
            Some(_) => Err(Refusal::Disconnected("The primary region changed.".into())),
            None => Ok(()),
        }
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.namespace.senders.lock().remove(&self.id);
    }
}
