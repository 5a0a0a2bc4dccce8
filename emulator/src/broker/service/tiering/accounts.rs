//! Adding, draining and removing storage accounts, and setting the limits.

use std::sync::Arc;

use crate::api::{AccountChange, NewAccount, TierLimits};
use crate::broker::service::Broker;
use crate::broker::shared::TierSetup;
use crate::model::location::Location;
use crate::model::names::Kind;
use crate::model::refusal::Refusal;
use crate::model::tiering::Limits;
use crate::store::{AccountRecord, TierRecord};

const MAX_ACCOUNTS: usize = 64;

fn apply(change: &TierLimits, limits: &mut Limits) {
    *limits = Limits {
        chunk_bytes: change.chunk_bytes.or(limits.chunk_bytes),
        local_bytes: change.local_bytes.unwrap_or(limits.local_bytes),
        local_retention: change.local_retention.or(limits.local_retention),
        cache_bytes: change.cache_bytes.unwrap_or(limits.cache_bytes),
        metadata_bytes: change.metadata_bytes.unwrap_or(limits.metadata_bytes),
    };
}

fn find(setup: &TierRecord, name: &str) -> Result<usize, Refusal> {
    let found = setup.accounts.iter().position(|account| account.name.eq_ignore_ascii_case(name));
    found.ok_or_else(|| {
        Refusal::unknown(Kind::Account, name, setup.accounts.iter().map(|known| known.name.as_str()))
    })
}

fn add(setup: &mut TierRecord, NewAccount { name, location }: &NewAccount) -> Result<(), Refusal> {
    // The usual refusal repeats the name, and this one may hold a key.
    if name.contains('=') {
        return Err(Refusal::Invalid("an account's name comes first, and then its location".into()));
    }
    Kind::Account.check(name)?;
    if find(setup, name).is_ok() {
        return Err(Refusal::Exists { kind: Kind::Account, name: name.clone() });
    }
    if setup.accounts.len() >= MAX_ACCOUNTS {
        return Err(Refusal::OverQuota(format!("there are at most {MAX_ACCOUNTS} storage accounts")));
    }
    setup.accounts.push(AccountRecord {
        name: name.clone(),
        location: location.clone(),
        draining: false,
        lacks_key: false,
    });
    Ok(())
}

fn is_led_out_by_a_link(location: &Location, place: &str) -> bool {
    let (Location::Directory(path), Some(place)) = (location, place.strip_prefix("dir:")) else {
        return false;
    };
    let is_inside = |path: &std::path::Path| {
        Some(path.canonicalize().ok()?.starts_with(std::fs::canonicalize(place).ok()?))
    };
    path.ancestors()
        .take_while(|it| it.starts_with(place))
        .any(|it| it.is_symlink() && is_inside(it) != Some(true))
}

impl Broker {
    /// Adds the configuration to what is stored. A known account takes its new location, so that a key or a port
    /// can change.
    pub(in crate::broker) fn set_up_tiering(&self, warnings: &mut Vec<String>) -> Result<(), Refusal> {
        let TierSetup { accounts, limits, allowed } = &self.shared.settings.tiering;
        if allowed.iter().any(|place| !place.starts_with("dir:") && !place.contains("://")) {
            return Err(Refusal::Invalid("a place to allow storage at is dir:PATH or a URL".into()));
        }
        let store = &self.shared.store;
        store.change_remote(|setup| {
            apply(limits, &mut setup.limits);
            for account in accounts {
                let Ok(index) = find(setup, &account.name) else {
                    add(setup, account)?;
                    continue;
                };
                let stored = &mut setup.accounts[index];
                let (was, is) = (stored.place(), Location::parse(&account.location)?.to_string());
                (stored.location, stored.lacks_key) = (account.location.clone(), false);
                if was != is {
                    let name = &account.name;
                    warnings.push(format!(
                        "the storage account '{name}' was at {was}; its chunks are now looked for at {is}"
                    ));
                }
            }
            if setup.accounts.is_empty() && *limits != TierLimits::default() {
                warnings.push("the limits of tiering do nothing until there is a storage account".into());
            }
            let keyless = setup.accounts.iter().filter(|account| account.lacks_key);
            warnings.extend(keyless.map(|AccountRecord { name, .. }| {
                format!("the key of the storage account '{name}' is not in the data directory's secrets; give it with --tier")
            }));
            Ok(())
        })?;
        let Ok(tier) = store.remote.tier() else { return Ok(()) };
        let borrowed =
            store.holdings()?.finished.values().flatten().filter(|it| !store.owns(&tier, it)).count();
        warnings.extend((borrowed > 0).then(|| format!(
            "{borrowed} remote chunks are from before this data directory was copied, moved or upgraded. It reads them, \
             and never deletes them. If no other directory needs them, stop hubsim and run 'hubsim data claim'"
        )));
        Ok(())
    }

    fn change_tiering(
        self: &Arc<Self>,
        edit: impl FnOnce(&mut TierRecord) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        self.shared.store.change_remote(edit)?;
        self.start_tiering();
        Ok(())
    }

    pub fn set_tier_limits(self: &Arc<Self>, limits: &TierLimits) -> Result<(), Refusal> {
        self.change_tiering(|setup| {
            apply(limits, &mut setup.limits);
            Ok(())
        })
    }

    pub fn add_account(self: &Arc<Self>, account: &NewAccount) -> Result<(), Refusal> {
        self.change_tiering(|setup| add(setup, account).and_then(|()| self.admit_place(&account.location)))
    }

    /// An account makes the emulator write to a directory or a host. A caller who needed no secret to get in may
    /// choose only among those that the start named.
    fn admit_place(&self, location: &str) -> Result<(), Refusal> {
        let (location, TierSetup { accounts, allowed, .. }) =
            (Location::parse(location)?, &self.shared.settings.tiering);
        let started_with = accounts.iter().filter_map(|account| Location::parse(&account.location).ok());
        let mut named = started_with.map(|location| location.place()).chain(allowed.iter().cloned());
        if self.keys().are_secret()
            || matches!(location, Location::Scratch)
            || named.any(|it| location.is_under(&it) && !is_led_out_by_a_link(&location, &it))
        {
            return Ok(());
        }
        Err(Refusal::NotAllowed(format!(
            "this emulator takes any caller, so it adds accounts only at places that its start named. Start it with \
             --tier-allow {location}, or with a --key"
        )))
    }

    pub fn change_account(self: &Arc<Self>, name: &str, change: &AccountChange) -> Result<(), Refusal> {
        let remote = &self.shared.store.remote;
        let setup = remote.setup();
        let meter = remote.meter(&setup.accounts[find(&setup, name)?].name);
        if let Some(draining) = change.draining {
            self.change_tiering(|setup| {
                find(setup, name).map(|index| setup.accounts[index].draining = draining)
            })?;
        }
        let meter = &mut *meter.lock();
        (meter.down, meter.delay) = (change.down.unwrap_or(meter.down), change.delay.unwrap_or(meter.delay));
        Ok(())
    }

    pub fn remove_account(self: &Arc<Self>, name: &str) -> Result<(), Refusal> {
        self.change_tiering(|setup| {
            let AccountRecord { name, .. } = setup.accounts.remove(find(setup, name)?);
            let holdings = self.shared.store.holdings()?;
            match [&holdings.finished, &holdings.unsettled].map(|held| held.get(&name).map_or(0, Vec::len)) {
                [0, 0] => Ok(()),
                [0, unsettled] => Err(Refusal::Conflict(format!(
                    "'{name}' has {unsettled} copies or deletes to finish; drain it, and keep it reachable until they are"
                ))),
                [chunks, _] => Err(Refusal::Conflict(format!(
                    "'{name}' still holds {chunks} chunks; drain it, so that they move to the other accounts"
                ))),
            }
        })
    }
}
