//! A buffer that makes batches by size and time.
//!
//! Each partition has a lane with one send in flight. A second one could overtake the first when that
//! is retried; instead the next batch grows while the lane waits.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt as _;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::{Instant, timeout_at};

use super::batch::too_large;
use super::{Producer, Route, placement};
use crate::amqp::encode::{self, Envelope};
use crate::{Error, ErrorKind, Event, Result};

/// What a queued event costs beyond its bytes, so that empty events cannot pile up without bound.
const EVENT_OVERHEAD: usize = 128;
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

/// When a [`BufferedProducer`] sends, and how much it may hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BufferOptions {
    max_wait: Duration,
    max_batch_events: usize,
    max_buffered_bytes: u32,
}

impl Default for BufferOptions {
    fn default() -> Self {
        Self {
            max_wait: Duration::from_millis(5),
            max_batch_events: usize::MAX,
            max_buffered_bytes: 16 << 20,
        }
    }
}

impl BufferOptions {
    /// How long a batch waits for more events. The default is 5 ms.
    #[must_use]
    pub fn max_wait(mut self, wait: Duration) -> Self {
        self.max_wait = wait.min(LONGEST_WAIT);
        self
    }

    /// The most events in a batch. By default only the hub's size limit applies.
    #[must_use]
    pub fn max_batch_events(mut self, events: usize) -> Self {
        self.max_batch_events = events.max(1);
        self
    }

    /// How many unacknowledged bytes make `enqueue` wait. The default is 16 MiB.
    #[must_use]
    pub fn max_buffered_bytes(mut self, bytes: u32) -> Self {
        self.max_buffered_bytes = bytes.clamp(1, 256 << 20);
        self
    }
}

/// Takes events one at a time and sends them in batches, to all partitions at once, keeping each
/// partition's order. Made by [`Producer::buffered`].
///
/// It uses the partitions that the hub had when it was made. If it is dropped, what it holds is still
/// sent, for as long as the runtime lives.
pub struct BufferedProducer {
    producer: Producer,
    partition_ids: Vec<String>,
    lanes: Vec<mpsc::UnboundedSender<Command>>,
    /// Bounds the lanes' queues, in bytes.
    room: Arc<Semaphore>,
    capacity: u32,
    turn: AtomicUsize,
}

enum Command {
    Send(Queued),
    Flush(oneshot::Sender<()>),
}

struct Queued {
    encoded: Vec<u8>,
    outcome: oneshot::Sender<Result<()>>,
    room: OwnedSemaphorePermit,
}

/// The outcome of one buffered event. Dropping it does not stop the send.
#[derive(Debug)]
pub struct Receipt(oneshot::Receiver<Result<()>>);

impl Future for Receipt {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        self.0.poll_unpin(cx).map(|outcome| outcome.unwrap_or_else(|_| Err(stopped())))
    }
}

fn stopped() -> Error {
    Error::new(ErrorKind::Closed, "the buffered producer has stopped")
}

impl BufferedProducer {
    pub(super) async fn start(producer: Producer, options: BufferOptions) -> Result<Self> {
        let partition_ids = producer.hub_properties().await?.partition_ids;
        if partition_ids.is_empty() {
            return Err(Error::protocol("the hub has no partitions"));
        }
        let lanes = partition_ids.iter().map(|id| {
            let (lane, commands) = mpsc::unbounded_channel();
            tokio::spawn(run_lane(producer.clone(), Route::partition(id), options, commands));
            lane
        });
        let (lanes, capacity) = (lanes.collect(), options.max_buffered_bytes);
        let room = Arc::new(Semaphore::new(capacity as usize));
        Ok(Self { producer, partition_ids, lanes, room, capacity, turn: AtomicUsize::new(0) })
    }

    /// This instance's name in the service's errors.
    pub fn identifier(&self) -> &str {
        self.producer.identifier()
    }

    /// Queues an event for any partition, waiting if the buffer is full.
    pub async fn enqueue(&self, event: impl Into<Event>) -> Result<Receipt> {
        self.enqueue_to(&Route::Any, event).await
    }

    /// Queues an event by key or for a partition, waiting if the buffer is full.
    pub async fn enqueue_to(&self, route: &Route, event: impl Into<Event>) -> Result<Receipt> {
        let lane = self.lane(route)?;
        let encoded = encode::event(&event.into(), route.as_key(), self.producer.0.idempotence.is_some());
        let (size, limit) = (Envelope::new(None).size_with(&encoded), self.producer.max_batch_size());
        if size > limit {
            return Err(too_large(size, limit));
        }
        let cost = u32::try_from(size + EVENT_OVERHEAD).unwrap_or(u32::MAX).min(self.capacity);
        let room = self.room.clone().acquire_many_owned(cost).await.map_err(|_| stopped())?;
        let (outcome, receipt) = oneshot::channel();
        lane.send(Command::Send(Queued { encoded, outcome, room })).map_err(|_| stopped())?;
        Ok(Receipt(receipt))
    }

    fn lane(&self, route: &Route) -> Result<&mpsc::UnboundedSender<Command>> {
        let count = self.lanes.len();
        let index = match route {
            Route::Key(key) if !key.is_empty() => placement::partition_for(key, count),
            Route::Any | Route::Key(_) => self.turn.fetch_add(1, Ordering::Relaxed) % count,
            Route::Partition(id) => {
                let numbered =
                    id.parse::<usize>().ok().filter(|index| self.partition_ids.get(*index) == Some(id));
                numbered.or_else(|| self.partition_ids.iter().position(|known| known == id)).ok_or_else(
                    || {
                        Error::invalid(format!(
                            "there is no partition {id:?}; the hub has 0 to {}",
                            count - 1
                        ))
                    },
                )?
            }
        };
        Ok(&self.lanes[index])
    }

    /// Sends what is queued without further delay, and waits until each event has its outcome.
    pub async fn flush(&self) {
        let waits = self.lanes.iter().filter_map(|lane| {
            let (done, wait) = oneshot::channel();
            lane.send(Command::Flush(done)).ok().map(|()| wait)
        });
        futures_util::future::join_all(waits).await;
    }
}

async fn run_lane(
    producer: Producer,
    route: Route,
    options: BufferOptions,
    mut commands: mpsc::UnboundedReceiver<Command>,
) {
    let mut left_over = None;
    loop {
        let first = match left_over.take() {
            Some(command) => command,
            None => match commands.recv().await {
                Some(command) => command,
                None => return,
            },
        };
        let mut batch = producer.batch(route.clone());
        let mut waiting = Vec::new();
        let deadline = Instant::now() + options.max_wait;
        let mut next = Some(first);
        while let Some(command) = next.take() {
            match command {
                Command::Send(event)
                    if batch.envelope.size_with(&event.encoded) <= producer.max_batch_size() =>
                {
                    batch.envelope.push(event.encoded);
                    waiting.push((event.outcome, event.room));
                }
                // Everything queued before it has been answered.
                Command::Flush(done) if batch.is_empty() => drop(done.send(())),
                other => left_over = Some(other),
            }
            if left_over.is_none() && (1..options.max_batch_events).contains(&batch.len()) {
                next = match commands.try_recv() {
                    Ok(command) => Some(command),
                    Err(_) if options.max_wait.is_zero() => None,
                    Err(_) => timeout_at(deadline, commands.recv()).await.ok().flatten(),
                };
            }
        }
        let result = producer.send_batch(batch).await;
        if let Err(error) = &result {
            tracing::warn!(%error, events = waiting.len(), "a buffered batch was not sent");
        }
        for (outcome, _room) in waiting {
            // The receipt may have been dropped.
            let _ = outcome.send(result.clone());
        }
    }
}

impl fmt::Debug for BufferedProducer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BufferedProducer").field("identifier", &self.identifier()).finish_non_exhaustive()
    }
}
