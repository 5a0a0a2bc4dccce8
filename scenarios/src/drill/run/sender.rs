//! The drill's producer, and its ledger of which position each id got.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use hubsim_client::{Event, Idempotence, Producer, ReceivedEvent, RetryOptions, Route};
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use super::stage::Stage;
use super::{Halt, Run};
use crate::checker::{Fact, Position, Span};
use crate::drill::{Drill, DrillError, DrillOptions};
use crate::toml_file::{FileError, read_text};

const ID: &str = "hubsim-id";
const BODIES_LIMIT: u64 = 64 << 20;
/// Each is kept apart, which for a short one takes far more than its text.
const LINES_LIMIT: usize = 1_000_000;
/// Leaves room for the envelope in a message of 1 MiB.
const BODY_LIMIT: usize = 1000 << 10;
const BATCH_LIMIT: u32 = 2000;

pub struct Sender {
    bodies: Vec<String>,
    rng: StdRng,
    next_id: u64,
    /// Spans, by the id of their first event.
    ledger: BTreeMap<u64, Span>,
    /// For each partition, the first event of the last step that sent to it, with the hub's life then.
    pub step_began_at: BTreeMap<u32, (u32, Position)>,
}

/// What one step tried on one partition.
struct Attempt {
    partition: u32,
    ids: Range<u64>,
    acknowledged: u64,
}

pub fn id_of(event: &ReceivedEvent) -> Option<u64> {
    event.property(ID)?.as_str()?.parse().ok()
}

impl Sender {
    pub fn new(drill: &Drill, options: &DrillOptions) -> Result<Self, DrillError> {
        let mut bodies = Vec::new();
        if let Some(path) = options.bodies.as_ref().or(drill.plan.bodies.as_ref()) {
            let mistake = |line, message: &str| FileError {
                file: path.display().to_string(),
                line,
                message: message.into(),
            };
            let text = read_text(path, BODIES_LIMIT)?;
            if text.lines().nth(LINES_LIMIT).is_some() {
                return Err(mistake(None, "a file of bodies has at most 1000000 lines").into());
            }
            if let Some(index) = text.lines().position(|line| line.len() > BODY_LIMIT) {
                return Err(mistake(Some(index + 1), "a body is at most 1000 KiB").into());
            }
            if let Some(index) = text.lines().position(|line| matches!(line.trim(), "[" | "{")) {
                let why = "this starts JSON of several lines; put one whole body on each line";
                return Err(mistake(Some(index + 1), why).into());
            }
            bodies.extend(text.lines().filter(|line| !line.trim().is_empty()).map(String::from));
            if bodies.is_empty() {
                return Err(mistake(None, "it has no bodies; put one on each line").into());
            }
        }
        let rng = StdRng::seed_from_u64(options.seed_in_force());
        Ok(Self { bodies, rng, next_id: 0, ledger: BTreeMap::new(), step_began_at: BTreeMap::new() })
    }

    pub fn event_with(&self, id: u64) -> Option<Span> {
        let (first_id, span) = self.ledger.range(..=id).next_back()?;
        let sequence = span.first.checked_add(id - first_id)?;
        span.clip(sequence, sequence.saturating_add(1))
    }

    fn event(&self, id: u64) -> Event {
        // The usual bodies are all of one size, so that offsets are the same under every seed.
        let body = match self.bodies.len() as u64 {
            0 => format!("{{\"id\":\"{id:010}\"}}"),
            count => self.bodies[(id % count) as usize].clone(),
        };
        Event::new(body).with_property(ID, format!("{id:010}"))
    }

    async fn send(&mut self, producer: &Producer, attempt: &mut Attempt) -> hubsim_client::Result<()> {
        while let left @ 1.. = attempt.ids.end - attempt.ids.start - attempt.acknowledged {
            let mut batch = producer.batch(Route::partition(attempt.partition));
            let size = self.rng.random_range(1..=(left as u32 * 2).min(BATCH_LIMIT)).min(left as u32);
            let first = attempt.ids.start + attempt.acknowledged;
            let mut ids = first..first + u64::from(size);
            while ids.next().map_or(Ok(false), |id| batch.try_add(&self.event(id)))? {}
            let count = batch.len() as u64;
            producer.send_batch(batch).await?;
            attempt.acknowledged += count;
        }
        Ok(())
    }
}

/// With an idempotent producer, a send whose answer was lost is still stored only once.
async fn connect(stage: &Stage, retries: bool) -> hubsim_client::Result<Producer> {
    let mut options = stage.client("hubsim-producer")?;
    if !retries {
        options =
            options.retry(RetryOptions::default().max_retries(0).attempt_timeout(Duration::from_secs(10)));
    }
    Producer::open_idempotent(options, Idempotence::default()).await
}

impl Run<'_> {
    /// The inner result is what the service said.
    pub(super) async fn send(
        &mut self,
        partitions: &[u32],
        events: u32,
        retries: bool,
    ) -> Result<hubsim_client::Result<()>, Halt> {
        self.observe().await?;
        self.observer.newly_stored.clear();
        let mut attempts = Vec::new();
        for &partition in partitions {
            let ids = self.sender.next_id..self.sender.next_id + u64::from(events);
            self.sender.next_id = ids.end;
            attempts.push(Attempt { partition, ids, acknowledged: 0 });
        }
        attempts.shuffle(&mut self.sender.rng);
        let sending = async {
            let producer = connect(&self.stage, retries).await?;
            for attempt in &mut attempts {
                self.sender.send(&producer, attempt).await?;
            }
            Ok(())
        };
        let said = tokio::time::timeout(self.patience, sending).await;
        self.observer.drain(&self.stage).await?;
        attempts.iter().try_for_each(|attempt| self.place(attempt))?;
        said.map_err(|_| {
            Halt::Broke(format!("the send was not acknowledged within {}", self.patience_text()))
        })
    }

    /// The drill is the only producer, so what was stored during an attempt is that attempt's events, in order.
    fn place(&mut self, attempt: &Attempt) -> Result<(), Halt> {
        let stored =
            self.observer.newly_stored.iter().filter(|span| span.track.partition == attempt.partition);
        let stored: Vec<Span> = stored.copied().collect();
        let count: u64 = stored.iter().map(|span| span.count()).sum();
        if !(attempt.acknowledged..=attempt.ids.end - attempt.ids.start).contains(&count) {
            return Err(Halt::Blind(format!(
                "{} events were acknowledged on partition {}, and the journal shows {count}; does something else send to the hub?",
                attempt.acknowledged, attempt.partition
            )));
        }
        let mut placed = 0;
        for span in stored {
            self.sender.ledger.insert(attempt.ids.start + placed, span);
            let acknowledged = span.clip(0, span.first + attempt.acknowledged.saturating_sub(placed));
            acknowledged.into_iter().for_each(|span| self.observer.record(Fact::Acknowledged(span)));
            placed += span.count();
        }
        Ok(())
    }
}
