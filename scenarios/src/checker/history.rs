//! What a drill saw, in order, about one hub and one consumer group.

use super::events::{Span, Track};

/// A reader's link.
#[derive(Clone, Debug, Default)]
pub struct Attach {
    pub reader: u64,
    pub track: Track,
    pub filter: Option<String>,
    /// The segment that was current.
    pub segment: u64,
    /// It gets the events from this number on.
    pub first: u64,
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

#[derive(Clone, Debug)]
pub enum Fact {
    /// The broker says that it stored these.
    Stored(Span),
    /// The drill's producer was told that these were accepted.
    Acknowledged(Span),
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
    Started {
        instance: u64,
    },
    Attached(Box<Attach>),
    Trouble(Box<Trouble>),
    /// The broker sent these to a reader.
    Delivered {
        reader: u64,
        span: Span,
    },
    /// A consumer says that its handler had these.
    Processed {
        instance: u64,
        span: Span,
    },
    Checkpoint(Box<Checkpoint>),
    /// A moment at which to compare an autoscaler's lag with the backlog.
    LagSample {
        step: usize,
    },
    /// All that a fresh reader found in the log, with the ids that were sent. Without this, the broker is believed.
    Audited(Vec<Span>),
}
