//! Faults: named, aimed and limited ways of going wrong.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Something that a client asks of the emulator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Operation {
    /// Storing one event or batch.
    Send,
    /// Handing a reader its next events.
    Receive,
    /// Opening a sender or a reader.
    Attach,
    /// Reading hub or partition properties.
    Management,
    /// Presenting a credential.
    Authenticate,
    /// Any request to the Blob endpoint.
    Blob,
    /// Writing a checkpoint: any blob but an ownership record, or Kafka's offsets.
    Checkpoint,
}

/// What a fault does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Effect {
    /// Refuses with `server-busy`.
    Busy,
    /// Holds the answer back for `delay`.
    Delay,
    /// Refuses with `error`.
    Error,
    /// Detaches the link.
    Detach,
    /// Resets the connection.
    Drop,
    /// Stops answering on the connection, until the fault ends.
    Silence,
    /// Stores a send, and closes the connection instead of acknowledging it.
    LoseAck,
    /// Makes the Blob endpoint answer 503.
    Outage,
    /// Stores a checkpoint and gives no answer, or keeps a reader's attach or events waiting, until the fault ends.
    Withhold,
}

/// The error that an `error` fault gives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum FaultError {
    /// An internal error, which SDKs retry.
    #[default]
    Internal,
    /// A time-out in the service, which SDKs retry.
    Timeout,
    /// The credential is refused.
    Unauthorized,
    /// The hub cannot be found.
    NotFound,
    /// The hub is disabled.
    Disabled,
    /// A quota is used up.
    Quota,
}

/// A fault. It strikes every matching request in its namespace, unless limited.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Fault {
    /// One is made up if absent.
    #[serde(default)]
    pub name: Option<String>,
    /// What it does.
    pub effect: Effect,
    /// What it strikes. If empty: Blob requests for `outage`, checkpoints for `withhold`, sends and receives for
    /// `detach`, `drop` and `silence`, and sends for the rest.
    #[serde(default)]
    pub on: Vec<Operation>,
    /// For a `delay` fault: how long.
    #[serde(default, with = "humantime_serde")]
    #[schema(value_type = Option<String>)]
    pub delay: Option<Duration>,
    /// For an `error` fault: which.
    #[serde(default)]
    pub error: Option<FaultError>,
    /// Only this hub.
    #[serde(default)]
    pub hub: Option<String>,
    /// Only this partition.
    #[serde(default)]
    pub partition: Option<u32>,
    /// Only this consumer group.
    #[serde(default)]
    pub group: Option<String>,
    /// Only the client with this identifier.
    #[serde(default)]
    pub identifier: Option<String>,
    /// Strike at most this many times.
    #[serde(default)]
    pub count: Option<u64>,
    /// Strike only for this long, in real time.
    #[serde(default, with = "humantime_serde")]
    #[schema(value_type = Option<String>)]
    pub duration: Option<Duration>,
    /// Strike with this probability, from 0 to 1.
    #[serde(default)]
    pub chance: Option<f64>,
    /// Seeds `chance`, together with the name.
    #[serde(default)]
    pub seed: u64,
}

impl Fault {
    /// A fault with no aim and no limit.
    pub fn new(effect: Effect) -> Self {
        Self {
            name: None,
            effect,
            on: Vec::new(),
            delay: None,
            error: None,
            hub: None,
            partition: None,
            group: None,
            identifier: None,
            count: None,
            duration: None,
            chance: None,
            seed: 0,
        }
    }

    /// Adds an operation to strike.
    #[must_use]
    pub fn on(mut self, operation: Operation) -> Self {
        self.on.push(operation);
        self
    }

    /// Strikes at most `count` times.
    #[must_use]
    pub fn count(mut self, count: u64) -> Self {
        self.count = Some(count);
        self
    }
}

/// A fault that has been added.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct FaultStatus {
    /// Its name.
    pub name: String,
    /// The fault, with its defaults filled in.
    pub fault: Fault,
    /// How often it has struck.
    pub hits: u64,
    /// Whether it can still strike.
    pub active: bool,
}
