//! One partition's task: open it, hand over its events in order, and close it.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;

use futures_util::stream::BoxStream;
use futures_util::{FutureExt as _, StreamExt as _};
use tokio::sync::watch;
use tokio::task::unconstrained;

use super::{CloseReason, EventHandler, HandlerError, Operation, Shared};
use crate::consumer::{Cursor, Reader};
use crate::context::Checkpointer;
use crate::{Error, ErrorKind, PartitionContext, ReceivedEvent, Result};

type Closing = watch::Receiver<Option<CloseReason>>;
type Source = BoxStream<'static, Result<ReceivedEvent>>;

struct Partition<H> {
    shared: Arc<Shared<H>>,
    context: PartitionContext,
    closing: Closing,
}

/// Returns where to start again if there is still no checkpoint, or `None` if the partition is lost.
pub(super) async fn run<H: EventHandler>(
    shared: Arc<Shared<H>>,
    id: String,
    start: Cursor,
    closing: Closing,
) -> Option<Cursor> {
    let context = context(&shared, &id);
    let mut partition = Partition { shared, context, closing };
    let mut restart = start.clone();
    let reason = match partition.open(start).await {
        Ok(reader) => {
            restart = reader.cursor.clone();
            let Err(reason) = partition.pump(reader.into_stream(), &mut restart).await;
            let handler = &partition.shared.handler;
            // A failure here has been reported, and changes nothing more.
            let _ = partition.guard(async { handler.closed(&partition.context, reason).map(Ok).await }).await;
            reason
        }
        Err(reason) => reason,
    };
    // Without ownership there is no other processor that has gone on from here.
    (reason == CloseReason::Failed || partition.shared.settings.ownership.is_none()).then_some(restart)
}

fn context<H: EventHandler>(shared: &Arc<Shared<H>>, id: &str) -> PartitionContext {
    let settings = &shared.settings;
    let checkpointer = settings.checkpoints.clone().map(|store| {
        // Weak, since the handler may keep the context.
        let (shared, id) = (Arc::downgrade(shared), id.to_owned());
        let report = move |error| {
            if let Some(shared) = shared.upgrade() {
                shared.report(Operation::WriteCheckpoint, Some(&id), error);
            }
        };
        let (scope, quirks) = (settings.scope.clone(), settings.options.quirks);
        Checkpointer { store, scope, quirks, report: Box::new(report) }
    });
    PartitionContext::new(&settings.scope.hub, &settings.scope.consumer_group, id, checkpointer)
}

impl<H: EventHandler> Partition<H> {
    async fn open(&mut self, start: Cursor) -> Result<Reader, CloseReason> {
        let (shared, context) = (self.shared.clone(), self.context.clone());
        let (connector, options) = (shared.connector.clone(), shared.settings.read.clone());
        let options =
            options.on_notice(move |id, notice| shared.report(Operation::Receive, Some(id), notice.clone()));
        self.unless_closing(Reader::open(connector, context.consumer_group(), context.id(), start, options))
            .await
    }

    async fn pump(
        &mut self,
        mut source: Source,
        restart: &mut Cursor,
    ) -> Result<std::convert::Infallible, CloseReason> {
        let shared = self.shared.clone();
        self.guard(async { shared.handler.opened(&self.context).map(Ok).await }).await?;
        loop {
            let events = self.unless_closing(gather(&mut source, &shared)).await?;
            // With no store to resume from, a reopened partition goes on from the last batch handled.
            let handled = events.last().filter(|_| shared.settings.checkpoints.is_none()).cloned();
            self.guard(async { shared.handler.events(&self.context, events).await }).await?;
            if let Some(event) = handled {
                restart.advance(&event);
            }
        }
    }

    async fn unless_closing<T>(
        &mut self,
        receiving: impl Future<Output = Result<T>>,
    ) -> Result<T, CloseReason> {
        let received = tokio::select! {
            biased;
            _ = self.closing.changed() => return Err(self.closing.borrow().unwrap_or(CloseReason::Shutdown)),
            received = receiving => received,
        };
        received.map_err(|error| {
            let reason = match error.kind() {
                ErrorKind::Closed => return CloseReason::Shutdown,
                ErrorKind::Stolen => CloseReason::OwnershipLost,
                _ => CloseReason::Failed,
            };
            self.shared.report(Operation::Receive, Some(self.context.id()), error);
            reason
        })
    }

    /// Runs the user's code, and reports its error or panic.
    async fn guard(&self, call: impl Future<Output = Result<(), HandlerError>>) -> Result<(), CloseReason> {
        let message = match AssertUnwindSafe(call).catch_unwind().await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(error)) => error.to_string(),
            Err(panic) => format!("the handler panicked: {}", panic_text(&*panic)),
        };
        self.shared.report(
            Operation::Handle,
            Some(self.context.id()),
            Error::new(ErrorKind::Handler, message),
        );
        Err(CloseReason::Failed)
    }
}

fn panic_text(panic: &(dyn Any + Send)) -> &str {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    owned.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
}

/// Waits for one event, then takes more until the batch is full or its wait is over.
async fn gather<H>(source: &mut Source, shared: &Shared<H>) -> Result<Vec<ReceivedEvent>> {
    let (size, wait) = (shared.settings.batch_size, shared.settings.batch_wait);
    let ended = || Err(Error::new(ErrorKind::Closed, "the partition's stream has ended"));
    let mut events = Vec::with_capacity(size.min(shared.settings.read.prefetch as usize));
    events.push(source.next().await.unwrap_or_else(ended)?);
    if size == 1 {
        return Ok(events);
    }
    let mut deadline = pin!(tokio::time::sleep(wait));
    while events.len() < size {
        // Unconstrained, or the runtime's turn-taking would cut batches short with events waiting.
        let item = match unconstrained(source.next()).now_or_never() {
            Some(item) => item,
            None if wait.is_zero() => break,
            None => tokio::select! {
                item = source.next() => item,
                () = &mut deadline => break,
            },
        };
        events.push(item.unwrap_or_else(ended)?);
    }
    Ok(events)
}
