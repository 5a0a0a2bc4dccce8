//! The listeners, and the ports that they can be given.

use std::fmt;
use std::str::FromStr;

/// One of the emulator's listening sockets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Listener {
    /// AMQP over plain TCP. It answers HTTP too, since some test libraries map only this port.
    Amqp,
    /// AMQP over TLS, and over secure WebSockets.
    Amqps,
    /// Health and the admin API.
    Http,
    /// Blob Storage, for checkpoints.
    Blob,
    /// Kafka, with or without TLS. Every other port answers Kafka too.
    Kafka,
}

impl Listener {
    pub(crate) const ALL: &[Self] = &[Self::Amqp, Self::Amqps, Self::Http, Self::Blob, Self::Kafka];

    /// Its word in flags and in the config file, and its well-known port.
    pub(crate) fn name_and_port(self) -> (&'static str, u16) {
        match self {
            Self::Amqp => ("amqp", 5672),
            Self::Amqps => ("amqps", 5671),
            Self::Http => ("http", 5300),
            Self::Blob => ("blob", 10000),
            Self::Kafka => ("kafka", 9092),
        }
    }

    /// Whether start-up fails, rather than going on without it, when its well-known port is taken.
    pub(crate) fn is_essential(self) -> bool {
        matches!(self, Self::Amqp | Self::Http)
    }
}

impl fmt::Display for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name_and_port().0)
    }
}

/// Where a listener listens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Port {
    /// On this port, or on a free one for 0.
    Number(u16),
    /// Nowhere.
    Off,
}

impl FromStr for Port {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.eq_ignore_ascii_case("off") {
            return Ok(Self::Off);
        }
        text.parse()
            .map(Self::Number)
            .map_err(|_| "expected a port from 1 to 65535, 0 for a free one, or 'off'".into())
    }
}
