//! The operations on a storage account. Each checks and writes under one lock, and may wait for the disk.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Slot;
use super::stored::{BlobAccount, StoredContainer};
use crate::broker::clock::real_now;
use crate::broker::namespace::Namespace;
use crate::model::blob::conditions::Conditions;
use crate::model::blob::lease::LeaseAction;
use crate::model::blob::listing::{Page, Selection};
use crate::model::blob::{
    self, Blob, BlobRefusal, Block, BlockSource, Container, MAX_ACCOUNT_BYTES, MAX_BLOBS, MAX_CONTAINERS,
    Metadata, Version,
};
use crate::model::names::quoted;
use crate::model::time::Timestamp;
use crate::store::Catalogue;

type Outcome<T> = Result<T, BlobRefusal>;

pub struct Account {
    pub(super) id: u64,
    pub(super) slot: Arc<Mutex<Slot>>,
    /// The namespace that the request named.
    pub(super) named: Arc<Namespace>,
    /// The one that the account's clients use, which is another after an alias has failed over.
    pub(super) served: Arc<Namespace>,
}

#[derive(Clone, Copy)]
pub struct BlobName<'a> {
    pub container: &'a str,
    pub blob: &'a str,
}

/// A blob as it was at `now`, which its lease's state depends on.
pub struct BlobView {
    pub blob: Blob,
    pub now: Timestamp,
}

pub enum Content<'a> {
    Whole(&'a [u8]),
    Blocks(&'a [(BlockSource, String)]),
}

pub struct Upload<'a> {
    pub content: Content<'a>,
    pub properties: BTreeMap<String, String>,
    pub metadata: Metadata,
}

/// The account, locked.
pub(super) struct Open<'a> {
    pub stored: &'a mut BlobAccount,
    catalogue: &'a Catalogue,
    /// For whatever this request writes.
    next: Version,
}

impl Open<'_> {
    fn now(&self) -> Timestamp {
        self.next.modified
    }

    fn container(&self, name: &str) -> Outcome<&StoredContainer> {
        blob::check_container_name(name)?;
        self.stored.containers().get(name).ok_or(BlobRefusal::NoContainer)
    }

    /// Also one that has only staged blocks.
    fn draft(&self, name: BlobName) -> Outcome<Option<&Blob>> {
        blob::check_blob_name(name.blob)?;
        Ok(self.container(name.container)?.blobs.get(name.blob))
    }

    fn existing(&self, name: BlobName) -> Outcome<(&Blob, Version)> {
        self.draft(name)?.and_then(|blob| Some((blob, blob.version?))).ok_or(BlobRefusal::NoBlob)
    }

    /// A copy to change. A missing blob is reported before any condition, which first claims depend on.
    fn writable(&self, name: BlobName, conditions: &Conditions) -> Outcome<Blob> {
        let (blob, version) = self.existing(name)?;
        conditions.allow_change(&version)?;
        let mut blob = blob.clone();
        blob.lease.admit_write(conditions.lease.as_deref(), self.now())?;
        Ok(blob)
    }

    fn block(&self, id: Option<&str>, bytes: &[u8]) -> Block {
        Block { id: id.map(String::from), piece: self.next.etag, size: bytes.len() as u64 }
    }

    fn save(&mut self, name: BlobName, blob: Blob, content: Option<&[u8]>) -> Outcome<BlobView> {
        let before = self.draft(name)?.map(|before| before.weight(name.blob));
        if before.is_none() && self.stored.blob_count() >= MAX_BLOBS {
            return Err(BlobRefusal::Full(format!("{MAX_BLOBS} blobs")));
        }
        if self.stored.weight() - before.unwrap_or(0) + blob.weight(name.blob) > MAX_ACCOUNT_BYTES {
            return Err(BlobRefusal::Full(format!("{} MiB", MAX_ACCOUNT_BYTES >> 20)));
        }
        let piece = content.map(|bytes| (self.next.etag, bytes));
        self.stored.replace_blob(self.catalogue, (name.container, name.blob), Some(blob.clone()), piece)?;
        Ok(BlobView { blob, now: self.now() })
    }
}

impl Account {
    pub(super) fn open<T>(&self, work: impl FnOnce(&mut Open) -> Outcome<T>) -> Outcome<T> {
        let (catalogue, mut slot) = (&self.named.shared.store.catalogue, self.slot.lock());
        if matches!(*slot, Slot::Unread) {
            let stored = BlobAccount::load(catalogue, self.id)?;
            *slot = Slot::Open { last_number: stored.highest_number(), stored };
        }
        let Slot::Open { stored, last_number } = &mut *slot else {
            return Err(BlobRefusal::NoAccount(quoted(self.named.name())));
        };
        let next = Version::after(*last_number, real_now());
        *last_number = next.etag;
        work(&mut Open { stored, catalogue, next })
    }

    /// For a write that replaces a blob's metadata. The journal has such writes in the order of their effect.
    fn journalled<T>(&self, name: BlobName, work: impl FnOnce(&mut Open) -> Outcome<T>) -> Outcome<T> {
        let topic = self.topic(name.blob);
        self.open(|open| {
            let Some(topic) = topic else { return work(open) };
            let before = open.draft(name)?.map(|blob| blob.metadata.clone()).unwrap_or_default();
            let done = work(open)?;
            if let Some(event) = topic.event(name, &before, open.draft(name)?.map(|blob| &blob.metadata)) {
                self.served.record(event);
            }
            Ok(done)
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.open(|open| Ok(open.stored.containers().is_empty())).unwrap_or(false)
    }

    pub fn list_containers(&self, selection: &Selection) -> Outcome<Page<Container>> {
        self.open(|open| {
            Ok(selection.page(open.stored.containers(), |container| Some(container.record.clone())))
        })
    }

    pub fn create_container(&self, name: &str, metadata: Metadata) -> Outcome<Version> {
        blob::check_container_name(name)?;
        blob::check_metadata(&metadata)?;
        self.open(|open| {
            if open.stored.containers().contains_key(name) {
                return Err(BlobRefusal::ContainerExists);
            }
            if open.stored.containers().len() >= MAX_CONTAINERS {
                return Err(BlobRefusal::Full(format!("{MAX_CONTAINERS} containers")));
            }
            open.stored.put_container(open.catalogue, name, Container { version: open.next, metadata })?;
            Ok(open.next)
        })
    }

    pub fn container(&self, name: &str) -> Outcome<Container> {
        self.open(|open| Ok(open.container(name)?.record.clone()))
    }

    pub fn set_container_metadata(
        &self,
        name: &str,
        conditions: &Conditions,
        metadata: Metadata,
    ) -> Outcome<Version> {
        blob::check_metadata(&metadata)?;
        self.open(|open| {
            conditions.allow_change(&open.container(name)?.record.version)?;
            open.stored.put_container(open.catalogue, name, Container { version: open.next, metadata })?;
            Ok(open.next)
        })
    }

    pub fn delete_container(&self, name: &str, conditions: &Conditions) -> Outcome<()> {
        self.open(|open| {
            conditions.allow_change(&open.container(name)?.record.version)?;
            Ok(open.stored.remove_container(open.catalogue, name)?)
        })
    }

    pub fn list_blobs(&self, container: &str, selection: &Selection) -> Outcome<Page<BlobView>> {
        self.open(|open| {
            let view = |blob: &Blob| blob.version.map(|_| BlobView { blob: blob.clone(), now: open.now() });
            Ok(selection.page(&open.container(container)?.blobs, view))
        })
    }

    /// The blob, and as much of `range` as it has. `None` reads no content.
    pub fn read(
        &self,
        name: BlobName,
        conditions: &Conditions,
        range: Option<Range<u64>>,
    ) -> Outcome<(BlobView, Vec<u8>)> {
        self.open(|open| {
            let (blob, version) = open.existing(name)?;
            conditions.allow_read(&version)?;
            blob.lease.allow_read(conditions.lease.as_deref(), open.now())?;
            let range = range.map_or(0..0, |range| range.start.min(blob.size())..range.end.min(blob.size()));
            let content = open.stored.read(open.catalogue, blob, range)?;
            Ok((BlobView { blob: blob.clone(), now: open.now() }, content))
        })
    }

    /// Also of a blob that has only staged blocks.
    pub fn blocks(&self, name: BlobName) -> Outcome<Blob> {
        self.open(|open| open.draft(name)?.cloned().ok_or(BlobRefusal::NoBlob))
    }

    pub fn put(&self, name: BlobName, conditions: &Conditions, upload: Upload) -> Outcome<BlobView> {
        let Upload { content, properties, metadata } = upload;
        blob::check_metadata(&metadata)?;
        self.journalled(name, |open| {
            let mut before = open.draft(name)?.cloned().unwrap_or_default();
            conditions.allow_put(before.version.as_ref())?;
            before.lease.admit_write(conditions.lease.as_deref(), open.now())?;
            let (blocks, bytes) = match content {
                Content::Whole([]) => (Vec::new(), None),
                Content::Whole(bytes) => (vec![open.block(None, bytes)], Some(bytes)),
                Content::Blocks(list) => (before.choose_blocks(list)?, None),
            };
            let created = before.version.map_or(open.now(), |_| before.created);
            let (version, staged, lease) = (Some(open.next), Vec::new(), before.lease);
            open.save(name, Blob { version, created, properties, metadata, blocks, staged, lease }, bytes)
        })
    }

    pub fn stage_block(&self, name: BlobName, lease: Option<&str>, id: &str, bytes: &[u8]) -> Outcome<()> {
        self.open(|open| {
            let mut blob = open.draft(name)?.cloned().unwrap_or_default();
            blob.lease.admit_write(lease, open.now())?;
            blob.stage(open.block(Some(id), bytes))?;
            open.save(name, blob, Some(bytes)).map(drop)
        })
    }

    /// The version changes even if the metadata does not: that is how a processor renews its claim.
    pub fn set_metadata(
        &self,
        name: BlobName,
        conditions: &Conditions,
        metadata: Metadata,
    ) -> Outcome<BlobView> {
        blob::check_metadata(&metadata)?;
        self.journalled(name, |open| {
            open.save(
                name,
                Blob { version: Some(open.next), metadata, ..open.writable(name, conditions)? },
                None,
            )
        })
    }

    pub fn set_properties(
        &self,
        name: BlobName,
        conditions: &Conditions,
        properties: BTreeMap<String, String>,
    ) -> Outcome<BlobView> {
        self.open(|open| {
            open.save(
                name,
                Blob { version: Some(open.next), properties, ..open.writable(name, conditions)? },
                None,
            )
        })
    }

    pub fn delete(&self, name: BlobName, conditions: &Conditions) -> Outcome<()> {
        self.journalled(name, |open| {
            open.writable(name, conditions)?;
            Ok(open.stored.replace_blob(open.catalogue, (name.container, name.blob), None, None)?)
        })
    }

    pub fn lease(&self, name: BlobName, conditions: &Conditions, action: LeaseAction) -> Outcome<BlobView> {
        self.open(|open| {
            let (blob, version) = open.existing(name)?;
            conditions.allow_change(&version)?;
            open.save(name, Blob { lease: blob.lease.after(action, open.now())?, ..blob.clone() }, None)
        })
    }
}
