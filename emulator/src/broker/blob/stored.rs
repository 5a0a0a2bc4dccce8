//! A storage account's records: in the catalogue, and all in memory too.

use std::collections::BTreeMap;

use crate::model::blob::{Blob, Container};
use crate::store::{Catalogue, Change, StoreError};

/// One key for each account that has ever held anything.
const ACCOUNTS: &str = "blob-account/";

/// Where the records of the account with this id are.
#[derive(Clone, Copy)]
pub struct Keys(pub u64);

impl Keys {
    pub fn stored(catalogue: &Catalogue) -> Result<Vec<Self>, StoreError> {
        Ok(catalogue.scan(ACCOUNTS)?.into_iter().map(|(_, id)| Self(id)).collect())
    }

    pub fn container(self, name: &str) -> String {
        format!("blob/{}/container/{name}", self.0)
    }

    pub fn blob(self, container: &str, name: &str) -> String {
        format!("blob/{}/blob/{container}/{name}", self.0)
    }

    pub fn plan_container(self, name: &str, record: &Container, change: &mut Change) {
        change.put(format!("{ACCOUNTS}{}", self.0), &self.0);
        change.put(self.container(name), record);
    }

    pub fn plan_erase(self, catalogue: &Catalogue, change: &mut Change) -> Result<(), StoreError> {
        let own = catalogue.keys(&format!("blob/{}/", self.0))?;
        // An account that was never used costs no commit.
        let listed = format!("{ACCOUNTS}{}", self.0);
        let listed = catalogue.get::<u64>(&listed)?.map(|_| listed);
        own.into_iter().chain(listed).for_each(|key| change.remove(key));
        Ok(())
    }
}

pub struct StoredContainer {
    pub record: Container,
    pub blobs: BTreeMap<String, Blob>,
}

#[derive(Default)]
pub struct Records {
    pub containers: BTreeMap<String, StoredContainer>,
    pub weight: u64,
}

impl Records {
    pub fn load(catalogue: &Catalogue, keys: Keys) -> Result<Self, StoreError> {
        let (mut records, prefix) = (Self::default(), keys.container(""));
        for (key, record) in catalogue.scan(&prefix)? {
            let name = &key[prefix.len()..];
            let prefix = keys.blob(name, "");
            let blobs = catalogue.scan::<Blob>(&prefix)?.into_iter();
            let blobs: BTreeMap<_, _> =
                blobs.map(|(key, blob)| (key[prefix.len()..].to_owned(), blob)).collect();
            records.weight += blobs.iter().map(|(name, blob)| blob.weight(name)).sum::<u64>();
            records.containers.insert(name.into(), StoredContainer { record, blobs });
        }
        Ok(records)
    }

    /// Each with its container and its name.
    pub fn blobs(&self) -> impl Iterator<Item = (&str, &str, &Blob)> {
        self.containers.iter().flat_map(|(container, stored)| {
            stored.blobs.iter().map(move |(name, blob)| (container.as_str(), name.as_str(), blob))
        })
    }

    pub fn blob_count(&self) -> usize {
        self.containers.values().map(|container| container.blobs.len()).sum()
    }

    pub fn highest_etag(&self) -> u64 {
        let versions = self.blobs().filter_map(|(.., blob)| blob.version);
        versions
            .chain(self.containers.values().map(|it| it.record.version))
            .map(|it| it.etag)
            .max()
            .unwrap_or(0)
    }

    /// Puts `after` in the place of a blob, and returns what was there.
    pub fn replace_blob(&mut self, container: &str, name: &str, after: Option<Blob>) -> Option<Blob> {
        let blobs = &mut self.containers.get_mut(container)?.blobs;
        let before = blobs.remove(name);
        let weigh = |blob: &Option<Blob>| blob.as_ref().map_or(0, |blob| blob.weight(name));
        self.weight = self.weight - weigh(&before) + weigh(&after);
        blobs.extend(after.map(|blob| (name.into(), blob)));
        before
    }
}
