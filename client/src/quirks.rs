//! How libraries differ over geo-replication, one setting for each difference.
//!
//! The default is the safest behaviour. The others let a drill stand in for a library that it cannot run.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result};

/// A generation of the official libraries, as far as geo-replication goes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Generation {
    /// Before geo-replication: offsets are numbers.
    Legacy,
    /// Positions are a segment and a sequence number, as was proposed. No released library works so.
    Segment,
    /// As .NET 5.12: offsets are opaque text.
    GlobalOffset,
    /// Stores every kind of position, checks it on resuming, and never skips in silence.
    #[default]
    Resilient,
}

impl Generation {
    /// Oldest first.
    pub const ALL: &[Self] = &[Self::Legacy, Self::Segment, Self::GlobalOffset, Self::Resilient];

    /// The name that `FromStr` reads.
    pub fn name(self) -> &'static str {
        match self {
            Self::Legacy => "legacy",
            Self::Segment => "segment",
            Self::GlobalOffset => "global-offset",
            Self::Resilient => "resilient",
        }
    }
}

impl fmt::Display for Generation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Generation {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::ALL.iter().copied().find(|generation| generation.name() == name);
        found.ok_or_else(|| unknown(name, Self::ALL.iter().map(|generation| generation.name())))
    }
}

/// One library's behaviour. Start from a [`Generation`] or from [`Quirks::named`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Quirks {
    /// Asks for the geo-replication capability on send and receive links.
    pub capability: bool,
    /// Asks for it on the management link too.
    pub management_capability: bool,
    /// Fails on an event whose offset is not a number.
    pub numeric_offsets: bool,
    /// What goes in a checkpoint's `offset`.
    pub write_offset: WriteOffset,
    /// Writes `replicationsegment` in checkpoints.
    pub write_segment: bool,
    /// Writes `enqueuedtime` in checkpoints.
    pub write_time: bool,
    /// How a checkpoint's `offset` is read.
    pub read_offset: ReadOffset,
    /// Which part of a checkpoint a restart uses.
    pub resume: Resume,
    /// Which part of the last event a rebuilt link uses.
    pub reconnect: Reconnect,
    /// What follows when the service refuses an offset as being from before a promotion.
    pub on_invalid_offset: OnInvalidOffset,
    /// Reads the last event again on resuming, and finds a safe position if it is not the same one.
    pub verify_position: bool,
}

/// What goes in a checkpoint's `offset`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum WriteOffset {
    /// The event's offset.
    Offset,
    /// No such key.
    Omit,
    /// Empty text.
    Empty,
    /// The words `no offset`.
    Placeholder,
}

/// How a checkpoint's `offset` is read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReadOffset {
    /// Any text is passed on.
    Opaque,
    /// Text with no digit in it counts as no offset; other text is passed on.
    IgnorePlaceholder,
    /// Text that is not a number is an error.
    NumberOrFail,
    /// Text that is not a number counts as no offset.
    NumberOrIgnore,
    /// As JavaScript's `parseInt`: `2:130:8320` is read as `2`, and text with no leading digit is an error.
    LeadingDigits,
}

/// Which part of a checkpoint a restart uses.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Resume {
    /// The offset, else the sequence number.
    OffsetThenSequence,
    /// The offset; a checkpoint without one is an error.
    OffsetOnly,
    /// The bare sequence number, else the offset.
    SequenceThenOffset,
    /// `segment:sequence`, with `-1` for an unknown segment; else the offset.
    SegmentThenOffset,
}

/// Which part of the last event a rebuilt link uses.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reconnect {
    /// The offset.
    Offset,
    /// The sequence number alone, which a forced failover can give to another event.
    BareSequence,
    /// `segment:sequence`.
    SegmentAndSequence,
}

/// What follows when the service refuses an offset as being from before a promotion.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnInvalidOffset {
    /// An error. A processor opens the partition again each cycle, with the same result.
    Fail,
    /// A processor starts at its configured initial position.
    InitialPosition,
    /// A processor starts at the earliest event.
    Earliest,
    /// The same offset is tried for ever, and nothing is reported.
    LoopSilently,
    /// The stored segment and sequence number are used, and the error handler is told.
    StoredSequence,
}

const GLOBAL_OFFSET: Quirks = Quirks {
    capability: true,
    management_capability: false,
    numeric_offsets: false,
    write_offset: WriteOffset::Offset,
    write_segment: false,
    write_time: false,
    read_offset: ReadOffset::Opaque,
    resume: Resume::OffsetThenSequence,
    reconnect: Reconnect::Offset,
    on_invalid_offset: OnInvalidOffset::InitialPosition,
    verify_position: false,
};
const LEGACY: Quirks = Quirks {
    capability: false,
    numeric_offsets: true,
    read_offset: ReadOffset::NumberOrFail,
    on_invalid_offset: OnInvalidOffset::Fail,
    ..GLOBAL_OFFSET
};
const SEGMENT: Quirks = Quirks {
    write_segment: true,
    resume: Resume::SegmentThenOffset,
    reconnect: Reconnect::SegmentAndSequence,
    on_invalid_offset: OnInvalidOffset::Fail,
    ..GLOBAL_OFFSET
};
const RESILIENT: Quirks = Quirks {
    management_capability: true,
    write_segment: true,
    write_time: true,
    read_offset: ReadOffset::IgnorePlaceholder,
    on_invalid_offset: OnInvalidOffset::StoredSequence,
    verify_position: true,
    ..GLOBAL_OFFSET
};
const DOTNET_5_10: Quirks = Quirks { read_offset: ReadOffset::NumberOrIgnore, ..LEGACY };
const DOTNET_5_11: Quirks =
    Quirks { write_offset: WriteOffset::Empty, resume: Resume::SequenceThenOffset, ..DOTNET_5_10 };
const NO_FALLBACK: Quirks = Quirks { on_invalid_offset: OnInvalidOffset::Fail, ..GLOBAL_OFFSET };
/// As 5.21.3 and 5.21.5 were seen to behave, with and without geo-replication.
const JAVA_5_21: Quirks =
    Quirks { write_offset: WriteOffset::Omit, reconnect: Reconnect::BareSequence, ..NO_FALLBACK };
const JS_6: Quirks = Quirks { resume: Resume::OffsetOnly, reconnect: Reconnect::BareSequence, ..NO_FALLBACK };
const PYTHON_5_15: Quirks =
    Quirks { resume: Resume::OffsetOnly, on_invalid_offset: OnInvalidOffset::LoopSilently, ..GLOBAL_OFFSET };
const GO_2: Quirks =
    Quirks { management_capability: true, on_invalid_offset: OnInvalidOffset::Earliest, ..JS_6 };

const NAMED: &[(&str, Quirks)] = &[
    ("legacy", LEGACY),
    ("segment", SEGMENT),
    ("global-offset", GLOBAL_OFFSET),
    ("resilient", RESILIENT),
    ("dotnet-5.10", DOTNET_5_10),
    ("dotnet-5.11", DOTNET_5_11),
    ("dotnet-5.11.3", Quirks { write_offset: WriteOffset::Placeholder, ..DOTNET_5_11 }),
    ("dotnet-5.12.0", GLOBAL_OFFSET),
    ("dotnet-5.12", Quirks { read_offset: ReadOffset::IgnorePlaceholder, ..GLOBAL_OFFSET }),
    ("java-5.20", LEGACY),
    ("java-5.21", JAVA_5_21),
    ("go-1", Quirks { resume: Resume::OffsetOnly, reconnect: Reconnect::BareSequence, ..LEGACY }),
    ("go-2", GO_2),
    ("js-5.12", Quirks { capability: false, read_offset: ReadOffset::LeadingDigits, ..JS_6 }),
    ("js-6", JS_6),
    ("python-5.14", Quirks { capability: false, ..PYTHON_5_15 }),
    ("python-5.15", PYTHON_5_15),
    // It misspells the capability, so the service takes it for an old library.
    ("rust-0.16", Quirks { capability: false, ..NO_FALLBACK }),
];

impl Quirks {
    /// The four generations, then the stand-ins for real libraries, such as `dotnet-5.11` and `go-2`.
    pub fn names() -> impl Iterator<Item = &'static str> {
        NAMED.iter().map(|(name, _)| *name)
    }

    /// A generation or a stand-in, by one of [`Quirks::names`].
    pub fn named(name: &str) -> Result<Self> {
        let found = NAMED.iter().find(|(known, _)| *known == name);
        found.map(|(_, quirks)| *quirks).ok_or_else(|| unknown(name, Self::names()))
    }

    /// The first name that has exactly these settings.
    pub fn name(&self) -> Option<&'static str> {
        NAMED.iter().find(|(_, quirks)| quirks == self).map(|(name, _)| *name)
    }
}

impl Default for Quirks {
    fn default() -> Self {
        RESILIENT
    }
}

impl From<Generation> for Quirks {
    fn from(generation: Generation) -> Self {
        match generation {
            Generation::Legacy => LEGACY,
            Generation::Segment => SEGMENT,
            Generation::GlobalOffset => GLOBAL_OFFSET,
            Generation::Resilient => RESILIENT,
        }
    }
}

fn unknown<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Error {
    Error::invalid(format!(
        "{name:?} is not a generation; choose from {}",
        known.collect::<Vec<_>>().join(", ")
    ))
}
