use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use hubsim_client::*;
use hubsim_emulator::{Attachment, Emulator, Fault, JournalEvent, Promotion};
use parking_lot::Mutex;

/// Generous, since the machine may be busy. No passing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);
pub const HUB: &str = "orders";
pub const CYCLE: Duration = Duration::from_millis(30);

pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let poll = async {
        loop {
            if let Some(found) = probe().await {
                return found;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(PATIENCE, poll).await.unwrap_or_else(|_| panic!("timed out waiting until {what}"))
}

pub async fn until(what: &str, mut condition: impl FnMut() -> bool) {
    eventually(what, async || condition().then_some(())).await;
}

pub fn quick_retries() -> RetryOptions {
    RetryOptions::default()
        .delay(Duration::from_millis(5), Duration::from_millis(50))
        .max_retries(1000)
        .attempt_timeout(PATIENCE * 2)
}

pub fn names(prefix: &str, numbers: Range<u32>) -> Vec<String> {
    numbers.map(|number| format!("{prefix}{number}")).collect()
}

pub fn body(event: &ReceivedEvent) -> String {
    String::from_utf8(event.body().to_vec()).unwrap()
}

pub async fn next<T>(events: &mut Events<T>) -> Result<T> {
    tokio::time::timeout(PATIENCE, events.next()).await.expect("an event comes").expect("the stream goes on")
}

pub async fn take(events: &mut Events<ReceivedEvent>, count: usize) -> Vec<String> {
    let mut bodies = Vec::new();
    for _ in 0..count {
        bodies.push(body(&next(events).await.unwrap()));
    }
    bodies
}

/// An emulator with one hub, and a producer for it.
pub struct Hub {
    pub emulator: Emulator,
    pub producer: Producer,
}

impl Hub {
    pub async fn start(partitions: u32) -> Self {
        Self::on(Emulator::builder().hub(HUB, partitions).start().await.unwrap()).await
    }

    pub async fn replicated() -> Self {
        Self::on(Emulator::builder().hub(HUB, 1).regions(["east", "west"]).start().await.unwrap()).await
    }

    pub async fn on(emulator: Emulator) -> Self {
        let options = ClientOptions::new(emulator.connection_string(), HUB).unwrap().retry(quick_retries());
        Self { emulator, producer: Producer::open(options).await.unwrap() }
    }

    pub fn options(&self) -> ClientOptions {
        ClientOptions::new(self.emulator.connection_string(), HUB).unwrap().retry(quick_retries())
    }

    pub fn scope(&self) -> StoreScope {
        let parsed: ConnectionString = self.emulator.connection_string().parse().unwrap();
        StoreScope::new(parsed.host(), HUB, DEFAULT_CONSUMER_GROUP)
    }

    pub async fn consumer(&self) -> Consumer {
        Consumer::open(self.options(), DEFAULT_CONSUMER_GROUP).await.unwrap()
    }

    pub fn processor(&self, options: ClientOptions) -> ProcessorBuilder {
        Processor::builder(options, DEFAULT_CONSUMER_GROUP).cycle(CYCLE, PATIENCE * 2)
    }

    pub async fn send(&self, partition: u32, bodies: Vec<String>) {
        self.producer.send_all(Route::partition(partition), bodies).await.unwrap();
    }

    /// All that the partition holds now.
    pub async fn stored(&self, partition: u32) -> Vec<ReceivedEvent> {
        let (consumer, id) = (self.consumer().await, partition.to_string());
        let properties = consumer.partition_properties(&id).await.unwrap();
        let mut events = consumer.read(&id, EventPosition::earliest()).await.unwrap();
        let mut stored = Vec::<ReceivedEvent>::new();
        while stored.last().map_or(-1, ReceivedEvent::sequence_number) < properties.last_sequence_number {
            stored.push(next(&mut events).await.unwrap());
        }
        consumer.close().await;
        stored
    }

    pub async fn bodies(&self, partition: u32) -> Vec<String> {
        self.stored(partition).await.iter().map(body).collect()
    }

    pub async fn fault(&self, fault: Fault) {
        self.emulator.admin().add_fault(fault).await.unwrap();
    }

    pub async fn fault_hits(&self) -> u64 {
        self.emulator.admin().faults().await.unwrap().iter().map(|fault| fault.hits).sum()
    }

    pub async fn fail_over(&self, promotion: Promotion) -> u64 {
        self.emulator.admin().failover("west", promotion).await.unwrap().lost_events()
    }

    /// Moves the log's clock on, so that later events have later times however fast the test runs.
    pub async fn let_time_pass(&self) {
        self.emulator.admin().advance_clock(Duration::from_secs(1)).await.unwrap();
    }

    pub async fn journal(&self) -> Vec<JournalEvent> {
        let page = self.emulator.admin().journal(None).await.unwrap();
        assert!(!page.more && !page.gap);
        page.entries.into_iter().map(|entry| entry.event).collect()
    }

    pub async fn attachments(&self, identifier: &str) -> Vec<Attachment> {
        let attached = self.journal().await.into_iter().filter_map(|event| match event {
            JournalEvent::Attached(attachment) => Some(*attachment),
            _ => None,
        });
        attached.filter(|attachment| attachment.subject.identifier.as_deref() == Some(identifier)).collect()
    }

    /// The filter of each link that this client asked for, refused or not, without its common start.
    pub async fn filters(&self, identifier: &str) -> Vec<String> {
        let subjects = self.journal().await.into_iter().filter_map(|event| match event {
            JournalEvent::Attached(attachment) => Some(attachment.subject),
            JournalEvent::Refused(refused) => Some(refused.subject),
            _ => None,
        });
        let filters = subjects.filter(|subject| subject.identifier.as_deref() == Some(identifier));
        let strip = |filter: String| filter.strip_prefix("amqp.annotation.x-opt-").unwrap().to_owned();
        filters.filter_map(|subject| subject.filter).map(strip).collect()
    }

    /// How many events the emulator has put on the wire for this partition.
    pub async fn delivered(&self, partition: u32) -> u64 {
        let counts = self.journal().await.into_iter().map(|event| match event {
            JournalEvent::Delivered { range, .. } if range.partition == partition => range.events,
            _ => 0,
        });
        counts.sum()
    }
}

/// A handler that notes everything, and checkpoints each batch if asked to.
#[derive(Clone, Default)]
pub struct Recorder {
    pub seen: Arc<Mutex<Seen>>,
    checkpoints: bool,
}

#[derive(Debug, Default)]
pub struct Seen {
    pub events: Vec<(String, String)>,
    pub batches: Vec<usize>,
    pub opened: Vec<String>,
    pub closed: Vec<(String, CloseReason)>,
    pub errors: Vec<ProcessorError>,
}

impl Recorder {
    pub fn checkpointing() -> Self {
        Self { checkpoints: true, ..Self::default() }
    }

    pub fn bodies(&self) -> Vec<String> {
        self.seen.lock().events.iter().map(|(_, body)| body.clone()).collect()
    }

    pub fn errors(&self) -> Vec<(Operation, Option<String>, ErrorKind)> {
        let errors = &self.seen.lock().errors;
        errors
            .iter()
            .map(|report| (report.operation, report.partition_id.clone(), report.error.kind()))
            .collect()
    }

    pub fn error_kinds(&self) -> Vec<ErrorKind> {
        self.errors().into_iter().map(|(.., kind)| kind).collect()
    }

    pub async fn wait_for(&self, body: &str) {
        until(&format!("{body} is handled"), || self.bodies().iter().any(|seen| seen == body)).await;
    }

    pub async fn wait_for_open(&self, count: usize) {
        until("partitions are open", || self.seen.lock().opened.len() >= count).await;
    }
}

impl EventHandler for Recorder {
    async fn events(
        &self,
        partition: &PartitionContext,
        events: Vec<ReceivedEvent>,
    ) -> Result<(), HandlerError> {
        if self.checkpoints {
            // A failure goes to `error` as well.
            let _ = partition.checkpoint(events.last().unwrap()).await;
        }
        let mut seen = self.seen.lock();
        seen.batches.push(events.len());
        seen.events.extend(events.iter().map(|event| (partition.id().to_owned(), body(event))));
        Ok(())
    }

    async fn opened(&self, partition: &PartitionContext) {
        self.seen.lock().opened.push(partition.id().into());
    }

    async fn closed(&self, partition: &PartitionContext, reason: CloseReason) {
        self.seen.lock().closed.push((partition.id().into(), reason));
    }

    fn error(&self, error: &ProcessorError) {
        self.seen.lock().errors.push(error.clone());
    }
}
