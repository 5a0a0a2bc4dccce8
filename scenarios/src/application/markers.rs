//! The lines by which an application says what it has finished or sent, wherever they lie in its output.

use std::sync::Arc;

use parking_lot::Mutex;

use super::Line;

const PROCESSED: &str = "HUBSIM processed";
const SENT: &str = "HUBSIM sent";
/// Enough for a partition and any offset, or for any id.
const LONGEST: usize = 200;

/// What follows `HUBSIM processed` or `HUBSIM sent`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Marker {
    text: String,
    /// False if the command ended before its line did.
    pub is_whole: bool,
}

impl Marker {
    /// As the bundled client gives it.
    pub fn of(text: String) -> Self {
        Self { text, is_whole: true }
    }

    /// All of it, as far as the end of any quotes that a logger put it in.
    pub fn text(&self) -> &str {
        let text = self.text.trim_start_matches(['"', '\'', '\\']);
        text.split(['"', '\'', '\\']).next().unwrap_or_default().trim()
    }

    /// The first word. A logger may have put it in quotes, and may go on after it.
    pub fn id(&self) -> &str {
        let text = self.text.trim_start_matches(|c: char| !c.is_ascii_alphanumeric());
        text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-').next().unwrap_or_default()
    }

    /// A partition and an offset.
    pub fn place(&self) -> Option<(u32, &str)> {
        let mut words = self.text.split_whitespace().map(|word| word.trim_start_matches(['"', '\'']));
        let partition = words.next()?.trim_end_matches(['"', '\'', ',']).parse().ok()?;
        let offset = words.next()?.split(|c: char| !c.is_ascii_digit() && c != ':').next()?;
        Some((partition, offset.trim_end_matches(':')))
    }
}

impl std::fmt::Display for Marker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{PROCESSED} {}", self.text)
    }
}

/// Where one instance's markers wait. A run empties it many times a second.
#[derive(Clone)]
pub(crate) struct Markers(Arc<Mutex<Vec<Marker>>>, &'static str);

impl Default for Markers {
    fn default() -> Self {
        Self(Arc::default(), PROCESSED)
    }
}

impl Markers {
    /// A producer's.
    pub fn of_sends() -> Self {
        Self(Arc::default(), SENT)
    }

    pub fn push(&self, marker: Marker) {
        self.0.lock().push(marker);
    }

    pub fn take(&self) -> Vec<Marker> {
        std::mem::take(&mut self.0.lock())
    }

    /// Returns whether the line has none. Threads that share a stream can leave several on one line.
    pub fn find_in(&self, line: Line<'_>) -> bool {
        let mut found = line.text.split(self.1).skip(1).peekable();
        let has_none = found.peek().is_none();
        for rest in found {
            self.push(Marker {
                text: rest.trim_start().chars().take(LONGEST).collect(),
                is_whole: line.is_whole,
            });
        }
        has_none
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(text: &str) -> Vec<Marker> {
        let markers = Markers::default();
        markers.find_in(Line { text, is_whole: true, is_error: false });
        markers.take()
    }

    #[test]
    fn a_marker_is_found_wherever_a_logger_puts_it() {
        let long = format!("{} HUBSIM processed 3 1:2:64", "x".repeat(2040));
        for line in [
            "HUBSIM processed 3 1:2:64",
            &long,
            r#"{"msg":"HUBSIM processed 3 1:2:64","level":30}"#,
            "INFO HUBSIM processed '3' '1:2:64': done",
        ] {
            assert_eq!(found(line)[0].place(), Some((3, "1:2:64")), "{line}");
        }
        assert_eq!(found(r#"msg="HUBSIM processed ab-12" at=5"#)[0].id(), "ab-12");
    }

    #[test]
    fn threads_may_share_a_line() {
        let both = found("HUBSIM processed 0 64HUBSIM processed 1 128");
        assert_eq!(Vec::from_iter(both.iter().map(Marker::place)), [Some((0, "64")), Some((1, "128"))]);
    }
}
