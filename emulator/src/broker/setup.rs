//! Starting up: loading what is stored, and adding what the configuration names. Nothing is ever deleted here.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::RwLock;

use super::alias::{ALIASES, AliasRecord};
use super::namespace::{NAMESPACES, Namespace, NamespaceRecord};
use super::{Broker, Directory, INCARNATIONS, Settings, Shared};
use crate::api::{GeoSetup, HubChange, Limits, NewHub};
use crate::model::names;
use crate::model::refusal::Refusal;
use crate::store::{Change, Store};

const DEFAULT_NAMESPACE_KEY: &str = "default-namespace";

/// What the configuration says of one namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NamespaceSetup {
    /// `None` for whichever was the default last time.
    pub name: Option<String>,
    pub hubs: Vec<NewHub>,
    /// Made only if the namespace would otherwise have no hub.
    pub fallback_hub: Option<NewHub>,
    pub geo: Option<GeoSetup>,
    pub policies: BTreeMap<String, String>,
    pub limits: Limits,
}

impl NamespaceSetup {
    /// The name that Microsoft's emulator gives its one namespace.
    pub const DEFAULT_NAME: &str = "emulatorNs1";
}

impl Broker {
    /// The first of `setups` is the default namespace. Conflicts with what is stored are added to `warnings`.
    pub fn open(
        settings: Settings,
        setups: &[NamespaceSetup],
        warnings: &mut Vec<String>,
    ) -> Result<Arc<Self>, Refusal> {
        let store = Store::open(&settings.store)?;
        let catalogue = &store.catalogue;
        let last_incarnation =
            catalogue.scan::<u64>(INCARNATIONS)?.into_iter().map(|(_, number)| number).max();
        let shared = Arc::new(Shared {
            store: store.clone(),
            settings,
            tiering: Default::default(),
            last_incarnation: AtomicU64::new(last_incarnation.unwrap_or(0)),
            last_id: AtomicU64::new(0),
            partitions: Default::default(),
            blob_accounts: Default::default(),
            passes: Default::default(),
        });

        let mut directory = Directory { namespaces: BTreeMap::new(), aliases: BTreeMap::new() };
        for (_, record) in catalogue.scan::<NamespaceRecord>(NAMESPACES)? {
            directory.namespaces.insert(names::key(&record.name), Namespace::load(&shared, record)?);
        }
        for (_, alias) in catalogue.scan::<AliasRecord>(ALIASES)? {
            // The pairing holds even then. Refusing to start would leave no way to make room.
            if let Err(why) = directory.set_paired(&alias, true) {
                warnings.push(format!("the secondary of the alias '{}' is incomplete: {why}", alias.name));
            }
            directory.aliases.insert(names::key(&alias.name), alias);
        }

        let stored_default = catalogue.get::<String>(DEFAULT_NAMESPACE_KEY)?;
        let mut named = |name: Option<&str>| {
            let name = name.or(stored_default.as_deref()).unwrap_or(NamespaceSetup::DEFAULT_NAME);
            directory.find(name).cloned().map_or_else(|| directory.create(&shared, name), Ok)
        };
        let default = named(setups.first().and_then(|setup| setup.name.as_deref()))?;
        for setup in setups {
            named(setup.name.as_deref())?.set_up(setup, warnings)?;
        }
        if stored_default.as_deref() != Some(default.name()) {
            let mut change = Change::default();
            change.put(DEFAULT_NAMESPACE_KEY, &default.name());
            catalogue.commit(change)?;
        }
        let broker = Arc::new(Self { shared, directory: RwLock::new(directory), default });
        broker.set_up_tiering(warnings)?;
        Ok(broker)
    }
}

impl Namespace {
    fn set_up(&self, setup: &NamespaceSetup, warnings: &mut Vec<String>) -> Result<(), Refusal> {
        let mut tolerate = |result: Result<(), Refusal>| match result {
            Err(conflict @ (Refusal::Conflict(_) | Refusal::NotAllowed(_))) => {
                warnings.push(format!(
                    "namespace '{}' keeps what is stored, against the configuration: {conflict}",
                    self.name()
                ));
                Ok(())
            }
            result => result,
        };
        self.set_limits(setup.limits)?;
        if !setup.policies.is_empty() {
            self.set_policies(&setup.policies)?;
        }
        // Before the hubs, so that their histories start in segment 1.
        if let Some(geo) = setup.geo.as_ref().filter(|geo| !self.already_has(geo)) {
            tolerate(self.enable_geo(geo))?;
        }
        for hub in
            setup.hubs.iter().chain(setup.fallback_hub.as_ref().filter(|_| self.hub_names().is_empty()))
        {
            if self.state.read().hub(&hub.name).is_err() {
                tolerate(self.create_hub(hub))?;
                continue;
            }
            tolerate(self.update_hub(&hub.name, &HubChange { partitions: hub.partitions, retention: None }))?;
            tolerate(self.update_hub(&hub.name, &HubChange { partitions: None, retention: hub.retention }))?;
            tolerate(self.change_entities(|state| {
                self.edit_hub(state, &hub.name, |record| record.add_groups(&hub.groups))
            }))?;
        }
        Ok(())
    }

    /// Roles are left out of the comparison: a restart does not undo a failover.
    fn already_has(&self, geo: &GeoSetup) -> bool {
        let state = self.state.read();
        let stored = |name: &String| state.geo().region_names().any(|known| known.eq_ignore_ascii_case(name));
        state.geo().is_enabled() && geo.regions.iter().all(stored)
    }
}
