//! What the broker does for Kafka: topics, groups, offsets and transactions, on the logs that AMQP uses.
//!
//! The transactions' lock comes before a namespace's state. The locks of groups and offsets come after it.

mod fetch;
mod groups;
mod offsets;
mod produce;
mod topics;
mod transactions;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

pub use fetch::{Position, Wanted};
pub use offsets::OffsetToCommit;
pub(super) use offsets::{LostCommits, checkpoint_of};
pub use produce::Stored;
pub use topics::Topic;

use super::client::Client;
use super::hubs::Hub;
use super::namespace::{Namespace, State};
use super::partition::Partition;
use super::sender::Sender;
use super::signal::Line;
use crate::api::{Operation, Subject};
use crate::model::kafka::{Denial, features};
use crate::model::keys::Right;
use crate::model::names::{self, printable};
use crate::model::producers::ProducerStamp;
use crate::model::refusal::Refusal;
use crate::store::{Change, Store, StoreError};

/// One namespace's groups, offsets and transactions.
pub(super) struct Coordinator {
    groups: groups::Groups,
    offsets: Mutex<offsets::Offsets>,
    transactions: Mutex<transactions::Transactions>,
}

/// Where a namespace's records of one kind are in the catalogue.
fn prefix(namespace: &str, kind: &str) -> String {
    format!("kafka/{}/{kind}", names::key(namespace))
}

impl Coordinator {
    pub fn load(store: &Store, namespace: &str, hubs: &BTreeMap<String, Hub>) -> Result<Self, StoreError> {
        Ok(Self {
            groups: groups::Groups::default(),
            offsets: Mutex::new(offsets::Offsets::load(store, namespace, hubs)?),
            transactions: Mutex::new(transactions::Transactions::load(store, namespace)?),
        })
    }

    pub fn plan_delete(store: &Store, namespace: &str, change: &mut Change) -> Result<(), StoreError> {
        store.catalogue.keys(&prefix(namespace, ""))?.into_iter().for_each(|key| change.remove(key));
        Ok(())
    }
}

impl Namespace {
    /// Drops silent members, and ends transactions that are overdue or that a crash or a cut left open.
    pub(super) fn tick_kafka(&self) -> Result<(), Refusal> {
        self.kafka.groups.sweep();
        self.settle_transactions(&mut self.kafka.transactions.lock())
    }
}

/// A partition as Kafka's clients name it.
#[derive(Clone, Copy, Debug)]
pub struct TopicPartition<'a> {
    pub topic: &'a str,
    pub index: i32,
}

impl TopicPartition<'_> {
    fn find(self, state: &State) -> Result<(&Hub, &Partition), Refusal> {
        state.require_active()?;
        let hub = state.entity(self.topic)?;
        Ok((hub, hub.partition(itoa::Buffer::new().format(self.index))?.1))
    }

    fn key(self) -> (String, i32) {
        (names::key(self.topic), self.index)
    }
}

/// One Kafka connection. Kafka has no links, so its senders and readers are opened by their first use.
pub struct KafkaClient {
    pub client: Client,
    /// The `client.id` of the request in hand.
    pub client_id: String,
    senders: BTreeMap<(String, i32), Sender>,
    fetchers: BTreeMap<(String, i32), fetch::Fetcher>,
    /// The earliest batch that an idempotent producer has had refused, and has yet to get stored.
    owed: BTreeMap<(String, i32), ProducerStamp>,
}

impl KafkaClient {
    pub fn new(client: Client) -> Self {
        let (senders, fetchers, owed) = Default::default();
        Self { client, client_id: String::new(), senders, fetchers, owed }
    }

    pub fn line(&self) -> &Arc<Line> {
        self.client.line()
    }

    /// Whether it may ask anything without logging in first.
    pub fn may_be_anonymous(&self) -> bool {
        self.client.pass.is_none()
    }

    fn subject(&self, topic: Option<&str>, index: Option<i32>, group: Option<&str>) -> Subject {
        Subject {
            hub: topic.map(printable),
            partition: index.and_then(|index| index.try_into().ok()),
            group: group.map(printable),
            identifier: Some(printable(&self.client_id)),
            filter: None,
        }
    }

    /// Does `work` if the caller has `right` over the subject's hub, or with no hub over any. A
    /// refusal is logged and journalled.
    fn attempt<T>(
        &mut self,
        operation: Operation,
        subject: &Subject,
        right: Option<Right>,
        work: impl FnOnce(&Arc<Namespace>, &Client) -> Result<T, Denial>,
    ) -> Result<T, Denial> {
        let namespace = self.client.namespace();
        let allowed = match &subject.hub {
            Some(hub) => self.client.authorize(&namespace, hub, right, subject).map(drop),
            None => self.client.authorize_anywhere(&namespace, right),
        };
        // A client that never logged in, or did so under another tier, has not been told yet.
        let allowed = allowed.and_then(|()| features::check_endpoint(namespace.limits().sku));
        let outcome = allowed.map_err(Denial::from).and_then(|()| work(&namespace, &self.client));
        outcome.map_err(|denial| match denial {
            Denial::Refused(refusal) => namespace.refuse(operation, subject, refusal, Vec::new()).into(),
            steering => {
                tracing::debug!(?subject, "{steering}");
                steering
            }
        })
    }
}
