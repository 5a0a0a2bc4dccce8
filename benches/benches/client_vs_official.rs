//! The bundled client beside the official Rust SDK, on one emulator, with 750-byte events.
//!
//! `cargo bench -p hubsim-benches --bench client_vs_official [-- EVENTS [ROUNDS]]`
//!
//! The two take turns, each on one thread with one connection, one partition and a prefetch of 300.
//! Connecting is not timed. Every round checks that each event was stored or read exactly once.

use std::error::Error;
use std::pin::pin;
use std::time::{Duration, Instant};

use azure_messaging_eventhubs as official;
use futures_util::{StreamExt as _, TryStreamExt as _, stream};
use hubsim_client::{Consumer, DEFAULT_CONSUMER_GROUP, EventPosition, Producer, ReadOptions, Route};
use hubsim_emulator::{Emulator, NewHub};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const BODY: [u8; 750] = [b'x'; 750];
const PREFETCH: u32 = 300;

#[derive(Clone, Copy)]
struct Sending {
    batch: usize,
    in_flight: usize,
}

const BATCHES: Sending = Sending { batch: 100, in_flight: 1 };

/// A name, how to send (or else receive), and by what to divide the count so that rounds take alike.
const WORKLOADS: [(&str, Option<Sending>, usize); 5] = [
    ("send, one at a time", Some(Sending { batch: 1, in_flight: 1 }), 20),
    ("send, 64 single events in flight", Some(Sending { batch: 1, in_flight: 64 }), 5),
    ("send, batches of 100", Some(BATCHES), 1),
    ("send, 8 batches of 100 in flight", Some(Sending { batch: 100, in_flight: 8 }), 1),
    ("receive", None, 1),
];

/// One client, connected to one hub.
trait Contender: Sized {
    async fn connect(emulator: &Emulator, hub: &str) -> Result<Self>;
    async fn send(&self, events: usize) -> Result<()>;
    /// Calls `each` with a sequence number and a body's length, for the first `events` events.
    async fn receive(&self, events: usize, each: impl FnMut(i64, usize)) -> Result<()>;
}

struct Ours(Producer, Consumer);

impl Contender for Ours {
    async fn connect(emulator: &Emulator, hub: &str) -> Result<Self> {
        let text = emulator.connection_string();
        Ok(Self(
            Producer::connect(text, hub).await?,
            Consumer::connect(text, hub, DEFAULT_CONSUMER_GROUP).await?,
        ))
    }

    async fn send(&self, events: usize) -> Result<()> {
        Ok(self.0.send_all(Route::Any, (0..events).map(|_| BODY.to_vec())).await?)
    }

    async fn receive(&self, events: usize, mut each: impl FnMut(i64, usize)) -> Result<()> {
        let options = ReadOptions::default().prefetch(PREFETCH);
        let mut stream = self.1.read_with("0", EventPosition::earliest(), options).await?.take(events);
        while let Some(event) = stream.try_next().await? {
            each(event.sequence_number(), event.body().len());
        }
        Ok(())
    }
}

struct Official(official::ProducerClient, official::ConsumerClient);

impl Contender for Official {
    async fn connect(emulator: &Emulator, hub: &str) -> Result<Self> {
        // It knows nothing of UseDevelopmentEmulator, but takes plain TCP from a custom endpoint.
        let endpoint = format!("amqp://{}", emulator.endpoints().amqp.as_ref().ok_or("no AMQP port")?);
        let text = emulator.connection_string();
        let producer = official::ProducerClient::builder().with_custom_endpoint(endpoint.clone());
        let consumer = official::ConsumerClient::builder().with_custom_endpoint(endpoint);
        Ok(Self(
            producer.open_with_connection_string(text, Some(hub)).await?,
            consumer.open_with_connection_string(text, Some(hub)).await?,
        ))
    }

    async fn send(&self, events: usize) -> Result<()> {
        if events == 1 {
            return Ok(self.0.send_event(BODY.to_vec(), None).await?);
        }
        let batch = self.0.create_batch(None).await?;
        for _ in 0..events {
            batch.try_add_event_data(BODY.to_vec(), None)?;
        }
        Ok(self.0.send_batch(batch, None).await?)
    }

    async fn receive(&self, events: usize, mut each: impl FnMut(i64, usize)) -> Result<()> {
        let start = official::StartPosition { location: official::StartLocation::Earliest, inclusive: false };
        let options = official::OpenReceiverOptions {
            prefetch: Some(PREFETCH),
            start_position: Some(start),
            ..Default::default()
        };
        let receiver = self.1.open_receiver_on_partition("0".into(), Some(options)).await?;
        let mut stream = pin!(receiver.stream_events().take(events));
        while let Some(event) = stream.try_next().await? {
            each(event.sequence_number().unwrap_or(-1), event.event_data().body().map_or(0, <[u8]>::len));
        }
        Ok(())
    }
}

async fn send(client: &impl Contender, how: Sending, events: usize) -> Result<Duration> {
    let started = Instant::now();
    let sends = stream::iter(0..events / how.batch).map(|_| client.send(how.batch));
    sends.buffer_unordered(how.in_flight).try_collect::<()>().await?;
    Ok(started.elapsed())
}

/// Timed from the first event, since the official SDK opens its link only when it is first polled.
async fn receive(client: &impl Contender, events: usize) -> Result<Duration> {
    let (mut started, mut in_order) = (None, 0);
    let check = |sequence: i64, size: usize| {
        started.get_or_insert_with(Instant::now);
        in_order += usize::from(usize::try_from(sequence) == Ok(in_order) && size == BODY.len());
    };
    client.receive(events, check).await?;
    let started = started.filter(|_| in_order == events).ok_or("events were missing or out of order")?;
    Ok(started.elapsed())
}

/// Events a second, on a hub of its own.
async fn measure<C: Contender>(
    emulator: &Emulator,
    hub: &str,
    how: Option<Sending>,
    events: usize,
) -> Result<f64> {
    emulator.admin().create_hub(NewHub::new(hub, 1)).await?;
    let client = C::connect(emulator, hub).await?;
    // This opens the send link.
    client.send(1).await?;
    let took = match how {
        Some(how) => send(&client, how, events).await?,
        None => {
            send(&Ours::connect(emulator, hub).await?, BATCHES, events).await?;
            receive(&client, events + 1).await?
        }
    };
    let stored = emulator.admin().hub(hub).await?.events();
    if stored != events as u64 + 1 {
        return Err(format!("{hub} holds {stored} events, of {} sent", events + 1).into());
    }
    drop(client);
    emulator.admin().delete_hub(hub).await?;
    Ok(events as f64 / took.as_secs_f64())
}

/// The least, the median and the greatest.
fn spread(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    [0, values.len() / 2, values.len() - 1].map(|index| values[index])
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let mut numbers = std::env::args().skip(1).filter_map(|argument| argument.parse::<usize>().ok());
    let (events, rounds) = (numbers.next().unwrap_or(200_000), numbers.next().unwrap_or(5).max(1));
    let emulator = Emulator::builder().start().await?;
    println!(
        "{:34}{:>10}{:>10}{:>7}  range of {rounds} rounds",
        "events/s, median", "ours", "official", "ratio"
    );
    for (index, (name, how, divisor)) in WORKLOADS.into_iter().enumerate() {
        let events = (events / divisor).max(1).next_multiple_of(BATCHES.batch);
        let mut rates = Vec::new();
        for round in 0..rounds {
            let (our_hub, their_hub) = (format!("ours-{index}-{round}"), format!("official-{index}-{round}"));
            let ours = measure::<Ours>(&emulator, &our_hub, how, events);
            let theirs = measure::<Official>(&emulator, &their_hub, how, events);
            rates.push(if round % 2 == 0 {
                (ours.await?, theirs.await?)
            } else {
                let theirs = theirs.await?;
                (ours.await?, theirs)
            });
        }
        let [_, ours, _] = spread(rates.iter().map(|rate| rate.0));
        let [_, theirs, _] = spread(rates.iter().map(|rate| rate.1));
        let [low, ratio, high] = spread(rates.iter().map(|rate| rate.0 / rate.1));
        println!("{name:34}{ours:>10.0}{theirs:>10.0}{ratio:>7.2}  {low:.2} to {high:.2}");
    }
    Ok(())
}
