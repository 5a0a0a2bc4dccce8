//! What the benchmarks share: a server in a process of its own, a lean AMQP load generator, and the floors.
//!
//! Figures are only ever compared within one run, taking turns, since the machine's speed drifts.

pub mod floors;
pub mod link;
pub mod load;
pub mod rabbitmq;
pub mod report;
pub mod server;
pub mod wire;

/// A benchmark stops at its first failure, so any error will do.
pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The size of an event's body, unless a benchmark says otherwise.
pub const EVENT_BYTES: usize = 750;
/// Events in a batch, unless a benchmark says otherwise.
pub const BATCH_EVENTS: u64 = 100;
