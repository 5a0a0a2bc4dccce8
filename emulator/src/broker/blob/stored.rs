//! A storage account in the catalogue. Its records are also held in memory; its content is not.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::model::blob::{Blob, BlobRefusal, Block, Container};
use crate::store::{Catalogue, Change, StoreError};

/// One key for each account that has ever held anything.
const ACCOUNTS: &str = "blob-account/";
/// Content is stored in slices, since the catalogue rounds a value up to a power of two, reads it whole, and may
/// copy it when a neighbour changes. This is part of the stored format.
const SLICE_BYTES: usize = 63 << 10;

impl From<StoreError> for BlobRefusal {
    fn from(error: StoreError) -> Self {
        Self::Other(error.into())
    }
}

pub struct StoredContainer {
    pub record: Container,
    pub blobs: BTreeMap<String, Blob>,
}

/// Memory changes only once the catalogue has.
pub struct BlobAccount {
    id: u64,
    containers: BTreeMap<String, StoredContainer>,
    weight: u64,
}

impl BlobAccount {
    pub fn stored_ids(catalogue: &Catalogue) -> Result<Vec<u64>, StoreError> {
        Ok(catalogue.scan(ACCOUNTS)?.into_iter().map(|(_, id)| id).collect())
    }

    pub fn erase(catalogue: &Catalogue, id: u64) -> Result<(), StoreError> {
        let mut change = Change::default();
        catalogue.keys(&format!("blob/{id}/"))?.into_iter().for_each(|key| change.remove(key));
        change.remove(format!("{ACCOUNTS}{id}"));
        catalogue.commit_to_free(change)
    }

    pub fn load(catalogue: &Catalogue, id: u64) -> Result<Self, StoreError> {
        let mut account = Self { id, containers: BTreeMap::new(), weight: 0 };
        let prefix = account.container_key("");
        for (key, record) in catalogue.scan(&prefix)? {
            let name = &key[prefix.len()..];
            let prefix = account.blob_key(name, "");
            let blobs = catalogue.scan::<Blob>(&prefix)?.into_iter();
            let blobs: BTreeMap<_, _> =
                blobs.map(|(key, blob)| (key[prefix.len()..].to_owned(), blob)).collect();
            account.weight += blobs.iter().map(|(name, blob)| blob.weight(name)).sum::<u64>();
            account.containers.insert(name.into(), StoredContainer { record, blobs });
        }
        Ok(account)
    }

    fn container_key(&self, name: &str) -> String {
        format!("blob/{}/container/{name}", self.id)
    }

    fn blob_key(&self, container: &str, name: &str) -> String {
        format!("blob/{}/blob/{container}/{name}", self.id)
    }

    fn slice_key(&self, piece: u64, slice: usize) -> String {
        format!("blob/{}/piece/{piece}/{slice:04}", self.id)
    }

    fn remove_content(&self, block: &Block, change: &mut Change) {
        let slices = (block.size as usize).div_ceil(SLICE_BYTES);
        (0..slices).for_each(|slice| change.remove(self.slice_key(block.piece, slice)));
    }

    pub fn containers(&self) -> &BTreeMap<String, StoredContainer> {
        &self.containers
    }

    pub fn weight(&self) -> u64 {
        self.weight
    }

    pub fn blob_count(&self) -> usize {
        self.containers.values().map(|container| container.blobs.len()).sum()
    }

    /// The highest number in use, as an ETag or for a piece.
    pub fn highest_number(&self) -> u64 {
        let blobs = self.containers.values().flat_map(|container| container.blobs.values());
        let of_blobs = blobs.flat_map(|blob| blob.pieces().chain(blob.version.map(|version| version.etag)));
        of_blobs
            .chain(self.containers.values().map(|container| container.record.version.etag))
            .max()
            .unwrap_or(0)
    }

    pub fn put_container(
        &mut self,
        catalogue: &Catalogue,
        name: &str,
        record: Container,
    ) -> Result<(), StoreError> {
        let mut change = Change::default();
        change.put(format!("{ACCOUNTS}{}", self.id), &self.id);
        change.put(self.container_key(name), &record);
        catalogue.commit(change)?;
        let blobs = self.containers.remove(name).map(|before| before.blobs).unwrap_or_default();
        self.containers.insert(name.into(), StoredContainer { record, blobs });
        Ok(())
    }

    pub fn remove_container(&mut self, catalogue: &Catalogue, container: &str) -> Result<(), StoreError> {
        let (mut change, mut weight) = (Change::default(), 0);
        change.remove(self.container_key(container));
        for (name, blob) in self.containers.get(container).iter().flat_map(|container| &container.blobs) {
            change.remove(self.blob_key(container, name));
            blob.all_blocks().for_each(|block| self.remove_content(block, &mut change));
            weight += blob.weight(name);
        }
        catalogue.commit_to_free(change)?;
        self.containers.remove(container);
        self.weight -= weight;
        Ok(())
    }

    /// Stores `after` in place of the blob, with the one new piece that it may have. `None` deletes it.
    pub fn replace_blob(
        &mut self,
        catalogue: &Catalogue,
        (container, name): (&str, &str),
        after: Option<Blob>,
        piece: Option<(u64, &[u8])>,
    ) -> Result<(), StoreError> {
        let (mut change, key) = (Change::default(), self.blob_key(container, name));
        let before = self.containers.get(container).and_then(|container| container.blobs.get(name));
        let kept: BTreeSet<u64> = after.iter().flat_map(Blob::pieces).collect();
        for gone in before.into_iter().flat_map(Blob::all_blocks).filter(|block| !kept.contains(&block.piece))
        {
            self.remove_content(gone, &mut change);
        }
        if let Some((piece, bytes)) = piece.filter(|(piece, _)| kept.contains(piece)) {
            for (slice, bytes) in bytes.chunks(SLICE_BYTES).enumerate() {
                change.put_bytes(self.slice_key(piece, slice), bytes);
            }
        }
        if let Some(blob) = &after {
            change.put(key, blob);
            catalogue.commit(change)?;
        } else {
            change.remove(key);
            catalogue.commit_to_free(change)?;
        }
        let weigh = |blob: Option<&Blob>| blob.map_or(0, |blob| blob.weight(name));
        self.weight = self.weight - weigh(before) + weigh(after.as_ref());
        if let Some(container) = self.containers.get_mut(container) {
            match after {
                Some(blob) => container.blobs.insert(name.into(), blob),
                None => container.blobs.remove(name),
            };
        }
        Ok(())
    }

    pub fn read(&self, catalogue: &Catalogue, blob: &Blob, range: Range<u64>) -> Result<Vec<u8>, StoreError> {
        let (mut content, mut start) = (Vec::with_capacity((range.end - range.start) as usize), 0);
        for block in &blob.blocks {
            let within = |at: u64| at.saturating_sub(start).min(block.size) as usize;
            let (mut at, end) = (within(range.start), within(range.end));
            while at < end {
                let (slice, from) = (at / SLICE_BYTES, at % SLICE_BYTES);
                let length = (end - at).min(SLICE_BYTES - from);
                catalogue.append_bytes(
                    &self.slice_key(block.piece, slice),
                    from..from + length,
                    &mut content,
                )?;
                at += length;
            }
            start += block.size;
        }
        Ok(content)
    }
}
