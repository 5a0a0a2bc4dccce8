//! The load. Batches are made and recorded here, whichever library sends them.

use std::fs::File;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use hubsim_client::{Idempotence, Producer, Route};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use tokio_util::sync::CancellationToken;

use crate::record::{Outcome, Sent, Source, body};
use crate::{HUB, PARTITIONS, Result, Stage};

const BETWEEN_BATCHES: Duration = Duration::from_millis(100);
const ABORT_CHANCE: f64 = 0.2;

/// `clients.py` in one of its roles.
pub struct Python {
    role: &'static str,
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Python {
    pub fn start(stage: &Stage, role: &'static str) -> Result<Self> {
        let mut command = Command::new(&stage.args.python);
        command.args([concat!(env!("CARGO_MANIFEST_DIR"), "/soak/clients.py"), role]);
        command
            .env("EVENTHUB_NAME", HUB)
            .env("EVENTHUB_CONNECTION_STRING", &stage.endpoints.connection_string);
        command.env("KAFKA_BOOTSTRAP_SERVERS", stage.endpoints.kafka.as_ref().ok_or("Kafka is off")?);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        let mut process =
            command.stderr(File::create(stage.directory.join(format!("{role}.log")))?).spawn()?;
        let output = BufReader::new(process.stdout.take().ok_or("it has no output")?).lines();
        Ok(Self { role, process, output })
    }

    pub async fn hear<T: DeserializeOwned>(&mut self) -> Result<T> {
        let line = self.output.next_line().await?;
        Ok(serde_json::from_str(&line.ok_or_else(|| format!("a client ended; see {}.log", self.role))?)?)
    }
}

enum Library {
    Ours(Producer),
    Python(Box<Python>),
}

pub struct Sender {
    source: Source,
    library: Library,
}

impl Sender {
    pub async fn open(stage: &Stage, source: Source) -> Result<Self> {
        let options = stage.client(&format!("{source:?}"))?;
        let python = |role| Python::start(stage, role).map(|python| Library::Python(python.into()));
        let library = match source {
            Source::Amqp => Library::Ours(Producer::open(options).await?),
            Source::AmqpIdempotent => {
                Library::Ours(Producer::open_idempotent(options, Idempotence::default()).await?)
            }
            Source::AmqpPythonSdk => python("amqp")?,
            Source::KafkaIdempotent => python("idempotent")?,
            Source::KafkaTransactional => python("transactional")?,
        };
        Ok(Self { source, library })
    }

    /// Only a transactional sender can `abort`.
    pub async fn send(&mut self, stage: &Stage, partition: u32, events: u64, abort: bool) -> Result<Sent> {
        let (began, ids) = (stage.now(), {
            let mut record = stage.record.lock();
            record.next_id += events;
            record.next_id - events..record.next_id
        });
        let bodies: Vec<String> = ids.clone().map(body).collect();
        let outcome = match &mut self.library {
            Library::Ours(producer) => {
                let sent = producer.send_all(Route::partition(partition), bodies).await;
                sent.map_or(Outcome::Unknown, |()| Outcome::Acknowledged)
            }
            Library::Python(python) => {
                let request = serde_json::to_string(&(partition, bodies, abort))? + "\n";
                python.process.stdin.as_mut().ok_or("it has no input")?.write_all(request.as_bytes()).await?;
                let answer = tokio::time::timeout(stage.args.retention, python.hear()).await;
                answer.map_err(|_| format!("a send by {:?} never ended", self.source))??
            }
        };
        let sent = Sent { source: self.source, partition, ids, during: began..=stage.now(), outcome };
        stage.record.lock().sent.push(sent.clone());
        Ok(sent)
    }
}

pub async fn produce(stage: Arc<Stage>, source: Source, stop: CancellationToken) -> Result<()> {
    let mut rng = StdRng::seed_from_u64(stage.args.seed.rotate_left(8) ^ source as u64);
    let mut sender = Sender::open(&stage, source).await?;
    while stop.run_until_cancelled(tokio::time::sleep(BETWEEN_BATCHES)).await.is_some() {
        let abort = source == Source::KafkaTransactional && rng.random_bool(ABORT_CHANCE);
        sender.send(&stage, rng.random_range(0..PARTITIONS), rng.random_range(1..=9), abort).await?;
    }
    Ok(())
}
