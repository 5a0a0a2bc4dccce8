//! Where reading starts, and the filter text that asks for it.

use std::fmt;
use std::time::SystemTime;

use crate::event::{ENQUEUED_TIME, OFFSET, SEQUENCE_NUMBER};
use crate::{Error, Result};

/// Where to start reading a partition. The event at the position is left out, unless it is made
/// [`inclusive`](Self::inclusive). It is displayed as the filter that goes on the wire.
///
/// ```
/// let position = hubsim_client::EventPosition::segment_and_sequence(Some(2), 130).inclusive();
/// assert_eq!(position.to_string(), "amqp.annotation.x-opt-sequence-number >= '2:130'");
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EventPosition {
    field: &'static str,
    value: String,
    inclusive: bool,
}

const EARLIEST: &str = "-1";
const LATEST: &str = "@latest";

impl EventPosition {
    fn after(field: &'static str, value: impl ToString) -> Self {
        Self { field, value: value.to_string(), inclusive: false }
    }

    /// The oldest event that is still kept.
    pub fn earliest() -> Self {
        Self::offset(EARLIEST)
    }

    /// The first event to arrive after the link opens.
    pub fn latest() -> Self {
        Self::offset(LATEST)
    }

    /// After the event with this offset.
    pub fn offset(offset: impl Into<String>) -> Self {
        Self::after(OFFSET, offset.into())
    }

    /// After this time.
    pub fn enqueued_time(time: SystemTime) -> Self {
        Self::after(ENQUEUED_TIME, crate::time::to_millis(time))
    }

    /// After this sequence number. A forced failover can give the number to another event.
    pub fn sequence_number(sequence_number: i64) -> Self {
        Self::after(SEQUENCE_NUMBER, sequence_number)
    }

    /// After this sequence number of this replication segment. An unknown segment is sent as `-1`.
    pub fn segment_and_sequence(segment: Option<u64>, sequence_number: i64) -> Self {
        Self::after(SEQUENCE_NUMBER, format!("{}:{sequence_number}", segment.map_or(-1, i128::from)))
    }

    /// Starts with the event at the position.
    #[must_use]
    pub fn inclusive(mut self) -> Self {
        self.inclusive = !self.is_latest();
        self
    }

    pub(crate) fn is_latest(&self) -> bool {
        self.field == OFFSET && self.value == LATEST
    }

    /// The filter has no escapes, so a quote in an offset would end it early.
    pub(crate) fn filter(&self) -> Result<String> {
        if self.value.is_empty() || self.value.contains('\'') {
            return Err(Error::invalid(format!("{:?} is not an offset", self.value)));
        }
        Ok(self.to_string())
    }
}

impl fmt::Display for EventPosition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operator = if self.inclusive { ">=" } else { ">" };
        write!(f, "amqp.annotation.{} {operator} '{}'", self.field, self.value)
    }
}
