//! One namespace: its state, and the connections and links that must hear when that changes.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicI64;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::Shared;
use super::clock::Clock;
use super::failover::Phase;
use super::faults::Faults;
use super::hubs::{Hub, HubRecord};
use super::journal::Journal;
use super::kafka::Coordinator;
use super::limits::Meter;
use super::meters::Refusals;
use super::partition::Partition;
use super::sender::SenderSlot;
use super::signal::{Hangup, Line};
use crate::api::{JournalEvent, JournalPage};
use crate::model::names;
use crate::model::refusal::Refusal;
use crate::model::replication::{Mode, Replication};
use crate::model::time::Timestamp;
use crate::store::{Change, StoreError};

pub(super) const NAMESPACES: &str = "namespace/";
/// Keeps every time well inside what SDKs can represent.
const FURTHEST_AHEAD: Duration = Duration::from_secs(100 * 365 * 86_400);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct NamespaceRecord {
    pub name: String,
    pub clock_ahead: Duration,
    pub geo: Replication,
    pub blob_account: u64,
}

impl NamespaceRecord {
    fn key(&self) -> String {
        format!("{NAMESPACES}{}", names::key(&self.name))
    }

    pub fn save(&self, change: &mut Change) {
        change.put(self.key(), self);
    }
}

/// What an alias makes of a namespace.
#[derive(Default)]
pub(super) enum Pairing {
    #[default]
    None,
    /// Its hubs and groups are copied to this namespace.
    Primary(Weak<Namespace>),
    /// It answers questions about its hubs, and nothing else.
    Passive,
}

pub(super) struct State {
    pub record: NamespaceRecord,
    /// By the key of the name.
    pub hubs: BTreeMap<String, Hub>,
    pub phase: Phase,
    pub pairing: Pairing,
    pub deleted: bool,
}

impl State {
    pub fn geo(&self) -> &Replication {
        &self.record.geo
    }

    pub fn partitions(&self) -> Vec<&Partition> {
        self.hubs.values().flat_map(|hub| &hub.partitions).collect()
    }

    pub fn require_existing(&self) -> Result<(), Refusal> {
        if !self.deleted {
            return Ok(());
        }
        let (namespace, hint) = (self.record.name.clone(), "The namespace was deleted.".into());
        Err(Refusal::UnknownEntity { namespace, path: String::new(), hint })
    }

    pub fn require_active(&self) -> Result<(), Refusal> {
        self.require_existing()?;
        match self.pairing {
            Pairing::Passive => Err(Refusal::NotAllowed(format!(
                "The namespace '{}' is the passive secondary of an alias. Use the alias, or break the pairing.",
                self.record.name
            ))),
            Pairing::None | Pairing::Primary(_) => Ok(()),
        }
    }
}

pub(super) struct Caller {
    pub line: Arc<Line>,
    /// The key of the alias that it came through.
    pub alias: Option<String>,
}

pub struct Namespace {
    name: String,
    pub(super) shared: Arc<Shared>,
    pub(super) state: RwLock<State>,
    pub(super) clock: Clock,
    pub(super) journal: Journal,
    pub(super) faults: Faults,
    pub(super) refusals: Refusals,
    pub(super) meter: Meter,
    pub(super) kafka: Coordinator,
    pub(super) callers: Mutex<BTreeMap<u64, Caller>>,
    pub(super) senders: Mutex<BTreeMap<u64, SenderSlot>>,
    /// The lag cannot reach its limit before this time, so sends until then need not work it out.
    pub(super) lag_safe_until: AtomicI64,
    /// Marked after each change to replication or the clock.
    pub(super) changes: watch::Sender<()>,
}

impl Namespace {
    pub(super) fn create(shared: &Arc<Shared>, name: &str) -> Result<Arc<Self>, StoreError> {
        let record = NamespaceRecord {
            name: name.into(),
            clock_ahead: Duration::ZERO,
            geo: Replication::default(),
            blob_account: rand::random(),
        };
        let mut change = Change::default();
        record.save(&mut change);
        shared.store.catalogue.commit(change)?;
        Self::load(shared, record)
    }

    pub(super) fn load(shared: &Arc<Shared>, record: NamespaceRecord) -> Result<Arc<Self>, StoreError> {
        let mut hubs = BTreeMap::new();
        for (_, hub) in shared.store.catalogue.scan::<HubRecord>(&HubRecord::prefix(&record.name))? {
            hubs.insert(names::key(&hub.name), Hub::open(shared, hub)?);
        }
        let kafka = Coordinator::load(&shared.store, &record.name, &hubs)?;
        let clock = Clock::default();
        clock.set_ahead(record.clock_ahead);
        Ok(Arc::new(Self {
            name: record.name.clone(),
            shared: shared.clone(),
            state: RwLock::new(State {
                record,
                hubs,
                phase: Phase::Steady,
                pairing: Pairing::None,
                deleted: false,
            }),
            clock,
            journal: Journal::new(),
            faults: Faults::default(),
            refusals: Refusals::default(),
            meter: Meter::default(),
            kafka,
            callers: Mutex::default(),
            senders: Mutex::default(),
            lag_safe_until: AtomicI64::new(i64::MIN),
            changes: watch::Sender::new(()),
        }))
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The time on the log's clock.
    pub fn now(&self) -> Timestamp {
        self.clock.now()
    }

    pub(super) fn record(&self, event: JournalEvent) {
        self.journal.push(self.now(), event);
    }

    pub fn journal(&self, cursor: Option<&str>, limit: usize) -> Result<JournalPage, Refusal> {
        self.journal.page(cursor, limit)
    }

    pub fn advance_clock(&self, by: Duration) -> Result<(), Refusal> {
        let mut state = self.state.write();
        state.require_existing()?;
        let clock_ahead = state.record.clock_ahead.saturating_add(by);
        if clock_ahead > FURTHEST_AHEAD {
            return Err(Refusal::Invalid("the clock can be moved at most 100 years ahead in all".into()));
        }
        let record = NamespaceRecord { clock_ahead, ..state.record.clone() };
        let mut change = Change::default();
        record.save(&mut change);
        self.shared.store.catalogue.commit(change)?;
        state.record = record;
        self.clock.set_ahead(clock_ahead);
        self.announce_change(&state);
        drop(state);
        self.tick()
    }

    /// Tells everyone who is waiting on replication or the clock to look again.
    pub(super) fn announce_change(&self, state: &State) {
        self.lag_safe_until.store(i64::MIN, std::sync::atomic::Ordering::Relaxed);
        state.partitions().iter().for_each(|partition| partition.lock().wake_readers());
        self.changes.send_replace(());
    }

    pub(super) fn hang_up(&self, how: &Hangup, whom: impl Fn(&Caller) -> bool) {
        self.callers
            .lock()
            .values()
            .filter(|caller| whom(caller))
            .for_each(|caller| caller.line.hang_up(how.clone()));
    }

    pub(super) fn tick(&self) -> Result<(), Refusal> {
        self.faults.end_silences();
        let mut expired = self.tick_kafka();
        let state = self.state.read();
        for hub in state.hubs.values() {
            for partition in &hub.partitions {
                let log = &mut partition.lock().log;
                expired = expired.and(self.expire(hub, log).and_then(|()| Ok(log.free_expired()?)));
            }
        }
        let unsettled = matches!(state.geo().mode(), Mode::BecomingSynchronous { .. })
            && state.geo().lagging_since(&state.partitions(), self.now())?.is_none();
        drop(state);
        if unsettled {
            self.change_geo(|_, _| Ok(()))?;
        }
        expired
    }

    pub(super) fn write_indexes(&self) -> Result<(), StoreError> {
        self.state.read().partitions().iter().try_for_each(|partition| partition.lock().log.write_index())
    }

    pub(super) fn delete(&self) -> Result<(), Refusal> {
        let mut state = self.state.write();
        let mut change = Change::default();
        change.remove(state.record.key());
        Coordinator::plan_delete(&self.shared.store, &self.name, &mut change)?;
        state.hubs.values().for_each(|hub| hub.plan_delete(self, &mut change));
        self.shared.store.catalogue.commit_to_free(change)?;
        state.deleted = true;
        state.hubs.clear();
        let why = Refusal::Disconnected(format!("The namespace '{}' was deleted.", self.name));
        self.hang_up(&Hangup::Close(why), |_| true);
        self.announce_change(&state);
        Ok(())
    }
}
