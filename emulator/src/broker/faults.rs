//! The faults of one namespace, and the moment at which one strikes. They are not stored.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::namespace::Namespace;
use super::signal::{Hangup, Line};
use crate::api::{Effect, Fault, FaultError, FaultStatus, JournalEvent, Operation, Subject};
use crate::model::names::Kind;
use crate::model::refusal::Refusal;

/// Every request is compared with each fault.
const MAX_FAULTS: usize = 1000;
const LONGEST_DELAY: Duration = Duration::from_secs(3600);

/// What a fault does to the request that it strikes.
pub(super) enum Blow {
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
    silenced: Vec<Weak<Line>>,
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
            .filter_map(|line| line.upgrade())
            .for_each(|line| line.hang_up(Hangup::Reset));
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

#[derive(Default)]
pub(super) struct Faults {
    armed: Mutex<Vec<Armed>>,
    /// Spares every request the lock while there are none.
    count: AtomicUsize,
    ever_added: AtomicU64,
}

impl Faults {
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

impl Namespace {
    pub fn add_fault(&self, fault: Fault) -> Result<FaultStatus, Refusal> {
        let fault = complete(fault)?;
        let state = self.state.read();
        if let Some(hub) = fault.hub.as_deref().filter(|_| !self.shared.settings.auto_create) {
            let hub = state.hub(hub)?;
            fault.partition.map(|index| hub.partition(&index.to_string())).transpose()?;
        }
        let mut armed = self.faults.armed.lock();
        let name = fault.name.clone().unwrap_or_else(|| format!("fault-{}", self.faults.version() + 1));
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
        self.faults.count.store(armed.len(), Ordering::Release);
        self.faults.ever_added.fetch_add(1, Ordering::AcqRel);
        drop(armed);
        state.partitions().iter().for_each(|partition| partition.lock().wake_readers());
        Ok(status)
    }

    pub fn faults(&self) -> Vec<FaultStatus> {
        self.faults.armed.lock().iter().map(Armed::status).collect()
    }

    /// Removes the named fault, or all of them, and returns them as they ended.
    pub fn remove_faults(&self, name: Option<&str>) -> Result<Vec<FaultStatus>, Refusal> {
        let mut armed = self.faults.armed.lock();
        let mut removed: Vec<Armed> =
            armed.extract_if(.., |fault| name.is_none_or(|name| fault.name == name)).collect();
        if let Some(name) = name.filter(|_| removed.is_empty()) {
            return Err(Refusal::unknown(Kind::Fault, name, armed.iter().map(|fault| fault.name.as_str())));
        }
        self.faults.count.store(armed.len(), Ordering::Release);
        removed.iter_mut().for_each(Armed::end_silence);
        Ok(removed.iter().map(Armed::status).collect())
    }

    /// Whether a fault keeps this reader's attach, or its events, waiting. It asks again and again, so this is not
    /// journalled.
    pub(super) fn withholds(&self, operation: Operation, reader: &Subject) -> bool {
        let strike = |armed: &mut Armed| {
            let is_stored = operation == Operation::Receive;
            (armed.fault.effect == Effect::Withhold && armed.strikes(operation, reader, is_stored))
                .then(|| armed.hits += 1)
        };
        !self.faults.is_empty() && self.faults.armed.lock().iter_mut().find_map(strike).is_some()
    }

    /// Lets the oldest fault that matches a request strike it.
    pub(super) fn strike(&self, operation: Operation, subject: &Subject, line: &Arc<Line>) -> Option<Blow> {
        self.strike_at(operation, subject, line, false)
    }

    /// A checkpoint meets faults twice: as it arrives, and again once it `is_stored`.
    pub(super) fn strike_at(
        &self,
        operation: Operation,
        subject: &Subject,
        line: &Arc<Line>,
        is_stored: bool,
    ) -> Option<Blow> {
        if self.faults.is_empty() {
            return None;
        }
        let mut all = self.faults.armed.lock();
        let armed =
            all.iter_mut().find_map(|armed| armed.strikes(operation, subject, is_stored).then_some(armed))?;
        armed.hits += 1;
        self.record(JournalEvent::Fault {
            name: armed.name.clone(),
            operation,
            subject: Box::new(subject.clone()),
        });
        let why = format!("The fault '{}' struck.", armed.name);
        Some(match armed.fault.effect {
            Effect::Busy | Effect::Outage => Blow::Refuse(Refusal::busy(why)),
            Effect::Delay => Blow::Delay(armed.fault.delay.unwrap_or_default()),
            Effect::Detach => Blow::Detach(Refusal::Detached(why)),
            Effect::LoseAck => Blow::LoseAck,
            Effect::Drop => {
                line.hang_up(Hangup::Reset);
                Blow::HungUp
            }
            Effect::Silence | Effect::Withhold => {
                armed.silenced.retain(|line| line.strong_count() > 0);
                armed.silenced.push(Arc::downgrade(line));
                line.hang_up(Hangup::Silence);
                Blow::HungUp
            }
            Effect::Error => Blow::Refuse(match armed.fault.error.unwrap_or_default() {
                FaultError::Internal => Refusal::Internal(why),
                FaultError::Timeout => Refusal::TimedOut(why),
                FaultError::Unauthorized => Refusal::Unauthorized(why),
                FaultError::Disabled => Refusal::Disabled(why),
                FaultError::Quota => Refusal::OverQuota(why),
                FaultError::NotFound => Refusal::UnknownEntity {
                    namespace: self.name().into(),
                    path: subject.hub.clone().unwrap_or_default(),
                    hint: why,
                },
            }),
        })
    }

    /// For requests that are answered on the spot, where a delay holds up the whole connection.
    pub(super) fn suffer_on_line(
        &self,
        operation: Operation,
        subject: &Subject,
        line: &Arc<Line>,
    ) -> Result<(), Refusal> {
        match self.strike(operation, subject, line) {
            None | Some(Blow::LoseAck) => Ok(()),
            Some(Blow::Delay(by)) => {
                line.stall(Instant::now() + by);
                Ok(())
            }
            Some(Blow::Refuse(why) | Blow::Detach(why)) => Err(why),
            Some(Blow::HungUp) => Err(Refusal::Disconnected("A fault ended the connection.".into())),
        }
    }
}
