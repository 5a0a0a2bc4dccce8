//! What a run and its parts say to each other: one line of JSON for an order, and one for its answer.
//!
//! It goes through pipes, so a connection string is never in a command line. Times are in microseconds.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::profile::ledger::Numbers;
use crate::profile::spec::{Hash, Processor, Producer, Replication, Routing};

/// The first line. It is answered once the part is connected.
#[derive(Serialize, Deserialize)]
pub(in crate::profile) enum Job {
    /// Answered with [`Addresses`].
    Emulator(EmulatorJob),
    /// Answered with a port for each of `targets`.
    Network {
        targets: Vec<String>,
        round_trip: Duration,
    },
    Produce(Box<ProduceJob>),
    Consume(Box<ConsumeJob>),
}

#[derive(Serialize, Deserialize)]
pub(in crate::profile) struct EmulatorJob {
    pub hubs: Vec<hubsim_emulator::NewHub>,
    pub hash: Hash,
    pub replication: Option<Replication>,
}

/// Read from the emulator's ready file format.
#[derive(Clone, Default, Deserialize)]
pub(in crate::profile) struct Addresses {
    pub connection_string: String,
    pub http: Option<String>,
    pub amqp: Option<String>,
    pub blob: Option<String>,
    pub blob_connection_string: Option<String>,
    pub kafka: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(in crate::profile) struct ProduceJob {
    pub run: u32,
    pub connection_string: String,
    pub hub: String,
    pub name: String,
    pub index: usize,
    /// Which of the producer's processes this is.
    pub process: u64,
    pub duration: Duration,
    pub settings: Producer,
}

#[derive(Serialize, Deserialize)]
pub(in crate::profile) struct ConsumeJob {
    /// `None` to take every event, as a backlog that others sent.
    pub run: Option<u32>,
    pub connection_string: String,
    pub blob_connection_string: Option<String>,
    pub hub: String,
    pub group: String,
    /// Each partition's id, and the offset after which to start.
    pub partitions: Vec<(String, Option<String>)>,
    /// By the producer's index.
    pub origins: BTreeMap<usize, Origin>,
    /// Each hub's name in the namespace.
    pub forward: Vec<(String, Routing)>,
    pub settings: Processor,
}

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::profile) struct Origin {
    pub name: String,
    pub devices: u64,
    pub ordered: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(in crate::profile) enum Order {
    /// Producers store their backlog.
    Fill,
    /// Producers start their schedule from this time, and consumers open their partitions.
    Go(u64),
    /// Nothing more will be sent to a consumer's hub.
    Finish,
    /// Answered with a [`Status`], as the orders above are.
    Status,
    /// Answered with a [`Tally`].
    Tally,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(in crate::profile) struct Status {
    /// Acknowledged, or handled for the first time.
    pub events: u64,
    /// The backlog is stored, or the partitions are open.
    pub ready: bool,
    pub done: bool,
    /// The worst latency since the last status.
    pub slowest: u64,
}

/// Values, each with how often it came.
pub(in crate::profile) type Samples = Vec<(u64, u64)>;

/// What a processor's partition can be doing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(in crate::profile) enum Activity {
    Receiving,
    Working,
    Waiting,
    Forwarding,
    CallingEndpoints,
    Checkpointing,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(in crate::profile) struct Tally {
    /// By the producer's index.
    pub numbers: BTreeMap<usize, Numbers>,
    /// With repeats, and without a producer's backlog.
    pub events: u64,
    pub bytes: u64,
    pub batches: u64,
    pub reordered: u64,
    pub throttled: u64,
    pub last_event_at: u64,
    /// When the last event of a backlog was handled, and how many events had been by then.
    pub backlog_end: Option<(u64, u64)>,
    /// From due to acknowledged, or to handled.
    pub latency: Samples,
    /// From due to sent.
    pub send_delay: Samples,
    /// The same, for sends that had nothing to wait for but the generator itself.
    pub own_delay: Samples,
    /// Seconds that its threads were running or waiting for a core.
    pub busy: f64,
    pub threads: usize,
    /// Seconds, summed over partitions.
    pub spent: BTreeMap<Activity, f64>,
}
