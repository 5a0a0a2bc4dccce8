//! The two consumer groups, which follow the load, and the audits, which read everything again.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::try_join_all;
use hubsim_client::{
    BlobStore, Consumer, DEFAULT_CONSUMER_GROUP, EventHandler, EventPosition, HandlerError, PartitionContext,
    Processor, ReceivedEvent,
};
use tokio_util::sync::CancellationToken;

use crate::producers::{Python, Sender};
use crate::record::{Audit, Group, Outcome, Place, Source};
use crate::{PARTITIONS, Result, Stage};

pub const AMQP_GROUP: &str = "processor";

fn place(partition: u32, event: &ReceivedEvent) -> Place {
    Place { partition, segment: event.segment().unwrap_or(0), sequence: event.sequence_number() as u64 }
}

struct Recorder(Arc<Stage>);

impl EventHandler for Recorder {
    async fn events(
        &self,
        partition: &PartitionContext,
        events: Vec<ReceivedEvent>,
    ) -> std::result::Result<(), HandlerError> {
        for event in &events {
            self.0.record.lock().give(Group::Amqp, place(partition.id().parse()?, event), event.body());
        }
        // Returning the failure makes the partition start again from its last checkpoint, which tests that too.
        Ok(partition.checkpoint(events.last().ok_or("an empty batch")?).await?)
    }
}

pub async fn start_processor(stage: Arc<Stage>) -> Result<Processor> {
    let store = BlobStore::new(&stage.endpoints.blob_connection_string, "checkpoints")?;
    store.create_container().await?;
    let builder = Processor::builder(stage.client("processor")?, AMQP_GROUP).store(store);
    let builder = builder.cycle(Duration::from_secs(1), Duration::from_secs(60));
    Ok(builder.batch(500, Duration::from_millis(500)).start(Recorder(stage)).await?)
}

pub async fn consume_kafka(stage: Arc<Stage>) -> Result<()> {
    let mut consumer = Python::start(&stage, "consumer")?;
    loop {
        let (partition, segment, sequence, body): (_, _, _, String) = consumer.hear().await?;
        stage.record.lock().give(Group::Kafka, Place { partition, segment, sequence }, body.as_bytes());
    }
}

/// Often enough that each event is looked for about three times before it expires, the last in the remote tier.
pub async fn audit_repeatedly(stage: Arc<Stage>, stop: CancellationToken) -> Result<()> {
    while stop.run_until_cancelled(tokio::time::sleep(stage.args.retention / 4)).await.is_some() {
        audit(&stage).await?;
    }
    Ok(())
}

/// Reads each partition from its beginning to the first event that is newer than the audit. To be sure of one, it
/// sends one to each, and returns their ids.
pub async fn audit(stage: &Stage) -> Result<Vec<u64>> {
    // Enqueued times are cut to milliseconds.
    let (began, until) = (stage.now(), SystemTime::now() + Duration::from_millis(1));
    let reading = async {
        tokio::time::sleep(Duration::from_millis(5)).await;
        let (mut sender, mut last_ids) = (Sender::open(stage, Source::Amqp).await?, Vec::new());
        while last_ids.len() < PARTITIONS as usize {
            let sent = sender.send(stage, last_ids.len() as u32, 1, false).await?;
            last_ids.extend(sent.ids.filter(|_| sent.outcome == Outcome::Acknowledged));
        }
        let consumer = Consumer::open(stage.client("audit")?, DEFAULT_CONSUMER_GROUP).await?;
        let found = try_join_all((0..PARTITIONS).map(|partition| read(stage, &consumer, partition, until)));
        Result::Ok((found.await?.into_iter().flatten().collect::<HashSet<_>>(), last_ids))
    };
    let outcome = tokio::time::timeout(stage.args.retention, reading).await;
    let (ids, last_ids) = outcome.map_err(|_| "an audit never reached the end of the log")??;
    stage.record.lock().audits.push(Audit { during: began..=stage.now(), ids });
    Ok(last_ids)
}

async fn read(stage: &Stage, consumer: &Consumer, partition: u32, until: SystemTime) -> Result<Vec<u64>> {
    let mut events = consumer.read(&partition.to_string(), EventPosition::earliest()).await?;
    let mut ids = Vec::new();
    loop {
        match events.next().await.ok_or("an audit's reader ended")? {
            Ok(event) if event.enqueued_time() > until => return Ok(ids),
            Ok(event) => ids.extend(stage.record.lock().saw(place(partition, &event), event.body())),
            Err(error) if error.is_retryable() => {}
            Err(error) => return Err(format!("an audit cannot read partition {partition}: {error}").into()),
        }
    }
}
