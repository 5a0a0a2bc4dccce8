//! What the reports of drills and profiles share: a page, JUnit's XML, and text for a terminal.

mod junit;

use std::fmt::{self, Formatter};

pub(crate) use junit::{TestCase, test_suite};

use crate::checker::Verdict;

const WIDTH: usize = 100;
const MARGIN: usize = 12;

/// For HTML and XML, neither of which can hold most control characters.
pub(crate) fn escape(text: &str) -> String {
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;");
    text.replace(|c: char| c.is_control() && c != '\n' || matches!(c, '\u{fffe}' | '\u{ffff}'), " ")
}

/// One that needs nothing beside it, and runs no script. `lead` and `body` are HTML already.
pub(crate) fn page(title: &str, verdict: Verdict, lead: &str, style: &str, body: &str) -> String {
    let title = escape(title);
    format!(
        "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>{title}: {verdict}</title><style>{style}</style></head>\n\
         <body><h1>{title} <span class=\"verdict {verdict}\">{verdict}</span>{lead}</h1>\n{body}</body></html>\n",
    )
}

/// For a terminal, which would obey control characters.
pub(crate) fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// On a new line: a label, and text wrapped beside it.
pub(crate) fn paragraph(f: &mut Formatter<'_>, label: &str, text: &str) -> fmt::Result {
    write!(f, "\n{label:MARGIN$}")?;
    let mut column = MARGIN;
    for word in printable(text).split_whitespace() {
        let length = word.chars().count() + 1;
        if column + length > WIDTH && column > MARGIN {
            write!(f, "\n{:MARGIN$}", "")?;
            column = MARGIN;
        }
        write!(f, " {word}")?;
        column += length;
    }
    Ok(())
}
