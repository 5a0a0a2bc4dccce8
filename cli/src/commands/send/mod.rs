//! `hubsim send`.

mod input;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use hubsim_client::{Event, EventBatch, Producer, Route};
use input::{Format, Item};
use tokio::sync::mpsc;

use super::target::{Target, failure};
use super::{Common, assignment};
use crate::failure::Failure;
use crate::output;

/// Bodies read ahead of the send in flight. Each is at most the hub's size limit.
const READ_AHEAD: usize = 256;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// One event's body. Without this or --file, events are read from standard input
    #[arg(conflicts_with_all = ["file", "format"], allow_negative_numbers = true)]
    body: Option<String>,
    /// Read events from this file; - is standard input
    #[arg(long, value_name = "F")]
    file: Option<PathBuf>,
    /// How the input is split into events, if its name and first line mislead
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Send to this partition
    #[arg(long, value_name = "P", conflicts_with = "key")]
    partition: Option<u32>,
    /// Send to the partition that this key hashes to
    #[arg(long, value_name = "K")]
    key: Option<String>,
    /// Put a text property on each event; repeatable
    #[arg(long, value_name = "K=V", value_parser = assignment)]
    property: Vec<(String, String)>,
    /// Put this content type on each event
    #[arg(long, value_name = "TYPE")]
    content_type: Option<String>,
    /// Stamp each event as IoT Hub does for this device. It is also the key, if no other is given
    #[arg(long, value_name = "ID")]
    device: Option<String>,
}

type Source = Box<dyn BufRead + Send>;

pub async fn run(args: Args, common: &Common) -> Result<(), Failure> {
    let (name, source, format) = args.open_input()?;
    let options = args.target.options(common).await?;
    args.target.announce_sending();
    let producer = Producer::open(options).await.map_err(|error| failure(&error, ""))?;

    let (sender, mut items) = mpsc::channel(READ_AHEAD);
    let limit = producer.max_batch_size();
    let reading = tokio::task::spawn_blocking(move || {
        input::split(source, format, limit, &mut |item| sender.blocking_send(item).is_ok())
    });
    let mut outbox = Outbox { batch: producer.batch(args.route()), producer, route: args.route(), sent: 0 };
    while let Some(Item { place, body }) = items.recv().await {
        // Something came before the JSON, such as a comment, so its lines would go out one by one.
        if format.is_none() && matches!(body.trim_ascii(), b"[" | b"{") {
            return Err(Failure::usage(format!(
                "{name}: {place} starts JSON, but the first line did not; say which it is with --format{}",
                outbox.progress()
            )));
        }
        if let Err(problem) = outbox.add(&args.event(body)).await? {
            outbox.flush().await?;
            return Err(Failure::usage(format!("{name}: {place}: {problem}{}", outbox.progress())));
        }
        // A slow pipe's lines go out as they come; a file's are batched.
        if items.is_empty() {
            outbox.flush().await?;
        }
    }
    outbox.flush().await?;
    outbox.producer.close().await;
    let read = reading.await.map_err(Failure::refused)?;
    read.map_err(|problem| Failure::usage(format!("{name}: {problem}{}", outbox.progress())))?;

    let (hub, sent) = (&args.target.hub, outbox.sent);
    common.show(&serde_json::json!({ "hub": hub, "sent": sent }), |_| {
        format!("Sent {} to '{hub}'.", output::count(sent, "event"))
    })
}

impl Args {
    /// The input's name for messages, its bytes, and its format if that is known.
    fn open_input(&self) -> Result<(String, Source, Option<Format>), Failure> {
        if let Some(body) = &self.body {
            return Ok(("the argument".into(), Box::new(Cursor::new(body.clone())), Some(Format::Raw)));
        }
        let Some(path) = self.file.as_deref().filter(|path| *path != Path::new("-")) else {
            if io::stdin().is_terminal() {
                output::note("Type one event a line, and end with Ctrl-D.");
            }
            return Ok(("standard input".into(), Box::new(BufReader::new(io::stdin())), self.format));
        };
        let name = path.display().to_string();
        let file =
            File::open(path).map_err(|error| Failure::usage(format!("cannot read {name}: {error}")))?;
        Ok((name, Box::new(BufReader::new(file)), self.format.or(Format::of_file(path))))
    }

    fn route(&self) -> Route {
        let key = self.key.as_ref().or(self.device.as_ref());
        self.partition.map(Route::partition).or(key.map(Route::key)).unwrap_or_default()
    }

    fn event(&self, body: Vec<u8>) -> Event {
        let mut event = Event::new(body);
        for (name, value) in &self.property {
            event = event.with_property(name, value.as_str());
        }
        if let Some(content_type) = &self.content_type {
            event = event.with_content_type(content_type);
        }
        match &self.device {
            Some(device) => as_telemetry(event, device),
            None => event,
        }
    }
}

/// The system properties that IoT Hub's built-in endpoint puts on a device's message.
fn as_telemetry(event: Event, device: &str) -> Event {
    event
        .with_annotation("iothub-connection-device-id", device)
        .with_annotation("iothub-connection-auth-generation-id", "638400000000000000")
        .with_annotation(
            "iothub-connection-auth-method",
            r#"{"scope":"device","type":"sas","issuer":"iothub"}"#,
        )
        .with_annotation("iothub-enqueuedtime", SystemTime::now())
        .with_annotation("iothub-message-source", "Telemetry")
}

/// Sends one batch at a time, so that a failure leaves a known first part of the input stored.
struct Outbox {
    producer: Producer,
    route: Route,
    batch: EventBatch,
    sent: u64,
}

impl Outbox {
    /// The inner error is the event's own fault.
    async fn add(&mut self, event: &Event) -> Result<hubsim_client::Result<()>, Failure> {
        loop {
            match self.batch.try_add(event) {
                Ok(false) => self.flush().await?,
                added => return Ok(added.map(drop)),
            }
        }
    }

    async fn flush(&mut self) -> Result<(), Failure> {
        let batch = std::mem::replace(&mut self.batch, self.producer.batch(self.route.clone()));
        let count = batch.len() as u64;
        self.producer.send_batch(batch).await.map_err(|error| failure(&error, &self.progress()))?;
        self.sent += count;
        Ok(())
    }

    fn progress(&self) -> String {
        match self.sent {
            0 => String::new(),
            sent => format!("\nSent {} before that.", output::count(sent, "event")),
        }
    }
}
