//! Hubs and consumer groups: making, changing, emptying and deleting them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Shared;
use super::clock::real_now;
use super::meters::Flow;
use super::namespace::{Namespace, Pairing, State};
use super::partition::{Partition, event_range};
use crate::api::{HubChange, HubInfo, JournalEvent, NewHub, PartitionInfo, RemovalCause};
use crate::model::kafka::topic::TopicSettings;
use crate::model::names::{self, DEFAULT_GROUP, DEFAULT_PARTITIONS, Kind, printable};
use crate::model::position::{Boundary, Incarnation, PartitionKey};
use crate::model::refusal::{Refusal, listing};
use crate::model::resume::OffsetForm;
use crate::model::time::Timestamp;
use crate::store::{Change, Log, Protocol, Store, StoreError};

pub(super) const DEFAULT_RETENTION: Duration = Duration::from_secs(7 * 86_400);
/// Far above any tier of Azure's. They only keep `--auto-create` from filling the memory.
const MAX_HUBS: usize = 10_000;
const MAX_GROUPS: usize = 10_000;
/// In all namespaces. Each takes memory, and a few bytes ask for a thousand. Azure's largest cluster has 40,000.
const MAX_PARTITIONS_IN_ALL: u32 = 100_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct HubRecord {
    pub name: String,
    pub incarnation: Incarnation,
    pub created_at: Timestamp,
    pub partitions: u32,
    pub retention: Duration,
    /// `$Default` first.
    pub groups: Vec<String>,
    #[serde(default)]
    pub topic: TopicSettings,
}

impl HubRecord {
    pub fn prefix(namespace: &str) -> String {
        format!("hub/{}/", names::key(namespace))
    }

    fn key(&self, namespace: &str) -> String {
        Self::prefix(namespace) + &names::key(&self.name)
    }

    fn partition_key(&self, index: u32) -> PartitionKey {
        PartitionKey { hub: self.incarnation, index }
    }

    /// The group's own spelling of its name.
    pub fn group(&self, name: &str) -> Option<&str> {
        self.groups.iter().find(|group| group.eq_ignore_ascii_case(name)).map(String::as_str)
    }

    /// Adds whichever of `groups` it lacks.
    pub fn add_groups(&mut self, groups: &[String]) -> Result<(), Refusal> {
        let mut known: BTreeSet<_> = self.groups.iter().map(|group| names::key(group)).collect();
        for group in groups {
            if known.insert(names::key(group)) {
                Kind::Group.check(group)?;
                if self.groups.len() >= MAX_GROUPS {
                    return Err(Refusal::OverQuota(format!(
                        "a hub has at most {MAX_GROUPS} consumer groups"
                    )));
                }
                self.groups.push(group.clone());
            }
        }
        Ok(())
    }

    pub fn apply(&mut self, change: &HubChange) -> Result<(), Refusal> {
        if let Some(count) = change.partitions {
            names::check_partition_count(count)?;
            if count < self.partitions {
                let (name, has) = (&self.name, self.partitions);
                return Err(Refusal::Conflict(format!(
                    "'{name}' has {has} partitions, and the count can only go up"
                )));
            }
            self.partitions = count;
        }
        match change.retention {
            Some(retention) if retention < Duration::from_secs(1) => {
                return Err(Refusal::Invalid("the shortest retention is 1s".into()));
            }
            retention => self.retention = retention.unwrap_or(self.retention),
        }
        Ok(())
    }
}

pub(super) struct Hub {
    pub record: HubRecord,
    pub partitions: Vec<Partition>,
    /// Counts sends that named neither a key nor a partition.
    pub turn: AtomicU32,
    pub incoming: Flow,
    pub outgoing: Arc<Flow>,
    partitions_in_all: Arc<AtomicU32>,
}

impl Drop for Hub {
    fn drop(&mut self) {
        self.partitions_in_all.fetch_sub(self.partitions.len() as u32, Ordering::Relaxed);
    }
}

impl Hub {
    pub fn open(shared: &Shared, record: HubRecord) -> Result<Self, StoreError> {
        let mut hub = Self {
            record,
            partitions: Vec::new(),
            turn: AtomicU32::new(0),
            incoming: Flow::default(),
            outgoing: Arc::default(),
            partitions_in_all: shared.partitions.clone(),
        };
        hub.open_partitions(&shared.store)?;
        Ok(hub)
    }

    fn open_partitions(&mut self, store: &Arc<Store>) -> Result<(), StoreError> {
        for index in self.partitions.len() as u32..self.record.partitions {
            self.partitions.push(Partition::new(Log::open(store, self.record.partition_key(index))?));
            self.partitions_in_all.fetch_add(1, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Only the plain decimal spelling names a partition.
    pub fn partition(&self, id: &str) -> Result<(u32, &Partition), Refusal> {
        let index = id.parse::<u32>().ok().filter(|index| index.to_string() == id);
        let unknown = || Refusal::UnknownPartition { id: names::quoted(id), count: self.record.partitions };
        index.and_then(|index| Some((index, self.partitions.get(index as usize)?))).ok_or_else(unknown)
    }

    pub fn plan_delete(&self, namespace: &Namespace, change: &mut Change) {
        change.remove(self.record.key(namespace.name()));
        namespace.shared.store.plan_delete(self.record.incarnation, change);
    }
}

/// A link's hold on one life of a hub.
#[derive(Clone)]
pub(super) struct HubHandle {
    key: String,
    pub name: String,
    pub incarnation: Incarnation,
}

impl HubHandle {
    pub fn of(hub: &Hub) -> Self {
        Self {
            key: names::key(&hub.record.name),
            name: hub.record.name.clone(),
            incarnation: hub.record.incarnation,
        }
    }

    pub fn get<'a>(&self, state: &'a State) -> Result<&'a Hub, Refusal> {
        let hub = state.hubs.get(&self.key).filter(|hub| hub.record.incarnation == self.incarnation);
        hub.ok_or_else(|| deleted(&state.record.name, &self.name))
    }
}

/// Clients attach again after this, and only then learn whether the entity is gone or has been made anew.
fn deleted(namespace: &str, path: &str) -> Refusal {
    Refusal::Detached(format!("The entity 'sb://{namespace}/{path}' was deleted."))
}

impl State {
    /// For clients, which need Azure's wording.
    pub fn entity(&self, hub: &str) -> Result<&Hub, Refusal> {
        self.hubs.get(&names::key(hub)).ok_or_else(|| Refusal::UnknownEntity {
            namespace: self.record.name.clone(),
            path: printable(hub),
            hint: listing("Hubs in this namespace", self.hub_names()),
        })
    }

    /// For the admin API.
    pub fn hub(&self, name: &str) -> Result<&Hub, Refusal> {
        self.hubs.get(&names::key(name)).ok_or_else(|| Refusal::unknown(Kind::Hub, name, self.hub_names()))
    }

    fn hub_names(&self) -> impl Iterator<Item = &str> {
        self.hubs.values().map(|hub| hub.record.name.as_str())
    }
}

impl Shared {
    pub(super) fn require_room_for(&self, partitions: u32) -> Result<(), Refusal> {
        if partitions > 0 && self.partitions.load(Ordering::Relaxed) + partitions > MAX_PARTITIONS_IN_ALL {
            return Err(Refusal::OverQuota(format!(
                "all hubs together have at most {MAX_PARTITIONS_IN_ALL} partitions; delete some"
            )));
        }
        Ok(())
    }
}

impl Namespace {
    pub fn hub_names(&self) -> Vec<String> {
        self.state.read().hub_names().map(String::from).collect()
    }

    pub fn hubs(&self) -> Result<Vec<HubInfo>, Refusal> {
        let state = self.state.read();
        state.hubs.values().map(|hub| self.describe(&state, hub)).collect()
    }

    pub fn hub(&self, name: &str) -> Result<HubInfo, Refusal> {
        let state = self.state.read();
        self.describe(&state, state.hub(name)?)
    }

    fn describe(&self, state: &State, hub: &Hub) -> Result<HubInfo, Refusal> {
        let mut partitions = Vec::with_capacity(hub.partitions.len());
        for (id, partition) in (0..).zip(&hub.partitions) {
            let mut partition = partition.lock();
            self.expire(hub, &mut partition.log)?;
            let (begin, end) = (partition.log.begin(), partition.log.end());
            let form = OffsetForm::for_link(state.geo(), true);
            partitions.push(PartitionInfo {
                id,
                events: begin.events_until(&end),
                bytes: partition.log.stored_bytes(),
                local_events: partition.log.local_from().events_until(&end),
                remote: self.remote_shares(&partition.log),
                first_sequence: partition
                    .log
                    .history()
                    .first_from(begin.sequence, &end)
                    .map(|(_, first)| first.0),
                last_sequence: end.last.map(|last| last.sequence.0),
                last_offset: end.last.map(|last| form.spell(state.geo(), Some(last))),
                last_enqueued: end.last.map(|last| last.enqueued.into()),
                readers: partition.readers.iter().map(|reader| reader.info()).collect(),
            });
        }
        let HubRecord { name, incarnation, created_at, retention, groups, .. } = hub.record.clone();
        Ok(HubInfo {
            name,
            incarnation: incarnation.0,
            created_at: created_at.into(),
            retention,
            groups,
            partitions,
        })
    }

    /// Changes hubs or groups, and keeps the passive side of an alias alike.
    pub(super) fn change_entities(
        &self,
        work: impl FnOnce(&mut State) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let mut state = self.state.write();
        state.require_active()?;
        work(&mut state)?;
        self.mirror(&state)
    }

    pub fn create_hub(&self, new: &NewHub) -> Result<(), Refusal> {
        self.change_entities(|state| self.add_hub(state, new))
    }

    pub(super) fn add_hub(&self, state: &mut State, new: &NewHub) -> Result<(), Refusal> {
        Kind::Hub.check(&new.name)?;
        if let Ok(existing) = state.hub(&new.name) {
            return Err(Refusal::Exists { kind: Kind::Hub, name: existing.record.name.clone() });
        }
        if state.hubs.len() >= MAX_HUBS {
            return Err(Refusal::OverQuota(format!("a namespace has at most {MAX_HUBS} hubs")));
        }
        let mut change = Change::default();
        let mut record = HubRecord {
            name: new.name.clone(),
            incarnation: self.shared.next_incarnation(&mut change),
            created_at: real_now(),
            partitions: 0,
            retention: self
                .quotas()
                .map_or(DEFAULT_RETENTION, |quotas| quotas.retention.min(DEFAULT_RETENTION)),
            groups: vec![DEFAULT_GROUP.into()],
            topic: TopicSettings::default(),
        };
        record.apply(&HubChange {
            partitions: new.partitions.or(Some(DEFAULT_PARTITIONS)),
            retention: new.retention,
        })?;
        record.add_groups(&new.groups)?;
        self.save_hub(state, &record, 0, change)?;
        self.record(JournalEvent::HubCreated { hub: record.name.clone(), incarnation: record.incarnation.0 });
        state.hubs.insert(names::key(&new.name), Hub::open(&self.shared, record)?);
        Ok(())
    }

    fn save_hub(
        &self,
        state: &State,
        record: &HubRecord,
        had: u32,
        mut change: Change,
    ) -> Result<(), Refusal> {
        self.admit_hub(state, record)?;
        // The secondary of an alias gets as many again.
        let copies = if matches!(state.pairing, Pairing::Primary(_)) { 2 } else { 1 };
        self.shared.require_room_for((record.partitions - had) * copies)?;
        change.put(record.key(self.name()), record);
        for index in had..record.partitions {
            Log::plan_new(record.partition_key(index), state.geo().segment(), &mut change);
        }
        Ok(self.shared.store.catalogue.commit(change)?)
    }

    /// Edits a hub's record, and detaches the links that the difference concerns.
    pub(super) fn edit_hub(
        &self,
        state: &mut State,
        name: &str,
        edit: impl FnOnce(&mut HubRecord) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let hub = state.hub(name)?;
        let (had, mut record) = (hub.record.partitions, hub.record.clone());
        edit(&mut record)?;
        if record == hub.record {
            return Ok(());
        }
        for partition in &hub.partitions {
            let mut partition = partition.lock();
            // What has expired must not come back under a longer retention.
            self.expire(hub, &mut partition.log)?;
        }
        self.save_hub(state, &record, had, Change::default())?;
        if record.partitions > had {
            let why = Refusal::Detached(format!(
                "The entity '{}' was changed: it has more partitions.",
                record.name
            ));
            self.end_senders(&why, |sender| sender.hub == record.incarnation && sender.partition.is_none());
        }
        for partition in &hub.partitions {
            partition.lock().end_readers(|reader| {
                let path = || format!("{}/ConsumerGroups/{}", record.name, reader.group);
                (reader.protocol == Protocol::Amqp && record.group(&reader.group).is_none())
                    .then(|| deleted(self.name(), &path()))
            });
        }
        if let Some(hub) = state.hubs.get_mut(&names::key(name)) {
            hub.record = record;
            hub.open_partitions(&self.shared.store)?;
        }
        Ok(())
    }

    pub fn update_hub(&self, name: &str, change: &HubChange) -> Result<(), Refusal> {
        self.change_entities(|state| self.edit_hub(state, name, |record| record.apply(change)))
    }

    pub fn create_group(&self, hub: &str, group: &str) -> Result<(), Refusal> {
        let add = |record: &mut HubRecord| match record.group(group) {
            Some(existing) => Err(Refusal::Exists { kind: Kind::Group, name: existing.into() }),
            None => record.add_groups(&[group.into()]),
        };
        self.change_entities(|state| self.edit_hub(state, hub, add))
    }

    pub fn delete_group(&self, hub: &str, group: &str) -> Result<(), Refusal> {
        let remove = |record: &mut HubRecord| {
            if names::is_default_group(group) {
                return Err(Refusal::Conflict(format!(
                    "every hub has {DEFAULT_GROUP}, so it cannot be deleted"
                )));
            }
            let known = record.groups.iter().map(String::as_str);
            record.group(group).ok_or_else(|| Refusal::unknown(Kind::Group, group, known))?;
            record.groups.retain(|other| !other.eq_ignore_ascii_case(group));
            Ok(())
        };
        self.change_entities(|state| self.edit_hub(state, hub, remove))
    }

    /// Under `--auto-create`, makes the hub and the group that a client is about to use. A name that cannot be
    /// made is left for the caller to find missing.
    pub(super) fn auto_create(&self, hub: &str, group: Option<&str>) {
        let lacks = |state: &State| {
            state.hub(hub).ok().is_none_or(|hub| group.is_some_and(|g| hub.record.group(g).is_none()))
        };
        if self.shared.settings.auto_create && lacks(&self.state.read()) {
            let _ = self.create_hub(&NewHub::new(hub, DEFAULT_PARTITIONS));
            let _ = group.map(|group| self.create_group(hub, group));
        }
    }

    pub fn delete_hub(&self, name: &str) -> Result<(), Refusal> {
        self.change_entities(|state| self.remove_hub(state, name))?;
        Ok(self.shared.store.finish_deletes()?)
    }

    pub(super) fn remove_hub(&self, state: &mut State, name: &str) -> Result<(), Refusal> {
        let hub = state.hub(name)?;
        let mut change = Change::default();
        hub.plan_delete(self, &mut change);
        self.shared.store.catalogue.commit_to_free(change)?;
        let why = deleted(self.name(), &hub.record.name);
        self.end_senders(&why, |sender| sender.hub == hub.record.incarnation);
        for partition in &hub.partitions {
            let mut partition = partition.lock();
            partition.end_readers(|_| Some(why.clone()));
            self.record_removal(
                hub,
                &partition.log,
                (partition.log.begin(), partition.log.end()),
                RemovalCause::Delete,
            );
        }
        self.record(JournalEvent::HubDeleted {
            hub: hub.record.name.clone(),
            incarnation: hub.record.incarnation.0,
        });
        state.hubs.remove(&names::key(name));
        self.announce_change(state);
        Ok(())
    }

    /// Removes every event. Sequence numbers and offsets go on from where they were.
    pub fn purge_hub(&self, name: &str) -> Result<(), Refusal> {
        let state = self.state.write();
        let hub = state.hub(name)?;
        for partition in &hub.partitions {
            let log = &mut partition.lock().log;
            if let Some(moved) = log.purge()? {
                self.record_removal(hub, log, moved, RemovalCause::Purge);
            }
        }
        self.announce_change(&state);
        hub.partitions.iter().try_for_each(|partition| partition.lock().log.free_expired())?;
        Ok(self.shared.store.catalogue.commit_to_free(Change::default())?)
    }

    /// Brings a log up to date, before anything is worked out from its ends.
    pub(super) fn expire(&self, hub: &Hub, log: &mut Log) -> Result<(), Refusal> {
        log.finish_cut()?;
        if !hub.record.topic.never_expires()
            && let Some(moved) = log.expire(self.now().minus(hub.record.retention))?
        {
            self.record_removal(hub, log, moved, RemovalCause::Retention);
        }
        Ok(())
    }

    fn record_removal(&self, hub: &Hub, log: &Log, (from, until): (Boundary, Boundary), cause: RemovalCause) {
        hub.partitions[log.key().index as usize].removed_until.store(until.sequence.0, Ordering::Relaxed);
        for (segment, held) in log.history().stretches(&until) {
            let removed = held.start.max(from.sequence)..held.end;
            if !removed.is_empty() {
                self.record(JournalEvent::Removed {
                    cause,
                    range: event_range(&hub.record.name, log.key(), segment, removed),
                });
            }
        }
    }
}
