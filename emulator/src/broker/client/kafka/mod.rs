//! A Kafka connection's requests: topics, groups, offsets and transactions, on the logs that AMQP uses.

mod fetch;
mod groups;
mod offsets;
mod produce;
mod topics;
mod transactions;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

pub use fetch::{Position, Wanted};
pub use offsets::OffsetToCommit;
pub use produce::Stored;
pub use topics::Topic;

use super::{Client, Sender};
use crate::api::{Operation, Subject};
use crate::broker::entities::Hub;
use crate::broker::namespace::Namespace;
use crate::broker::partition::Partition;
use crate::broker::signal::ConnectionSignal;
use crate::model::kafka::offsets::Place;
use crate::model::kafka::{Denial, features};
use crate::model::keys::Right;
use crate::model::names::{self, printable};
use crate::model::producers::ProducerStamp;
use crate::model::refusal::Refusal;
use crate::store::Ticket;

/// A partition as Kafka's clients name it.
#[derive(Clone, Copy, Debug)]
pub struct TopicPartition<'a> {
    pub topic: &'a str,
    pub index: i32,
}

impl TopicPartition<'_> {
    fn find(self, namespace: &Namespace) -> Result<(Arc<Hub>, Arc<Partition>), Refusal> {
        namespace.entities.require_active()?;
        let hub = namespace.entities.entity(self.topic)?;
        let partition = hub.partition(itoa::Buffer::new().format(self.index))?.1.clone();
        Ok((hub, partition))
    }

    fn place(self, namespace: &Namespace) -> Result<Place, Refusal> {
        Ok((self.find(namespace)?.0.record.incarnation, self.index as u32))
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

    /// Has it reported if the client does not come to `address`.
    pub fn expect_at(&mut self, peer: IpAddr, address: String) {
        self.client.namespace().kafka.arrivals.expect(peer, &self.client_id, address);
    }

    pub fn note_arrival(&mut self, peer: IpAddr) {
        self.client.namespace().kafka.arrivals.note(peer, &self.client_id);
    }

    pub fn signal(&self) -> &Arc<ConnectionSignal> {
        self.client.signal()
    }

    /// Whether it may ask anything without logging in first.
    pub fn may_be_anonymous(&self) -> bool {
        self.client.permissions.is_none()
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
        let allowed = allowed.and_then(|()| features::check_endpoint(namespace.limits.get().sku));
        let outcome = allowed.map_err(Denial::from).and_then(|()| work(&namespace, &self.client));
        outcome.map_err(|denial| match denial {
            Denial::Refused(refusal) => namespace.journal.refuse(operation, subject, refusal).into(),
            steering => {
                tracing::debug!(?subject, "{steering}");
                steering
            }
        })
    }

    /// As [`Self::attempt`], for work that is planned here and then committed.
    async fn attempt_change<T>(
        &mut self,
        operation: Operation,
        subject: &Subject,
        right: Right,
        plan: impl FnOnce(&Arc<Namespace>, &Client) -> Result<(Ticket, T), Denial>,
    ) -> Result<T, Denial> {
        let namespace = self.client.namespace();
        let turn = namespace.regions.turn().await;
        let (ticket, outcome) = self.attempt(operation, subject, Some(right), |namespace, client| {
            // Otherwise an offset from before a cut could be stored after it.
            client.require_connected()?;
            plan(namespace, client)
        })?;
        drop(turn);
        ticket.wait().await.map_err(|error| namespace.journal.refuse(operation, subject, error.into()))?;
        Ok(outcome)
    }
}
