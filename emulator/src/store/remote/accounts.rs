//! Storage accounts as they are stored: their places in the catalogue, and their keys apart from it.

use serde::{Deserialize, Serialize};

use crate::model::location::Location;
use crate::model::tiering::Limits;
use crate::store::{Change, Store, StoreError};

const SETUP_KEY: &str = "tiering";

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AccountRecord {
    pub name: String,
    /// With its credentials, unless it `lacks_key`.
    pub location: String,
    pub draining: bool,
    /// Always set in the catalogue, for an account that has a key.
    #[serde(default)]
    pub lacks_key: bool,
}

impl AccountRecord {
    /// Where it is, without its credentials.
    pub fn place(&self) -> String {
        let location = Location::parse(&self.location);
        location.map_or_else(
            |_| if self.lacks_key { self.location.clone() } else { String::new() },
            |it| it.to_string(),
        )
    }

    fn secret_name(&self) -> String {
        format!("tier/{}", self.name)
    }
}

/// Tiering is on if there is an account.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TierRecord {
    pub accounts: Vec<AccountRecord>,
    pub limits: Limits,
}

impl Store {
    pub(super) fn load_accounts(&self) -> Result<Option<TierRecord>, StoreError> {
        let mut setup = self.catalogue.get::<TierRecord>(SETUP_KEY)?;
        for account in
            setup.iter_mut().flat_map(|setup| &mut setup.accounts).filter(|account| account.lacks_key)
        {
            if let Some(location) = self.secrets.get(&account.secret_name()) {
                (account.location, account.lacks_key) = (location, false);
            }
        }
        Ok(setup)
    }

    /// Stores the keys, and adds all else to `change`.
    fn plan_accounts(&self, mut setup: TierRecord, change: &mut Change) -> Result<(), StoreError> {
        for account in &mut setup.accounts {
            if let Ok(place @ (Location::Azure(_) | Location::S3(_))) = Location::parse(&account.location) {
                self.secrets.set(&account.secret_name(), Some(&account.location))?;
                (account.location, account.lacks_key) = (place.to_string(), true);
            }
        }
        change.put(SETUP_KEY, &setup);
        Ok(())
    }

    pub(super) fn save_accounts(&self, before: &TierRecord, after: &TierRecord) -> Result<(), StoreError> {
        let mut change = Change::default();
        self.plan_accounts(after.clone(), &mut change)?;
        // A new account or a lower limit may be the way out of a full disk.
        self.catalogue.commit_to_free(change).wait_blocking()?;
        let stays = |account: &&AccountRecord| after.accounts.iter().any(|other| other.name == account.name);
        before
            .accounts
            .iter()
            .filter(|it| !stays(it))
            .try_for_each(|gone| self.secrets.set(&gone.secret_name(), None))
    }

    /// For a catalogue of format 1, which holds the keys.
    pub(in crate::store) fn plan_keys_apart(&self, change: &mut Change) -> Result<(), StoreError> {
        self.load_accounts()?.map_or(Ok(()), |setup| self.plan_accounts(setup, change))
    }
}
