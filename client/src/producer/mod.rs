//! Sending: one event, many, a batch, or through a buffer.

mod batch;
mod buffered;
mod channel;
mod placement;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

pub use batch::{EventBatch, Route};
pub use buffered::{BufferOptions, BufferedProducer, Receipt};
use channel::Channel;
pub use placement::partition_for;

use crate::amqp::Connector;
use crate::{ClientOptions, Error, Event, HubProperties, PartitionProperties, Result};

/// Sends events to one hub. Clones share a connection, and concurrent sends are pipelined.
///
/// A send that is retried after a lost answer may be stored twice, unless the producer is
/// [idempotent](Self::open_idempotent). A send that is dropped is stored whole or not at all.
#[derive(Clone)]
pub struct Producer(Arc<Shared>);

struct Shared {
    connector: Arc<Connector>,
    idempotence: Option<Idempotence>,
    max_size: usize,
    gateway: Arc<Channel>,
    partitions: parking_lot::Mutex<HashMap<String, Arc<Channel>>>,
}

/// The identity of an idempotent producer. By default the service assigns one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Idempotence {
    pub(crate) producer_id: Option<i64>,
    pub(crate) owner_level: Option<i16>,
}

impl Idempotence {
    /// Joins a producer group. A member with a higher `owner_level` shuts out those with lower ones.
    ///
    /// Give each new instance a higher level. If two live producers share an id and a level, the events of one
    /// are acknowledged as resends of the other's, and are not stored.
    pub fn group(producer_id: i64, owner_level: i16) -> Self {
        Self { producer_id: Some(producer_id), owner_level: Some(owner_level) }
    }
}

impl Producer {
    /// Connects with default options. `hub` may be empty if the string has an `EntityPath`.
    pub async fn connect(connection_string: impl AsRef<str>, hub: impl AsRef<str>) -> Result<Self> {
        Self::open(ClientOptions::new(connection_string, hub)?).await
    }

    /// Connects, and so checks the credential and the hub's name.
    pub async fn open(options: ClientOptions) -> Result<Self> {
        Self::start(options, None).await
    }

    /// Connects a producer whose retries store nothing twice. It can only send to named partitions,
    /// with one send in flight on each.
    pub async fn open_idempotent(options: ClientOptions, idempotence: Idempotence) -> Result<Self> {
        Self::start(options, Some(idempotence)).await
    }

    async fn start(options: ClientOptions, idempotence: Option<Idempotence>) -> Result<Self> {
        let connector = Connector::new(options)?;
        let gateway = Channel::new(connector.clone(), None, None);
        let max_size = gateway.max_size().await?;
        Ok(Self(Arc::new(Shared {
            connector,
            idempotence,
            max_size,
            gateway,
            partitions: Default::default(),
        })))
    }

    /// This instance's name in the service's errors.
    pub fn identifier(&self) -> &str {
        &self.0.connector.identifier
    }

    /// The most bytes that one send may hold, as the service stated on connecting.
    pub fn max_batch_size(&self) -> usize {
        self.0.max_size
    }

    /// Sends one event to any partition.
    pub async fn send(&self, event: impl Into<Event>) -> Result<()> {
        self.send_to(Route::Any, event).await
    }

    /// Sends one event by key or to a partition.
    pub async fn send_to(&self, route: Route, event: impl Into<Event>) -> Result<()> {
        self.send_all(route, [event.into()]).await
    }

    /// Sends events as one batch: all are stored, in order, in one partition, or none is.
    pub async fn send_all(&self, route: Route, events: impl IntoIterator<Item: Into<Event>>) -> Result<()> {
        let mut batch = self.batch(route);
        for event in events {
            if !batch.try_add(&event.into())? {
                return Err(batch.overflow());
            }
        }
        self.send_batch(batch).await
    }

    /// An empty batch, to be filled with [`EventBatch::try_add`].
    pub fn batch(&self, route: Route) -> EventBatch {
        EventBatch::new(route, self.0.max_size, self.0.idempotence.is_some())
    }

    /// Sends a batch. An empty one is not sent.
    pub async fn send_batch(&self, batch: EventBatch) -> Result<()> {
        if batch.room_for_stamps != self.0.idempotence.is_some() {
            return Err(Error::invalid("a batch cannot pass between an idempotent producer and a plain one"));
        }
        if batch.is_empty() {
            return Ok(());
        }
        self.channel(&batch.route)?.send(batch.envelope).await
    }

    fn channel(&self, route: &Route) -> Result<Arc<Channel>> {
        let shared = &self.0;
        match route {
            Route::Partition(id) => {
                let new = || Channel::new(shared.connector.clone(), Some(id.clone()), shared.idempotence);
                Ok(shared.partitions.lock().entry(id.clone()).or_insert_with(new).clone())
            }
            _ if shared.idempotence.is_some() => {
                Err(Error::invalid("an idempotent producer can only send to a named partition"))
            }
            _ => Ok(shared.gateway.clone()),
        }
    }

    /// Puts a buffer in front of this producer, which makes the batches.
    pub async fn buffered(&self, options: BufferOptions) -> Result<BufferedProducer> {
        BufferedProducer::start(self.clone(), options).await
    }

    /// Reads the hub's properties.
    pub async fn hub_properties(&self) -> Result<HubProperties> {
        self.0.connector.retrying(|| self.0.connector.hub_properties()).await
    }

    /// Reads a partition's properties.
    pub async fn partition_properties(&self, partition_id: &str) -> Result<PartitionProperties> {
        self.0.connector.retrying(|| self.0.connector.partition_properties(partition_id)).await
    }

    /// Closes the connection, for every clone. Dropping the last clone also ends it.
    pub async fn close(&self) {
        self.0.connector.close().await;
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer").field("identifier", &self.identifier()).finish_non_exhaustive()
    }
}
