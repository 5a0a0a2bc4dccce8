//! The bundled client as a drill's consumer: a processor that checkpoints every batch, and keeps a record.

use std::time::Duration;

use hubsim_client::{
    BlobStore, ClientOptions, ErrorKind, EventHandler, HandlerError, Operation, PartitionContext, Processor,
    ProcessorError, ReceivedEvent,
};

use super::consumers::{Notebook, Said};
use super::sender::id_of;

/// Short, so that a drill takes seconds. The drill releases what a killed instance owned, so the expiry can be
/// long enough for any load.
const CYCLE: Duration = Duration::from_millis(40);
const EXPIRY: Duration = Duration::from_secs(30);

struct Recorder(Notebook);

impl EventHandler for Recorder {
    async fn events(
        &self,
        partition: &PartitionContext,
        events: Vec<ReceivedEvent>,
    ) -> Result<(), HandlerError> {
        events.iter().filter_map(id_of).for_each(|id| self.0.write(Said::Id(id)));
        if let Some(last) = events.last() {
            // A failure goes to `error`, and the next batch tries again.
            let _ = partition.checkpoint(last).await;
        }
        Ok(())
    }

    fn error(&self, report: &ProcessorError) {
        let partition = report.partition_id.as_ref().and_then(|id| id.parse().ok());
        // The journal has the service's refusals. These are the failures that only the client knows of.
        let is_its_own = matches!(report.error.kind(), ErrorKind::BadCheckpoint | ErrorKind::Protocol)
            && report.operation != Operation::WriteCheckpoint;
        if let Some(partition) = partition.filter(|_| is_its_own) {
            self.0.write(Said::Failure { partition, reason: report.error.to_string() });
        }
        self.0.write(Said::Line(report.to_string()));
    }
}

pub async fn start(
    options: ClientOptions,
    group: &str,
    store: BlobStore,
    seed: u64,
    notebook: Notebook,
) -> hubsim_client::Result<Processor> {
    let builder = Processor::builder(options, group).store(store).cycle(CYCLE, EXPIRY).seed(seed);
    builder.batch(500, Duration::ZERO).prefetch(1000).start(Recorder(notebook)).await
}
