//! Sends until the service takes the events, and counts how often it was too busy.

use std::sync::Arc;
use std::time::Duration;

use hubsim_client::{ClientOptions, ErrorKind, Event, Producer, Result, RetryOptions, Route};

use super::meter::Meter;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Sender {
    producer: Producer,
    partitions: Vec<String>,
    meter: Arc<Meter>,
}

impl Sender {
    pub async fn connect(connection_string: &str, hub: &str, meter: Arc<Meter>) -> Result<Self> {
        // The client's own retries would hide the refusals.
        let options =
            ClientOptions::new(connection_string, hub)?.retry(RetryOptions::default().max_retries(0));
        let producer = Producer::open(options).await?;
        Ok(Self { partitions: producer.hub_properties().await?.partition_ids, producer, meter })
    }

    pub fn partitions(&self) -> u64 {
        self.partitions.len().max(1) as u64
    }

    pub fn modulus(&self, number: u64) -> Route {
        self.partitions.get((number % self.partitions()) as usize).map_or(Route::Any, Route::partition)
    }

    /// In order, in as few batches as they fit. Only the run's patience limits the retries.
    pub async fn send(&self, route: &Route, mut events: &[&Event]) -> Result<()> {
        let mut pause = FIRST_PAUSE;
        while !events.is_empty() {
            let mut batch = self.producer.batch(route.clone());
            while batch.len() < events.len() && batch.try_add(events[batch.len()])? {}
            let count = batch.len();
            match self.producer.send_batch(batch).await {
                Ok(()) => events = &events[count..],
                Err(error) if error.is_retryable() => {
                    self.meter.lock().tally.throttled += u64::from(error.kind() == ErrorKind::Busy);
                    tokio::time::sleep(pause.mul_f64(rand::random_range(0.5..1.0))).await;
                    pause = (pause * 2).min(LONGEST_PAUSE);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

pub(super) fn device_id(producer: &str, device: u64) -> String {
    format!("{producer}-{device}")
}
