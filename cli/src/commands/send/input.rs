//! Splits a file or a pipe into event bodies.
//!
//! Lines are handed on as they arrive, so that a pipe can feed a hub for as long as it likes. JSON is
//! checked whole first, so that a mistake in it sends nothing.

use std::io::{self, BufRead, Read};
use std::path::Path;

use serde::de::{Deserializer, SeqAccess, Visitor};
use serde_json::value::RawValue;

/// The most that is held in memory, for input that cannot be read line by line.
const MAX_WHOLE_INPUT: usize = 256 << 20;
const UTF8_MARK: &[u8] = b"\xef\xbb\xbf";

/// How input is split into events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// One event for each line that is not blank
    Lines,
    /// One event for each item of an array, or for each of several values
    Json,
    /// All the input as one event, byte for byte
    Raw,
}

impl Format {
    pub fn of_file(path: &Path) -> Option<Self> {
        let extension = path.extension()?.to_str()?.to_ascii_lowercase();
        matches!(&*extension, "json" | "jsonl" | "ndjson").then_some(Self::Json)
    }
}

/// A body, and where it was in the input.
#[derive(Debug, PartialEq)]
pub struct Item {
    pub place: Place,
    pub body: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Line(usize),
    Value(usize),
    Whole,
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Line(number) => write!(f, "line {number}"),
            Self::Value(number) => write!(f, "JSON value {number}"),
            Self::Whole => f.write_str("the body"),
        }
    }
}

/// Calls `emit` with each body, until it returns false. Without a format, the first line decides.
pub fn split(
    mut input: impl BufRead,
    format: Option<Format>,
    max_event: usize,
    emit: &mut dyn FnMut(Item) -> bool,
) -> Result<(), String> {
    if format == Some(Format::Raw) {
        emit(Item {
            place: Place::Whole,
            body: read_whole(input, max_event, "the hub's limit for an event")?,
        });
        return Ok(());
    }
    let mut head = Vec::new();
    while head.strip_prefix(UTF8_MARK).unwrap_or(&head).trim_ascii().is_empty() && head.len() <= max_event {
        if read_line(&mut input, max_event, &mut head)? == 0 {
            break;
        }
    }
    let head = head.strip_prefix(UTF8_MARK).unwrap_or(&head);
    if let Some(unit) = utf16_order(head) {
        let text =
            from_utf16(&read_whole(head.chain(input), MAX_WHOLE_INPUT, "the limit for UTF-16")?, unit)?;
        return split_text(
            &mut text.as_bytes(),
            text.trim_start().lines().next().unwrap_or("").as_bytes(),
            format,
            max_event,
            emit,
        );
    }
    split_text(&mut head.chain(input), head, format, max_event, emit)
}

fn split_text(
    input: &mut dyn BufRead,
    first_line: &[u8],
    format: Option<Format>,
    max_event: usize,
    emit: &mut dyn FnMut(Item) -> bool,
) -> Result<(), String> {
    if format.map_or_else(|| opens_json_document(first_line), |format| format == Format::Json) {
        let text = read_whole(input, MAX_WHOLE_INPUT, "the limit for JSON; lines have none")?;
        json_items(&text, max_event, &mut |_| true)?;
        return json_items(&text, max_event, emit);
    }
    let mut number = 0;
    loop {
        let mut line = Vec::new();
        if read_line(input, max_event, &mut line)? == 0 {
            return Ok(());
        }
        let line = line.strip_suffix(b"\n").unwrap_or(&line);
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        if line.len() > max_event {
            return Err(format!("line {} is over the hub's limit of {max_event} bytes", number + 1));
        }
        for body in line.split(|byte| *byte == b'\r') {
            number += 1;
            if !body.trim_ascii().is_empty()
                && !emit(Item { place: Place::Line(number), body: body.to_vec() })
            {
                return Ok(());
            }
        }
    }
}

/// An array, or a value that goes on past its first line. An object on one line is a line like any other.
fn opens_json_document(first_line: &[u8]) -> bool {
    let start = first_line.trim_ascii_start().first();
    match serde_json::from_slice::<&RawValue>(first_line) {
        Ok(_) => start == Some(&b'['),
        Err(error) => error.is_eof() && matches!(start, Some(b'[' | b'{')),
    }
}

/// Keeps no item, since many small ones would take fifty times the memory of their text.
fn json_items(text: &[u8], max_event: usize, emit: &mut dyn FnMut(Item) -> bool) -> Result<(), String> {
    let invalid = |error| {
        let cause = slip(text, &error).map_or(String::new(), |slip| format!(" ({slip} is not allowed)"));
        format!("it is not JSON: {error}{cause}; to send it as text, use --format lines")
    };
    let (mut number, mut stopped, mut outcome) = (0, false, Ok(()));
    let mut each = |value: &RawValue| {
        if stopped {
            return;
        }
        number += 1;
        let (place, body) = (Place::Value(number), compact(value.get()));
        if body.len() > max_event {
            outcome = Err(format!("{place} is over the hub's limit of {max_event} bytes"));
        }
        stopped = outcome.is_err() || !emit(Item { place, body });
    };
    match serde_json::from_slice::<&RawValue>(text) {
        Ok(only) if only.get().starts_with('[') => {
            serde_json::Deserializer::from_slice(text).deserialize_seq(EachItem(each))
        }
        _ => serde_json::Deserializer::from_slice(text)
            .into_iter::<&RawValue>()
            .try_for_each(|value| value.map(&mut each)),
    }
    .map_err(invalid)?;
    outcome
}

struct EachItem<F>(F);

impl<'a, F: FnMut(&RawValue)> Visitor<'a> for EachItem<F> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'a>>(mut self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element()? {
            (self.0)(item);
        }
        Ok(())
    }
}

/// What stands at a syntax error, if it is something that looser parsers take.
fn slip(text: &[u8], error: &serde_json::Error) -> Option<&'static str> {
    let lines = text.split_inclusive(|byte| *byte == b'\n').take(error.line().checked_sub(1)?);
    let (before, rest) =
        text.split_at_checked(lines.map(<[u8]>::len).sum::<usize>() + error.column().checked_sub(1)?)?;
    match rest {
        [b']' | b'}', ..] if before.trim_ascii_end().ends_with(b",") => Some("a trailing comma"),
        [b'/' | b'#', ..] => Some("a comment"),
        [b'`', ..] => Some("a Markdown fence"),
        [b'\'', ..] => Some("a single quote"),
        [b'N', b'a', b'N', ..] | [b'I', b'n', b'f', ..] => Some("NaN or Infinity"),
        _ => None,
    }
}

/// Drops the space between tokens. Parsing and printing would reorder keys and round numbers.
fn compact(json: &str) -> Vec<u8> {
    let (mut in_string, mut escaped) = (false, false);
    let keep = |byte: &u8| {
        in_string ^= *byte == b'"' && !escaped;
        escaped = in_string && *byte == b'\\' && !escaped;
        in_string || !byte.is_ascii_whitespace()
    };
    json.bytes().filter(keep).collect()
}

/// Reads a little past the limit and no further, however long the line is.
fn read_line(input: &mut dyn BufRead, limit: usize, line: &mut Vec<u8>) -> Result<usize, String> {
    input.take(limit as u64 + 8).read_until(b'\n', line).map_err(unreadable)
}

fn read_whole(input: impl Read, limit: usize, whose: &str) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    input.take(limit as u64 + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    if bytes.len() > limit { Err(format!("it is over {limit} bytes, {whose}")) } else { Ok(bytes) }
}

fn unreadable(error: io::Error) -> String {
    format!("it cannot be read: {error}")
}

/// Windows PowerShell's `>` writes UTF-16.
fn utf16_order(head: &[u8]) -> Option<fn([u8; 2]) -> u16> {
    match head {
        [0xff, 0xfe, ..] | [1..0x80, 0, 1..0x80, 0, ..] | [1..0x80, 0, b'\n'] => Some(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..0x80, 0, 1..0x80, ..] => Some(u16::from_be_bytes),
        _ => None,
    }
}

fn from_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, String> {
    let (pairs, odd_byte) = bytes.as_chunks();
    let text = String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>());
    let text = text.ok().filter(|_| odd_byte.is_empty());
    let text = text.ok_or("it starts as UTF-16 text but is not; to send its bytes, use --format raw")?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bodies(input: impl BufRead, format: Option<Format>) -> Result<Vec<String>, String> {
        let mut found = Vec::new();
        split(input, format, 40, &mut |item| {
            found.push(String::from_utf8_lossy(&item.body).into_owned());
            true
        })?;
        Ok(found)
    }

    #[test]
    fn lines_are_the_same_however_the_file_was_saved() {
        let utf16 =
            |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect::<Vec<_>>();
        for input in [
            b"one\n two\xc3\xa9".to_vec(),
            b"\xef\xbb\xbf\r\none\r\n \r\n two\xc3\xa9\r\n\r\n".to_vec(),
            b"one\r two\xc3\xa9\r".to_vec(),
            utf16("\u{feff}one\r\n twoé\r\n", u16::to_le_bytes),
            utf16("\u{feff}one\n twoé", u16::to_be_bytes),
            utf16("one\n twoé", u16::to_le_bytes),
        ] {
            assert_eq!(bodies(&input[..], None).unwrap(), ["one", " twoé"], "{input:?}");
        }
    }

    #[test]
    fn json_is_told_from_lines_and_keeps_its_own_spelling() {
        let pair = [r#"{"b":1.10,"a":"x \" y\\"}"#, "2"];
        for (input, expected) in [
            (r#"[{"b": 1.10, "a": "x \" y\\"} , 2]"#, &pair[..]),
            ("\n[\r\n {\"b\": 1.10,\n  \"a\": \"x \\\" y\\\\\"},\n 2\n]\n", &pair),
            ("{\n \"a\": 1\n}\n{\"a\": 2}", &[r#"{"a":1}"#, r#"{"a":2}"#]),
            ("{\"a\": 1}\nplain", &[r#"{"a": 1}"#, "plain"]),
            ("[1, 2]\n[3]", &["[1,2]", "[3]"]),
            ("[INFO] up\n[2026] down", &["[INFO] up", "[2026] down"]),
            ("[]", &[]),
            ("", &[]),
        ] {
            assert_eq!(bodies(input.as_bytes(), None).unwrap(), expected, "{input}");
        }
        let long_array = format!("[{}1]", "1, ".repeat(50));
        assert_eq!(bodies(long_array.as_bytes(), None).unwrap().len(), 51);
    }

    #[test]
    fn bad_json_names_its_place_and_yields_nothing() {
        let error = split(&b"[1,\n2,\n]"[..], None, 40, &mut |_| panic!("nothing is sent")).unwrap_err();
        assert!(error.contains("line 3") && error.contains("--format lines"), "{error}");
    }

    #[test]
    fn what_looser_parsers_take_is_named() {
        for (input, cause) in [
            ("[\n  1,\n]", "a trailing comma"),
            ("{\"a\": 1, }", "a trailing comma"),
            ("// exported\n[1]", "a comment"),
            ("```json\n[1]\n```", "a Markdown fence"),
            ("{'a': 1}", "a single quote"),
            ("[1,\n NaN]", "NaN or Infinity"),
        ] {
            let error = bodies(input.as_bytes(), Some(Format::Json)).unwrap_err();
            assert!(error.contains(cause), "{input}: {error}");
        }
    }

    #[test]
    fn endless_input_is_refused_at_the_limit() {
        let endless = || io::BufReader::new(b"ok\n".chain(io::repeat(b'x')));
        assert!(bodies(endless(), None).unwrap_err().contains("line 2 is over"));
        assert!(bodies(endless(), Some(Format::Raw)).unwrap_err().contains("over 40 bytes"));
    }
}
