//! The Kafka front. The namespace is a cluster of one broker, which leads every partition and coordinates every
//! group. A connection's requests are answered one at a time and in order, as Apache Kafka answers them.

mod apis;
mod configs;
mod connection;
mod driver;
mod error;
mod fetch;
#[cfg(any(test, feature = "internals"))]
pub mod fuzz;
mod groups;
mod login;
mod metadata;
mod offsets;
mod produce;
mod shape;
mod topics;
mod transactions;

use std::time::Duration;

use kafka_protocol::protocol::StrBytes;

pub use connection::Arrival;
pub use driver::serve;

use crate::broker::kafka::TopicPartition;

/// Azure's one broker has this id.
const BROKER: i32 = 0;

fn text(text: impl Into<String>) -> StrBytes {
    StrBytes::from_string(text.into())
}

fn millis(millis: i32) -> Duration {
    Duration::from_millis(millis.max(0) as u64)
}

fn partition(topic: &str, index: i32) -> TopicPartition<'_> {
    TopicPartition { topic, index }
}
