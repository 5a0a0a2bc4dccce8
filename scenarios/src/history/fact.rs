//! What a run sees of one hub and one consumer group, one thing at a time.

use std::time::Instant;

use super::events::{Events, Span, Track};

/// A reader's link.
#[derive(Clone, Debug, Default)]
pub struct Attach {
    pub reader: u64,
    pub track: Track,
    pub filter: Option<String>,
    pub identifier: Option<String>,
    /// Whether it knows of segments: by the geo-replication capability, or by a Kafka leader epoch.
    pub capable: bool,
    /// The segment that was current.
    pub segment: u64,
    /// It gets the events from this number on.
    pub first: u64,
}

impl Attach {
    pub fn is_kafka(&self) -> bool {
        self.filter.as_deref().is_some_and(|filter| filter.starts_with("kafka"))
    }
}

/// An attach that was refused for its position, or an error that the consumer reported.
#[derive(Clone, Debug, Default)]
pub struct Trouble {
    pub track: Track,
    pub filter: Option<String>,
    /// The emulator's word for a refusal; `None` for the consumer's own error.
    pub code: Option<String>,
    pub reason: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Checkpoint {
    pub track: Track,
    pub offset: Option<String>,
    pub sequence: Option<u64>,
    /// Of the event that it was written for, whether or not it says so itself.
    pub segment: u64,
}

/// What took events out of the log before their time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cutter {
    Planned { to: String },
    Forced { to: String },
    Alias,
}

/// What was found where the application was to put the events.
#[derive(Clone, Debug, Default)]
pub struct Destination {
    /// The output hubs, or else the sink.
    pub is_hub: bool,
    pub found: Events,
    /// In more than one record.
    pub again: Events,
}

/// A sign of a consumer, other than a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contact {
    /// It asked for the hub's properties or offsets.
    Hub,
    /// It asked a store of ours where it had got to.
    Store,
    /// It wrote a blob in a layout that we cannot read.
    OwnBlob,
}

#[derive(Clone, Debug)]
pub enum Fact {
    /// A drill's step began. They count from 1.
    Step(usize),
    /// The broker says that it stored these.
    Stored(Span),
    /// The run's producer was told that these were accepted.
    Acknowledged(Span),
    /// Someone else sent these, so they are not judged.
    Foreign(Span),
    /// These were sent only to push earlier ones through, so nobody need read them.
    Surplus(Span),
    /// By retention, a purge or a delete.
    Removed(Span),
    Cut(Span, Box<Cutter>),
    /// A region was promoted.
    Promoted,
    /// A hub of the same name has taken the place of the old one.
    Reborn {
        life: u32,
        by_alias: bool,
    },
    /// The emulator restarted, and every link went with it.
    Restarted,
    /// Instances with one `application` number run one command.
    Started {
        instance: u64,
        application: u32,
        /// Whether it is held to markers before it has printed any.
        owes_markers: bool,
    },
    Ended {
        instance: u64,
    },
    Contact(Contact),
    Owned {
        partition: u32,
        owner: Option<String>,
    },
    Attached(Box<Attach>),
    Detached {
        reader: u64,
    },
    Trouble(Box<Trouble>),
    /// The broker sent these to a reader.
    Delivered {
        reader: u64,
        span: Span,
    },
    /// A consumer says that its handler finished these.
    Processed {
        instance: u64,
        span: Span,
        /// Order is judged among the events of one key, and not at all without one.
        key: Option<u32>,
    },
    Checkpoint(Box<Checkpoint>),
    /// Every marker that was printed before this many checkpoints had been written is in the history.
    OutputRead {
        checkpoints: u64,
        at: Instant,
    },
    /// A moment at which to compare an autoscaler's lag with the backlog.
    LagSample,
    /// It takes the place of any earlier look at the same destination.
    Found(Box<Destination>),
    /// What a user's producer says, beside what it stored.
    Claims {
        /// The ids that it took as sent, and that were never stored.
        dropped: Vec<(Option<usize>, String)>,
        /// Events that it did not take as sent, and events that it stored more than once.
        unclaimed: Events,
        resent: Events,
    },
    /// All that a fresh reader found in the log, with the ids that were sent. Without this, the broker is believed.
    Audited(Vec<Span>),
}
