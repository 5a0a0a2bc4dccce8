//! The faults of one namespace, and the moment at which one strikes. They are not stored.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::api::{Effect, Fault, FaultError, FaultStatus, JournalEvent, Operation, Subject};
use crate::broker::journal::Journal;
use crate::broker::signal::{ConnectionSignal, Hangup};
use crate::model::names::Kind;
use crate::model::refusal::Refusal;

/// Every request is compared with each fault.
const MAX_FAULTS: usize = 1000;
const LONGEST_DELAY: Duration = Duration::from_secs(3600);

/// What a fault does to the request that it strikes.
pub enum FaultEffect {
    Refuse(Refusal),
    Delay(Duration),
    Detach(Refusal),
    LoseAck,
    /// The connection has been told how to end.
    HungUp,
}

struct Armed {
    name: String,
    fault: Fault,
    hits: u64,
    added: Instant,
    /// A stream of its own, so that adding one fault shifts no other's draws.
    chance: StdRng,
    silenced: Vec<Weak<ConnectionSignal>>,
}

impl Armed {
    fn has_run_out(&self) -> bool {
        self.fault.duration.is_some_and(|duration| self.added.elapsed() >= duration)
    }

    fn is_active(&self) -> bool {
        self.fault.count.is_none_or(|count| self.hits < count) && !self.has_run_out()
    }

    fn strikes(&mut self, operation: Operation, subject: &Subject, is_stored: bool) -> bool {
        let named = |aim: &Option<String>, name: &Option<String>| {
            aim.as_ref().is_none_or(|aim| name.as_ref().is_some_and(|name| aim.eq_ignore_ascii_case(name)))
        };
        let fault = &self.fault;
        let follows_storing = fault.effect == Effect::Withhold && operation != Operation::Attach
            || fault.effect == Effect::Delay && operation == Operation::Checkpoint;
        fault.on.contains(&operation)
            && follows_storing == is_stored
            && named(&fault.hub, &subject.hub)
            && named(&fault.group, &subject.group)
            && named(&fault.identifier, &subject.identifier)
            && fault.partition.is_none_or(|aim| subject.partition == Some(aim))
            && self.is_active()
            && fault.chance.is_none_or(|chance| self.chance.random_bool(chance))
    }

    /// A connection that has missed traffic cannot go on, so it is reset.
    fn end_silence(&mut self) {
        self.silenced
            .drain(..)
            .filter_map(|signal| signal.upgrade())
            .for_each(|signal| signal.hang_up(Hangup::Reset));
    }

    fn status(&self) -> FaultStatus {
        FaultStatus {
            name: self.name.clone(),
            fault: self.fault.clone(),
            hits: self.hits,
            active: self.is_active(),
        }
    }
}

pub struct Faults {
    journal: Arc<Journal>,
    armed: Mutex<Vec<Armed>>,
    /// Spares every request the lock while there are none.
    count: AtomicUsize,
    ever_added: AtomicU64,
}

impl Faults {
    pub fn new(journal: Arc<Journal>) -> Self {
        Self { journal, armed: Mutex::default(), count: AtomicUsize::new(0), ever_added: AtomicU64::new(0) }
    }

    pub fn is_empty(&self) -> bool {
        self.count.load(Ordering::Acquire) == 0
    }

    pub fn version(&self) -> u64 {
        self.ever_added.load(Ordering::Acquire)
    }

    pub fn end_silences(&self) {
        self.armed.lock().iter_mut().filter(|armed| armed.has_run_out()).for_each(Armed::end_silence);
    }
}

/// Fills in what a fault leaves out, or says why it could never do what it asks.
fn complete(mut fault: Fault) -> Result<Fault, Refusal> {
    use Operation::{Attach, Blob, Checkpoint, Receive, Send};
    if fault.on.is_empty() {
        fault.on = match fault.effect {
            Effect::Outage => vec![Blob],
            Effect::Withhold => vec![Checkpoint],
            Effect::Detach | Effect::Drop | Effect::Silence => vec![Send, Receive],
            Effect::Busy | Effect::Delay | Effect::Error | Effect::LoseAck if fault.group.is_some() => {
                vec![Receive]
            }
            Effect::Busy | Effect::Delay | Effect::Error | Effect::LoseAck => vec![Send],
        };
    }
    let mistakes = [
        (
            fault.effect == Effect::Delay && fault.delay.is_none(),
            "a delay fault needs 'delay', such as 200ms",
        ),
        (fault.effect != Effect::Delay && fault.delay.is_some(), "'delay' goes only with the effect delay"),
        (fault.delay > Some(LONGEST_DELAY), "the longest delay is 1h"),
        (fault.effect != Effect::Error && fault.error.is_some(), "'error' goes only with the effect error"),
        (fault.effect == Effect::LoseAck && fault.on != [Send], "lose-ack strikes only sends"),
        (
            fault.effect == Effect::Outage && fault.on.iter().any(|on| ![Blob, Checkpoint].contains(on)),
            "outage strikes only Blob requests and checkpoints",
        ),
        (
            fault.effect == Effect::Withhold
                && fault.on.iter().any(|on| ![Attach, Checkpoint, Receive].contains(on)),
            "withhold strikes only attaches, checkpoints and receives",
        ),
        (
            fault.group.is_some() && fault.on == [Send],
            "sends belong to no consumer group, so this would never strike",
        ),
        (
            fault.chance.is_some_and(|chance| !(0.0..=1.0).contains(&chance)),
            "'chance' is a number from 0 to 1",
        ),
        (fault.count == Some(0), "a fault with a count of 0 would never strike"),
    ];
    mistakes.iter().find(|(made, _)| *made).map_or(Ok(fault), |(_, why)| Err(Refusal::Invalid((*why).into())))
}

impl Faults {
    /// `admit` says whether what it is aimed at exists.
    pub fn add(
        &self,
        fault: Fault,
        admit: impl FnOnce(&Fault) -> Result<(), Refusal>,
    ) -> Result<FaultStatus, Refusal> {
        let fault = complete(fault)?;
        admit(&fault)?;
        let mut armed = self.armed.lock();
        let name = fault.name.clone().unwrap_or_else(|| format!("fault-{}", self.version() + 1));
        Kind::Fault.check(&name)?;
        if armed.iter().any(|other| other.name == name) {
            return Err(Refusal::Exists { kind: Kind::Fault, name });
        }
        if armed.len() >= MAX_FAULTS {
            return Err(Refusal::OverQuota(format!("a namespace has at most {MAX_FAULTS} faults")));
        }
        let chance = StdRng::seed_from_u64(fault.seed ^ (u64::from(crc32fast::hash(name.as_bytes())) << 32));
        let added = Armed { name, fault, hits: 0, added: Instant::now(), chance, silenced: Vec::new() };
        let status = added.status();
        armed.push(added);
        self.count.store(armed.len(), Ordering::Release);
        self.ever_added.fetch_add(1, Ordering::AcqRel);
        Ok(status)
    }

    pub fn list(&self) -> Vec<FaultStatus> {
        self.armed.lock().iter().map(Armed::status).collect()
    }

    /// Removes the named fault, or all of them, and returns them as they ended.
    pub fn remove(&self, name: Option<&str>) -> Result<Vec<FaultStatus>, Refusal> {
        let mut armed = self.armed.lock();
        let mut removed: Vec<Armed> =
            armed.extract_if(.., |fault| name.is_none_or(|name| fault.name == name)).collect();
        if let Some(name) = name.filter(|_| removed.is_empty()) {
            return Err(Refusal::unknown(Kind::Fault, name, armed.iter().map(|fault| fault.name.as_str())));
        }
        self.count.store(armed.len(), Ordering::Release);
        removed.iter_mut().for_each(Armed::end_silence);
        Ok(removed.iter().map(Armed::status).collect())
    }

    /// Whether a fault keeps this reader's attach, or its events, waiting. It asks again and again, so this is not
    /// journalled.
    pub fn withholds(&self, operation: Operation, reader: &Subject) -> bool {
        let strike = |armed: &mut Armed| {
            let is_stored = operation == Operation::Receive;
            (armed.fault.effect == Effect::Withhold && armed.strikes(operation, reader, is_stored))
                .then(|| armed.hits += 1)
        };
        !self.is_empty() && self.armed.lock().iter_mut().find_map(strike).is_some()
    }

    /// Lets the oldest fault that matches a request strike it.
    pub fn strike(
        &self,
        operation: Operation,
        subject: &Subject,
        signal: &Arc<ConnectionSignal>,
    ) -> Option<FaultEffect> {
        self.strike_at(operation, subject, signal, false)
    }

    /// A checkpoint meets faults twice: as it arrives, and again once it `is_stored`.
    pub fn strike_at(
        &self,
        operation: Operation,
        subject: &Subject,
        signal: &Arc<ConnectionSignal>,
        is_stored: bool,
    ) -> Option<FaultEffect> {
        if self.is_empty() {
            return None;
        }
        let mut all = self.armed.lock();
        let armed =
            all.iter_mut().find_map(|armed| armed.strikes(operation, subject, is_stored).then_some(armed))?;
        armed.hits += 1;
        self.journal.record(JournalEvent::Fault {
            name: armed.name.clone(),
            operation,
            subject: Box::new(subject.clone()),
        });
        let why = format!("The fault '{}' struck.", armed.name);
        Some(match armed.fault.effect {
            Effect::Busy | Effect::Outage => FaultEffect::Refuse(Refusal::busy(why)),
            Effect::Delay => FaultEffect::Delay(armed.fault.delay.unwrap_or_default()),
            Effect::Detach => FaultEffect::Detach(Refusal::Detached(why)),
            Effect::LoseAck => FaultEffect::LoseAck,
            Effect::Drop => {
                signal.hang_up(Hangup::Reset);
                FaultEffect::HungUp
            }
            Effect::Silence | Effect::Withhold => {
                armed.silenced.retain(|signal| signal.strong_count() > 0);
                armed.silenced.push(Arc::downgrade(signal));
                signal.hang_up(Hangup::Silence);
                FaultEffect::HungUp
            }
            Effect::Error => FaultEffect::Refuse(match armed.fault.error.unwrap_or_default() {
                FaultError::Internal => Refusal::Internal(why),
                FaultError::Timeout => Refusal::TimedOut(why),
                FaultError::Unauthorized => Refusal::Unauthorized(why),
                FaultError::Disabled => Refusal::Disabled(why),
                FaultError::Quota => Refusal::OverQuota(why),
                FaultError::NotFound => Refusal::UnknownEntity {
                    namespace: self.journal.namespace().into(),
                    path: subject.hub.clone().unwrap_or_default(),
                    hint: why,
                },
            }),
        })
    }

    /// For requests that are answered on the spot, where a delay holds up the whole connection.
    pub fn strike_inline(
        &self,
        operation: Operation,
        subject: &Subject,
        signal: &Arc<ConnectionSignal>,
    ) -> Result<(), Refusal> {
        match self.strike(operation, subject, signal) {
            None | Some(FaultEffect::LoseAck) => Ok(()),
            Some(FaultEffect::Delay(by)) => {
                signal.stall(Instant::now() + by);
                Ok(())
            }
            Some(FaultEffect::Refuse(why) | FaultEffect::Detach(why)) => Err(why),
            Some(FaultEffect::HungUp) => Err(Refusal::Disconnected("A fault ended the connection.".into())),
        }
    }
}
