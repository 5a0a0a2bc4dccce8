//! Kafka's coordinator: one namespace's groups, committed offsets and transactions.
//!
//! A change is planned while the caller has a turn, and published by the committer. So once a hold has flushed
//! the catalogue, none is under way.

mod arrivals;
mod groups;
mod offsets;
mod transactions;

use std::sync::Arc;

use parking_lot::Mutex;

pub use groups::Groups;
pub use offsets::{Entry, LostCommits, checkpoint_of};

use crate::api::{Operation, Subject};
use crate::broker::entities::{Context, Entities};
use crate::model::names;
use crate::model::refusal::Refusal;
use crate::store::{Catalogue, Change, StoreError};

pub struct Coordinator {
    context: Context,
    entities: Arc<Entities>,
    pub groups: Groups,
    pub arrivals: arrivals::Arrivals,
    offsets: Mutex<offsets::Offsets>,
    transactions: Mutex<transactions::Transactions>,
}

impl Coordinator {
    pub fn new(context: Context, entities: Arc<Entities>) -> Self {
        let (groups, arrivals, offsets, transactions) = Default::default();
        Self { context, entities, groups, arrivals, offsets, transactions }
    }

    /// Takes up what is stored. The hubs must have been loaded.
    pub fn load(&self) -> Result<(), StoreError> {
        self.load_offsets().and_then(|()| self.load_transactions())
    }

    fn catalogue(&self) -> &Catalogue {
        &self.context.shared.store.catalogue
    }

    /// Where its records of one kind are in the catalogue.
    fn prefix(&self, kind: &str) -> String {
        format!("kafka/{}/{kind}", names::key(&self.context.namespace))
    }

    pub fn plan_delete(&self, change: &mut Change) -> Result<(), StoreError> {
        self.catalogue().keys(&self.prefix(""))?.into_iter().for_each(|key| change.remove(key));
        Ok(())
    }

    /// Drops silent members, and ends transactions that are overdue or that a crash or a cut left open.
    pub fn tick(&self) -> Result<(), Refusal> {
        self.groups.sweep();
        for why in self.arrivals.overdue() {
            self.context.journal.refuse(Operation::Management, &Subject::default(), Refusal::TimedOut(why));
        }
        self.context.regions.try_turn().map_or(Ok(()), |_turn| self.settle_transactions())
    }
}
