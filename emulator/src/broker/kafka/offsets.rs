//! Committed offsets: storing them, and reading them back as the log's cuts have left them.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Instant;

use lru::LruCache;

use super::groups::{MAX_GROUPS, too_many_groups};
use super::{KafkaClient, TopicPartition, prefix};
use crate::api::{JournalEvent, Operation, StoredCheckpoint, Subject};
use crate::broker::client::Client;
use crate::broker::faults::Blow;
use crate::broker::hubs::Hub;
use crate::broker::namespace::{Namespace, State};
use crate::broker::signal::Line;
use crate::model::kafka::Denial;
use crate::model::kafka::group::{self, Caller, Group};
use crate::model::kafka::offsets::{Committed, MAX_METADATA_BYTES, Place};
use crate::model::kafka::uncopied::UncopiedCommits;
use crate::model::keys::Right;
use crate::model::names::printable;
use crate::model::position::Incarnation;
use crate::model::refusal::Refusal;
use crate::model::replication::Replication;
use crate::store::{Change, Store, StoreError};

const KIND: &str = "offset/";
const REMEMBERED_ASKERS: NonZeroUsize = NonZeroUsize::new(10_000).unwrap();

/// A group's offset for one partition. This is also its record in the catalogue.
pub(super) type Entry = (String, Place, Committed);

pub struct OffsetToCommit<'a> {
    pub of: TopicPartition<'a>,
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: &'a str,
}

/// The offsets that a promotion takes back, each with what is left in its place.
#[derive(Default)]
pub(in crate::broker) struct LostCommits(Vec<(String, Place, Option<Committed>)>);

pub(super) struct Offsets {
    by_group: BTreeMap<String, BTreeMap<Place, Committed>>,
    /// This is not stored: after a restart, every region has every commit.
    uncopied: BTreeMap<(String, Place), UncopiedCommits>,
    /// The group whose offset was last asked for, by key name, client id and partition.
    askers: LruCache<(Option<String>, Option<String>, Place), String>,
}

fn key(namespace: &str, group: &str, (hub, index): Place) -> String {
    format!("{}{hub}/{index}/{group}", prefix(namespace, KIND))
}

/// A committed offset, as the journal and the console show it.
pub fn checkpoint_of(hub: &str, group: &str, partition: u32, committed: &Committed) -> StoredCheckpoint {
    StoredCheckpoint {
        container: String::new(),
        blob: String::new(),
        hub: hub.into(),
        group: printable(group),
        partition,
        offset: None,
        // A checkpoint names the last event that was read, and Kafka the next.
        sequence: Some(committed.offset.saturating_sub(1)),
        segment: committed.leader_epoch.try_into().ok(),
        metadata: [("kafka-offset".into(), committed.offset.to_string())].into(),
    }
}

impl Offsets {
    pub fn load(store: &Store, namespace: &str, hubs: &BTreeMap<String, Hub>) -> Result<Self, StoreError> {
        let mut offsets = Self {
            by_group: BTreeMap::new(),
            uncopied: BTreeMap::new(),
            askers: LruCache::sparse(REMEMBERED_ASKERS),
        };
        for (_, (group, place, committed)) in store.catalogue.scan::<Entry>(&prefix(namespace, KIND))? {
            offsets.by_group.entry(group).or_default().insert(place, committed);
        }
        offsets.drop_deleted(store, namespace, hubs).map(|()| offsets)
    }

    /// Drops the offsets of hubs that have been deleted, and the groups that had no others.
    fn drop_deleted(
        &mut self,
        store: &Store,
        namespace: &str,
        hubs: &BTreeMap<String, Hub>,
    ) -> Result<(), StoreError> {
        let alive: BTreeSet<_> = hubs.values().map(|hub| hub.record.incarnation).collect();
        let mut change = Change::default();
        for (group, held) in &self.by_group {
            let stale = held.keys().filter(|(hub, _)| !alive.contains(hub));
            stale.for_each(|place| change.remove(key(namespace, group, *place)));
        }
        store.catalogue.commit(change)?;
        self.by_group.values_mut().for_each(|held| held.retain(|(hub, _), _| alive.contains(hub)));
        self.by_group.retain(|_, held| !held.is_empty());
        self.uncopied.retain(|(_, (hub, _)), _| alive.contains(hub));
        Ok(())
    }

    fn has_room_for(&self, group: &str) -> bool {
        self.by_group.len() < MAX_GROUPS || self.by_group.contains_key(group)
    }

    fn get(&self, group: &str, place: Place) -> Option<&Committed> {
        self.by_group.get(group)?.get(&place)
    }

    /// A fetch names no group. But a consumer asks for its group's offset before it fetches, and does both with
    /// one credential and one client id.
    pub fn group_reading(&mut self, client: &Client, subject: &Subject, place: Place) -> Option<String> {
        self.askers.get(&(client.key_name.clone(), subject.identifier.clone(), place)).cloned()
    }
}

impl State {
    pub(super) fn hub_of(&self, incarnation: Incarnation) -> Option<&Hub> {
        self.hubs.values().find(|hub| hub.record.incarnation == incarnation)
    }
}

impl Namespace {
    /// Stores `entries` together with whatever else is in `change`.
    pub(super) fn store_offsets(
        &self,
        state: &State,
        entries: &[Entry],
        mut change: Change,
        line: &Arc<Line>,
    ) -> Result<(), Denial> {
        let subject = entries.first().map(|(group, (hub, index), _)| Subject {
            hub: state.hub_of(*hub).map(|hub| hub.record.name.clone()),
            partition: Some(*index),
            group: Some(printable(group)),
            ..Subject::default()
        });
        subject.iter().try_for_each(|subject| self.suffer_on_line(Operation::Checkpoint, subject, line))?;
        let mut offsets = self.kafka.offsets.lock();
        for entry @ (group, place, _) in entries {
            if !offsets.has_room_for(group) {
                offsets.drop_deleted(&self.shared.store, self.name(), &state.hubs).map_err(Refusal::from)?;
            }
            if !offsets.has_room_for(group) {
                return Err(too_many_groups());
            }
            change.put(key(self.name(), group, *place), entry);
        }
        self.shared.store.catalogue.commit(change).map_err(Refusal::from)?;
        for (group, place, committed) in entries {
            let replaced =
                offsets.by_group.entry(group.clone()).or_default().insert(*place, committed.clone());
            if state.geo().is_enabled() {
                let uncopied = offsets.uncopied.entry((group.clone(), *place)).or_default();
                uncopied.note(replaced, state.geo(), self.now());
            }
            let Some(hub) = state.hub_of(place.0) else { continue };
            let checkpoint = checkpoint_of(&hub.record.name, group, place.1, committed);
            self.record(JournalEvent::Checkpoint(Box::new(checkpoint)));
        }
        if let Some(Blow::Delay(by)) =
            subject.and_then(|subject| self.strike_at(Operation::Checkpoint, &subject, line, true))
        {
            line.stall(Instant::now() + by);
        }
        Ok(())
    }

    /// Fixes which commits each region has, so that a change of pace from now on does not rewrite the past.
    pub(in crate::broker) fn freeze_commits(&self, geo: &Replication) {
        self.kafka.offsets.lock().uncopied.retain(|_, uncopied| {
            uncopied.freeze(geo, self.now());
            !uncopied.is_empty()
        });
    }

    /// Plans to put every offset back to what `region` has, for a forced promotion.
    pub(in crate::broker) fn plan_lost_commits(
        &self,
        state: &State,
        region: &str,
        change: &mut Change,
    ) -> LostCommits {
        self.freeze_commits(state.geo());
        let offsets = self.kafka.offsets.lock();
        let mut lost = Vec::new();
        for ((group, place), uncopied) in &offsets.uncopied {
            let Some(held) = uncopied.held_by(region).filter(|_| offsets.get(group, *place).is_some()) else {
                continue;
            };
            match held {
                Some(held) => {
                    change.put(key(self.name(), group, *place), &(group.clone(), *place, held.clone()))
                }
                None => change.remove(key(self.name(), group, *place)),
            }
            lost.push((group.clone(), *place, held.cloned()));
        }
        LostCommits(lost)
    }

    /// Follows a promotion that is stored. Every region then goes on from the new primary's offsets.
    pub(in crate::broker) fn lose_commits(&self, state: &State, LostCommits(lost): LostCommits) {
        let mut offsets = self.kafka.offsets.lock();
        offsets.uncopied.clear();
        for (group, place, held) in lost {
            let of_group = offsets.by_group.entry(group.clone()).or_default();
            of_group.remove(&place);
            if let Some((held, hub)) = held.zip(state.hub_of(place.0)) {
                let checkpoint = checkpoint_of(&hub.record.name, &group, place.1, &held);
                self.record(JournalEvent::Checkpoint(Box::new(checkpoint)));
                of_group.insert(place, held);
            }
        }
        offsets.by_group.retain(|_, held| !held.is_empty());
    }

    /// Every offset as it was committed, with its hub's name, its group and its partition.
    pub(in crate::broker) fn kafka_offsets(&self) -> Vec<(String, String, u32, Committed)> {
        let state = self.state.read();
        let hubs = state.hubs.values().map(|hub| (hub.record.incarnation, &hub.record.name));
        let (hubs, offsets) = (hubs.collect::<BTreeMap<_, _>>(), self.kafka.offsets.lock());
        let all = offsets.by_group.iter().flat_map(|(group, held)| held.iter().map(move |one| (group, one)));
        all.filter_map(|(group, ((hub, index), committed))| {
            Some((hubs.get(hub)?.to_string(), group.clone(), *index, committed.clone()))
        })
        .collect()
    }

    fn remove_offsets(
        &self,
        group: &str,
        in_use: impl FnOnce(&Group) -> bool,
        which: impl Fn(&Place) -> bool,
    ) -> Result<(), Denial> {
        self.state.read().require_active()?;
        self.kafka
            .groups
            .with(group, |group, _| if in_use(group) { Err(Denial::GroupInUse) } else { Ok(()) })?;
        let mut offsets = self.kafka.offsets.lock();
        let held = offsets.by_group.get_mut(group).ok_or(Denial::UnknownGroup)?;
        let mut change = Change::default();
        held.keys()
            .filter(|place| which(place))
            .for_each(|place| change.remove(key(self.name(), group, *place)));
        self.shared.store.catalogue.commit(change).map_err(Refusal::from)?;
        held.retain(|place, _| !which(place));
        if held.is_empty() {
            offsets.by_group.remove(group);
        }
        offsets.uncopied.retain(|(other, place), _| other != group || !which(place));
        Ok(())
    }
}

impl KafkaClient {
    /// Hands `store` the offsets that may be committed, and returns the outcome for each of `offsets`.
    pub(super) fn commit_with(
        &mut self,
        group: &str,
        offsets: &[OffsetToCommit<'_>],
        store: impl FnOnce(&Namespace, Vec<Entry>) -> Result<(), Denial>,
    ) -> Vec<Result<(), Denial>> {
        let mut entries = Vec::new();
        let mut check = |wanted: &OffsetToCommit<'_>| {
            let subject = self.subject(Some(wanted.of.topic), Some(wanted.of.index), Some(group));
            self.attempt(Operation::Management, &subject, Some(Right::Listen), |namespace, _| {
                let state = namespace.state.read();
                let place = (wanted.of.find(&state)?.0.record.incarnation, wanted.of.index as u32);
                if wanted.metadata.len() > MAX_METADATA_BYTES {
                    return Err(Denial::MetadataTooLarge);
                }
                let OffsetToCommit { offset, leader_epoch, metadata, .. } = *wanted;
                let committed = Committed {
                    offset,
                    leader_epoch,
                    metadata: metadata.into(),
                    segment: state.geo().segment(),
                };
                entries.push((group.into(), place, committed));
                Ok(())
            })
        };
        let checked: Vec<_> = offsets.iter().map(&mut check).collect();
        let subject = self.subject(None, None, Some(group));
        let stored =
            self.attempt(Operation::Management, &subject, Some(Right::Listen), |namespace, client| {
                // Otherwise an offset from before a cut could be stamped with the segment after it.
                match client.line.hangup() {
                    Some(_) => Err(Refusal::Disconnected("The connection is ending.".into()).into()),
                    None => store(namespace, entries),
                }
            });
        checked.into_iter().map(|checked| checked.and_then(|()| stored.clone())).collect()
    }

    pub fn commit_offsets(
        &mut self,
        group: &str,
        caller: Caller<'_>,
        offsets: &[OffsetToCommit<'_>],
    ) -> Vec<Result<(), Denial>> {
        let line = self.line().clone();
        self.commit_with(group, offsets, |namespace, mut entries| {
            namespace.kafka.groups.with(group, |group, now| group.check_commit(caller, false, now))?;
            // Idle consumers commit the same offsets over and over.
            entries.retain(|(_, place, new)| namespace.kafka.offsets.lock().get(group, *place) != Some(new));
            if entries.is_empty() {
                return Ok(());
            }
            namespace.store_offsets(&namespace.state.read(), &entries, Change::default(), &line)
        })
    }

    /// With `stable`, an offset that an open transaction is about to replace is not given.
    pub fn committed(
        &mut self,
        group: &str,
        of: TopicPartition<'_>,
        stable: bool,
    ) -> Result<Option<Committed>, Denial> {
        let subject = self.subject(Some(of.topic), Some(of.index), Some(group));
        let mut exists = false;
        let committed =
            self.attempt(Operation::Management, &subject, Some(Right::Listen), |namespace, client| {
                group::check_id(group)?;
                let transactions = namespace.kafka.transactions.lock();
                let state = namespace.state.read();
                state.require_active()?;
                let Ok((hub, partition)) = of.find(&state) else { return Ok(None) };
                let place = (hub.record.incarnation, of.index as u32);
                if stable && transactions.has_offset(group, place) {
                    return Err(Denial::UnstableOffset);
                }
                let history = partition.lock().log.history().clone();
                let mut offsets = namespace.kafka.offsets.lock();
                offsets
                    .askers
                    .put((client.key_name.clone(), subject.identifier.clone(), place), printable(group));
                exists = true;
                Ok(offsets.get(group, place).map(|committed| committed.after_cuts(&history)))
            });
        if exists {
            self.client.note_question(&subject);
        }
        committed
    }

    /// The partitions for which a group has an offset, by topic.
    pub fn committed_partitions(&mut self, group: &str) -> Result<BTreeMap<String, Vec<i32>>, Denial> {
        let subject = self.subject(None, None, Some(group));
        self.attempt(Operation::Management, &subject, Some(Right::Listen), |namespace, client| {
            let (state, mut topics) = (namespace.state.read(), BTreeMap::<String, Vec<i32>>::new());
            for (hub, index) in
                namespace.kafka.offsets.lock().by_group.get(group).into_iter().flat_map(BTreeMap::keys)
            {
                if let Some(hub) = state.hub_of(*hub) {
                    topics.entry(hub.record.name.clone()).or_default().push(*index as i32);
                }
            }
            topics
                .retain(|topic, _| client.authorize(namespace, topic, Some(Right::Listen), &subject).is_ok());
            Ok(topics)
        })
    }

    pub fn delete_offset(&mut self, group: &str, of: TopicPartition<'_>) -> Result<(), Denial> {
        let subject = self.subject(Some(of.topic), Some(of.index), Some(group));
        self.attempt(Operation::Management, &subject, Some(Right::Listen), |namespace, _| {
            let place = (of.find(&namespace.state.read())?.0.record.incarnation, of.index as u32);
            match namespace.remove_offsets(
                group,
                |group| group.may_be_reading(of.topic),
                |other| *other == place,
            ) {
                Err(Denial::UnknownGroup) => Ok(()),
                outcome => outcome,
            }
        })
    }

    /// A group spans the namespace, so deleting it takes a right over all of that.
    pub fn delete_group(&mut self, group: &str) -> Result<(), Denial> {
        let subject = self.subject(None, None, Some(group));
        self.attempt(Operation::Management, &subject, Some(Right::Listen), |namespace, client| {
            client.authorize(namespace, "", Some(Right::Listen), &subject)?;
            namespace.remove_offsets(group, |group| !group.members.is_empty(), |_| true)
        })
    }
}
