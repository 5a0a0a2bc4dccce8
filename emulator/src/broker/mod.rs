//! Joins the model and the store. This is the one API that every front calls, and it makes every decision.
//!
//! Locks are taken in this order, and never held across an `await`: the directory, a namespace's state, one
//! partition, then anything else. A send or a read holds the state for reading; a control change holds it for
//! writing, and so waits for every write in flight.

mod access;
mod alias;
mod backlog;
mod blob;
mod browse;
mod client;
mod clock;
mod consumers;
mod failover;
mod faults;
mod geo;
mod hubs;
mod journal;
pub mod kafka;
mod limits;
mod meters;
mod namespace;
mod partition;
mod properties;
mod reader;
mod sender;
mod setup;
mod signal;
mod tap;
mod tiering;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};

pub use access::Credential;
pub use alias::AliasRecord;
pub use blob::{Account, BlobCredential, BlobName, BlobView, Content, Mishap, Upload};
pub use browse::{Browsed, Sighting};
pub use client::{Client, Greeting};
pub use namespace::Namespace;
pub use properties::PartitionProperties;
pub use reader::{Event, Reader, ReaderRequest};
pub use sender::{ProducerRequest, Receipt, Route, Sender, SenderRequest};
pub use setup::NamespaceSetup;
pub use signal::{Hangup, Line};
pub use tiering::TierSetup;

pub use crate::store::{Batch, Header, Options as StoreOptions, Protocol, Record, Span};

use crate::api::DEFAULT_ACCOUNT;
use crate::model::hash::PartitionHash;
use crate::model::keys::Keys;
use crate::model::names::{self, Kind};
use crate::model::position::Incarnation;
use crate::model::refusal::Refusal;
use crate::store::{Change, Store};

const MAX_NAMESPACES: usize = 10_000;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub store: StoreOptions,
    pub tiering: TierSetup,
    pub auto_create: bool,
    pub partition_hash: PartitionHash,
    pub keys: Keys,
}

/// What all namespaces share.
struct Shared {
    store: Arc<Store>,
    settings: Settings,
    tiering: tiering::Tiering,
    last_incarnation: AtomicU64,
    last_id: AtomicU64,
    /// How many there are, in all namespaces.
    partitions: Arc<AtomicU32>,
    blob_accounts: blob::Accounts,
    passes: Mutex<Vec<Weak<Mutex<access::Pass>>>>,
}

const INCARNATIONS: &str = "incarnation/";

impl Shared {
    /// A number for a connection or a link, unique in this run.
    fn next_id(&self) -> u64 {
        self.last_id.fetch_add(1, Ordering::Relaxed) + 1
    }

    fn next_incarnation(&self, change: &mut Change) -> Incarnation {
        let previous = self.last_incarnation.fetch_add(1, Ordering::Relaxed);
        // A key each, since two namespaces can commit in either order and the highest must stay.
        change.remove(format!("{INCARNATIONS}{previous}"));
        change.put(format!("{INCARNATIONS}{}", previous + 1), &(previous + 1));
        Incarnation(previous + 1)
    }
}

/// Every name that a client can ask for, by its key.
struct Directory {
    namespaces: BTreeMap<String, Arc<Namespace>>,
    aliases: BTreeMap<String, AliasRecord>,
}

impl Directory {
    fn find(&self, name: &str) -> Option<&Arc<Namespace>> {
        let key = names::key(name);
        self.namespaces.get(&self.aliases.get(&key).map_or(key, |alias| names::key(&alias.primary)))
    }

    fn require(&self, name: &str) -> Result<&Arc<Namespace>, Refusal> {
        let known = self.namespaces.values().map(|namespace| namespace.name());
        self.find(name).ok_or_else(|| Refusal::unknown(Kind::Namespace, name, known))
    }

    /// A namespace or an alias has a key and a Blob account of its own name, so it cannot share either's.
    fn require_unused(&self, shared: &Shared, name: &str) -> Result<(), Refusal> {
        if name.eq_ignore_ascii_case(DEFAULT_ACCOUNT) || shared.settings.keys.named(name).is_some() {
            return Err(Refusal::Invalid(format!(
                "a namespace or alias cannot be called '{name}': that is the name of a key or of the default Blob account"
            )));
        }
        let kind = if self.aliases.contains_key(&names::key(name)) { Kind::Alias } else { Kind::Namespace };
        self.find(name).map_or(Ok(()), |_| Err(Refusal::Exists { kind, name: name.into() }))
    }

    fn create(&mut self, shared: &Arc<Shared>, name: &str) -> Result<Arc<Namespace>, Refusal> {
        Kind::Namespace.check(name)?;
        self.require_unused(shared, name)?;
        if self.namespaces.len() >= MAX_NAMESPACES {
            return Err(Refusal::OverQuota(format!(
                "there are {MAX_NAMESPACES} namespaces already; delete some"
            )));
        }
        let namespace = Namespace::create(shared, name)?;
        self.namespaces.insert(names::key(name), namespace.clone());
        Ok(namespace)
    }
}

pub struct Broker {
    shared: Arc<Shared>,
    directory: RwLock<Directory>,
    default: Arc<Namespace>,
}

impl Broker {
    pub fn data_path(&self) -> &std::path::Path {
        self.shared.store.path()
    }

    pub fn is_default(&self, namespace: &Arc<Namespace>) -> bool {
        Arc::ptr_eq(namespace, &self.default)
    }

    /// The namespace of that name, the primary of the alias of that name, or the default one.
    pub fn namespace(&self, name: Option<&str>) -> Result<Arc<Namespace>, Refusal> {
        name.map_or_else(|| Ok(self.default.clone()), |name| self.directory.read().require(name).cloned())
    }

    pub fn namespaces(&self) -> Vec<Arc<Namespace>> {
        self.directory.read().namespaces.values().cloned().collect()
    }

    pub fn create_namespace(&self, name: &str) -> Result<Arc<Namespace>, Refusal> {
        self.directory.write().create(&self.shared, name)
    }

    pub fn delete_namespace(&self, name: &str) -> Result<(), Refusal> {
        let mut directory = self.directory.write();
        let namespace = directory.require(name)?.clone();
        if self.is_default(&namespace) {
            return Err(Refusal::Conflict(format!(
                "'{}' is the default namespace, and stays",
                namespace.name()
            )));
        }
        if let Some(alias) = directory.aliases.values().find(|alias| alias.involves(namespace.name())) {
            let (namespace, alias) = (namespace.name(), &alias.name);
            return Err(Refusal::Conflict(format!(
                "'{namespace}' belongs to the alias '{alias}'; delete that first"
            )));
        }
        namespace.delete()?;
        directory.namespaces.remove(&names::key(name));
        self.erase_unused_blob_accounts(&directory)?;
        drop(directory);
        Ok(self.shared.store.finish_deletes()?)
    }

    /// What has to happen as time passes. Call it about once a second, off the async threads.
    pub fn tick(&self) {
        self.shared.store.catalogue.keep_reserve();
        self.end_lapsed_links();
        for namespace in self.namespaces() {
            if let Err(refusal) = namespace.tick() {
                tracing::error!("upkeep of namespace '{}' failed: {refusal}", namespace.name());
            }
        }
    }

    /// Saves what makes the next start quick. Nothing is lost without it.
    pub fn close(&self) {
        self.shared.store.stop_remote();
        if self.shared.settings.store.directory.is_none() {
            return;
        }
        let indexed = self.namespaces().iter().try_for_each(|namespace| namespace.write_indexes());
        if let Err(error) = indexed.and(self.shared.store.catalogue.flush()) {
            tracing::warn!("the next start will take a little longer: {error}");
        }
    }
}
