//! The drill's producer.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use hubsim_client::{ClientOptions, Event, Idempotence, Producer, RetryOptions, Route};
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use super::{Bodies, EventId, ID_PROPERTY, Identity};

const BATCH_LIMIT: u64 = 2000;

/// Why events are sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// A step asks for them.
    Step,
    Background,
    /// The consumer needs more before it will do what a step waits for.
    TopUp,
    /// As a top-up, after the last event that is owed.
    Surplus,
}

/// Events that the service has accepted.
pub struct Accepted {
    pub partition: u32,
    pub ordinals: Range<u64>,
    pub purpose: Purpose,
}

/// Steps and the background load take turns at it. Whoever holds it knows that no send is on its way.
pub type SharedSender = Arc<tokio::sync::Mutex<Sender>>;

pub struct Sender {
    options: ClientOptions,
    producer: Option<Producer>,
    identity: Identity,
    bodies: Bodies,
    rng: StdRng,
    /// For each partition.
    next_ordinals: Vec<u64>,
    accepted: Arc<Mutex<Vec<Accepted>>>,
}

impl Sender {
    /// What the service accepts is added to `accepted`.
    pub fn new(
        options: ClientOptions,
        (identity, partitions): (Identity, u32),
        bodies: Bodies,
        seed: u64,
        accepted: Arc<Mutex<Vec<Accepted>>>,
    ) -> Self {
        let (rng, next_ordinals) = (StdRng::seed_from_u64(seed), vec![0; partitions as usize]);
        Self { options, producer: None, identity, bodies, rng, next_ordinals, accepted }
    }

    /// The next send opens a new producer, whose numbering does not depend on what a cut left.
    pub fn disconnect(&mut self) {
        self.producer = None;
    }

    /// Sends so many events to each partition, and tries again for about a minute.
    pub async fn send(&mut self, counts: &[(u32, u64)], purpose: Purpose) -> hubsim_client::Result<()> {
        // With an idempotent producer, a send whose answer was lost is still stored only once.
        let producer = match self.producer.take() {
            Some(producer) => producer,
            None => Producer::open_idempotent(self.options.clone(), Idempotence::default()).await?,
        };
        let mut counts = counts.to_vec();
        counts.shuffle(&mut self.rng);
        for (partition, count) in counts {
            self.send_by(&producer, partition, count, purpose).await?;
        }
        self.producer = Some(producer);
        Ok(())
    }

    /// Sends one event, and does not try again.
    pub async fn try_once(&mut self) -> hubsim_client::Result<()> {
        let once = RetryOptions::default().max_retries(0).attempt_timeout(Duration::from_secs(10));
        let producer =
            Producer::open_idempotent(self.options.clone().retry(once), Idempotence::default()).await?;
        self.send_by(&producer, 0, 1, Purpose::Step).await
    }

    async fn send_by(
        &mut self,
        producer: &Producer,
        partition: u32,
        mut left: u64,
        purpose: Purpose,
    ) -> hubsim_client::Result<()> {
        while left > 0 {
            let mut batch = producer.batch(Route::partition(partition));
            let first = self.next_ordinals[partition as usize];
            let size = self.rng.random_range(1..=(left * 2).min(BATCH_LIMIT)).min(left);
            for id in (first..first + size).map(|ordinal| EventId { partition, ordinal }) {
                let [text, ..] = self.identity.forms(id);
                let event = Event::new(self.bodies.of(id, &self.identity)).with_property(ID_PROPERTY, text);
                if !batch.try_add_keyed(&event, Some(self.identity.key(id)))? {
                    break;
                }
            }
            let ordinals = first..first + batch.len() as u64;
            // An id is never used again, since a send that fails may still have been stored.
            (self.next_ordinals[partition as usize], left) = (ordinals.end, left - batch.len() as u64);
            producer.send_batch(batch).await?;
            self.accepted.lock().push(Accepted { partition, ordinals, purpose });
        }
        Ok(())
    }
}
