//! Reading: one partition, or all of them merged.

mod cursor;
mod reader;

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

pub(crate) use cursor::Cursor;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
pub(crate) use reader::Reader;

use crate::amqp::Connector;
use crate::{
    ClientOptions, Error, EventPosition, HubProperties, PartitionContext, PartitionProperties, ReceivedEvent,
    Result,
};

/// The consumer group that every hub has.
pub const DEFAULT_CONSUMER_GROUP: &str = "$Default";

/// Below the length of the AMQP library's queue for a link, so that a full link never blocks the others.
const MAX_PREFETCH: u32 = 50_000;

type NoticeCallback = dyn Fn(&str, &Error) + Send + Sync;

/// How a partition is read.
#[derive(Clone)]
pub struct ReadOptions {
    pub(crate) prefetch: u32,
    pub(crate) owner_level: Option<i64>,
    pub(crate) track_last_enqueued: bool,
    on_notice: Option<Arc<NoticeCallback>>,
}

impl Default for ReadOptions {
    fn default() -> Self {
        Self { prefetch: 300, owner_level: None, track_last_enqueued: false, on_notice: None }
    }
}

impl ReadOptions {
    /// How many events of a partition may wait in memory: from 1 to 50,000, and 300 by default.
    #[must_use]
    pub fn prefetch(mut self, events: u32) -> Self {
        self.prefetch = events.clamp(1, MAX_PREFETCH);
        self
    }

    /// Reads exclusively, displacing any reader in the group whose level is not higher.
    #[must_use]
    pub fn owner_level(mut self, level: i64) -> Self {
        self.owner_level = Some(level);
        self
    }

    /// Fills in [`ReceivedEvent::last_enqueued`].
    #[must_use]
    pub fn track_last_enqueued(mut self) -> Self {
        self.track_last_enqueued = true;
        self
    }

    /// Is called, with the partition's id, when reading moves to a safe position or passes over an
    /// event that cannot be decoded. Without it, these are logged as warnings.
    #[must_use]
    pub fn on_notice(mut self, callback: impl Fn(&str, &Error) + Send + Sync + 'static) -> Self {
        self.on_notice = Some(Arc::new(callback));
        self
    }
}

impl fmt::Debug for ReadOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReadOptions")
            .field("prefetch", &self.prefetch)
            .field("owner_level", &self.owner_level)
            .finish_non_exhaustive()
    }
}

/// Reads a hub as one consumer group. Clones, and the streams they open, share a connection.
#[derive(Clone)]
pub struct Consumer {
    connector: Arc<Connector>,
    group: String,
}

impl Consumer {
    /// Connects with default options. `hub` may be empty if the string has an `EntityPath`.
    pub async fn connect(
        connection_string: impl AsRef<str>,
        hub: impl AsRef<str>,
        group: &str,
    ) -> Result<Self> {
        Self::open(ClientOptions::new(connection_string, hub)?, group).await
    }

    /// Connects, and so checks the credential and the hub's name.
    pub async fn open(options: ClientOptions, group: &str) -> Result<Self> {
        let consumer = Self { connector: Connector::new(options)?, group: group.to_owned() };
        consumer.hub_properties().await?;
        Ok(consumer)
    }

    /// This instance's name in the service's errors.
    pub fn identifier(&self) -> &str {
        &self.connector.identifier
    }

    /// Opens one partition with default options.
    pub async fn read(&self, partition_id: &str, position: EventPosition) -> Result<Events<ReceivedEvent>> {
        self.read_with(partition_id, position, ReadOptions::default()).await
    }

    /// Opens one partition. Once this returns, [`EventPosition::latest`] has been fixed.
    pub async fn read_with(
        &self,
        partition_id: &str,
        position: EventPosition,
        options: ReadOptions,
    ) -> Result<Events<ReceivedEvent>> {
        let cursor = Cursor::at(position, self.connector.options.quirks);
        let reader = Reader::open(self.connector.clone(), &self.group, partition_id, cursor, options).await?;
        Ok(Events(reader.into_stream()))
    }

    /// Merges the partitions that the hub has now, each in its own order. There is no load balancing,
    /// and there are no checkpoints: for those, use a [`Processor`](crate::Processor).
    pub async fn read_all(
        &self,
        position: EventPosition,
        options: ReadOptions,
    ) -> Result<Events<(PartitionContext, ReceivedEvent)>> {
        let open = |id: String| {
            let (position, options) = (position.clone(), options.clone());
            async move {
                let events = self.read_with(&id, position, options).await?;
                let context = PartitionContext::new(&self.connector.options.hub, &self.group, &id, None);
                Ok::<_, Error>(events.map(move |item| match item {
                    Ok(event) => Ok((context.clone(), event)),
                    Err(error) => Err(error.in_partition(context.id())),
                }))
            }
        };
        let opening = self.hub_properties().await?.partition_ids.into_iter().map(open);
        Ok(Events(stream::select_all(futures_util::future::try_join_all(opening).await?).boxed()))
    }

    /// Reads the hub's properties.
    pub async fn hub_properties(&self) -> Result<HubProperties> {
        self.connector.retrying(|| self.connector.hub_properties()).await
    }

    /// Reads a partition's properties.
    pub async fn partition_properties(&self, partition_id: &str) -> Result<PartitionProperties> {
        self.connector.retrying(|| self.connector.partition_properties(partition_id)).await
    }

    /// Closes the connection, for every clone and stream.
    pub async fn close(&self) {
        self.connector.close().await;
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer").field("identifier", &self.identifier()).finish_non_exhaustive()
    }
}

/// A [`Stream`] of events that rebuilds its links by itself.
///
/// When retries run out it yields the error and, if polled again, goes on trying. After an error that
/// is not [retryable](Error::is_retryable), that partition yields nothing more.
pub struct Events<T>(BoxStream<'static, Result<T>>);

impl<T> Events<T> {
    /// Waits for the next item. Dropping this wait loses no event.
    pub async fn next(&mut self) -> Option<Result<T>> {
        self.0.next().await
    }
}

impl<T> Stream for Events<T> {
    type Item = Result<T>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<T>>> {
        self.0.poll_next_unpin(cx)
    }
}

impl<T> fmt::Debug for Events<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events").finish_non_exhaustive()
    }
}
