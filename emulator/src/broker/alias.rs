//! Disaster recovery by alias: two namespaces whose hubs and groups are kept alike, and whose events are not.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::namespace::{Namespace, Pairing, State};
use super::signal::Hangup;
use super::{Broker, Directory};
use crate::api::{JournalEvent, NewHub};
use crate::model::names::{self, Kind};
use crate::model::policy::AliasConnections;
use crate::model::refusal::Refusal;
use crate::store::Change;

pub(super) const ALIASES: &str = "alias/";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AliasRecord {
    pub name: String,
    pub primary: String,
    pub secondary: Option<String>,
}

impl AliasRecord {
    pub(super) fn involves(&self, namespace: &str) -> bool {
        self.primary == namespace || self.secondary.as_deref() == Some(namespace)
    }
}

impl Directory {
    fn alias(&self, name: &str) -> Result<AliasRecord, Refusal> {
        let known = self.aliases.values().map(|alias| alias.name.as_str());
        self.aliases.get(&names::key(name)).cloned().ok_or_else(|| Refusal::unknown(Kind::Alias, name, known))
    }

    /// Tells both namespaces of a pair what they are to each other, or that they no longer are.
    pub(super) fn set_paired(&self, alias: &AliasRecord, paired: bool) -> Result<(), Refusal> {
        let Some(secondary) = &alias.secondary else { return Ok(()) };
        let (primary, secondary) = (self.require(&alias.primary)?, self.require(secondary)?);
        let mut state = primary.state.write();
        state.pairing = if paired { Pairing::Primary(Arc::downgrade(secondary)) } else { Pairing::None };
        secondary.state.write().pairing = if paired { Pairing::Passive } else { Pairing::None };
        primary.mirror(&state)
    }
}

impl Namespace {
    /// Makes the hubs and groups of the paired secondary, if there is one, match `state`.
    pub(super) fn mirror(&self, state: &State) -> Result<(), Refusal> {
        let Pairing::Primary(secondary) = &state.pairing else { return Ok(()) };
        let Some(secondary) = secondary.upgrade() else { return Ok(()) };
        let mut copy = secondary.state.write();
        for gone in copy.hubs.keys().filter(|key| !state.hubs.contains_key(*key)).cloned().collect::<Vec<_>>()
        {
            secondary.remove_hub(&mut copy, &gone)?;
        }
        for (key, hub) in &state.hubs {
            let wanted = &hub.record;
            if !copy.hubs.contains_key(key) {
                secondary.add_hub(&mut copy, &NewHub::new(&wanted.name, wanted.partitions))?;
            }
            secondary.edit_hub(&mut copy, key, |record| {
                record.partitions = record.partitions.max(wanted.partitions);
                (record.retention, record.groups) = (wanted.retention, wanted.groups.clone());
                record.topic.clone_from(&wanted.topic);
                Ok(())
            })?;
        }
        Ok(())
    }
}

impl Broker {
    pub fn aliases(&self) -> Vec<AliasRecord> {
        self.directory.read().aliases.values().cloned().collect()
    }

    /// Stores `after` in place of whatever the alias of that name was; `None` deletes it.
    fn replace_alias(
        &self,
        directory: &mut Directory,
        name: &str,
        after: Option<&AliasRecord>,
    ) -> Result<(), Refusal> {
        let (key, mut change) = (names::key(name), Change::default());
        match after {
            Some(alias) => change.put(format!("{ALIASES}{key}"), alias),
            None => change.remove(format!("{ALIASES}{key}")),
        }
        self.shared.store.catalogue.commit(change)?;
        directory.aliases.remove(&key).map_or(Ok(()), |before| directory.set_paired(&before, false))?;
        directory.aliases.extend(after.map(|alias| (key, alias.clone())));
        after.map_or(Ok(()), |alias| directory.set_paired(alias, true))
    }

    /// An alias that exists is paired anew from where it points, unless `primary` names somewhere else.
    pub fn pair(&self, name: &str, primary: Option<&str>, secondary: &str) -> Result<AliasRecord, Refusal> {
        Kind::Alias.check(name)?;
        let mut directory = self.directory.write();
        let existing = directory.alias(name).ok();
        let primary = primary.or(existing.as_ref().map(|alias| alias.primary.as_str()));
        let primary = primary.map_or(Ok(&self.default), |name| directory.require(name))?.name().to_owned();
        match &existing {
            None => directory.require_unused(&self.shared, name)?,
            Some(AliasRecord { secondary: Some(other), .. }) => {
                return Err(Refusal::Conflict(format!(
                    "'{name}' is already paired with '{other}'; break that first"
                )));
            }
            Some(alias) if alias.primary != primary => {
                return Err(Refusal::Conflict(format!(
                    "'{name}' points at '{}', not at '{primary}'",
                    alias.primary
                )));
            }
            Some(_) => {}
        }
        let found = directory.find(secondary).cloned();
        let secondary = found.as_ref().map_or(secondary, |namespace| namespace.name());
        if secondary == primary || secondary.eq_ignore_ascii_case(name) {
            return Err(Refusal::Invalid(
                "the alias, the primary and the secondary need three different names".into(),
            ));
        }
        let others = || directory.aliases.values().filter(|other| !other.name.eq_ignore_ascii_case(name));
        for namespace in [primary.as_str(), secondary] {
            if let Some(other) = others().find(|other| other.involves(namespace)) {
                return Err(Refusal::Conflict(format!(
                    "'{namespace}' already belongs to the alias '{}'",
                    other.name
                )));
            }
        }
        let mirrored = directory.require(&primary)?.state.read().partitions().len();
        self.shared.require_room_for(mirrored as u32)?;
        match &found {
            Some(namespace) if !namespace.hub_names().is_empty() => {
                return Err(Refusal::Conflict(format!(
                    "the secondary must start out empty, and '{secondary}' has hubs"
                )));
            }
            Some(_) => {}
            None => drop(directory.create(&self.shared, secondary)?),
        }
        let alias = AliasRecord { name: name.into(), primary, secondary: Some(secondary.into()) };
        self.share_blob_account(&directory, &alias.primary, secondary)?;
        self.replace_alias(&mut directory, name, Some(&alias))?;
        Ok(alias)
    }

    /// Points the alias at its secondary, which ends the pairing.
    pub fn fail_over_alias(&self, name: &str) -> Result<AliasRecord, Refusal> {
        let mut directory = self.directory.write();
        let before = directory.alias(name)?;
        let unpaired = || {
            Refusal::Conflict(format!("'{}' has no secondary to fail over to; pair it first", before.name))
        };
        let after = AliasRecord {
            primary: before.secondary.clone().ok_or_else(unpaired)?,
            secondary: None,
            ..before.clone()
        };
        self.replace_alias(&mut directory, name, Some(&after))?;

        let (left, key) = (directory.require(&before.primary)?, names::key(name));
        let state = left.state.write();
        if state.geo().policies.alias_connections == AliasConnections::Close {
            let why = Refusal::Disconnected(format!("The alias '{}' has failed over.", after.name));
            left.hang_up(&Hangup::Close(why), |caller| caller.alias.as_ref() == Some(&key));
        }
        let event = JournalEvent::AliasFailover {
            alias: after.name.clone(),
            from: before.primary.clone(),
            to: after.primary.clone(),
        };
        [left, directory.require(&after.primary)?]
            .iter()
            .for_each(|namespace| namespace.record(event.clone()));
        Ok(after)
    }

    pub fn break_pairing(&self, name: &str) -> Result<AliasRecord, Refusal> {
        let mut directory = self.directory.write();
        let mut after = directory.alias(name)?;
        let secondary = after.secondary.take();
        self.replace_alias(&mut directory, name, Some(&after))?;
        self.part_blob_account(&directory, secondary.as_deref())?;
        Ok(after)
    }

    pub fn delete_alias(&self, name: &str) -> Result<(), Refusal> {
        let mut directory = self.directory.write();
        let alias = directory.alias(name)?;
        self.replace_alias(&mut directory, name, None)?;
        self.part_blob_account(&directory, alias.secondary.as_deref())
    }
}
