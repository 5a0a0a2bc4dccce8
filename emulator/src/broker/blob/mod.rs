//! Storage accounts: which one a name reaches, what strikes a request, and when an account goes.
//!
//! An account belongs to every namespace whose record has its id, which is more than one only through an alias.

mod access;
mod account;
mod checkpoints;
mod stored;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

pub use access::BlobCredential;
pub use account::{Account, BlobName, BlobView, Content, Upload};

pub(super) use checkpoints::Kept;

use super::faults::Blow;
use super::namespace::{Namespace, NamespaceRecord};
use super::signal::{Hangup, Line};
use super::{Broker, Directory};
use crate::api::{DEFAULT_ACCOUNT, Operation};
use crate::model::blob::layout::Role;
use crate::model::blob::{BlobRefusal, Metadata};
use crate::model::names::quoted;
use crate::model::refusal::Refusal;
use crate::store::Change;
use stored::BlobAccount;

/// Each account that has been used in this run, by its id.
#[derive(Default)]
pub(super) struct Accounts(Mutex<BTreeMap<u64, Arc<Mutex<Slot>>>>);

/// An account's lock is what makes a conditional write atomic.
#[derive(Default)]
enum Slot {
    #[default]
    Unread,
    Open {
        stored: BlobAccount,
        last_number: u64,
    },
    Deleted,
}

/// What a fault does to a Blob request.
pub enum Mishap {
    Refuse(Refusal),
    Delay(Duration),
    /// No answer comes. The connection ends once the line is no longer silenced.
    Unanswered(Arc<Line>),
}

impl Namespace {
    fn account_id(&self) -> u64 {
        self.state.read().record.blob_account
    }

    fn set_account_id(&self, blob_account: u64) -> Result<(), Refusal> {
        let mut state = self.state.write();
        let (record, mut change) =
            (NamespaceRecord { blob_account, ..state.record.clone() }, Change::default());
        record.save(&mut change);
        self.shared.store.catalogue.commit(change)?;
        state.record = record;
        Ok(())
    }

    fn account(self: &Arc<Self>, served: &Arc<Self>) -> Account {
        let id = self.account_id();
        let slot = self.shared.blob_accounts.0.lock().entry(id).or_default().clone();
        Account { id, slot, named: self.clone(), served: served.clone() }
    }
}

impl Broker {
    /// By the name of a namespace or an alias, or by Azurite's name for the default namespace.
    pub fn blob_account(&self, name: &str) -> Result<Account, BlobRefusal> {
        let directory = self.directory.read();
        let named = if name == DEFAULT_ACCOUNT { Some(&self.default) } else { directory.find(name) };
        let named = named.ok_or_else(|| BlobRefusal::NoAccount(quoted(name)))?;
        let id = named.account_id();
        let mut primaries = directory.aliases.values().filter_map(|alias| directory.find(&alias.primary));
        Ok(named.account(primaries.find(|primary| primary.account_id() == id).unwrap_or(named)))
    }

    /// Checkpoints outlive an alias's failover, as they do in Azure, where storage is a service apart.
    pub(super) fn share_blob_account(
        &self,
        directory: &Directory,
        primary: &str,
        secondary: &str,
    ) -> Result<(), Refusal> {
        let (id, secondary) = (directory.require(primary)?.account_id(), directory.require(secondary)?);
        if secondary.account_id() != id && !secondary.account(secondary).is_empty() {
            return Err(Refusal::Conflict(format!(
                "the secondary must start out empty, and '{}' has Blob containers",
                secondary.name()
            )));
        }
        secondary.set_account_id(id)?;
        self.erase_unused_blob_accounts(directory)
    }

    /// Gives a secondary that leaves its alias an empty account.
    pub(super) fn part_blob_account(
        &self,
        directory: &Directory,
        secondary: Option<&str>,
    ) -> Result<(), Refusal> {
        secondary.map_or(Ok(()), |name| directory.require(name)?.set_account_id(rand::random()))
    }

    pub(super) fn erase_unused_blob_accounts(&self, directory: &Directory) -> Result<(), Refusal> {
        let used: BTreeSet<u64> =
            directory.namespaces.values().map(|namespace| namespace.account_id()).collect();
        for (_, slot) in self.shared.blob_accounts.0.lock().extract_if(.., |id, _| !used.contains(id)) {
            *slot.lock() = Slot::Deleted;
        }
        let catalogue = &self.shared.store.catalogue;
        let mut unused = BlobAccount::stored_ids(catalogue)?.into_iter().filter(|id| !used.contains(id));
        Ok(unused.try_for_each(|id| BlobAccount::erase(catalogue, id))?)
    }
}

impl Account {
    /// Lets a fault strike a request about the blob, or the prefix, `name`.
    pub fn strike(&self, name: &str, metadata: &Metadata) -> Option<Mishap> {
        self.strike_at(Operation::Blob, name, metadata, false)
    }

    /// Lets a fault strike a write to the blob `name` that may be a checkpoint, before or after it `is_stored`.
    pub fn strike_checkpoint(&self, name: &str, metadata: &Metadata, is_stored: bool) -> Option<Mishap> {
        // Some stores make the blob first, and write the checkpoint in a second request.
        let holds_none =
            self.topic(name).is_some_and(|topic| topic.role == Role::Ownership || metadata.is_empty());
        if holds_none { None } else { self.strike_at(Operation::Checkpoint, name, metadata, is_stored) }
    }

    fn strike_at(
        &self,
        operation: Operation,
        name: &str,
        metadata: &Metadata,
        is_stored: bool,
    ) -> Option<Mishap> {
        let (subject, line) = (self.subject(name, metadata), Arc::<Line>::default());
        let other = Some(&self.named).filter(|named| !Arc::ptr_eq(named, &self.served));
        let mut namespaces = [&self.served].into_iter().chain(other);
        let (namespace, blow) = namespaces.find_map(|namespace| {
            Some((namespace, namespace.strike_at(operation, &subject, &line, is_stored)?))
        })?;
        Some(match blow {
            Blow::Refuse(why) => Mishap::Refuse(namespace.refuse(operation, &subject, why, Vec::new())),
            Blow::Delay(by) => Mishap::Delay(by),
            Blow::HungUp => Mishap::Unanswered(line),
            Blow::Detach(_) | Blow::LoseAck => {
                line.hang_up(Hangup::Reset);
                Mishap::Unanswered(line)
            }
        })
    }
}
