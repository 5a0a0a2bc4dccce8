//! Where a reader asks to start, as the SDKs spell it.

use super::names::quoted;
use super::position::Segment;
use super::refusal::Refusal;
use super::time::Timestamp;

/// Numbers here are signed because -1 means "before the first".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Earliest,
    Latest,
    LegacyOffset(i64),
    /// `segment:sequence:offset`. The third field plays no part in finding the event.
    GlobalOffset {
        segment: Segment,
        sequence: i64,
    },
    Sequence {
        segment: Option<Segment>,
        sequence: i64,
    },
    Time(Timestamp),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cursor {
    pub place: Place,
    pub inclusive: bool,
    /// The value as the client wrote it, for errors.
    pub text: String,
}

impl Cursor {
    pub fn earliest() -> Self {
        Self { place: Place::Earliest, inclusive: false, text: "-1".into() }
    }

    /// Reads a selector such as `amqp.annotation.x-opt-offset > '42'`. Spaces and quotes vary by SDK.
    pub fn from_filter(filter: &str) -> Result<Self, Refusal> {
        let unreadable = || {
            Refusal::NotAllowed(format!(
                "The filter {} is not valid for Event Hubs. It must compare amqp.annotation.x-opt-offset, \
                 x-opt-sequence-number or x-opt-enqueued-time, with > or >=.",
                quoted(filter)
            ))
        };
        let comparison = filter.trim().strip_prefix("amqp.annotation.").ok_or_else(unreadable)?;
        let (field, rest) = comparison.split_once('>').ok_or_else(unreadable)?;
        let (inclusive, value) = rest.strip_prefix('=').map_or((false, rest), |value| (true, value));
        let value = value.trim();
        let text = value.strip_prefix('\'').and_then(|inner| inner.strip_suffix('\'')).unwrap_or(value);
        let (what, place) = match field.trim() {
            "x-opt-offset" => ("offset", offset(text)),
            "x-opt-sequence-number" => ("sequence number", sequence(text)),
            "x-opt-enqueued-time" | "x-opt-enqueuedtimeutc" => ("enqueued time", time(text)),
            _ => return Err(unreadable()),
        };
        let invalid = || Refusal::Invalid(format!("The supplied {what} {} is invalid.", quoted(text)));
        Ok(Self { place: place.ok_or_else(invalid)?, inclusive, text: text.into() })
    }

    /// Reads the position of a checkpoint as a person gives it: `earliest`, `latest`, a global offset,
    /// `segment:sequence`, a bare sequence number, or `offset=N` for a numeric offset.
    pub fn after(text: &str) -> Result<Self, Refusal> {
        let place = match text {
            "earliest" => Some(Place::Earliest),
            "latest" => Some(Place::Latest),
            _ if text.matches(':').count() == 2 => offset(text),
            _ => text.strip_prefix("offset=").map_or_else(|| sequence(text), offset),
        };
        let place = place.ok_or_else(|| {
            Refusal::Invalid(format!(
                "{} is not a position: give SEGMENT:SEQUENCE, a global offset, a sequence number, offset=N, \
                 earliest or latest",
                quoted(text)
            ))
        })?;
        Ok(Self { place, inclusive: false, text: text.trim_start_matches("offset=").into() })
    }
}

fn number(text: &str) -> Option<i64> {
    text.parse().ok().filter(|number| *number >= -1)
}

fn offset(text: &str) -> Option<Place> {
    match text.splitn(4, ':').collect::<Vec<_>>()[..] {
        ["-1"] => Some(Place::Earliest),
        ["@latest"] => Some(Place::Latest),
        [offset] => number(offset).map(Place::LegacyOffset),
        [segment, sequence, offset] => {
            number(offset)?;
            let segment = Segment(u64::try_from(number(segment)?).ok()?);
            Some(Place::GlobalOffset { segment, sequence: number(sequence)? })
        }
        _ => None,
    }
}

fn sequence(text: &str) -> Option<Place> {
    let (segment, sequence) = text.split_once(':').unwrap_or(("", text));
    let segment = if segment.is_empty() { -1 } else { number(segment)? };
    Some(Place::Sequence { segment: u64::try_from(segment).ok().map(Segment), sequence: number(sequence)? })
}

fn time(text: &str) -> Option<Place> {
    text.parse().ok().map(|millis| Place::Time(Timestamp(millis)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(filter: &str) -> Result<(Place, bool), &'static str> {
        let cursor = Cursor::from_filter(&format!("amqp.annotation.{filter}"));
        cursor.map(|cursor| (cursor.place, cursor.inclusive)).map_err(|refusal| refusal.code())
    }

    #[test]
    fn every_sdks_spelling_is_read() {
        let global = Place::GlobalOffset { segment: Segment(2), sequence: 130 };
        let bare = Place::Sequence { segment: None, sequence: 1555 };
        let cases = [
            ("x-opt-offset > '-1'", Place::Earliest, false),
            ("x-opt-offset > @latest", Place::Latest, false),
            ("x-opt-offset >='8320'", Place::LegacyOffset(8320), true),
            ("x-opt-offset > 2:130:8320", global, false),
            ("x-opt-offset>'2:-1:-1'", Place::GlobalOffset { segment: Segment(2), sequence: -1 }, false),
            ("x-opt-sequence-number >= 1555", bare, true),
            ("x-opt-sequence-number > '-1:1555'", bare, false),
            ("x-opt-sequence-number > ':1555'", bare, false),
            (
                "x-opt-sequence-number > '10:5'",
                Place::Sequence { segment: Some(Segment(10)), sequence: 5 },
                false,
            ),
            ("x-opt-enqueued-time > '17'", Place::Time(Timestamp(17)), false),
        ];
        for (filter, place, inclusive) in cases {
            assert_eq!(parse(filter), Ok((place, inclusive)), "{filter}");
        }
    }

    #[test]
    fn a_bad_value_is_an_argument_error_and_a_bad_expression_is_not_allowed() {
        for value in ["no offset", "", "99999999999999999999", "1:2", "1:2:x", "1:2:3:4", "-5"] {
            assert_eq!(parse(&format!("x-opt-offset > '{value}'")), Err("invalid"), "{value}");
        }
        assert_eq!(parse("x-opt-sequence-number > '99999999999999999999:1'"), Err("invalid"));
        assert_eq!(parse("x-opt-offset < '1'"), Err("not-allowed"));
        assert_eq!(parse("colour > 'red'"), Err("not-allowed"));
    }
}
